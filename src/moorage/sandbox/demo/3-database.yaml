apiVersion: apps/v1
kind: StatefulSet
metadata: {name: database, namespace: harbour}
spec:
  serviceName: database
  selector:
    matchLabels: {app: database}
  template:
    metadata:
      labels: {app: database}
      annotations: {sandbox.moorage.dev/start-after: 1s}
    spec:
      containers:
        - name: postgres
          image: postgres:17
          env:
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: {name: database, key: PGPASSWORD}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: database}
---
apiVersion: v1
kind: Service
metadata: {name: database, namespace: harbour}
spec:
  clusterIP: None
  selector: {app: database}
  ports: [{port: 5432}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: database, namespace: harbour}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: v1
kind: Secret
metadata: {name: database, namespace: harbour}
stringData:
  PGPASSWORD: only-for-the-demo
