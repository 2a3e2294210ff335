"""OpenShift: its network, domain, registry, service CA, mesh and router, as Knative Serving needs to know them."""

from moorage.manifest.definition import Json, Ref, dig, labels_of, mapping_at, mappings_at
from moorage.manifest.manifest import Transform
from moorage.platforms.platform import Platform, Site
from moorage.predicates import Predicate, kind, name
from moorage.transforms import patch

_CONFIG = "config.openshift.io/v1"
_ROUTES = "route.openshift.io/v1"
_MESH = "maistra.io/v1"
_REGISTRY = "image-registry.openshift-image-registry.svc:5000"
_SERVICE_CA = "config-service-ca"
_SERVICE_CA_FOLDER = "/var/run/secrets/kubernetes.io/servicecerts"
_GATEWAYS = kind("Service") & name("istio-ingressgateway", "kourier")


def _config_map(*names: str) -> Predicate:
    return kind("ConfigMap") & name(*names)


def _namespace(site: Site, body: Json) -> str:
    return Ref.of(body).namespace or site.namespace


def _controllers(site: Site) -> Predicate:
    """Others name a Deployment `controller` too. Knative's has its labels, or its ConfigMaps beside it."""
    settings = site.manifest.filter(_config_map("config-network", "config-domain", "config-deployment"))
    homes = {"knative-serving", *(_namespace(site, each) for each in settings)}

    def is_knatives(body: Json) -> bool:
        return _namespace(site, body) in homes or any("knative" in f"{pair}" for pair in labels_of(body).items())

    return kind("Deployment") & name("controller") & is_knatives


async def _detect(site: Site) -> bool:
    return site.serves(_ROUTES)


async def _transforms(site: Site) -> list[Transform]:
    transforms: list[Transform] = []
    if site.manifest.filter(network := _config_map("config-network")):
        for found in await site.find(_CONFIG, "Network", "cluster"):
            if ranges := dig(found, "spec", "serviceNetwork"):
                data = {"istio.sidecar.includeOutboundIPRanges": ",".join(ranges)}
                transforms.append(patch({"data": data}, where=network))
    if site.manifest.filter(domains := _config_map("config-domain")):
        for found in await site.find(_CONFIG, "Ingress", "cluster"):
            if domain := dig(found, "spec", "domain"):
                transforms.append(patch({"data": {domain: ""}}, where=domains))
    for target, change in (_config_map("config-deployment"), _skip_registry), (_controllers(site), _trust_service_ca):
        if site.manifest.filter(target):
            transforms.append(patch(change, where=target))
    return transforms


def _skip_registry(config_map: Json) -> None:
    data = config_map["data"] = mapping_at(config_map, "data")
    listed = [host.strip() for host in str(data.get("registriesSkippingTagResolving") or "").split(",") if host.strip()]
    if _REGISTRY not in listed:
        data["registriesSkippingTagResolving"] = ",".join([*listed, _REGISTRY])


def _trust_service_ca(controller: Json) -> None:
    pod = mapping_at(controller, "spec", "template", "spec")
    _put(pod, "volumes", {"name": "service-ca", "configMap": {"name": _SERVICE_CA}})
    for container in mappings_at(pod, "containers")[:1]:
        _put(container, "volumeMounts", {"name": "service-ca", "mountPath": _SERVICE_CA_FOLDER})
        _put(container, "env", {"name": "SSL_CERT_FILE", "value": f"{_SERVICE_CA_FOLDER}/service-ca.crt"})


def _put(owner: Json, key: str, item: Json) -> None:
    owner[key] = [*(other for other in mappings_at(owner, key) if other.get("name") != item["name"]), item]


async def _pre_install(site: Site) -> list[Json]:
    added = []
    for controller in site.manifest.filter(_controllers(site)):
        namespace = _namespace(site, controller)
        injected = {"service.beta.openshift.io/inject-cabundle": "true"}
        metadata = {"name": _SERVICE_CA, "namespace": namespace, "annotations": injected}
        added.append({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
        added += _privilege(site, namespace, dig(controller, "spec", "template", "spec", "serviceAccountName"))
        added += await _mesh_membership(site, namespace)
    return _missing(site, added)


def _privilege(site: Site, namespace: str, account: str | None) -> list[Json]:
    account = account or "default"
    if not site.grant_privilege:
        site.notes.append(f"ServiceAccount {namespace}/{account} gets the privileged SCC only with --grant-privilege")
        return []
    binding = {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "RoleBinding",
        "metadata": {"name": f"{account}-scc-privileged", "namespace": namespace},
        "roleRef": {
            "apiGroup": "rbac.authorization.k8s.io",
            "kind": "ClusterRole",
            "name": "system:openshift:scc:privileged",
        },
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
    }
    return [binding]


async def _mesh_membership(site: Site, namespace: str) -> list[Json]:
    """A release that brings no gateway of its own relies on the cluster's mesh."""
    if site.manifest.filter(_GATEWAYS) or not site.serves(_MESH):
        return []
    meshes = [Ref.of(found) for found in await site.find("maistra.io/v2", "ServiceMeshControlPlane")]
    if len(meshes) > 1:
        site.notes.append(f"there are several service meshes, so {namespace} joins none; define a ServiceMeshMember")
    if len(meshes) != 1:
        return []
    spec = {"controlPlaneRef": {"namespace": meshes[0].namespace, "name": meshes[0].name}}
    metadata = {"name": "default", "namespace": namespace}
    return [{"apiVersion": _MESH, "kind": "ServiceMeshMember", "metadata": metadata, "spec": spec}]


async def _post_install(site: Site) -> list[Json]:
    """A Route to Knative's gateway, if its Service is already meant to be reached from outside."""
    if not site.manifest.filter(_controllers(site)):
        return []
    routes = [
        {
            "apiVersion": _ROUTES,
            "kind": "Route",
            "metadata": {"name": Ref.of(gateway).name, "namespace": _namespace(site, gateway)},
            "spec": {"to": {"kind": "Service", "name": Ref.of(gateway).name}, "port": {"targetPort": port["name"]}},
        }
        for gateway in site.manifest.filter(_GATEWAYS)
        if dig(gateway, "spec", "type") in ("LoadBalancer", "NodePort")
        for port in mappings_at(gateway, "spec", "ports")
        if port.get("port") == 80 and port.get("name")
    ]
    return _missing(site, routes)


def _missing(site: Site, objects: list[Json]) -> list[Json]:
    """The user's own definition of an object wins."""
    defined = {each.ref._replace(namespace=_namespace(site, each.body)) for each in site.manifest.definitions}
    return [body for body in objects if Ref.of(body) not in defined]


platform = Platform(
    name="openshift", detect=_detect, transforms=_transforms, pre_install=_pre_install, post_install=_post_install
)
