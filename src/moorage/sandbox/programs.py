"""Finds the control plane's programs, and fetches them from conda-forge on first use."""

import asyncio
import os
import platform
import re
import shutil
import sys
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from moorage.errors import ClusterError, InputError

DEFAULT_VERSION = "1.34"
API = ("etcd", "kube-apiserver")
CONTROLLERS = ("kube-controller-manager", "kube-scheduler")


def default_version() -> str:
    return os.environ.get("MOORAGE_SANDBOX_VERSION") or DEFAULT_VERSION


def find(version: str | None, *, controllers: bool) -> dict[str, str]:
    """Each needed program's path, by its name. `version` chooses only among what is fetched."""
    version = version or default_version()
    if not re.fullmatch(r"1\.\d+(\.\d+)?", version, re.ASCII):
        raise InputError(f"{version!r} is not a Kubernetes version; write it like 1.34")
    if (sys.platform, platform.machine()) == ("linux", "x86_64"):
        search = str(fetch(f"kubernetes-{version}", f"kubernetes-server={version}", "etcd"))
    else:
        search = os.pathsep.join(filter(None, map(os.environ.get, ("KUBEBUILDER_ASSETS", "PATH"))))
    found = {name: shutil.which(name, path=search) for name in (API + CONTROLLERS if controllers else API)}
    if missing := [name for name, path in found.items() if not path]:
        raise InputError(
            f"the sandbox needs {', '.join(missing)}, which it can fetch only for Linux on x86-64. "
            "Put them on PATH or in the folder that KUBEBUILDER_ASSETS names, "
            "or run `kind create cluster` and use moorage with `--context kind-kind`"
        )
    return {name: str(Path(path).absolute()) for name, path in found.items() if path}


def fetch(name: str, *packages: str) -> Path:
    """The `bin` folder of a cached installation of these packages. Once it is whole, the network is not used."""
    cache = user_cache_path("moorage", ensure_exists=True)
    prefix = cache / name
    whole = prefix / "installed"
    with FileLock(cache / f"{name}.lock"):
        if not whole.exists():
            shutil.rmtree(prefix, ignore_errors=True)  # what an interrupted download left
            _run_aside(_install(packages, prefix, cache / "downloads"))
            whole.touch()
    return prefix / "bin"


def _run_aside(work: Coroutine[None, None, None]) -> None:
    """Run the coroutine in a thread, since the caller may be inside an event loop. Ctrl-C cancels it."""
    with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor() as thread:
        task = loop.create_task(work)
        try:
            thread.submit(loop.run_until_complete, task).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)


async def _install(packages: tuple[str, ...], prefix: Path, downloads: Path) -> None:
    import rattler
    from rattler import exceptions

    wanted = " and ".join(packages)
    sys.stderr.write(f"Fetching {wanted} from conda-forge into {prefix} (first use only)\n")
    try:
        gateway = rattler.Gateway(cache_dir=downloads / "index", show_progress=True)
        records = await rattler.solve(
            ["conda-forge"], packages, gateway=gateway, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=True)
    except exceptions.SolverError as error:
        raise InputError(f"conda-forge does not offer {wanted}: {error}") from None
    except (exceptions.GatewayError, exceptions.InstallerError, exceptions.IoError) as error:
        raise ClusterError(f"could not fetch {wanted} from conda-forge: {error}") from None
