# The location core: run `regent host --config host-core.yaml` on its machine,
# as root so that each instance gets a uid of its own. docs/config.md has every field.

token_file: host-core.token
# Workloads and their volumes.
data_dir: host-core

listen: "127.0.0.1:7723"

# Services listen on loopback unless this says otherwise.
# bind: 0.0.0.0
