"""The objects of a Kustomization's folder, as kustomize builds them once Flux has edited its kustomization."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from moorage.errors import InputError
from moorage.manifest.definition import Definition, Json, mappings_at
from moorage.sources.fetch.locate import KUSTOMIZATIONS
from moorage.sources.render.kustomization_files import KustomizationFiles, kustomization_in
from moorage.sources.repositories.flux import specs
from moorage.sources.repositories.flux.artifact import Artifact
from moorage.sources.repositories.flux.decryption import decrypt_files
from moorage.sources.repositories.flux.inputs import KUSTOMIZE_CONTROLLER, is_older
from moorage.sources.repositories.translator import Reading

# Flux reads the top kustomization leniently and writes it again, so any other field is lost and case does not matter.
_FIELDS = {
    name.lower(): name
    for name in """apiVersion kind metadata openapi namePrefix nameSuffix namespace commonLabels labels
    commonAnnotations patchesStrategicMerge patchesJson6902 patches images imageTags replacements replicas vars
    sortOptions resources components crds bases configMapGenerator secretGenerator helmGlobals helmCharts
    helmChartInflationGenerator generatorOptions configurations generators transformers validators
    buildMetadata""".split()  # noqa: SIM905
}


def build(spec: specs.Kustomization, source: Artifact, reading: Reading) -> list[Definition]:
    folder = source.folder(spec.path)
    if (found := kustomization_in(folder, source.tree)) and source.has(found[0]):
        file, content = found[0], _as_flux_reads(found[1])
        if not content.get("resources"):  # this keeps kustomize from refusing an empty kustomization
            content["buildMetadata"] = ["originAnnotations"]
    else:
        resources = [f"./{path.relative_to(folder)}" for path in _manifests(folder, source)]
        if not (resources or spec.components):
            return []
        file, content = folder / KUSTOMIZATIONS[0], {"resources": resources}
    files = KustomizationFiles(
        file, _edited(content, spec, folder, source, reading), source.tree, source.has, reading.remote
    )
    if spec.decryption:
        decrypt_files(files, source, reading)
    objects = files.build(
        reading.runner(source.tree),
        is_restricted=False,
        name_of=source.name,
        once=reading.fetcher.shared.once,
        may_cache=reading.may_cache,
    )
    return [each for each in objects if each.ref.group_kind != ("kustomize.config.k8s.io", "Kustomization")]


def _manifests(folder: Path, source: Artifact) -> Iterator[Path]:
    for path in source.entries(folder):
        if not path.is_dir():
            if path.name.endswith((".yaml", ".yml")):
                yield path
        elif any(source.has(path / name) for name in KUSTOMIZATIONS):
            yield path
        else:
            yield from _manifests(path, source)


def _as_flux_reads(written: Json) -> Json:
    """Flux also takes a number or a boolean where kustomize wants a string."""
    content = {_FIELDS[key.lower()]: value for key, value in written.items() if key.lower() in _FIELDS}
    for key in content.keys() & {
        "namespace",
        "namePrefix",
        "nameSuffix",
        "commonLabels",
        "commonAnnotations",
        "images",
    }:
        content[key] = _as_text(content[key])
    return content


def _as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_as_text, value))
    return value if isinstance(value, str | None) else str(value).lower()


def _edited(content: Json, spec: specs.Kustomization, folder: Path, source: Artifact, reading: Reading) -> Json:
    def appended(key: str, more: list[Any]) -> list[Any]:
        if not isinstance(present := content.get(key) or [], list):
            raise InputError(f"the kustomization's {key} is no list")
        return present + more if more else []

    components = list(spec.components)
    if spec.ignore_missing_components:
        components = [each for each in components if source.has(Path(os.path.normpath(folder / each)))]
    edits = {
        "namespace": spec.target_namespace,
        "namePrefix": spec.name_prefix,
        "nameSuffix": spec.name_suffix,
        "patches": appended("patches", msgspec.to_builtins(list(spec.patches))),
        "components": appended("components", components),
        "images": _images(mappings_at(content, "images"), spec, reading) if spec.images else None,
        "buildMetadata": list(spec.build_metadata),
    }
    return content | {key: value for key, value in edits.items() if value}


def _images(present: list[Json], spec: specs.Kustomization, reading: Reading) -> list[Json]:
    """An entry merges into the file's of that name, where a tag and a digest replace each other."""
    images = [dict(each) for each in present]
    for image in spec.images:
        if (entry := next((each for each in images if each.get("name") == image.name), None)) is None:
            images.append(entry := {})
        elif is_older(KUSTOMIZE_CONTROLLER, (1, 9, 4), reading):  # those replace the whole entry
            entry.clear()
        if image.new_tag or image.digest:
            entry.update(newTag="", digest="")
        entry.update(msgspec.to_builtins(image))
    return images
