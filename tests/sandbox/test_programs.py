from concurrent.futures import ThreadPoolExecutor
from threading import Semaphore

import filelock
import pytest

from moorage.errors import ClusterError, InputError
from moorage.sandbox import programs


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    """The packages asked of conda-forge, which an empty cache and a fake installer stand in for."""
    asked = []

    async def install(packages, prefix, _):
        asked.append(packages)
        (prefix / "bin").mkdir(parents=True)  # fails on what another download left
        if packages == ("flaky",) and len(asked) == 1:
            raise ClusterError("cut off")

    monkeypatch.setattr(programs, "user_cache_path", lambda *_, **__: tmp_path)
    monkeypatch.setattr(programs, "_install", install)
    return asked


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.setattr(programs.platform, "machine", lambda: "arm64")
    for variable in "PATH", "KUBEBUILDER_ASSETS":
        (tmp_path / variable).mkdir()
        monkeypatch.setenv(variable, str(tmp_path / variable))
    for program in "PATH/etcd", "PATH/kube-apiserver", "KUBEBUILDER_ASSETS/kube-apiserver":
        (tmp_path / program).touch(mode=0o700)


def test_callers_that_start_together_download_once(downloads, monkeypatch):
    turned_away, install = Semaphore(0), programs._install

    def lock(path):
        taken = filelock.FileLock(path)
        try:
            return taken.acquire(blocking=False)
        except filelock.Timeout:
            turned_away.release()
            return taken.acquire()

    async def install_while_the_others_wait(*arguments):
        await install(*arguments)
        assert all(turned_away.acquire(timeout=60) for _ in range(3))

    monkeypatch.setattr(programs, "FileLock", lock)
    monkeypatch.setattr(programs, "_install", install_while_the_others_wait)
    with ThreadPoolExecutor() as threads:
        folders = set(threads.map(lambda _: programs.fetch("name", "package"), range(4)))
    assert downloads == [("package",)]
    assert folders == {programs.fetch("name", "package")}


def test_an_interrupted_download_is_begun_afresh(downloads):
    with pytest.raises(ClusterError):
        programs.fetch("name", "flaky")
    assert programs.fetch("name", "flaky").is_dir()
    assert len(downloads) == 2


def test_other_platforms_use_the_programs_that_they_have(elsewhere, tmp_path):
    assert programs.find(None, controllers=False) == {
        "etcd": str(tmp_path / "PATH/etcd"),
        "kube-apiserver": str(tmp_path / "KUBEBUILDER_ASSETS/kube-apiserver"),
    }


def test_other_platforms_are_told_what_is_missing_and_about_kind(elsewhere):
    with pytest.raises(InputError, match=r"needs kube-controller-manager, kube-scheduler,.*kind create cluster"):
        programs.find(None, controllers=True)


@pytest.mark.parametrize("version", ["latest", "1", "../1.34", "1.34 etcd"])
def test_a_bad_version_is_refused_before_any_download(downloads, monkeypatch, version):
    monkeypatch.setenv("MOORAGE_SANDBOX_VERSION", version)
    with pytest.raises(InputError, match="not a Kubernetes version"):
        programs.find(None, controllers=True)
    assert not downloads
