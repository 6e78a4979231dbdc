# Generated from src/api by `cargo xtask generate`.
{{- if .Values.crds.install }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: delayqueues.dormouse.dev
spec:
  group: dormouse.dev
  names:
    categories:
    - dormouse
    kind: DelayQueue
    plural: delayqueues
    shortNames:
    - dq
    singular: delayqueue
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.strategy
      name: Strategy
      type: string
    - jsonPath: .spec.exchange
      name: Exchange
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.pending
      name: Pending
      type: integer
    - jsonPath: .status.dlqDepth
      name: DLQ
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A RabbitMQ exchange that delivers its messages later.
        properties:
          spec:
            description: Where messages are published, how long they wait, and where they go then.
            properties:
              delay:
                description: >-
                  A delay such as 500ms, 90s, 1h30m or 7d. Under Fixed it is for every message,
                  and under Ladder and Redis for those with no delay header.
                nullable: true
                pattern: >-
                  ^([0-9]{1,3}d)?([0-9]{1,4}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?([0-9]{1,10}ms)?$|$^
                  write whole numbers with units, largest first, such as 500ms, 90s, 1h30m or 7d, up
                  to 999d
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: >-
                    a duration needs a unit (ms, s, m, h or d); write 30s for seconds or 30ms for
                    milliseconds
                  rule: >-
                    type(self) == string && (self.endsWith('s') || self.endsWith('m') ||
                    self.endsWith('h') || self.endsWith('d'))
                - message: a duration cannot be zero or start with 0; write 1ms or more
                  rule: type(self) != string || !self.startsWith('0')
              deletionPolicy:
                default: Drain
                description: "What deleting this resource does. Drain: close the exchange, deliver what waits, then clean up. Retain: leave the broker as it is. Delete: remove everything now, with its messages."
                enum:
                - Drain
                - Retain
                - Delete
                type: string
              driftPolicy:
                default: Correct
                description: "What to do when the broker differs from the spec. Correct: repair it. Report: only list it in status.drift."
                enum:
                - Correct
                - Report
                type: string
              exchange:
                description: >-
                  The exchange that publishers send to. Dormouse creates it, with the dead-letter
                  queue <exchange>.undeliverable. Immutable.
                maxLength: 1024
                type: string
                x-kubernetes-validations:
                - message: write a name; it cannot be empty
                  rule: self != ''
                - message: this is too long for AMQP; write a name of at most 241 bytes
                  rule: size(bytes(self)) <= 241
                - message: write the name on one line, without control characters
                  rule: "!self.matches('[\\\\x00-\\\\x1f\\\\x7f]')"
                - message: RabbitMQ's management API cannot address this name; write a longer one
                  rule: "!(self in ['.', '..'])"
                - message: >-
                    names that start with 'amq.' belong to RabbitMQ; write a name without that
                    prefix
                  rule: "!self.startsWith('amq.')"
                - message: >-
                    names that start with 'dormouse.' belong to Dormouse's own objects; write a
                    name without that prefix
                  rule: "!self.startsWith('dormouse.')"
                - message: >-
                    exchange cannot change, because messages wait under it; create a second
                    resource, then delete this one
                  rule: self == oldSelf
              rabbitmq:
                description: The broker and virtual host.
                properties:
                  clusterRef:
                    description: A RabbitmqCluster of the RabbitMQ cluster operator.
                    nullable: true
                    properties:
                      name:
                        description: The name of the RabbitmqCluster.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: "write the name of a RabbitmqCluster: lower-case letters, digits, '-' and '.'"
                          rule: self.matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                      namespace:
                        description: >-
                          Its namespace, if that is not this resource's. Its annotation
                          dormouse.dev/allow must then list this namespace and vhost, as in "team-a:orders, team-b:*".
                        maxLength: 63
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: "write the name of a namespace: lower-case letters, digits, '-' and '.'"
                          rule: self.matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                    required:
                    - name
                    type: object
                  secretRef:
                    description: >-
                      A Secret with the keys uri (of the management API), username and password, and
                      optionally amqpUri and ca.crt.
                    nullable: true
                    properties:
                      name:
                        description: The name of a Secret in this resource's namespace.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: "write the name of a Secret in this namespace: lower-case letters, digits, '-' and '.'"
                          rule: self.matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                    required:
                    - name
                    type: object
                  vhost:
                    default: /
                    description: The virtual host, which must exist. Immutable.
                    maxLength: 1024
                    type: string
                    x-kubernetes-validations:
                    - message: write a name; it cannot be empty
                      rule: self != ''
                    - message: this is too long for AMQP; write a name of at most 255 bytes
                      rule: size(bytes(self)) <= 255
                    - message: write the name on one line, without control characters
                      rule: "!self.matches('[\\\\x00-\\\\x1f\\\\x7f]')"
                    - message: RabbitMQ's management API cannot address this name; write a longer one
                      rule: "!(self in ['.', '..'])"
                    - message: >-
                        vhost cannot change, because messages wait under it; create a second resource,
                        then delete this one
                      rule: self == oldSelf
                type: object
                x-kubernetes-validations:
                - message: write exactly one of rabbitmq.secretRef and rabbitmq.clusterRef
                  rule: has(self.secretRef) != has(self.clusterRef)
              redis:
                description: The server that messages wait in under Redis.
                nullable: true
                properties:
                  secretRef:
                    description: A Secret with the key url, and optionally password, sentinelPassword and ca.crt.
                    properties:
                      name:
                        description: The name of a Secret in this resource's namespace.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: "write the name of a Secret in this namespace: lower-case letters, digits, '-' and '.'"
                          rule: self.matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                    required:
                    - name
                    type: object
                required:
                - secretRef
                type: object
              scheduler:
                description: The pods that Ladder and Redis run.
                nullable: true
                properties:
                  affinity:
                    description: The pods' affinity. They are spread over nodes and zones without it.
                    nullable: true
                    properties:
                      nodeAffinity:
                        description: Describes node affinity scheduling rules for the pod.
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              The scheduler will prefer to schedule pods to nodes that satisfy the affinity
                              expressions specified by this field, but it may choose a node that violates one or
                              more of the expressions. The node that is most preferred is the one with the
                              greatest sum of weights, i.e. for each node that meets all of the scheduling
                              requirements (resource request, requiredDuringScheduling affinity expressions, etc.),
                              compute a sum by iterating through the elements of this field and adding "weight"
                              to the sum if the node matches the corresponding matchExpressions; the node(s)
                              with the highest sum are the most preferred.
                            items:
                              description: >-
                                An empty preferred scheduling term matches all objects with implicit weight 0
                                (i.e. it's a no-op). A null preferred scheduling term matches no objects (i.e. is
                                also a no-op).
                              properties:
                                preference:
                                  description: A node selector term, associated with the corresponding weight.
                                  properties:
                                    matchExpressions:
                                      description: A list of node selector requirements by node's labels.
                                      items:
                                        description: >-
                                          A node selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              Represents a key's relationship to a set of values. Valid operators are In,
                                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: >-
                                              An array of string values. If the operator is In or NotIn, the values array
                                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                              be empty. If the operator is Gt or Lt, the values array must have a single
                                              element, which will be interpreted as an integer. This array is replaced during a
                                              strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      description: A list of node selector requirements by node's fields.
                                      items:
                                        description: >-
                                          A node selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              Represents a key's relationship to a set of values. Valid operators are In,
                                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: >-
                                              An array of string values. If the operator is In or NotIn, the values array
                                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                              be empty. If the operator is Gt or Lt, the values array must have a single
                                              element, which will be interpreted as an integer. This array is replaced during a
                                              strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                weight:
                                  description: >-
                                    Weight associated with matching the corresponding nodeSelectorTerm, in the
                                    range 1-100.
                                  format: int32
                                  type: integer
                              required:
                              - preference
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              If the affinity requirements specified by this field are not met at scheduling
                              time, the pod will not be scheduled onto the node. If the affinity requirements
                              specified by this field cease to be met at some point during pod execution (e.g.
                              due to an update), the system may or may not try to eventually evict the pod from
                              its node.
                            properties:
                              nodeSelectorTerms:
                                description: Required. A list of node selector terms. The terms are ORed.
                                items:
                                  description: >-
                                    A null or empty node selector term matches no objects. The requirements of them
                                    are ANDed. The TopologySelectorTerm type implements a subset of the
                                    NodeSelectorTerm.
                                  properties:
                                    matchExpressions:
                                      description: A list of node selector requirements by node's labels.
                                      items:
                                        description: >-
                                          A node selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              Represents a key's relationship to a set of values. Valid operators are In,
                                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: >-
                                              An array of string values. If the operator is In or NotIn, the values array
                                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                              be empty. If the operator is Gt or Lt, the values array must have a single
                                              element, which will be interpreted as an integer. This array is replaced during a
                                              strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      description: A list of node selector requirements by node's fields.
                                      items:
                                        description: >-
                                          A node selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              Represents a key's relationship to a set of values. Valid operators are In,
                                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: >-
                                              An array of string values. If the operator is In or NotIn, the values array
                                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                              be empty. If the operator is Gt or Lt, the values array must have a single
                                              element, which will be interpreted as an integer. This array is replaced during a
                                              strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                type: array
                            required:
                            - nodeSelectorTerms
                            type: object
                        type: object
                      podAffinity:
                        description: >-
                          Describes pod affinity scheduling rules (e.g. co-locate this pod in the same
                          node, zone, etc. as some other pod(s)).
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              The scheduler will prefer to schedule pods to nodes that satisfy the affinity
                              expressions specified by this field, but it may choose a node that violates one or
                              more of the expressions. The node that is most preferred is the one with the
                              greatest sum of weights, i.e. for each node that meets all of the scheduling
                              requirements (resource request, requiredDuringScheduling affinity expressions, etc.),
                              compute a sum by iterating through the elements of this field and adding "weight"
                              to the sum if the node has pods which matches the corresponding podAffinityTerm;
                              the node(s) with the highest sum are the most preferred.
                            items:
                              description: >-
                                The weights of all of the matched WeightedPodAffinityTerm fields are added
                                per-node to find the most preferred node(s)
                              properties:
                                podAffinityTerm:
                                  description: Required. A pod affinity term, associated with the corresponding weight.
                                  properties:
                                    labelSelector:
                                      description: >-
                                        A label query over a set of resources, in this case pods. If it's null, this
                                        PodAffinityTerm matches with no Pods.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      description: >-
                                        MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                        select the group of existing pods which pods will be taken into consideration for
                                        the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                        labels will be ignored. The default value is empty. The same key is forbidden to
                                        exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                        set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      description: >-
                                        MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key notin
                                        (value)` to select the group of existing pods which pods will be taken into
                                        consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                        incoming pod labels will be ignored. The default value is empty. The same key is
                                        forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                        cannot be set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      description: >-
                                        A label query over the set of namespaces that the term applies to. The term is
                                        applied to the union of the namespaces selected by this field and the ones listed
                                        in the namespaces field. null selector and null or empty namespaces list means
                                        "this pod's namespace". An empty selector ({}) matches all namespaces.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    namespaces:
                                      description: >-
                                        namespaces specifies a static list of namespace names that the term applies to.
                                        The term is applied to the union of the namespaces listed in this field and the
                                        ones selected by namespaceSelector. null or empty namespaces list and null
                                        namespaceSelector means "this pod's namespace".
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      description: >-
                                        This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                        the pods matching the labelSelector in the specified namespaces, where
                                        co-located is defined as running on a node whose value of the label with key topologyKey
                                        matches that of any node on which any of the selected pods is running. Empty
                                        topologyKey is not allowed.
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  description: >-
                                    weight associated with matching the corresponding podAffinityTerm, in the range
                                    1-100.
                                  format: int32
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              If the affinity requirements specified by this field are not met at scheduling
                              time, the pod will not be scheduled onto the node. If the affinity requirements
                              specified by this field cease to be met at some point during pod execution (e.g.
                              due to a pod label update), the system may or may not try to eventually evict the
                              pod from its node. When there are multiple elements, the lists of nodes
                              corresponding to each podAffinityTerm are intersected, i.e. all terms must be satisfied.
                            items:
                              description: >-
                                Defines a set of pods (namely those matching the labelSelector relative to the
                                given namespace(s)) that this pod should be co-located (affinity) or not
                                co-located (anti-affinity) with, where co-located is defined as running on a node whose
                                value of the label with key <topologyKey> matches that of any node on which a pod
                                of the set of pods is running
                              properties:
                                labelSelector:
                                  description: >-
                                    A label query over a set of resources, in this case pods. If it's null, this
                                    PodAffinityTerm matches with no Pods.
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  description: >-
                                    MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                    select the group of existing pods which pods will be taken into consideration for
                                    the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                    labels will be ignored. The default value is empty. The same key is forbidden to
                                    exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                    set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  description: >-
                                    MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key notin
                                    (value)` to select the group of existing pods which pods will be taken into
                                    consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                    incoming pod labels will be ignored. The default value is empty. The same key is
                                    forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                    cannot be set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  description: >-
                                    A label query over the set of namespaces that the term applies to. The term is
                                    applied to the union of the namespaces selected by this field and the ones listed
                                    in the namespaces field. null selector and null or empty namespaces list means
                                    "this pod's namespace". An empty selector ({}) matches all namespaces.
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                                namespaces:
                                  description: >-
                                    namespaces specifies a static list of namespace names that the term applies to.
                                    The term is applied to the union of the namespaces listed in this field and the
                                    ones selected by namespaceSelector. null or empty namespaces list and null
                                    namespaceSelector means "this pod's namespace".
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  description: >-
                                    This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                    the pods matching the labelSelector in the specified namespaces, where
                                    co-located is defined as running on a node whose value of the label with key topologyKey
                                    matches that of any node on which any of the selected pods is running. Empty
                                    topologyKey is not allowed.
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                      podAntiAffinity:
                        description: >-
                          Describes pod anti-affinity scheduling rules (e.g. avoid putting this pod in
                          the same node, zone, etc. as some other pod(s)).
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              The scheduler will prefer to schedule pods to nodes that satisfy the
                              anti-affinity expressions specified by this field, but it may choose a node that violates
                              one or more of the expressions. The node that is most preferred is the one with
                              the greatest sum of weights, i.e. for each node that meets all of the scheduling
                              requirements (resource request, requiredDuringScheduling anti-affinity expressions,
                              etc.), compute a sum by iterating through the elements of this field and adding
                              "weight" to the sum if the node has pods which matches the corresponding
                              podAffinityTerm; the node(s) with the highest sum are the most preferred.
                            items:
                              description: >-
                                The weights of all of the matched WeightedPodAffinityTerm fields are added
                                per-node to find the most preferred node(s)
                              properties:
                                podAffinityTerm:
                                  description: Required. A pod affinity term, associated with the corresponding weight.
                                  properties:
                                    labelSelector:
                                      description: >-
                                        A label query over a set of resources, in this case pods. If it's null, this
                                        PodAffinityTerm matches with no Pods.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      description: >-
                                        MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                        select the group of existing pods which pods will be taken into consideration for
                                        the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                        labels will be ignored. The default value is empty. The same key is forbidden to
                                        exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                        set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      description: >-
                                        MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key notin
                                        (value)` to select the group of existing pods which pods will be taken into
                                        consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                        incoming pod labels will be ignored. The default value is empty. The same key is
                                        forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                        cannot be set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      description: >-
                                        A label query over the set of namespaces that the term applies to. The term is
                                        applied to the union of the namespaces selected by this field and the ones listed
                                        in the namespaces field. null selector and null or empty namespaces list means
                                        "this pod's namespace". An empty selector ({}) matches all namespaces.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    namespaces:
                                      description: >-
                                        namespaces specifies a static list of namespace names that the term applies to.
                                        The term is applied to the union of the namespaces listed in this field and the
                                        ones selected by namespaceSelector. null or empty namespaces list and null
                                        namespaceSelector means "this pod's namespace".
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      description: >-
                                        This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                        the pods matching the labelSelector in the specified namespaces, where
                                        co-located is defined as running on a node whose value of the label with key topologyKey
                                        matches that of any node on which any of the selected pods is running. Empty
                                        topologyKey is not allowed.
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  description: >-
                                    weight associated with matching the corresponding podAffinityTerm, in the range
                                    1-100.
                                  format: int32
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              If the anti-affinity requirements specified by this field are not met at
                              scheduling time, the pod will not be scheduled onto the node. If the anti-affinity
                              requirements specified by this field cease to be met at some point during pod
                              execution (e.g. due to a pod label update), the system may or may not try to eventually
                              evict the pod from its node. When there are multiple elements, the lists of nodes
                              corresponding to each podAffinityTerm are intersected, i.e. all terms must be
                              satisfied.
                            items:
                              description: >-
                                Defines a set of pods (namely those matching the labelSelector relative to the
                                given namespace(s)) that this pod should be co-located (affinity) or not
                                co-located (anti-affinity) with, where co-located is defined as running on a node whose
                                value of the label with key <topologyKey> matches that of any node on which a pod
                                of the set of pods is running
                              properties:
                                labelSelector:
                                  description: >-
                                    A label query over a set of resources, in this case pods. If it's null, this
                                    PodAffinityTerm matches with no Pods.
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  description: >-
                                    MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                    select the group of existing pods which pods will be taken into consideration for
                                    the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                    labels will be ignored. The default value is empty. The same key is forbidden to
                                    exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                    set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  description: >-
                                    MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key notin
                                    (value)` to select the group of existing pods which pods will be taken into
                                    consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                    incoming pod labels will be ignored. The default value is empty. The same key is
                                    forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                    cannot be set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  description: >-
                                    A label query over the set of namespaces that the term applies to. The term is
                                    applied to the union of the namespaces selected by this field and the ones listed
                                    in the namespaces field. null selector and null or empty namespaces list means
                                    "this pod's namespace". An empty selector ({}) matches all namespaces.
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                                namespaces:
                                  description: >-
                                    namespaces specifies a static list of namespace names that the term applies to.
                                    The term is applied to the union of the namespaces listed in this field and the
                                    ones selected by namespaceSelector. null or empty namespaces list and null
                                    namespaceSelector means "this pod's namespace".
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  description: >-
                                    This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                    the pods matching the labelSelector in the specified namespaces, where
                                    co-located is defined as running on a node whose value of the label with key topologyKey
                                    matches that of any node on which any of the selected pods is running. Empty
                                    topologyKey is not allowed.
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                    type: object
                  maxDelay:
                    default: 366d
                    description: >-
                      The longest delay to accept. A message that asks for more goes to the
                      dead-letter queue.
                    nullable: true
                    pattern: >-
                      ^([0-9]{1,3}d)?([0-9]{1,4}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?([0-9]{1,10}ms)?$|$^
                      write whole numbers with units, largest first, such as 500ms, 90s, 1h30m or 7d, up
                      to 999d
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: >-
                        a duration needs a unit (ms, s, m, h or d); write 30s for seconds or 30ms for
                        milliseconds
                      rule: >-
                        type(self) == string && (self.endsWith('s') || self.endsWith('m') ||
                        self.endsWith('h') || self.endsWith('d'))
                    - message: a duration cannot be zero or start with 0; write 1ms or more
                      rule: type(self) != string || !self.startsWith('0')
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: Labels that a node must have to run the pods.
                    nullable: true
                    type: object
                  priorityClassName:
                    description: The pods' priority class.
                    nullable: true
                    type: string
                  replicas:
                    default: 2
                    description: How many pods to run.
                    format: int32
                    maximum: 20.0
                    minimum: 1.0
                    type: integer
                  resources:
                    description: >-
                      The container's requests and limits. By default it requests 10m of CPU and
                      32Mi, and has no limits.
                    nullable: true
                    properties:
                      claims:
                        description: |-
                          Claims lists the names of resources, defined in spec.resourceClaims, that are used by this container.

                          This is an alpha field and requires enabling the DynamicResourceAllocation feature gate.

                          This field is immutable. It can only be set for containers.
                        items:
                          description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                          properties:
                            name:
                              description: >-
                                Name must match the name of one entry in pod.spec.resourceClaims of the Pod
                                where this field is used. It makes that resource available inside a container.
                              type: string
                            request:
                              description: >-
                                Request is the name chosen for a request in the referenced claim. If empty,
                                everything from the claim is made available, otherwise only the result of this
                                request.
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      limits:
                        additionalProperties:
                          description: |-
                            Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                            The serialization format is:

                            ``` <quantity>        ::= <signedNumber><suffix>

                            	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                            <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                            	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                            <decimalSI>       ::= m | "" | k | M | G | T | P | E

                            	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                            <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                            No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                            When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                            Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                            - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                            The sign will be omitted unless the number is negative.

                            Examples:

                            - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                            Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                            Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                            This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                          x-kubernetes-int-or-string: true
                        description: "Limits describes the maximum amount of compute resources allowed. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                        type: object
                      requests:
                        additionalProperties:
                          description: |-
                            Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                            The serialization format is:

                            ``` <quantity>        ::= <signedNumber><suffix>

                            	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                            <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                            	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                            <decimalSI>       ::= m | "" | k | M | G | T | P | E

                            	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                            <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                            No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                            When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                            Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                            - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                            The sign will be omitted unless the number is negative.

                            Examples:

                            - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                            Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                            Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                            This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                          x-kubernetes-int-or-string: true
                        description: "Requests describes the minimum amount of compute resources required. If Requests is omitted for a container, it defaults to Limits if that is explicitly specified, otherwise to an implementation-defined value. Requests cannot exceed Limits. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                        type: object
                    type: object
                  tolerations:
                    description: Taints that the pods tolerate.
                    items:
                      description: >-
                        The pod this Toleration is attached to tolerates any taint that matches the
                        triple <key,value,effect> using the matching operator <operator>.
                      properties:
                        effect:
                          description: >-
                            Effect indicates the taint effect to match. Empty means match all taint
                            effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                          type: string
                        key:
                          description: >-
                            Key is the taint key that the toleration applies to. Empty means match all
                            taint keys. If the key is empty, operator must be Exists; this combination means to
                            match all values and all keys.
                          type: string
                        operator:
                          description: >-
                            Operator represents a key's relationship to the value. Valid operators are
                            Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                            that a pod can tolerate all taints of a particular category.
                          type: string
                        tolerationSeconds:
                          description: >-
                            TolerationSeconds represents the period of time the toleration (which must be
                            of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                            default, it is not set, which means tolerate the taint forever (do not evict). Zero
                            and negative values will be treated as 0 (evict immediately) by the system.
                          format: int64
                          type: integer
                        value:
                          description: >-
                            Value is the taint value the toleration matches to. If the operator is Exists,
                            the value should be empty, otherwise just a regular string.
                          type: string
                      type: object
                    nullable: true
                    type: array
                type: object
              strategy:
                default: Ladder
                description: "How messages wait. Ladder: any delay, on RabbitMQ alone. Redis: any delay, with replace and cancel by id. Fixed: one delay for all, with no pods. Tiers: the x-delay header picks one of a list, with no pods. Plugin: the archived delayed-message plugin, where the broker still has it."
                enum:
                - Fixed
                - Tiers
                - Ladder
                - Redis
                - Plugin
                type: string
              target:
                description: Where messages go when they are due.
                properties:
                  create:
                    default: false
                    description: >-
                      Create the target if it is missing, as a topic exchange or a quorum queue. It
                      is never changed or deleted.
                    type: boolean
                  exchange:
                    description: An exchange to deliver to.
                    maxLength: 1024
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: write a name; it cannot be empty
                      rule: self != ''
                    - message: this is too long for AMQP; write a name of at most 255 bytes
                      rule: size(bytes(self)) <= 255
                    - message: write the name on one line, without control characters
                      rule: "!self.matches('[\\\\x00-\\\\x1f\\\\x7f]')"
                    - message: RabbitMQ's management API cannot address this name; write a longer one
                      rule: "!(self in ['.', '..'])"
                    - message: >-
                        names that start with 'dormouse.' belong to Dormouse's own objects; write a
                        name without that prefix
                      rule: "!self.startsWith('dormouse.')"
                  queue:
                    description: A queue to deliver to.
                    maxLength: 1024
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: write a name; it cannot be empty
                      rule: self != ''
                    - message: this is too long for AMQP; write a name of at most 255 bytes
                      rule: size(bytes(self)) <= 255
                    - message: write the name on one line, without control characters
                      rule: "!self.matches('[\\\\x00-\\\\x1f\\\\x7f]')"
                    - message: RabbitMQ's management API cannot address this name; write a longer one
                      rule: "!(self in ['.', '..'])"
                    - message: >-
                        names that start with 'dormouse.' belong to Dormouse's own objects; write a
                        name without that prefix
                      rule: "!self.startsWith('dormouse.')"
                  routingKey:
                    description: The routing key to deliver with. By default the publisher's is kept.
                    maxLength: 1024
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: this is too long for AMQP; write a routing key of at most 255 bytes
                      rule: size(bytes(self)) <= 255
                    - message: write the routing key on one line, without control characters
                      rule: "!self.matches('[\\\\x00-\\\\x1f\\\\x7f]')"
                type: object
                x-kubernetes-validations:
                - message: write exactly one of target.exchange and target.queue
                  rule: has(self.exchange) != has(self.queue)
                - message: >-
                    only RabbitMQ can create names that start with 'amq.'; write another name, or
                    remove create
                  rule: "!self.create || !(has(self.exchange) && self.exchange.startsWith('amq.') || has(self.queue) && self.queue.startsWith('amq.'))"
              tiers:
                description: The delays that publishers can ask for under Tiers, such as [10s, 1m, 30m].
                items:
                  pattern: >-
                    ^([0-9]{1,3}d)?([0-9]{1,4}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?([0-9]{1,10}ms)?$|$^
                    write whole numbers with units, largest first, such as 500ms, 90s, 1h30m or 7d, up
                    to 999d
                  x-kubernetes-int-or-string: true
                  x-kubernetes-validations:
                  - message: >-
                      a duration needs a unit (ms, s, m, h or d); write 30s for seconds or 30ms for
                      milliseconds
                    rule: >-
                      type(self) == string && (self.endsWith('s') || self.endsWith('m') ||
                      self.endsWith('h') || self.endsWith('d'))
                  - message: a duration cannot be zero or start with 0; write 1ms or more
                    rule: type(self) != string || !self.startsWith('0')
                maxItems: 30
                minItems: 1
                nullable: true
                type: array
            required:
            - exchange
            - rabbitmq
            - target
            type: object
            x-kubernetes-validations:
            - message: "strategy Fixed needs a delay; write for example delay: 30m"
              rule: self.strategy != 'Fixed' || has(self.delay)
            - message: "strategy Tiers needs tiers; write for example tiers: [10s, 1m, 30m]"
              rule: self.strategy != 'Tiers' || has(self.tiers)
            - message: "only strategy Tiers reads tiers; write strategy: Tiers, or remove tiers"
              rule: self.strategy == 'Tiers' || !has(self.tiers)
            - message: strategy Tiers does not read delay; add the value to tiers and remove delay
              rule: self.strategy != 'Tiers' || !has(self.delay)
            - message: "strategy Plugin does not read delay; write strategy: Ladder, or remove delay"
              rule: self.strategy != 'Plugin' || !has(self.delay)
            - message: "strategy Redis needs a server; write redis: {secretRef: {name: redis}}"
              rule: self.strategy != 'Redis' || has(self.redis)
            - message: "only strategy Redis reads redis; write strategy: Redis, or remove redis"
              rule: self.strategy == 'Redis' || !has(self.redis)
            - message: "only Ladder and Redis run a scheduler; write strategy: Ladder, or remove scheduler"
              rule: self.strategy in ['Ladder', 'Redis'] || !has(self.scheduler)
            - message: >-
                the target cannot be the exchange that publishers send to; write another name
                for one of them
              rule: "!has(self.target.exchange) || self.target.exchange != self.exchange"
          status:
            default:
              observedGeneration: -1
            description: What the operator last saw. A count that is not known is left out.
            nullable: true
            properties:
              appliedGeneration:
                description: >-
                  The last generation that was built completely. Later differences on the broker
                  count as drift.
                format: int64
                nullable: true
                type: integer
              appliedParts:
                description: >-
                  Under driftPolicy Report, stands for each part that is built while the rest of
                  the generation waits.
                items:
                  type: string
                type: array
              broker:
                description: >-
                  Stands for the broker last seen, whatever its address. Resources conflict only
                  if they have the same.
                nullable: true
                type: string
              conditions:
                description: Ready, Reconciling, Stalled, Drifted and Degraded.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              connection:
                description: The broker that holds the topology, and the reference that leads to it.
                nullable: true
                properties:
                  addressDigest:
                    description: A digest of the address of its management API.
                    type: string
                  broker:
                    description: The identity of the broker.
                    type: string
                  closing:
                    description: >-
                      True while the topology is being removed from this broker, because
                      spec.rabbitmq names another.
                    type: boolean
                  pending:
                    description: >-
                      The last count of messages waiting on the broker, without those in Redis. It is
                      kept while the broker is unreachable.
                    format: int64
                    nullable: true
                    type: integer
                  reference:
                    description: >-
                      The Secret or RabbitmqCluster in use. It differs from spec.rabbitmq until a
                      move to another broker is complete.
                    properties:
                      kind:
                        description: Secret or RabbitmqCluster.
                        enum:
                        - Secret
                        - RabbitmqCluster
                        type: string
                      name:
                        description: The object's name.
                        type: string
                      namespace:
                        description: The object's namespace.
                        type: string
                    required:
                    - kind
                    - name
                    - namespace
                    type: object
                required:
                - addressDigest
                - broker
                - reference
                type: object
              dlqDepth:
                description: How many messages are in the dead-letter queue.
                format: int64
                nullable: true
                type: integer
              draining:
                description: >-
                  Queues that take no new messages, and are removed once they are known to be
                  empty.
                items:
                  description: A queue on its way out.
                  properties:
                    messages:
                      description: How many messages it still holds.
                      format: int64
                      nullable: true
                      type: integer
                    queue:
                      description: The queue's name, or that of the plugin's exchange.
                      type: string
                  required:
                  - queue
                  type: object
                type: array
              drift:
                description: Where the broker differs from the spec and was not corrected.
                items:
                  description: One difference between the spec and the broker.
                  properties:
                    expected:
                      description: What the spec calls for.
                      type: string
                    found:
                      description: What the broker has.
                      type: string
                    object:
                      description: The exchange, queue, binding or policy.
                      type: string
                    remedy:
                      description: What to do about it, where Dormouse cannot repair it.
                      nullable: true
                      type: string
                  required:
                  - expected
                  - found
                  - object
                  type: object
                type: array
              incidents:
                description: Events of the last hour that keep the resource Degraded, newest first.
                items:
                  description: An event that may have affected messages.
                  properties:
                    message:
                      description: The cause and the remedy.
                      type: string
                    reason:
                      description: The reason that the Degraded condition gives.
                      enum:
                      - DelayBypassed
                      - BrokerReplaced
                      type: string
                    time:
                      description: When it last occurred.
                      format: date-time
                      type: string
                  required:
                  - message
                  - reason
                  - time
                  type: object
                type: array
              lastHandledReconcile:
                description: The value that the annotation dormouse.dev/reconcile had at the last pass.
                nullable: true
                type: string
              observedGeneration:
                description: >-
                  The generation that this status describes, or -1 until the operator has seen
                  the resource.
                format: int64
                nullable: true
                type: integer
              pending:
                description: How many messages are waiting.
                format: int64
                nullable: true
                type: integer
              redis:
                description: Where this resource has messages in Redis.
                nullable: true
                properties:
                  created:
                    description: When the keys were made, in epoch milliseconds.
                    format: int64
                    nullable: true
                    type: integer
                  emptiedAt:
                    description: When Redis was found emptied or swapped, if that was in the last hour.
                    nullable: true
                    type: string
                  id:
                    description: >-
                      The id in the keys' names. It is empty while the keys' owner is being
                      determined.
                    type: string
                  keysLostAt:
                    description: >-
                      When the previous keys were found to belong to another DelayQueue, if that was
                      in the last hour.
                    nullable: true
                    type: string
                  ownerGeneration:
                    description: >-
                      How often the keys have been taken over from a DelayQueue whose schedulers had
                      stopped.
                    format: int64
                    nullable: true
                    type: integer
                  secretName:
                    description: >-
                      The Secret that leads there. It is used until the keys are empty, even after a
                      change of strategy.
                    type: string
                required:
                - id
                - secretName
                type: object
              topologyRevision:
                description: >-
                  The revision of the topology that was built for appliedGeneration. An upgrade
                  of Dormouse or RabbitMQ can change it, and is then applied like an edit.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: DelayQueue
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: deadletterpolicies.dormouse.dev
spec:
  group: dormouse.dev
  names:
    categories:
    - dormouse
    kind: DeadLetterPolicy
    plural: deadletterpolicies
    shortNames:
    - dlp
    singular: deadletterpolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.retry.delays
      name: Retries
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.pending
      name: Pending
      type: integer
    - jsonPath: .status.dlqDepth
      name: DLQ
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Retries and a dead-letter queue for RabbitMQ queues that already exist.
        properties:
          spec:
            description: Which queues to cover, and how often to retry.
            properties:
              captureUnroutable:
                description: Exchanges whose unroutable messages go to the queue <exchange>.unroutable.
                items:
                  maxLength: 512
                  type: string
                  x-kubernetes-validations:
                  - message: write a name; it cannot be empty
                    rule: self != ''
                  - message: this is too long for AMQP; write a name of at most 244 bytes
                    rule: size(bytes(self)) <= 244
                  - message: write the name on one line, without control characters
                    rule: "!self.matches('[\\\\x00-\\\\x1f\\\\x7f]')"
                  - message: RabbitMQ's management API cannot address this name; write a longer one
                    rule: "!(self in ['.', '..'])"
                  - message: >-
                      only RabbitMQ can create a queue named amq.*.unroutable; write a name without
                      the prefix 'amq.'
                    rule: "!self.startsWith('amq.')"
                  - message: >-
                      names that start with 'dormouse.' belong to Dormouse's own objects; write a
                      name without that prefix
                    rule: "!self.startsWith('dormouse.')"
                maxItems: 100
                type: array
                x-kubernetes-list-type: set
              deletionPolicy:
                default: Drain
                description: "What deleting this resource does. Drain: take no more messages, deliver the retries that wait, then clean up. Retain: leave the broker as it is. Delete: remove everything now, with its messages."
                enum:
                - Drain
                - Retain
                - Delete
                type: string
              deliveryLimit:
                description: >-
                  How often a message can be put back into a quorum queue. The next time, it is
                  dead-lettered.
                format: int32
                maximum: 1000000.0
                minimum: 1.0
                nullable: true
                type: integer
              driftPolicy:
                default: Correct
                description: "What to do when the broker differs from the spec. Correct: repair it. Report: only list it in status.drift."
                enum:
                - Correct
                - Report
                type: string
              queues:
                description: >-
                  The application's own queues, quorum or classic. Each gets the dead-letter
                  queue <queue>.dlq.
                items:
                  maxLength: 512
                  type: string
                  x-kubernetes-validations:
                  - message: write a name; it cannot be empty
                    rule: self != ''
                  - message: this is too long for AMQP; write a name of at most 251 bytes
                    rule: size(bytes(self)) <= 251
                  - message: write the name on one line, without control characters
                    rule: "!self.matches('[\\\\x00-\\\\x1f\\\\x7f]')"
                  - message: RabbitMQ's management API cannot address this name; write a longer one
                    rule: "!(self in ['.', '..'])"
                  - message: >-
                      only RabbitMQ can create a queue named amq.*.dlq; write a name without the
                      prefix 'amq.'
                    rule: "!self.startsWith('amq.')"
                  - message: >-
                      names that start with 'dormouse.' belong to Dormouse's own objects; write a
                      name without that prefix
                    rule: "!self.startsWith('dormouse.')"
                maxItems: 500
                type: array
                x-kubernetes-list-type: set
              rabbitmq:
                description: The broker and virtual host.
                properties:
                  clusterRef:
                    description: A RabbitmqCluster of the RabbitMQ cluster operator.
                    nullable: true
                    properties:
                      name:
                        description: The name of the RabbitmqCluster.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: "write the name of a RabbitmqCluster: lower-case letters, digits, '-' and '.'"
                          rule: self.matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                      namespace:
                        description: >-
                          Its namespace, if that is not this resource's. Its annotation
                          dormouse.dev/allow must then list this namespace and vhost, as in "team-a:orders, team-b:*".
                        maxLength: 63
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: "write the name of a namespace: lower-case letters, digits, '-' and '.'"
                          rule: self.matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                    required:
                    - name
                    type: object
                  secretRef:
                    description: >-
                      A Secret with the keys uri (of the management API), username and password, and
                      optionally amqpUri and ca.crt.
                    nullable: true
                    properties:
                      name:
                        description: The name of a Secret in this resource's namespace.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: "write the name of a Secret in this namespace: lower-case letters, digits, '-' and '.'"
                          rule: self.matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                    required:
                    - name
                    type: object
                  vhost:
                    default: /
                    description: The virtual host, which must exist. Immutable.
                    maxLength: 1024
                    type: string
                    x-kubernetes-validations:
                    - message: write a name; it cannot be empty
                      rule: self != ''
                    - message: this is too long for AMQP; write a name of at most 255 bytes
                      rule: size(bytes(self)) <= 255
                    - message: write the name on one line, without control characters
                      rule: "!self.matches('[\\\\x00-\\\\x1f\\\\x7f]')"
                    - message: RabbitMQ's management API cannot address this name; write a longer one
                      rule: "!(self in ['.', '..'])"
                    - message: >-
                        vhost cannot change, because messages wait under it; create a second resource,
                        then delete this one
                      rule: self == oldSelf
                type: object
                x-kubernetes-validations:
                - message: write exactly one of rabbitmq.secretRef and rabbitmq.clusterRef
                  rule: has(self.secretRef) != has(self.clusterRef)
              retry:
                description: What happens to a rejected message before it goes to the dead-letter queue.
                nullable: true
                properties:
                  delays:
                    description: >-
                      The wait before each retry, such as [10s, 1m, 10m]. There are as many retries
                      as delays.
                    items:
                      pattern: >-
                        ^([0-9]{1,3}d)?([0-9]{1,4}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?([0-9]{1,10}ms)?$|$^
                        write whole numbers with units, largest first, such as 500ms, 90s, 1h30m or 7d, up
                        to 999d
                      x-kubernetes-int-or-string: true
                      x-kubernetes-validations:
                      - message: >-
                          a duration needs a unit (ms, s, m, h or d); write 30s for seconds or 30ms for
                          milliseconds
                        rule: >-
                          type(self) == string && (self.endsWith('s') || self.endsWith('m') ||
                          self.endsWith('h') || self.endsWith('d'))
                      - message: a duration cannot be zero or start with 0; write 1ms or more
                        rule: type(self) != string || !self.startsWith('0')
                    maxItems: 30
                    minItems: 1
                    type: array
                required:
                - delays
                type: object
            required:
            - rabbitmq
            type: object
            x-kubernetes-validations:
            - message: write at least one name in queues or captureUnroutable
              rule: >-
                has(self.queues) && size(self.queues) > 0 || has(self.captureUnroutable) &&
                size(self.captureUnroutable) > 0
          status:
            default:
              observedGeneration: -1
            description: What the operator last saw. A count that is not known is left out.
            nullable: true
            properties:
              appliedGeneration:
                description: >-
                  The last generation that was built completely. Later differences on the broker
                  count as drift.
                format: int64
                nullable: true
                type: integer
              appliedParts:
                description: >-
                  Under driftPolicy Report, stands for each part that is built while the rest of
                  the generation waits.
                items:
                  type: string
                type: array
              broker:
                description: >-
                  Stands for the broker last seen, whatever its address. Resources conflict only
                  if they have the same.
                nullable: true
                type: string
              conditions:
                description: Ready, Reconciling, Stalled, Drifted and Degraded.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              connection:
                description: The broker that holds the topology, and the reference that leads to it.
                nullable: true
                properties:
                  addressDigest:
                    description: A digest of the address of its management API.
                    type: string
                  broker:
                    description: The identity of the broker.
                    type: string
                  closing:
                    description: >-
                      True while the topology is being removed from this broker, because
                      spec.rabbitmq names another.
                    type: boolean
                  pending:
                    description: >-
                      The last count of messages waiting on the broker, without those in Redis. It is
                      kept while the broker is unreachable.
                    format: int64
                    nullable: true
                    type: integer
                  reference:
                    description: >-
                      The Secret or RabbitmqCluster in use. It differs from spec.rabbitmq until a
                      move to another broker is complete.
                    properties:
                      kind:
                        description: Secret or RabbitmqCluster.
                        enum:
                        - Secret
                        - RabbitmqCluster
                        type: string
                      name:
                        description: The object's name.
                        type: string
                      namespace:
                        description: The object's namespace.
                        type: string
                    required:
                    - kind
                    - name
                    - namespace
                    type: object
                required:
                - addressDigest
                - broker
                - reference
                type: object
              dlqDepth:
                description: How many messages are in the dead-letter queue.
                format: int64
                nullable: true
                type: integer
              draining:
                description: >-
                  Queues that take no new messages, and are removed once they are known to be
                  empty.
                items:
                  description: A queue on its way out.
                  properties:
                    messages:
                      description: How many messages it still holds.
                      format: int64
                      nullable: true
                      type: integer
                    queue:
                      description: The queue's name, or that of the plugin's exchange.
                      type: string
                  required:
                  - queue
                  type: object
                type: array
              drift:
                description: Where the broker differs from the spec and was not corrected.
                items:
                  description: One difference between the spec and the broker.
                  properties:
                    expected:
                      description: What the spec calls for.
                      type: string
                    found:
                      description: What the broker has.
                      type: string
                    object:
                      description: The exchange, queue, binding or policy.
                      type: string
                    remedy:
                      description: What to do about it, where Dormouse cannot repair it.
                      nullable: true
                      type: string
                  required:
                  - expected
                  - found
                  - object
                  type: object
                type: array
              exchanges:
                description: The same for spec.captureUnroutable.
                items:
                  description: One queue or exchange of the application's.
                  properties:
                    dlqDepth:
                      description: How many messages are in its dead-letter queue.
                      format: int64
                      nullable: true
                      type: integer
                    name:
                      description: Its name.
                      type: string
                    pending:
                      description: How many messages await a retry.
                      format: int64
                      nullable: true
                      type: integer
                    reasons:
                      description: Why it is not simply Active. The conditions have the remedy.
                      items:
                        type: string
                      type: array
                    state:
                      description: Active, Degraded, Waiting, Stalled, Drifted, Draining or Unknown.
                      type: string
                  required:
                  - name
                  - state
                  type: object
                type: array
              incidents:
                description: Events of the last hour that keep the resource Degraded, newest first.
                items:
                  description: An event that may have affected messages.
                  properties:
                    message:
                      description: The cause and the remedy.
                      type: string
                    reason:
                      description: The reason that the Degraded condition gives.
                      enum:
                      - DelayBypassed
                      - BrokerReplaced
                      type: string
                    time:
                      description: When it last occurred.
                      format: date-time
                      type: string
                  required:
                  - message
                  - reason
                  - time
                  type: object
                type: array
              lastHandledReconcile:
                description: The value that the annotation dormouse.dev/reconcile had at the last pass.
                nullable: true
                type: string
              observedGeneration:
                description: >-
                  The generation that this status describes, or -1 until the operator has seen
                  the resource.
                format: int64
                nullable: true
                type: integer
              pending:
                description: How many messages are waiting.
                format: int64
                nullable: true
                type: integer
              queues:
                description: Each of spec.queues, and those that have left it and are still draining.
                items:
                  description: One queue or exchange of the application's.
                  properties:
                    dlqDepth:
                      description: How many messages are in its dead-letter queue.
                      format: int64
                      nullable: true
                      type: integer
                    name:
                      description: Its name.
                      type: string
                    pending:
                      description: How many messages await a retry.
                      format: int64
                      nullable: true
                      type: integer
                    reasons:
                      description: Why it is not simply Active. The conditions have the remedy.
                      items:
                        type: string
                      type: array
                    state:
                      description: Active, Degraded, Waiting, Stalled, Drifted, Draining or Unknown.
                      type: string
                  required:
                  - name
                  - state
                  type: object
                type: array
              topologyRevision:
                description: >-
                  The revision of the topology that was built for appliedGeneration. An upgrade
                  of Dormouse or RabbitMQ can change it, and is then applied like an edit.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: DeadLetterPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
{{- end }}
