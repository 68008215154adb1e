# The Nomad ACL policy that a Regent location needs. Change "default" if the
# location sets another namespace.
#
#   nomad acl policy apply regent configs/nomad-policy.hcl
#   nomad acl token create -name regent -policy regent -t '{{.SecretID}}' > nomad.token

namespace "default" {
  capabilities = [
    "list-jobs",
    "read-job",
    "submit-job",
    "read-logs",
    "host-volume-create",
    "host-volume-read",
    "host-volume-delete",
  ]

  variables {
    # The leader's epoch, which fences off a deposed one.
    path "regent/*" {
      capabilities = ["read", "write"]
    }

    # Instances' secrets. Regent writes them and never reads them back.
    path "nomad/jobs/regent_*" {
      capabilities = ["list", "write", "destroy"]
    }
  }
}

host_volume "regent-*" {
  capabilities = ["mount-readwrite"]
}

# For `regent locations`, and to choose the node of a new volume.
node {
  policy = "read"
}
