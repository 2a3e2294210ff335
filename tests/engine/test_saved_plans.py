"""`apply` with a saved plan does what was reviewed, or nothing."""

import asyncio
import base64
import json
import re
from pathlib import Path

import pytest

import moorage
from moorage import InputError
from moorage.engine.plan.saved import decode, encode
from tests.builders import config_map, job, secret, workload
from tests.helm.charts import hook, write_chart
from tests.releases import succeeded

SAMPLE = Path(__file__).with_name("format-1.plan")


@pytest.fixture
def saved(tmp_path):
    return tmp_path / "shop.plan"


async def refuses(release, saved, difference, *objects, **options):
    before = len(release.writes())
    with pytest.raises(InputError, match=difference):
        await release.attempt(*objects, plan=saved, **options)
    return len(release.writes()) == before


async def test_each_difference_is_named_and_other_activity_is_none(release, saved):
    same, old, login = config_map("same", k="v"), config_map("old"), secret("s", password="Second-password")
    await release.apply(config_map("a", level="one"), same, old, secret("s", password="First-password"))
    reviewed = a, *rest = config_map("a", level="two"), same, login
    await release.plan(*reviewed, out=saved)

    for objects, difference in (
        ((config_map("a", level="three"), *rest), r"/a differs in the sources: data.level"),
        ((a, same, secret("s", password="Third")), r"/s differs in the sources: data.password"),
        ((*reviewed, config_map("more")), r"/more is new in the sources"),
        ((a, login), r"/same has left the sources"),
    ):
        assert await refuses(release, saved, difference, *objects)
    assert await refuses(release, saved, "/old was to be deleted, and would now be left alone", *reviewed, prune=False)
    assert await refuses(release, saved, "roll-on-config differ", *reviewed, roll_on_config=True)
    assert await refuses(release.sibling("other"), saved, "/other was not reviewed", config_map("b"))

    for body, key, edited, was, difference in (
        (a, "level", "hotfix", "one", "/a has changed in the cluster: data.level"),
        (same, "k", "w", "v", "/same was to be left alone, and would now be updated: data.k"),
        (login, "password", "eA==", base64.b64encode(b"First-password").decode(), "/s has changed .*: data.password"),
    ):
        await release.outsider_patches(body, {"data": {key: edited}})
        assert await refuses(release, saved, difference, *reviewed)
        await release.outsider_patches(body, {"data": {key: was}})

    for body in (*reviewed, old):
        await release.outsider_patches(body, {"metadata": {"annotations": {"seen": "yes"}}})
    await release.apply(*reviewed, plan=saved)
    assert (await release.live(a))["data"] == {"level": "two"} and not await release.live(old)
    assert await refuses(release, saved, "/a was to be updated, and would now be left alone", *reviewed)


async def test_the_file_tells_nothing_and_fits_only_its_cluster(release, saved, tmp_path):
    objects = secret("s", password="Plain-password"), config_map("a", url="db://me:Plain-password@db")
    await release.apply(config_map("a"))
    await release.plan(*objects, out=saved)
    await release.plan(*objects, out=(again := tmp_path / "again.plan"))
    text, record = saved.read_text(), await release.uid(secret("moorage.shop"))
    assert not re.search(f"Plain-password|UGxhaW4tcGFzc3dvcm|{record}", text)
    assert not set(re.findall("[0-9a-f]{20}", text)) & set(re.findall("[0-9a-f]{20}", again.read_text()))

    await release.delete()
    await release.apply(config_map("a"))
    assert await refuses(release, saved, r"is not the one that was planned .* Secret \S+/moorage.shop", *objects)


async def test_the_plan_that_is_made_again_under_the_lock_is_held_to_it(release, saved):
    await release.apply(config_map("a", level="one"))
    await release.plan(reviewed := config_map("a", level="two"), out=saved)
    loop = asyncio.get_running_loop()

    def let_another_run_go_first(_):
        return asyncio.run_coroutine_threadsafe(release.apply(config_map("a", level="theirs")), loop).result()

    with pytest.raises(InputError, match=r"has changed in the cluster: data\.level"):
        await release.attempt(reviewed, plan=saved, confirm=let_another_run_go_first)
    assert (await release.live(reviewed))["data"] == {"level": "theirs"}


async def test_what_a_chart_generates_is_no_difference_but_its_values_are(release, saved, tmp_path, tools):
    chart = write_chart(
        tmp_path / "app",
        secret("s", file="salt={{ randAlpha 12 }} password={{ .Values.password }}"),
        config_map("stamped", day="{{ now | date `2006-01-02` }}", second="{{ now | unixEpoch }}"),
        workload("web", pods={"container": {"envFrom": [{"secretRef": {"name": "s"}}]}}),
        hook(job("migrate-{{ randAlpha 8 | lower }}"), "pre-install,pre-upgrade"),
    )

    async def run(command, password, **options):
        sources = moorage.Sources([chart], set=[f"password={password}"])
        return await command("shop", sources, **release.options(roll_on_config=True, **options))

    for password in "First-password", "Second-password":
        await run(moorage.aio.plan, password, out=saved)
        with pytest.raises(InputError, match="the files or values of chart app differ"):
            await run(moorage.aio.apply, "Another", plan=saved)
        assert succeeded(await run(moorage.aio.apply, password, plan=saved)).changed


async def test_what_a_chart_looks_up_is_a_difference_even_beside_a_generated_value(release, saved, tmp_path, tools):
    host = '{{ (lookup "v1" "ConfigMap" .Release.Namespace "outside").data.host }}'
    sources = moorage.Sources([write_chart(tmp_path / "app", config_map("c", url=f"{{{{ uuidv4 }}}}@{host}"))])
    await release.outsider_applies(config_map("outside", host="reviewed"))
    await moorage.aio.plan("shop", sources, out=saved, **release.options())
    await release.outsider_applies(config_map("outside", host="other"))
    with pytest.raises(InputError, match="the objects that chart app looks up differ"):
        await moorage.aio.apply("shop", sources, plan=saved, **release.options())
    await release.outsider_applies(config_map("outside", host="reviewed"))
    succeeded(await moorage.aio.apply("shop", sources, plan=saved, **release.options()))


async def test_a_plan_that_the_server_would_refuse_is_not_saved(release, saved):
    assert not (await release.plan(config_map("a") | {"dta": {}}, out=saved)).ok
    assert not saved.exists()


def test_the_sample_of_format_1_is_read_and_written_alike():
    plan = decode(SAMPLE.read_bytes(), "sample")
    [release] = plan.releases
    assert {each.action for each in release.objects.values()} == {"create", "update", "unchanged", "delete"}
    assert json.loads(encode(plan)) == json.loads(SAMPLE.read_bytes()) | {"format": 2}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[: len(data) // 2], "is damaged"),
        (lambda data: data.replace(b'"delete"', b'"keep"'), "is damaged"),
        (lambda data: b"\xff" + data, "is damaged"),
        (lambda _: b'{"release": "shop", "objects": []}', "is not a saved plan"),
        (lambda _: b'{"kind": "moorage.dev/plan", "format": 3}', "in format 3, .* upgrade moorage"),
        (None, "cannot read the plan"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_before_any_cluster_is_asked(saved, spoil, message):
    if spoil:
        saved.write_bytes(spoil(SAMPLE.read_bytes()))
    with pytest.raises(InputError, match=message):
        moorage.apply("shop", moorage.Manifest(), plan=saved)
