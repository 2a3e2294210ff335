"""The blocking form of each command in `moorage.aio`."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from moorage import aio

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(command: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    @wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            name = command.__name__
            raise RuntimeError(f"moorage.{name} blocks, so it cannot run in an event loop; await moorage.aio.{name}")
        return asyncio.run(command(*args, **kwargs))

    return run


apply = _blocking(aio.apply)
plan = _blocking(aio.plan)
status = _blocking(aio.status)
delete = _blocking(aio.delete)
rollback = _blocking(aio.rollback)
run_flow = _blocking(aio.run_flow)
test = _blocking(aio.test)
import_helm = _blocking(aio.import_helm)
export_helm = _blocking(aio.export_helm)
history = _blocking(aio.history)
values = _blocking(aio.values)
show = _blocking(aio.show)
diff = _blocking(aio.diff)
releases = _blocking(aio.releases)
apply_project = _blocking(aio.apply_project)
plan_project = _blocking(aio.plan_project)
status_project = _blocking(aio.status_project)
delete_project = _blocking(aio.delete_project)
test_project = _blocking(aio.test_project)
import_helm_project = _blocking(aio.import_helm_project)
history_project = _blocking(aio.history_project)
rollback_project = _blocking(aio.rollback_project)
deployed = _blocking(aio.deployed)
