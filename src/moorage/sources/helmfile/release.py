"""One release of a helmfile as one of a project."""

import glob
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qs

from moorage.errors import InputError
from moorage.manifest.definition import Json, dig, mapping_at
from moorage.manifest.paths import Field, show_field
from moorage.sources.helmfile.state import Assignment, Helmfile, Options, Release, Repository
from moorage.sources.project.file import SettingsFile
from moorage.sources.project.schema import APPLYING
from moorage.sources.project.sources import is_remote, is_repository_chart
from moorage.sources.urls import public_name

_GIT = re.compile(r"git::(?P<url>\w+://[^/]+/[^?]+?)(?:(?:@|//)(?P<path>[^?]*))?(?:\?(?P<query>.*))?")
_SECRET_KEY = re.compile(r"(pass(word|wd|phrase)?|token|secret|credentials?|(api|access|private|secret).?key)$", re.I)
_NAMES_A_SECRET = re.compile("existing|pull", re.IGNORECASE)
_SECRET_TEXT = re.compile(r"://[^/\s]*:[^/\s]*@|PRIVATE KEY-----")
_REFERENCE = re.compile(r"ref\+\w+://")
_OWN_LABELS = {"chart", "name", "namespace"}


def settings_of(options: Options) -> Json:
    """What these options set, as keys of a release."""
    most = APPLYING["keepRevisions"]["maximum"]
    settings = {
        "createNamespace": options.create_namespace,
        "wait": options.wait,
        "timeout": f"{options.timeout}s" if options.timeout else None,
        "onFailure": {True: "rollback", False: "continue", None: None}[options.atomic],
        "keepRevisions": None if options.history_max is None else min(options.history_max or most, most),
        "adopt": options.take_ownership,
        "skipCrds": options.skip_crds,
    }
    return {key: value for key, value in settings.items() if value is not None}


