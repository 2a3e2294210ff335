# From the top of the repository, try: moorage render --flux examples/flux/clusters/prod
#
# Flux starts at this folder. Nothing here defines the source flux-system, so moorage reads it from your checkout.
# Paths start at the top of that checkout: if you copy this example to the top of your own, remove examples/flux/.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: infrastructure
  namespace: flux-system
spec:
  interval: 10m
  path: ./examples/flux/infrastructure
  prune: true
  sourceRef: {kind: GitRepository, name: flux-system}
