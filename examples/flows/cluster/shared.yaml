# What all members share. They come and go with the flow in member.yaml.
apiVersion: v1
kind: Service
metadata:
  name: ring
spec:
  clusterIP: None
  selector: {app: ring}
  ports: [{name: http, port: 8080}]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: ring
data:
  cluster: ring.example.com
