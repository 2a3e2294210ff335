# A harbour's berth booking site. The files are numbered from the last thing needed to the first.
# The sandbox.moorage.dev annotations only make the simulated pods take a moment, as real ones would.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: harbour
  annotations:
    moorage.dev/depends-on: Job/migrate  # no manifest shows that the site needs the new schema
spec:
  replicas: 3
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
      annotations: {sandbox.moorage.dev/start-after: 1s}
    spec:
      serviceAccountName: web
      containers:
        - name: web
          image: registry.example.com/harbour/web:2.1
          ports: [{containerPort: 8080}]
          envFrom:
            - configMapRef: {name: settings}
            - secretRef: {name: database}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: harbour}
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: web, namespace: harbour}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-reader}
subjects:
  - {kind: ServiceAccount, name: web, namespace: harbour}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: berth-reader, namespace: harbour}
rules:
  - apiGroups: [harbour.example.com]
    resources: [berths]
    verbs: [get, list, watch]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: web, namespace: harbour}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: harbour}
data:
  PGHOST: database
  PGUSER: postgres
