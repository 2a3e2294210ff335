"""Updates go through, or are refused before the first write."""

import json
import subprocess
from functools import partial

import pytest

from moorage import Action, Change, ClusterError, InputError, State
from moorage.kube.client import Client
from tests.builders import (
    annotated,
    claim,
    config_map,
    crd,
    inside,
    job,
    secret,
    service,
    thing,
    webhook,
    widget,
    workload,
)
from tests.releases import outcome


async def test_an_object_that_is_not_ours_needs_adopt(release):
    await release.outsider_applies(config_map("theirs", k="v"))
    with pytest.raises(InputError, match=r"ConfigMap .*/theirs exists already.*--adopt"):
        await release.attempt(config_map("theirs", k="v"), config_map("new"))
    assert release.writes() == []


@pytest.mark.parametrize("tool", ["kubectl", "kubectl --server-side", "helm"])
async def test_adopting_takes_over_the_old_tool_s_fields(release, tools, tmp_path, tool):
    old = [config_map("a", kept="1", dropped="2"), workload("web", minReadySeconds=1), service("web")]
    (tmp_path / "templates").mkdir()
    (tmp_path / "templates/all.yaml").write_text("\n---\n".join(map(json.dumps, old)))
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: old, version: 1.0.0}")
    kubectl = ["kubectl", "apply", "-f", "templates", f"--cache-dir={tmp_path}", *tool.split()[1:]]
    command = ["helm", "install", "old", "."] if tool == "helm" else kubectl
    subprocess.run([*command, "-n", release.namespace], cwd=tmp_path, env=release.sandbox.env, check=True)
    await release.outsider_patches(config_map("a"), {"data": {"theirs": "3"}}, "some-controller")
    uids, address = [await release.uid(o) for o in old], (await release.live(old[2]))["spec"]["clusterIP"]

    new = config_map("a", kept="1"), workload("web"), service("web")
    result = await release.apply(*new, adopt=True)
    listed = {change.path for o in result.objects for change in o.changes if not change.path.startswith("metadata.")}
    assert listed == {"data.dropped", "spec.minReadySeconds"}
    assert (await release.live(new[0]))["data"] == {"kept": "1", "theirs": "3"}
    assert "minReadySeconds" not in (await release.live(new[1]))["spec"]
    assert (await release.live(new[2]))["spec"]["clusterIP"] == address
    assert [await release.uid(o) for o in new] == uids
    assert await release.writes_nothing(*new)


async def test_a_key_renamed_in_string_data_goes(release):
    await release.apply(secret("s", a="1", b="2"))
    await release.apply(secret("s", a="1", c="3"))
    assert sorted((await release.live(secret("s")))["data"]) == ["a", "c"]


@pytest.mark.parametrize(
    ("kind", "field", "strategy"),
    [("Deployment", "strategy", "Recreate"), ("StatefulSet", "updateStrategy", "OnDelete")],
)
async def test_leaving_rolling_updates_clears_their_defaults(release, kind, field, strategy):
    before, after = workload("web", kind), workload("web", kind, **{field: {"type": strategy}})
    await release.apply(before)
    uid = await release.uid(before)
    plan = await release.plan(after)
    assert Change(f"spec.{field}.type", "RollingUpdate", strategy) in plan.objects[0].changes
    await release.apply(after)
    assert (await release.uid(after), (await release.live(after))["spec"][field]) == (uid, {"type": strategy})
    assert await release.writes_nothing(after)


async def test_an_immutable_change_replaces_only_when_allowed(release):
    rbac = "rbac.authorization.k8s.io"

    def objects(variant):
        role = {"apiGroup": rbac, "kind": "ClusterRole", "name": variant}
        web = workload(variant) | {"metadata": {"name": "web"}}
        return thing(f"{rbac}/v1", "RoleBinding", "b", roleRef=role), web, job("once", pods={"image": variant})

    await release.apply(*objects("view"))
    uids = {await release.uid(body) for body in objects("view")}
    with pytest.raises(InputError, match="--allow-replace") as refusal:
        await release.attempt(*objects("edit"))
    assert str(refusal.value).count("--allow-replace") == 3
    result = await release.apply(*objects("edit"), allow_replace=True)
    assert {o.action for o in result.objects} == {Action.REPLACE}
    assert not uids & {await release.uid(body) for body in objects("edit")}


