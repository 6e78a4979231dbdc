# Generated from charts/dormouse by `cargo xtask generate`.
apiVersion: v1
kind: Namespace
metadata:
  name: dormouse
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
# Source: dormouse/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: dormouse
  namespace: "dormouse"
  labels:
    app.kubernetes.io/name: dormouse
    app.kubernetes.io/instance: "dormouse"
    app.kubernetes.io/component: operator
    app.kubernetes.io/version: "0.1.0"
---
# Source: dormouse/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dormouse
  labels:
    app.kubernetes.io/name: dormouse
    app.kubernetes.io/instance: "dormouse"
    app.kubernetes.io/component: operator
    app.kubernetes.io/version: "0.1.0"
rules:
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
  # Find the broker that a clusterRef names.
  - {apiGroups: [rabbitmq.com], resources: [rabbitmqclusters], verbs: [get]}
  # Store the password of the broker user of each pool and gateway.
  - {apiGroups: [""], resources: [secrets], verbs: [create, patch, delete]}
---
# Source: dormouse/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: dormouse
  labels:
    app.kubernetes.io/name: dormouse
    app.kubernetes.io/instance: "dormouse"
    app.kubernetes.io/component: operator
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: dormouse}
subjects:
  - kind: ServiceAccount
    name: dormouse
    namespace: dormouse
---
# Source: dormouse/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: dormouse-election
  namespace: "dormouse"
  labels:
    app.kubernetes.io/name: dormouse
    app.kubernetes.io/instance: "dormouse"
    app.kubernetes.io/component: operator
    app.kubernetes.io/version: "0.1.0"
rules:
  # Elect a leader.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
  # Record here what a deleted namespace leaves on the broker.
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
---
# Source: dormouse/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: dormouse-election
  namespace: "dormouse"
  labels:
    app.kubernetes.io/name: dormouse
    app.kubernetes.io/instance: "dormouse"
    app.kubernetes.io/component: operator
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: dormouse-election}
subjects:
  - kind: ServiceAccount
    name: dormouse
    namespace: dormouse
---
# Source: dormouse/templates/user-roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dormouse-view
  labels:
    app.kubernetes.io/name: dormouse
    app.kubernetes.io/instance: "dormouse"
    app.kubernetes.io/component: operator
    app.kubernetes.io/version: "0.1.0"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  # The resources hold no secret.
  - {apiGroups: [dormouse.dev], resources: [delayqueues, deadletterpolicies, delaygateways], verbs: [get, list, watch]}
---
# Source: dormouse/templates/user-roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dormouse-edit
  labels:
    app.kubernetes.io/name: dormouse
    app.kubernetes.io/instance: "dormouse"
    app.kubernetes.io/component: operator
    app.kubernetes.io/version: "0.1.0"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  # A resource uses its namespace's Secrets, which these roles can read already. Its status is the operator's alone.
  - {apiGroups: [dormouse.dev], resources: [delayqueues, deadletterpolicies, delaygateways], verbs: [create, update, patch, delete, deletecollection]}
---
# Source: dormouse/templates/operator.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: dormouse
  namespace: "dormouse"
  labels:
    app.kubernetes.io/name: dormouse
    app.kubernetes.io/instance: "dormouse"
    app.kubernetes.io/component: operator
    app.kubernetes.io/version: "0.1.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: dormouse
      app.kubernetes.io/instance: "dormouse"
      app.kubernetes.io/component: operator
---
# Source: dormouse/templates/operator.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dormouse
  namespace: "dormouse"
  labels:
    app.kubernetes.io/name: dormouse
    app.kubernetes.io/instance: "dormouse"
    app.kubernetes.io/component: operator
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 2
  revisionHistoryLimit: 3
  selector:
    matchLabels:
      app.kubernetes.io/name: dormouse
      app.kubernetes.io/instance: "dormouse"
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: dormouse
        app.kubernetes.io/instance: "dormouse"
        app.kubernetes.io/component: operator
        app.kubernetes.io/version: "0.1.0"
    spec:
      serviceAccountName: dormouse
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: dormouse
              app.kubernetes.io/instance: "dormouse"
              app.kubernetes.io/component: operator
      containers:
        - name: operator
          image: "dormouse:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - operator
            - --lease=dormouse
            - --resync=4s
            - --settle=15s
            - --log-format=json
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: DORMOUSE_IMAGE
              value: "dormouse:0.1.0"
            - name: DORMOUSE_SCHEDULER_POD
              value: "{\"imagePullPolicy\":\"IfNotPresent\"}"
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 20m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError

