"""Which objects an object names, from one table."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from moorage.manifest import kinds, products
from moorage.manifest.definition import Definition, GroupKind, Json, Ref, dig, mapping_at, mappings_at
from moorage.manifest.products import NameField
from moorage.manifest.scope import is_namespaced_offline

_is_namespaced = is_namespaced_offline(())


class Reference(NamedTuple):
    """`why` is said of the object that refers: it "mounts it". An optional target may be absent without harm."""

    target: Ref
    why: str
    optional: bool
    ready: bool = False  # the target must be ready, and not merely exist


_STORES = "takes storage from it"
_READS = "reads its environment from it"
_POD_SPEC = (
    NameField("serviceAccountName", kinds.SERVICE_ACCOUNT, "runs as it"),
    NameField("serviceAccount", kinds.SERVICE_ACCOUNT, "runs as it"),
    NameField("imagePullSecrets.name", kinds.SECRET, "pulls images with it", optional=True),
    NameField("priorityClassName", kinds.PRIORITY_CLASS, "takes its priority from it"),
    NameField("runtimeClassName", kinds.RUNTIME_CLASS, "runs on it"),
    NameField("volumes.configMap.name", kinds.CONFIG_MAP, "mounts it"),
    NameField("volumes.secret.secretName", kinds.SECRET, "mounts it"),
    NameField("volumes.projected.sources.configMap.name", kinds.CONFIG_MAP, "mounts it"),
    NameField("volumes.projected.sources.secret.name", kinds.SECRET, "mounts it"),
    NameField("volumes.persistentVolumeClaim.claimName", kinds.CLAIM, "mounts it"),
    NameField("volumes.csi.nodePublishSecretRef.name", kinds.SECRET, "mounts a volume with it"),
    NameField("volumes.ephemeral.volumeClaimTemplate.spec.storageClassName", kinds.STORAGE_CLASS, _STORES),
    NameField("resourceClaims.resourceClaimName", ("resource.k8s.io", "ResourceClaim"), "claims devices with it"),
    NameField(
        "resourceClaims.resourceClaimTemplateName",
        ("resource.k8s.io", "ResourceClaimTemplate"),
        "claims devices with it",
    ),
    *(
        NameField(f"{containers}.{path}.name", target, _READS)
        for containers in ("containers", "initContainers")
        for path, target in (
            ("env.valueFrom.configMapKeyRef", kinds.CONFIG_MAP),
            ("env.valueFrom.secretKeyRef", kinds.SECRET),
            ("envFrom.configMapRef", kinds.CONFIG_MAP),
            ("envFrom.secretRef", kinds.SECRET),
        )
    ),
)
_FIELDS: dict[GroupKind, tuple[NameField, ...]] = {
    **dict.fromkeys(kinds.BINDINGS, (NameField("roleRef.name", kinds.CLUSTER_ROLE, "grants it", any_kind=True),)),
    kinds.SERVICE_ACCOUNT: (NameField("imagePullSecrets.name", kinds.SECRET, "pulls images with it", optional=True),),
    kinds.STATEFUL_SET: (
        NameField("spec.serviceName", kinds.SERVICE, "names its pods under it", optional=True),
        NameField("spec.volumeClaimTemplates.spec.storageClassName", kinds.STORAGE_CLASS, _STORES),
    ),
    kinds.CLAIM: (
        NameField("spec.storageClassName", kinds.STORAGE_CLASS, _STORES),
        NameField("spec.volumeName", kinds.VOLUME, "binds to it"),
    ),
    kinds.AUTOSCALER: (NameField("spec.scaleTargetRef.name", kinds.DEPLOYMENT, "scales it", any_kind=True),),
    kinds.INGRESS: (
        NameField("spec.ingressClassName", kinds.INGRESS_CLASS, "is served by it"),
        NameField("spec.tls.secretName", kinds.SECRET, "serves its certificate", optional=True),
    ),
    **{
        (kinds.ADMISSION, f"{policy}Binding"): (NameField("spec.policyName", (kinds.ADMISSION, policy), "enforces it"),)
        for policy in ("ValidatingAdmissionPolicy", "MutatingAdmissionPolicy")
    },
    **products.REFERENCES,
}

_Tree = dict[str, "_Tree | NameField"]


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
USED_BY_PODS = frozenset(field.target for field in _POD_SPEC)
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
            target = _kind_beside(holder, step.target) if step.any_kind else step.target
            ref = Ref(*target, namespace if _is_namespaced(target) else "", value)
            yield Reference(ref, step.why, step.optional or holder.get("optional") is True, step.ready)


def _kind_beside(holder: Json, default: GroupKind) -> GroupKind:
    version = holder.get("apiVersion")
    group = str(version).rpartition("/")[0] if version else str(holder.get("group") or default[0])
    return group, str(holder.get("kind") or default[1])


def made_secret(maker: Definition) -> Ref:
    """The Secret that the controller of one of `products.SECRET_MAKERS` makes."""
    name = dig(maker.body, *products.SECRET_MAKERS[maker.ref.group_kind].path.split("."))
    return Ref(*kinds.SECRET, maker.ref.namespace, str(name or maker.ref.name))


def called_services(group_kind: GroupKind, body: Json) -> list[Json]:
    """The mappings that name the Services which this object makes the API server call."""
    if group_kind in kinds.WEBHOOKS:
        return [mapping_at(hook, "clientConfig", "service") for hook in mappings_at(body, "webhooks")]
    if group_kind == kinds.CRD:
        return [mapping_at(body, "spec", "conversion", "webhook", "clientConfig", "service")]
    return [mapping_at(body, "spec", "service")] if group_kind == kinds.API_SERVICE else []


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
