# Generated from src/api by `cargo xtask generate`.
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
        description: A RabbitMQ exchange that delivers each message after a delay.
        properties:
          spec:
            description: >-
              The exchange that accepts messages, how they are delayed, and where they are
              delivered.
            properties:
              delay:
                description: |-
                  A delay, such as 500ms, 90s, 1h30m or 7d.
                  With strategy Fixed, it is required and applies to every message.
                  With Ladder and Redis, it applies to messages that have no delay header.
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
                description: |-
                  What happens on the broker when this resource is deleted.
                  Drain: accept no new messages, deliver the pending ones, then remove the objects.
                  Retain: leave all objects on the broker unchanged.
                  Delete: remove the objects immediately, with their messages.
                enum:
                - Drain
                - Retain
                - Delete
                type: string
              driftPolicy:
                default: Correct
                description: |-
                  What to do when an object on the broker differs from the spec.
                  Correct: repair the object.
                  Report: leave the object unchanged, and list it in status.drift.
                enum:
                - Correct
                - Report
                type: string
              exchange:
                description: |-
                  The name of the exchange that publishers send messages to.
                  Dormouse creates this exchange.
                  It also creates the dead-letter queue <exchange>.undeliverable.
                  This field is immutable.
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
                description: The broker and virtual host in which Dormouse creates its objects.
                properties:
                  clusterRef:
                    description: |-
                      A RabbitmqCluster that the RabbitMQ cluster operator manages.
                      Dormouse reads the broker's address and credentials from it.
                      Set exactly one of secretRef and clusterRef.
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
                        description: |-
                          The namespace of the RabbitmqCluster.
                          The default is this resource's namespace.
                          A RabbitmqCluster in another namespace must allow this resource's namespace and vhost.
                          It lists them in its annotation dormouse.dev/allow, as in "team-a:orders, team-b:*".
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
                    description: |-
                      The Secret that holds the broker's address and credentials.
                      Its required keys are uri (the URL of the management API), username and password.
                      Its optional keys are amqpUri, ca.crt, tls.crt and tls.key.
                      Set exactly one of secretRef and clusterRef.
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
                    description: |-
                      The RabbitMQ virtual host.
                      It must already exist.
                      This field is immutable.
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
                description: |-
                  The Redis server that stores the pending messages.
                  Only strategy Redis accepts this field, and requires it.
                nullable: true
                properties:
                  secretRef:
                    description: |-
                      The Secret that holds the Redis server's address and credentials.
                      Its required key is url.
                      Its optional keys include password, sentinelPassword and ca.crt.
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
                description: |-
                  Settings of the scheduler pods, which deliver each message when it is due.
                  Only the strategies Ladder and Redis accept this field.
                nullable: true
                properties:
                  affinity:
                    description: |-
                      The affinity rules of the pods.
                      The pods are spread across nodes and zones even if this field is not set.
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
                  dedicated:
                    default: false
                    description: |-
                      If true, this resource gets scheduler pods of its own.
                      By default, DelayQueues in a namespace share pods if their Secrets and pod settings match.
                    type: boolean
                  maxDelay:
                    default: 366d
                    description: |-
                      The maximum delay that a message can request.
                      A message that requests a longer delay goes to the dead-letter queue.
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
                    description: The labels that a node must have to run the pods.
                    nullable: true
                    type: object
                  priorityClassName:
                    description: The name of the PriorityClass of the pods.
                    nullable: true
                    type: string
                  replicas:
                    default: 2
                    description: The number of scheduler pods.
                    format: int32
                    maximum: 20.0
                    minimum: 1.0
                    type: integer
                  resources:
                    description: |-
                      The resource requests and limits of the scheduler container.
                      By default, it requests 10m of CPU and 32Mi of memory, and has no limits.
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
                    description: The tolerations of the pods.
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
                description: |-
                  How messages are stored until they are due.
                  Ladder: supports any delay, stores messages in RabbitMQ, and runs scheduler pods.
                  Redis: supports any delay, stores messages in Redis, and runs scheduler pods.
                  Only Redis lets publishers replace or cancel a message by its ID.
                  Fixed: applies spec.delay to every message, and runs no pods.
                  Tiers: lets the x-delay header select one of spec.tiers, and runs no pods.
                  Plugin: uses the archived delayed-message plugin, which the broker must have.
                enum:
                - Fixed
                - Tiers
                - Ladder
                - Redis
                - Plugin
                type: string
              target:
                description: The exchange or queue that receives each message when its delay has elapsed.
                properties:
                  create:
                    default: false
                    description: |-
                      Whether Dormouse creates the target if it does not exist.
                      It creates a topic exchange or a quorum queue.
                      It never changes or deletes the target.
                    type: boolean
                  exchange:
                    description: |-
                      The name of the exchange to deliver to.
                      Set exactly one of exchange and queue.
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
                    description: |-
                      The name of the queue to deliver to.
                      Set exactly one of exchange and queue.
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
                    description: |-
                      The routing key to deliver with.
                      By default, each message keeps the routing key that it was published with.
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
                description: |-
                  The delays that publishers can request, such as [10s, 1m, 30m].
                  Only strategy Tiers accepts this field, and requires it.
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
            description: |-
              The state that the operator last observed.
              A message count is omitted if it is unknown.
            nullable: true
            properties:
              appliedGeneration:
                description: |-
                  The last metadata.generation that was completely applied to the broker.
                  Any later difference between that generation and the broker is drift.
                format: int64
                nullable: true
                type: integer
              appliedParts:
                description: |-
                  While a generation is only partly applied, a fingerprint for each listed queue or exchange
                  whose objects are up to date.
                  It is used only with driftPolicy Report.
                items:
                  type: string
                type: array
              broker:
                description: |-
                  An identifier of the last observed broker that does not depend on its address.
                  Two resources can conflict only if they have the same value.
                nullable: true
                type: string
              conditions:
                description: |-
                  The conditions of the resource.
                  Their types are Ready, Reconciling, Stalled, Drifted and Degraded.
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
                description: >-
                  The broker that holds this resource's objects, and the reference used to
                  connect to it.
                nullable: true
                properties:
                  addressDigest:
                    description: A digest of the address of the broker's management API.
                    type: string
                  broker:
                    description: An identifier of the broker that does not depend on its address.
                    type: string
                  closing:
                    description: |-
                      True while the operator removes this resource's objects from this broker.
                      That happens when spec.rabbitmq refers to another broker.
                    type: boolean
                  pending:
                    description: |-
                      The last known number of pending messages on the broker.
                      It excludes messages in Redis.
                      It keeps its value while the broker is unreachable.
                    format: int64
                    nullable: true
                    type: integer
                  reference:
                    description: |-
                      The Secret or RabbitmqCluster that the operator connects with.
                      It differs from spec.rabbitmq until a move to another broker is complete.
                    properties:
                      kind:
                        description: "The kind of the object: Secret or RabbitmqCluster."
                        enum:
                        - Secret
                        - RabbitmqCluster
                        type: string
                      name:
                        description: The name of the object.
                        type: string
                      namespace:
                        description: The namespace of the object.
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
                description: The number of messages in the dead-letter queues of this resource.
                format: int64
                nullable: true
                type: integer
              draining:
                description: |-
                  The queues that no longer receive new messages.
                  The operator deletes each one after it has confirmed that the queue is empty.
                items:
                  description: A queue that will be deleted when it is empty.
                  properties:
                    messages:
                      description: The number of messages that it still holds.
                      format: int64
                      nullable: true
                      type: integer
                    queue:
                      description: The name of the queue, or of the delayed-message plugin's exchange.
                      type: string
                  required:
                  - queue
                  type: object
                type: array
              drift:
                description: The differences between the broker and the spec that were not corrected.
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
                description: |-
                  The events of the last hour that keep the resource Degraded.
                  The newest is first.
                items:
                  description: An event that may have affected messages.
                  properties:
                    message:
                      description: The cause of the event, and the remedy.
                      type: string
                    reason:
                      description: The reason that the Degraded condition reports for the event.
                      enum:
                      - DelayBypassed
                      - BrokerReplaced
                      - RedisEmptied
                      type: string
                    time:
                      description: The time at which the event last occurred.
                      format: date-time
                      type: string
                  required:
                  - message
                  - reason
                  - time
                  type: object
                type: array
              lastHandledReconcile:
                description: The value of the annotation dormouse.dev/reconcile at the last reconciliation.
                nullable: true
                type: string
              observedGeneration:
                description: |-
                  The metadata.generation that this status describes.
                  It is -1 until the operator has reconciled the resource.
                format: int64
                nullable: true
                type: integer
              pending:
                description: The number of messages that are waiting for their delay to elapse.
                format: int64
                nullable: true
                type: integer
              pool:
                description: |-
                  The name of the scheduler Deployment that delays this resource's messages.
                  Other DelayQueues in the namespace can use the same one.
                nullable: true
                type: string
              redis:
                description: The Redis keys that store this resource's messages.
                nullable: true
                properties:
                  created:
                    description: The time at which the keys were created, in milliseconds since the Unix epoch.
                    format: int64
                    nullable: true
                    type: integer
                  emptiedAt:
                    description: |-
                      The time at which the operator detected that Redis was emptied or replaced.
                      It is removed after one hour.
                    nullable: true
                    type: string
                  id:
                    description: |-
                      The ID that is part of the name of each key.
                      It is empty while the operator determines which DelayQueue owns the keys.
                    type: string
                  keysLostAt:
                    description: |-
                      The time at which the operator detected that another DelayQueue owns the previous keys.
                      It is removed after one hour.
                    nullable: true
                    type: string
                  ownerGeneration:
                    description: |-
                      The number of times that ownership of the keys has been transferred.
                      The keys are transferred only from a DelayQueue whose schedulers have stopped.
                    format: int64
                    nullable: true
                    type: integer
                  secretName:
                    description: |-
                      The name of the Secret for the Redis server.
                      The operator uses it until the keys are empty, even after spec.strategy changes.
                    type: string
                required:
                - id
                - secretName
                type: object
              topologyRevision:
                description: |-
                  The revision of the broker objects that were created for appliedGeneration.
                  An upgrade of Dormouse or RabbitMQ can change the revision.
                  The operator applies a new revision as it applies a change to the spec.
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
    - jsonPath: .spec.strategy
      name: Strategy
      priority: 1
      type: string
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
        description: Retries and a dead-letter queue for the RabbitMQ queues of applications.
        properties:
          spec:
            description: >-
              The queues and exchanges that get a dead-letter queue, and how messages are
              retried.
            properties:
              captureUnroutable:
                description: |-
                  The names of the application's existing exchanges whose unroutable messages are kept.
                  A message is unroutable if it matches no binding.
                  Dormouse routes such messages to the queue <exchange>.unroutable.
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
                description: |-
                  What happens on the broker when this resource is deleted.
                  Drain: accept no new messages, deliver the pending retries, then remove the objects.
                  Retain: leave all objects on the broker unchanged.
                  Delete: remove the objects immediately, with their messages.
                enum:
                - Drain
                - Retain
                - Delete
                type: string
              deliveryLimit:
                description: |-
                  The maximum number of times that a message can be requeued in a quorum queue.
                  RabbitMQ dead-letters a message that exceeds the limit.
                format: int32
                maximum: 1000000.0
                minimum: 1.0
                nullable: true
                type: integer
              driftPolicy:
                default: Correct
                description: |-
                  What to do when an object on the broker differs from the spec.
                  Correct: repair the object.
                  Report: leave the object unchanged, and list it in status.drift.
                enum:
                - Correct
                - Report
                type: string
              existingDeadLetterExchange:
                default: Keep
                description: |-
                  What to do with a queue that already has a dead-letter exchange.
                  Keep: leave the queue unchanged, and report it.
                  Adopt: retry its dead letters. Dormouse consumes the queue that receives them, if there is
                  one. Only strategy Ladder accepts Adopt.
                enum:
                - Keep
                - Adopt
                type: string
              queuePatterns:
                description: |-
                  Patterns for the names of further queues, which need not exist yet.
                  In a pattern, * matches any text, ? matches one character, and the rest is literal.
                  A pattern never matches a dead-letter queue, or another of Dormouse's queues.
                  Only strategy Ladder accepts this field.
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
                maxItems: 50
                type: array
                x-kubernetes-list-type: set
              queues:
                description: |-
                  The names of the application's existing queues.
                  Each must be a quorum queue or a classic queue.
                  Dormouse creates the dead-letter queue <queue>.dlq for each.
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
                description: The broker and virtual host in which Dormouse creates its objects.
                properties:
                  clusterRef:
                    description: |-
                      A RabbitmqCluster that the RabbitMQ cluster operator manages.
                      Dormouse reads the broker's address and credentials from it.
                      Set exactly one of secretRef and clusterRef.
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
                        description: |-
                          The namespace of the RabbitmqCluster.
                          The default is this resource's namespace.
                          A RabbitmqCluster in another namespace must allow this resource's namespace and vhost.
                          It lists them in its annotation dormouse.dev/allow, as in "team-a:orders, team-b:*".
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
                    description: |-
                      The Secret that holds the broker's address and credentials.
                      Its required keys are uri (the URL of the management API), username and password.
                      Its optional keys are amqpUri, ca.crt, tls.crt and tls.key.
                      Set exactly one of secretRef and clusterRef.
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
                    description: |-
                      The RabbitMQ virtual host.
                      It must already exist.
                      This field is immutable.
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
                description: |-
                  How a message that a consumer rejects is retried.
                  After the last retry, the message goes to the dead-letter queue.
                  Without this field, it goes there after the first rejection.
                nullable: true
                properties:
                  backoff:
                    description: Delays that grow by a constant factor. Write it instead of delays.
                    nullable: true
                    properties:
                      initial:
                        description: The delay before the first retry.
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
                      max:
                        description: The longest delay. The default is 366d.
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
                      multiplier:
                        default: 2.0
                        description: The factor by which each delay is longer than the previous one.
                        format: double
                        maximum: 100.0
                        minimum: 1.0
                        type: number
                      retries:
                        description: The number of retries.
                        format: int32
                        maximum: 1000.0
                        minimum: 1.0
                        type: integer
                    required:
                    - initial
                    - retries
                    type: object
                  delays:
                    description: |-
                      The delay before each retry, such as [10s, 1m, 10m].
                      The number of delays is the number of retries.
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
                  jitter:
                    description: |-
                      Lengthens each delay by a random amount of up to this percentage, such as 20%.
                      Only strategy Ladder accepts this field.
                    maxLength: 16
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: write a whole percentage from 0% to 100%, such as 20%
                      rule: self.matches('^(100|[0-9]{1,2})%$')
                type: object
                x-kubernetes-validations:
                - message: write exactly one of retry.delays and retry.backoff
                  rule: has(self.delays) != has(self.backoff)
              scheduler:
                description: >-
                  Settings of the scheduler pods. Only strategy Ladder uses them, except for
                  maxDelay.
                nullable: true
                properties:
                  affinity:
                    description: |-
                      The affinity rules of the pods.
                      The pods are spread across nodes and zones even if this field is not set.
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
                  dedicated:
                    default: false
                    description: |-
                      If true, this resource gets scheduler pods of its own.
                      By default, DelayQueues in a namespace share pods if their Secrets and pod settings match.
                    type: boolean
                  maxDelay:
                    default: 366d
                    description: |-
                      The maximum delay that a message can request.
                      A message that requests a longer delay goes to the dead-letter queue.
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
                    description: The labels that a node must have to run the pods.
                    nullable: true
                    type: object
                  priorityClassName:
                    description: The name of the PriorityClass of the pods.
                    nullable: true
                    type: string
                  replicas:
                    default: 2
                    description: The number of scheduler pods.
                    format: int32
                    maximum: 20.0
                    minimum: 1.0
                    type: integer
                  resources:
                    description: |-
                      The resource requests and limits of the scheduler container.
                      By default, it requests 10m of CPU and 32Mi of memory, and has no limits.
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
                    description: The tolerations of the pods.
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
                description: |-
                  Where a rejected message waits for its retry.
                  Ladder: in queues that all covered queues share. A scheduler pod returns it.
                  Tiers: in one TTL queue for each covered queue and delay. It needs no pod.
                enum:
                - Ladder
                - Tiers
                type: string
            required:
            - rabbitmq
            type: object
            x-kubernetes-validations:
            - message: write at least one name in queues, queuePatterns or captureUnroutable
              rule: >-
                has(self.queues) && size(self.queues) > 0 || has(self.queuePatterns) &&
                size(self.queuePatterns) > 0 || has(self.captureUnroutable) &&
                size(self.captureUnroutable) > 0
            - message: "only strategy Ladder covers queues that do not exist yet; write strategy: Ladder, or list the names in queues"
              rule: >-
                self.strategy == 'Ladder' || !has(self.queuePatterns) ||
                size(self.queuePatterns) == 0
            - message: "only strategy Ladder can adopt a dead-letter exchange; write strategy: Ladder"
              rule: self.strategy == 'Ladder' || self.existingDeadLetterExchange == 'Keep'
            - message: "only strategy Ladder reads retry.jitter; write strategy: Ladder, or remove it"
              rule: self.strategy == 'Ladder' || !has(self.retry) || !has(self.retry.jitter)
            - message: "strategy Tiers has at most 30 retries; write strategy: Ladder, or fewer retries"
              rule: >-
                self.strategy == 'Ladder' || !has(self.retry) || !has(self.retry.backoff) ||
                self.retry.backoff.retries <= 30
          status:
            default:
              observedGeneration: -1
            description: |-
              The state that the operator last observed.
              A message count is omitted if it is unknown.
            nullable: true
            properties:
              appliedGeneration:
                description: |-
                  The last metadata.generation that was completely applied to the broker.
                  Any later difference between that generation and the broker is drift.
                format: int64
                nullable: true
                type: integer
              appliedParts:
                description: |-
                  While a generation is only partly applied, a fingerprint for each listed queue or exchange
                  whose objects are up to date.
                  It is used only with driftPolicy Report.
                items:
                  type: string
                type: array
              broker:
                description: |-
                  An identifier of the last observed broker that does not depend on its address.
                  Two resources can conflict only if they have the same value.
                nullable: true
                type: string
              conditions:
                description: |-
                  The conditions of the resource.
                  Their types are Ready, Reconciling, Stalled, Drifted and Degraded.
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
                description: >-
                  The broker that holds this resource's objects, and the reference used to
                  connect to it.
                nullable: true
                properties:
                  addressDigest:
                    description: A digest of the address of the broker's management API.
                    type: string
                  broker:
                    description: An identifier of the broker that does not depend on its address.
                    type: string
                  closing:
                    description: |-
                      True while the operator removes this resource's objects from this broker.
                      That happens when spec.rabbitmq refers to another broker.
                    type: boolean
                  pending:
                    description: |-
                      The last known number of pending messages on the broker.
                      It excludes messages in Redis.
                      It keeps its value while the broker is unreachable.
                    format: int64
                    nullable: true
                    type: integer
                  reference:
                    description: |-
                      The Secret or RabbitmqCluster that the operator connects with.
                      It differs from spec.rabbitmq until a move to another broker is complete.
                    properties:
                      kind:
                        description: "The kind of the object: Secret or RabbitmqCluster."
                        enum:
                        - Secret
                        - RabbitmqCluster
                        type: string
                      name:
                        description: The name of the object.
                        type: string
                      namespace:
                        description: The namespace of the object.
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
                description: The number of messages in the dead-letter queues of this resource.
                format: int64
                nullable: true
                type: integer
              draining:
                description: |-
                  The queues that no longer receive new messages.
                  The operator deletes each one after it has confirmed that the queue is empty.
                items:
                  description: A queue that will be deleted when it is empty.
                  properties:
                    messages:
                      description: The number of messages that it still holds.
                      format: int64
                      nullable: true
                      type: integer
                    queue:
                      description: The name of the queue, or of the delayed-message plugin's exchange.
                      type: string
                  required:
                  - queue
                  type: object
                type: array
              drift:
                description: The differences between the broker and the spec that were not corrected.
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
                description: |-
                  The state of each exchange in spec.captureUnroutable.
                  An exchange that was removed from the spec is listed until its cleanup is complete.
                items:
                  description: The state of one of the application's queues or exchanges.
                  properties:
                    dlqDepth:
                      description: The number of messages in the dead-letter queue.
                      format: int64
                      nullable: true
                      type: integer
                    name:
                      description: The name of the queue or exchange.
                      type: string
                    pending:
                      description: The number of messages that are waiting for a retry.
                      format: int64
                      nullable: true
                      type: integer
                    reasons:
                      description: |-
                        The reasons why the state is not Active.
                        The messages in status.conditions give the remedies.
                      items:
                        type: string
                      type: array
                    state:
                      description: One of Active, Degraded, Waiting, Stalled, Drifted, Draining and Unknown.
                      type: string
                  required:
                  - name
                  - state
                  type: object
                type: array
              incidents:
                description: |-
                  The events of the last hour that keep the resource Degraded.
                  The newest is first.
                items:
                  description: An event that may have affected messages.
                  properties:
                    message:
                      description: The cause of the event, and the remedy.
                      type: string
                    reason:
                      description: The reason that the Degraded condition reports for the event.
                      enum:
                      - DelayBypassed
                      - BrokerReplaced
                      - RedisEmptied
                      type: string
                    time:
                      description: The time at which the event last occurred.
                      format: date-time
                      type: string
                  required:
                  - message
                  - reason
                  - time
                  type: object
                type: array
              lastHandledReconcile:
                description: The value of the annotation dormouse.dev/reconcile at the last reconciliation.
                nullable: true
                type: string
              observedGeneration:
                description: |-
                  The metadata.generation that this status describes.
                  It is -1 until the operator has reconciled the resource.
                format: int64
                nullable: true
                type: integer
              pending:
                description: The number of messages that are waiting for their delay to elapse.
                format: int64
                nullable: true
                type: integer
              pool:
                description: The name of the Deployment whose scheduler pods return the retries.
                nullable: true
                type: string
              queueCounts:
                additionalProperties:
                  format: int64
                  type: integer
                description: The number of queues in each state, including those that a pattern matches.
                type: object
              queues:
                description: |-
                  The state of each queue in spec.queues, and of up to 50 other queues that need attention.
                  A queue that was removed from the spec is listed until its retries have drained.
                items:
                  description: The state of one of the application's queues or exchanges.
                  properties:
                    dlqDepth:
                      description: The number of messages in the dead-letter queue.
                      format: int64
                      nullable: true
                      type: integer
                    name:
                      description: The name of the queue or exchange.
                      type: string
                    pending:
                      description: The number of messages that are waiting for a retry.
                      format: int64
                      nullable: true
                      type: integer
                    reasons:
                      description: |-
                        The reasons why the state is not Active.
                        The messages in status.conditions give the remedies.
                      items:
                        type: string
                      type: array
                    state:
                      description: One of Active, Degraded, Waiting, Stalled, Drifted, Draining and Unknown.
                      type: string
                  required:
                  - name
                  - state
                  type: object
                type: array
              retryExchange:
                description: Under strategy Ladder, the exchange to which the covered queues dead-letter.
                nullable: true
                type: string
              topologyRevision:
                description: |-
                  The revision of the broker objects that were created for appliedGeneration.
                  An upgrade of Dormouse or RabbitMQ can change the revision.
                  The operator applies a new revision as it applies a change to the spec.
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
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: delaygateways.dormouse.dev
spec:
  group: dormouse.dev
  names:
    categories:
    - dormouse
    kind: DelayGateway
    plural: delaygateways
    shortNames:
    - dgw
    singular: delaygateway
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.address
      name: Address
      type: string
    - jsonPath: .status.exchangeCount
      name: Exchanges
      type: integer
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
        description: >-
          An AMQP proxy through which applications for the delayed-message plugin work
          without it.
        properties:
          spec:
            description: The broker that the gateway relays to, and how it delays messages.
            properties:
              affinity:
                description: |-
                  The affinity rules of the pods.
                  The pods are spread across nodes and zones even if this field is not set.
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
              deletionPolicy:
                default: Drain
                description: |-
                  What happens on the broker when this resource is deleted.
                  Drain: accept no new messages, deliver the pending ones, then remove the objects.
                  Retain: leave all objects on the broker unchanged.
                  Delete: remove the delayed exchanges immediately, with their messages.
                enum:
                - Drain
                - Retain
                - Delete
                type: string
              maxExchanges:
                default: 1000
                description: The maximum number of delayed exchanges in each virtual host.
                format: int32
                maximum: 10000.0
                minimum: 1.0
                type: integer
              nodeSelector:
                additionalProperties:
                  type: string
                description: The labels that a node must have to run the pods.
                nullable: true
                type: object
              priorityClassName:
                description: The name of the PriorityClass of the pods.
                nullable: true
                type: string
              rabbitmq:
                description: |-
                  The broker to which connections are relayed.
                  The gateway uses these credentials for its own objects.
                  Each application logs in with its own.
                properties:
                  clusterRef:
                    description: |-
                      A RabbitmqCluster that the RabbitMQ cluster operator manages.
                      Dormouse reads the broker's address and credentials from it.
                      Set exactly one of secretRef and clusterRef.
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
                        description: |-
                          The namespace of the RabbitmqCluster.
                          The default is this resource's namespace.
                          A RabbitmqCluster in another namespace must allow this resource's namespace and vhost.
                          It lists them in its annotation dormouse.dev/allow, as in "team-a:orders, team-b:*".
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
                    description: |-
                      The Secret that holds the broker's address and credentials.
                      Its required keys are uri (the URL of the management API), username and password.
                      Its optional keys are amqpUri, ca.crt, tls.crt and tls.key.
                      Set exactly one of secretRef and clusterRef.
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
                    description: |-
                      The RabbitMQ virtual host.
                      It must already exist.
                      This field is immutable.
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
                description: |-
                  The Redis server that stores the pending messages.
                  Only strategy Redis accepts this field, and requires it.
                nullable: true
                properties:
                  secretRef:
                    description: |-
                      The Secret that holds the Redis server's address and credentials.
                      Its required key is url.
                      Its optional keys include password, sentinelPassword and ca.crt.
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
              replicas:
                default: 2
                description: The number of gateway pods.
                format: int32
                maximum: 20.0
                minimum: 1.0
                type: integer
              resources:
                description: |-
                  The resource requests and limits of the gateway container.
                  By default, it requests 10m of CPU and 32Mi of memory, and has no limits.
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
              strategy:
                default: Ladder
                description: |-
                  How messages are stored until they are due.
                  Ladder: in RabbitMQ.
                  Redis: in Redis, which lets publishers replace or cancel a message by its ID.
                enum:
                - Ladder
                - Redis
                type: string
              tls:
                description: If this field is set, applications must connect with TLS, on port 5671.
                nullable: true
                properties:
                  secretName:
                    description: |-
                      The name of a Secret in this resource's namespace, with the keys tls.crt and tls.key.
                      A renewed certificate takes effect without a restart.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: "write the name of a Secret in this namespace: lower-case letters, digits, '-' and '.'"
                      rule: self.matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                required:
                - secretName
                type: object
              tolerations:
                description: The tolerations of the pods.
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
              vhosts:
                description: |-
                  The virtual hosts in which applications may declare delayed exchanges.
                  The default is rabbitmq.vhost.
                  Connections to other virtual hosts are relayed unchanged.
                  The pending messages of a virtual host that is removed from the list are still delivered.
                items:
                  maxLength: 512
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
                maxItems: 100
                type: array
                x-kubernetes-list-type: set
            required:
            - rabbitmq
            type: object
            x-kubernetes-validations:
            - message: "strategy Redis needs a server; write redis: {secretRef: {name: redis}}"
              rule: self.strategy != 'Redis' || has(self.redis)
            - message: "only strategy Redis reads redis; write strategy: Redis, or remove redis"
              rule: self.strategy == 'Redis' || !has(self.redis)
          status:
            default:
              observedGeneration: -1
            description: |-
              The state that the operator last observed.
              A message count is omitted if it is unknown.
            nullable: true
            properties:
              address:
                description: The host and port to which applications connect.
                nullable: true
                type: string
              appliedGeneration:
                description: |-
                  The last metadata.generation that was completely applied to the broker.
                  Any later difference between that generation and the broker is drift.
                format: int64
                nullable: true
                type: integer
              appliedParts:
                description: |-
                  While a generation is only partly applied, a fingerprint for each listed queue or exchange
                  whose objects are up to date.
                  It is used only with driftPolicy Report.
                items:
                  type: string
                type: array
              broker:
                description: |-
                  An identifier of the last observed broker that does not depend on its address.
                  Two resources can conflict only if they have the same value.
                nullable: true
                type: string
              conditions:
                description: |-
                  The conditions of the resource.
                  Their types are Ready, Reconciling, Stalled, Drifted and Degraded.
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
                description: >-
                  The broker that holds this resource's objects, and the reference used to
                  connect to it.
                nullable: true
                properties:
                  addressDigest:
                    description: A digest of the address of the broker's management API.
                    type: string
                  broker:
                    description: An identifier of the broker that does not depend on its address.
                    type: string
                  closing:
                    description: |-
                      True while the operator removes this resource's objects from this broker.
                      That happens when spec.rabbitmq refers to another broker.
                    type: boolean
                  pending:
                    description: |-
                      The last known number of pending messages on the broker.
                      It excludes messages in Redis.
                      It keeps its value while the broker is unreachable.
                    format: int64
                    nullable: true
                    type: integer
                  reference:
                    description: |-
                      The Secret or RabbitmqCluster that the operator connects with.
                      It differs from spec.rabbitmq until a move to another broker is complete.
                    properties:
                      kind:
                        description: "The kind of the object: Secret or RabbitmqCluster."
                        enum:
                        - Secret
                        - RabbitmqCluster
                        type: string
                      name:
                        description: The name of the object.
                        type: string
                      namespace:
                        description: The namespace of the object.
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
                description: The number of messages in the dead-letter queues of this resource.
                format: int64
                nullable: true
                type: integer
              draining:
                description: |-
                  The queues that no longer receive new messages.
                  The operator deletes each one after it has confirmed that the queue is empty.
                items:
                  description: A queue that will be deleted when it is empty.
                  properties:
                    messages:
                      description: The number of messages that it still holds.
                      format: int64
                      nullable: true
                      type: integer
                    queue:
                      description: The name of the queue, or of the delayed-message plugin's exchange.
                      type: string
                  required:
                  - queue
                  type: object
                type: array
              drift:
                description: The differences between the broker and the spec that were not corrected.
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
              exchangeCount:
                description: The number of delayed exchanges.
                format: int64
                nullable: true
                type: integer
              exchanges:
                description: >-
                  The first 1,000 delayed exchanges, in the order of their virtual hosts and
                  names.
                items:
                  description: The state of one delayed exchange.
                  properties:
                    dlqDepth:
                      description: The number of messages in the dead-letter queue.
                      format: int64
                      nullable: true
                      type: integer
                    name:
                      description: The name under which applications declare the exchange.
                      type: string
                    pending:
                      description: The number of messages that are waiting in Dormouse for their delay to elapse.
                      format: int64
                      nullable: true
                      type: integer
                    state:
                      description: |-
                        Active: it accepts messages.
                        Migrating: it accepts messages, and is still an exchange of the plugin.
                        Deleted: only its pending messages or its dead-letter queue remain.
                      enum:
                      - Active
                      - Migrating
                      - Deleted
                      type: string
                    vhost:
                      description: The virtual host of the exchange.
                      type: string
                  required:
                  - name
                  - state
                  - vhost
                  type: object
                type: array
              incidents:
                description: |-
                  The events of the last hour that keep the resource Degraded.
                  The newest is first.
                items:
                  description: An event that may have affected messages.
                  properties:
                    message:
                      description: The cause of the event, and the remedy.
                      type: string
                    reason:
                      description: The reason that the Degraded condition reports for the event.
                      enum:
                      - DelayBypassed
                      - BrokerReplaced
                      - RedisEmptied
                      type: string
                    time:
                      description: The time at which the event last occurred.
                      format: date-time
                      type: string
                  required:
                  - message
                  - reason
                  - time
                  type: object
                type: array
              lastHandledReconcile:
                description: The value of the annotation dormouse.dev/reconcile at the last reconciliation.
                nullable: true
                type: string
              observedGeneration:
                description: |-
                  The metadata.generation that this status describes.
                  It is -1 until the operator has reconciled the resource.
                format: int64
                nullable: true
                type: integer
              pending:
                description: The number of messages that are waiting for their delay to elapse.
                format: int64
                nullable: true
                type: integer
              redisSecretName:
                description: |-
                  The name of the Secret for the Redis server.
                  The gateway uses it until Redis is empty, even after spec.strategy changes.
                nullable: true
                type: string
              topologyRevision:
                description: |-
                  The revision of the broker objects that were created for appliedGeneration.
                  An upgrade of Dormouse or RabbitMQ can change the revision.
                  The operator applies a new revision as it applies a change to the spec.
                nullable: true
                type: string
              vhosts:
                description: |-
                  The virtual hosts in which the gateway may have objects.
                  One that was removed from the spec is listed until its messages are delivered.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: DelayGateway
        type: object
    served: true
    storage: true
    subresources:
      status: {}
