kind: Family
name: postgres
description: PostgreSQL, a relational database.
options:
  version:
    type: integer
    default: 15
    minimum: 13
    immutable: true
    description: The major version. No other can read its data.
  database:
    type: string
    default: app
    pattern: ^[a-z_][a-z0-9_]{0,62}$
    immutable: true
    description: The database that is created, and that the outputs name.
  memory_mb: {type: integer, default: 512, minimum: 128, description: Memory for the server. A quarter becomes shared_buffers.}
  max_connections: {type: integer, default: 100, minimum: 10, maximum: 1000, description: How many clients may connect at once.}
  cpu: {type: number, default: 1, minimum: 0.1, maximum: 256, description: Cores.}
  disk_mb: {type: integer, default: 4096, minimum: 256, description: Size of the volume. It can only grow.}
  image: {type: string, default: "", description: "The image on engines that run containers, if not postgres:VERSION."}
rules:
  - check: options.max_connections <= options.memory_mb
    message: Give the server at least 1 MB of memory_mb for each of max_connections.
secrets:
  password: {generate: true, description: The password of the user postgres.}
requires:
  - {program: initdb, hint: "Install the postgresql package of the instance's version, such as postgresql-15."}
workload:
  image: '${options.image != "" ? options.image : "postgres:" + string(options.version)}'
  env:
    # Debian and Red Hat keep each version's programs off the usual PATH. A host
    # adds the system's folders itself, after those of its own path setting.
    PATH: >-
      /usr/lib/postgresql/${options.version}/bin:/usr/pgsql-${options.version}/bin${
        location.engine == "host" ? "" : ":/usr/local/bin:/usr/bin:/bin"}
    # The server must own its folder, and on some engines root owns the volume.
    PGDATA: ${volumes.data}/pgdata
  setup: [/bin/sh, "${files.setup.sh}"]
  command:
    - postgres
    - --listen_addresses=${bind}
    - --port=${ports.postgres}
    - --unix_socket_directories=
    - --hba_file=${files.pg_hba.conf}
    - --max_connections=${options.max_connections}
    - --shared_buffers=${options.memory_mb / 4}MB
    - --effective_cache_size=${options.memory_mb * 3 / 4}MB
    - --max_wal_size=${math.least(options.disk_mb / 4, 1024)}MB
    # A container's /dev/shm is tiny, and a host's is shared between tenants.
    - --dynamic_shared_memory_type=mmap
  files:
    pg_hba.conf: |
      host all all all scram-sha-256
      host replication all all scram-sha-256
    setup.sh: |
      set -eu
      if [ "$(id -u)" = 0 ]; then
        echo "PostgreSQL refuses to run as root. On Nomad, use the exec driver, or raw_exec on an agent that is not root." >&2
        exit 1
      fi
      case "$(postgres --version)" in
        *") ${options.version}"[!0-9]*) ;;
        *) echo "Install the postgresql package of version ${options.version}; found $(postgres --version)." >&2; exit 1 ;;
      esac
      # Runs one statement with no port open, and never logs it. It overrides what ALTER SYSTEM
      # may have set, since a failure here keeps the server down. Recovery must fit the memory.
      sql() {
        postgres --single -D "$1" --exit_on_error=on --password_encryption=scram-sha-256 \
          --log_min_error_statement=panic --log_statement=none --log_min_duration_statement=-1 --log_checkpoints=off \
          --default_transaction_read_only=off --statement_timeout=0 --synchronous_commit=local \
          --shared_buffers=${options.memory_mb / 4}MB --dynamic_shared_memory_type=mmap template1 >/dev/null
      }
      if [ ! -e "$PGDATA" ]; then
        # A setup that is cut short leaves no half-made database behind.
        rm -rf "$PGDATA.new"
        initdb -D "$PGDATA.new" --username=postgres --auth=reject --encoding=UTF8 --locale=C.UTF-8 >/dev/null
        case ${options.database} in
          postgres | template0 | template1) ;;
          *) echo 'CREATE DATABASE "${options.database}"' | sql "$PGDATA.new" ;;
        esac
        mv "$PGDATA.new" "$PGDATA"
      fi
      # Kubernetes gives a group access to a volume each time that it mounts it.
      chmod go-rwx "$PGDATA"
      sql "$PGDATA" <"${files.password.sql}"
    password.sql: |
      ALTER ROLE postgres PASSWORD '${secrets.password}'
  ports: {postgres: 5432}
  volumes:
    data: {class: local, size_mb: "${options.disk_mb}"}
  resources:
    cpu: ${options.cpu}
    memory_mb: ${options.memory_mb}
  # The port opens before recovery is over.
  check:
    port: postgres
    command: [pg_isready, -h, "${bind}", -p, "${ports.postgres}", -U, postgres, -d, postgres]
  # SIGTERM would wait for every client to leave.
  stop: {signal: SIGINT, timeout: 1m}
outputs:
  url: postgresql://postgres:${secrets.password}@${endpoints.postgres}/${options.database}
  host: ${endpoints.postgres.host}
  port: ${endpoints.postgres.port}
  user: postgres
  password: ${secrets.password}
  database: ${options.database}
rollout: {deadline: 5m}
