apiVersion: harbour.example.com/v1
kind: Berth
metadata: {name: north-quay, namespace: harbour}
spec:
  metres: 120
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: berths.harbour.example.com}
spec:
  group: harbour.example.com
  scope: Namespaced
  names: {kind: Berth, plural: berths}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                metres: {type: integer, minimum: 1}
