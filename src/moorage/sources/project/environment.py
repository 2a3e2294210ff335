"""A project's releases and stages in one environment."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from moorage.errors import InputError, did_you_mean, first_few
from moorage.manifest.definition import Json
from moorage.manifest.names import DNS_LABEL, NameRule
from moorage.manifest.paths import Field
from moorage.sources.project.file import SettingsFile
from moorage.sources.project.model import ProjectRelease, refuse_same_identity
from moorage.sources.project.options import merged as merged_options
from moorage.sources.project.release import RELEASE_NAME, Layer, items, options_of, release_of, written
from moorage.sources.project.schema import CONTEXTS, MAX_CLUSTERS, REPOSITORIES, SETTINGS
from moorage.sources.project.variables import Variables

ReadRepository = Callable[[str, Path, str], Sequence[ProjectRelease]]  # takes the file's key, its path and a context


def nearest(name: str, known: list[str]) -> str:
    """The end of a message about a name that is not among the known ones."""
    return did_you_mean(name, known) or f"; it has {first_few(known, 10) or 'none'}"


class Environment:
    """Fills in the releases of the file's checked value for one environment, or for none if the name is ""."""

    def __init__(self, file: SettingsFile, project: Json, name: str, read: ReadRepository | None = None) -> None:
        self._file, self._name, self._read = file, name, read
        self._project: Json = {"releases": [], **project}
        self._own: Json = project.get("environments", {}).get(name, {})
        self._at: Field = ("environments", name)
        self._everywhere: list[ProjectRelease] | None = None  # the releases, once they are known not to use ${context}

    def stages(self) -> list[dict[str, Field]]:
        """Returns each stage's contexts with their places in the file, or no stage if the environment names none."""
        file, at = self._file, (*self._at, "contexts")
        if "contexts" not in self._own:
            if self._name and "contexts" in (file.value["environments"][self._name] or ()):
                raise file.wrong(at, "it is empty")  # whatever the current context is would be written to
            return []
        given = Variables(file, self._project, self._name, None).filled(self._own["contexts"], at)
        stages: list[dict[str, Field]] = []
        seen = set()
        for index, stage in enumerate(file.checked(given, CONTEXTS, at)):
            stages.append({})
            for turn, context in enumerate([stage] if isinstance(stage, str) else stage):
                if context in seen:
                    raise file.error((*at, index, turn), f"{self._name} names the context {context!r} twice")
                seen.add(context)
                stages[-1][context] = (*at, index, turn)
        if len(seen) > MAX_CLUSTERS:
            raise file.wrong(at, f"{len(seen):,} are more than the limit of {MAX_CLUSTERS}")
        return stages

    def releases(self, context: str, current: Callable[[], str]) -> list[ProjectRelease]:
        """Returns the releases on one context. If the context is "", `current` gives the value of ${context}."""
        if (releases := self._everywhere) is None:
            variables = Variables(self._file, self._project, self._name, partial(str, context) if context else current)
            releases = self._releases(variables, context)
            if not (variables.used_context or self._repositories()):  # a repository may take inputs from its cluster
                self._everywhere = releases
        return [replace(each, context=context) for each in releases]

    def part(self, context: str, names: Collection[str], current: Callable[[], str]) -> list[ProjectRelease]:
        """Returns only the named releases on one context, with what they need among themselves."""
        variables = Variables(self._file, self._project, self._name, partial(str, context) if context else current)
        return [replace(each, context=context) for each in self._releases(variables, context, names)]

    def selects_alike(self) -> bool:
        """Whether a selection means the same releases on every context."""
        variables, overrides = Variables(self._file, self._project, self._name, None), self._own.get("releases", {})
        defaults = self._project.get("defaults", {}), self._own.get("defaults", {})
        layers = *defaults, *self._project["releases"], *overrides.values()
        deciding = [each[key] for each in layers for key in ("name", "labels", "enabled", "needs") if key in each]
        try:
            variables.filled([*overrides, *deciding], ())
        except InputError:  # these variables have no context
            return False
        return not self._repositories()

    def _repositories(self) -> dict[str, tuple[str, Field]]:
        """The path under each of the keys argocd and flux, and its place. The environment's replaces the project's."""
        owners: list[tuple[Json, Field]] = [(self._project, ()), (self._own, self._at)]
        return {key: (owner[key], (*at, key)) for owner, at in owners for key in REPOSITORIES if key in owner}

    def _from_repositories(self, variables: Variables, context: str) -> list[tuple[ProjectRelease, Field]]:
        found = []
        for key, (given, at) in self._repositories().items():
            path = self._file.path.parent / variables.text(given, at)
            with self._file.blaming(at):
                if not self._read:
                    raise InputError("a repository cannot be read here; run moorage on the command line")
                found += [(each, at) for each in self._read(key, path, context)]
        return found

    def _releases(
        self, variables: Variables, context: str, only: Collection[str] | None = None
    ) -> list[ProjectRelease]:
        places = self._names(variables)
        overrides = self._overrides(variables, list(places))
        translated = self._from_repositories(variables, context)
        defaults = [
            Layer(("defaults",), self._project.get("defaults", {})),
            Layer((*self._at, "defaults"), self._own.get("defaults", {})),
        ]
        releases: dict[str, ProjectRelease] = {}
        needs: dict[str, dict[str, Field]] = {}
        for (name, at), given in zip(places.items(), self._project["releases"], strict=True):
            if only is not None and name not in only:
                continue
            layers = self._filled([*defaults, Layer(at, given), *overrides.get(name, ())], variables)
            releases[name] = self._release(name, layers, at, variables)
            # What all releases need by default cannot need itself.
            needs[name] = {need: place for need, place in items(layers[:2], "needs") if need != name}
            needs[name] |= dict(items(layers[2:], "needs"))
        options = options_of(self._file, self._filled(defaults, variables)) if translated else {}
        for each, at in translated:
            if other := releases.get(each.name):
                raise self._file.error(at, f"release {each.name} is at {each.origin} and at {other.origin}; rename one")
            releases[each.name] = replace(each, options=merged_options(each.options, options))
            needs[each.name] = dict.fromkeys(each.needs, at)
        if only is not None:
            needs = {name: {need: at for need, at in each.items() if need in only} for name, each in needs.items()}
        refuse_same_identity(releases.values())
        order = self._order(releases, needs)
        return [replace(release, needs=order[name]) for name, release in releases.items()]

    def _names(self, variables: Variables) -> dict[str, Field]:
        places: dict[str, Field] = {}
        for index, given in enumerate(self._project["releases"]):
            at = ("releases", index)
            name = variables.text(given["name"], (*at, "name"))
            self._check_name(name, "release", RELEASE_NAME, (*at, "name"))
            if places.setdefault(name, at) != at:
                raise self._file.error(at, f"release {name} is also at {self._file.origin(places[name])}; rename one")
        return places

    def _check_name(self, name: str, what: str, rule: NameRule, at: Field) -> None:
        if not rule.allows(name):
            raise self._file.error(at, f"{name!r} cannot name a {what}: {rule}")

    def _overrides(self, variables: Variables, names: list[str]) -> dict[str, list[Layer]]:
        """Returns this environment's overrides by release, and checks the others' unless variables decide the names."""
        overrides: dict[str, list[Layer]] = {}
        is_fixed = names == [each["name"] for each in self._project["releases"]]
        known = set(names)
        for env, environment in self._project.get("environments", {}).items():
            for key, settings in environment.get("releases", {}).items():
                at, name = ("environments", env, "releases", key), key
                if env == self._name:
                    name = variables.text(key, at)
                    overrides.setdefault(name, []).append(Layer(at, settings))
                if name not in known and (env == self._name or (is_fixed and "${" not in key)):
                    raise self._file.error(at, f"the project has no release {name!r}{nearest(name, names)}")
        return overrides

    def _filled(self, layers: list[Layer], variables: Variables) -> list[Layer]:
        """Fills in the layers' variables. One may be missing in a value that is replaced, or in a disabled release."""
        filled = [Layer(layer.at, {}) for layer in layers]
        merged: Json = {}
        for key in dict.fromkeys(chain(["enabled"], *(layer.settings for layer in layers))):
            for (at, settings), result in zip(reversed(layers), reversed(filled), strict=True):
                if key not in settings or not isinstance(merged.get(key, []), list | dict):
                    continue
                try:
                    value = variables.filled(settings[key], (*at, key))
                except InputError:
                    if merged.get("enabled", True):
                        raise
                    continue
                result.settings.update(checked := self._file.checked({key: value}, SETTINGS, at))
                merged |= checked
        return filled

    def _release(self, name: str, layers: list[Layer], at: Field, variables: Variables) -> ProjectRelease:
        release = replace(release_of(self._file, layers, at, variables, self._name), name=name)
        for namespace, place in written(layers, "namespace"):
            self._check_name(namespace, "namespace", DNS_LABEL, place)
        for source, place in items(layers, "sources"):
            if source == "-":
                raise self._file.wrong(place, "a project's releases cannot share standard input")
        if release.enabled and not release.sources.paths:
            may_get_some = "environments" in self._project and not self._name
            advice = "; if an environment adds them, give -e" if may_get_some else ""
            raise self._file.error(at, f"release {name} has no sources{advice}")
        return release

    def _order(
        self, releases: dict[str, ProjectRelease], needs: dict[str, dict[str, Field]]
    ) -> dict[str, tuple[str, ...]]:
        """Returns the enabled releases that each release needs, and refuses an unknown one or a cycle."""
        for name, needed in needs.items():
            for need, at in needed.items():
                if need not in releases:
                    hint = nearest(need, [each for each in releases if each != name] or [name])
                    raise self._file.error(at, f"{name} needs {need!r}, but the project has no such release{hint}")
        order = {name: tuple(need for need in needed if releases[need].enabled) for name, needed in needs.items()}
        try:
            TopologicalSorter(order).prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
            raise self._file.error(needs[cycle[0]][cycle[1]], f"needs form a cycle: {' → '.join(cycle)}") from None
        return order
