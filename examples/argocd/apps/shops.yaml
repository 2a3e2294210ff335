# One Application for each folder of shops/, with that folder's values.
apiVersion: argoproj.io/v1alpha1
kind: ApplicationSet
metadata:
  name: shops
  annotations:
    argocd.argoproj.io/sync-wave: "1"  # after the Application that makes their Namespace
spec:
  goTemplate: true
  goTemplateOptions: [missingkey=error]
  generators:
    - git:
        repoURL: https://git.example.com/acme/platform.git
        revision: HEAD
        directories:
          - path: shops/*
  template:
    metadata:
      name: shop-{{ .path.basename }}
    spec:
      project: default
      source:
        repoURL: https://git.example.com/acme/platform.git
        path: chart
        helm:
          valueFiles: ["/{{ .path.path }}/values.yaml"]
          parameters:
            - name: region
              value: "{{ .path.basename | upper }}"
      destination:
        name: in-cluster
        namespace: shops
      syncPolicy:
        automated:
          prune: true
