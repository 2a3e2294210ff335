# One member of a clustered service. It is announced once it is up, and drained before it is removed.
#
#   moorage run ring member -f examples/flows/cluster --replicas=3
#   moorage run ring member -f examples/flows/cluster --replicas=+1 --arg zone=west
#   moorage run ring member -f examples/flows/cluster --replicas=-2
apiVersion: appcontroller.k8s/v1alpha1
kind: Flow
metadata:
  name: member
exported: true
construction: {step: join}
destruction: {step: leave}
parameters:
  zone:
    description: The zone that the member reports
    default: east
---
apiVersion: v1
kind: Pod
metadata:
  name: ring-$AC_NAME
  labels: {app: ring, zone: $zone}
spec:
  hostname: $AC_NAME
  subdomain: ring
  terminationGracePeriodSeconds: 1
  containers:
    - name: member
      image: busybox:1.37
      envFrom: [{configMapRef: {name: ring}}]
      env: [{name: ZONE, value: $zone}]
      command: [sh, -c, 'echo "$cluster $ZONE" > /tmp/index.html; exec httpd -f -p 8080 -h /tmp']
      readinessProbe: {tcpSocket: {port: 8080}}
---
apiVersion: appcontroller.k8s/v1alpha1
kind: Definition
metadata:
  name: join
meta: {timeout: 60, retry: 3}
job:
  apiVersion: batch/v1
  kind: Job
  metadata:
    name: join-$AC_NAME
  spec:
    template:
      spec:
        restartPolicy: Never
        containers:
          - name: join
            image: busybox:1.37
            env: [{name: MEMBER, value: $AC_NAME.ring}]
            command: [sh, -c, 'wget -qO- "$MEMBER:8080" && echo "$MEMBER has joined"']
---
apiVersion: batch/v1
kind: Job
metadata:
  name: drain-$AC_NAME
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: drain
          image: busybox:1.37
          env: [{name: MEMBER, value: $AC_NAME.ring}]
          command: [sh, -c, 'echo "moving the data off $MEMBER"']
---
apiVersion: appcontroller.k8s/v1alpha1
kind: Dependency
metadata: {name: start-member, labels: {step: join}}
parent: flow/member
child: pod/ring-$AC_NAME
---
apiVersion: appcontroller.k8s/v1alpha1
kind: Dependency
metadata: {name: name-member, labels: {step: join}}
parent: service/ring
child: pod/ring-$AC_NAME
---
apiVersion: appcontroller.k8s/v1alpha1
kind: Dependency
metadata: {name: join-member, labels: {step: join}}
parent: pod/ring-$AC_NAME
child: job/join-$AC_NAME
---
apiVersion: appcontroller.k8s/v1alpha1
kind: Dependency
metadata: {name: drain-member, labels: {step: leave}}
parent: flow/member
child: job/drain-$AC_NAME