async def test_a_typo_deletes_nothing_and_is_found_before_the_first_write(release):
    await release.apply(job("once"), workload("web"))
    before = len(release.writes())
    invalid_and_immutable = job("once", pods={"image": "app:2", "container": {"imagePullPolicy": "Sometimes"}})
    for typo, cause in (invalid_and_immutable, "Sometimes"), (workload("web", replicaz=2), "replicaz"):
        with pytest.raises(InputError, match=cause):
            await release.attempt(typo, config_map("new"), allow_replace=True)
    assert len(release.writes()) == before


async def test_a_claim_is_replaced_only_on_both_opt_ins(release):
    changed = claim("data", accessModes=["ReadWriteMany"])
    await release.apply(claim("data"))
    with pytest.raises(InputError, match="--prune-volumes"):
        await release.attempt(changed, allow_replace=True)
    result = await release.apply(changed, allow_replace=True, prune_volumes=True)
    assert result.objects[0].action is Action.REPLACE


async def test_a_check_is_put_off_while_the_crd_is_about_to_change(release):
    def schema(*fields):
        return {"type": "object", "properties": {field: {"type": "integer"} for field in fields}}

    await release.apply(crd(release.group, spec=schema("old")), widget(release.group, old=1))
    await release.apply(crd(release.group, spec=schema("old", "new")), widget(release.group, new=2))
    assert (await release.live(widget(release.group)))["spec"] == {"new": 2}


@pytest.mark.parametrize(
    ("fields", "is_new"), [({"a": {"type": "integer"}}, False), ({"b": {"type": "integer", "maximum": 1}}, True)]
)
async def test_an_instance_outwaits_the_old_schema_of_an_updated_crd(release, monkeypatch, fields, is_new):
    old, new = (
        crd(release.group, spec={"type": "object", "properties": p}) for p in (fields, {"b": {"type": "integer"}})
    )
    await release.apply(old, *[widget(release.group)] * (not is_new))
    apply, held = Client.apply, []

    async def lagging(self, resource, body, **options):
        """The CRD's update takes effect only once the old schema has refused an instance."""
        if body["kind"] == new["kind"] and not options.get("dry_run"):
            held.append(partial(apply, self, resource, body, **options))
            options["dry_run"] = True
        try:
            return await apply(self, resource, body, **options)
        except ClusterError:
            while held:
                await held.pop()()
            raise

    monkeypatch.setattr(Client, "apply", lagging)
    await release.apply(new, widget(release.group, b=2))
    assert (await release.live(widget(release.group)))["spec"] == {"b": 2}


async def test_a_release_can_repair_its_own_broken_webhook(release):
    rest = service("hook"), webhook(release.namespace, "", "configmaps")
    await release.apply(workload("hook"), *rest, config_map("a", k="1"))
    await release.apply(workload("hook", replicas=0), *rest, config_map("a", k="1"))
    await release.apply(workload("hook", replicas=1), *rest, config_map("a", k="2"))
    assert (await release.live(config_map("a")))["data"] == {"k": "2"}


async def test_nulls_go_where_the_schema_forbids_them(release):
    fields = {"strict": {"type": "string"}, "open": {"type": "string", "nullable": True}}
    definition, instance = crd(release.group, spec={"type": "object", "properties": fields}), widget(release.group)
    await release.sibling("crds").apply(definition)
    web = workload("web", replicas=None, pods={"volumes": [{"name": "v", "emptyDir": {}}]})
    objects = widget(release.group, strict=None, open=None), web
    await release.apply(*objects)
    assert (await release.live(instance))["spec"] == {"open": None}
    assert await release.writes_nothing(*objects)
    plan = await release.plan(widget(release.group, strict="a"), web)
    found = [change for each in plan.objects for change in each.changes]
    assert found == [Change("spec", {"open": None}, None), Change("spec.strict", None, "a")]


async def test_plan_works_on_an_empty_cluster_and_marks_what_it_could_not_check(release):
    new = f"{release.namespace}-new"
    unchecked = inside(new, config_map("a")), widget(release.group)
    plan = await release.plan(*unchecked, thing("v1", "Namespace", new), crd(release.group), config_map("b"))
    assert plan.ok and plan.changed and plan.revision == 1
    assert {o.action for o in plan.objects} == {Action.CREATE}
    assert {o.ref.name for o in plan.objects if o.notes} == {"a", "w"}
    assert release.writes() == []


