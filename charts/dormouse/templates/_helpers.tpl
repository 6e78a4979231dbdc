{{- define "dormouse.name" -}}
{{- ternary .Release.Name (printf "%s-dormouse" .Release.Name) (contains "dormouse" .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{- define "dormouse.selector" -}}
app.kubernetes.io/name: dormouse
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: operator
{{- end }}

{{- define "dormouse.labels" -}}
{{ include "dormouse.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "dormouse.metadata" -}}
name: {{ include "dormouse.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "dormouse.labels" . | nindent 2 }}
{{- end }}

{{- define "dormouse.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end -}}
{{- end }}

{{/* The pod fields that the operator and the schedulers share, as JSON. */}}
{{- define "dormouse.placement" -}}
{{- $fields := dict -}}
{{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" -}}
{{- with get $.Values $key }}{{ $_ := set $fields $key . }}{{ end -}}
{{- end -}}
{{ toJson $fields }}
{{- end }}

{{/* What the operator may do where it watches. */}}
{{- define "dormouse.rules" -}}
# Watch the resources, and set their finalizer.
- {apiGroups: [dormouse.dev], resources: [delayqueues, deadletterpolicies, delaygateways], verbs: [list, watch, patch]}
# Write their status and Events.
- {apiGroups: [dormouse.dev], resources: [delayqueues/status, deadletterpolicies/status, delaygateways/status], verbs: [patch]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
# Read the Secrets that they reference. The operator can neither list nor watch Secrets.
- {apiGroups: [""], resources: [secrets], verbs: [get]}
# Remove a resource's finalizer immediately when its namespace is being deleted.
- {apiGroups: [""], resources: [namespaces], verbs: [get]}
# Run schedulers and gateways.
- {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch, create, patch, delete]}
# Give each gateway a Service, and read the Service of a clusterRef.
- {apiGroups: [""], resources: [services], verbs: [get, list, watch, create, patch, delete]}
# Store the list of each pool's DelayQueues.
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, create, patch, delete]}
# Report why a scheduler does not start. Annotate its pods, so that they read a changed list at once.
- {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
{{- if .Values.rbac.clusterRef }}
# Find the broker that a clusterRef names.
- {apiGroups: [rabbitmq.com], resources: [rabbitmqclusters], verbs: [get]}
# Store the password of the broker user of each pool and gateway.
- {apiGroups: [""], resources: [secrets], verbs: [create, patch, delete]}
{{- end }}
{{- end }}
