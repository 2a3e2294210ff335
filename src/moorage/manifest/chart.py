"""What is known about a chart, and what Helm would make of the objects that it gave."""

from collections.abc import Iterable, Set
from typing import Any

import msgspec

from moorage.manifest import kinds
from moorage.manifest.calls import Call, Generated, Place
from moorage.manifest.definition import Definition, Json, annotations_of, labels_of
from moorage.manifest.ordering import HELM_HOOK

ANY_API = "*"
HELM_RELEASE, HELM_NAMESPACE = "meta.helm.sh/release-name", "meta.helm.sh/release-namespace"

# The built-in kinds' maps and lists of plain values, with what the server makes of a null in them.
_METADATA = dict.fromkeys(("labels", "annotations"), "")
_ZEROS = (
    _METADATA
    | dict.fromkeys(("matchLabels", "nodeSelector", "volumeAttributes", "apiGroups", "args", "command", "values"), "")
    | dict.fromkeys(("limits", "requests", "hard"), "0")
)
_ZEROS_OF = {
    "ConfigMap": {"data": "", "binaryData": ""},
    "Secret": {"data": "", "stringData": ""},
    "Service": {"selector": ""},
    "StorageClass": {"parameters": ""},
}


class Chart(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    version: str
    inputs: str = ""  # a digest of its content, values and flags
    crds: tuple[str, ...] = ()  # the names of those in its crds/ folder, and in its subcharts'
    revision: int = 1  # these two: the .Release that it was rendered for
    upgrade: bool = False
    notes: str = ""  # its NOTES.txt, rendered
    hooks: tuple[str, ...] = ()  # as `hook_name` gives them
    found: str = ""  # a digest of what its `lookup` found outside the release
    options: str = ""  # a digest of the config and the settings that it was deployed with
    patches: str = ""  # these two: a digest of the release's, if it has any
    images: str = ""
    checksums: tuple[str, ...] = ()  # the values of annotations that hash something generated
    asks: tuple[str, ...] = (ANY_API,)  # the API versions whose presence it can notice
    generated: Generated | None = None  # None if its generators were not watched, as under Helm
    given: tuple[tuple[str, ...], ...] = ()  # the paths of the values that it was given
    app_version: str = ""

    def notices(self, api_versions: Set[str]) -> Set[str]:
        return api_versions if ANY_API in self.asks else api_versions & set(self.asks)

    def __str__(self) -> str:
        return f"{self.name}-{self.version}"

    __repr__ = __str__  # notes may hold passwords


def is_watched(chart: Chart) -> bool:
    """Whether every call of a generator is known, so that a rendering can be repeated."""
    return chart.generated is not None and not chart.generated.is_compared


def calls_of(charts: Iterable[Chart]) -> list[Call]:
    return [call for chart in charts if chart.generated for call in chart.generated.calls]


def generated_places(charts: Iterable[Chart]) -> set[Place]:
    return {place for call in calls_of(charts) for place in call.places}


def renewed_places(charts: Iterable[Chart]) -> list[Place]:
    return sorted(place for chart in charts if chart.generated for place in chart.generated.renewed)


def tokens_of(charts: Iterable[Chart]) -> dict[str, str]:
    return dict(token for chart in charts if chart.generated for token in chart.generated.tokens)


def paths_in(values: Json) -> tuple[tuple[str, ...], ...]:
    paths: list[tuple[str, ...]] = []
    for key, value in values.items():
        inner = paths_in(value) if isinstance(value, dict) else ((),)
        paths += [(key, *path) for path in inner]
    return tuple(paths)


def hook_name(definition: Definition) -> str:
    """Name a Helm hook with its moments, or return "" for any other object."""
    marks = definition.annotations
    return f"{definition.ref} at {marks[HELM_HOOK]}" if HELM_HOOK in marks else ""


def helms_marks(release: str, namespace: str) -> dict[str, str]:
    return {HELM_RELEASE: release, HELM_NAMESPACE: namespace}


def with_helms_marks(body: Json, release: str, namespace: str) -> Json:
    labels = labels_of(body) | {"app.kubernetes.io/managed-by": "Helm"}
    annotations = annotations_of(body) | helms_marks(release, namespace)
    return body | {"metadata": body["metadata"] | {"labels": labels, "annotations": annotations}}


def as_under_helm(definition: Definition) -> Definition:
    """An empty value renders as null. Helm sends that on, and the server keeps its place in a map or a list."""
    body, ref = definition.body, definition.ref
    if ref.group in kinds.BUILT_IN_GROUPS and ref.group_kind != kinds.CRD:
        return definition.with_body(_filled(body, _ZEROS | _ZEROS_OF.get(ref.kind, {})))
    return definition.with_body(body | {"metadata": _filled(body["metadata"], _METADATA)})


def _filled(value: Any, zeros: dict[str, str], zero: str | None = None) -> Any:
    if isinstance(value, dict):
        return {key: zero if item is None else _filled(item, zeros, zeros.get(key)) for key, item in value.items()}
    if isinstance(value, list):
        zero = "" if zero == "" or any(isinstance(item, str) for item in value) else None
        return [zero if item is None else _filled(item, zeros) for item in value]
    return value
