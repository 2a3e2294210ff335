"""An Application's fields. A field of a source that is not listed here could change the objects, and is refused."""

import re
from collections.abc import Mapping

import msgspec

from moorage.manifest.definition import Json
from moorage.sources.repositories.fields import Lenient, Strict

APPLICATION, APPLICATION_SET = ("argoproj.io", "Application"), ("argoproj.io", "ApplicationSet")

_VARIABLE = re.compile(r"\$(?:\{([^}]*)\}|([-*#$@!?0-9]|\w+)|\{)", re.ASCII)


class Parameter(Strict, frozen=True):
    name: str = ""
    value: str = ""
    force_string: bool = False


class FileParameter(Strict, frozen=True):
    name: str = ""
    path: str = ""


class Helm(Strict, frozen=True):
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


class Replicas(Strict, frozen=True):
    name: str
    count: int | str


class Kustomize(Strict, frozen=True):
    name_prefix: str = ""
    name_suffix: str = ""
    namespace: str = ""
    images: tuple[str, ...] = ()
    replicas: tuple[Replicas, ...] = ()
    common_labels: dict[str, str] = msgspec.field(default_factory=dict)
    force_common_labels: bool = False
    label_without_selector: bool = False
    label_include_templates: bool = False
    common_annotations: dict[str, str] = msgspec.field(default_factory=dict)
    force_common_annotations: bool = False
    common_annotations_envsubst: bool = False
    patches: tuple[Json, ...] = ()
    components: tuple[str, ...] = ()
    ignore_missing_components: bool = False
    kube_version: str = ""
    api_versions: tuple[str, ...] = ()
    version: str = ""


class JsonnetVariable(Strict, frozen=True):
    name: str
    value: str
    code: bool = False


class Jsonnet(Strict, frozen=True):
    ext_vars: tuple[JsonnetVariable, ...] = ()
    tlas: tuple[JsonnetVariable, ...] = ()
    libs: tuple[str, ...] = ()


class Directory(Strict, frozen=True):
    recurse: bool = False
    include: str = ""
    exclude: str = ""
    jsonnet: Jsonnet = Jsonnet()


class Source(Strict, frozen=True):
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


class Destination(Lenient, frozen=True):
    server: str = ""
    name: str = ""
    namespace: str = ""


class IgnoredDifference(Lenient, frozen=True):
    kind: str = ""
    group: str = ""
    name: str = ""
    namespace: str = ""
    json_pointers: tuple[str, ...] = ()
    jq_path_expressions: tuple[str, ...] = ()
    managed_fields_managers: tuple[str, ...] = ()


class Automated(Lenient, frozen=True):
    enabled: bool = True
    prune: bool = False
    allow_empty: bool = False


class NamespaceMetadata(Lenient, frozen=True):
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    annotations: dict[str, str] = msgspec.field(default_factory=dict)


class SyncPolicy(Lenient, frozen=True):
    automated: Automated | None = None
    sync_options: tuple[str, ...] = ()
    managed_namespace_metadata: NamespaceMetadata | None = None


class Spec(Lenient, frozen=True):
    destination: Destination
    project: str = ""
    source: Source | None = None
    sources: tuple[Source, ...] = ()
    source_hydrator: Json | None = None
    sync_policy: SyncPolicy = SyncPolicy()
    ignore_differences: tuple[IgnoredDifference, ...] = ()


def substituted(text: str, variables: Mapping[str, str]) -> str:
    """Fills in build variables as Go's `os.Expand` does: any other variable becomes empty, and `$$` is `$`."""
    known = {**variables, "$": "$"}
    return _VARIABLE.sub(lambda found: known.get(found[1] or found[2], ""), text)
