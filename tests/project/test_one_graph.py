"""The releases of a project are planned together, and run under one scheduler."""

import asyncio
import itertools

import pytest

import moorage
from moorage import Action, InputError, State, to_yaml
from moorage.kube.resources import LEASES
from moorage.release import lock
from moorage.release.lock import Lock, hold, hold_all
from tests.builders import annotated, config_map, crd, inside, job, secret, service, thing, webhook, widget, workload
from tests.releases import outcome

A, B = config_map("a"), config_map("b")
FAILING = job("failing", pods={"node": {"fail": "Error"}})
STUCK = workload("stuck", pods={"node": {"fail": "ImagePullBackOff"}})
OUTLASTING = {"moorage.dev/timeout": "7s", "moorage.dev/on-error": "ignore"}


def using(name, settings):
    return workload(name, pods={"volumes": [{"name": "v", "configMap": {"name": settings}}]})


def namespace_named(name, **labels):
    return thing("v1", "Namespace", name, labels=labels or None)


async def test_two_releases_may_each_need_the_others_crd(project, release):
    a, b = f"a.{release.group}", f"b.{release.group}"
    project.write(one=[crd(a), widget(b)], two=[crd(b), widget(a)])
    plan = await project.run("plan")
    assert plan.ok and plan.changed and release.writes() == []
    result = await project.apply()
    assert [(each.release, each.revision) for each in result.releases] == [("one", 1), ("two", 1)]
    assert release.refused() == [] and await project.writes_nothing()
    assert (await moorage.aio.status("two", **release.options())).ok
    await project.delete(confirm=lambda plan: all(o.action is Action.DELETE for r in plan.releases for o in r.objects))
    assert [await release.live(crd(a)), await release.live(crd(b))] == [None, None]
    assert await moorage.aio.releases(**release.options()) == []


async def test_an_object_waits_for_a_siblings_webhook(project, release):
    hook = [workload("hook"), service("hook"), webhook(release.namespace, "", "secrets")]
    hook[2]["webhooks"][0]["objectSelector"] = {"matchLabels": {"checked": "yes"}}
    checked = thing("v1", "Secret", "checked", labels={"checked": "yes"})
    app, policy = (await project.write(app=[checked], policy=hook).apply()).releases
    assert outcome(app, checked).started >= outcome(policy, hook[0]).finished and release.refused() == []
    await project.delete()


async def test_a_failure_skips_only_what_depends_on_it(project, release):
    await project.write(web=[config_map("old")], other=[config_map("gone")]).apply()
    follower = annotated(config_map("follower"), {"moorage.dev/depends-on": "Job/failing"})
    project.write(
        db=[FAILING, config_map("settings")],
        web={"needs": ["db"], "objects": []},
        late={"needs": ["web"], "objects": [config_map("late")]},
        part=[follower, config_map("free")],
        other=[using("other", "settings")],
    )
    db, web, late, part, other = (await project.run("apply")).releases
    assert [each.ok for each in (db, web, late, part, other)] == [False, False, False, False, True]
    assert outcome(part, follower).blocked_by == outcome(late, config_map("late")).blocked_by == db.objects[-1].ref
    assert "needs release db" in web.error
    there = [bool(await release.live(config_map(name))) for name in ("old", "late", "follower", "free", "gone")]
    assert there == [True, False, False, True, False]


@pytest.mark.parametrize("ending", [{"timeout": "5s"}, {"onFailure": "abort", "objects": [STUCK, FAILING]}])
async def test_a_release_that_ends_early_stops_no_other(project, release, ending):
    slow = annotated(workload("slow", pods={"node": {"fail": "ImagePullBackOff"}}), OUTLASTING)
    last = annotated(config_map("last"), {"moorage.dev/depends-on": "Deployment/slow"})
    project.write(
        early={"objects": [STUCK], **ending}, held={"needs": ["early"], "objects": [secret("held")]}, other=[slow, last]
    )
    early, held, other = (await project.run("apply")).releases
    assert (early.ok, other.ok, held.objects[0].state) == (False, True, State.SKIPPED)
    assert await release.live(last)


