# A server that can be told to crash or hang, and that lists its starts so far.
kind: Family
name: faulty
options:
  failure_mode: {type: string, default: fine, enum: [fine, crash, hang]}
  note: {type: string, default: first}
  replicas: {type: integer, default: 1}
workload:
  command: [/bin/sh, "${files.run}"]
  env:
    FAILURE_MODE: ${options.failure_mode}
    NOTE: ${options.note}
    EDITION: one
    DATA: ${volumes.data}
    PORT: ${ports.main}
    BIND: ${bind}
  files:
    run: |
      case "$FAILURE_MODE $EDITION" in
        crash* | *broken) echo "injected start failure"; exit 3 ;;
        hang*) exec sleep 600 ;;
      esac
      printf '%s ' "$NOTE" >> "$DATA/starts"
      echo "starts: $(cat "$DATA/starts")"
      exec redis-server --port "$PORT" --bind "$BIND" --save '' --loglevel warning
  ports: {main: 6379}
  volumes:
    data: {class: local, size_mb: 16}
  replicas: ${options.replicas}
  resources: {cpu: 0.5, memory_mb: 64}
  check: {port: main}
rollout: {max_parallel: 1, max_failures: 0, deadline: 60s}