async def test_plan_reports_a_create_that_the_server_would_refuse(release):
    plan = await release.plan(workload("web", replicas=-1), config_map("a"))
    assert not plan.ok
    assert outcome(plan, workload("web")).state is State.FAILED


async def test_a_secret_s_values_stay_out_of_plans_and_errors(release):
    copy = {"kubectl.kubernetes.io/last-applied-configuration": "old-marker", "kapp.k14s.io/original": "old-marker"}
    await release.outsider_creates(annotated(secret("s", changed="old-marker", gone="old-marker"), copy), "kapp")
    plan = await release.plan(
        secret("s", changed="new-marker", added="new-marker"), secret("t", k="new-marker"), adopt=True
    )
    assert {"data.changed", "data.added"} <= {change.path for change in outcome(plan, secret("s")).changes}
    wrong_type = secret("u", k="new-marker") | {"type": "kubernetes.io/dockerconfigjson"}
    wrong_type["stringData"][".dockerconfigjson"] = "new-marker"
    with pytest.raises(InputError) as refused:
        await release.attempt(wrong_type)
    failed = await release.attempt(annotated(wrong_type, {"moorage.dev/on-error": "ignore"}))
    assert outcome(failed, wrong_type).state is State.FAILED
    shown = repr([plan, plan.objects, refused.value, failed, failed.objects, release.events])
    assert not any(marker in shown for marker in ("old-marker", "new-marker", "b2xkLW1hcmtlcg", "bmV3LW1hcmtlcg"))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (thing("apps/v1", "Deploymnet", "web"), "did you mean Deployment"),
        (thing("extensions/v1beta1", "Deployment", "web"), "apps/v1"),
        (thing("nowhere.example.com/v1", "Nothing", "n"), "add its CRD"),
        (config_map("$(user)"), "name"),
    ],
)
async def test_bad_input_is_refused_before_any_write(release, body, message):
    with pytest.raises(InputError, match=message):
        await release.attempt(config_map("fine"), body)
    assert release.writes() == []


async def test_a_missing_namespace_is_named_and_can_be_created(release):
    home = f"{release.namespace}-missing"
    with pytest.raises(InputError, match="--create-namespace"):
        await release.attempt(config_map("a"), namespace=home)
    await release.apply(config_map("a"), namespace=home, create_namespace=True)
    assert await release.live(inside(home, config_map("a")))


async def test_an_account_limited_to_one_namespace_works_there(release):
    await release.restrict_to({"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]})
    await release.apply(workload("web"), claim("data"), config_map("a"))
    assert await release.writes_nothing(workload("web"), claim("data"), config_map("a"))
    with pytest.raises(ClusterError, match='cannot get resource "clusterroles"'):
        await release.attempt(thing("rbac.authorization.k8s.io/v1", "ClusterRole", release.namespace))
    assert (await release.delete()).ok


async def test_a_declined_plan_changes_nothing(release):
    with pytest.raises(InputError, match="nothing was changed"):
        await release.attempt(config_map("a"), confirm=lambda plan: not plan.changed)
    assert release.writes() == []


async def test_an_instance_is_updated_when_its_crd_moves_to_another_version(release, monkeypatch):
    moved = crd(release.group, versions=("v1", "v2"))
    moved["spec"]["versions"][0]["served"] = False
    instance = widget(release.group, a=2, b=2) | {"apiVersion": f"{release.group}/v2"}
    options = {"ignore_paths": ["Widget/w:spec.b"]}
    await release.apply(crd(release.group), widget(release.group, a=1, b=1), **options)
    get, missed = Client.get, []

    async def lagging(self, resource, *place, **more):
        """Once the CRD has changed, the server serves neither version until it has been asked for the new one."""
        if resource.kind == "Widget" and "v2" not in missed and (await release.live(moved))["spec"]["versions"][1:]:
            missed.append(resource.version)
            return None
        return await get(self, resource, *place, **more)

    monkeypatch.setattr(Client, "get", lagging)
    assert outcome(await release.apply(moved, instance, **options), instance).action is Action.UPDATE
    assert "v2" in missed
    assert (await release.live(instance))["spec"] == {"a": 2, "b": 1}


async def test_a_secret_s_previous_value_stays_out_of_quoted_logs(release):
    await release.apply(secret("s", k="old-marker"))
    failing = job("login", pods={"node": {"fail": "Error", "log": "refused old-marker"}})
    assert "refused (hidden)" in str(outcome(await release.attempt(secret("s", k="rotated"), failing), failing).details)
