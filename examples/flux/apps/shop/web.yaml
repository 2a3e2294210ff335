apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: web
spec:
  interval: 10m
  chart:
    spec:
      chart: ./examples/flux/charts/web
      sourceRef: {kind: GitRepository, name: flux-system, namespace: flux-system}
  values:
    url: https://shop.${DOMAIN}
    replicas: ${REPLICAS:=2}
