# The fixtures' family, which sets every field. Its page shows a secret and the random content of both volumes.
kind: Family
name: app
description: A web page with data and a secret.
options:
  mode: {type: string, default: serve, enum: [serve, sleep, crash, hang, first-only]}
  note: {type: string, default: first}
  edition: {type: integer, default: 1, immutable: true}
  replicas: {type: integer, default: 1}
  env: {type: object, default: {}, additionalProperties: {type: string}}
rules:
  - {check: options.replicas <= 3, message: Use at most 3 replicas.}
secrets:
  password: {generate: true, description: What the page shows., pattern: "[A-Za-z0-9-]+"}
requires:
  - {program: od, hint: Install coreutils.}
workload:
  image: example/app:1
  user: "1234"
  setup: [/bin/sh, "${files.setup.sh}"]
  command: [/bin/sh, "${files.run.sh}"]
  env:
    MODE: ${options.mode}
    NOTE: ${options.note}
    ZONE: ${location.values.?zone.orValue("none")}
    PASSWORD: ${secrets.password}
    DATA: ${volumes.data}
    SHARED: ${volumes.shared}
    REPLICA: ${replica}
    BIND: ${bind}
  env_from: ${options.env}
  env_secrets: true
  files:
    setup.sh: |
      for file in "$DATA/marker" "$SHARED/marker$REPLICA"; do
        [ -e "$file" ] || od -An -N8 -tx8 /dev/urandom >"$file"
      done
    run.sh: |
      case $MODE in
        crash) echo "crashing as configured"; exit 3 ;;
        sleep) exec sleep 3600 ;;
      esac
      export MESSAGE="$NOTE $ZONE $PASSWORD$(cat "$DATA/marker")$(cat "$SHARED/marker$REPLICA")"
      PORT=${ports.http} exec regent hello
    check.sh: |
      case $MODE$REPLICA in serve* | sleep* | first-only0) exit 0 ;; esac
      exit 1
  ports: {http: 8080}
  volumes:
    data: {class: local, size_mb: 16}
    shared: {class: shared, size_mb: 16}
  replicas: ${options.replicas}
  resources: {cpu: 0.5, memory_mb: 96}
  check: {port: http, path: /healthz, command: [/bin/sh, "${files.check.sh}"]}
  stop: {signal: SIGTERM, timeout: 5s}
outputs:
  url: http://${endpoints.http}/
  password: ${secrets.password}
idle: {port: http, path: /activity, headers: {Authorization: "Bearer ${secrets.password}"}, field: last_used}
profile: {cpu: {min: 0.1, max: 0.8}, memory: {min: 0.2, max: 0.9}}
# No change that is in progress in a fixture may reach its deadline.
rollout: {max_parallel: 1, max_failures: 1, deadline: 1000000h, revert: true}
