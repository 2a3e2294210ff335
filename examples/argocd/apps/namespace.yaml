apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: namespace
spec:
  project: default
  source:
    repoURL: https://git.example.com/acme/platform.git
    path: namespace
  destination:
    name: in-cluster
    namespace: shops
