"""Which objects an object names, from one table."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from moorage.manifest import kinds
from moorage.manifest.definition import Definition, GroupKind, Json, Ref, dig, mapping_at, mappings_at

CERTIFICATE = ("cert-manager.io", "Certificate")
ISSUER = ("cert-manager.io", "Issuer")
CLUSTER_ISSUER = ("cert-manager.io", "ClusterIssuer")
ROLE = (kinds.RBAC, "Role")
CLUSTER_ROLE = (kinds.RBAC, "ClusterRole")
BINDINGS = ((kinds.RBAC, "RoleBinding"), (kinds.RBAC, "ClusterRoleBinding"))
INGRESS = ("networking.k8s.io", "Ingress")
INGRESS_CLASS = ("networking.k8s.io", "IngressClass")
STORAGE_CLASS = ("storage.k8s.io", "StorageClass")
PRIORITY_CLASS = ("scheduling.k8s.io", "PriorityClass")
RUNTIME_CLASS = ("node.k8s.io", "RuntimeClass")
_VALIDATING_POLICY = (kinds.ADMISSION, "ValidatingAdmissionPolicy")
_MUTATING_POLICY = (kinds.ADMISSION, "MutatingAdmissionPolicy")
_CLUSTER_SCOPED = frozenset(
    {CLUSTER_ISSUER, CLUSTER_ROLE, INGRESS_CLASS, STORAGE_CLASS, PRIORITY_CLASS, RUNTIME_CLASS, kinds.VOLUME}
    | {_VALIDATING_POLICY, _MUTATING_POLICY}
)


class Reference(NamedTuple):
    """`why` is said of the object that refers: it "mounts it". An optional target may be absent without harm."""

    target: Ref
    why: str
    optional: bool


class _Field(NamedTuple):
    """A field that holds a name. Lists along the path are entered. A target that varies is read beside the name."""

    path: str
    target: GroupKind | Callable[[Json], GroupKind]
    why: str
    optional: bool = False


def _role(holder: Json) -> GroupKind:
    return ROLE if holder.get("kind") == "Role" else CLUSTER_ROLE


def _issuer(holder: Json) -> GroupKind:
    return str(holder.get("group") or ISSUER[0]), str(holder.get("kind") or ISSUER[1])


def _scaled(holder: Json) -> GroupKind:
    return str(holder.get("apiVersion") or "apps/v1").rpartition("/")[0], str(holder.get("kind") or "Deployment")


_READS = "reads its environment from it"
_POD_SPEC = (
    _Field("serviceAccountName", kinds.SERVICE_ACCOUNT, "runs as it"),
    _Field("serviceAccount", kinds.SERVICE_ACCOUNT, "runs as it"),
    _Field("imagePullSecrets.name", kinds.SECRET, "pulls images with it", optional=True),
    _Field("priorityClassName", PRIORITY_CLASS, "takes its priority from it"),
    _Field("runtimeClassName", RUNTIME_CLASS, "runs on it"),
    _Field("volumes.configMap.name", kinds.CONFIG_MAP, "mounts it"),
    _Field("volumes.secret.secretName", kinds.SECRET, "mounts it"),
    _Field("volumes.projected.sources.configMap.name", kinds.CONFIG_MAP, "mounts it"),
    _Field("volumes.projected.sources.secret.name", kinds.SECRET, "mounts it"),
    _Field("volumes.persistentVolumeClaim.claimName", kinds.CLAIM, "mounts it"),
    _Field("volumes.csi.nodePublishSecretRef.name", kinds.SECRET, "mounts a volume with it"),
    _Field("volumes.ephemeral.volumeClaimTemplate.spec.storageClassName", STORAGE_CLASS, "takes storage from it"),
    _Field("resourceClaims.resourceClaimName", ("resource.k8s.io", "ResourceClaim"), "claims devices with it"),
    _Field(
        "resourceClaims.resourceClaimTemplateName",
        ("resource.k8s.io", "ResourceClaimTemplate"),
        "claims devices with it",
    ),
    *(
        _Field(f"{containers}.{path}.name", target, _READS)
        for containers in ("containers", "initContainers")
        for path, target in (
            ("env.valueFrom.configMapKeyRef", kinds.CONFIG_MAP),
            ("env.valueFrom.secretKeyRef", kinds.SECRET),
            ("envFrom.configMapRef", kinds.CONFIG_MAP),
            ("envFrom.secretRef", kinds.SECRET),
        )
    ),
)
_FIELDS: dict[GroupKind, tuple[_Field, ...]] = {
    **dict.fromkeys(BINDINGS, (_Field("roleRef.name", _role, "grants it"),)),
    kinds.SERVICE_ACCOUNT: (_Field("imagePullSecrets.name", kinds.SECRET, "pulls images with it", optional=True),),
    kinds.STATEFUL_SET: (
        _Field("spec.serviceName", kinds.SERVICE, "names its pods under it", optional=True),
        _Field("spec.volumeClaimTemplates.spec.storageClassName", STORAGE_CLASS, "takes storage from it"),
    ),
    kinds.CLAIM: (
        _Field("spec.storageClassName", STORAGE_CLASS, "takes storage from it"),
        _Field("spec.volumeName", kinds.VOLUME, "binds to it"),
    ),
    kinds.AUTOSCALER: (_Field("spec.scaleTargetRef.name", _scaled, "scales it"),),
    ("autoscaling.k8s.io", "VerticalPodAutoscaler"): (_Field("spec.targetRef.name", _scaled, "scales it"),),
    ("keda.sh", "ScaledObject"): (_Field("spec.scaleTargetRef.name", _scaled, "scales it"),),
    INGRESS: (
        _Field("spec.ingressClassName", INGRESS_CLASS, "is served by it"),
        _Field("spec.tls.secretName", kinds.SECRET, "serves its certificate", optional=True),
    ),
    (kinds.ADMISSION, "ValidatingAdmissionPolicyBinding"): (
        _Field("spec.policyName", _VALIDATING_POLICY, "enforces it"),
    ),
    (kinds.ADMISSION, "MutatingAdmissionPolicyBinding"): (_Field("spec.policyName", _MUTATING_POLICY, "enforces it"),),
    CERTIFICATE: (_Field("spec.issuerRef.name", _issuer, "is issued by it"),),
    ISSUER: (_Field("spec.ca.secretName", kinds.SECRET, "signs with it"),),
}

_Tree = dict[str, "_Tree | _Field"]


def _tree(group_kind: GroupKind) -> _Tree:
    """A kind's fields, with common prefixes merged so that an object is walked once."""
    paths = [(field.path.split("."), field) for field in _FIELDS.get(group_kind, ())]
    if group_kind in kinds.POD_TEMPLATES:
        paths += [([*kinds.POD_TEMPLATES[group_kind], "spec", *field.path.split(".")], field) for field in _POD_SPEC]
    root: dict[str, Any] = {}
    for (*parents, last), field in paths:
        branch = root
        for key in parents:
            branch = branch.setdefault(key, {})
        branch[last] = field
    return root


