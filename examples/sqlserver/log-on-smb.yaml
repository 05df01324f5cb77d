# SQL Server's log into PostgreSQL. The worker reads the log backups itself, from an SMB share.
# The volume needs the SMB CSI driver, smb.csi.k8s.io.
apiVersion: v1
kind: Secret
metadata: {name: nas-login}
stringData:
  username: 'CORP\tailrace'
  password: change-me
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: shop-logs}
spec:
  capacity: {storage: 1Ti}
  accessModes: [ReadOnlyMany]
  storageClassName: ""
  mountOptions: [ro, dir_mode=0555, file_mode=0444, cache=strict, noserverino]
  csi:
    driver: smb.csi.k8s.io
    volumeHandle: nas/logs
    volumeAttributes: {source: //nas.corp.example/logs}
    nodeStageSecretRef: {name: nas-login, namespace: default}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: logs}
spec:
  accessModes: [ReadOnlyMany]
  storageClassName: ""
  volumeName: shop-logs
  resources: {requests: {storage: 1Ti}}
---
apiVersion: tailrace.dev/v1alpha1
kind: Endpoint
metadata: {name: shop}
spec:
  sqlServer:
    host: sql.corp.example
    database: shop
    username: tailrace
    passwordSecretRef: {name: shop-db, key: password}
    capture:
      transactionLog:
        backups:
          location: {volume: {claimName: logs, subPath: shop}}
---
apiVersion: tailrace.dev/v1alpha1
kind: Endpoint
metadata: {name: warehouse}
spec:
  postgres:
    host: warehouse-rw.db.svc
    database: warehouse
    username: tailrace
    passwordSecretRef: {name: warehouse-db, key: password}
---
apiVersion: tailrace.dev/v1alpha1
kind: ReplicationTask
metadata: {name: shop}
spec:
  sourceRef: {name: shop}
  targetRef: {name: warehouse}
  tables:
    include: ["dbo.*"]