class Translation:
    """`settings` has every key but the name and `needs`, and `notes` has what they lack."""

    def __init__(self, helmfile: Helmfile, release: Release) -> None:
        state = helmfile.state
        self._helmfile, self.release = helmfile, release
        self.notes: list[str] = []
        self.name = release.name
        self.context = state.kube_context or release.kube_context or state.helm_defaults.kube_context
        self.namespace = state.namespace or release.namespace
        settings = {"namespace": self.namespace, **self._sources(), "patches": list(self._patches())}
        self.settings: Json = {key: value for key, value in settings.items() if value}
        self.settings |= {"createNamespace": True, "wait": False}  # helmfile's own defaults
        self.settings |= settings_of(state.helm_defaults) | settings_of(release)
        if self.settings.get("onFailure") == "rollback":
            self.settings["wait"] = True
        if not self._is_installed():
            self.settings["enabled"] = False
        if labels := sorted(release.labels.keys() - _OWN_LABELS):
            self.notes.append(f"labels ({', '.join(labels)}) are left out: a command takes one release's name, or none")

    def _is_installed(self) -> bool:
        if not self.release.installed:
            self.notes.append("installed: false became enabled: false, which deletes nothing; use `moorage delete`")
            return False
        return not self.release.condition or bool(
            dig(self._helmfile.state.renderedvalues, *self.release.condition.split("."))
        )

    def _sources(self) -> Json:
        release, source = self.release, self._source()
        helm = {
            "values": [*self._values("values", release.values), *self._values("secrets", release.secrets)],
            "set": list(self._assignments("set", release.set)),
            "setString": list(self._assignments("setString", release.set_string)),
            "setFile": [
                f"{_escaped(each.name)}={_escaped(self._helmfile.path(each.file))}"
                for each in (*release.set, *release.set_string)
                if each.file and each.value == ""
            ],
        }
        if not isinstance(source, str):
            return {"sources": [source], **helm}
        if any(helm.values()):
            self.notes.append(f"values and set are left out: {source} is not a chart; use images and patches")
        return {"sources": [source]}

    def _source(self) -> str | Json:
        chart, helmfile = self.release.chart, self._helmfile
        if git := _GIT.fullmatch(chart):
            ref = parse_qs(git["query"] or "").get("ref", [""])[0]
            source = {"git": self._public(git["url"]), "ref": ref, "path": git["path"]}
            return {key: value for key, value in source.items() if value}
        owner, _, name = chart.partition("/")
        repository = next((each for each in helmfile.state.repositories if each.name == owner and each.url), None)
        if is_remote(chart):
            return self._remote({"chart": self._public(chart)})
        local = helmfile.folder / (path := helmfile.path(chart))
        if repository and name and not (local / "Chart.yaml").is_file():
            return self._remote(self._in_repository(repository, name))
        if "://" in chart or is_repository_chart(chart, helmfile.folder / helmfile.base):
            self.notes.append(f"no repository of the helmfile has the chart {public_name(chart)}; give its repo")
            return self._remote({"chart": public_name(chart)})
        if not local.exists():
            self.notes.append(f"the chart {path} is not there")
        return path if local.is_dir() and not (local / "Chart.yaml").exists() else {"chart": path}

    def _in_repository(self, repository: Repository, name: str) -> Json:
        url = self._public(repository.url).rstrip("/")
        source: Json = {"chart": name, "repo": url}
        if repository.oci or url.startswith("oci://"):
            source = {"chart": f"oci://{url.removeprefix('oci://')}/{name}"}
        elif not is_remote(url):
            self.notes.append(f"the repository {url} needs a plugin of Helm's; consider a git source")
        return source | {
            "plainHttp": repository.plain_http,
            "caFile": repository.ca_file and self._helmfile.path(repository.ca_file),
        }

    def _remote(self, source: Json) -> Json:
        release, defaults = self.release, self._helmfile.state.helm_defaults
        is_devel = defaults.devel if release.devel is None else release.devel
        source["version"] = release.version or (is_devel and ">0.0.0-0")
        source["plainHttp"] = source.get("plainHttp") or release.plain_http or defaults.plain_http
        return {key: value for key, value in source.items() if value}

    def _public(self, url: str) -> str:
        if url.startswith("ssh://git@") or (public := public_name(url)) == url:
            return url
        self.notes.append(f"the login or query in the URL {public} is left out")
        return public

    def _values(self, key: str, entries: list[str | Json]) -> Iterator[str | Json]:
        for index, entry in enumerate(entries):
            if isinstance(entry, str):
                yield from self._files(key, entry)
            elif key == "secrets":
                self.notes.append(f"secrets[{index}] is decrypted, and so left out; add its SOPS file to values")
            else:
                yield self._inline(entry, (key, index))

    def _files(self, key: str, given: str) -> list[str]:
        helmfile = self._helmfile
        if "://" in given:
            if is_remote(given) and key == "values":
                return [self._public(given)]
            self.notes.append(f"{key}: {public_name(given)} is left out; save it as a file")
            return []
        path = helmfile.path(given)
        files = sorted(glob.glob(path, root_dir=helmfile.folder))  # noqa: PTH207 - it may be absolute
        if not files:
            is_optional = (self.release.missing_file_handler or helmfile.state.missing_file_handler) not in (
                "",
                "Error",
            )
            self.notes.append(f"{key}: {path} is not there" + ", and is left out" * is_optional)
            files = [] if is_optional else [path]
        for file in files:
            if ".gotmpl" in file:
                self.notes.append(f"{key}: the template {file} is left out; `helmfile build --embed-values` renders it")
            elif (local := helmfile.folder / file).is_file() and _REFERENCE.search(local.read_text("latin-1")):
                self.notes.append(f"{key}: {file} has ref+ values, which are not looked up; use a SOPS file")
        return [file for file in files if ".gotmpl" not in file]

    def _inline(self, value: Any, at: Field) -> Any:
        if isinstance(value, dict):
            names = {"value": str(value.get("name"))}  # as in a container's env
            kept = (key for key, item in value.items() if self._keeps(item, (*at, key), names.get(key) or key))
            return {key: self._inline(value[key], (*at, key)) for key in kept}
        if isinstance(value, list):
            return [self._inline(item, (*at, n)) for n, item in enumerate(value) if self._keeps(item, (*at, n))]
        return value

    def _keeps(self, value: Any, at: Field, key: str = "") -> bool:
        """Whether a value is copied. A note says if it is not, or if it should not stay in the clear."""
        if isinstance(value, dict | list | bool) or value in (None, ""):
            return True
        if _REFERENCE.search(str(value)):
            self.notes.append(f"{show_field(at)} is a ref+ value, and is left out; put it in a SOPS file")
            return False
        if (_SECRET_KEY.search(key) and not _NAMES_A_SECRET.search(key)) or _SECRET_TEXT.search(str(value)):
            self.notes.append(f"{show_field(at)} looks secret, and is copied in the clear; move it to a SOPS file")
        return True

    def _assignments(self, key: str, assignments: list[Assignment]) -> Iterator[str]:
        for each in assignments:
            value = _escaped(each.value) or (each.values and f"{{{','.join(map(_escaped, each.values))}}}")
            if value and self._keeps(value, (key, each.name), each.name):
                yield f"{_escaped(each.name)}={value}"

    def _patches(self) -> Iterator[str | Json]:
        key = "strategicMergePatches"
        for index, entry in enumerate(self.release.strategic_merge_patches):
            if isinstance(entry, str):
                yield from self._files(key, entry)
                continue
            if entry.get("kind") == "Secret":
                self.notes.append(f"{key}[{index}] patches a Secret, and is copied in the clear; use a SOPS file")
            yield {"patch": self._inline(entry, (key, index))}
        for index, entry in enumerate(self.release.json_patches):
            for each in [entry] if isinstance(entry, dict) else self._json_patch_files(entry):
                patch = (
                    {"path": self._helmfile.path(str(each["path"]))} if "path" in each else {"patch": each.get("patch")}
                )
                if dig(each, "target", "kind") == "Secret" and "patch" in patch:
                    self.notes.append(f"jsonPatches[{index}] patches a Secret, and is copied in the clear")
                yield {"target": mapping_at(each, "target"), **self._inline(patch, ("jsonPatches", index))}

    def _json_patch_files(self, given: str) -> Iterator[Json]:
        """Such a file has the target too, which a project wants in its own."""
        for file in self._files("jsonPatches", given):
            try:
                yield SettingsFile(self._helmfile.folder / file, dict, "a target and a patch").value
            except InputError as error:
                self.notes.append(f"jsonPatches: {file} is left out: {error}")


def _escaped(value: object) -> str:
    """As helmfile passes it to Helm's --set."""
    return re.sub("[{},]", r"\\\g<0>", str(value).lower() if isinstance(value, bool) else str(value))
