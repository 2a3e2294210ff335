"""What Argo CD's `kustomize edit` commands make of a kustomization file."""

import re
from collections.abc import Callable, Mapping, Sequence

from moorage.errors import InputError
from moorage.manifest.definition import Json, mapping_at, mappings_at
from moorage.sources.repositories.argocd.application import Kustomize, substituted

_IMAGE = re.compile(r"(?P<name>(?:[^/@]+/)?[^:@]*)(?::(?P<newTag>[^@]*))?(?:@(?P<digest>.*))?", re.DOTALL)
_KEEP = "*"


def edited(file: Json, options: Kustomize, variables: Mapping[str, str], exists: Callable[[str], bool]) -> Json:
    """Returns the kustomization with the Application's options. `exists` takes a path from the file's folder."""
    settings = {"namePrefix": options.name_prefix, "nameSuffix": options.name_suffix, "namespace": options.namespace}
    file = file | {key: value for key, value in settings.items() if value}
    if options.images:
        images = [substituted(each, variables) for each in options.images]
        file["images"] = _with_images(mappings_at(file, "images"), images)
    if options.replicas:
        counts = {each.name: {"name": each.name, "count": _count(each.count)} for each in options.replicas}
        file["replicas"] = _by_name(mappings_at(file, "replicas"), counts)
    if options.common_labels:
        file |= _labels(file, options, {k: substituted(v, variables) for k, v in options.common_labels.items()})
    if annotations := options.common_annotations:
        if options.common_annotations_envsubst:
            annotations = {key: substituted(value, variables) for key, value in annotations.items()}
        present = mapping_at(file, "commonAnnotations")
        file["commonAnnotations"] = _added(present, annotations, "Annotations", force=options.force_common_annotations)
    if options.patches:
        file["patches"] = [*_list_at(file, "patches"), *options.patches]
    for component in options.components:
        is_wanted = not options.ignore_missing_components or exists(component)
        if is_wanted and component not in (present_components := _list_at(file, "components")):
            file["components"] = [*present_components, component]
    return file


def _with_images(present: Sequence[Json], arguments: Sequence[str]) -> list[Json]:
    """An argument replaces the file's entry of that name, apart from the parts that it writes as `*`."""
    before = {each.get("name"): each for each in present}
    entries = {}
    for argument in arguments:
        old, _, new = argument.partition("=") if "=" in argument else ("", "", argument)
        parts = _IMAGE.fullmatch(new)
        if not parts or parts["name"] == argument:
            raise InputError(f"kustomize.images has {argument}, which sets no name, tag or digest")
        name = old or parts["name"]
        fields = {"newName": parts["name"] if old else "", "newTag": parts["newTag"], "digest": parts["digest"]}
        fields = {key: before.get(name, {}).get(key) if value == _KEEP else value for key, value in fields.items()}
        entries[name] = {"name": name, **{key: value for key, value in fields.items() if value}}
    return _by_name(present, entries)


def _by_name(present: Sequence[Json], entries: Mapping[str, Json]) -> list[Json]:
    """kustomize sorts these lists when it edits them, which matters where one entry renames for the next."""
    merged = {str(each.get("name")): each for each in reversed(present)} | dict(entries)
    return [merged[name] for name in sorted(merged)]


def _labels(file: Json, options: Kustomize, labels: Mapping[str, str]) -> Json:
    force, templates = options.force_common_labels, options.label_include_templates
    if not options.label_without_selector:
        if templates:
            raise InputError("kustomize.labelIncludeTemplates needs labelWithoutSelector")
        return {"commonLabels": _added(mapping_at(file, "commonLabels"), labels, "Labels", force=force)}
    entries = mappings_at(file, "labels")
    for index, entry in enumerate(entries):
        if not entry.get("includeSelectors") and bool(entry.get("includeTemplates")) == templates:
            entries[index] = entry | {"pairs": _added(mapping_at(entry, "pairs"), labels, "Labels", force=force)}
            return {"labels": entries}
    return {"labels": [*entries, {"pairs": _added({}, labels, "Labels", force=force), "includeTemplates": templates}]}


def _added(present: Json, added: Mapping[str, str], what: str, *, force: bool) -> Json:
    if not force and (both := sorted(present.keys() & added.keys())):
        raise InputError(f"kustomize.common{what} sets {both[0]}, as the kustomization does; set forceCommon{what}")
    return present | {key: re.sub(r'(?s)\A"(.*)"\Z', r"\1", value) for key, value in added.items()}


def _count(count: int | str) -> int:
    try:
        return int(count)
    except ValueError:
        raise InputError(f"kustomize.replicas has the count {count!r}, which is no number") from None


def _list_at(file: Json, key: str) -> list[object]:
    if not isinstance(items := file.get(key) or [], list):
        raise InputError(f"the kustomization's {key} must be a list")
    return items
