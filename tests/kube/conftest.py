import pytest

from moorage.kube import transport
from tests.faults import FaultProxy


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(transport, "FIRST_PAUSE", 0.002)
    monkeypatch.setattr(transport, "PROBE_PAUSE", 0.05)


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)


@pytest.fixture
def proxy(sandbox):
    with FaultProxy(sandbox.kubeconfig, tls=True) as started:
        started.retry_after = 0
        yield started
