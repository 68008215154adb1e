# Every feature that reaches a hash. Never edit this file: its hashes are pinned.
kind: Family
name: store
options:
  memory_mb: {type: integer, default: 128, minimum: 16}
  policy: {type: string, default: noeviction, enum: [noeviction, allkeys-lru]}
  ratio: {type: number, default: 0.75}
  replicas: {type: integer, default: 1}
  disk_mb: {type: integer, default: 1024}
  flags: {type: array, items: {type: string}, default: []}
  env: {type: object, additionalProperties: {type: string}, default: {}}
  locale: {type: string, default: C, immutable: true}
rules:
  - {check: "options.memory_mb <= 65536", message: Ask the platform team for more than 64 GiB.}
secrets:
  password: {generate: true}
  unused: {generate: true}
requires: [{program: redis-server, hint: Install the redis-server package.}]
workload:
  image: redis:7
  user: 999
  setup: [prepare, "${volumes.data}", "${options.locale}"]
  command: [redis-server, "${files.conf}", "${options.flags}"]
  env: {TZ: UTC, NAME: "${instance.tenant}/${instance.name}-${replica}", ZONE: '${location.values.?zone.orValue("none")}'}
  env_from: ${options.env}
  env_secrets: true
  files:
    conf: |
      bind ${bind}
      port ${ports.redis}
      maxmemory ${int(double(options.memory_mb) * options.ratio)}mb
      maxmemory-policy ${options.policy}
      requirepass ${secrets.password}
      # $${literal} ${options.env.map(k, k).join(",")}
  ports: {redis: 6379, admin: }
  volumes:
    data: {class: local, size_mb: "${options.disk_mb}"}
  replicas: ${options.replicas}
  resources: {cpu: 0.5, memory_mb: "${options.memory_mb * 2 + 64}"}
  check: {port: redis}
outputs:
  url: redis://:${secrets.password}@${endpoints.redis}
  parts: ${endpoints.redis.host} ${endpoints.redis.port} ${ports.redis} ${endpoints.redis.all}
  policy: ${options.policy}
