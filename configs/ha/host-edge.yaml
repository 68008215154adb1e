# The location edge: run `regent host --config host-edge.yaml` on its machine,
# as root so that each instance gets a uid of its own. docs/config.md has every field.

token_file: host-edge.token
# Workloads and their volumes.
data_dir: host-edge

listen: "127.0.0.1:7722"

# Services listen on loopback unless this says otherwise.
# bind: 0.0.0.0
