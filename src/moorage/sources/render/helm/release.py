"""A revision of a release as Helm stores it, and as its dry run prints it."""

import base64
import re
import zlib
from collections.abc import Iterable
from typing import Any

import msgspec

from moorage.errors import InputError
from moorage.manifest.chart import Chart, as_under_helm, paths_in
from moorage.manifest.definition import Definition, Json
from moorage.manifest.manifest import Manifest
from moorage.sources.limits import MAX_BYTES, Budget
from moorage.sources.render.objects import rendered_objects

_SOURCE = re.compile(r"^---\n# Source: (.*)\n", re.MULTILINE)
_GZIP = 16 + zlib.MAX_WBITS


class _Hook(msgspec.Struct):
    path: str
    manifest: str


class _Info(msgspec.Struct):
    status: str = ""
    description: str = ""
    last_deployed: str = ""
    notes: str = ""


class _Metadata(msgspec.Struct):
    name: str
    version: str
    app_version: str = msgspec.field(default="", name="appVersion")


class _Chart(msgspec.Struct):
    metadata: _Metadata


class HelmRelease(msgspec.Struct):
    version: int
    info: _Info
    chart: _Chart
    namespace: str = ""
    config: dict[str, Any] = {}  # the values that the user gave
    manifest: str = ""
    hooks: list[_Hook] = []

    @property
    def templates(self) -> list[tuple[str, str]]:
        """Each one's path, which begins with the chart's name, and its text. A post-renderer may drop the paths."""
        return [*by_template(self.manifest), *((hook.path, hook.manifest) for hook in self.hooks)]

    def objects(self) -> Manifest:
        metadata = self.chart.metadata
        named = ((f"Helm's revision {self.version}, {path}", text) for path, text in self.templates)
        chart = Chart(metadata.name, metadata.version, revision=self.version, upgrade=self.version > 1)
        chart = msgspec.structs.replace(chart, given=paths_in(self.config), app_version=metadata.app_version)
        return Manifest(template_objects(named, Budget()), charts=[chart])


def by_template(manifest: str) -> list[tuple[str, str]]:
    """First whatever stands before the first template, and then each template's path and text."""
    unnamed, *parts = _SOURCE.split(manifest)
    return [("manifest", unnamed), *zip(parts[::2], parts[1::2], strict=True)]


def template_objects(templates: Iterable[tuple[str, str]], budget: Budget) -> list[Definition]:
    """Parses the text that Helm made of each named template."""
    return [as_under_helm(each) for name, text in templates for each in rendered_objects(text, name, budget)]


def release_json(stored: Json) -> bytes:
    text = stored["data"]["release"]
    data = base64.b64decode(base64.b64decode(text) if stored["kind"] == "Secret" else text)
    return zlib.decompressobj(_GZIP).decompress(data, MAX_BYTES)


def decode_release(stored: Json) -> HelmRelease:
    """From one of Helm's Secrets or ConfigMaps."""
    try:
        return msgspec.json.decode(release_json(stored), type=HelmRelease)
    except (KeyError, ValueError, zlib.error, RecursionError):
        name = f"{stored['kind']} {stored['metadata']['name']}"
        raise InputError(f"Helm's record in {name} is damaged; restore it, or delete it to do without") from None