_TREES = {group_kind: _tree(group_kind) for group_kind in (*_FIELDS, *kinds.POD_TEMPLATES)}
REFERRING = (kinds.SECRET, *_TREES)  # the kinds that can refer to anything


def references(definition: Definition) -> Iterator[Reference]:
    """Every object that a placed definition refers to by name. A malformed field refers to nothing."""
    group_kind, namespace = definition.ref.group_kind, definition.ref.namespace
    if tree := _TREES.get(group_kind):
        yield from _walk(definition.body, tree, namespace)
    elif group_kind == kinds.SECRET and definition.body.get("type") == "kubernetes.io/service-account-token":
        account = definition.annotations.get("kubernetes.io/service-account.name")
        if account and isinstance(account, str):
            yield Reference(Ref(*kinds.SERVICE_ACCOUNT, namespace, account), "holds its token", False)


def _walk(holder: Json, tree: _Tree, namespace: str) -> Iterator[Reference]:
    for key, step in tree.items():
        if not (value := holder.get(key)):
            continue
        if isinstance(step, dict):
            for item in value if isinstance(value, list) else (value,):
                if isinstance(item, dict):
                    yield from _walk(item, step, namespace)
        elif isinstance(value, str):
            target = step.target(holder) if callable(step.target) else step.target
            ref = Ref(*target, "" if target in _CLUSTER_SCOPED else namespace, value)
            yield Reference(ref, step.why, step.optional or holder.get("optional") is True)


def account_of(workload: Definition) -> Ref:
    """The ServiceAccount that a workload's pods run as."""
    spec = mapping_at(kinds.pod_template(workload.ref.group_kind, workload.body), "spec")
    name = spec.get("serviceAccountName") or spec.get("serviceAccount") or "default"
    return Ref(*kinds.SERVICE_ACCOUNT, workload.ref.namespace, str(name))


def bound_accounts(binding: Definition) -> list[Ref]:
    """The ServiceAccounts among a binding's subjects."""
    return [
        Ref(*kinds.SERVICE_ACCOUNT, str(subject.get("namespace") or binding.ref.namespace), str(dig(subject, "name")))
        for subject in mappings_at(binding.body, "subjects")
        if subject.get("kind") == "ServiceAccount"
    ]
