"""The form of `moorage.yaml`, as JSON Schema. Editors get the very schema that moorage checks a file against."""

from typing import Any

from moorage.manifest.definition import Json
from moorage.sources.project.model import PROJECT_FILE

# Far above real use: a large platform has about 50 releases.
MAX_RELEASES = 1000
MAX_CLUSTERS = 100  # in one environment

VARIABLE = {"type": "string", "pattern": r"\$\{"}


def _text(description: str = "", **more: Any) -> Json:
    return _of("string", description, **more)


def _switch(description: str) -> Json:
    return _of("boolean", description)


def _list(items: Json, description: str = "", **more: Any) -> Json:
    return _of("array", description, items=items, **more)


def _map(values: Json, description: str = "") -> Json:
    return _of("object", description, additionalProperties=values)


def _keys(properties: Json, description: str = "", **more: Any) -> Json:
    return _of("object", description, properties=properties, additionalProperties=False, **more)


def _either(*forms: Json, description: str = "") -> Json:
    return _of("", description, anyOf=list(forms))


def _duration(description: str, *others: Json) -> Json:
    return _either(_text(), _of("number", minimum=0), *others, description=description)


def _of(kind: str, description: str = "", **more: Any) -> Json:
    return {key: value for key, value in {"description": description, "type": kind}.items() if value} | more


_PATH = _text(minLength=1)
_OPTIONAL_FILE = _keys(
    {"path": _text("A values file.", minLength=1), "optional": _switch("If true, the file may be absent.")},
    "A values file that need not exist. A mapping with any other keys is values itself.",
    required=["path", "optional"],
)
_HELM = {
    "values": _list(_either(_PATH, _OPTIONAL_FILE, _map({})), "Helm values, as files or mappings; later ones win."),
    "set": _list(_text(), "Helm --set expressions, such as image.tag=1.4."),
    "setString": _list(_text(), "The same, with every value a string."),
    "setFile": _list(_text(), "Helm values read from files, as KEY=FILE."),
    "setJson": _list(_text(), "Helm values in JSON, such as ports=[80,443]."),
    "skipCrds": _switch("Leave out the charts' crds/ folders."),
    "repo": _text("A chart repository's URL; bare names are charts there."),
    "plainHttp": _switch("Reach registries without TLS."),
    "caFile": _text("The authority of repositories and registries."),
}
_KEYED = {"name": _text("Its name.", minLength=1), "key": _text("Default: values.yaml.", minLength=1)}
_TAKING = {
    "targetPath": _text("Take the key's text as this one value. It is a path as for --set, such as auth.password."),
    "optional": _switch("Go on if the object or the key is missing."),
}
_VALUES_FROM = _either(
    _keys({"secretRef": _keys(_KEYED, "A Secret.", required=["name"]), **_TAKING}, required=["secretRef"]),
    _keys({"configMapRef": _keys(_KEYED, "A ConfigMap.", required=["name"]), **_TAKING}, required=["configMapRef"]),
)
_CHART = {
    "chart": _text("A name in repo, oci://…, the URL of an archive, or a folder.", minLength=1),
    "version": _text("A version, or a range such as ~1.19."),
    **_HELM,
}
_GIT = {
    "git": _text("The repository's URL.", minLength=1),
    "ref": _text("A branch, a tag or a commit. The default is the repository's HEAD."),
    "path": _text("A file or a folder in the repository."),
    "values": _HELM["values"],
}
_OCI = {
    "oci": _text("The artifact's URL, such as oci://example.com/acme/shop.", minLength=1),
    "ref": _text("A tag, a digest, or a range such as ~1.4. The default is latest."),
    "path": _text("A file or a folder in the artifact."),
    **{key: _HELM[key] for key in ("values", "plainHttp", "caFile")},
}
_SOURCE = _either(
    _text("A file, a folder, a URL or a chart reference.", minLength=1),
    _keys(_CHART, "A chart with settings of its own.", required=["chart"]),
    _keys(_GIT, "A file or a folder in a git repository.", required=["git"]),
    _keys(_OCI, "A file or a folder in an OCI artifact.", required=["oci"]),
    _keys({"url": _text("An http or https URL.")}, "A file on the web.", required=["url"]),
)
_TARGET = {
    "group": _text("The API group."),
    "version": _text("The API version."),
    "kind": _text("The kind."),
    "name": _text("The name, or a regular expression for the whole of it."),
    "namespace": _text("The namespace, or a regular expression for the whole of it."),
    "labelSelector": _text("Such as app=web,tier!=db."),
    "annotationSelector": _text("The same, for annotations."),
}
_TARGETS = {"target": _keys(_TARGET, "The objects to patch. The default is the patch's own kind and name.")}
_CHANGE = _either(_map({}), _list(_map({})), _PATH, description="A mapping to merge, a JSON patch, or a file.")
_PATCH = _either(
    _text("A file of patches that name their own objects.", minLength=1),
    _keys({**_TARGETS, "patch": _CHANGE}, required=["patch"]),
    _keys({**_TARGETS, "path": _text("A file that holds the patch.", minLength=1)}, required=["path"]),
)
_RULE = {
    "apiVersion": _text("The kind's group and version. The rule covers every version."),
    "kind": _text("The kind."),
    "current": _text("True when the object is ready."),
    "inProgress": _text("True while it is not. This is tried first."),
    "failed": _text("True when it has failed."),
}
HEALTH_RULES = _list(
    _keys(_RULE, required=["apiVersion", "kind", "current"]), "When objects of a kind are ready, in CEL."
)

