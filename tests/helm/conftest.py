"""The real Helm, in both major versions."""

import asyncio
import os

import pytest

from moorage.sandbox import programs


@pytest.fixture(params=["3", "4"], ids="helm{}".format)
def helm(request, monkeypatch, tmp_path):
    """Runs Helm as a release's user, in its namespace. moorage renders with the same program."""
    is_compared = request.node.name.endswith("-written]") or "history_comes_along" in request.node.name
    if request.param == "3" and not is_compared and "MOORAGE_SOAK_ROUNDS" not in os.environ:
        pytest.skip("`make soak` runs this with Helm 3 too")
    folder = programs.fetch(f"helm-{request.param}", f"kubernetes-helm={request.param}")
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    for home in "CACHE", "CONFIG", "DATA":
        monkeypatch.setenv(f"HELM_{home}_HOME", str(tmp_path / "helm"))

    async def run(release, *arguments, ok=True):
        place = f"--kubeconfig={release.kubeconfig}", f"--namespace={release.namespace}"
        pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
        process = await asyncio.create_subprocess_exec("helm", *map(str, arguments), *place, **pipes)
        output, errors = await process.communicate()
        assert (process.returncode == 0) == ok, errors.decode()
        return output.decode()

    return run
