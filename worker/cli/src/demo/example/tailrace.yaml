# Replicates the files in drop/ into replica.db. The same manifests run in a cluster, with a volume
# claim in place of each path.
apiVersion: tailrace.dev/v1alpha1
kind: Endpoint
metadata: {name: drop}
spec:
  file:
    location: {path: drop}
    tables:
      - name: products
        fullLoadFiles: products.csv
        key: [id]
        columns:
          - {name: id, type: int64}
          - {name: name, type: string}
          - {name: price, type: decimal, precision: 10, scale: 2}
      - name: orders
        fullLoadFiles: orders.csv
        key: [id]
        columns:
          - {name: id, type: int64}
          - {name: product_id, type: int64}
          - {name: quantity, type: int32}
          - {name: shipped_on, type: date}
    changes:
      files: changes/*.csv
      headerColumns: {operation: 1, table: 2}
---
apiVersion: tailrace.dev/v1alpha1
kind: Endpoint
metadata: {name: replica}
spec:
  sqlite: {location: {path: .}, file: replica.db}
---
apiVersion: tailrace.dev/v1alpha1
kind: ReplicationTask
metadata: {name: demo}
spec:
  sourceRef: {name: drop}
  targetRef: {name: replica}
  tables:
    include: ["*"]
