apiVersion: v1
kind: ConfigMap
metadata:
  name: cluster-settings
  namespace: flux-system
data:
  DOMAIN: example.com
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: shop
  namespace: flux-system
spec:
  interval: 10m
  path: ./examples/flux/apps/shop
  prune: true
  sourceRef: {kind: GitRepository, name: flux-system}
  targetNamespace: shop
  dependsOn:
    - name: infrastructure
  postBuild:
    substituteFrom:
      - {kind: ConfigMap, name: cluster-settings}
