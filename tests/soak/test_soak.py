"""The invariants of tests/invariants.py hold under random commands and faults.

MOORAGE_SOAK_ROUNDS and MOORAGE_SOAK_FIRST choose the seeds. A seed fixes a round's commands, but not how they
interleave with its faults.
"""

import asyncio
import os
import signal
import traceback
from collections import Counter

from moorage.manifest.definition import Ref
from tests.builders import config_map, workload
from tests.sandbox.waiting import eventually
from tests.soak.actor import Actor
from tests.soak.audit import Audit
from tests.soak.rounds import Round

FIRST = int(os.environ.get("MOORAGE_SOAK_FIRST", 6))  # so that the few rounds of `make test` meet a restart
SEEDS = range(FIRST, FIRST + int(os.environ.get("MOORAGE_SOAK_ROUNDS", 4)))
AT_ONCE = 10
RESTART_EVERY = 50  # rounds


async def test_the_invariants_hold_under_faults(sandbox, client, tmp_path):
    audit, turns, failed, tally = Audit(sandbox), asyncio.Semaphore(AT_ONCE), [], Counter()
    others = []

    async def play(seed):
        async with turns:
            if seed % RESTART_EVERY == AT_ONCE - 1:
                await eventually(lambda: not others or any(each.is_under_way for each in others))
                await asyncio.to_thread(sandbox.restart_api_server)
            others.append(played := Round(seed, sandbox, client, audit, tmp_path))
            try:
                await played.play()
            except Exception:
                failed.append(seed)
                print(f"\nFAILED {played.report()}\n{traceback.format_exc(-2)}", flush=True)
            else:
                print(seed, end=" ", flush=True)
            tally.update(played.tally)

    await asyncio.gather(*map(play, SEEDS))
    print(f"\n{len(SEEDS) - len(failed)} of {len(SEEDS)} rounds passed: {dict(sorted(tally.items()))}")
    assert not failed


async def test_a_killed_run_is_finished_by_the_next_with_no_repair(release, tmp_path):
    stuck = workload("stuck", pods={"node": {"fail": "ImagePullBackOff"}})
    await release.apply(config_map("a"))
    defined = {Ref.of(body): body for body in (config_map("a"), config_map("stray"), stuck)}
    place = {"cluster": release.options()["cluster"], "namespace": release.namespace}
    actor = Actor(tmp_path / "apply", "apply", release.name, defined, **place)
    await eventually(lambda: release.live(stuck))
    actor.send(signal.SIGKILL)
    await release.apply(config_map("a"))
    assert [await release.live(config_map("stray")), await release.live(stuck)] == [None, None]
    assert [revision.result for revision in await release.history()] == ["deployed", "interrupted", "deployed"]
