{{- if .Values.crds.install }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "dormouse.name" . }}-view
  labels: {{- include "dormouse.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  # The resources hold no secret.
  - {apiGroups: [dormouse.dev], resources: [delayqueues, deadletterpolicies, delaygateways], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "dormouse.name" . }}-edit
  labels: {{- include "dormouse.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  # A resource uses its namespace's Secrets, which these roles can read already. Its status is the operator's alone.
  - {apiGroups: [dormouse.dev], resources: [delayqueues, deadletterpolicies, delaygateways], verbs: [create, update, patch, delete, deletecollection]}
{{- end }}
