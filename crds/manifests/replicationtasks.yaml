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
                  batch:
                    maxWait: 50ms
                    memory: 6Mi
                    minWait: 0ms
                  enabled: true
                  lanes: 1
                  spill:
                    age: 1m
                    disk: 8Gi
                    memory: 16Mi
                  transactional:
                    maxWait: 1s
                    minChanges: 1
                    strictOrder: false
                description: How changes are applied.
                properties:
                  applyMode:
                    default: BatchOptimized
                    description: |-
                      BatchOptimized folds changes by key into set-based statements. Transactional applies every
                      change. Both commit whole source transactions only.
                    enum:
                    - BatchOptimized
                    - Transactional
                    type: string
                  batch:
                    default:
                      maxWait: 50ms
                      memory: 6Mi
                      minWait: 0ms
                    description: When a batch goes to the target.
                    properties:
                      maxWait:
                        default: 50ms
                        description: How long it waits while the source has more to send, unless minWait is longer.
                        pattern: ^[0-9]{1,9}(ms|s|m|h)$
                        type: string
                      memory:
                        default: 6Mi
                        description: A batch of this size goes at once. Three batches are in memory at once, each with its plan.
                        pattern: ^[0-9]{1,7}(Ki|Mi|Gi|Ti)$|^[0-9]{1,18}$
                        type: string
                      minWait:
                        default: 0ms
                        description: In the mode BatchOptimized, how long a batch's first change waits at least.
                        pattern: ^[0-9]{1,9}(ms|s|m|h)$
                        type: string
                    type: object
                  enabled:
                    default: true
                    description: If false, the task only loads, and then ends as Completed.
                    type: boolean
                  lanes:
                    default: 1
                    description: |-
                      How many connections apply changes. With more than one, a reader may see a source transaction
                      in some tables before others.
                    format: uint8
                    maximum: 16.0
                    minimum: 1.0
                    type: integer
                  spill:
                    default:
                      age: 1m
                      disk: 8Gi
                      memory: 16Mi
                    description: Where open transactions, and the changes of tables that are loading, wait.
                    properties:
                      age:
                        default: 1m
                        description: Changes that have waited this long go to disk too.
                        pattern: ^[0-9]{1,9}(ms|s|m|h)$
                        type: string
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
                  startFrom:
                    description: 'Where changes begin when no table follows the source yet. It needs `fullLoad.enabled: false`.'
                    nullable: true
                    properties:
                      position:
                        description: Apply what commits after this position, written as the status shows one.
                        nullable: true
                        type: string
                      time:
                        description: Apply what commits at or after this time, such as 2027-01-04T12:00:00Z.
                        format: date-time
                        nullable: true
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of position and time
                      rule: has(self.position) != has(self.time)
                  transactional:
                    default:
                      maxWait: 1s
                      minChanges: 1
                      strictOrder: false
                    description: For the mode Transactional.
                    properties:
                      maxWait:
                        default: 1s
                        description: How long a commit waits for minChanges.
                        pattern: ^[0-9]{1,9}(ms|s|m|h)$
                        type: string
                      minChanges:
                        default: 1
                        description: A commit waits for this many changes, but no longer than maxWait.
                        format: uint32
                        maximum: 1000000000.0
                        minimum: 1.0
                        type: integer
                      strictOrder:
                        default: false
                        description: |-
                          Keep the source's order between rows even where no trigger or constraint of the target can
                          observe it, as for a target whose own log is read. Each row's changes are always in order.
                        type: boolean
                    type: object
                type: object
              controlTables:
                default:
                  historyTimeslot: 5m
                description: The tables in the target in which the task describes its own work.
                properties:
                  historyTimeslot:
                    default: 5m
                    description: How much time a row of attrep_history covers.
                    pattern: ^[0-9]{1,9}(ms|s|m|h)$
                    type: string
                type: object
              ddl:
                default:
                  addColumn: Follow
                  createTable: Follow
                  dropColumn: Ignore
                  dropTable: Ignore
                  renameColumn: Follow
                  renameTable: Follow
                  retypeColumn: Follow
                  truncateTable: Follow
                description: What to do with each kind of schema change.
                properties:
                  addColumn:
                    default: Follow
                    description: Ignore leaves the column out for good.
                    enum:
                    - Follow
                    - Ignore
                    - Hold
                    type: string
                  approvals:
                    description: Held changes to follow, by the ids that the status shows.
                    items:
                      type: string
                    type: array
                  createTable:
                    default: Follow
                    description: A new table that the patterns match. Ignore leaves it out.
                    enum:
                    - Follow
                    - Ignore
                    - Hold
                    type: string
                  dropColumn:
                    default: Ignore
                    description: Ignore keeps the column and its values, and no longer writes it.
                    enum:
                    - Follow
                    - Ignore
                    - Hold
                    type: string
                  dropTable:
                    default: Ignore
                    description: Ignore keeps the table and its rows in the target.
                    enum:
                    - Follow
                    - Ignore
                    - Hold
                    type: string
                  renameColumn:
                    default: Follow
                    description: Ignore goes on writing to the column under its old name.
                    enum:
                    - Follow
                    - Ignore
                    - Hold
                    type: string
                  renameTable:
                    default: Follow
                    description: Ignore goes on writing to the table under its old name.
                    enum:
                    - Follow
                    - Ignore
                    - Hold
                    type: string
                  retypeColumn:
                    default: Follow
                    description: Ignore keeps the target's type.
                    enum:
                    - Follow
                    - Ignore
                    - Hold
                    type: string
                  truncateTable:
                    default: Follow
                    description: Ignore keeps the rows.
                    enum:
                    - Follow
                    - Ignore
                    - Hold
                    type: string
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
              fullLoad:
                default:
                  createIdentities: false
                  createIndexes: false
                  eliminateDuplicates: false
                  enabled: true
                  ifTableExists: RequireEmpty
                  keyCreation: AfterLoad
                description: How tables are first filled.
                properties:
                  commitRate:
                    description: About how many rows a commit holds. By default a commit holds a whole segment.
                    format: uint32
                    maximum: 1000000000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  createIdentities:
                    default: false
                    description: Create identity columns as such, continuing after the loaded values.
                    type: boolean
                  createIndexes:
                    default: false
                    description: Also give a table that the task creates the source's other indexes, after its load.
                    type: boolean
                  eliminateDuplicates:
                    default: false
                    description: Of the records that share a key, load only the first.
                    type: boolean
                  enabled:
                    default: true
                    description: If false, tables take changes as they stand, and no reload runs.
                    type: boolean
                  ifTableExists:
                    default: RequireEmpty
                    description: |-
                      What a first load does with a table that the target has. RequireEmpty refuses one with rows.
                      DropAndCreate and Truncate destroy its rows. Archive keeps it under a name with a timestamp.
                      Keep adds to its rows.
                    enum:
                    - RequireEmpty
                    - DropAndCreate
                    - Truncate
                    - Archive
                    - Keep
                    type: string
                  keyCreation:
                    default: AfterLoad
                    description: When the key of a table that the task creates is built.
                    enum:
                    - BeforeLoad
                    - AfterLoad
                    type: string
                  parallelSegments:
                    description: How many segments, of all tables together, load at once. By default one for each core, from 2 to 8.
                    format: uint16
                    maximum: 64.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  rowsPerSecond:
                    description: The most rows to read from the source in a second, over all tables.
                    format: uint32
                    maximum: 1000000000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  stopAt:
                    description: The task goes no further than the earliest of these points, until it is taken off the list.
                    items:
                      enum:
                      - AfterCreatingTables
                      - BeforeCachedChanges
                      - AfterCachedChanges
                      type: string
                    type: array
                  tablesAtATime:
                    description: How many tables load at once. By default, as many as there are segments.
                    format: uint16
                    maximum: 64.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
              identity:
                description: Names the task's stored state in the target. By default, namespace/name. Immutable.
                maxLength: 320
                minLength: 1
                nullable: true
                type: string
              largeValues:
                description: A limit on large values. By default they are carried whole.
                nullable: true
                properties:
                  ifLarger:
                    default: DataError
                    description: |-
                      DataError leaves a longer value to onError.dataError. Cut shortens plain text and bytes;
                      anything with a structure, such as JSON or XML, is still a data error.
                    enum:
                    - DataError
                    - Cut
                    type: string
                  maxSize:
                    description: The most bytes that a value may have.
                    pattern: ^[0-9]{1,7}(Ki|Mi|Gi|Ti)$|^[0-9]{1,18}$
                    type: string
                required:
                - maxSize
                type: object
              onError:
                default:
                  dataError: Stall
                  deleteConflict: Stall
                  insertConflict: Stall
                  tableError: Stall
                  updateConflict: Stall
                description: What to do with a row that the target refuses, by class. Each defaults to Stall.
                properties:
                  dataError:
                    default: Stall
                    description: A value does not fit, or breaks a constraint, in a load or in a change.
                    enum:
                    - Stall
                    - SuspendTable
                    - Log
                    - Ignore
                    type: string
                  deleteConflict:
                    default: Stall
                    description: A delete finds no row.
                    enum:
                    - Stall
                    - SuspendTable
                    - Log
                    - Ignore
                    type: string
                  escalation:
                    description: Ends the skipping once a table has had too much of it.
                    nullable: true
                    properties:
                      action:
                        default: Stall
                        description: What to do at the next.
                        enum:
                        - Stall
                        - SuspendTable
                        type: string
                      after:
                        description: How many rows of one table may be skipped since it was last loaded.
                        format: uint32
                        maximum: 1000000000.0
                        minimum: 0.0
                        type: integer
                    required:
                    - after
                    type: object
                  insertConflict:
                    default: Stall
                    description: An insert finds a row with its key. Upsert updates that row.
                    enum:
                    - Stall
                    - SuspendTable
                    - Log
                    - Ignore
                    - Upsert
                    type: string
                  tableError:
                    default: Stall
                    description: The target's table is missing, lacks a column or may not be written.
                    enum:
                    - Stall
                    - SuspendTable
                    - Log
                    - Ignore
                    type: string
                  updateConflict:
                    default: Stall
                    description: An update finds no row. Upsert inserts it.
                    enum:
                    - Stall
                    - SuspendTable
                    - Log
                    - Ignore
                    - Upsert
                    type: string
                type: object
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
              rules:
                description: How the target's tables differ from the source's. They apply in order.
                items:
                  description: One change to the tables or columns that it matches. Set exactly one field besides match.
                  properties:
                    addColumn:
                      description: Adds a computed column to the tables.
                      nullable: true
                      properties:
                        expression:
                          description: Its value, in SQLite's syntax, with $name for a column of the source.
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
                          description: The type.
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
                      - expression
                      - name
                      - type
                      type: object
                    convert:
                      description: Gives the columns another type. A value that it cannot hold exactly is an error.
                      nullable: true
                      properties:
                        length:
                          description: 'For a string: the most characters.'
                          format: uint32
                          minimum: 1.0
                          nullable: true
                          type: integer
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
                          description: The type.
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
                      - type
                      type: object
                    drop:
                      description: Leaves the columns out.
                      type: boolean
                    filter:
                      description: An expression that is true for the rows to replicate.
                      nullable: true
                      type: string
                    hash:
                      description: Replaces the columns' values by their HMAC-SHA-256, in hexadecimal.
                      nullable: true
                      properties:
                        keySecretRef:
                          description: At least 16 random bytes. Another key needs a reload.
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
                      - keySecretRef
                      type: object
                    key:
                      description: The columns that identify a row in the target, in place of the source's key.
                      items:
                        type: string
                      type: array
                    mask:
                      description: Replaces the characters of the columns' values by asterisks.
                      nullable: true
                      properties:
                        keepFirst:
                          default: 0
                          description: How many characters stay readable at the start.
                          format: uint8
                          maximum: 255.0
                          minimum: 0.0
                          type: integer
                        keepLast:
                          default: 0
                          description: How many stay readable at the end.
                          format: uint8
                          maximum: 255.0
                          minimum: 0.0
                          type: integer
                      type: object
                    match:
                      description: What the rule is for, by the names at the source.
                      properties:
                        columns:
                          description: Patterns of columns, computed ones included. Only for rules about columns.
                          items:
                            type: string
                          type: array
                        tables:
                          description: Patterns of tables, as in tables.include.
                          items:
                            type: string
                          minItems: 1
                          type: array
                      required:
                      - tables
                      type: object
                    mergeInto:
                      description: Sends the tables' rows to this one table. Their keys must not overlap.
                      nullable: true
                      properties:
                        name:
                          description: Its name.
                          minLength: 1
                          type: string
                        schema:
                          description: Its schema. By default, the target's default one.
                          nullable: true
                          type: string
                      required:
                      - name
                      type: object
                    renameColumn:
                      description: Changes the columns' names.
                      nullable: true
                      properties:
                        addPrefix:
                          description: Put before it.
                          nullable: true
                          type: string
                        addSuffix:
                          description: Put after it.
                          nullable: true
                          type: string
                        case:
                          description: The case of its letters.
                          enum:
                          - Lower
                          - Upper
                          - null
                          nullable: true
                          type: string
                        removePrefix:
                          description: Taken from the start of a name that has it.
                          nullable: true
                          type: string
                        removeSuffix:
                          description: Taken from the end of a name that has it.
                          nullable: true
                          type: string
                        replacePrefix:
                          description: For the start of a name that has it.
                          nullable: true
                          properties:
                            from:
                              description: The old text.
                              type: string
                            to:
                              description: The new text.
                              type: string
                          required:
                          - from
                          - to
                          type: object
                        replaceSuffix:
                          description: For the end of a name that has it.
                          nullable: true
                          properties:
                            from:
                              description: The old text.
                              type: string
                            to:
                              description: The new text.
                              type: string
                          required:
                          - from
                          - to
                          type: object
                        to:
                          description: The new name.
                          nullable: true
                          type: string
                      type: object
                    renameSchema:
                      description: Changes the name of the tables' schema.
                      nullable: true
                      properties:
                        addPrefix:
                          description: Put before it.
                          nullable: true
                          type: string
                        addSuffix:
                          description: Put after it.
                          nullable: true
                          type: string
                        case:
                          description: The case of its letters.
                          enum:
                          - Lower
                          - Upper
                          - null
                          nullable: true
                          type: string
                        removePrefix:
                          description: Taken from the start of a name that has it.
                          nullable: true
                          type: string
                        removeSuffix:
                          description: Taken from the end of a name that has it.
                          nullable: true
                          type: string
                        replacePrefix:
                          description: For the start of a name that has it.
                          nullable: true
                          properties:
                            from:
                              description: The old text.
                              type: string
                            to:
                              description: The new text.
                              type: string
                          required:
                          - from
                          - to
                          type: object
                        replaceSuffix:
                          description: For the end of a name that has it.
                          nullable: true
                          properties:
                            from:
                              description: The old text.
                              type: string
                            to:
                              description: The new text.
                              type: string
                          required:
                          - from
                          - to
                          type: object
                        to:
                          description: The new name.
                          nullable: true
                          type: string
                      type: object
                    renameTable:
                      description: Changes the tables' names.
                      nullable: true
                      properties:
                        addPrefix:
                          description: Put before it.
                          nullable: true
                          type: string
                        addSuffix:
                          description: Put after it.
                          nullable: true
                          type: string
                        case:
                          description: The case of its letters.
                          enum:
                          - Lower
                          - Upper
                          - null
                          nullable: true
                          type: string
                        removePrefix:
                          description: Taken from the start of a name that has it.
                          nullable: true
                          type: string
                        removeSuffix:
                          description: Taken from the end of a name that has it.
                          nullable: true
                          type: string
                        replacePrefix:
                          description: For the start of a name that has it.
                          nullable: true
                          properties:
                            from:
                              description: The old text.
                              type: string
                            to:
                              description: The new text.
                              type: string
                          required:
                          - from
                          - to
                          type: object
                        replaceSuffix:
                          description: For the end of a name that has it.
                          nullable: true
                          properties:
                            from:
                              description: The old text.
                              type: string
                            to:
                              description: The new text.
                              type: string
                          required:
                          - from
                          - to
                          type: object
                        to:
                          description: The new name.
                          nullable: true
                          type: string
                      type: object
                    replace:
                      description: An expression for the columns' values. $AR_M_SOURCE_COLUMN_DATA is the value at the source.
                      nullable: true
                      type: string
                  required:
                  - match
                  type: object
                maxItems: 1000
                type: array
              source:
                description: What belongs to this task alone at the source.
                nullable: true
                properties:
                  postgres:
                    description: For a PostgreSQL source.
                    nullable: true
                    properties:
                      omitGeneratedColumns:
                        description: |-
                          For a target of another system: go without the generated columns that the log lacks, rather
                          than refuse their tables.
                        type: boolean
                      publication:
                        description: An existing publication. By default the task creates one. Immutable.
                        maxLength: 63
                        minLength: 1
                        nullable: true
                        type: string
                      slot:
                        description: An existing pgoutput slot. By default the task creates one. Immutable.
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
              storeChanges:
                default:
                  beforeImages: true
                  enabled: false
                  headerPrefix: header__
                  mode: ChangeTables
                  only: false
                  suffix: __ct
                description: A history of the changes, beside applying them or instead.
                properties:
                  beforeImages:
                    default: true
                    description: Also store the row as it was before an update, if the source sends it.
                    type: boolean
                  enabled:
                    default: false
                    description: Whether changes are stored.
                    type: boolean
                  headerPrefix:
                    default: header__
                    description: What the names of a change table's own columns begin with.
                    maxLength: 32
                    type: string
                  mode:
                    default: ChangeTables
                    description: ChangeTables gives each table its own. AuditTable is one for all, with the rows as JSON.
                    enum:
                    - ChangeTables
                    - AuditTable
                    type: string
                  only:
                    default: false
                    description: Changes are stored in place of being applied. To apply them again, reload the tables.
                    type: boolean
                  suffix:
                    default: __ct
                    description: What follows a table's name in that of its change table.
                    maxLength: 32
                    minLength: 1
                    type: string
                type: object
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
                  settings:
                    description: Settings for single tables, or for several by pattern.
                    items:
                      description: |-
                        Settings for the tables that a pattern matches. Of several that set a field, the first wins, but
                        all filters and added columns count.
                      properties:
                        addColumns:
                          description: Columns that only the target has.
                          items:
                            description: A column that only the target has.
                            properties:
                              expression:
                                description: Its value, in SQLite's syntax, with $name for a column of the source.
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
                                description: The type.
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
                            - expression
                            - name
                            - type
                            type: object
                          type: array
                        eliminateDuplicates:
                          description: In place of fullLoad.eliminateDuplicates.
                          nullable: true
                          type: boolean
                        filter:
                          description: An expression that is true for the rows to replicate.
                          nullable: true
                          type: string
                        largeValues:
                          description: In place of the task's largeValues.
                          nullable: true
                          properties:
                            ifLarger:
                              default: DataError
                              description: |-
                                DataError leaves a longer value to onError.dataError. Cut shortens plain text and bytes;
                                anything with a structure, such as JSON or XML, is still a data error.
                              enum:
                              - DataError
                              - Cut
                              type: string
                            maxSize:
                              description: The most bytes that a value may have.
                              pattern: ^[0-9]{1,7}(Ki|Mi|Gi|Ti)$|^[0-9]{1,18}$
                              type: string
                          required:
                          - maxSize
                          type: object
                        loadOrder:
                          description: Tables with a higher number load first. The default is 0.
                          format: int32
                          maximum: 1000000.0
                          minimum: -1000000.0
                          nullable: true
                          type: integer
                        match:
                          description: A pattern, as in include.
                          type: string
                        segments:
                          description: How the table is divided for its load. By default the source chooses.
                          nullable: true
                          properties:
                            partitions:
                              description: 'One segment for each partition. It has no fields: write `partitions: {}`.'
                              nullable: true
                              type: object
                            ranges:
                              description: By the values of some columns.
                              nullable: true
                              properties:
                                boundaries:
                                  description: 'Where each further segment begins: for each column, a value as the source spells it.'
                                  items:
                                    items:
                                      type: string
                                    type: array
                                  maxItems: 1024
                                  minItems: 1
                                  type: array
                                columns:
                                  description: The columns, the most significant first.
                                  items:
                                    type: string
                                  maxItems: 16
                                  minItems: 1
                                  type: array
                              required:
                              - boundaries
                              - columns
                              type: object
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of ranges and partitions
                            rule: has(self.ranges) != has(self.partitions)
                      required:
                      - match
                      type: object
                    maxItems: 1000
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
            - message: the slot is immutable; create a new task instead
              rule: '(has(self.source) && has(self.source.postgres) && has(self.source.postgres.slot) ? self.source.postgres.slot : '''') == (has(oldSelf.source) && has(oldSelf.source.postgres) && has(oldSelf.source.postgres.slot) ? oldSelf.source.postgres.slot : '''')'
            - message: the publication is immutable; create a new task instead
              rule: '(has(self.source) && has(self.source.postgres) && has(self.source.postgres.publication) ? self.source.postgres.publication : '''') == (has(oldSelf.source) && has(oldSelf.source.postgres) && has(oldSelf.source.postgres.publication) ? oldSelf.source.postgres.publication : '''')'
            - message: fullLoad and changes cannot both be disabled
              rule: self.fullLoad.enabled || self.changes.enabled
            - message: 'changes.startFrom needs fullLoad.enabled: false, since a load has its own starting point'
              rule: '!has(self.changes.startFrom) || !self.fullLoad.enabled'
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
                - Completed
                - Stopped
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
                  cutValues:
                    default: 0
                    description: Values that this worker has cut to the limit.
                    format: int64
                    type: integer
                  duplicateRows:
                    default: 0
                    description: Records that this worker's loads have left out as duplicates.
                    format: int64
                    type: integer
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
                  lastReload:
                    description: The id of the latest request from `tailrace reload`, or else in spec.reloads, that has begun or run.
                    nullable: true
                    type: string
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
                  observedReload:
                    description: The id of the request from `tailrace reload` that the worker has seen last.
                    nullable: true
                    type: string
                  phase:
                    description: What the worker is doing.
                    enum:
                    - Pending
                    - Loading
                    - Replicating
                    - Completed
                    - Stopped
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
                  skippedRows:
                    default: 0
                    description: Rows that the error policy has logged or ignored since their tables were loaded.
                    format: int64
                    type: integer
                  tables:
                    description: The selected tables.
                    properties:
                      held:
                        description: Tables that cannot go on. The others do.
                        format: int64
                        type: integer
                      replicating:
                        description: Tables that are loaded and, unless changes are disabled, follow them.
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
