# The host daemon, run by regent-host.service. See /usr/share/doc/regent/docs/config.md.
data_dir: /var/lib/regent-host
token_file: host.token
listen: 127.0.0.1:7722
