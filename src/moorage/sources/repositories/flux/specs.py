"""The fields of Flux's kinds. One that is typed `Any` has no effect on the objects."""

from collections.abc import Sequence
from typing import Any, Literal, TypeVar

from msgspec import field

from moorage.manifest.definition import Definition, Json, Ref
from moorage.sources.repositories.fields import Lenient, Strict, parsed

T = TypeVar("T")

KUSTOMIZE_GROUP = "kustomize.toolkit.fluxcd.io"
HELM_GROUP = "helm.toolkit.fluxcd.io"
SOURCE_GROUP = "source.toolkit.fluxcd.io"
OPERATOR_GROUP = "fluxcd.controlplane.io"

KUSTOMIZATION = KUSTOMIZE_GROUP, "Kustomization"
HELM_RELEASE = HELM_GROUP, "HelmRelease"
ARTIFACT_GENERATOR = "source.extensions.fluxcd.io", "ArtifactGenerator"
FLUX_INSTANCE = OPERATOR_GROUP, "FluxInstance"
RESOURCE_SET = OPERATOR_GROUP, "ResourceSet"


def spec_of(definition: Definition, type_: type[T]) -> T:
    return parsed(definition.body.get("spec") or {}, type_, "spec")


class Named(Lenient, frozen=True):
    name: str
    namespace: str = ""


class SourceRef(Lenient, frozen=True):
    kind: str
    name: str
    namespace: str = ""

    def seen_from(self, owner: Ref) -> Ref:
        return Ref(SOURCE_GROUP, self.kind, self.namespace or owner.namespace, self.name)


class Metadata(Strict, frozen=True):
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)


class Target(Strict, frozen=True, omit_defaults=True):
    group: str = ""
    version: str = ""
    kind: str = ""
    name: str = ""
    namespace: str = ""
    label_selector: str = ""
    annotation_selector: str = ""


class Patch(Strict, frozen=True, omit_defaults=True):
    patch: str
    target: Target | None = None


class Image(Strict, frozen=True, omit_defaults=True):
    name: str
    new_name: str = ""
    new_tag: str = ""
    digest: str = ""


class Ignore(Strict, frozen=True):
    paths: Sequence[str]
    target: Target | None = None


class KubeConfig(Lenient, frozen=True):
    secret_ref: Named | None = None
    config_map_ref: Named | None = None


class Reconciled(Strict, frozen=True, kw_only=True):
    """What a Kustomization and a HelmRelease have in common."""

    target_namespace: str = ""
    common_metadata: Metadata = Metadata()
    depends_on: Sequence[Named] = ()
    kube_config: KubeConfig = KubeConfig()
    suspend: bool = False
    timeout: str = ""
    health_check_exprs: Sequence[Json] = ()
    interval: Any = None
    service_account_name: Any = None


class VariablesRef(Strict, frozen=True):
    kind: Literal["ConfigMap", "Secret"]
    name: str
    optional: bool = False


class PostBuild(Strict, frozen=True):
    substitute: dict[str, str] = field(default_factory=dict)
    substitute_from: Sequence[VariablesRef] = ()
    substitute_strategy: Literal["WithVariables", "Always"] = "WithVariables"


class Decryption(Lenient, frozen=True):
    provider: Literal["sops"]


class Kustomization(Reconciled, frozen=True, kw_only=True):
    source_ref: SourceRef
    path: str = ""
    name_prefix: str = ""
    name_suffix: str = ""
    patches: Sequence[Patch] = ()
    images: Sequence[Image] = ()
    components: Sequence[str] = ()
    ignore_missing_components: bool = False
    build_metadata: Sequence[str] = ()
    post_build: PostBuild | None = None
    decryption: Decryption | None = None
    prune: bool = False
    force: bool = False
    ignore: Sequence[Ignore] = ()
    deletion_policy: Any = None
    health_checks: Any = None
    retry_interval: Any = None
    validation: Any = None
    wait: Any = None


class HelmChart(Strict, frozen=True):
    chart: str
    source_ref: SourceRef
    version: str = "*"
    reconcile_strategy: Literal["ChartVersion", "Revision"] = "ChartVersion"
    values_files: Sequence[str] = ()
    ignore_missing_values_files: bool = False
    interval: Any = None
    suspend: Any = None
    verify: Any = None


