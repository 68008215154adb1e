kind: Family
name: clickhouse
description: ClickHouse, a column store for analytics.
options:
  memory_mb: {type: integer, default: 2048, minimum: 512, description: Memory for the server. One query may use half.}
  max_concurrent_queries: {type: integer, default: 100, minimum: 1, maximum: 1000, description: How many queries may run at once.}
  cpu: {type: number, default: 2, minimum: 0.25, maximum: 256, description: Cores.}
  disk_mb: {type: integer, default: 10240, minimum: 256, description: Size of the volume. It can only grow.}
  image: {type: string, default: "clickhouse/clickhouse-server:24.8", description: The image on engines that run containers.}
secrets:
  password: {generate: true, description: The password of the user default.}
requires:
  - {program: clickhouse-server, hint: Install the clickhouse-server package.}
workload:
  image: ${options.image}
  command: [clickhouse-server, "--config-file=${files.config.xml}"]
  env:
    # Without this, the stop signal would reach a parent and not the server.
    CLICKHOUSE_WATCHDOG_ENABLE: "0"
  files:
    # Old releases know only this root element, and new ones still accept it.
    config.xml: |
      <yandex>
        <logger><level>warning</level><console>1</console></logger>
        <listen_host>${bind}</listen_host>
        <http_port>${ports.http}</http_port>
        <tcp_port>${ports.native}</tcp_port>
        <path>${volumes.data}/clickhouse/</path>
        <tmp_path>${volumes.data}/clickhouse/tmp/</tmp_path>
        <user_files_path>${volumes.data}/clickhouse/user_files/</user_files_path>
        <format_schema_path>${volumes.data}/clickhouse/format_schemas/</format_schema_path>
        <users_config>${files.users.xml}</users_config>
        <default_profile>default</default_profile>
        <timezone>UTC</timezone>
        <max_concurrent_queries>${options.max_concurrent_queries}</max_concurrent_queries>
        <mark_cache_size>${options.memory_mb * 1048576 / 8}</mark_cache_size>
        <mlock_executable>false</mlock_executable>
      </yandex>
    users.xml: |
      <yandex>
        <profiles>
          <default>
            <max_memory_usage>${options.memory_mb * 1048576 / 2}</max_memory_usage>
            <max_threads>${int(math.ceil(options.cpu))}</max_threads>
          </default>
        </profiles>
        <users>
          <default>
            <password>${secrets.password}</password>
            <networks><ip>::/0</ip></networks>
            <profile>default</profile>
            <quota>default</quota>
          </default>
        </users>
        <quotas><default></default></quotas>
      </yandex>
  ports: {http: 8123, native: 9000}
  volumes:
    data: {class: local, size_mb: "${options.disk_mb}"}
  resources:
    cpu: ${options.cpu}
    memory_mb: ${options.memory_mb}
  check: {port: http, path: /ping}
  stop: {timeout: 1m}
outputs:
  url: http://default:${secrets.password}@${endpoints.http}/
  host: ${endpoints.native.host}
  port: ${endpoints.native.port}
  user: default
  password: ${secrets.password}
rollout: {deadline: 5m}
