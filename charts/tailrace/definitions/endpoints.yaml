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
                  changes:
                    description: 'For a source: where the change files are, and how their records begin.'
                    nullable: true
                    properties:
                      dataStartsAt:
                        description: The position, from 1, of a record's first data field. By default, after the last header column.
                        format: uint16
                        maximum: 4096.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                      files:
                        description: A pattern of the change files.
                        minLength: 1
                        nullable: true
                        type: string
                      filesAppearWhole:
                        description: |-
                          Your word that a file gets its name only once it is complete, so that a last record without
                          a delimiter need not wait.
                        type: boolean
                      headerColumns:
                        description: Where a record says what it is.
                        nullable: true
                        properties:
                          operation:
                            description: INSERT, UPDATE, DELETE, BEFOREIMAGE or TRUNCATE, or its first letter. By default, INSERT.
                            nullable: true
                            x-kubernetes-int-or-string: true
                          table:
                            description: The table's name, with or without its schema. Needed if the endpoint has several tables.
                            nullable: true
                            x-kubernetes-int-or-string: true
                          timestamp:
                            description: When the change was made.
                            nullable: true
                            x-kubernetes-int-or-string: true
                          unchanged:
                            description: A JSON array of the names of the columns that the record has no value for.
                            nullable: true
                            x-kubernetes-int-or-string: true
                          user:
                            description: Who made the change.
                            nullable: true
                            x-kubernetes-int-or-string: true
                        type: object
                      onLateFile:
                        description: What to do with a file that belongs before one already applied to the same table. By default, Stall.
                        enum:
                        - Stall
                        - Apply
                        - null
                        nullable: true
                        type: string
                      order:
                        description: The order in which files apply. By default Name, where 9 comes before 10.
                        enum:
                        - Name
                        - ModificationTime
                        - null
                        nullable: true
                        type: string
                      pollInterval:
                        description: How often to look for new records. By default, 250ms on a disk and 5s in an object store.
                        nullable: true
                        pattern: ^[0-9]{1,9}(ms|s|m|h)$
                        type: string
                      referenceFiles:
                        description: Files that list the change files in order.
                        nullable: true
                        properties:
                          pattern:
                            description: A pattern of the reference files, which are read in the order of their names.
                            minLength: 1
                            type: string
                          stripPrefix:
                            description: What the paths call the endpoint's location, such as `D:\exports`.
                            nullable: true
                            type: string
                          tablePrefixed:
                            description: Each line is `table,path`.
                            type: boolean
                        required:
                        - pattern
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of files and referenceFiles
                      rule: has(self.files) != has(self.referenceFiles)
                    - message: order and onLateFile apply to files; reference files give their own order
                      rule: has(self.files) || !(has(self.order) || has(self.onLateFile))
                  compression:
                    description: |-
                      For a target. By default Snappy for Parquet, and None for text. A source goes by each file's
                      ending, .gz or .zst.
                    enum:
                    - None
                    - Gzip
                    - Zstd
                    - Snappy
                    - null
                    nullable: true
                    type: string
                  format:
                    description: How records are written. By default, CSV.
                    nullable: true
                    properties:
                      csv:
                        description: Delimited text.
                        nullable: true
                        properties:
                          emptyRows:
                            description: 'For a source: whether a record of empty fields is a row, in a table where it could be one.'
                            enum:
                            - Skip
                            - Keep
                            - null
                            nullable: true
                            type: string
                          encoding:
                            description: |-
                              A name such as windows-1252, or a Windows code page number. By default, UTF-8. A byte order
                              mark overrides it.
                            nullable: true
                            x-kubernetes-int-or-string: true
                          escape:
                            description: Within quotes, the character before a quote or itself. By default, quotes are doubled.
                            maxLength: 1
                            minLength: 1
                            nullable: true
                            type: string
                          fieldDelimiter:
                            description: What separates fields. By default a comma, or the semicolon, tab or bar that a header row shows.
                            maxLength: 16
                            minLength: 1
                            nullable: true
                            type: string
                          footerRows:
                            description: 'For a source: rows to ignore at the end of a load file.'
                            format: uint32
                            maximum: 1000.0
                            minimum: 0.0
                            nullable: true
                            type: integer
                          headerRows:
                            description: |-
                              Rows to ignore at the start of a load file. By default, a row that spells the columns is a
                              header; 0 says that no row is. A target writes one header row, or none with 0.
                            format: uint32
                            maximum: 1000.0
                            minimum: 0.0
                            nullable: true
                            type: integer
                          nullValue:
                            description: The text that means NULL when it is not in quotes. By default, an empty field.
                            maxLength: 64
                            nullable: true
                            type: string
                          quote:
                            description: The character around a field that holds a delimiter, or "" for none. By default, a double quote.
                            maxLength: 1
                            nullable: true
                            type: string
                          recordDelimiter:
                            description: What ends a record. By default, any line ending.
                            maxLength: 16
                            minLength: 1
                            nullable: true
                            type: string
                        type: object
                      jsonLines:
                        description: One JSON object a line.
                        nullable: true
                        properties:
                          absentFields:
                            description: 'For a source: what a field that an update lacks means. In other records it is NULL.'
                            enum:
                            - SetNull
                            - Unchanged
                            - null
                            nullable: true
                            type: string
                        type: object
                      parquet:
                        description: Apache Parquet.
                        nullable: true
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of csv, jsonLines and parquet
                      rule: '[has(self.csv), has(self.jsonLines), has(self.parquet)].filter(set, set).size() == 1'
                  location:
                    description: The folder that all patterns are relative to.
                    properties:
                      azure:
                        description: Azure Blob Storage.
                        nullable: true
                        properties:
                          account:
                            description: The storage account's name.
                            maxLength: 24
                            pattern: ^[a-z0-9]+$
                            type: string
                          container:
                            description: The container's name.
                            maxLength: 63
                            pattern: ^[-a-z0-9]+$
                            type: string
                          credentialsSecretRef:
                            description: The account's access key. By default, the pod's workload identity is used.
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
                          endpoint:
                            description: The account's URL, where it is not the usual one.
                            maxLength: 1024
                            nullable: true
                            pattern: ^https?://([-._a-zA-Z0-9]+|\[[:0-9a-fA-F]+\])(:[0-9]{1,5})?(/[-._/a-zA-Z0-9]*)?$
                            type: string
                          prefix:
                            description: A folder within the container. By default, its root.
                            nullable: true
                            type: string
                        required:
                        - account
                        - container
                        type: object
                      gcs:
                        description: Google Cloud Storage.
                        nullable: true
                        properties:
                          bucket:
                            description: The bucket's name.
                            maxLength: 222
                            pattern: ^[-._a-z0-9]+$
                            type: string
                          credentialsSecretRef:
                            description: A service account's key, in JSON. By default, the pod's workload identity is used.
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
                          prefix:
                            description: A folder within the bucket. By default, its root.
                            nullable: true
                            type: string
                        required:
                        - bucket
                        type: object
                      path:
                        description: A local folder, relative to the manifest. Only for runs outside a cluster.
                        nullable: true
                        type: string
                      s3:
                        description: Amazon S3, or a store with the same API and conditional writes.
                        nullable: true
                        properties:
                          bucket:
                            description: The bucket's name.
                            maxLength: 255
                            pattern: ^[-._a-zA-Z0-9]+$
                            type: string
                          credentialsSecretRef:
                            description: |-
                              A Secret with the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. By default, the pod's
                              workload identity is used.
                            nullable: true
                            properties:
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                          endpoint:
                            description: The URL of a store other than Amazon's.
                            maxLength: 1024
                            nullable: true
                            pattern: ^https?://([-._a-zA-Z0-9]+|\[[:0-9a-fA-F]+\])(:[0-9]{1,5})?(/[-._/a-zA-Z0-9]*)?$
                            type: string
                          prefix:
                            description: A folder within the bucket. By default, its root.
                            nullable: true
                            type: string
                          region:
                            description: The bucket's region. By default, the environment's, or us-east-1.
                            maxLength: 63
                            nullable: true
                            pattern: ^[-_a-zA-Z0-9]+$
                            type: string
                        required:
                        - bucket
                        type: object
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
                    - message: set exactly one of path, volume, s3, azure and gcs
                      rule: '[has(self.path), has(self.volume), has(self.s3), has(self.azure), has(self.gcs)].filter(set, set).size() == 1'
                  maxRecordSize:
                    description: 'For a source: the largest record of a CSV or JSON Lines file. By default, 16Mi.'
                    nullable: true
                    pattern: ^[0-9]{1,7}(Ki|Mi|Gi|Ti)$|^[0-9]{1,18}$
                    type: string
                  onNewLoadFile:
                    description: |-
                      For a source: what a new or changed load file does to a loaded table. Stall, the default,
                      reports it. Reload replaces the table's rows with those of its load files.
                    enum:
                    - Stall
                    - Reload
                    - null
                    nullable: true
                    type: string
                  partitionBy:
                    description: 'For a target: puts change files in folders by the UTC time at which they are written.'
                    enum:
                    - Day
                    - Hour
                    - null
                    nullable: true
                    type: string
                  roll:
                    description: 'For a target: when a file ends and the next begins.'
                    nullable: true
                    properties:
                      age:
                        description: How long a change waits for others to share its file. By default, 1m.
                        nullable: true
                        pattern: ^[0-9]{1,9}(ms|s|m|h)$
                        type: string
                      size:
                        description: About how much data, before encoding and compression, a file holds. By default, 128Mi.
                        nullable: true
                        pattern: ^[0-9]{1,7}(Ki|Mi|Gi|Ti)$|^[0-9]{1,18}$
                        type: string
                    type: object
                  tables:
                    description: 'For a source: the tables that the files hold. `tailrace infer` prints one to start from.'
                    items:
                      description: One table of a source.
                      properties:
                        columns:
                          description: The columns, in the order of a file that has no header row.
                          items:
                            description: One column of a table.
                            properties:
                              format:
                                description: 'For a date or time: a strftime pattern such as %d/%m/%y. For bytes: hex (the default) or base64.'
                                nullable: true
                                type: string
                              length:
                                description: 'For a string: the most characters.'
                                format: uint32
                                minimum: 1.0
                                nullable: true
                                type: integer
                              name:
                                description: The column's name.
                                minLength: 1
                                type: string
                              nullable:
                                description: Whether it may be NULL. By default, all but the key's columns may.
                                nullable: true
                                type: boolean
                              precision:
                                description: 'For a decimal: the most digits. By default, any number.'
                                format: uint16
                                maximum: 1000.0
                                minimum: 1.0
                                nullable: true
                                type: integer
                              scale:
                                description: 'For a decimal with a precision: how many of its digits follow the point. By default, 0.'
                                format: uint16
                                maximum: 1000.0
                                minimum: 0.0
                                nullable: true
                                type: integer
                              type:
                                description: The column's type.
                                enum:
                                - string
                                - bytes
                                - bool
                                - int8
                                - int16
                                - int32
                                - int64
                                - uint8
                                - uint16
                                - uint32
                                - uint64
                                - float32
                                - float64
                                - decimal
                                - date
                                - time
                                - timestamp
                                - timestamptz
                                - uuid
                                - json
                                type: string
                            required:
                            - name
                            - type
                            type: object
                          maxItems: 4096
                          minItems: 1
                          type: array
                        fullLoadFiles:
                          description: A pattern of the files that hold its rows. Without one, the table starts empty.
                          minLength: 1
                          nullable: true
                          type: string
                        key:
                          description: The columns that identify a row. Updates need them.
                          items:
                            type: string
                          type: array
                        name:
                          description: The table's name.
                          minLength: 1
                          type: string
                        schema:
                          description: The table's schema. By default, the target's.
                          minLength: 1
                          nullable: true
                          type: string
                      required:
                      - columns
                      - name
                      type: object
                    type: array
                  values:
                    description: 'For a source: how to read values that could mean two things.'
                    nullable: true
                    properties:
                      dateOrder:
                        description: Decides 03/04/2026.
                        enum:
                        - DayFirst
                        - MonthFirst
                        - null
                        nullable: true
                        type: string
                      decimalSeparator:
                        description: Decides 1,234 and 1.234.
                        enum:
                        - Point
                        - Comma
                        - null
                        nullable: true
                        type: string
                      timeZone:
                        description: The zone, such as Europe/Paris or UTC, of a timestamptz that has no offset.
                        nullable: true
                        type: string
                    type: object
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
              sqlServer:
                description: A running SQL Server, 2016 SP2 or later, as a source or a target.
                nullable: true
                properties:
                  accessTokenSecretRef:
                    description: The Secret that holds a Microsoft Entra access token. It is read again for each connection.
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
                  alwaysEncrypted:
                    description: |-
                      Decrypts a source's Always Encrypted columns, so that the target holds their plaintext. Without
                      it they are replicated as bytes.
                    nullable: true
                    properties:
                      keysSecretRef:
                        description: A PFX file, or PEM without a password. Either may hold several keys.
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
                      passwordSecretRef:
                        description: The PFX file's password.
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
                    - keysSecretRef
                    type: object
                  capture:
                    default:
                      enableCdc: false
                    description: How a source's changes are read. By default, from change tables.
                    properties:
                      changeTables:
                        description: |-
                          Read the change tables of SQL Server's change data capture. It has no fields: write
                          `changeTables: {}`.
                        nullable: true
                        type: object
                      enableCdc:
                        default: false
                        description: |-
                          Let tasks enable change data capture on the database and on their tables, and make a new
                          capture instance after a column is added.
                        type: boolean
                      pollInterval:
                        description: How long to wait before asking an idle source again. By default, 500ms.
                        nullable: true
                        pattern: ^[0-9]{1,9}(ms|s|m|h)$
                        type: string
                      transactionLog:
                        description: Read the transaction log and its backups.
                        nullable: true
                        properties:
                          backups:
                            default:
                              virtualDevices: false
                            description: Where the log backups that msdb lists are now. By default, where they were written.
                            properties:
                              location:
                                description: A folder that holds them. The worker reads the files itself, which spares the server.
                                nullable: true
                                properties:
                                  azure:
                                    description: Azure Blob Storage.
                                    nullable: true
                                    properties:
                                      account:
                                        description: The storage account's name.
                                        maxLength: 24
                                        pattern: ^[a-z0-9]+$
                                        type: string
                                      container:
                                        description: The container's name.
                                        maxLength: 63
                                        pattern: ^[-a-z0-9]+$
                                        type: string
                                      credentialsSecretRef:
                                        description: The account's access key. By default, the pod's workload identity is used.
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
                                      endpoint:
                                        description: The account's URL, where it is not the usual one.
                                        maxLength: 1024
                                        nullable: true
                                        pattern: ^https?://([-._a-zA-Z0-9]+|\[[:0-9a-fA-F]+\])(:[0-9]{1,5})?(/[-._/a-zA-Z0-9]*)?$
                                        type: string
                                      prefix:
                                        description: A folder within the container. By default, its root.
                                        nullable: true
                                        type: string
                                    required:
                                    - account
                                    - container
                                    type: object
                                  gcs:
                                    description: Google Cloud Storage.
                                    nullable: true
                                    properties:
                                      bucket:
                                        description: The bucket's name.
                                        maxLength: 222
                                        pattern: ^[-._a-z0-9]+$
                                        type: string
                                      credentialsSecretRef:
                                        description: A service account's key, in JSON. By default, the pod's workload identity is used.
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
                                      prefix:
                                        description: A folder within the bucket. By default, its root.
                                        nullable: true
                                        type: string
                                    required:
                                    - bucket
                                    type: object
                                  path:
                                    description: A local folder, relative to the manifest. Only for runs outside a cluster.
                                    nullable: true
                                    type: string
                                  s3:
                                    description: Amazon S3, or a store with the same API and conditional writes.
                                    nullable: true
                                    properties:
                                      bucket:
                                        description: The bucket's name.
                                        maxLength: 255
                                        pattern: ^[-._a-zA-Z0-9]+$
                                        type: string
                                      credentialsSecretRef:
                                        description: |-
                                          A Secret with the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. By default, the pod's
                                          workload identity is used.
                                        nullable: true
                                        properties:
                                          name:
                                            description: The Secret's name.
                                            maxLength: 253
                                            pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                            type: string
                                        required:
                                        - name
                                        type: object
                                      endpoint:
                                        description: The URL of a store other than Amazon's.
                                        maxLength: 1024
                                        nullable: true
                                        pattern: ^https?://([-._a-zA-Z0-9]+|\[[:0-9a-fA-F]+\])(:[0-9]{1,5})?(/[-._/a-zA-Z0-9]*)?$
                                        type: string
                                      prefix:
                                        description: A folder within the bucket. By default, its root.
                                        nullable: true
                                        type: string
                                      region:
                                        description: The bucket's region. By default, the environment's, or us-east-1.
                                        maxLength: 63
                                        nullable: true
                                        pattern: ^[-_a-zA-Z0-9]+$
                                        type: string
                                    required:
                                    - bucket
                                    type: object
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
                                - message: set exactly one of path, volume, s3, azure and gcs
                                  rule: '[has(self.path), has(self.volume), has(self.s3), has(self.azure), has(self.gcs)].filter(set, set).size() == 1'
                              serverPath:
                                description: The folder that they have been moved to, as the server names it. The server reads them.
                                maxLength: 200
                                minLength: 1
                                nullable: true
                                type: string
                              virtualDevices:
                                default: false
                                description: |-
                                  Also use backups that another product took through a virtual device. It must put a native copy
                                  of each in that folder, under the device's name.
                                type: boolean
                            type: object
                            x-kubernetes-validations:
                            - message: set at most one of serverPath and location
                              rule: '!has(self.serverPath) || !has(self.location)'
                            - message: virtualDevices needs serverPath or location
                              rule: '!self.virtualDevices || has(self.serverPath) || has(self.location)'
                          mode:
                            default: PrioritizeOnline
                            description: Where to look for changes. The two Prioritize modes turn to the other place when the first lacks them.
                            enum:
                            - PrioritizeOnline
                            - PrioritizeBackup
                            - BackupOnly
                            - OnlineOnly
                            type: string
                          truncationPrevention:
                            default:
                              stopAgents: false
                            description: How the server is kept from discarding log that has not been read.
                            properties:
                              interval:
                                description: How often the log behind the checkpoint is released. By default, 5m.
                                nullable: true
                                pattern: ^[0-9]{1,9}(ms|s|m|h)$
                                type: string
                              method:
                                description: |-
                                  StartTransactions keeps a transaction open on the table tailrace_truncation_safeguard. ReplDone
                                  releases replicated log with sp_repldone, and allows no other reader of the database's log. By
                                  default StartTransactions, and Disabled in the mode BackupOnly.
                                enum:
                                - StartTransactions
                                - ReplDone
                                - Disabled
                                - null
                                nullable: true
                                type: string
                              retainedLogMax:
                                description: |-
                                  While the active log is larger, the task warns, and StartTransactions holds none of it. By
                                  default, 10Gi.
                                nullable: true
                                pattern: ^[0-9]{1,7}(Ki|Mi|Gi|Ti)$|^[0-9]{1,18}$
                                type: string
                              stopAgents:
                                default: false
                                description: Let ReplDone stop and disable the database's CDC capture job and Log Reader Agent.
                                type: boolean
                            type: object
                            x-kubernetes-validations:
                            - message: stopAgents needs the method ReplDone
                              rule: '!self.stopAgents || (has(self.method) && self.method == ''ReplDone'')'
                        type: object
                        x-kubernetes-validations:
                        - message: the mode OnlineOnly reads no backups
                          rule: self.mode != 'OnlineOnly' || !(has(self.backups.serverPath) || has(self.backups.location) || self.backups.virtualDevices)
                    type: object
                    x-kubernetes-validations:
                    - message: set at most one of changeTables and transactionLog
                      rule: '!has(self.changeTables) || !has(self.transactionLog)'
                  database:
                    description: The database's name.
                    maxLength: 128
                    minLength: 1
                    type: string
                  host:
                    description: The DNS name or IP address of the server, or of an availability group's listener.
                    maxLength: 253
                    minLength: 1
                    type: string
                  instance:
                    description: A named instance, whose port the SQL Server Browser is asked for.
                    maxLength: 16
                    minLength: 1
                    nullable: true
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
                    description: The server's port, by default 1433. With instance, the SQL Server Browser's, by default 1434.
                    format: uint16
                    maximum: 65535.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  tls:
                    default:
                      mode: VerifyFull
                      strict: false
                    description: How the connection is encrypted and the server verified.
                    properties:
                      caSecretRef:
                        description: PEM certificates to trust besides the system's.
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
                          VerifyFull checks the server's certificate and name. Require encrypts without checking, and
                          Disable does not encrypt.
                        enum:
                        - VerifyFull
                        - VerifyCa
                        - Require
                        - Disable
                        type: string
                      serverName:
                        description: The name in the server's certificate, where it is not the host's.
                        maxLength: 253
                        minLength: 1
                        nullable: true
                        type: string
                      strict:
                        default: false
                        description: Use TDS 8.0, in which TLS comes before any other byte. It needs SQL Server 2022 or Azure SQL.
                        type: boolean
                    type: object
                    x-kubernetes-validations:
                    - message: use VerifyFull, with serverName set to the name in the certificate
                      rule: self.mode != 'VerifyCa'
                    - message: strict, caSecretRef and serverName need the mode VerifyFull
                      rule: self.mode == 'VerifyFull' || !(self.strict || has(self.caSecretRef) || has(self.serverName))
                  username:
                    description: The SQL login.
                    nullable: true
                    type: string
                  usernameSecretRef:
                    description: The Secret that holds the login's name.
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
                - message: set exactly one of username, usernameSecretRef and accessTokenSecretRef
                  rule: '[has(self.username), has(self.usernameSecretRef), has(self.accessTokenSecretRef)].filter(set, set).size() == 1'
                - message: an access token takes no password
                  rule: '!has(self.accessTokenSecretRef) || !has(self.passwordSecretRef)'
                - message: an access token needs TLS
                  rule: '!has(self.accessTokenSecretRef) || self.tls.mode != ''Disable'''
              sqlServerBackups:
                description: SQL Server's full and log backups, as a source.
                nullable: true
                properties:
                  alwaysEncrypted:
                    description: |-
                      Decrypts Always Encrypted columns, so that the target holds their plaintext. Without it they are
                      replicated as bytes.
                    nullable: true
                    properties:
                      keysSecretRef:
                        description: A PFX file, or PEM without a password. Either may hold several keys.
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
                      passwordSecretRef:
                        description: The PFX file's password.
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
                    - keysSecretRef
                    type: object
                  database:
                    description: Needed only if the folder has backups of several.
                    nullable: true
                    type: string
                  location:
                    description: The folder that holds the backups, itself or in folders within it. Their names do not matter.
                    properties:
                      azure:
                        description: Azure Blob Storage.
                        nullable: true
                        properties:
                          account:
                            description: The storage account's name.
                            maxLength: 24
                            pattern: ^[a-z0-9]+$
                            type: string
                          container:
                            description: The container's name.
                            maxLength: 63
                            pattern: ^[-a-z0-9]+$
                            type: string
                          credentialsSecretRef:
                            description: The account's access key. By default, the pod's workload identity is used.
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
                          endpoint:
                            description: The account's URL, where it is not the usual one.
                            maxLength: 1024
                            nullable: true
                            pattern: ^https?://([-._a-zA-Z0-9]+|\[[:0-9a-fA-F]+\])(:[0-9]{1,5})?(/[-._/a-zA-Z0-9]*)?$
                            type: string
                          prefix:
                            description: A folder within the container. By default, its root.
                            nullable: true
                            type: string
                        required:
                        - account
                        - container
                        type: object
                      gcs:
                        description: Google Cloud Storage.
                        nullable: true
                        properties:
                          bucket:
                            description: The bucket's name.
                            maxLength: 222
                            pattern: ^[-._a-z0-9]+$
                            type: string
                          credentialsSecretRef:
                            description: A service account's key, in JSON. By default, the pod's workload identity is used.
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
                          prefix:
                            description: A folder within the bucket. By default, its root.
                            nullable: true
                            type: string
                        required:
                        - bucket
                        type: object
                      path:
                        description: A local folder, relative to the manifest. Only for runs outside a cluster.
                        nullable: true
                        type: string
                      s3:
                        description: Amazon S3, or a store with the same API and conditional writes.
                        nullable: true
                        properties:
                          bucket:
                            description: The bucket's name.
                            maxLength: 255
                            pattern: ^[-._a-zA-Z0-9]+$
                            type: string
                          credentialsSecretRef:
                            description: |-
                              A Secret with the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. By default, the pod's
                              workload identity is used.
                            nullable: true
                            properties:
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                          endpoint:
                            description: The URL of a store other than Amazon's.
                            maxLength: 1024
                            nullable: true
                            pattern: ^https?://([-._a-zA-Z0-9]+|\[[:0-9a-fA-F]+\])(:[0-9]{1,5})?(/[-._/a-zA-Z0-9]*)?$
                            type: string
                          prefix:
                            description: A folder within the bucket. By default, its root.
                            nullable: true
                            type: string
                          region:
                            description: The bucket's region. By default, the environment's, or us-east-1.
                            maxLength: 63
                            nullable: true
                            pattern: ^[-_a-zA-Z0-9]+$
                            type: string
                        required:
                        - bucket
                        type: object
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
                    - message: set exactly one of path, volume, s3, azure and gcs
                      rule: '[has(self.path), has(self.volume), has(self.s3), has(self.azure), has(self.gcs)].filter(set, set).size() == 1'
                  omitComputedColumns:
                    description: |-
                      Go without computed columns that are not PERSISTED, which no backup holds, rather than refuse
                      their tables.
                    type: boolean
                  pollInterval:
                    description: How often to look for new backups. By default, 1s on a disk and 10s in an object store.
                    nullable: true
                    pattern: ^[0-9]{1,9}(ms|s|m|h)$
                    type: string
                  timeZone:
                    description: |-
                      The zone of the server's clock, such as Europe/Berlin, for commit times. By default, the offset
                      that the full backup records.
                    nullable: true
                    type: string
                required:
                - location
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
                      azure:
                        description: Azure Blob Storage.
                        nullable: true
                        properties:
                          account:
                            description: The storage account's name.
                            maxLength: 24
                            pattern: ^[a-z0-9]+$
                            type: string
                          container:
                            description: The container's name.
                            maxLength: 63
                            pattern: ^[-a-z0-9]+$
                            type: string
                          credentialsSecretRef:
                            description: The account's access key. By default, the pod's workload identity is used.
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
                          endpoint:
                            description: The account's URL, where it is not the usual one.
                            maxLength: 1024
                            nullable: true
                            pattern: ^https?://([-._a-zA-Z0-9]+|\[[:0-9a-fA-F]+\])(:[0-9]{1,5})?(/[-._/a-zA-Z0-9]*)?$
                            type: string
                          prefix:
                            description: A folder within the container. By default, its root.
                            nullable: true
                            type: string
                        required:
                        - account
                        - container
                        type: object
                      gcs:
                        description: Google Cloud Storage.
                        nullable: true
                        properties:
                          bucket:
                            description: The bucket's name.
                            maxLength: 222
                            pattern: ^[-._a-z0-9]+$
                            type: string
                          credentialsSecretRef:
                            description: A service account's key, in JSON. By default, the pod's workload identity is used.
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
                          prefix:
                            description: A folder within the bucket. By default, its root.
                            nullable: true
                            type: string
                        required:
                        - bucket
                        type: object
                      path:
                        description: A local folder, relative to the manifest. Only for runs outside a cluster.
                        nullable: true
                        type: string
                      s3:
                        description: Amazon S3, or a store with the same API and conditional writes.
                        nullable: true
                        properties:
                          bucket:
                            description: The bucket's name.
                            maxLength: 255
                            pattern: ^[-._a-zA-Z0-9]+$
                            type: string
                          credentialsSecretRef:
                            description: |-
                              A Secret with the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. By default, the pod's
                              workload identity is used.
                            nullable: true
                            properties:
                              name:
                                description: The Secret's name.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                          endpoint:
                            description: The URL of a store other than Amazon's.
                            maxLength: 1024
                            nullable: true
                            pattern: ^https?://([-._a-zA-Z0-9]+|\[[:0-9a-fA-F]+\])(:[0-9]{1,5})?(/[-._/a-zA-Z0-9]*)?$
                            type: string
                          prefix:
                            description: A folder within the bucket. By default, its root.
                            nullable: true
                            type: string
                          region:
                            description: The bucket's region. By default, the environment's, or us-east-1.
                            maxLength: 63
                            nullable: true
                            pattern: ^[-_a-zA-Z0-9]+$
                            type: string
                        required:
                        - bucket
                        type: object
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
                    - message: set exactly one of path, volume, s3, azure and gcs
                      rule: '[has(self.path), has(self.volume), has(self.s3), has(self.azure), has(self.gcs)].filter(set, set).size() == 1'
                required:
                - file
                - location
                type: object
                x-kubernetes-validations:
                - message: a SQLite database needs a path or a volume
                  rule: has(self.location.path) || has(self.location.volume)
            type: object
            x-kubernetes-validations:
            - message: set exactly one of postgres, sqlServer, sqlServerBackups, sqlite and file
              rule: '[has(self.postgres), has(self.sqlServer), has(self.sqlServerBackups), has(self.sqlite), has(self.file)].filter(set, set).size() == 1'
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
