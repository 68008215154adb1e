# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a failover raises nothing while all is well
    interval: 1m
    input_series:
      - {series: 'regent_leader{instance="a"}', values: 1x9 0x10}
      - {series: 'regent_leader{instance="b"}', values: 0x9 1x10}
      - {series: 'regent_location_healthy{location="edge"}', values: 1x18 0 0}
      - {series: 'regent_instances{location="edge",family="redis",state="running"}', values: 3x20}
      - {series: 'regent_instances{location="edge",family="redis",state="failed"}', values: 0x20}
      - {series: 'regent_standbys{instance="a",store="consul"}', values: 1x9 stale}
      - {series: 'regent_standbys{instance="b",store="consul"}', values: _x10 0x2 1x7}
      - {series: 'regent_instance_ready_replicas{name="cache"}', values: 0x3 1x16}
      - {series: 'regent_rollout_halted{family="redis"}', values: 0x20}
      - {series: 'regent_volume_used_bytes{name="cache"}', values: 89x20}
      - {series: 'regent_volume_size_bytes{name="cache"}', values: 100x20}
      - {series: 'regent_source_ready{source="manifests"}', values: 1x20}
      - {series: 'regent_orphans{location="edge"}', values: 0x20}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}

  - name: the embedded store needs no standby
    interval: 1m
    input_series:
      - {series: 'regent_standbys{store="embedded"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 20m, alertname: RegentNoStandby, exp_alerts: []}

  - name: every controller stands by, or is down
    interval: 1m
    input_series:
      - {series: 'regent_leader{instance="a"}', values: 0x3 stale}
    alert_rule_test:
      - eval_time: 2m
        alertname: RegentNoLeader
        exp_alerts: &no-leader
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No controller leads. Services keep running, but no change is carried out.
              description: Run regent status, and check that Consul has a leader.
      - {eval_time: 20m, alertname: RegentNoLeader, exp_alerts: *no-leader}

  - name: each fault fires, and a failover does not restart the wait
    interval: 1m
    input_series:
      - {series: 'regent_location_healthy{location="edge"}', values: 0x20}
      - {series: 'regent_instances{location="edge",family="redis",state="failed"}', values: 2x20}
      - {series: 'regent_standbys{store="consul"}', values: 0x20}
      - {series: 'regent_instance_ready_replicas{tenant="search",location="edge",family="redis",name="cache"}', values: 0x20}
      - {series: 'regent_rollout_halted{family="redis"}', values: 1x20}
      - {series: 'regent_volume_used_bytes{tenant="search",location="edge",family="redis",name="cache",volume="data"}', values: 95x20}
      - {series: 'regent_volume_size_bytes{tenant="search",location="edge",family="redis",name="cache",volume="data"}', values: 100x20}
      - {series: 'regent_source_ready{source="manifests"}', values: 0x20}
      - {series: 'regent_orphans{instance="a",location="edge"}', values: 2x9 stale}
      - {series: 'regent_orphans{instance="b",location="edge"}', values: _x10 2x10}
    alert_rule_test:
      - eval_time: 2m
        alertname: RegentLocationUnhealthy
        exp_alerts:
          - exp_labels: {severity: critical, location: edge}
            exp_annotations: {summary: Location edge does not answer., description: Run regent locations for the reason.}
      - eval_time: 5m
        alertname: RegentInstanceFailed
        exp_alerts:
          - exp_labels: {severity: warning, location: edge, family: redis}
            exp_annotations: {summary: 2 of the instances of edge/redis failed., description: Run regent list --state failed.}
      - eval_time: 5m
        alertname: RegentNoStandby
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No standby is left, so no controller can take over from the leader.
              description: Run regent status, and start another controller.
      - eval_time: 5m
        alertname: RegentInstanceNotReady
        exp_alerts:
          - exp_labels: {severity: warning, tenant: search, location: edge, family: redis, name: cache}
            exp_annotations:
              summary: Instance edge/redis/cache has no ready replica.
              description: Run regent get edge/redis/cache --tenant search for the reason.
      - eval_time: 1m
        alertname: RegentRolloutHalted
        exp_alerts:
          - exp_labels: {severity: warning, family: redis}
            exp_annotations:
              summary: The rollout of family redis is halted.
              description: Save a fix, or run regent families resume redis.
      - eval_time: 5m
        alertname: RegentVolumeNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, tenant: search, location: edge, family: redis, name: cache, volume: data}
            exp_annotations:
              summary: Volume data of edge/redis/cache is 95% full.
              description: Tenant search should raise its size or remove data.
      - eval_time: 5m
        alertname: RegentSourceBroken
        exp_alerts:
          - exp_labels: {severity: warning, source: manifests}
            exp_annotations:
              summary: Manifest directory manifests is not fully applied.
              description: Run regent status for the file and the line.
      - eval_time: 15m
        alertname: RegentOrphans
        exp_alerts:
          - exp_labels: {severity: warning, location: edge}
            exp_annotations:
              summary: 2 of the workloads in edge have no instance.
              description: Run regent orphans, then create each again to adopt it, or delete it.
