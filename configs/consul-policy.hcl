# The Consul ACL policy for Regent's controllers. Hosts need no token.
#
#   consul acl policy create -name regent -rules @consul-policy.hcl
#   consul acl token create -policy-name regent
#
# Give nobody else rights to these keys: they are Regent's whole state.

# The store and the lock. Keep this in step with consul.prefix.
key_prefix "regent/" {
  policy = "write"
}

# A controller's session belongs to the node of the Consul agent that it talks
# to. Narrow the prefix if those nodes' names share one.
session_prefix "" {
  policy = "write"
}

# Service discovery: one catalog node for the cluster, and one service name.
node_prefix "regent-" {
  policy = "write"
}

service "regent" {
  policy = "write"
}
