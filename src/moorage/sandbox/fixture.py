"""A pytest plugin. Turn it on in conftest.py: `pytest_plugins = ["moorage.sandbox.fixture"]`."""

import os
from collections.abc import Iterator

import pytest

from moorage.sandbox.sandbox import Sandbox


@pytest.fixture(scope="session")
def sandbox() -> Iterator[Sandbox]:
    """One sandbox for the whole run, or for each worker. $MOORAGE_SANDBOX_VERSION chooses its Kubernetes.

    From then on the environment leads there too, so that a test which names no cluster reaches no other.
    """
    with Sandbox() as started, pytest.MonkeyPatch.context() as patch:
        for name in os.environ.keys() - started.env.keys():
            patch.delenv(name)
        patch.setenv("KUBECONFIG", str(started.kubeconfig))
        yield started
