apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app: {{ .Release.Name | quote }} }
  template:
    metadata:
      labels: {app: {{ .Release.Name | quote }} }
    spec:
      containers:
        - name: web
          image: {{ .Values.image }}
          env:
            - name: PUBLIC_URL
              value: {{ .Values.url | quote }}
