- id: moorage-lint
  name: moorage lint
  description: Check Kubernetes manifests for status, server-set metadata, invalid names and removed APIs.
  entry: moorage lint --each-file
  language: python
  types_or: [yaml, json]
