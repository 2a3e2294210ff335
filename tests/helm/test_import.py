"""`import helm` takes over what the real Helm has deployed."""

import asyncio
import base64
import json
import subprocess
import sys

import pytest
import yaml

import moorage
from moorage import InputError, NoSuchReleaseError, Sources, State
from moorage.report.summary import last_line
from tests.builders import annotated, config_map, job, secret, thing, workload
from tests.helm.charts import hook, write_chart
from tests.releases import outcome, succeeded
from tests.sandbox.waiting import eventually

WEB, KEY, SESSION, MIGRATE = workload("web"), secret("key"), secret("session"), job("migrate")
only_helm_4 = pytest.mark.parametrize("helm", ["4"], indirect=True)


@pytest.fixture
def chart(tmp_path):
    def write(number, *more):
        return write_chart(
            tmp_path / str(number) / "app",
            hook(secret("key", k="{{ randAlphaNum 16 }}"), "pre-install"),
            hook(MIGRATE, "pre-upgrade"),
            secret("session", k="{{ randAlphaNum 16 }}"),
            workload("web", pods={"image": f"app:{number}"}),
            config_map(f"only-{number}"),
            *more,
            version=f"{number}.0.0",
        )

    return write


def import_helm(release, **options):
    return moorage.aio.import_helm(release.name, **release.options(**options))


async def contents(release, *bodies):
    lives = [await release.live(body) for body in bodies]
    return [(live["metadata"]["uid"], live.get("spec"), live.get("data")) for live in lives]


def record(number):
    return secret(f"sh.helm.release.v1.shop.v{number}")


async def test_nothing_changes_and_the_history_comes_along(release, helm, chart):
    await helm(release, "install", "shop", chart(1))
    await helm(release, "upgrade", "shop", chart(2, thing("v1", "Service", "bad", spec={"ports": []})), ok=False)
    await helm(release, "upgrade", "shop", chart(3), "--set=password=hunter2-hunter2")
    before = await contents(release, WEB, KEY, SESSION, MIGRATE)
    result = succeeded(await import_helm(release))
    assert await contents(release, WEB, KEY, SESSION, MIGRATE) == before
    assert "helm get values shop" in result.notes[0] and "hunter2" not in repr((result, result.objects))
    assert [(r.number, r.operation, r.result, r.source) for r in await release.history()] == [
        (1, "install", "deployed", "app-1.0.0"),
        (2, "upgrade", "failed", "app-2.0.0"),
        (3, "import", "deployed", "app-3.0.0"),
    ]
    assert State.WAITING_FOR_UPGRADE not in {each.state for each in (await release.status()).objects}

    assert succeeded(await release.rollback()).revision == 4
    assert (await release.live(WEB))["spec"]["template"]["spec"]["containers"][0]["image"] == "app:1"
    assert await release.live(config_map("only-1")) and not await release.live(config_map("only-3"))
    succeeded(await moorage.aio.apply("shop", Sources([chart(4)]), **release.options()))
    assert await contents(release, KEY) == before[1:2]
    succeeded(await release.delete())
    assert not await release.live(WEB)


@only_helm_4
async def test_what_has_changed_since_helm_s_revision_is_left_until_the_next_apply(release, helm, chart):
    failing, gone = job("failing", pods={"node": {"fail": "Error"}}), job("gone", ttlSecondsAfterFinished=0)
    await helm(release, "install", "shop", chart(1, failing, gone, config_map("moved")))
    await release.outsider_patches(
        WEB, {"spec": {"template": workload("web", pods={"image": "fix"})["spec"]["template"]}}
    )
    await release.outsider_applies(annotated(config_map("moved"), {"meta.helm.sh/release-name": "other"}))
    await release.outsider_deletes(config_map("only-1"))

    async def have_ended():
        return not await release.live(gone) and (await release.live(failing))["status"].get("conditions")

    await eventually(have_ended)
    before = await contents(release, WEB, failing)
    result = succeeded(await import_helm(release))
    assert await contents(release, WEB, failing) == before
    assert not await release.live(config_map("only-1")) and not await release.live(gone)
    assert "containers[name=main].image" in outcome(result, WEB).reason
    assert sorted(each.split()[2] for each in result.warnings) == ["is", "now"]
    assert outcome(await release.status(), WEB).state is State.WAITING_FOR_UPGRADE

    succeeded(await moorage.aio.apply("shop", Sources([chart(2)]), **release.options()))
    assert not await release.live(failing) and await release.live(config_map("moved"))


@only_helm_4
@pytest.mark.parametrize("at_once", [True, False])
async def test_forgetting_helm_s_record_keeps_the_values(release, helm, chart, at_once):
    await helm(release, "install", "shop", chart(1), "--set=size=2")
    if not at_once:
        succeeded(await import_helm(release))
        assert not (again := succeeded(await import_helm(release))).changed
        assert " is managed by moorage (revision 1)" in last_line(again)
        succeeded(await moorage.aio.apply("shop", Sources([chart(2)], set=["size=2"]), **release.options()))
    assert "moorage.shop.helm-values" in succeeded(await import_helm(release, forget=True)).notes[0]
    saved = await release.live(secret("moorage.shop.helm-values"))
    assert yaml.safe_load(base64.b64decode(saved["data"]["values"])) == {"size": 2}
    assert not await release.live(record(1)) and len(await release.history()) == 2 - at_once


@only_helm_4
async def test_a_release_that_cannot_be_taken_over_is_refused_with_no_write(release, helm, chart):
    async def refused(error, words):
        before = len(release.writes())
        with pytest.raises(error, match=words):
            await import_helm(release, forget=True)
        assert len(release.writes()) == before

    await refused(NoSuchReleaseError, "Helm has no release shop")
    await helm(release, "install", "shop", chart(1))
    await release.apply(config_map("unrelated"))
    await refused(InputError, "a release shop of its own, without Helm's Secret")
    await helm(release, "upgrade", "shop", chart(2, thing("v1", "Service", "bad", spec={"ports": []})), ok=False)
    await refused(InputError, "revision 2 of Helm's release shop is failed: .*helm rollback")
    await release.outsider_patches(record(2), {"stringData": {"release": "H4sIAAAA"}})
    await refused(InputError, r"Secret sh.helm.release.v1.shop.v2 is damaged")


@only_helm_4
async def test_the_command_line_imports_tests_and_rolls_back(release, helm, chart):
    async def cli(*words):
        place = f"--kubeconfig={release.kubeconfig}", f"--namespace={release.namespace}", "--output=json"
        command = [sys.executable, "-m", "moorage", *words, *place]
        return json.loads(await asyncio.to_thread(subprocess.check_output, command, stdin=subprocess.DEVNULL))

    await helm(release, "install", "shop", chart(1))
    await helm(release, "upgrade", "shop", chart(2, hook(job("check"), "test")))
    with pytest.raises(InputError, match="`moorage import helm shop` for the whole release"):
        await release.attempt(WEB)
    assert (await cli("import", "helm", "shop", "--forget"))["revision"] == 2
    assert not await release.live(record(2))
    assert [(each["name"], each["state"]) for each in (await cli("test", "shop"))["objects"]] == [("check", "Ready")]
    assert (await cli("rollback", "shop"))["revision"] == 3
    assert await release.live(config_map("only-1"))
