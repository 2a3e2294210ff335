"""What Argo CD reads from its own namespace: the ConfigMap argocd-cm, and a Secret for each cluster."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from moorage.errors import InputError
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Json, Ref, mapping_at
from moorage.sources.repositories.argocd.application import Destination, IgnoredDifference
from moorage.sources.repositories.fields import parsed
from moorage.sources.repositories.inputs import Inputs
from moorage.sources.yaml.reader import read_documents

DEFAULT_NAMESPACE = "argocd"
_SECRET_TYPE = "argocd.argoproj.io/secret-type"
_IGNORED = "resource.customizations.ignoreDifferences."
_RESTRICTORS = {"LoadRestrictionsRootOnly": True, "LoadRestrictionsNone": False}
# A kustomization that uses a plugin fails without these flags, which moorage never passes on.
_WITHOUT_EFFECT = ("--enable-helm", "--enable-alpha-plugins", "--enable-exec", "--helm-debug", "--stack-trace")


class Cluster(NamedTuple):
    name: str
    server: str
    project: str = ""
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}


IN_CLUSTER = Cluster("in-cluster", "https://kubernetes.default.svc")


class ResourceFilter(NamedTuple):
    """An item of `resource.exclusions` or `resource.inclusions`. An empty list matches anything."""

    groups: tuple[str, ...]
    kinds: tuple[str, ...]
    clusters: tuple[str, ...]


@dataclass(frozen=True)
class Settings:
    namespace: str
    data: Mapping[str, str] | None  # None if no argocd-cm is known, in which case Argo CD's defaults hold
    inputs: Inputs

    @classmethod
    def read(cls, root_namespace: str, inputs: Inputs) -> "Settings":
        """Argo CD lives where argocd-cm is, or else where the root Application is."""
        for namespace in dict.fromkeys([root_namespace, DEFAULT_NAMESPACE]):
            if found := inputs.find(Ref(*kinds.CONFIG_MAP, namespace, "argocd-cm")):
                data = {key: str(value) for key, value in mapping_at(found.body, "data").items() if value is not None}
                return cls(namespace, data, inputs)
        return cls(root_namespace, None, inputs)

    def get(self, key: str, default: str = "") -> str:
        return (self.data or {}).get(key) or default

    def is_enabled(self, tool: str) -> bool:
        return self.get(f"{tool}.enable", "true") == "true"

    def is_kustomize_restricted(self) -> bool:
        """Whether a kustomization must keep to its own folder. Any other option that has an effect is refused."""
        is_restricted, words = True, iter(self.get("kustomize.buildOptions").replace("=", " ").split())
        for word in words:
            if word == "--load-restrictor" and (choice := next(words, "")) in _RESTRICTORS:
                is_restricted = _RESTRICTORS[choice]
            elif word not in (*_WITHOUT_EFFECT, "true"):
                raise InputError(f"argocd-cm's kustomize.buildOptions has {word}, which moorage does not implement")
        return is_restricted

    def resource_filters(self, key: str) -> list[ResourceFilter]:
        items = parsed(self._yaml(key) or [], list[dict[str, tuple[str, ...]]], f"argocd-cm's {key}")
        return [
            ResourceFilter(*(each.get(field, ()) for field in ("apiGroups", "kinds", "clusters"))) for each in items
        ]

    def ignored_differences(self) -> list[IgnoredDifference]:
        found = []
        for key in (key for key in self.data or () if key.startswith(_IGNORED)):
            subject = key.removeprefix(_IGNORED)
            group, _, kind = ("*_*" if subject == "all" else subject).rpartition("_")
            rule = parsed(self._yaml(key) or {}, Json, f"argocd-cm's {key}") | {"group": group, "kind": kind}
            found.append(parsed(rule, IgnoredDifference, f"argocd-cm's {key}"))
        return found

    def clusters(self) -> list[Cluster] | None:
        """Returns None if no Secret is known and no cluster is asked, since there may well be some."""
        secrets = self.inputs.all_of(kinds.SECRET, self.namespace, f"{_SECRET_TYPE}=cluster")
        found = [_cluster(each) for each in secrets if each.labels.get(_SECRET_TYPE) == "cluster"]
        return found if found or self.inputs.is_live else None

    def cluster_of(self, destination: Destination) -> Cluster:
        """A cluster that no known Secret describes has only what the destination says of it."""
        name, server = destination.name, destination.server.rstrip("/")
        if bool(name) == bool(server):
            raise InputError("spec.destination takes either server or name")
        if server == IN_CLUSTER.server or name == IN_CLUSTER.name:
            return IN_CLUSTER
        known = (each for each in self.clusters() or () if (each.name == name if name else each.server == server))
        return next(known, Cluster(name, server))

    def _yaml(self, key: str) -> object:
        return next((each.value for each in read_documents(self.get(key), f"argocd-cm's {key}")), None)


def _cluster(secret: Definition) -> Cluster:
    def field(key: str) -> str:
        if (text := mapping_at(secret.body, "stringData").get(key)) is not None:
            return str(text)
        try:
            return base64.b64decode(mapping_at(secret.body, "data").get(key) or "").decode()
        except (ValueError, TypeError):
            raise InputError(f"{secret!r}: data.{key} is not text in base64") from None

    labels, annotations = ({k: str(v or "") for k, v in each.items()} for each in (secret.labels, secret.annotations))
    return Cluster(field("name"), field("server").rstrip("/"), field("project"), labels, annotations)
