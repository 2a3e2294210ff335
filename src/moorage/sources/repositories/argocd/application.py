"""An Application's fields. A field of a source that is not listed here could change the objects, and is refused."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from moorage.errors import InputError
from moorage.manifest.definition import Json

T = TypeVar("T")

APPLICATION, APPLICATION_SET = ("argoproj.io", "Application"), ("argoproj.io", "ApplicationSet")

_VARIABLE = re.compile(r"\$(?:\{([^}]*)\}|([-*#$@!?0-9]|\w+)|\{)", re.ASCII)


class _Strict(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    pass


class _Lenient(msgspec.Struct, frozen=True, rename="camel"):
    pass


class Parameter(_Strict, frozen=True):
    name: str = ""
    value: str = ""
    force_string: bool = False


class FileParameter(_Strict, frozen=True):
    name: str = ""
    path: str = ""


class Helm(_Strict, frozen=True):
    release_name: str = ""
    namespace: str = ""
    value_files: tuple[str, ...] = ()
    ignore_missing_value_files: bool = False
    values: str = ""
    values_object: Json | None = None
    parameters: tuple[Parameter, ...] = ()
    file_parameters: tuple[FileParameter, ...] = ()
    kube_version: str = ""
    api_versions: tuple[str, ...] = ()
    skip_crds: bool = False
    skip_tests: bool = False
    skip_schema_validation: bool = False
    pass_credentials: bool = False
    version: str = ""


class Replicas(_Strict, frozen=True):
    name: str
    count: int | str


class Kustomize(_Strict, frozen=True):
    name_prefix: str = ""
    name_suffix: str = ""
    namespace: str = ""
    images: tuple[str, ...] = ()
    replicas: tuple[Replicas, ...] = ()
    common_labels: dict[str, str] = {}
    force_common_labels: bool = False
    label_without_selector: bool = False
    label_include_templates: bool = False
    common_annotations: dict[str, str] = {}
    force_common_annotations: bool = False
    common_annotations_envsubst: bool = False
    patches: tuple[Json, ...] = ()
    components: tuple[str, ...] = ()
    ignore_missing_components: bool = False
    kube_version: str = ""
    api_versions: tuple[str, ...] = ()
    version: str = ""


class JsonnetVariable(_Strict, frozen=True):
    name: str
    value: str
    code: bool = False


class Jsonnet(_Strict, frozen=True):
    ext_vars: tuple[JsonnetVariable, ...] = ()
    tlas: tuple[JsonnetVariable, ...] = ()
    libs: tuple[str, ...] = ()


class Directory(_Strict, frozen=True):
    recurse: bool = False
    include: str = ""
    exclude: str = ""
    jsonnet: Jsonnet = Jsonnet()


class Source(_Strict, frozen=True):
    """Argo CD drops a block that sets nothing, so such a block does not decide the source's type."""

    repo_url: str = msgspec.field(name="repoURL")
    target_revision: str = ""
    path: str = ""
    chart: str = ""
    ref: str = ""
    name: str = ""
    helm: Helm = Helm()
    kustomize: Kustomize = Kustomize()
    directory: Directory = Directory()
    plugin: Json | None = None


class Destination(_Lenient, frozen=True):
    server: str = ""
    name: str = ""
    namespace: str = ""


class IgnoredDifference(_Lenient, frozen=True):
    kind: str = ""
    group: str = ""
    name: str = ""
    namespace: str = ""
    json_pointers: tuple[str, ...] = ()
    jq_path_expressions: tuple[str, ...] = ()
    managed_fields_managers: tuple[str, ...] = ()


class Automated(_Lenient, frozen=True):
    enabled: bool = True
    prune: bool = False
    allow_empty: bool = False


class NamespaceMetadata(_Lenient, frozen=True):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class SyncPolicy(_Lenient, frozen=True):
    automated: Automated | None = None
    sync_options: tuple[str, ...] = ()
    managed_namespace_metadata: NamespaceMetadata | None = None


class Spec(_Lenient, frozen=True):
    destination: Destination
    project: str = ""
    source: Source | None = None
    sources: tuple[Source, ...] = ()
    source_hydrator: Json | None = None
    sync_policy: SyncPolicy = SyncPolicy()
    ignore_differences: tuple[IgnoredDifference, ...] = ()


def parsed(value: Any, type_: type[T], field: str) -> T:
    """Reads the value, which messages call `field`."""
    try:
        return msgspec.convert(without_nulls(value), type_)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).replace("`", "").partition(" - at $")
        if unknown := re.fullmatch("Object contains unknown field (.*)", problem):
            raise InputError(f"moorage does not implement the field {field}{place}.{unknown[1]}") from None
        raise InputError(f"{field}{place}: {problem}") from None


def substituted(text: str, variables: Mapping[str, str]) -> str:
    """Fills in build variables as Go's `os.Expand` does: any other variable becomes empty, and `$$` is `$`."""
    known = {**variables, "$": "$"}
    return _VARIABLE.sub(lambda found: known.get(found[1] or found[2], ""), text)


def without_nulls(value: Any) -> Any:
    """The API server drops a null field, except among a chart's values, where it removes a default."""
    if isinstance(value, list | tuple):
        return list(map(without_nulls, value))
    if not isinstance(value, dict):
        return value
    present = {key: item for key, item in value.items() if item is not None}
    return {key: item if key == "valuesObject" else without_nulls(item) for key, item in present.items()}
