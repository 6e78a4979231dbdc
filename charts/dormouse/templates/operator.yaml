{{- $placement := include "dormouse.placement" . | fromJson -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "dormouse.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  revisionHistoryLimit: 3
  selector:
    matchLabels: {{- include "dormouse.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "dormouse.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "dormouse.name" . }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "dormouse.selector" . | nindent 14 }}
      {{- with $placement }}{{ toYaml . | nindent 6 }}{{ end }}
      containers:
        - name: operator
          image: {{ include "dormouse.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - operator
            - --lease={{ include "dormouse.name" . }}
            - --resync={{ .Values.resync }}
            - --settle={{ .Values.settle }}
            - --log-format={{ .Values.logFormat }}
            {{- range .Values.watchNamespaces }}
            - --namespace={{ . }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: DORMOUSE_IMAGE
              value: {{ include "dormouse.image" . | quote }}
            - name: DORMOUSE_SCHEDULER_POD
              value: {{ merge (dict "imagePullPolicy" .Values.image.pullPolicy) $placement | toJson | quote }}
            {{- with .Values.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "dormouse.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "dormouse.selector" . | nindent 6 }}
{{- end }}
