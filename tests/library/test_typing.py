"""A caller's mistakes are caught early: by a type checker, or with the way out."""

import re

import pytest
from mypy import api as mypy

import moorage

CALLS = {
    'moorage.apply("a", m, adopt=True, wait=False, on_failure="abort", platform=None)': None,
    'moorage.plan("a", m, adopt=True, allow_empty=True)': None,
    'moorage.delete("a", wait=False, timeout=5)': None,
    'moorage.plan("a", m, wait=False)': "wait",
    'moorage.status("a", adopt=True)': "adopt",
    'moorage.delete("a", prune=False)': "prune",
    'moorage.rollback("a", platform="none")': "platform",
    'moorage.history("a", only=bool)': "only",
    'asyncio.run(moorage.aio.show("a", confirm=bool))': "confirm",
}


def test_a_type_checker_rejects_a_keyword_that_the_command_does_not_take():
    program = "\n".join(["import asyncio, moorage; m = moorage.Manifest()", *CALLS])
    report, _, _ = mypy.run(["--config-file=", "--follow-imports=silent", "--command", program])
    found = re.findall(r"<string>:(\d+): error: (.*)", report)
    rejected = {int(line): message.split('"')[1] for line, message in found}
    assert rejected == {line: keyword for line, keyword in enumerate(CALLS.values(), 2) if keyword}, report


async def test_a_blocking_call_in_an_event_loop_points_to_the_coroutine():
    with pytest.raises(RuntimeError, match=r"await moorage\.aio\.history"):
        moorage.history("shop")
