apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
  namespace: harbour
  annotations:
    moorage.dev/depends-on: StatefulSet/database
spec:
  template:
    metadata:
      annotations: {sandbox.moorage.dev/start-after: 1s}
    spec:
      restartPolicy: Never
      containers:
        - name: migrate
          image: registry.example.com/harbour/web:2.1
          args: [migrate]
          envFrom:
            - configMapRef: {name: settings}
            - secretRef: {name: database}
