# moorage apply web -f examples/kustomize/overlays/production
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namePrefix: production-
resources:
  - ../../base
replicas:
  - name: web
    count: 2
configMapGenerator:
  - name: web
    behavior: merge
    literals:
      - GREETING=Hello from production
