# A highly available controller: run `regent serve --config regent.yaml` on three
# machines. Give each a copy of this file and of the tokens and key that it names.
# Relative paths start at this file's directory. docs/config.md has every field.

# Each controller needs a name of its own. The default is the host name.
# name: ctl-1

consul:
  address: "127.0.0.1:8500"
  prefix: regent
  # token_file: consul.token
  # tls: {ca_file: consul-ca.pem}

api:
  # Any address but loopback needs tls.
  listen: 127.0.0.1:7720
  # tls: {cert_file: api.pem, key_file: api-key.pem}
  admin_token_file: admin.token

# Health checks and metrics. Standbys notice a dead leader at once if they can
# reach its monitoring port, and otherwise after the lease.
monitoring:
  listen: 127.0.0.1:7721

secrets_key_file: secrets.key

# Keep these the same on every controller. SIGHUP reloads them.
locations:
  - name: "edge"
    host:
      address: "http://127.0.0.1:7722"
      token_file: host-edge.token
  - name: "core"
    host:
      address: "http://127.0.0.1:7723"
      token_file: host-core.token
