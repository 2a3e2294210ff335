"""`diff --base`, and lint's advice, on Argo CD and Flux repositories."""

import shutil

import pytest

import moorage
from moorage.sources.render import kustomization_files
from moorage.sources.render.helm.renderer import Renderer
from tests.base.conftest import Checkout, changed, errors, project
from tests.builders import annotated, claim, config_map, crd, inside, thing, widget
from tests.sources.inputs import chart

URL = "https://git.example.com/fleet.git"
SOURCE = {"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"}
CRD, WIDGET = crd("example.com"), inside("default", widget("example.com"))
WAVE = "argocd.argoproj.io/sync-wave"


@pytest.fixture(autouse=True)
def origin(repo, tools):
    repo.git("remote", "add", "origin", URL)


def application(name, *, path=None, finalizers=(), **source):
    spec = {
        "source": {"repoURL": URL, "targetRevision": "main", "path": path or name, **source},
        "destination": {"server": "https://kubernetes.default.svc", "namespace": "default"},
        "syncPolicy": {"automated": {"prune": True}},
    }
    body = thing("argoproj.io/v1alpha1", "Application", name, namespace="argocd", spec=spec)
    return body | {"metadata": body["metadata"] | {"finalizers": list(finalizers)}}


def kustomization(name, *needs, path=None, **spec):
    spec = {"path": path or name, "prune": True, "sourceRef": SOURCE, "dependsOn": [{"name": n} for n in needs]} | spec
    return thing("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, namespace="flux-system", spec=spec)


def helm_release(name, chart="chart", **spec):
    spec |= {"chart": {"spec": {"chart": chart, "sourceRef": SOURCE, "reconcileStrategy": "Revision"}}}
    return thing("helm.toolkit.fluxcd.io/v2", "HelmRelease", name, namespace="default", spec=spec)


def named_chart(*lines):
    files = chart("chart", *lines)
    return {path: text.replace("settings", "{{ .Release.Name }}") for path, text in files.items()}


def advice(**repository):
    found = moorage.lint(moorage.read_project(**repository))
    assert {each.rule for each in found} <= {"undeclared-order"}, found
    return [(each.file, each.message.rpartition("; ")[2]) for each in found]


def renames(**repository):
    result = moorage.diff_base("main", **repository)
    assert not errors(result)
    return [each for release in result.releases for each in release.warnings if each.code == "destructive-rename"]


def test_only_the_chart_that_changed_is_rendered_and_the_commit_is_no_change(repo, monkeypatch):
    rendered, render = set(), Renderer.render
    monkeypatch.setattr(
        Renderer, "render", lambda self, facts, crds: rendered.add(facts.release) or render(self, facts, crds)
    )
    files = named_chart("v: x{{ .Values.v }}", "salt: x{{ randAlpha 9 }}", "version: v{{ .Chart.Version }}")
    repo.commit(files | {"cluster/one.yaml": helm_release("one"), "cluster/two.yaml": helm_release("two")})
    repo.git("checkout", "-qb", "change")
    repo.commit({"cluster/one.yaml": helm_release("one", values={"v": 2})})
    result = moorage.diff_base("main", flux="cluster")
    assert changed(result) == {"flux-system: update one", "one: update one"}
    assert [change.path for change in result.releases[1].objects[0].changes] == ["data.v"]
    assert rendered == {"one"}


def test_kustomize_runs_once_for_files_that_both_sides_have(repo, monkeypatch):
    built, build = [], kustomization_files.build_copy
    monkeypatch.setattr(
        kustomization_files, "build_copy", lambda *given: built.append(given[1].parent.name) or build(*given)
    )
    parts = [kustomization(name, targetNamespace=name) for name in ("one", "two")]
    repo.commit({"cluster/a.yaml": parts, "one/a.yaml": config_map("a"), "two/a.yaml": config_map("a")})
    repo.write({"two/a.yaml": config_map("a", v="2")})
    assert changed(moorage.diff_base("main", flux="cluster")) == {"two: update a"}
    assert sorted(built) == ["one", "two", "two"]


def test_generated_values_under_kustomize_are_no_change(repo):
    files = {f"web/charts/{path}": text for path, text in chart("sample", "v: x{{ randAlpha 9 }}").items()}
    files["web/charts/sample/values.yaml"] = "{}"
    repo.commit(
        files | {"web/kustomization.yaml": {"helmCharts": [{"name": "sample"}]}, "root.yaml": application("web")}
    )
    [release] = moorage.diff_base("main", argocd="root.yaml").releases
    assert [each.action for each in release.objects] == ["unchanged"], release.error


def test_an_input_that_only_an_unchanged_chart_makes_is_found(repo):
    def user(**values):
        optional = [{"kind": "ConfigMap", "name": "giver", "optional": True}]
        return helm_release("user", valuesFrom=optional, values=values)

    files = named_chart("values.yaml: 'given: yes'", "v: x{{ .Values.given }}{{ .Values.v }}")
    repo.commit(files | {"cluster/giver.yaml": helm_release("giver"), "cluster/user.yaml": user(v=1)})
    repo.write({"cluster/user.yaml": user(v=2)})
    [release] = moorage.diff_base("main", flux="cluster", release="user").releases
    assert release.objects[0].changes == (moorage.Change("data.v", "xtrue1", "xtrue2"),)


def test_the_children_of_an_unreadable_part_are_not_deleted(repo):
    template = {"metadata": {"name": "{{ name }}"}, "spec": application("made")["spec"]}

    def fleet(generator):
        spec = {"generators": [generator], "template": template}
        return thing("argoproj.io/v1alpha1", "ApplicationSet", "fleet", namespace="argocd", spec=spec)

    parents = {"apps/a.yaml": [application("team"), application("old")], "team/a.yaml": application("web")}
    leaves = {f"{name}/a.yaml": config_map(name) for name in ("web", "old", "made")}
    listed = fleet({"list": {"elements": [{"name": "made"}]}})
    repo.commit({"root.yaml": application("root", path="apps"), "apps/fleet.yaml": listed} | parents | leaves)
    repo.write({"apps/a.yaml": application("team", path="mistyped"), "apps/fleet.yaml": fleet({"pullRequest": {}})})
    result = moorage.diff_base("main", argocd="root.yaml")
    assert errors(result).keys() == {"team", "web", "fleet", "made"}
    assert changed(result) == {"root: update team", "root: update fleet", "root: delete old", "old: delete old"}


def test_a_repository_that_moorage_yaml_names_is_compared_beside_its_own_releases(repo):
    file = project(own="own.yaml") | {"environments": {"prod": {"flux": "cluster"}}}
    repo.commit(
        {"moorage.yaml": file, "own.yaml": config_map("own"), "cluster/a.yaml": inside("default", config_map("a"))}
    )
    repo.write({"own.yaml": config_map("own", v="2"), "cluster/a.yaml": inside("default", config_map("a", v="2"))})
    assert changed(moorage.diff_base("main")) == {"own: update own", "flux-system: update a"}


def test_a_change_to_the_root_alone_is_a_change(repo):
    repo.commit({"root.yaml": application("root", path="apps"), "apps/a.yaml": config_map("a")})
    repo.write({"root.yaml": application("root", path="apps", finalizers=["example.com/hold"])})
    assert changed(moorage.diff_base("main", argocd="root.yaml")) == {"root: update root"}


def test_a_fork_is_told_how_to_see_its_changes(repo, tmp_path):
    repo.git("remote", "set-url", "origin", "https://git.example.com/someone/fleet.git")
    repo.commit({"root.yaml": application("root", path="apps"), "apps/a.yaml": config_map("a", v="1")})
    repo.git("clone", "-q", ".", tmp_path / "upstream")
    repo.write({"apps/a.yaml": config_map("a", v="2")})
    [release] = moorage.diff_base("main", argocd="root.yaml", mirrors={URL: tmp_path / "upstream"}).releases
    assert [f"--mirror {URL}=." in each for each in release.warnings] == [True]
    assert changed(moorage.diff_base("main", argocd="root.yaml", mirrors={URL: "."})) == {"root: update a"}


def test_a_repository_that_the_base_lacks_is_new_and_given_inputs_are_each_sides(repo):
    repo.commit({})
    apps = kustomization("apps", postBuild={"substituteFrom": [{"kind": "ConfigMap", "name": "vars"}]})
    repo.write({"cluster/a.yaml": apps, "apps/a.yaml": inside("default", config_map("a", v="x${V}"))})
    repo.write({"given.yaml": inside("flux-system", config_map("vars", V="1"))})
    assert changed(moorage.diff_base("main", flux="cluster", given=["given.yaml"])) == {
        "flux-system: create apps",
        "apps: create a",
    }
    repo.commit({})
    repo.write({"given.yaml": inside("flux-system", config_map("vars", V="2"))})
    assert changed(moorage.diff_base("main", flux="cluster", given=["given.yaml"])) == {"apps: update a"}


def test_flux_says_which_encrypted_value_changed(repo, encrypt):
    login = (
        "apiVersion: v1\nkind: Secret\nmetadata: {name: login, namespace: default}\nstringData: {password: sesame}\n"
    )
    apps = kustomization("apps", decryption={"provider": "sops"})
    repo.commit({"cluster/a.yaml": apps, "apps/a.yaml": encrypt(login, "--encrypted-regex=^stringData$")})
    assert not moorage.diff_base("main", flux="cluster").changed
    repo.write({"apps/a.yaml": encrypt(login.replace("sesame", "other"), "--encrypted-regex=^stringData$")})
    [release] = moorage.diff_base("main", flux="cluster", release="apps").releases
    assert release.objects[0].changes == (moorage.Change("data.password", "(hidden)", "(hidden)"),)


def test_flux_is_told_to_depend_on_what_it_needs_unless_it_does_somehow(repo):
    files = {"infra/a.yaml": helm_release("operator"), "apps/a.yaml": kustomization("shop"), "shop/a.yaml": WIDGET}
    repo.write(files | chart("chart", "a: b") | {"chart/templates/crd.yaml": CRD, "between/a.yaml": ""})
    repo.write({"cluster/infra.yaml": [kustomization("infra"), kustomization("between", "infra")]})
    repo.write({"cluster/apps.yaml": kustomization("apps")})
    line = "add `dependsOn: [{name: infra}]` to the spec of Kustomization flux-system/shop"
    assert advice(flux="cluster") == [
        ("apps/a.yaml", f"{line}, and `wait: true` to that of Kustomization flux-system/infra")
    ]
    repo.write({"cluster/apps.yaml": kustomization("apps", "between")})
    line = "add `wait: true` to the spec of Kustomization flux-system/infra"
    assert advice(flux="cluster") == [("cluster/infra.yaml", line)]
    repo.write({"cluster/infra.yaml": [kustomization("infra", wait=True), kustomization("between", "infra")]})
    assert advice(flux="cluster") == []
    repo.write({"infra/b.yaml": inside("default", widget("example.com", "early"))})
    assert advice(flux="cluster") == [
        ("cluster/infra.yaml", "move it to a release of its own that comes after operator")
    ]


def test_argo_is_told_the_wave_and_never_one_that_would_deadlock(repo):
    infra = annotated(application("infra"), {WAVE: "2"})
    files = {
        "apps/infra.yaml": infra,
        "apps/shop.yaml": application("shop"),
        "infra/a.yaml": CRD,
        "shop/a.yaml": WIDGET,
    }
    repo.write(files | {"root.yaml": application("root", path="apps")})
    line = f'add the annotation `{WAVE}: "3"` to Application argocd/shop'
    assert advice(argocd="root.yaml") == [("apps/shop.yaml", line)]
    repo.write({"apps/shop.yaml": annotated(application("shop"), {WAVE: "3"})})
    assert advice(argocd="root.yaml") == []
    repo.write({"shop/b.yaml": thing("v1", "Namespace", "late"), "infra/b.yaml": inside("late", config_map("a"))})
    assert advice(argocd="root.yaml") == [("apps/infra.yaml", "move it to a release of its own that comes after shop")]


def test_a_rename_that_flux_would_carry_out_by_deleting_is_warned_of(repo, cli):
    data = inside("default", claim("data"))
    base = {"cluster/a.yaml": [kustomization("db"), helm_release("web")], "db/a.yaml": data, "other/a.yaml": ""}
    repo.commit(base | named_chart("a: b"))
    for files, line in [
        ({"cluster/a.yaml": [kustomization("store", path="db"), helm_release("web")]}, "`deletionPolicy: Orphan`"),
        ({"cluster/a.yaml": [kustomization("db"), helm_release("front")]}, "`suspend: true`"),
        ({"cluster/a.yaml": [kustomization("db"), helm_release("web", releaseName="x")]}, "`releaseName: web`"),
        ({"db/a.yaml": inside("default", claim("disk"))}, "prune: disabled` to PersistentVolumeClaim default/data"),
        ({"cluster/a.yaml": kustomization("db"), "db/a.yaml": [data, helm_release("web")]}, "disabled` to HelmRelease"),
    ]:
        repo.write(base | files)
        [warning] = renames(flux="cluster")
        assert line in warning
    [finding] = cli("lint --flux cluster --base main -o json").json["findings"]
    assert (finding["rule"], finding["file"], finding["line"]) == ("destructive-rename", "cluster/a.yaml", 3)

    repo.commit(base | {"cluster/a.yaml": [kustomization("db", deletionPolicy="Orphan"), helm_release("web")]})
    repo.write({"cluster/a.yaml": kustomization("store", path="db")})
    assert renames(flux="cluster") == []


def test_a_renamed_application_deletes_only_with_its_finalizer(repo):
    finalizer = "resources-finalizer.argocd.argoproj.io"
    for finalizers in [finalizer], []:
        files = {"root.yaml": application("root", path="apps"), "db/a.yaml": claim("data")}
        repo.commit(files | {"apps/a.yaml": application("db", finalizers=finalizers)})
        repo.write({"apps/a.yaml": application("store", path="db", finalizers=finalizers)})
        found = renames(argocd="root.yaml")
        assert len(found) == len(finalizers)
        assert all(f"remove the finalizer `{finalizer}`" in each and "default/data" in each for each in found)


def test_the_roots_other_objects_are_compared_too(repo):
    def root(allowed, *others, **metadata):
        rules = thing("argoproj.io/v1alpha1", "AppProject", "team", namespace="argocd", spec={"sourceRepos": [allowed]})
        return {"root.yaml": [application("web", **metadata), rules, *others]}

    repo.commit(root(URL, application("empty")) | {"web/a.yaml": config_map("a"), "empty/README": ""})
    assert [each.release for each in moorage.diff_base("main", argocd="root.yaml").releases] == ["web", "empty"]
    repo.write(root("*", finalizers=["example.com/hold"]) | {"web/a.yaml": config_map("a", v="2")})
    assert changed(moorage.diff_base("main", argocd="root.yaml")) == {
        "root.yaml: update team",
        "root.yaml: delete empty",
        "web: update web",
        "web: update a",
    }


def test_a_submodule_or_a_link_that_cannot_be_read_does_not_count_as_absent(repo, tmp_path):
    library = Checkout(tmp_path / "library")
    old = library.commit({"values.yaml": "v: 1"})
    repo.git("submodule", "add", "-q", library.top, "library")
    optional = {"valueFiles": ["/library/values.yaml"], "ignoreMissingValueFiles": True}
    root = [application("chart", helm=optional), application("web")]
    repo.commit(named_chart("v: x{{ .Values.v }}") | {"root.yaml": root, "web/a.yaml": config_map("a")})
    repo.git("checkout", "-qb", "change")
    library.commit({"values.yaml": "v: 2"})
    repo.git("-C", "library", "pull", "-q")
    repo.commit({})
    assert changed(moorage.diff_base("main", argocd="root.yaml")) == {"chart: update chart"}

    repo.git("-C", "library", "checkout", "-q", old)
    (repo.top / "web/b.yaml").symlink_to(library.top / "values.yaml")
    found = errors(moorage.diff_base("main", argocd="root.yaml"))
    assert "this branch moves the submodule library" in found["chart"]
    assert "web/b.yaml is a link that leads outside" in found["web"]

    repo.git("submodule", "deinit", "-f", "library")
    assert "not checked out" in errors(moorage.diff_base("main", argocd="root.yaml"))["chart"]


def test_an_unchanged_chart_is_searched_for_every_kind_of_child(repo):
    made = thing("fluxcd.controlplane.io/v1", "ResourceSet", "tenants")
    repo.commit(named_chart("v: x") | {"chart/templates/set.yaml": made, "cluster/a.yaml": helm_release("web")})
    assert list(errors(moorage.diff_base("main", flux="cluster"))) == ["tenants"]


def test_documents_are_not_lost_to_the_way_a_file_is_saved(repo):
    files = named_chart("v: x") | {"cluster/a.yaml": [kustomization("web", targetNamespace="a"), helm_release("one")]}
    repo.commit(files | {"web/a.yaml": [config_map("a"), config_map("b")]})
    repo.write({"chart/Chart.yaml": f"{(repo.top / 'chart/Chart.yaml').read_text()}\n---\n"})
    (repo.top / "web/a.yaml").write_text((repo.top / "web/a.yaml").read_text(), encoding="utf-16")
    result = moorage.diff_base("main", flux="cluster")
    assert (changed(result), list(errors(result))) == (set(), ["web"])
    assert "web/a.yaml is in UTF-16" in errors(result)["web"]


@pytest.mark.parametrize("ref", ["staging", "origin/staging"])
def test_a_source_that_follows_the_base_branch_is_the_working_tree(repo, tmp_path, ref):
    root = [application("prod"), application("web", targetRevision="staging")]
    commit = repo.commit({"root.yaml": root, "prod/a.yaml": config_map("prod"), "web/a.yaml": config_map("a")})
    repo.git("update-ref", "refs/remotes/origin/staging", commit)
    shutil.copytree(repo.top, tmp_path / "server")
    repo.write({"web/a.yaml": config_map("a", v="2")})
    assert changed(moorage.diff_base(ref, argocd="root.yaml", mirrors={URL: tmp_path / "server"})) == {"web: update a"}


def test_a_fork_is_warned_even_if_no_chart_is_rendered(repo, tmp_path):
    repo.git("remote", "set-url", "origin", "https://git.example.com/someone/fleet.git")
    repo.commit(named_chart("v: x") | {"root.yaml": application("chart")})
    shutil.copytree(repo.top, tmp_path / "upstream")
    [release] = moorage.diff_base("main", argocd="root.yaml", mirrors={URL: tmp_path / "upstream"}).releases
    assert not release.objects
    assert [f"--mirror {URL}=." in each for each in release.warnings] == [True]
