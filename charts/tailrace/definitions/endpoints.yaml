# Generated from crds/src. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: endpoints.tailrace.dev
spec:
  group: tailrace.dev
  names:
    categories:
    - tailrace
    kind: Endpoint
    plural: endpoints
    shortNames:
    - trep
    singular: endpoint
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.system
      name: System
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A database or a folder that ReplicationTasks read from or write to.
        properties:
          spec:
            description: A database or a folder. Tasks share Endpoints, and decide whether one is a source or a target.
            properties:
              description:
                description: A note for people.
                nullable: true
                type: string
              file:
                description: Load files and change files.
                nullable: true
                properties:
                  location:
                    description: The folder that all patterns are relative to.
                    properties:
                      path:
                        description: A local folder, relative to the manifest. Only for runs outside a cluster.
                        nullable: true
                        type: string
                      volume:
                        description: A PersistentVolumeClaim in the same namespace, which is mounted into the worker.
                        nullable: true
                        properties:
                          claimName:
                            description: The claim's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                            type: string
                          subPath:
                            description: A folder within the volume. By default, its root.
                            maxLength: 1024
                            nullable: true
                            type: string
                            x-kubernetes-validations:
                            - message: must be a relative path without ..
                              rule: '!self.startsWith(''/'') && !(''/'' + self + ''/'').contains(''/../'')'
                        required:
                        - claimName
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of path and volume
                      rule: has(self.path) != has(self.volume)
                required:
                - location
                type: object
              postgres:
                description: PostgreSQL 15 to 18, as a source or a target.
                nullable: true
                properties:
                  database:
                    description: The database's name.
                    minLength: 1
                    type: string
                  host:
                    description: The server's DNS name or IP address.
                    maxLength: 253
                    minLength: 1
                    type: string
                  passwordSecretRef:
                    description: The Secret that holds the password.
                    nullable: true
                    properties:
                      key:
                        description: The key within the Secret.
                        maxLength: 253
                        pattern: ^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$
                        type: string
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                    required:
                    - key
                    - name
                    type: object
                  port:
                    description: The server's port. By default, the system's usual one.
                    format: uint16
                    maximum: 65535.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  tls:
                    default:
                      mode: VerifyFull
                    description: How the connection is encrypted and the server verified.
                    properties:
                      caSecretRef:
                        description: PEM certificates to trust in place of the system's.
                        nullable: true
                        properties:
                          key:
                            description: The key within the Secret.
                            maxLength: 253
                            pattern: ^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$
                            type: string
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                            type: string
                        required:
                        - key
                        - name
                        type: object
                      certSecretRef:
                        description: The client's PEM certificate chain.
                        nullable: true
                        properties:
                          key:
                            description: The key within the Secret.
                            maxLength: 253
                            pattern: ^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$
                            type: string
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                            type: string
                        required:
                        - key
                        - name
                        type: object
                      keySecretRef:
                        description: The client certificate's PEM private key.
                        nullable: true
                        properties:
                          key:
                            description: The key within the Secret.
                            maxLength: 253
                            pattern: ^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$
                            type: string
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                            type: string
                        required:
                        - key
                        - name
                        type: object
                      mode:
                        default: VerifyFull
                        description: |-
                          VerifyFull checks the server's certificate and name, VerifyCa only the certificate.
                          Require encrypts without checking, and Disable does not encrypt.
                        enum:
                        - VerifyFull
                        - VerifyCa
                        - Require
                        - Disable
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: set certSecretRef and keySecretRef together
                      rule: has(self.certSecretRef) == has(self.keySecretRef)
                    - message: caSecretRef needs the mode VerifyFull or VerifyCa
                      rule: '!has(self.caSecretRef) || self.mode in [''VerifyFull'', ''VerifyCa'']'
                    - message: a client certificate needs TLS
                      rule: '!has(self.certSecretRef) || self.mode != ''Disable'''
                  username:
                    description: The user to log in as.
                    nullable: true
                    type: string
                  usernameSecretRef:
                    description: The Secret that holds the user's name.
                    nullable: true
                    properties:
                      key:
                        description: The key within the Secret.
                        maxLength: 253
                        pattern: ^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$
                        type: string
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                    required:
                    - key
                    - name
                    type: object
                required:
                - database
                - host
                type: object
                x-kubernetes-validations:
                - message: set exactly one of username and usernameSecretRef
                  rule: has(self.username) != has(self.usernameSecretRef)
              probe:
                description: The short-lived pod that tests the connection.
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
              sqlite:
                description: A SQLite database file, as a target.
                nullable: true
                properties:
                  file:
                    description: The file's name, without a folder. It is created if it is missing.
                    maxLength: 255
                    minLength: 1
                    pattern: ^[^/]+$
                    type: string
                  location:
                    description: The folder that holds the file.
                    properties:
                      path:
                        description: A local folder, relative to the manifest. Only for runs outside a cluster.
                        nullable: true
                        type: string
                      volume:
                        description: A PersistentVolumeClaim in the same namespace, which is mounted into the worker.
                        nullable: true
                        properties:
                          claimName:
                            description: The claim's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                            type: string
                          subPath:
                            description: A folder within the volume. By default, its root.
                            maxLength: 1024
                            nullable: true
                            type: string
                            x-kubernetes-validations:
                            - message: must be a relative path without ..
                              rule: '!self.startsWith(''/'') && !(''/'' + self + ''/'').contains(''/../'')'
                        required:
                        - claimName
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of path and volume
                      rule: has(self.path) != has(self.volume)
                required:
                - file
                - location
                type: object
            type: object
            x-kubernetes-validations:
            - message: set exactly one of postgres, sqlite and file
              rule: '[has(self.postgres), has(self.sqlite), has(self.file)].filter(set, set).size() == 1'
          status:
            default:
              observedGeneration: -1
            description: The outcome of the last connection test.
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
              pod:
                description: The pod of the last test. A pod that failed is kept for its log.
                nullable: true
                type: string
              system:
                description: The kind of system.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: Endpoint
        type: object
    served: true
    storage: true
    subresources:
      status: {}
