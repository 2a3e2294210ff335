# An app of apps. No server holds this repository, so point its URL at this folder:
#
#   moorage render --argocd root.yaml --mirror https://git.example.com/acme/platform.git=.
#
# In a clone of your own repository, leave out --mirror.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: root
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://git.example.com/acme/platform.git
    path: apps
  destination:
    name: in-cluster
    namespace: argocd
