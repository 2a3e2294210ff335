"""Built-in rules for widely used custom resources, from each project's API documentation."""

from typing import NamedTuple

from moorage.manifest.definition import GroupKind, Json


class Known(NamedTuple):
    """How a kind reports. With neither `needs` nor `phase`, it follows the conventions."""

    needs: tuple[str, ...] = ()  # conditions that must all be true
    unless: tuple[str, ...] = ()  # conditions that must not be
    phase: tuple[str, ...] = ()  # or the path in the status of the one word that decides
    final: tuple[str, ...] = ()  # phases, and reasons of false conditions, after which the controller gives up
    reports: bool = True  # whether its controller always writes a status, so that one is worth waiting for


_USUAL = Known()
_READY = Known(needs=("Ready",))
_FLUX = Known(needs=("Ready",), unless=("Reconciling",))
_CONFIGURATION = Known(reports=False)  # ready once it exists, unless it gets a status that objects
_PROVIDER = {  # of Crossplane
    "ProviderConfig ClusterProviderConfig ProviderConfigUsage StoreConfig": _CONFIGURATION,
    "*": Known(needs=("Synced", "Ready")),
}

# By group, then by kinds. A group that starts with a dot stands for all below it, and "*" for any other kind.
_FAMILIES: dict[str, dict[str, Known]] = {
    "moorage.dev": {"Install": _READY},
    # cert-manager
    "cert-manager.io": {
        "Certificate Issuer ClusterIssuer": _READY,
        "CertificateRequest": Known(needs=("Ready",), final=("Failed", "Denied")),
    },
    "acme.cert-manager.io": {"Order Challenge": Known(phase=("state",), final=("invalid", "expired", "errored"))},
    # Knative. Its internal groups are left out: kinds such as Image have no controller in most installations.
    "serving.knative.dev": {"Service Route Configuration Revision DomainMapping": _READY},
    "eventing.knative.dev": {"Broker Trigger": _READY},
    "messaging.knative.dev": {"Channel InMemoryChannel KafkaChannel Subscription": _READY},
    "sources.knative.dev": {"ApiServerSource ContainerSource KafkaSource PingSource SinkBinding": _READY},
    "flows.knative.dev": {"Parallel Sequence": _READY},
    "operator.knative.dev": {"KnativeServing KnativeEventing": _READY},
    # Istio writes no status on its configuration unless asked to.
    "networking.istio.io": {"*": _CONFIGURATION},
    "security.istio.io": {"*": _CONFIGURATION},
    "telemetry.istio.io": {"*": _CONFIGURATION},
    "extensions.istio.io": {"*": _CONFIGURATION},
    "sailoperator.io": {"Istio IstioCNI IstioRevision ZTunnel": Known(needs=("Reconciled", "Ready"))},
    # Gateway API
    "gateway.networking.k8s.io": {
        "GatewayClass": Known(needs=("Accepted",)),
        "Gateway": Known(needs=("Accepted", "Programmed")),
        "HTTPRoute GRPCRoute TLSRoute TCPRoute UDPRoute": _USUAL,
        "ReferenceGrant": _CONFIGURATION,
    },
    # Flux
    "source.toolkit.fluxcd.io": {"GitRepository OCIRepository Bucket HelmChart HelmRepository": _FLUX},
    "kustomize.toolkit.fluxcd.io": {"Kustomization": _FLUX},
    "helm.toolkit.fluxcd.io": {"HelmRelease": _FLUX},
    "image.toolkit.fluxcd.io": {"ImageRepository ImagePolicy ImageUpdateAutomation": _FLUX},
    "notification.toolkit.fluxcd.io": {"Receiver": _FLUX, "Alert Provider": _CONFIGURATION},
    # Argo CD, Rollouts, Workflows and Events
    "argoproj.io": {
        "Application": Known(phase=("health", "status")),
        "Rollout": Known(final=("ProgressDeadlineExceeded", "RolloutAborted")),
        "Workflow AnalysisRun Experiment": Known(phase=("phase",), final=("Failed", "Error")),
        "ApplicationSet EventBus EventSource Sensor": _USUAL,
        "AppProject AnalysisTemplate ClusterAnalysisTemplate": _CONFIGURATION,
        "CronWorkflow WorkflowTemplate ClusterWorkflowTemplate": _CONFIGURATION,
    },
    # Prometheus Operator
    "monitoring.coreos.com": {
        "Prometheus PrometheusAgent Alertmanager ThanosRuler": Known(needs=("Reconciled", "Available")),
        "*": _CONFIGURATION,
    },
    # Crossplane, then its providers
    "pkg.crossplane.io": {
        "Provider Configuration Function": Known(needs=("Installed", "Healthy")),
        "ProviderRevision ConfigurationRevision FunctionRevision": _USUAL,
        "*": _CONFIGURATION,
    },
    "apiextensions.crossplane.io": {
        "CompositeResourceDefinition": Known(needs=("Established",)),
        "*": _CONFIGURATION,
    },
    "ops.crossplane.io": {"Operation": _USUAL, "*": _CONFIGURATION},
    "protection.crossplane.io": {"*": _READY},
    ".crossplane.io": _PROVIDER,
    ".upbound.io": _PROVIDER,
    # Cluster API. Its summary is Ready in v1beta1 and Available in v1beta2: the conventions cover both.
    "cluster.x-k8s.io": {
        "Cluster Machine MachineSet MachineDeployment MachinePool": Known(final=("Failed",)),
        "ClusterClass MachineHealthCheck": _CONFIGURATION,
    },
    "controlplane.cluster.x-k8s.io": {"KubeadmControlPlane": _USUAL},
    # KEDA. Active is false whenever there is no load.
    "keda.sh": {
        "ScaledObject ScaledJob": Known(needs=("Ready",), unless=("Fallback",)),
        "TriggerAuthentication ClusterTriggerAuthentication": _CONFIGURATION,
    },
    # Strimzi
    "kafka.strimzi.io": {
        "Kafka KafkaTopic KafkaUser KafkaConnect KafkaConnector KafkaBridge KafkaMirrorMaker2": Known(
            needs=("Ready",), unless=("NotReady",)
        ),
        "KafkaRebalance": _USUAL,
        "KafkaNodePool": _CONFIGURATION,
    },
    # External Secrets
    "external-secrets.io": {"ExternalSecret ClusterExternalSecret SecretStore ClusterSecretStore PushSecret": _READY},
    "generators.external-secrets.io": {"*": _CONFIGURATION},
}

_KNOWN = {
    (group, kind): known
    for group, family in _FAMILIES.items()
    for kinds, known in family.items()
    for kind in kinds.split()
}


def known_kind(group_kind: GroupKind, spec: Json) -> Known | None:
    """The built-in rule for an object of this kind and spec, if there is one."""
    group, kind = group_kind
    if group_kind == ("source.toolkit.fluxcd.io", "HelmRepository") and spec.get("type") == "oci":
        return _CONFIGURATION  # Flux has nothing to fetch for it, and writes no status
    if group not in _FAMILIES:
        group = "." + ".".join(group.split(".")[-2:])
    return _KNOWN.get((group, kind)) or _KNOWN.get((group, "*"))
