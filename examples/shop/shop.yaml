# In no useful order: moorage makes the ConfigMap first, because the pods read it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: storefront
spec:
  replicas: 2
  selector:
    matchLabels: {app: storefront}
  template:
    metadata:
      labels: {app: storefront}
    spec:
      containers:
        - name: storefront
          image: nginx:1.28
          envFrom:
            - configMapRef: {name: storefront}
---
apiVersion: v1
kind: Service
metadata:
  name: storefront
spec:
  selector: {app: storefront}
  ports:
    - port: 80
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: storefront
data:
  CURRENCY: EUR