# The keys of a release, by where they go: to its Sources, to the keywords of `apply`, or to the release itself.
RENDERING = {
    **_HELM,
    "valuesFrom": _list(_VALUES_FROM, "Helm values in the release's namespace. Later ones win, and values over all."),
    "chartVersion": _text("The version of charts given by reference."),
    "environment": _text("Which inline Tanka environment to take."),
    "extStr": _map(_text(), "Jsonnet external variables, as text."),
    "extCode": _map(_text(), "Jsonnet external variables, as code."),
    "tlaStr": _map(_text(), "Jsonnet top-level arguments, as text."),
    "tlaCode": _map(_text(), "Jsonnet top-level arguments, as code."),
    "patches": _list(_PATCH, "Changes to the rendered objects. One that matches nothing is an error."),
    "images": _map(_text(minLength=1), "From an image's name to :tag, @digest or a new reference."),
}
APPLYING = {
    "platform": _text("auto, none, or a platform's name."),
    "config": _map(_map(_text()), "ConfigMap name to key to value."),
    "ignorePaths": _list(_text(), "Fields left to others, as KIND/NAME:PATH."),
    "healthRules": HEALTH_RULES,
    "createNamespace": _switch("Create the release's namespace if it is missing."),
    "timeout": _duration("For the whole release, such as 5m. Default: 10m."),
    "wait": _switch("If false, wait only for prerequisites. Default: true."),
    "failAfter": _duration("Give up on a crash loop or an image pull. Default: 2m; off: never.", _of("boolean")),
    "stableFor": _duration("Changed workloads must stay ready this long."),
    "onFailure": _text("What a failure does. Default: continue.", enum=["continue", "abort", "rollback"]),
    "prune": _switch("Delete what the sources dropped. Default: true."),
    "pruneVolumes": _switch("Let a prune or a delete remove claims and volumes."),
    "adopt": _switch("Take over objects that exist already."),
    "allowEmpty": _switch("Accept sources with no objects."),
    "allowReplace": _switch("Delete and create an object to change an immutable field."),
    "rollOnConfig": _switch("Restart workloads whose ConfigMap or Secret changes."),
    "grantPrivilege": _switch("Let the platform grant privileges that it needs."),
    "keepRevisions": _of("integer", "How many revisions to keep. Default: 10.", minimum=1, maximum=100),
}
_SETTINGS = {
    "releaseName": _text("The name on the cluster, and a chart's .Release.Name. Default: name.", minLength=1),
    "labels": _map(_text(), "For selecting releases with -L. The release's objects do not get them."),
    "namespace": _text("Holds the release, and fills in missing namespaces."),
    "sources": _list(_SOURCE, "Files, folders, URLs, charts, git repositories and OCI artifacts."),
    "needs": _list(_text(), "Releases that must be ready before this one starts."),
    "enabled": _switch("If false, commands pass over the release. Default: true."),
    "substitute": _switch("Fill in the project's variables in manifests and values files too, as Flux does."),
    **RENDERING,
    **APPLYING,
}
_NAME = {"name": _text("The release's name in commands and in needs. It is unique in the file.")}
_ID = {"project": _text("Tells this project's releases from others'. Default: its repository and path.", minLength=1)}
REPOSITORIES = {
    "argocd": _text("Argo CD's Applications or ApplicationSets, each of which becomes a release.", minLength=1),
    "flux": _text("The folder of a Flux cluster, whose Kustomizations and HelmReleases become releases.", minLength=1),
}
_ANCHORS = {"^x-": {"description": "Ignored: a place for YAML anchors."}}
_VARS = _map({}, "Values for ${name} in this file's strings, and in the files of releases with substitute.")
CONTEXTS = _list(
    _either(_text(minLength=1), _list(_text(minLength=1), minItems=1)),
    "The kubeconfig's contexts, one stage after another. Those in an inner list go at once.",
    minItems=1,
)
SETTINGS = _keys(_NAME | _SETTINGS)


