# Each rule drops the scrape's own labels, so an alert lasts through a failover.
groups:
  - name: regent
    rules:
      - alert: RegentNoLeader
        expr: absent(regent_leader == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No controller leads. Services keep running, but no change is carried out.
          description: Run regent status, and check that Consul has a leader.

      - alert: RegentNoStandby
        expr: max(regent_standbys{store="consul"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No standby is left, so no controller can take over from the leader.
          description: Run regent status, and start another controller.

      - alert: RegentLocationUnhealthy
        expr: max by (location) (regent_location_healthy) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Location {{ $labels.location }} does not answer.
          description: Run regent locations for the reason.

      - alert: RegentInstanceFailed
        expr: max by (location, family) (regent_instances{state="failed"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} of the instances of {{ $labels.location }}/{{ $labels.family }} failed."
          description: Run regent list --state failed.

      - alert: RegentInstanceNotReady
        expr: max by (tenant, location, family, name) (regent_instance_ready_replicas) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Instance {{ $labels.location }}/{{ $labels.family }}/{{ $labels.name }} has no ready replica.
          description: Run regent get {{ $labels.location }}/{{ $labels.family }}/{{ $labels.name }} --tenant {{ $labels.tenant }} for the reason.

      - alert: RegentRolloutHalted
        expr: max by (family) (regent_rollout_halted) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The rollout of family {{ $labels.family }} is halted.
          description: Save a fix, or run regent families resume {{ $labels.family }}.

      - alert: RegentVolumeNearlyFull
        expr: max by (tenant, location, family, name, volume) (regent_volume_used_bytes / regent_volume_size_bytes) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Volume {{ $labels.volume }} of {{ $labels.location }}/{{ $labels.family }}/{{ $labels.name }} is {{ $value | humanizePercentage }} full.
          description: Tenant {{ $labels.tenant }} should raise its size or remove data.

      - alert: RegentSourceBroken
        expr: max by (source) (regent_source_ready) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Manifest directory {{ $labels.source }} is not fully applied.
          description: Run regent status for the file and the line.

      - alert: RegentOrphans
        expr: max by (location) (regent_orphans) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} of the workloads in {{ $labels.location }} have no instance."
          description: Run regent orphans, then create each again to adopt it, or delete it.
