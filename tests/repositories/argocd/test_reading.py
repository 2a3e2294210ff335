"""An Argo CD repository's order, options and inputs, and the parts of it that cannot be read."""

from pathlib import Path

import pytest

import moorage
from moorage.sources.repositories.argocd import generators
from tests.builders import config_map, inside, thing, workload
from tests.repositories.argocd.oracle import settings_map
from tests.repositories.argocd.repositories import (
    CHART,
    CLUSTERS,
    WAVE,
    application,
    application_set,
    commit,
    git,
    spec,
    under,
    write,
)

URL = "http://127.0.0.1:1/acme/platform.git"
EXAMPLE = Path(__file__).parents[3] / "examples/argocd"
ONE = {"list": {"elements": [{"key": "a"}]}}


def here(path="web", **fields):
    return {"repoURL": URL, "path": path, **fields}


def fleet(*generators_, name="{{key}}", labels=None, **fields):
    template = {"metadata": {"name": name, "labels": labels}, "spec": spec(source=here())}
    return application_set("fleet", list(generators_), template, **fields)


@pytest.fixture
def read(tmp_path):
    """Reads a checkout whose root holds these objects, and gives the project and its releases by name."""
    commit(tmp_path, URL, {"web/a.yaml": [workload("web"), config_map("web")]})

    def read(*roots, files=None, **options):
        write(tmp_path, {"root.yaml": list(roots), **(files or {})})
        project = moorage.read_project(argocd=tmp_path / "root.yaml", **options)
        return project, {each.name: each for each in project.releases}

    return read


def names(project, release):
    return {(each["kind"], each["metadata"]["name"]) for each in moorage.render(project.select(release))}


def test_the_example(tools):
    mirrors = {"https://git.example.com/acme/platform.git": EXAMPLE}
    objects = moorage.render(moorage.read_project(argocd=EXAMPLE / "root.yaml", mirrors=mirrors))
    shops = {each["metadata"]["name"]: each["spec"] for each in objects if each["kind"] == "Deployment"}
    assert {name: each["replicas"] for name, each in shops.items()} == {"shop-eu": 2, "shop-us": 1}
    assert [each["value"] for each in shops["shop-us"]["template"]["spec"]["containers"][0]["env"]] == ["US", "USD"]


def test_an_application_needs_those_of_the_nearest_earlier_wave(read):
    waves = {"first": "-1", "a": "", "b": "0", "last": "5"}
    _, releases = read(*(application(name, annotations={WAVE: wave}, source=here()) for name, wave in waves.items()))
    needs = {name: set(each.needs) for name, each in releases.items()}
    assert needs == {"first": set(), "a": {"first"}, "b": {"first"}, "last": {"a", "b"}}


def test_the_steps_of_a_rolling_sync_are_needs(read):
    steps = [{"matchExpressions": [{"key": "env", "operator": "In", "values": [env]}]} for env in ("test", "prod")]
    rows = {"list": {"elements": [{"key": "prod"}, {"key": "test"}]}}
    strategy = {"type": "RollingSync", "rollingSync": {"steps": steps}}
    _, releases = read(fleet(rows, labels={"env": "{{key}}"}, strategy=strategy))
    assert (releases["test"].needs, releases["prod"].needs) == ((), ("test",))


@pytest.mark.parametrize(
    ("policy", "options"),
    [
        (None, {"prune": False}),
        ({"automated": {"prune": True, "allowEmpty": True}}, {"prune": True, "allow_empty": True}),
        ({"automated": {"prune": True}, "syncOptions": ["Prune=confirm"]}, {"prune": False}),
        ({"automated": {"prune": True, "enabled": False}}, {"prune": False}),
        ({"syncOptions": ["CreateNamespace=true"]}, {"prune": False, "create_namespace": True}),
    ],
)
def test_the_sync_policy_becomes_options(read, policy, options):
    assert read(application("web", source=here(), syncPolicy=policy))[1]["web"].options == options


