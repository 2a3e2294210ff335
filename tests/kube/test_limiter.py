import asyncio
import random

from moorage.kube.limiter import URGENT, Limiter


async def test_higher_priority_goes_first_and_equals_keep_their_order():
    limiter, order = Limiter(1), []

    async def take(name, priority):
        await limiter.acquire(limiter.ticket(priority))
        order.append(name)
        limiter.release()

    await limiter.acquire(limiter.ticket(0))
    tasks = [asyncio.create_task(take(*each)) for each in zip("abcde", (0, 5, 0, 5, URGENT), strict=True)]
    await tasks[-1]  # it starts last, so the others have had their chance
    assert order == ["e"]
    limiter.release()
    await asyncio.gather(*tasks)
    assert order == list("ebdac")


async def test_one_burst_of_refusals_halves_the_limit_once():
    limiter = Limiter(8)
    for cuts in [await limiter.acquire(limiter.ticket(0)) for _ in range(8)]:
        limiter.back_off(cuts)
        limiter.release()
    assert limiter.limit == 4
    for _ in range(10):
        limiter.back_off(await limiter.acquire(limiter.ticket(0)))
        limiter.release()
    assert limiter.limit == 1


def test_the_limit_starts_low_and_grows_to_the_ceiling():
    limiter = Limiter(64)
    assert limiter.limit == 16
    for _ in range(300):
        limiter.recover()
    assert limiter.limit == 64


async def test_cancellation_at_any_moment_loses_no_slot():
    dice, limiter, running, most = random.Random(3), Limiter(4), 0, 0

    async def work():
        nonlocal running, most
        await limiter.acquire(limiter.ticket(dice.randrange(3)))
        running += 1
        most = max(most, running)
        try:
            await asyncio.sleep(0)
        finally:
            running -= 1
            limiter.release()

    tasks = [asyncio.create_task(work()) for _ in range(2000)]
    for _ in range(500):
        await asyncio.sleep(0)
        for task in dice.sample(tasks, 3):
            task.cancel()
    await asyncio.wait(tasks)
    assert most == 4
    most = 0
    await asyncio.gather(*(work() for _ in range(8)))
    assert most == 4
