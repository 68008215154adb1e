# One controller on the embedded store, running instances on its own machine:
#
#   regent serve --config standalone.yaml
#
# Apart from data_dir and the alias, this is what `regent serve` does with no config.
# Relative paths start at this file's directory. docs/config.md has every field.

# The store, the workloads and their volumes. The first start also writes
# admin.token and secrets.key here.
data_dir: data

api:
  # Any address but loopback needs tls.
  listen: 127.0.0.1:7720
  # tls: {cert_file: api.pem, key_file: api-key.pem}

# Health checks and metrics.
monitoring:
  listen: 127.0.0.1:7721

locations:
  - name: local
    aliases: [l]
    # Without an address, the controller runs the workloads itself.
    host:
      bind: 127.0.0.1
      port_range: 20000-29999

# Directories of documents to keep applied.
# manifests: [manifests]

# Defaults, which a Settings document overrides while Regent runs.
settings:
  log_level: info
