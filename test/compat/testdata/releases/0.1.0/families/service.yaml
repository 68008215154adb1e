kind: Family
name: service
description: Any command line, with a port, a volume, and your own variables and secrets.
options:
  command:
    type: string
    minLength: 1
    multiline: true
    description: Run by /bin/sh, with PORT, BIND, DATA_DIR and REPLICA set. In a script of several commands, put exec before the one that must get the stop signal.
  env:
    type: object
    default: {}
    additionalProperties: {type: string, multiline: true}
    description: More variables. Each of the instance's secrets becomes one too.
  check:
    type: string
    default: tcp
    pattern: ^(tcp|none|/\S*)$
    description: "When a replica is ready: tcp, once PORT accepts connections; a path such as /health, once that answers; none, once it runs."
  replicas: {type: integer, default: 1, minimum: 1, maximum: 100, description: How many copies run.}
  memory_mb: {type: integer, default: 256, minimum: 4, description: Memory for each replica.}
  cpu: {type: number, default: 0.5, minimum: 0.01, maximum: 256, description: Cores for each replica.}
  disk_mb: {type: integer, default: 1024, minimum: 1, description: Size of each replica's DATA_DIR. It can only grow.}
  image: {type: string, default: "", description: The image on engines that run containers.}
workload:
  image: ${options.image}
  command:
    - /bin/sh
    - -c
    # A lone program replaces the shell, so that it gets the stop signal.
    - >-
      ${options.command.matches(r'^[\w./-]+( [^;&|\n]*)?\n?$') &&
        !options.command.matches(r'^(exec|exit|eval|command|read|wait|\.)(\s|$)') ? "exec " : ""}${options.command}
  env:
    PORT: ${ports.main}
    BIND: ${bind}
    DATA_DIR: ${volumes.data}
    REPLICA: ${replica}
  env_from: ${options.env}
  env_secrets: true
  ports: {main: 8080}
  volumes:
    data: {class: local, size_mb: "${options.disk_mb}"}
  replicas: ${options.replicas}
  resources:
    cpu: ${options.cpu}
    memory_mb: ${options.memory_mb}
  check:
    port: '${options.check == "none" ? "" : "main"}'
    path: '${options.check.startsWith("/") ? options.check : ""}'
outputs:
  address: ${endpoints.main}
  url: http://${endpoints.main}/
