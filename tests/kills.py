"""Ending a command after each of its writes in turn, as a kill would."""

from collections import Counter
from unittest.mock import patch

from moorage.kube.client import Client

SEND = Client._json


class KilledError(Exception):
    pass


async def cut_short(command):
    """Runs the command until it succeeds. Each run ends after the first write that no earlier run has made.

    The writes to the lock go through, so that the next run need not wait for it to expire. Returns how many runs ended.
    """
    made, kills = Counter(), 0
    while not (result := await _until_new_write(command, made)):
        kills += 1
    assert result.ok, result
    return kills


async def _until_new_write(command, made):
    own, is_dead, result = Counter(), False, None

    async def send(client, request, priority):
        nonlocal is_dead
        if request.is_write and client._fence:
            if is_dead:
                raise KilledError
            own[key := (request.method, request.path)] += 1
            is_dead, made[key] = own[key] > made[key], max(own[key], made[key])
        return await SEND(client, request, priority)

    try:
        with patch.object(Client, "_json", send):
            result = await command()
    except* KilledError:
        pass
    return result
