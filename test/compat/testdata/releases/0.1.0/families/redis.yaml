kind: Family
name: redis
description: Redis, an in-memory key-value store that keeps its data on a volume.
options:
  memory_mb: {type: integer, default: 128, minimum: 16, maximum: 1048576, description: Memory for keys and values.}
  policy:
    type: string
    default: noeviction
    enum: [noeviction, allkeys-lru, allkeys-lfu, allkeys-random, volatile-lru, volatile-lfu, volatile-random, volatile-ttl]
    description: What is evicted when the memory is full. With noeviction, writes are refused instead.
  fsync:
    type: string
    default: everysec
    enum: [always, everysec, "no"]
    description: How often writes are forced to disk. With everysec, a power cut can lose a second of them.
  cpu: {type: number, default: 0.5, minimum: 0.05, maximum: 256, description: Cores.}
  disk_mb: {type: integer, default: 1024, minimum: 64, description: Size of the volume. It can only grow. The log needs about three times the data.}
  image: {type: string, default: "redis:7", description: The image on engines that run containers.}
secrets:
  password: {generate: true, description: The password of the default user.}
requires:
  - {program: redis-server, hint: Install the redis-server package.}
  - {program: redis-cli, hint: Install the redis-tools package.}
workload:
  image: ${options.image}
  command: [redis-server, "${files.redis.conf}"]
  env:
    REDISCLI_AUTH: ${secrets.password}
  files:
    redis.conf: |
      bind ${bind}
      port ${ports.redis}
      requirepass ${secrets.password}
      dir "${volumes.data}"
      appendonly yes
      appendfsync ${options.fsync}
      save ""
      maxmemory ${options.memory_mb}mb
      maxmemory-policy ${options.policy}
  ports: {redis: 6379}
  volumes:
    data: {class: local, size_mb: "${options.disk_mb}"}
  resources:
    cpu: ${options.cpu}
    # Rewriting the log forks the server, which can double its memory.
    memory_mb: ${options.memory_mb * 2 + 64}
  # The port opens before the data is loaded.
  check:
    port: redis
    command: [redis-cli, -e, -h, "${bind}", -p, "${ports.redis}", dbsize]
outputs:
  url: redis://default:${secrets.password}@${endpoints.redis}
  host: ${endpoints.redis.host}
  port: ${endpoints.redis.port}
  password: ${secrets.password}