class ChartTemplate(Lenient, frozen=True):
    spec: HelmChart


class ValuesRef(VariablesRef, frozen=True):
    values_key: str = "values.yaml"
    target_path: str = ""
    literal: bool = False


class Edits(Strict, frozen=True, omit_defaults=True):
    patches: Sequence[Patch] = ()
    images: Sequence[Image] = ()


class PostRenderer(Strict, frozen=True):
    kustomize: Edits | None = None


class HelmAction(Lenient, frozen=True):
    crds: Literal["", "Skip", "Create", "CreateReplace"] = ""
    skip_crds: bool = field(default=False, name="skipCRDs")
    create_namespace: bool = False
    disable_hooks: bool = False
    disable_wait: bool = False
    preserve_values: bool = False


class DriftDetection(Lenient, frozen=True):
    ignore: Sequence[Ignore] = ()


class HelmRelease(Reconciled, frozen=True, kw_only=True):
    chart: ChartTemplate | None = None
    chart_ref: SourceRef | None = None
    release_name: str = ""
    values: Json = field(default_factory=dict)
    values_from: Sequence[ValuesRef] = ()
    post_renderers: Sequence[PostRenderer] = ()
    post_render_strategy: Literal["", "nohooks", "combined", "separate"] = ""
    install: HelmAction = HelmAction()
    upgrade: HelmAction = HelmAction()
    drift_detection: DriftDetection = DriftDetection()
    max_history: Any = None
    persistent_client: Any = None
    rollback: Any = None
    storage_namespace: Any = None
    test: Any = None
    uninstall: Any = None
    wait_strategy: Any = None


class Source(Strict, frozen=True, kw_only=True):
    url: str
    access_from: Any = None
    cert_secret_ref: Any = None
    interval: Any = None
    provider: Any = None
    proxy_secret_ref: Any = None
    secret_ref: Any = None
    service_account_name: Any = None
    suspend: Any = None
    timeout: Any = None
    verify: Any = None


class GitRef(Strict, frozen=True):
    commit: str = ""
    name: str = ""
    semver: str = ""
    tag: str = ""
    branch: str = "master"


class Include(Strict, frozen=True):
    repository: Named
    from_path: str = ""
    to_path: str = ""


class GitRepository(Source, frozen=True, kw_only=True):
    ref: GitRef = GitRef()
    ignore: str = ""
    include: Sequence[Include] = ()
    recurse_submodules: bool = False
    sparse_checkout: Sequence[str] = ()
    git_implementation: Any = None


class OciRef(Strict, frozen=True):
    digest: str = ""
    semver: str = ""
    semver_filter: str = ""
    tag: str = "latest"


class LayerSelector(Strict, frozen=True):
    media_type: str = ""
    operation: Literal["extract", "copy"] = "extract"


class OciRepository(Source, frozen=True, kw_only=True):
    ref: OciRef = OciRef()
    layer_selector: LayerSelector = LayerSelector()
    ignore: str = ""
    insecure: bool = False


class HelmRepository(Source, frozen=True, kw_only=True):
    type: Literal["default", "oci"] = "default"
    insecure: bool = False
    pass_credentials: Any = None


class Aliased(SourceRef, frozen=True, kw_only=True):
    alias: str


class Copy(Strict, frozen=True):
    to: str
    source: str = field(name="from")
    exclude: Sequence[str] = ()
    strategy: Literal["Overwrite", "Merge", "Extract"] = "Overwrite"


class GeneratedArtifact(Strict, frozen=True):
    name: str
    copy: Sequence[Copy]
    revision: str = ""
    origin_revision: Any = None


class ArtifactGenerator(Strict, frozen=True):
    sources: Sequence[Aliased]
    artifacts: Sequence[GeneratedArtifact]
    common_metadata: Any = None


class Sync(Lenient, frozen=True):
    kind: str
    url: str
    ref: str
    path: str
    name: str = ""


class InstanceEdits(Lenient, frozen=True):
    patches: Sequence[Patch] = ()


class FluxInstance(Lenient, frozen=True):
    sync: Sync | None = None
    kustomize: InstanceEdits = InstanceEdits()