async def test_needs_orders_whole_releases_and_delete_reverses_it(project, release):
    project.write(web={"needs": ["db"], "objects": [workload("web")]}, db=[workload("db"), job("setup")])
    web, db = (await project.apply()).releases
    assert web.objects[0].started >= max(each.finished for each in db.objects)
    web, db = (await project.delete()).releases
    assert web.objects[0].finished <= min(each.started for each in db.objects)


async def test_a_chart_sees_its_siblings_kinds_and_may_insist_on_them(project, release, tools):
    has = f'.Capabilities.APIVersions.Has "{release.group}/v1/Widget"'
    app = project.chart(
        "app", w=f'{{{{ if not ({has}) }}}}{{{{ fail "no widgets" }}}}{{{{ end }}}}\n{to_yaml([widget(release.group)])}'
    )
    project.write(app=app, kinds=project.chart("kinds", crd=to_yaml([crd(release.group)])))
    assert {each["kind"] for each in moorage.render(project.read("app"))} == {"Widget"}
    await project.apply()
    assert await release.live(widget(release.group)) and await project.writes_nothing()


async def test_a_namespace_and_an_equal_crd_are_shared(project, release):
    name = f"{release.namespace}-shared"
    one = [namespace_named(name, one="yes"), crd(release.group), inside(name, config_map("one"))]
    two = [namespace_named(name, two="yes"), crd(release.group), inside(name, widget(release.group))]
    await project.write(one=one, two=two).apply()
    labels = (await release.live(one[0]))["metadata"]["labels"]
    assert {"one", "two"} <= labels.keys() and release.refused() == [] and await project.writes_nothing()
    one[1] = two[1] = crd(release.group, versions=("v2", "v1"))
    await project.write(two=two, one=one).apply()
    assert await project.owner(one[0]) == await project.owner(one[1]) == "one" and await project.writes_nothing()
    await project.delete()
    assert [await release.live(one[0]), await release.live(one[1])] == [None, None]


async def test_a_release_lives_in_a_namespace_that_a_later_one_defines(project, release):
    name = f"{release.namespace}-home"
    home = namespace_named(name, by="web")
    project.write(db={"namespace": name, "objects": [config_map("db")]}, web={"needs": ["db"], "objects": [home]})
    plan = await project.run("plan")
    assert plan.ok and not any(each.warnings for each in plan.releases)
    await project.apply()
    assert await project.owner(home) == "web" and release.refused() == [] and await project.writes_nothing()
    assert (await project.delete()).releases[1].objects[0].reason == "it is the namespace of release db"


@pytest.mark.parametrize("first", [config_map("twice"), crd("example.com")], ids=["object", "crd"])
async def test_what_two_releases_define_is_refused(project, release, first):
    second = crd("example.com", scope="Cluster") if first["kind"] != "ConfigMap" else first
    with pytest.raises(InputError, match=r"release one \(.*one.yaml:1\) and by release two \(.*two.yaml:1\)"):
        await project.write(one=[first], two=[second]).apply()
    assert release.writes() == []
    [finding] = moorage.lint(project.read())
    assert (finding.rule, finding.file.endswith("one.yaml"), finding.line) == ("invalid-release", True, 1)


async def test_what_a_siblings_pod_uses_is_not_pruned(project, release):
    await project.write(config=[config_map("settings")], web=[using("web", "settings")]).apply()
    assert moorage.lint(project.read()) == ()
    config, _ = (await project.write(config=[], web=[using("web", "settings")]).apply()).releases
    assert "still uses it" in config.objects[0].reason and await release.live(config_map("settings"))


