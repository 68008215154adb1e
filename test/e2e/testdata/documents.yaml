kind: Family
name: redis
description: An in-memory key-value store.
options:                          # each a JSON Schema, plus `immutable`; no default means required
  memory_mb: {type: integer, default: 128, minimum: 16, description: Memory for keys.}
  policy: {type: string, default: noeviction, enum: [noeviction, allkeys-lru]}
rules:
  - {check: "options.memory_mb <= 65536", message: Ask the platform team for more than 64 GiB.}
secrets:
  password: {generate: true}      # a supplied value must match `pattern`, by default [A-Za-z0-9_-]{16,}
requires: [{program: redis-server, hint: Install the redis-server package.}]
workload:                         # only `command` is required; `resources` has a default
  image: redis:7                  # for engines that run containers; also `user`
  command: [redis-server, "${files.conf}"]
  env: {TZ: UTC}
  files:
    conf: |
      bind ${bind}
      port ${ports.redis}
      dir ${volumes.data}
      maxmemory ${options.memory_mb}mb
      maxmemory-policy ${options.policy}
      requirepass ${secrets.password}
  ports: {redis: 6379}            # the number is used only where a replica has a network of its own
  volumes:
    data: {class: local, size_mb: 1024}     # local: one per replica; shared: one for all
  replicas: 1
  resources: {cpu: 0.5, memory_mb: "${options.memory_mb * 2 + 64}"}
  check: {port: redis}            # TCP; add `path` for HTTP, or `command`; with no check, running is ready
  stop: {signal: SIGTERM, timeout: 30s}
  # setup: [...]                  # run to its end, as the workload, before a new or changed replica starts
outputs:
  url: redis://:${secrets.password}@${endpoints.redis}
rollout: {max_parallel: 1, max_failures: 0, deadline: 2m, revert: true}
---
kind: Instance
location: local
family: redis
name: cache
tenant: default                   # default: the token's tenant, else `default`, which always exists
active: true                      # default true
options: {memory_mb: 256}
updates: automatic                # manual: a change that needs a restart waits for `restart`
labels: {team: search}
# also: secrets (write-only; `from_file` in a manifest), ports (to pin one), idle_timeout
---
kind: Tenant
name: search
quota: {instances: 20, cpu: 8, memory_mb: 16384, disk_mb: 102400}
---
kind: Settings
log_level: debug
locations: {edge: {paused: true}}
