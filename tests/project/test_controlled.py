"""`plan`, `status` and `apply` on a cluster that Argo CD or Flux runs."""

import asyncio
import json
import shlex
import subprocess

import pytest

import moorage
from moorage.kube.resources import CONFIG_MAPS
from moorage.manifest.definition import Definition, Ref
from moorage.report import document, html, markdown
from moorage.report.lines import plain
from moorage.report.project import result_lines
from tests.base.conftest import repo
from tests.builders import annotated, claim, config_map, crd, job, secret, service, thing, widget, workload
from tests.project.conftest import all_succeeded
from tests.project.gitops import HELM, KUSTOMIZE, READER, GitOps, changed, changes, serve_controllers

__all__ = ["repo"]

CONTAINER = "spec.template.spec.containers[name=main]"


@pytest.fixture(scope="module")
def served(sandbox):
    asyncio.run(serve_controllers(sandbox.cluster, is_served=True))
    yield
    asyncio.run(serve_controllers(sandbox.cluster, is_served=False))


@pytest.fixture
def gitops(served, release, tools):
    return GitOps(release)


def outputs(result):
    text = "\n".join(map(plain, result_lines(result)))
    return text, document.to_json(document.result_document(result)), markdown.plan_markdown(result), html.page(result)


def respelled(**container):
    """Objects to which the server adds defaults, and whose values it spells in its own way."""
    env = [{"name": "EMPTY", "value": ""}, {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]
    container |= {"env": env, "ports": [{"containerPort": 80}], "stdin": False}
    container |= {"resources": {"requests": {"cpu": 0.5, "memory": "1024Mi"}, "limits": {"cpu": 1}}}
    tolerations = [{"key": "a", "operator": "Exists", "value": ""}]
    data = {"metadata": {"name": "data"}, "spec": claim("data")["spec"]}
    ports = {"podSelector": {}, "ingress": [{"ports": [{"port": 80}]}]}
    binding = {"roleRef": {"kind": "Role", "name": "a"}, "subjects": [{"kind": "User", "name": "b"}]}
    return [
        workload("web", replicas=0, pods={"container": container, "tolerations": tolerations, "volumes": []}),
        workload("db", "StatefulSet", replicas=0, volumeClaimTemplates=[data]),
        service("web", clusterIP=""),
        thing("networking.k8s.io/v1", "NetworkPolicy", "web", spec=ports),
        thing("rbac.authorization.k8s.io/v1", "RoleBinding", "a:b", **binding),
    ]


@pytest.mark.parametrize("is_reader", [False, True])
@pytest.mark.parametrize("kind", ["Kustomization", "Application"])
async def test_a_plan_shows_what_git_changes_and_nothing_else(gitops, kind, is_reader):
    app, probe = gitops.controller(kind, "app"), {"livenessProbe": {"httpGet": {"port": 80}}, "workingDir": "/a"}
    before = [*respelled(**probe), config_map("settings", a="1", b="2"), secret("login", password="Plain-password-1")]
    await gitops.reconcile(app, *before, config_map("old"), claim("data"))
    await gitops.cluster.outsider_patches(config_map("settings"), {"data": {"c": "3"}}, manager="an-operator")
    if is_reader:
        await gitops.cluster.restrict_to(READER)

    same = gitops.release(app, *before, config_map("old"), claim("data"))
    result = all_succeeded(await gitops.plan(same))
    assert not changed(result), changes(result)
    status = await gitops.command("status", same)
    assert moorage.State.WAITING_FOR_UPGRADE not in {each.state for each in status.releases[0].objects}
    assert len(status.releases[0].objects) == 9

    after = [*respelled(), config_map("settings", a="2"), secret("login", password="Plain-password-2")]
    result = all_succeeded(await gitops.plan(gitops.release(app, *after, config_map("new"))))
    assert {each[1:] for each in changed(result)} == {
        *(("update", "Deployment", "web"), ("update", "ConfigMap", "settings"), ("update", "Secret", "login")),
        *(("create", "ConfigMap", "new"), ("delete", "ConfigMap", "old"), ("delete", "PersistentVolumeClaim", "data")),
    }
    found = changes(result)
    assert {path: value for (name, path), value in found.items() if name == "settings"} == {
        "data.a": "2",
        "data.b": None,
    }
    assert found["web", f"{CONTAINER}.workingDir"] is found["web", f"{CONTAINER}.livenessProbe.httpGet.port"] is None
    assert all(path.startswith((f"{CONTAINER}.work", f"{CONTAINER}.live")) for name, path in found if name == "web")
    assert result.releases[0].controller == Ref.of(app)
    for output in outputs(result):
        assert kind in output
        assert "Plain-" not in output
        assert "UGxhaW4t" not in output
    assert not gitops.cluster.writes()


async def test_a_reader_tells_a_dropped_field_from_a_default_inside_an_atomic_list(gitops):
    rule = {"type": "object", "properties": {"weight": {"type": "integer", "default": 1}, "to": {"type": "string"}}}
    group = gitops.cluster.group
    schema = crd(group, spec={"type": "object", "properties": {"rules": {"type": "array", "items": rule}}})
    await gitops.cluster.apply(schema)

    def policy(**port):
        spec = {"podSelector": {}, "ingress": [{"ports": [{"port": 53, **port}]}]}
        return thing("networking.k8s.io/v1", "NetworkPolicy", "dns", spec=spec)

    app = gitops.controller("Kustomization", "app")
    await gitops.reconcile(app, widget(group, rules=[{"to": "a"}, {"to": "b", "weight": 5}]), policy(protocol="UDP"))
    await gitops.cluster.restrict_to(READER)
    after = gitops.release(app, schema, widget(group, rules=[{"to": "a"}, {}]), policy())
    assert changes(await gitops.plan(after)) == {
        ("w", "spec.rules[1].to"): None,
        ("w", "spec.rules[1].weight"): 1,
        ("dns", "spec.ingress[0].ports[0].protocol"): None,
    }


async def test_a_substituted_value_stays_hidden_when_git_drops_it_with_its_input(gitops):
    await gitops.cluster.apply(secret("inputs", PASSWORD="Plain-password-1"))
    app = gitops.controller("Kustomization", "app")
    inputs = {"postBuild": {"substituteFrom": [{"kind": "Secret", "name": name} for name in ("inputs", "absent")]}}
    await gitops.reconcile(app | {"spec": app["spec"] | inputs}, config_map("settings", a="1", b="Plain-password-1"))
    result = all_succeeded(await gitops.plan(gitops.release(app, config_map("settings", a="1"))))
    assert changes(result) == {("settings", "data.b"): None}
    assert not any("Plain-" in output for output in outputs(result))


@pytest.mark.parametrize("has_commit", [True, False])
async def test_a_live_value_that_flux_may_have_decrypted_shows_only_if_git_had_it_in_the_clear(
    gitops, repo, has_commit
):
    app = gitops.controller("Kustomization", "app", decryption={"provider": "sops"})
    commit = repo.commit({"apps/a.yaml": "level: info\nmode: slow\ntoken: admin\nini: a=1\ndsn: ENC[…]\nmotto: Plain"})
    for _ in range(2):
        repo.commit({"apps/a.yaml": "", "clusters/prod/a.yaml": "mode: slow"})
    old = {"level": "info", "mode": "slow", "dsn": "Plain-x1", "motto": "Plain-ünö", "token": "admin", "edited": "a"}
    await gitops.reconcile(app, config_map("settings", **old, ini="a=1\nurl=db://u:Plain-x3@db\n"))
    live = await gitops.cluster.live(app)
    await gitops.report(
        app, live["status"] | {"lastAppliedRevision": f"main@sha1:{commit if has_commit else 'a' * 40}"}
    )
    await gitops.cluster.outsider_patches(config_map("settings"), {"data": {"edited": "by-hand"}})
    new = config_map("settings", level="debug", motto="hello", token="none", ini="a=2\n", edited="a")
    result = all_succeeded(await gitops.plan(gitops.release(app, new), path=repo.top / "clusters/prod"))
    found = {c.path: c.before for each in result.releases for o in each.objects for c in o.changes}
    assert found == {
        "data.level": "info" if has_commit else "(hidden)",
        "data.mode": "slow",
        "data.dsn": "(hidden)",
        "data.motto": "(hidden)",
        "data.token": "(hidden)",
        "data.ini": "a=1\n(hidden)\n" if has_commit else "(hidden)\n(hidden)\n",
        "data.edited": "by-hand",
    }
    assert not any("Plain-" in output for output in outputs(result))


async def test_a_null_that_was_applied_is_no_change(gitops):
    app, web = (
        gitops.controller("Kustomization", "app"),
        workload("web", replicas=0, pods={"container": {"resources": None}}),
    )
    await gitops.reconcile(app, web)
    await gitops.cluster.restrict_to(READER)
    assert not changes(await gitops.plan(gitops.release(app, web)))


async def test_drift_is_a_change_unless_it_is_ignored_and_a_hook_is_none(gitops):
    app, hook = (
        gitops.controller("Application", "app"),
        annotated(job("migrate"), {"argocd.argoproj.io/hook": "PreSync"}),
    )
    await gitops.reconcile(app, config_map("a", x="1", y="1"))
    await gitops.cluster.outsider_patches(config_map("a"), {"data": {"x": "2", "y": "2", "z": "2"}})
    release = gitops.release(app, config_map("a", x="1", y="1"), hook, options={"ignore_paths": ["ConfigMap/a:data.y"]})
    assert changes(await gitops.plan(release)) == {("a", "data.x"): "1"}
    status = await gitops.command("status", release)
    assert [each.reason for each in status.releases[0].objects] == ["differs in data.x (set by kubectl-patch)"]


async def test_an_immutable_field_fails_only_its_own_release(gitops):
    one, two = (gitops.controller("Kustomization", name) for name in ("one", "two"))
    await gitops.reconcile(one, config_map("fixed", a="1") | {"immutable": True})
    frozen = config_map("fixed", a="2") | {"immutable": True}
    result = await gitops.plan(gitops.release(one, frozen), gitops.release(two, config_map("new")))
    assert [each.ok for each in result.releases] == [False, True]
    assert "would refuse ConfigMap" in result.releases[0].error
    assert [each.controller.name for each in result.releases] == ["one", "two"]
    forced = await gitops.plan(gitops.release(one, frozen, options={"allow_replace": True}))
    assert changed(forced) == {("one", "replace", "ConfigMap", "fixed")}


async def test_deletions_follow_the_controllers_own_rules(gitops):
    flux, argo = gitops.controller("Kustomization", "flux"), gitops.controller("Application", "argo")
    taker = gitops.controller("Kustomization", "taker")
    spared = annotated(config_map("spared"), {f"{KUSTOMIZE}/prune": "disabled"})
    not_for_flux = annotated(config_map("marked"), {"moorage.dev/keep": "true"})
    await gitops.reconcile(flux, spared, not_for_flux, config_map("moved"), config_map("taken"))
    await gitops.cluster.outsider_patches(config_map("taken"), {"metadata": {"labels": {f"{KUSTOMIZE}/name": "other"}}})
    kept = annotated(config_map("kept"), {"argocd.argoproj.io/sync-options": "Prune=false"})
    await gitops.reconcile(argo, kept, config_map("pruned"), crd(gitops.cluster.group))

    releases = gitops.release(flux), gitops.release(argo), gitops.release(taker, config_map("moved"))
    result = await gitops.plan(*releases)
    assert changed(result) == {
        *(("flux", "keep", "ConfigMap", "spared"), ("flux", "delete", "ConfigMap", "marked")),
        *(("flux", "keep", "ConfigMap", "moved"), ("taker", "update", "ConfigMap", "moved")),
        *(("argo", "keep", "ConfigMap", "kept"), ("argo", "delete", "ConfigMap", "pruned")),
    }
    assert [each.code for each in result.releases[0].warnings] == ["moves-unsafely"]
    assert changed(await gitops.plan(*releases, selected="flux")) == {c for c in changed(result) if c[0] == "flux"}
    unpruned = await gitops.plan(gitops.release(flux, options={"prune": False}))
    assert {each[1] for each in changed(unpruned)} == {"keep"}


async def test_an_object_of_two_releases_is_planned_once_and_a_conflict_is_named(gitops):
    one, two = (gitops.controller("Kustomization", name) for name in ("one", "two"))
    for each in one, two:
        await gitops.reconcile(each, config_map("shared", a="1"))
    first = gitops.release(one, config_map("shared", a="1"))
    assert not changed(await gitops.plan(first, gitops.release(two, config_map("shared", a="1"))))
    result = await gitops.plan(first, gitops.release(two, config_map("shared", a="2")))
    assert [each.code for each in result.releases[1].warnings] == ["defined-twice"]


async def test_a_controller_is_read_at_home_for_a_release_on_another_cluster(gitops, tmp_path):
    app = gitops.controller("Application", "app", destination={"name": "edge"})
    await gitops.reconcile(app, config_map("old"))
    release, mapping = gitops.release(app, destination="edge"), gitops.mapping("edge", tmp_path)
    unmapped = await gitops.plan(release)
    assert (unmapped.incomplete, unmapped.changed) == (True, False)
    assert changed(await gitops.plan(release, **mapping)) == {("app", "delete", "ConfigMap", "old")}
    with pytest.raises(moorage.InputError, match="managed by Argo CD"):
        await gitops.command("apply", release, **mapping)


async def test_a_removed_child_takes_its_objects_with_it_as_its_settings_say(gitops):
    root, child = gitops.controller("Kustomization", "root"), gitops.controller("Kustomization", "child")
    inner, orphan = (
        gitops.controller("Kustomization", "inner"),
        gitops.controller("Kustomization", "orphan", prune=False),
    )
    asleep = gitops.controller("Kustomization", "asleep", suspend=True)
    await gitops.reconcile(root, root, child, orphan, asleep)
    await gitops.reconcile(child, inner)
    for each in inner, orphan, asleep:
        await gitops.reconcile(each, config_map(each["metadata"]["name"]))

    result = await gitops.plan(gitops.release(root, root, asleep), gitops.release(asleep, suspended=True))
    assert changed(result) == {
        *(("root", "delete", "Kustomization", "child"), ("child", "delete", "Kustomization", "inner")),
        *(("root", "delete", "Kustomization", "orphan"), ("orphan", "keep", "ConfigMap", "orphan")),
        ("inner", "delete", "ConfigMap", "inner"),
    }
    assert result.ok
    assert "suspended" in result.releases[1].notes[0]


async def test_an_application_that_its_set_stops_generating_is_deleted(gitops):
    fleet = gitops.controller("ApplicationSet", "fleet")
    apps = [gitops.controller("Application", name) for name in ("stays", "goes", "leaves")]
    await gitops.report(fleet, {"resources": [Ref.of(each)._asdict() | {"version": "v1"} for each in apps]})
    owner = {"apiVersion": "argoproj.io/v1", "kind": "ApplicationSet", "name": "fleet"}
    owner["uid"] = await gitops.cluster.uid(fleet)
    for app in apps:
        await gitops.reconcile(app, config_map(app["metadata"]["name"]))
        await gitops.cluster.outsider_patches(app, {"metadata": {"ownerReferences": [owner]}})
    await gitops.cluster.outsider_patches(
        apps[1], {"metadata": {"finalizers": ["resources-finalizer.argocd.argoproj.io"]}}
    )
    stays = gitops.release(apps[0], config_map("stays"), generator=Definition.of(fleet))
    try:
        assert changed(await gitops.plan(stays)) == {
            *(("fleet", "delete", "Application", "goes"), ("goes", "delete", "ConfigMap", "goes")),
            *(("fleet", "delete", "Application", "leaves"), ("leaves", "keep", "ConfigMap", "leaves")),
        }
        renamed = gitops.release(gitops.controller("Application", "new"), generator=Definition.of(fleet))
        for only_release in renamed, gitops.release(fleet):
            assert {("fleet", "delete", "Application", "stays"), ("goes", "delete", "ConfigMap", "goes")} <= changed(
                await gitops.plan(only_release)
            )
        assert not changed(await gitops.plan(stays, gitops.release(fleet, error="its generator needs a service")))
    finally:
        await gitops.cluster.outsider_patches(apps[1], {"metadata": {"finalizers": None}})


async def test_a_helm_release_is_planned_from_helms_record(gitops, project):
    web = gitops.controller("HelmRelease", "web")

    def templated(*objects):
        return moorage.to_yaml(gitops.marked(web, each) for each in objects).replace("''", "'")

    data = {"revision": "r{{ .Release.Revision }}", "url": "db://{{ randAlpha 20 }}@{{ .Values.host }}/shop"}
    hook = annotated(job("migrate", pods={"image": "app:{{ .Values.tag }}"}), {"helm.sh/hook": "pre-upgrade"})
    always = config_map("web", **data), secret("login", password="Plain-{{ randAlpha 12 }}"), hook
    always += (config_map("random-{{ randAlpha 8 | lower }}"),)
    optional = templated(config_map("extra"), annotated(config_map("kept"), {"helm.sh/resource-policy": "keep"}))
    project.chart("web", always=templated(*always), optional=f"{{{{ if .Values.extra }}}}\n{optional}{{{{ end }}}}")
    chart = project.folder / "web"
    gitops.run("helm", "install", "web", chart, "-n", gitops.namespace, "--set=host=one,tag=1,extra=true")
    for each in await gitops.cluster.client.list(CONFIG_MAPS, gitops.namespace, labels=f"{HELM}/name"):
        managed = [entry | {"manager": "helm-controller"} for entry in each["metadata"]["managedFields"]]
        await gitops.cluster.outsider_patches(each, {"metadata": {"managedFields": managed}})
    root = gitops.controller("Kustomization", "root")
    await gitops.reconcile(root, web)
    await gitops.report(web, {"storageNamespace": gitops.namespace, "history": [{"name": "web"}]})
    await gitops.cluster.restrict_to(READER)

    def release(**values):
        return gitops.release(web, sources=moorage.Sources([chart], values=[values]))

    same = all_succeeded(await gitops.plan(release(host="one", tag=1, extra=True)))
    assert not changed(same), changes(same)
    assert not same.releases[0].notes

    result = all_succeeded(await gitops.plan(release(host="two", tag=2)))
    assert {each[1:] for each in changed(result)} == {
        *(("update", "ConfigMap", "web"), ("delete", "ConfigMap", "extra"), ("keep", "ConfigMap", "kept")),
    }
    assert changes(result)["web", "data.revision"] == "r2"
    assert changes(result)["web", "data.url"].endswith("@two/shop")
    assert f"the hook Job {gitops.namespace}/migrate changes" in result.releases[0].notes

    removed = await gitops.plan(gitops.release(root))
    assert {("web", "delete", "Secret", "login"), ("web", "keep", "ConfigMap", "kept")} <= changed(removed)
    renamed = gitops.release(root, web | {"spec": web["spec"] | {"releaseName": "shop"}})
    result = await gitops.plan(renamed, release(host="one", tag=1, extra=True))
    assert ("web", "replace", "Secret", "login") in changed(result)


async def test_what_cannot_be_read_is_named_and_is_neither_no_change_nor_a_deletion(gitops, tmp_path):
    root, broken, failing = (gitops.controller("Kustomization", name) for name in ("root", "broken", "failing"))
    await gitops.reconcile(root, broken, failing)
    await gitops.reconcile(broken, config_map("a"))
    await gitops.reconcile(failing, config_map("b"))
    unreadable = gitops.release(broken, error="plugin.yaml:3: it needs a plugin")
    missing = gitops.release(failing, sources=moorage.Sources([tmp_path / "missing.yaml"]))
    result = await gitops.plan(gitops.release(root, broken, failing), unreadable, missing)
    assert not result.ok
    assert not changed(result)
    assert [len(each.objects) for each in result.releases] == [2, 0, 0]
    for output in outputs(result):
        assert "it needs a plugin" in output
        assert "missing.yaml" in output
        assert "incomplete" in output
        assert "no changes" not in output.lower()

    await gitops.reconcile(broken, config_map("a"), secret("login", password="x"))
    await gitops.cluster.restrict_to(READER | {"resources": ["configmaps", "kustomizations"]})
    result = await gitops.plan(gitops.release(broken, config_map("a", v="2"), secret("login", password="x")))
    assert changed(result) == {("broken", "update", "ConfigMap", "a")}
    assert result.incomplete
    assert "cannot read Secret" in json.loads(outputs(result)[1])["releases"][0]["error"]


@pytest.mark.parametrize(("kind", "tool"), [("Kustomization", "Flux"), ("Application", "Argo CD")])
async def test_apply_refuses_what_a_controller_manages_until_its_advice_is_followed(gitops, kind, tool):
    root, app = gitops.controller(kind, "root"), gitops.controller(kind, "app")
    await gitops.reconcile(root, app)
    await gitops.reconcile(app, config_map("a"), schema := crd(gitops.cluster.group))
    with pytest.raises(moorage.InputError, match=f"release app is managed by {tool}"):
        await gitops.command("apply", gitops.release(app, config_map("b")), adopt=True)
    with pytest.raises(moorage.InputError, match=f"CustomResourceDefinition .* is managed by {tool}"):
        await gitops.cluster.apply(schema, adopt=True)
    with pytest.raises(moorage.InputError, match=f"ConfigMap .*/a is managed by {tool}'s {kind} .*/app") as refusal:
        await gitops.cluster.apply(config_map("a"), config_map("b"), adopt=True)
    assert not gitops.cluster.writes()

    commands = [shlex.split(line) for line in str(refusal.value).splitlines() if line.startswith("kubectl ")]
    assert (commands[0][3], commands[-1][1], commands[-1][3:5]) == ("root", "delete", ["app", "-n"])
    for words in commands:
        subprocess.run(words, check=True, capture_output=True)
    uid = await gitops.cluster.uid(config_map("a"))
    await gitops.cluster.apply(config_map("a"), adopt=True)
    assert await gitops.cluster.uid(config_map("a")) == uid


async def test_the_advice_stops_each_parent_before_its_children(gitops):
    chain = [gitops.controller("Kustomization", name) for name in ("z-root", "middle", "a-leaf")]
    await gitops.reconcile(chain[0], *chain[:2])
    await gitops.reconcile(chain[1], chain[2])
    await gitops.reconcile(chain[2], config_map("a"))
    with pytest.raises(moorage.InputError) as refusal:
        await gitops.command("apply", *map(gitops.release, reversed(chain)))
    deletes = [line.split()[3] for line in str(refusal.value).splitlines() if line.startswith("kubectl delete")]
    assert deletes == ["z-root", "middle", "a-leaf"]
    with pytest.raises(moorage.InputError) as refusal:
        await gitops.command("apply", gitops.release(chain[2]), gitops.release(chain[0]))
    commands = [line.split()[1:4:2] for line in str(refusal.value).splitlines() if line.startswith("kubectl ")]
    assert commands[:3] == [["patch", "z-root"], ["delete", "z-root"], ["patch", "middle"]]


async def test_a_release_lets_go_of_what_it_drops_if_a_controller_has_taken_that(gitops):
    await gitops.cluster.apply(config_map("a"), config_map("b"))
    await gitops.reconcile(gitops.controller("Kustomization", "app"), config_map("a"))
    await gitops.cluster.apply(config_map("b"))
    assert await gitops.cluster.live(config_map("a"))