def test_one_releases_graph_tells_a_siblings_object_from_an_outside_one(tmp_path):
    def waiting(name):
        return annotated(config_map(name), {"moorage.dev/depends-on": "ConfigMap/outside, ConfigMap/one"})

    first = annotated(config_map("one"), {"moorage.dev/depends-on": "ConfigMap/outside"})
    for name, body in ("one", first), ("two", waiting("two")):
        (tmp_path / f"{name}.yaml").write_text(to_yaml([body]))
    (tmp_path / "moorage.yaml").write_text(
        "releases: [{name: one, sources: [one.yaml]}, {name: two, sources: [two.yaml]}]"
    )
    graph = moorage.dependencies(moorage.read_project(tmp_path, release="two"))
    assert {ref.name: node.release for ref, node in graph.nodes.items()} == {
        "outside": "two",
        "one": "one",
        "two": "two",
    }


async def test_lists_and_watches_are_shared(project, release):
    await project.write(**{f"r{i}": [workload(f"w{i}")] for i in range(4)}).apply()
    assert await project.writes_nothing()
    calls = [call for call in release.requests() if call.get("objectRef", {}).get("resource") == "deployments"]
    assert sum(call["verb"] == "list" for call in calls) <= 2


async def test_a_selection_leaves_other_releases_alone(project, release):
    project.write(one=[config_map("a"), config_map("b")], two=[config_map("c")])
    one, two = (await project.apply(only=moorage.predicates.name("a"))).releases
    assert ([each.ref.name for each in one.objects], two.objects, two.revision) == (["a"], (), None)
    with pytest.raises(InputError, match="matches no object"):
        await project.apply(only=moorage.predicates.name("d"))


async def test_status_covers_every_release_and_follows_changes(project, release):
    await project.write(one=[config_map("a", k="v")], two=[config_map("b")]).apply("one")
    assert [each.error for each in (await project.run("status")).releases] == ["", "it is not installed"]
    assert (await project.run("status", sources=True)).releases[1].objects[0].state is State.MISSING
    await project.apply()
    results = moorage.aio.watch_project(project.read(), cluster=moorage.Cluster(release.kubeconfig))
    assert (await anext(results)).ok
    await release.outsider_patches(config_map("a"), {"data": {"k": "edited"}})
    assert [each.ok for each in (await anext(results)).releases] == [False, True]
    await results.aclose()


async def test_runs_that_want_the_same_locks_in_other_orders_all_get_them(client, namespace):
    inside_now = []

    async def run(names):
        async with hold_all([Lock(client, namespace, name, str) for name in names], deadline=None):
            inside_now.append(names)
            await asyncio.sleep(0.05)
            assert inside_now.pop() == names and not inside_now

    await asyncio.gather(*map(run, ["abcd", "dcba", "bdac", "cadb"]))


async def test_a_run_with_many_locks_holds_them_for_longer_and_a_rival_waits_that_long(client, namespace, monkeypatch):
    async with hold_all([Lock(client, namespace, f"lock-{n}", str) for n in range(16)], deadline=None):
        lease = await client.get(LEASES, namespace, "lock-0")
    assert lease["spec"]["leaseDurationSeconds"] == 30
    await client.create(LEASES, lease | {"metadata": {"namespace": namespace, "name": "left"}})
    times = itertools.count(step=5)
    monkeypatch.setattr(lock, "_now", lambda: next(times))
    monkeypatch.setattr(lock, "POLL_EVERY", 0)
    await Lock(client, namespace, "left", str).until_free()
    assert next(times) == 40


async def test_a_run_that_waited_plans_again_and_takes_the_locks_that_it_then_needs(project, release, client):
    await project.write(one=[config_map("a")], two=[config_map("b")]).apply()
    project.write(one=[config_map("a", k="new")], two=[config_map("b")])
    is_waiting = asyncio.Event()

    def on_event(event):
        if isinstance(event, moorage.Notice) and event.release == "one":
            is_waiting.set()

    async with hold(client, release.namespace, "moorage.one", deadline=None, on_wait=str):
        running = asyncio.ensure_future(project.apply(on_event=on_event))
        await is_waiting.wait()
        await release.outsider_deletes(config_map("b"))
    assert [each.objects[0].action for each in (await running).releases] == [Action.UPDATE, Action.CREATE]


