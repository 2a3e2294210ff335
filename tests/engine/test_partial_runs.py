"""A run on a part leaves a record that the next full run, and a rollback, can trust."""

from moorage.predicates import name, namespace
from tests.builders import annotated, config_map, job

HOOK = annotated(job("set-up"), {"helm.sh/hook": "pre-install"})


async def history(release):
    return [(revision.operation, revision.result) for revision in await release.history()]


async def test_the_full_install_after_a_partial_one_runs_its_hooks(release):
    objects = config_map("a"), config_map("b"), HOOK
    await release.apply(*objects, only=name("a"))
    assert not await release.live(HOOK)
    await release.apply(*objects)
    assert await release.live(HOOK)
    assert await history(release) == [("install", "partial"), ("install", "deployed")]


async def test_leaving_out_only_a_hook_skips_it_for_good(release):
    await release.apply(config_map("a"), HOOK, only=~name("set-up"))
    assert await release.writes_nothing(config_map("a"), HOOK)


async def test_a_partial_run_does_not_make_a_failed_revision_good(release):
    await release.apply(config_map("a", k="1"))
    failing = job("bad", pods={"node": {"fail": "Error"}})
    await release.attempt(config_map("a", k="2"), failing)
    await release.apply(config_map("a", k="3"), failing, only=name("a"))
    await release.apply(config_map("a", k="4"))
    await release.rollback()
    assert (await history(release))[-1] == ("rollback to 1", "deployed")


async def test_a_selection_sees_the_namespace_that_was_filled_in(release):
    await release.apply(config_map("a", k="1"), config_map("b", k="1"))
    await release.apply(config_map("a", k="2"), config_map("b", k="2"), only=namespace(release.namespace) & name("a"))
    assert [(await release.live(config_map(each)))["data"]["k"] for each in "ab"] == ["2", "1"]
