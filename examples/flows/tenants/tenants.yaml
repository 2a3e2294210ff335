# One flow used twice with different arguments: first a canary tenant, then the real one, then a check.
#
#   moorage apply tenants -f examples/flows/tenants
apiVersion: appcontroller.k8s/v1alpha1
kind: Flow
metadata:
  name: tenant
construction: {flow: tenant}
parameters:
  name: {description: The tenant's name}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web-$name
spec:
  replicas: 2
  selector: {matchLabels: {tenant: $name}}
  template:
    metadata: {labels: {tenant: $name}}
    spec:
      containers: [{name: web, image: "nginx:1.27"}]
---
apiVersion: appcontroller.k8s/v1alpha1
kind: Dependency
metadata: {name: tenant-web, labels: {flow: tenant}}
parent: flow/tenant
child: deployment/web-$name
---
apiVersion: batch/v1
kind: Job
metadata:
  name: check
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: "busybox:1.37", command: [echo, both tenants are up]}]
---
apiVersion: appcontroller.k8s/v1alpha1
kind: Dependency
metadata: {name: canary}
parent: flow/DEFAULT
child: flow/tenant/first
args: {name: canary}
---
apiVersion: appcontroller.k8s/v1alpha1
kind: Dependency
metadata: {name: acme}
parent: flow/tenant/first
child: flow/tenant/second
args: {name: acme}
---
apiVersion: appcontroller.k8s/v1alpha1
kind: Dependency
metadata: {name: check}
parent: flow/tenant/second
child: job/check
