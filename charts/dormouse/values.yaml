image:
  # No image is published yet: build the Dockerfile, push it, and name it here. Schedulers and gateways run the same image.
  repository: dormouse
  # The chart's appVersion if empty.
  tag: ""
  # Such as sha256:…. It takes precedence over the tag.
  digest: ""
  pullPolicy: IfNotPresent

# Schedulers and gateways use these too, so each Secret must also exist in every namespace that runs one.
imagePullSecrets: []

# Placement of the operator, and of each scheduler or gateway whose resource does not set its own.
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""

# One replica leads, and the others stand by.
replicas: 2
podDisruptionBudget:
  enabled: true

resources:
  requests: {cpu: 20m, memory: 64Mi}

podLabels: {}
podAnnotations: {}
# Additional environment variables for the operator, such as HTTPS_PROXY or RUST_LOG.
env: []

# Watch only these namespaces, with a Role in each and no ClusterRole. They must exist. Empty means all.
watchNamespaces: []

# How often each resource is compared with its broker.
resync: 4s
# How long a queue must be reported as empty before it is removed. Use three times the broker's
# statistics interval, and at least 15s.
settle: 15s
# json or text, for schedulers and gateways too.
logFormat: json

crds:
  # Install and upgrade the CRDs, with the roles that add them to view, edit and admin. Uninstalling keeps the CRDs.
  # Only one release in a cluster can own them.
  install: true

rbac:
  # The permissions that clusterRef needs, which include writing Secrets.
  clusterRef: true

monitoring:
  # For the selectors of your Prometheus.
  labels: {}
  # These two need the Prometheus operator's CRDs.
  podMonitor:
    enabled: false
    interval: 30s
  prometheusRule:
    enabled: false
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
