"""Argo CD repositories for the tests: a written one, and seeded ones."""

import json
import subprocess
from random import Random

import yaml

from tests.builders import config_map, crd, inside, service, thing, workload

HERE = "https://kubernetes.default.svc"
WAVE = "argocd.argoproj.io/sync-wave"
CHART = {
    "Chart.yaml": "apiVersion: v2\nname: web\nversion: 1.0.0\n",
    "values.yaml": "a: chart\nb: {x: chart, z: chart}\n",
    "large.yaml": "a: large\n",
    "crds/widget.yaml": [crd("example.com")],
    "templates/test.yaml": "{apiVersion: v1, kind: Pod, metadata: {name: test, annotations: {helm.sh/hook: test}}}",
    "templates/all.yaml": """
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  values: {{ toJson .Values | quote }}
  release: {{ .Release.Namespace }} {{ .Release.IsInstall }} {{ .Chart.Version }}
  cluster: {{ .Capabilities.APIVersions.Has "other.example.com/v1" }} {{ eq .Capabilities.KubeVersion.Minor "20" }}
""",
}
KUSTOMIZATION = {
    "resources": ["../base"],
    "namePrefix": "own-",
    "images": [{"name": "app", "newName": "registry.example.com/app", "newTag": "own"}],
    "replicas": [{"name": "api", "count": 2}],
    "commonAnnotations": {"team": "own"},
    "labels": [{"pairs": {"tier": "own"}}],
}
JSONNET = """
function(name='jsonnet', size=1) [
  {apiVersion: 'v1', kind: 'ConfigMap', metadata: {name: name},
   data: {size: std.toString(size + 1), from: import 'which.libsonnet', app: std.extVar('app')}},
]
"""


def under(folder, files):
    return {f"{folder}/{path}": content for path, content in files.items()}


