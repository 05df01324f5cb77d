# Generated from crds/src. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: replicationtasks.tailrace.dev
spec:
  group: tailrace.dev
  names:
    categories:
    - tailrace
    kind: ReplicationTask
    plural: replicationtasks
    shortNames:
    - trtask
    singular: replicationtask
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.replication.tables.summary
      name: Tables
      type: string
    - jsonPath: .status.replication.lag.total
      name: Lag
      type: string
    - jsonPath: .status.replication.checkpoint.position
      name: Checkpoint
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Status
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: 'Keeps a target in step with a source: a full load, then every change, exactly once.'
        properties:
          spec:
            description: 'Keeps a target in step with a source: a full load, then every change, exactly once.'
            properties:
              changes:
                default:
                  applyMode: BatchOptimized
                  spill:
                    disk: 8Gi
                    memory: 16Mi
                description: How changes are applied.
                properties:
                  applyMode:
                    default: BatchOptimized
                    description: |-
                      BatchOptimized folds changes by key into set-based statements. Transactional applies every
                      change in source order. Both commit whole source transactions only.
                    enum:
                    - BatchOptimized
                    - Transactional
                    type: string
                  spill:
                    default:
                      disk: 8Gi
                      memory: 16Mi
                    description: Where open transactions, and the changes of tables that are loading, wait.
                    properties:
                      disk:
                        default: 8Gi
                        description: The most disk to use.
                        pattern: ^[0-9]{1,7}(Ki|Mi|Gi|Ti)$|^[0-9]{1,18}$
                        type: string
                      memory:
                        default: 16Mi
                        description: Memory to use before the largest holder goes to disk.
                        pattern: ^[0-9]{1,7}(Ki|Mi|Gi|Ti)$|^[0-9]{1,18}$
                        type: string
                    type: object
                type: object
              deletionPolicy:
                default: Release
                description: |-
                  When the task is deleted, Release drops what it created at the source, and Retain leaves it.
                  The target's data is always kept.
                enum:
                - Release
                - Retain
                type: string
              description:
                description: A note for people.
                nullable: true
                type: string
              identity:
                description: Names the task's stored state in the target. By default, namespace/name. Immutable.
                maxLength: 320
                minLength: 1
                nullable: true
                type: string
              reloads:
                description: |-
                  Requests to load tables again. Each id runs once. A table stays readable until its rows are
                  replaced in one transaction.
                items:
                  description: One request to load tables again.
                  properties:
                    id:
                      description: Any name that this task has not used before.
                      maxLength: 128
                      minLength: 1
                      type: string
                    tables:
                      description: Patterns of the tables to load again.
                      items:
                        type: string
                      minItems: 1
                      type: array
                  required:
                  - id
                  - tables
                  type: object
                maxItems: 1000
                type: array
              source:
                description: What belongs to this task alone at the source. Immutable.
                nullable: true
                properties:
                  postgres:
                    description: For a PostgreSQL source.
                    nullable: true
                    properties:
                      publication:
                        description: An existing publication. By default the task creates one.
                        maxLength: 63
                        minLength: 1
                        nullable: true
                        type: string
                      slot:
                        description: An existing pgoutput slot. By default the task creates one.
                        maxLength: 63
                        nullable: true
                        pattern: ^[a-z0-9_]+$
                        type: string
                    type: object
                type: object
              sourceRef:
                description: The Endpoint to read from. Immutable.
                properties:
                  name:
                    description: The Endpoint's name.
                    maxLength: 253
                    minLength: 1
                    type: string
                required:
                - name
                type: object
                x-kubernetes-validations:
                - message: sourceRef is immutable; create a new task instead
                  rule: self == oldSelf
              suspend:
                default: false
                description: Stops the worker. The source keeps its log until the task goes on.
                type: boolean
              tables:
                description: The tables to replicate.
                properties:
                  exclude:
                    description: Patterns of the tables to leave out.
                    items:
                      type: string
                    type: array
                  include:
                    description: Patterns of the tables to replicate. Each must match a table.
                    items:
                      type: string
                    minItems: 1
                    type: array
                required:
                - include
                type: object
              targetRef:
                description: The Endpoint to write to. Immutable.
                properties:
                  name:
                    description: The Endpoint's name.
                    maxLength: 253
                    minLength: 1
                    type: string
                required:
                - name
                type: object
                x-kubernetes-validations:
                - message: targetRef is immutable; create a new task instead
                  rule: self == oldSelf
              worker:
                description: The worker's pod. Its ServiceAccount is tailrace-<task>.
                nullable: true
                properties:
                  affinity:
                    description: Where the pod prefers or needs to run.
                    nullable: true
                    properties:
                      nodeAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                preference:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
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
                                  format: int32
                                  type: integer
                              required:
                              - preference
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            properties:
                              nodeSelectorTerms:
                                items:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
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
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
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
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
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
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  format: int32
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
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
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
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
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                      podAntiAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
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
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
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
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  format: int32
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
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
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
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
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                    type: object
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations to add to the pod.
                    type: object
                  imagePullSecrets:
                    description: Secrets for pulling the image from a private registry.
                    items:
                      properties:
                        name:
                          type: string
                      required:
                      - name
                      type: object
                    nullable: true
                    type: array
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels to add to the pod.
                    type: object
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: Labels that the pod's node must have.
                    nullable: true
                    type: object
                  priorityClassName:
                    description: The pod's PriorityClass.
                    nullable: true
                    type: string
                  resources:
                    description: CPU and memory. By default a pod requests 100m and 128Mi, and has no limit.
                    nullable: true
                    properties:
                      claims:
                        items:
                          properties:
                            name:
                              type: string
                            request:
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      limits:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        type: object
                      requests:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        type: object
                    type: object
                  tolerations:
                    description: Taints that the pod tolerates.
                    items:
                      properties:
                        effect:
                          type: string
                        key:
                          type: string
                        operator:
                          type: string
                        tolerationSeconds:
                          format: int64
                          type: integer
                        value:
                          type: string
                      type: object
                    nullable: true
                    type: array
                type: object
            required:
            - sourceRef
            - tables
            - targetRef
            type: object
            x-kubernetes-validations:
            - message: sourceRef and targetRef must name different Endpoints
              rule: self.sourceRef.name != self.targetRef.name
            - message: identity is immutable; create a new task instead
              rule: has(self.identity) == has(oldSelf.identity) && (!has(self.identity) || self.identity == oldSelf.identity)
            - message: source is immutable; create a new task instead
              rule: has(self.source) == has(oldSelf.source) && (!has(self.source) || self.source == oldSelf.source)
          status:
            default:
              observedGeneration: -1
            description: How the task is doing.
            nullable: true
            properties:
              conditions:
                description: Ready, Reconciling and Stalled.
                items:
                  description: Condition contains details for one aspect of the current state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition transitioned from one status to another. This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: message is a human readable message indicating details about the transition. This may be an empty string.
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation that the condition was set based upon. For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date with respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating the reason for the condition's last transition. Producers of specific condition types may define expected values and meanings for this field, and whether the values are considered a guaranteed API. The value should be a CamelCase string. This field may not be empty.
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
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                nullable: true
                type: integer
              phase:
                description: The task's state in one word.
                enum:
                - Pending
                - Loading
                - Replicating
                - Suspended
                - Stalled
                - null
                nullable: true
                type: string
              pod:
                description: The one pod that may work on the task.
                nullable: true
                type: string
              replication:
                description: The worker's last report.
                nullable: true
                properties:
                  appliedChanges:
                    description: Changes that this worker has applied.
                    format: int64
                    type: integer
                  checkpoint:
                    description: A copy of the checkpoint, which is committed with the data in the target.
                    nullable: true
                    properties:
                      commitTime:
                        description: When the last applied transaction committed at the source.
                        format: date-time
                        nullable: true
                        type: string
                      position:
                        description: The position in the source's own notation.
                        type: string
                    required:
                    - position
                    type: object
                  epoch:
                    description: How many workers have claimed the task so far.
                    format: int64
                    nullable: true
                    type: integer
                  error:
                    description: Why the task is stalled or retrying.
                    nullable: true
                    properties:
                      code:
                        description: A stable name for the kind of fault.
                        type: string
                      message:
                        description: The object concerned, and the cause.
                        type: string
                      remedy:
                        description: What to do about it.
                        type: string
                    required:
                    - code
                    - message
                    - remedy
                    type: object
                  heartbeat:
                    description: When this report was written.
                    format: date-time
                    nullable: true
                    type: string
                  installation:
                    description: The random id in the names of what the task created at the source.
                    nullable: true
                    type: string
                  lag:
                    description: How far the target is behind.
                    nullable: true
                    properties:
                      apply:
                        description: From then until its commit at the target.
                        type: string
                      source:
                        description: From its commit at the source until it was read.
                        type: string
                      total:
                        description: Both together.
                        type: string
                    required:
                    - apply
                    - source
                    - total
                    type: object
                  loadedRows:
                    description: Rows that this worker has loaded.
                    format: int64
                    type: integer
                  manualRelease:
                    description: How to drop by hand what the task created at the source.
                    nullable: true
                    type: string
                  observedGeneration:
                    description: The generation that the worker is running.
                    format: int64
                    nullable: true
                    type: integer
                  phase:
                    description: What the worker is doing.
                    enum:
                    - Pending
                    - Loading
                    - Replicating
                    - Suspended
                    - Stalled
                    type: string
                  pod:
                    description: The pod that wrote this report.
                    nullable: true
                    type: string
                  released:
                    description: The worker has freed the source, because its task or namespace is being deleted.
                    type: boolean
                  retainedLogBytes:
                    description: How much log the source keeps for this task.
                    format: int64
                    nullable: true
                    type: integer
                  tables:
                    description: The selected tables.
                    properties:
                      held:
                        description: Tables that cannot go on. The others do.
                        format: int64
                        type: integer
                      replicating:
                        description: Tables that are loaded and follow changes.
                        format: int64
                        type: integer
                      selected:
                        description: Tables that the patterns select.
                        format: int64
                        type: integer
                      summary:
                        description: Replicating tables out of selected ones.
                        type: string
                      troubled:
                        description: The first 20 held tables.
                        items:
                          description: A table that cannot go on.
                          properties:
                            error:
                              description: Why it is held.
                              properties:
                                code:
                                  description: A stable name for the kind of fault.
                                  type: string
                                message:
                                  description: The object concerned, and the cause.
                                  type: string
                                remedy:
                                  description: What to do about it.
                                  type: string
                              required:
                              - code
                              - message
                              - remedy
                              type: object
                            name:
                              description: The table's name at the source.
                              type: string
                          required:
                          - error
                          - name
                          type: object
                        type: array
                    required:
                    - held
                    - replicating
                    - selected
                    - summary
                    type: object
                  warnings:
                    description: What does not stop the task but needs attention.
                    items:
                      description: A fault, with its cause and what mends it.
                      properties:
                        code:
                          description: A stable name for the kind of fault.
                          type: string
                        message:
                          description: The object concerned, and the cause.
                          type: string
                        remedy:
                          description: What to do about it.
                          type: string
                      required:
                      - code
                      - message
                      - remedy
                      type: object
                    type: array
                required:
                - appliedChanges
                - loadedRows
                - phase
                - tables
                type: object
            type: object
        required:
        - spec
        title: ReplicationTask
        type: object
    served: true
    storage: true
    subresources:
      status: {}
