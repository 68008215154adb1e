# The controller, run by regent.service. See /usr/share/doc/regent/docs/config.md.
# As shipped it uses the embedded store and manages this machine through
# regent-host.service. Its first start writes /var/lib/regent/admin.token.
data_dir: /var/lib/regent
locations:
  - name: local
    host: {address: "http://127.0.0.1:7722", token_file: host.token}
