groups:
  - name: dormouse
    rules:
      - alert: DormouseNotReady
        expr: max by (kind, namespace, name) (dormouse_resource_condition{type="Ready"}) == 0 unless on (kind, namespace, name) dormouse_resource_draining == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} is not ready. Its Ready condition says why."
      - alert: DormouseDrift
        expr: max by (kind, namespace, name) (dormouse_resource_condition{type="Drifted"}) == 1 or sum by (kind, namespace, name) (increase(dormouse_drift_corrected_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} differs from the broker, or something keeps changing it. See its status.drift and Events."
      - alert: DormouseDeadLettersGrowing
        expr: max by (kind, namespace, name) (dormouse_resource_dlq_depth) > max by (kind, namespace, name) (min_over_time(dormouse_resource_dlq_depth[15m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Messages are going to the dead-letter queue of {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }}."
      - alert: DormouseMessagesOverdue
        expr: max by (namespace, name) (dormouse_oldest_overdue_seconds) > 10 or max by (namespace, name) (dormouse_resource_jammed) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Messages of {{ $labels.namespace }}/{{ $labels.name }} are overdue. Check whether the target is full or down."
      - alert: DormouseSchedulerDown
        expr: min by (namespace, name) (dormouse_schedulers_ready) == 0 or max by (namespace, deployment) (up{job="dormouse-scheduler"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No scheduler of {{ $labels.namespace }}/{{ or $labels.name $labels.deployment }} works, so its messages wait."
      - alert: DormouseGatewayDown
        expr: min by (namespace, name) (dormouse_gateways_ready) == 0 or max by (namespace, deployment) (up{job="dormouse-gateway"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No pod of gateway {{ $labels.namespace }}/{{ or $labels.name $labels.deployment }} works, so its applications cannot connect."
      - alert: DormouseOperatorDown
        expr: absent(dormouse_leader == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No operator leads. Messages still flow, but edits and drift are not acted on.
