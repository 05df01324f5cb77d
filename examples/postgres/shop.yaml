apiVersion: tailrace.dev/v1alpha1
kind: Endpoint
metadata:
  name: shop
spec:
  postgres:
    host: shop-rw.db.svc
    database: shop
    username: tailrace
    passwordSecretRef: {name: shop-db, key: password}
    # The server's certificate is verified by default. For a private authority:
    # tls: {caSecretRef: {name: shop-ca, key: ca.crt}}
---
apiVersion: tailrace.dev/v1alpha1
kind: Endpoint
metadata:
  name: warehouse
spec:
  postgres:
    host: warehouse-rw.db.svc
    database: warehouse
    username: tailrace
    passwordSecretRef: {name: warehouse-db, key: password}
---
apiVersion: tailrace.dev/v1alpha1
kind: ReplicationTask
metadata:
  name: shop
spec:
  sourceRef: {name: shop}
  targetRef: {name: warehouse}
  tables:
    include: ["public.*"]