def test_ignored_differences_become_paths_of_the_objects_that_they_match(read):
    jq = ['.spec.template.spec.containers[] | select(.name == "main") | .image', '.metadata.labels."a.b/c"', ".a | f"]
    rules = [
        {"group": "apps", "kind": "Deploy*", "jsonPointers": ["/spec/replicas"], "jqPathExpressions": jq},
        {"kind": "Deployment", "jsonPointers": ["/wrong/group"]},
        {"kind": "ConfigMap", "name": "other", "jsonPointers": ["/wrong/name"]},
    ]
    settings = settings_map({"resource.customizations.ignoreDifferences.ConfigMap": "jsonPointers: [/data/0, /a~1b/1]"})
    _, releases = read(application("web", source=here(), ignoreDifferences=rules), settings)
    assert releases["web"].options["ignore_paths"] == [
        "Deployment/web:spec.replicas",
        "Deployment/web:spec.template.spec.containers[name=main].image",
        'Deployment/web:metadata.labels["a.b/c"]',
        "ConfigMap/web:data.0",
        "ConfigMap/web:a/b[1]",
    ]
    assert ["'.a | f'" in each for each in releases["web"].sources.translated.warnings] == [True]


def test_settings_count_wherever_the_repository_defines_them(read):
    data = {
        "application.resourceTrackingMethod": "label",
        "resource.exclusions": "- {apiGroups: ['app*'], kinds: ['*']}",
    }
    apps = application("web", source=here()), application("argo", "argocd", source=here("argo"))
    project, _ = read(*apps, files={"argo/cm.yaml": settings_map(data)})
    [only] = moorage.render(project.select("web"))
    assert only["metadata"] == {"name": "web", "namespace": "shop", "labels": {"app.kubernetes.io/instance": "web"}}


def test_a_managed_namespace_is_among_the_objects(read):
    policy = {"syncOptions": ["CreateNamespace=true"], "managedNamespaceMetadata": {"labels": {"team": "a"}}}
    project, _ = read(application("web", source=here(), syncPolicy=policy))
    assert [each["metadata"]["labels"] for each in moorage.render(project) if each["kind"] == "Namespace"] == [
        {"team": "a"}
    ]


def test_destinations_are_named_by_the_cluster_secrets(read, tmp_path):
    places = {"a": {"name": "local"}, "b": {"server": "https://127.0.0.1:1/"}, "c": {"name": "unknown"}}
    apps = (application(name, source=here(), destination=place) for name, place in places.items())
    _, releases = read(*apps, files={"given.yaml": CLUSTERS}, given=[tmp_path / "given.yaml"])
    assert [releases[name].destination for name in places] == ["", "Prod_EU", "unknown"]


def test_clusters_that_nobody_knows_are_not_taken_for_none(read):
    selecting = fleet({"clusters": {"selector": {"matchLabels": {"env": "prod"}}}}, name="{{nameNormalized}}")
    assert "--given" in read(selecting)[1]["fleet"].error
    own = read(fleet({"clusters": {}}, name="{{name}}"))[1]["in-cluster"]
    assert ["--given" in each for each in own.sources.translated.warnings] == [True]
    secrets = application("clusters", "argocd", source=here("clusters"))
    assert read(selecting, secrets, files={"clusters/a.yaml": CLUSTERS})[1].keys() == {"clusters", "prod-eu"}


def test_files_that_git_ignores_are_not_read(read):
    files = {".gitignore": "local*\n", "web/local.yaml": config_map("local"), "web/new.yaml": config_map("new")}
    folders = {"git": {"repoURL": URL, "directories": [{"path": "*"}]}}
    project, releases = read(fleet(folders, name="{{path}}"), files=files | {"local/a.yaml": config_map("a")})
    assert releases.keys() == {"web"}
    assert names(project, "web") == {("Deployment", "web"), ("ConfigMap", "web"), ("ConfigMap", "new")}


def test_another_revision_is_not_read_from_the_working_tree(read, tmp_path):
    git(tmp_path, "tag", "v1")
    apps = (application(ref, source=here(targetRevision=ref)) for ref in ("main", "v1", "next"))
    assert {name for name, each in read(*apps)[1].items() if each.error} == {"v1", "next"}


def test_a_range_of_versions_chooses_among_the_tags(read, tmp_path):
    git(tmp_path, "tag", "v1.2.0")
    write(tmp_path, {"web/a.yaml": config_map("next")})
    git(tmp_path, "commit", "--all", "--message=next")
    git(tmp_path, "tag", "v2.0.0")
    project, _ = read(application("web", source=here(targetRevision="1.*")), mirrors={URL: f"file://{tmp_path}"})
    assert names(project, "web") == {("Deployment", "web"), ("ConfigMap", "web")}