def _or_variable(schema: Json) -> Json:
    """The schema with a variable allowed in the place of any value."""
    form = {key: value for key, value in schema.items() if key != "description"}
    for key in "items", "additionalProperties":
        if form.get(key):
            form[key] = _or_variable(form[key])
    if "properties" in form:
        form["properties"] = {key: _or_variable(each) for key, each in form["properties"].items()}
    forms = [_or_variable(each) for each in form.get("anyOf", ())] or [form]
    forms = [inner for each in forms for inner in each.get("anyOf", [each]) if inner != VARIABLE]
    if not any(each.get("type") == "string" and "enum" not in each for each in forms):
        forms.insert(0, VARIABLE)
    description = schema.get("description", "")
    return _either(*forms, description=description) if forms[1:] else _of("", description, **forms[0])


def _single(settings: Json) -> Json:
    description = "One release. Paths are relative to this file."
    return _keys(_ID | _NAME | settings, description, patternProperties=_ANCHORS, required=["sources"])


def _project(settings: Json) -> Json:
    environment = {
        "contexts": _or_variable(CONTEXTS),
        **REPOSITORIES,
        "vars": _VARS,
        "defaults": _keys(settings, "Laid over the project's defaults."),
        "releases": _map(_keys(settings), "Laid over the release of that name. Lists add, and mappings merge."),
    }
    release = _keys(_NAME | settings, required=["name"])
    keys = {
        **_ID,
        "releases": _list(release, "In any order.", minItems=1, maxItems=MAX_RELEASES),
        **REPOSITORIES,
        "defaults": _keys(settings, "What every release starts from."),
        "vars": _VARS,
        "environments": _map(_keys(environment), "By name, as chosen with -e."),
    }
    description = "Many releases. Paths are relative to this file."
    return _keys(keys, description, patternProperties=_ANCHORS)


_OPEN_SETTINGS = {key: _or_variable(each) for key, each in _SETTINGS.items()}
SINGLE = _single(_SETTINGS)
PROJECT = _project(_OPEN_SETTINGS)


def json_schema() -> Json:
    """Both forms, with each key of a release defined once."""
    shared = {key: {"$ref": f"#/$defs/{key}"} for key in _SETTINGS}
    needed = "releases", *REPOSITORIES, "environments"
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": PROJECT_FILE,
        "anyOf": [_project(shared) | {"anyOf": [{"required": [key]} for key in needed]}, _single(shared)],
        "$defs": _OPEN_SETTINGS,
    }
