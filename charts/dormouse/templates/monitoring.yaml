{{- with .Values.monitoring }}
{{- if .podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "dormouse.metadata" $ | nindent 2 }}
  {{- with .labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "dormouse.selector" $ | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      interval: {{ .podMonitor.interval }}
      # The label namespace is that of each resource.
      honorLabels: true
      relabelings:
        - {action: replace, targetLabel: job, replacement: dormouse-operator}
{{- range $component := list "scheduler" "gateway" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "dormouse.name" $ }}-{{ $component }}s
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "dormouse.labels" $ | nindent 4 }}
    {{- with $.Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  namespaceSelector:
    {{- if $.Values.watchNamespaces }}
    matchNames: {{ toJson $.Values.watchNamespaces }}
    {{- else }}
    any: true
    {{- end }}
  selector:
    matchLabels: {app.kubernetes.io/managed-by: dormouse, app.kubernetes.io/component: {{ $component }}}
  podMetricsEndpoints:
    - port: http
      interval: {{ $.Values.monitoring.podMonitor.interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: dormouse-{{ $component }}}
        - {action: replace, targetLabel: deployment, sourceLabels: [__meta_kubernetes_pod_label_dormouse_dev_{{ $component }}]}
{{- end }}
{{- end }}
{{- if .prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "dormouse.metadata" $ | nindent 2 }}
  {{- with .labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- $.Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- if .dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "dormouse.metadata" $ | nindent 2 }}
  {{- with .dashboard.labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  dormouse.json: | {{- $.Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