def test_the_dry_source_is_read_under_the_hydrator(read):
    hydrator = {"drySource": here(targetRevision="HEAD"), "syncSource": {"targetBranch": "prod", "path": "made"}}
    project, _ = read(application("web", sourceHydrator=hydrator))
    assert names(project, "web") == {("Deployment", "web"), ("ConfigMap", "web")}


MANY = {"list": {"elements": [{"key": str(number)} for number in range(101)]}}
UNREADABLE = {
    "the plugin avp": application("bad", source=here(plugin={"name": "avp"})),
    "plugin for secrets": application("bad", source=here(helm={"valueFiles": ["secrets://a.yaml"]})),
    "field spec.source.helm.valuesFiles": application("bad", source=here(helm={"valuesFiles": ["a.yaml"]})),
    "spec.source.targetRevision: Expected str": application("bad", source=here(targetRevision=1.2)),
    "did you mean web": application("bad", source=here("wep")),
    "../web leads outside": application("bad", source=here("../web")),
    "link leads outside": application("bad", source=here("link")),
    "linked/a.yaml leads outside": application("bad", source=here("linked")),
    "both helm and directory": application("bad", source=here(helm={"skipCrds": True}, directory={"recurse": True})),
    "kustomize.version": application("bad", source=here(kustomize={"version": "v3"})),
    "needs spec.source": application("bad"),
    "limit of 1,000 alternatives": application("bad", source=here(directory={"include": "{a,b}" * 40})),
    "the pullRequest generator": fleet(ONE, {"matrix": {"generators": [ONE, {"pullRequest": {"github": {}}}]}}),
    "generators[0].git.depth": fleet({"git": {"repoURL": URL, "depth": 1}}),
    "generators[0]: Expected object": fleet("list"),
    "exclude: Expected bool": fleet({"git": {"repoURL": URL, "files": [{"path": "*", "exclude": "false"}]}}),
    "values[0]: Expected str, got int; put it in quotes": fleet(
        ONE | {"selector": {"matchExpressions": [{"key": "key", "operator": "In", "values": [1]}]}}
    ),
    "more than one Application named a": fleet(ONE, ONE),
    f"limit of {generators.MAX_PARAMETER_SETS:,} sets": fleet({"matrix": {"generators": [MANY, MANY]}}),
    '{{ .kye }} failed: map has no entry for key "kye"': fleet(
        ONE, name="{{ .kye }}", goTemplate=True, goTemplateOptions=["missingkey=error"]
    ),
    "limit of 1024 MiB": fleet(ONE, name="{{ repeat 4000000000 `x` }}", goTemplate=True),
    f"limit of {generators.MAX_STEPS:,} rows": fleet(*[MANY | {"selector": {"matchLabels": {"key": "none"}}}] * 500),
    'function "env" not defined': fleet(ONE, name='{{ env "HOME" }}', goTemplate=True),
}


@pytest.mark.parametrize("cause", UNREADABLE)
def test_a_part_that_cannot_be_read_has_its_cause_and_line(read, tools, tmp_path, tmp_path_factory, cause):
    write(outside := tmp_path_factory.mktemp("outside"), {"a.yaml": config_map("outside")})
    (tmp_path / "link").symlink_to(outside)
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/a.yaml").symlink_to(outside / "a.yaml")
    _, releases = read(UNREADABLE[cause], application("good", source=here()))
    assert not releases.pop("good").error
    [error] = (each.error for each in releases.values())
    assert error.startswith("root.yaml:1: Application") and cause in error


def test_a_path_without_applications_is_refused(read):
    with pytest.raises(moorage.InputError, match="holds no Application"):
        read(inside("argocd", thing("v1", "ConfigMap", "a")))


def test_each_value_names_the_line_that_set_it(read, tools, tmp_path):
    helm = {"valueFiles": ["large.yaml"], "valuesObject": {"b": {"x": 1}}, "parameters": [{"name": "c", "value": "2"}]}
    project, _ = read(application("shop", source=here("chart", helm=helm)), files=under("chart", CHART))
    lines = [each.strip() for each in (tmp_path / "root.yaml").read_text().splitlines()]
    assert {each.path: each.origin for each in moorage.values(project.select("shop")).charts[0].values} == {
        "a": "chart/large.yaml:1",
        "b.x": f"root.yaml:{lines.index('x: 1') + 1}",
        "b.z": "chart/values.yaml:2",
        "c": f"root.yaml:{lines.index('parameters:') + 1}",
    }