async def test_decrypted_values_are_hidden_in_plans_and_in_later_commands(project, release, encrypt):
    project.write(one=[])
    (project.folder / "one.yaml").write_text(
        encrypt(to_yaml([config_map("a", token="open-sesame", pin="7")]), "--encrypted-regex=^data$")
    )
    shown = repr([o for each in (await project.run("plan")).releases for o in each.objects])
    await project.apply()
    assert (await release.live(config_map("a")))["data"] == {"token": "open-sesame", "pin": "7"}
    [stored] = await moorage.aio.show("one", **release.options())
    assert "sesame" not in shown and set(stored["data"].values()) == {"(hidden)"}


async def test_a_decrypted_image_stays_hidden_under_a_new_tag(project, release, encrypt):
    web = encrypt(to_yaml([workload("web", pods={"image": "example.com/sesame:1"})]), "--encrypted-regex=^image$")
    for tag in ":2", ":3":
        project.write(one={"objects": [], "images": {"example.com/sesame": tag}})
        (project.folder / "one.yaml").write_text(web)
        [planned] = (await project.run("plan")).releases
        await project.apply()
        [stored] = await moorage.aio.show("one", **release.options())
        assert "sesame" not in repr([planned.objects, stored])
    assert [(each.before, each.after) for each in planned.objects[0].changes] == [("(hidden)", "(hidden)")]


async def test_a_shared_namespace_with_two_values_of_a_label_settles(project, release):
    def home(name):
        return thing("v1", "Namespace", f"{release.namespace}-s", labels={"app.kubernetes.io/instance": name})

    await project.write(one=[home("one")], two=[home("two")]).apply()
    assert await project.writes_nothing()
    assert (await release.live(home("one")))["metadata"]["labels"]["app.kubernetes.io/instance"] == "one"


async def test_a_file_that_is_encrypted_in_place_is_hidden_from_then_on(project, release, tools, encrypt):
    chart = project.chart(
        "app", a="{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {t: {{ .Values.t }} }}"
    )
    values = project.folder / "values.yaml"
    values.write_text("t: open-sesame\n")
    await project.write(app=chart | {"values": ["values.yaml"]}).apply()
    values.write_text(encrypt("t: open-sesame\n"))
    await project.apply()
    await release.outsider_patches(A, {"data": {"t": "drifted"}})
    assert "sesame" not in repr((await project.run("plan")).releases[0].objects)


async def test_a_crd_that_charts_bring_unless_it_is_there_stays(project, release, tools):
    unless = f'{{{{ if not (.Capabilities.APIVersions.Has "{release.group}/v1") }}}}'
    text = f"{unless}\n{to_yaml([crd(release.group)])}\n{{{{ end }}}}"
    await project.write(
        one=project.chart("one", c=text, a=to_yaml([A])), two=project.chart("two", c=text, b=to_yaml([B]))
    ).apply()
    assert (await project.writes_nothing(), bool(await release.live(crd(release.group)))) == (True, True)


async def test_a_rollback_on_failure_spares_what_a_siblings_pod_uses(project, release):
    web = workload("web", pods={"container": {"envFrom": [{"configMapRef": {"name": "settings"}}]}})
    await project.write(one=[A], two=[B]).apply()
    late = annotated(FAILING, {"moorage.dev/depends-on": "Deployment/web"})
    project.write(one={"onFailure": "rollback", "objects": [A, config_map("settings"), late]}, two=[B, web])
    one, two = (await project.run("apply")).releases
    assert one.rolled_back_to == 1 and two.ok and await release.live(config_map("settings"))
