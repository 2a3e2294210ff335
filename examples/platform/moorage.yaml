# Try `moorage plan -e dev`, `moorage apply -e dev`, and then `moorage plan -e prod --adopt`.
# No release has `needs`: moorage sees that the shop's Database waits for the operator's CRD.
defaults: {createNamespace: true, timeout: 2m}
vars: {replicas: 1}

releases:
  - name: shop
    namespace: shop
    sources:
      - chart: charts/shop
        values: [{host: "shop.${domain}"}]
    images: {nginx: ":1.29"}
    patches:  # the chart has no value for this
      - target: {kind: Deployment, name: shop}
        patch: {spec: {replicas: "${replicas}"}}
  - name: backups
    namespace: shop
    sources: [backups/]
  - name: operator
    namespace: databases
    sources: [operator/]

# Both are on the sandbox here, so prod needs --adopt to take dev's releases over.
# A real environment would name its own clusters, such as [canary, [eu, us]].
environments:
  dev:
    contexts: [moorage-sandbox]
    vars: {domain: dev.example.com}
    releases:
      backups: {enabled: false}
  prod:
    contexts: [moorage-sandbox]
    vars: {domain: example.com, replicas: 3}
    releases:
      shop: {values: [values/prod.yaml]}
