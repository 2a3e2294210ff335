# A Job that fails is tried twice. Then another runs in its place, and the run goes on.
#
#   moorage apply fallback -f examples/flows/fallback
apiVersion: appcontroller.k8s/v1alpha1
kind: Definition
metadata:
  name: restore
meta: {timeout: 120, retry: 2, on-error: ignore}
job:
  apiVersion: batch/v1
  kind: Job
  metadata:
    name: restore
  spec:
    backoffLimit: 0
    template:
      metadata:
        annotations: {sandbox.moorage.dev/fail: Error} # the sandbox runs no containers, so it has to be told
      spec:
        restartPolicy: Never
        containers: [{name: main, image: "busybox:1.37", command: [cat, /backup/latest]}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: seed
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: "busybox:1.37", command: [echo, starting from empty data]}]
---
apiVersion: appcontroller.k8s/v1alpha1
kind: Dependency
metadata: {name: seed-instead}
parent: job/restore
child: job/seed
meta: {on-error: "true"}
