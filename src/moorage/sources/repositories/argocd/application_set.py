"""From an ApplicationSet to the Applications that its controller makes."""

from collections import Counter
from collections.abc import Callable, Sequence

from moorage.errors import InputError
from moorage.manifest.definition import Definition, Json, dig, mapping_at, mappings_at, strings_at
from moorage.manifest.shape import checked
from moorage.sources.repositories.argocd.files import Files
from moorage.sources.repositories.argocd.generators import Generators, check_count, kind_of
from moorage.sources.repositories.argocd.merging import merge_patched, with_defaults
from moorage.sources.repositories.argocd.set_spec import SetSpec
from moorage.sources.repositories.argocd.settings import Cluster
from moorage.sources.repositories.argocd.templates import Templates
from moorage.sources.repositories.fields import parsed
from moorage.sources.yaml.reader import read_documents

FINALIZER = "resources-finalizer.argocd.argoproj.io"
_METADATA = ("name", "labels", "annotations", "finalizers")


def applications_of(
    application_set: Definition,
    files_of: Callable[[str, str], Files],
    clusters: Callable[[], Sequence[Cluster] | None],
) -> list[Definition]:
    """Returns all the set's Applications. A failure in one generator fails the set, as it does in Argo CD."""
    spec = mapping_at(application_set.body, "spec")
    typed = parsed(spec, SetSpec, "spec")
    templates = Templates(is_go=typed.go_template, options=list(typed.go_template_options))
    generators = Generators(templates, files_of, clusters)
    jobs: list[tuple[Json, Json]] = []
    for generator in mappings_at(spec, "generators"):
        template = with_defaults(mapping_at(kind_of(generator)[1], "template"), spec["template"])
        both = {"template": template, "patch": typed.template_patch}
        jobs += ((both, parameters) for parameters in generators.run(generator))
        check_count(len(jobs))
    found = [_application(each["template"], each["patch"], application_set) for each in templates.fill(jobs)]
    if repeated := [name for name, count in Counter(each.ref.name for each in found).items() if count > 1]:
        raise InputError(f"it makes more than one Application named {repeated[0]}")
    return found


def uses_clusters(application_set: Definition) -> bool:
    waiting = mappings_at(application_set.body, "spec", "generators")
    while waiting and "clusters" not in waiting[-1]:
        waiting += mappings_at(kind_of(waiting.pop())[1], "generators")
    return bool(waiting)


def _application(template: Json, patch: str, application_set: Definition) -> Definition:
    metadata = {key: value for key in _METADATA if (value := dig(template, "metadata", key))}
    if not dig(application_set.body, "spec", "syncPolicy", "preserveResourcesOnDeletion"):
        metadata.setdefault("finalizers", [FINALIZER])
    body: Json = {"metadata": metadata, "spec": mapping_at(template, "spec")}
    if documents := read_documents(patch, "templatePatch, as filled in"):
        body = _patched(body, documents[0].value)
    metadata = mapping_at(body, "metadata") | {"namespace": application_set.ref.namespace}
    metadata["ownerReferences"] = [{"kind": "ApplicationSet", "name": application_set.ref.name}]
    body = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": metadata, "spec": body["spec"]}
    return checked(body, application_set.origin)


def _patched(body: Json, patch: object) -> Json:
    """An Application's only list that a strategic merge patch does not replace is that of its finalizers."""
    if not isinstance(patch, dict):
        raise InputError("templatePatch must give a mapping")
    result = merge_patched(body, patch)
    if added := strings_at(patch, "metadata", "finalizers"):
        result["metadata"]["finalizers"] = list(dict.fromkeys([*added, *strings_at(body, "metadata", "finalizers")]))
    return dict(result, spec=mapping_at(result, "spec") | {"project": dig(body, "spec", "project")})
