"""The types of an ApplicationSet's fields. A field of another type must not read as a set with no Applications."""

from typing import Literal

from msgspec import field

from moorage.manifest.definition import Json
from moorage.sources.repositories.fields import Lenient, Strict


class Expression(Strict, frozen=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()


class Selector(Strict, frozen=True):
    match_labels: dict[str, str] = field(default_factory=dict)
    match_expressions: tuple[Expression, ...] = ()


class Metadata(Lenient, frozen=True):
    name: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    finalizers: tuple[str, ...] = ()


class Template(Lenient, frozen=True):
    metadata: Metadata = Metadata()
    spec: Json = field(default_factory=dict)  # each Application's is checked once it is filled in


class Templated(Strict, frozen=True, kw_only=True):
    template: Template = Template()


class List(Templated, frozen=True):
    elements: tuple[Json, ...] = ()
    elements_yaml: str = ""


class GitPath(Strict, frozen=True):
    path: str
    exclude: bool = False


class Git(Templated, frozen=True):
    repo_url: str = field(default="", name="repoURL")
    revision: str = ""
    directories: tuple[GitPath, ...] = ()
    files: tuple[GitPath, ...] = ()
    path_param_prefix: str = ""
    values: Json | None = None
    requeue_after_seconds: int = 0


class Clusters(Templated, frozen=True):
    selector: Selector = Selector()
    values: Json | None = None
    flat_list: bool = False


class Matrix(Templated, frozen=True):
    generators: "tuple[Generator, ...]" = ()


class Merge(Matrix, frozen=True):
    merge_keys: tuple[str, ...] = ()


class Generator(Lenient, frozen=True):
    """Any other kind of generator is refused when it is run, with the reason."""

    list: List | None = None
    git: Git | None = None
    clusters: Clusters | None = None
    matrix: Matrix | None = None
    merge: Merge | None = None
    selector: Selector = Selector()


class Step(Lenient, frozen=True):
    match_expressions: tuple[Expression, ...] = ()


class RollingSync(Lenient, frozen=True):
    steps: tuple[Step, ...] = ()


class Strategy(Lenient, frozen=True):
    type: str = ""
    rolling_sync: RollingSync = RollingSync()


class SyncPolicy(Lenient, frozen=True):
    preserve_resources_on_deletion: bool = False


class SetSpec(Lenient, frozen=True):
    generators: tuple[Generator, ...]
    template: Template
    template_patch: str = ""
    go_template: bool = False
    go_template_options: tuple[str, ...] = ()
    strategy: Strategy = Strategy()
    sync_policy: SyncPolicy = SyncPolicy()