def write(folder, files):
    """A list stands for a stream of documents, unless the file is JSON."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".json") and not isinstance(content, str):
            path.write_text(json.dumps(content))
        else:
            documents = content if isinstance(content, list) else [content]
            path.write_text(content if isinstance(content, str) else yaml.safe_dump_all(documents))


def git(folder, *words):
    identity = "-c", "user.name=test", "-c", "user.email=test@example.com"
    subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True)


def commit(folder, url, files):
    """Makes the folder a checkout of the URL."""
    write(folder, files)
    git(folder, "init", "--initial-branch=main")
    git(folder, "remote", "add", "origin", url)
    git(folder, "add", "--all")
    git(folder, "commit", "--message=first")


def spec(namespace="shop", **fields):
    return {"project": "default", "destination": {"server": HERE, "namespace": namespace}, **fields}


def application(name, /, namespace="shop", annotations=None, **fields):
    body = spec(namespace, **fields)
    return thing("argoproj.io/v1alpha1", "Application", name, namespace="argocd", annotations=annotations, spec=body)


def application_set(name, generators, template, **fields):
    body = {"generators": generators, "template": template, **fields}
    return thing("argoproj.io/v1alpha1", "ApplicationSet", name, namespace="argocd", spec=body)


def cluster_secret(name, server, **labels):
    labels["argocd.argoproj.io/secret-type"] = "cluster"
    metadata = {"namespace": "argocd", "labels": labels, "annotations": {"zone": f"{name}-zone"}}
    return thing(
        "v1", "Secret", name.lower().replace("_", "-"), **metadata, stringData={"name": name, "server": server}
    )


CLUSTERS = [cluster_secret("Prod_EU", "https://127.0.0.1:1", env="prod"), cluster_secret("local", HERE, env="test")]


def contents(charts):
    """What the Applications point to. `charts` is the URL of a chart repository that has CHART."""
    role = thing("rbac.authorization.k8s.io/v1", "ClusterRole", "reader", namespace="stray")
    inflated = {"name": "web", "repo": charts, "version": "1.0.0", "releaseName": "inflated", "includeCRDs": True}
    return {
        **under("chart", CHART),
        **under("overridden", CHART),
        "overridden/.argocd-source.yaml": {"path": "plain", "helm": {"parameters": [{"name": "a", "value": "all"}]}},
        "overridden/.argocd-source-overridden.yaml": {"helm": {"releaseName": "renamed", "values": None}},
        "values/a.yaml": {"a": "a", "b": {"x": "a"}},
        "values/z.yaml": {"a": "z", "b": {"z": None}, "mode": 420},
        "values/more/c.yaml": "a: c\nb: {w: 010, v: 1e3, u: 12345678901}\n",
        "values/script.txt": "{a,b}\\\n=$HOME,\n",
        "base/kustomization.yaml": {"resources": ["all.yaml"]},
        "base/all.yaml": [workload("api"), service("api"), workload("side", pods={"image": "example.com:5000/side:1"})],
        "overlay/kustomization.yaml": KUSTOMIZATION,
        "extra/kustomization.yaml": {"kind": "Component", "configMapGenerator": [{"name": "x", "literals": ["a=b"]}]},
        "inflated/kustomization.yaml": {
            "namespace": "charts",
            "resources": [f"{charts}/remote.yaml"],
            "helmCharts": [
                inflated | {"valuesFile": "own.yaml", "valuesInline": {"b": {"x": "http://x", "path": "/"}}}
            ],
        },
        "inflated/own.yaml": {"a": "file", "b": {"x": "file"}},
        "plain/a.yaml": [
            config_map("twice", v="1"),
            inside("other", config_map("elsewhere")),
            role,
            crd("example.com"),
        ],
        "plain/b.yml": [config_map("twice", v="2"), thing("example.com/v1", "Excluded", "x")],
        "plain/c.json": config_map("json"),
        "plain/.hidden.yaml": {"apiVersion": "v1", "kind": "List", "items": [config_map("hidden")]},
        "plain/values.yaml": "replicas: 2\n",
        "plain/broken.yaml": "{{ not: [yaml\n",
        "plain/empty.yaml": "# nothing\n---\n",
        "plain/skipped.yaml": "# +argocd:skip-file-rendering\n" + yaml.safe_dump(config_map("skipped")),
        "plain/upper.YAML": config_map("upper"),
        "plain/deep/a.yaml": config_map("deep"),
        "plain/deep/er/draft.yaml": config_map("draft"),
        "jsonnet/main.jsonnet": JSONNET,
        "lib/one/which.libsonnet": "'one'",
        "lib/two/which.libsonnet": "'two'",
        "teams/Red_Team/team.json": {"key": "red", "owner": {"name": "Ann"}, "size": 12345678, "tags": ["a", True]},
        "teams/eu/blue/team.json": [{"key": "blue", "owner": {"name": "Bo"}}, {"key": "green", "size": 0.5}],
        "teams/.hidden/note.txt": "no team",
    }


def written(url, charts):
    """One Application for each rule that chance would rarely meet."""

    def here(path, **fields):
        return {"repoURL": url, "targetRevision": "main", "path": path, **fields}

    remote = {"repoURL": charts, "chart": "web", "targetRevision": "1.*"}
    variables = [
        {"name": "a", "value": "$ARGOCD_APP_NAME ${ARGOCD_APP_REVISION_SHORT} $$x $HOME,$ARGOCD_APP_SOURCE_PATH"}
    ]
    jsonnet = {
        "libs": ["lib/one", "lib/two"],
        "extVars": [{"name": "app", "value": "$ARGOCD_APP_NAME"}],
        "tlas": [{"name": "size", "value": "1 + 1", "code": True}],
    }
    helm = {"valueFiles": ["large.yaml", "$values/values/z.yaml"], "parameters": variables}
    helm["fileParameters"] = [{"name": "script", "path": "$values/values/script.txt"}]
    files = {"repoURL": url, "revision": "main", "files": [{"path": "teams/{{ .region }}/*.json"}]}
    generators = [{"list": {"elements": [{"region": "eu"}, {"region": "us"}]}}, {"git": files}]
    source = here("chart", helm={"valuesObject": {"{{ .key }}": ["{{ .owner.name | default .region | upper }}", 1]}})
    template = {"metadata": {"name": "{{ .region }}-{{ .key }}"}, "spec": spec("{{ .key }}", source=source)}
    apps = [
        application_set("fleet", [{"matrix": {"generators": generators}}], template, goTemplate=True),
        application("plain", source=here("plain")),
        application("jsonnet", source=here("jsonnet", directory={"jsonnet": jsonnet})),
        application("overridden", source=here("overridden", helm={"values": "b: inline"})),
        application("globs", source=here("chart", helm={"valueFiles": ["/values/**/*.yaml", "../values/a.yaml"]})),
        application("several", sources=[remote | {"helm": helm}, {"repoURL": url, "ref": "values"}, here("base")]),
        application("inflated", source=here("inflated", kustomize={"nameSuffix": "-eu"})),
        application("empty-block", source=here("overlay", directory={"recurse": False})),
        inside("team", application("tenant", source=here("chart", helm={"parameters": variables}))),
        application("mistyped", source=here("plane")),
        application("escaping", source=here("chart", helm={"valueFiles": ["../../outside.yaml"]})),
    ]
    return _with_root(url, apps) | contents(charts)


def generated(url, charts, seed):
    random = Random(seed)
    apps = [application(f"app-{seed}-{n}", source=_source(random, url, charts)) for n in range(6)]
    return _with_root(url, apps) | contents(charts)


def generated_sets(url, seed):
    random = Random(seed)
    return [_set(random, url, f"set-{n}") for n in range(12)]


def _with_root(url, children):
    root = application("root", "argocd", source={"repoURL": url, "path": "apps"})
    return {"root.yaml": root} | {f"apps/{each['metadata']['name']}.yaml": each for each in children}


def _some(random, **choices):
    """About half of these keys, each with one of its choices."""
    return {key: random.choice(values) for key, values in choices.items() if random.random() < 0.5}


def _source(random, url, charts):
    here = {"repoURL": url, "targetRevision": random.choice(["HEAD", "main"])}
    texts = ["text", "1", "true", "null", "a,b", r"a\,b", "{a,b}", "x=y", "", "$ARGOCD_APP_NAMESPACE", "$$1", "é"]
    parameters = [
        {"name": random.choice(["a", "b.x", "c[0]", r"d\.e"]), "value": random.choice(texts), "forceString": n == 1}
        for n in range(3)
    ]
    helm = _some(
        random,
        releaseName=["front"],
        namespace=["other"],
        valueFiles=[["large.yaml"], ["missing.yaml", "large.yaml"], ["l*.yaml", "values.yaml"], ["/values/*.yaml"]],
        ignoreMissingValueFiles=[True],
        values=["a: string\nb: {y: yes}", "# nothing"],
        valuesObject=[{"b": {"x": [1, {"y": 1.5}]}}, {"a": "$ARGOCD_APP_NAME"}],
        parameters=[parameters],
        kubeVersion=["1.20.0"],
        apiVersions=[["other.example.com/v1"]],
        skipCrds=[True],
        skipTests=[True],
    )
    images = ["app:2", "app=other", "app=*:3", "app=other:*", "example.com:5000/side:$ARGOCD_APP_NAME", "app@sha256:ab"]
    patch = {"target": {"kind": "Service"}, "patch": '[{"op": "add", "path": "/spec/type", "value": "NodePort"}]'}
    kustomize = _some(
        random,
        namePrefix=["eu-"],
        nameSuffix=["-2"],
        namespace=["other"],
        images=[random.sample(images, 2)],
        replicas=[[{"name": "api", "count": 3}], [{"name": "side", "count": "0"}]],
        commonLabels=[{"tier": "$ARGOCD_APP_NAME"}, {"a": "1", "b": "c"}],
        forceCommonLabels=[True],
        commonAnnotations=[{"team": "new"}, {"at": "$ARGOCD_APP_NAME:x", "quoted": '"text"'}],
        forceCommonAnnotations=[True],
        commonAnnotationsEnvsubst=[True],
        patches=[[patch]],
        components=[["../extra"], ["../extra", "../absent"]],
        ignoreMissingComponents=[True],
    )
    kustomize |= random.choice([{}, {"labelWithoutSelector": True, **_some(random, labelIncludeTemplates=[True])}])
    globs = ["*.yaml", "{a.yaml,deep/*}", "*draft*", "deep/**", "[ab].y*l", "?.json", "[!a]*"]
    directory = _some(random, recurse=[True], include=globs, exclude=globs)
    return random.choice(
        [
            here | {"path": "chart", "helm": helm},
            {"repoURL": charts, "chart": "web", "targetRevision": random.choice(["1.0.0", "*"]), "helm": helm},
            here | {"path": random.choice(["base", "overlay", "./overlay/"]), "kustomize": kustomize},
            here | {"path": "overlay", "kustomize": kustomize},
            here | {"path": "plain", "directory": directory},
        ]
    )


_GO = [
    "{{ .key }}",
    "{{ .absent }}",
    "{{ .size | default 7 }}",
    "{{ .owner.name }}",
    '{{ dig "owner" "name" "nobody" . | upper }}',
    "{{ .values.own }}",
    "{{ with .path }}{{ .basename | normalize }} {{ index .segments 0 }}{{ end }}",
    '{{ with .metadata }}{{ index .labels "absent" }}{{ .annotations.zone }}{{ end }}',
    '{{ cat "Feat/A_very..long" "branch name" | slugify 14 }} {{ slugify 6 false "Feat/A_b" }}',
    "{{- range $key, $_ := . }} {{ $key }}{{ end -}}",
    "{{ toJson . }}",
    "{{ toYaml . }}",
]
_FLAT = ["{{key}}", "{{ absent }}", "{{size}} {{tags.1}}", "{{owner.name}}", "{{values.own}}", "{{path[1]}} {{path}}"]
_FLAT += ["{{path.basenameNormalized}} {{path.filename}}", "{{p.path.basename}}", "{{metadata.labels.env}} {{server}}"]


def _generator(random, url, is_go, depth):
    git_source = {"repoURL": url, "revision": "HEAD", **_some(random, pathParamPrefix=["p"])}
    values = _some(random, values=[{"own": "{{ .name }}!" if is_go else "{{name}}{{path}}!"}])
    patterns = [
        {"path": "teams/*"},
        {"path": "teams/*/*"},
        {"path": "teams/e?", "exclude": True},
        {"path": "lib/[^o]*"},
    ]
    files = [{"path": "teams/*.json"}, {"path": "teams/**/team.json"}, {"path": "teams/eu/*", "exclude": True}]
    selectors = [{"matchLabels": {"env": "prod"}}, {"matchExpressions": [{"key": "env", "operator": "Exists"}]}]
    elements = [
        {"key": "red", "size": "3"},
        {"key": "blue", "values": {"own": "list"}},
        {"key": "grey", "name": "local"},
    ]
    choices = [
        {"list": {"elements": random.sample(elements, 2), **_some(random, elementsYaml=["- {key: yaml, size: 2}"])}},
        {"git": git_source | values | {"directories": random.sample(patterns, 2)}},
        {"git": git_source | values | {"files": random.sample(files, 2)}},
        {"clusters": values | _some(random, selector=selectors)},
    ]
    if depth < 2:
        pairs = [[_generator(random, url, is_go, depth + 1) for _ in range(2)] for _ in range(2)]
        choices += [{"matrix": {"generators": pairs[0]}}, {"merge": {"generators": pairs[1], "mergeKeys": ["key"]}}]
    chosen = random.choice(choices)
    if random.random() < 0.2:
        operator = random.choice(["In", "NotIn"])
        chosen["selector"] = {"matchExpressions": [{"key": "key", "operator": operator, "values": ["red", "green"]}]}
    return chosen


def _set(random, url, name):
    is_go = random.random() < 0.6
    texts = _GO if is_go else _FLAT
    unique = "{{ toJson . | sha256sum | trunc 8 }}" if is_go else "{{key}}-{{nameNormalized}}-{{path}}-{{p.path}}"
    notes = {f"note-{n}": text for n, text in enumerate(random.sample(texts, 4))}
    source = {"repoURL": url, "path": "plain/deep"}
    template = {"metadata": {"name": f"{name}-{unique}", "annotations": notes}, "spec": spec(source=source)}
    generator = _generator(random, url, is_go, 0)
    if random.random() < 0.3:
        own = {
            "metadata": {"annotations": {"note-0": "own"}},
            "spec": spec("own") | {"destination": {"namespace": "own"}},
        }
        next(iter(generator.values()))["template"] = own
    patch = f"metadata: {{finalizers: [x.io/y], labels: {{a: '{texts[0]}'}}}}\nspec: {{project: other, info: []}}"
    fields = _some(
        random,
        goTemplateOptions=[["missingkey=zero"], ["missingkey=invalid"], ["missingkey=error"]],
        templatePatch=[
            patch,
            "spec:\n  source:\n    directory: {recurse: true}\nmetadata: {annotations: {note-1: null}}",
        ],
        syncPolicy=[{"preserveResourcesOnDeletion": True}],
    )
    return application_set(name, [generator], template, goTemplate=is_go, **fields)
