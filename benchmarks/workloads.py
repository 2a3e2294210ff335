"""Generated bundles, as YAML. Each lists prerequisites first, which is the order that suits kubectl."""

import re
from collections.abc import Iterable, Iterator

import yaml

from moorage.manifest.definition import Json

NAMESPACES = 20


def config_maps(count: int) -> str:
    """`count` objects in all, the namespaces included."""
    return _text([*_namespaces(), *map(_config_map, range(count - NAMESPACES))])


def deployments(count: int) -> str:
    return _text([*_namespaces(), *(_deployment(number, {}) for number in range(count))])


def applications(count: int, *, webhooks: int) -> str:
    """Deployments, each with a Service and a ConfigMap. The first few serve a webhook over the next namespace."""
    objects = [obj for number in range(count) for obj in _application(number)]
    return _text([*_namespaces(), *objects, *map(_webhook, range(min(webhooks, count)))])


def with_one_change(bundle: str) -> str:
    """The first Deployment gets another image. A bundle that has none gets one more object."""
    documents = re.split(r"(?m)^(?=---)", bundle)
    for index, document in enumerate(documents):
        changed, found = re.subn(r"(?m)^([ -]+image: ).+", r"\1changed:2", document, count=1)
        if found and re.search(r"(?m)^kind: Deployment\s*$", document):
            return "".join([*documents[:index], changed, *documents[index + 1 :]])
    return f"{bundle}\n---\n{_text([_object('v1', 'Namespace', 'one-change')])}"


def _text(objects: Iterable[Json]) -> str:
    return yaml.dump_all(objects, Dumper=_Dumper)


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _object(api_version: str, kind: str, name: str, **body: object) -> Json:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **body}


def _part(number: int, api_version: str, kind: str, **body: object) -> Json:
    metadata = {"name": _app(number), "namespace": _namespace(number)}
    return _object(api_version, kind, _app(number), **body) | {"metadata": metadata}


def _app(number: int) -> str:
    return f"app-{number}"


def _namespace(number: int) -> str:
    return f"team-{number % NAMESPACES}"


def _namespaces() -> list[Json]:
    return [_object("v1", "Namespace", _namespace(number)) for number in range(NAMESPACES)]


def _config_map(number: int) -> Json:
    return _part(number, "v1", "ConfigMap", data={"settings": f"{number:x>300}"})


def _deployment(number: int, container: Json) -> Json:
    labels = {"app": _app(number)}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "app:1", **container}]}}
    return _part(number, "apps/v1", "Deployment", spec={"selector": {"matchLabels": labels}, "template": pod})


def _application(number: int) -> Iterator[Json]:
    yield _config_map(number)
    yield _part(number, "v1", "Service", spec={"selector": {"app": _app(number)}, "ports": [{"port": 443}]})
    yield _deployment(number, {"envFrom": [{"configMapRef": {"name": _app(number)}}]})


def _webhook(number: int) -> Json:
    hook = {
        "name": f"{_app(number)}.example.com",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        "clientConfig": {"service": {"namespace": _namespace(number), "name": _app(number)}},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": _namespace(number + 1)}},
        "rules": [
            {"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["deployments"]}
        ],
    }
    return _object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", _app(number), webhooks=[hook])
