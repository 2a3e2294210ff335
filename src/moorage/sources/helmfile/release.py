"""One release of a helmfile as one of a project."""

import re
from collections.abc import Iterator
from urllib.parse import parse_qs

import msgspec

from moorage.manifest.definition import Json, dig
from moorage.manifest.names import LABEL_VALUE, is_label_key
from moorage.sources.helmfile.patches import patches_of
from moorage.sources.helmfile.reader import ReleaseReader
from moorage.sources.helmfile.state import Options, Repository
from moorage.sources.helmfile.values import helm_settings
from moorage.sources.project.schema import APPLYING
from moorage.sources.project.sources import is_remote, is_repository_chart
from moorage.sources.urls import public_name

_GIT = re.compile(r"git::(?P<url>\w+://[^/]+/[^?]+?)(?:(?:@|//)(?P<path>[^?]*))?(?:\?(?P<query>.*))?")
_OCI = re.compile(r"(?P<name>oci://[^/]+/[^:@]+)(?::(?P<tag>[^@]+))?(?:@(?P<digest>.+))?")
_OWN_LABELS = {"chart", "name", "namespace"}


def _settings(release: Options, defaults: Options) -> Json:
    """The options of a release, or else of `helmDefaults`, as keys of a project's release."""
    own = {key: value for key in Options.__struct_fields__ if (value := getattr(release, key)) is not None}
    options = msgspec.structs.replace(defaults, **own)
    most = APPLYING["keepRevisions"]["maximum"]
    rolls_back = bool(options.atomic or options.rollback_on_failure)
    settings = {
        "createNamespace": options.create_namespace is not False,
        "wait": bool(options.wait or rolls_back),
        "timeout": f"{options.timeout}s" if options.timeout else None,
        "onFailure": "rollback" if rolls_back else None,
        "keepRevisions": None if options.history_max is None else min(options.history_max or most, most),
        "adopt": options.take_ownership,
        "skipCrds": options.skip_crds,
    }
    return {key: value for key, value in settings.items() if value is not None}


class Translation:
    """A release of a helmfile. `settings` has every key but the name and `needs`, and `notes` has what they lack."""

    def __init__(self, reader: ReleaseReader) -> None:
        helmfile, release, state = reader.helmfile, reader.release, reader.helmfile.state
        self._reader, self.helmfile, self.release, self.notes = reader, helmfile, release, reader.notes
        self.name = release.name
        self.context = (
            state.kube_context
            or release.kube_context
            or helmfile.environment_context
            or state.helm_defaults.kube_context
        )
        self.namespace = reader.namespace
        labels = dict(self._labels())
        settings = {"namespace": self.namespace, "labels": labels, **self._sources(), "patches": [*patches_of(reader)]}
        self.settings: Json = {key: value for key, value in settings.items() if value}
        self.settings |= _settings(release, state.helm_defaults)
        if not self._is_installed():
            self.settings["enabled"] = False

    @property
    def is_enabled(self) -> bool:
        return bool(self.settings.get("enabled", True))

    def _labels(self) -> Iterator[tuple[str, str]]:
        """helmfile takes any text for a label, and a project only what a selector can spell."""
        for key, value in self.release.labels.items():
            if key in _OWN_LABELS:
                continue
            if is_label_key(key) and LABEL_VALUE.allows(str(value)):
                yield key, str(value)
            else:
                self.notes.append(f"the label {key} is left out; on each side of a label, {LABEL_VALUE}")

    def _is_installed(self) -> bool:
        if not self.release.installed:
            self.notes.append("installed: false became enabled: false, which deletes nothing; use `moorage delete`")
            return False
        condition = str(self.release.condition)
        if condition.lower() in ("", "true", "false"):
            return condition.lower() != "false"
        return dig(self.helmfile.state.renderedvalues, *condition.split(".")) is True

    def _sources(self) -> Json:
        release, source = self.release, self._source()
        if not isinstance(source, str):
            return {"sources": [source], **helm_settings(self._reader)}
        if release.values or release.secrets or release.set or release.set_string:
            self.notes.append(f"values and set are left out: {source} is not a chart; use images and patches")
        self._check_folder(source)
        return {"sources": [source]}

    def _check_folder(self, path: str) -> None:
        """helmfile makes a chart of a folder that is none, and so does more with it than read it."""
        folder = self.helmfile.folder / path
        if (folder / "kustomization.yaml").exists():
            if self.namespace:
                self.notes.append(f"helmfile set the namespace of every object in {path}; set it in the kustomization")
            return
        files = (each for each in folder.rglob("*") if each.suffix in (".yaml", ".yml", ".gotmpl") and each.is_file())
        if any(each.suffix == ".gotmpl" or b"{{" in each.read_bytes() for each in files):
            self.notes.append(f"helmfile rendered the files of {path} as templates; make it a chart")

    def _source(self) -> str | Json:
        chart, helmfile = self.release.chart, self.helmfile
        if git := _GIT.fullmatch(chart):
            ref = parse_qs(git["query"] or "").get("ref", [""])[0]
            source = {"git": self._reader.public(git["url"]), "ref": ref, "path": git["path"]}
            return {key: value for key, value in source.items() if value}
        owner, _, name = chart.partition("/")
        repository = next((each for each in helmfile.state.repositories if each.name == owner and each.url), None)
        if is_remote(chart):
            return self._remote({"chart": self._reader.public(chart)})
        local = helmfile.folder / (path := helmfile.path(chart))
        if repository and name and not (local / "Chart.yaml").is_file():
            return self._remote(self._in_repository(repository, name))
        if "://" in chart or is_repository_chart(chart, helmfile.home):
            self.notes.append(f"no repository of the helmfile has the chart {public_name(chart)}; give its repo")
            return self._remote({"chart": public_name(chart)})
        if not local.exists():
            self.notes.append(f"the chart {path} is not there")
        return path if local.is_dir() and not (local / "Chart.yaml").exists() else {"chart": path}

    def _in_repository(self, repository: Repository, name: str) -> Json:
        url = self._reader.public(repository.url).rstrip("/")
        source: Json = {"chart": name, "repo": url}
        if repository.oci or url.startswith("oci://"):
            source = {"chart": f"oci://{url.removeprefix('oci://')}/{name}"}
        elif not is_remote(url):
            self.notes.append(f"the repository {url} needs a plugin of Helm's; consider a git source")
        return source | {
            "plainHttp": repository.plain_http,
            "caFile": repository.ca_file and self.helmfile.path(repository.ca_file),
        }

    def _remote(self, source: Json) -> Json:
        release, defaults = self.release, self.helmfile.state.helm_defaults
        is_devel = defaults.devel if release.devel is None else release.devel
        version, _, digest = release.version.partition("@")
        if oci := _OCI.fullmatch(source["chart"]):  # helmfile prefers the version to a tag, but the URL's digest
            digest = oci["digest"] or digest
            source["chart"] = oci["name"] + (f"@{digest}" if digest else "")
            version = version or oci["tag"]
        elif digest:
            self.notes.append("the digest in version is left out; `moorage lock` pins the chart")
        source["version"] = version or (is_devel and not digest and ">0.0.0-0")
        source["plainHttp"] = source.get("plainHttp") or release.plain_http or defaults.plain_http
        return {key: value for key, value in source.items() if value}
