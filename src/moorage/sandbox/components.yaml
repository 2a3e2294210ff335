# How each real component is configured. Paths are relative to the sandbox's folder, since a socket's must be short.
# launch.py fills in the variables.

files:
  audit.json:
    apiVersion: audit.k8s.io/v1
    kind: Policy
    omitStages: [RequestReceived]
    rules:
    - {level: None, users: $unaudited}
    - {level: None, nonResourceURLs: [/readyz]}
    - {level: Metadata}

  # Whatever the API server sends to a Service, pod or node goes to the simulated node's socket, and never to a network.
  egress.json:
    apiVersion: apiserver.k8s.io/v1beta1
    kind: EgressSelectorConfiguration
    egressSelections:
    - name: cluster
      connection:
        proxyProtocol: HTTPConnect
        transport: {uds: {udsName: $tunnel}}

arguments:
  etcd:
  - --data-dir=etcd.data
  - --unsafe-no-fsync
  - --election-timeout=500
  # This etcd is too old to be asked for progress, and a watch with no version waits for it on a quiet kind.
  - --experimental-watch-progress-notify-interval=1s
  # Sockets in the private folder keep other users out. etcd insists on host:port, and takes it for the file's name.
  - --listen-client-urls=unix://etcd:0
  - --advertise-client-urls=unix://etcd:0
  - --listen-peer-urls=unix://etcd:1

  kube-apiserver:
  - --etcd-servers=unix://etcd:0
  - --secure-port=$port
  - --permit-port-sharing  # with the supervisor, which keeps the port reserved across restarts
  - --bind-address=127.0.0.1
  - --advertise-address=127.0.0.1
  - --endpoint-reconciler-type=none
  - --service-cluster-ip-range=127.128.0.0/16
  - --egress-selector-config-file=egress.json
  - --tls-cert-file=api.pem
  - --tls-private-key-file=api.pem
  - --client-ca-file=ca.crt
  - --authorization-mode=RBAC
  - --service-account-issuer=https://kubernetes.default.svc
  - --service-account-key-file=accounts.key
  - --service-account-signing-key-file=accounts.key
  - --audit-policy-file=audit.json
  - --audit-log-path=$audit_log
  - --audit-log-maxsize=100000  # megabytes: never rotate
  - --allow-privileged
  - --disable-admission-plugins=TaintNodesByCondition  # no controller would lift the taint

  kube-controller-manager:
  - --leader-elect=false
  - --secure-port=0
  - --kube-api-qps=500
  - --kube-api-burst=1000
  - --kubeconfig=controllers.kubeconfig
  - --root-ca-file=ca.crt
  - --service-account-private-key-file=accounts.key
  - --flex-volume-plugin-dir=plugins  # it would create the default, under /usr
  # The node sends no heartbeats and has no metrics; without an autoscaler, tests can play its part.
  - --controllers=*,-node-lifecycle-controller,-horizontal-pod-autoscaler-controller

  kube-scheduler:
  - --leader-elect=false
  - --secure-port=0
  - --kube-api-qps=500
  - --kube-api-burst=1000
  - --kubeconfig=scheduler.kubeconfig
