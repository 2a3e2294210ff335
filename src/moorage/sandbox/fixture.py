"""A pytest plugin. Turn it on in conftest.py: `pytest_plugins = ["moorage.sandbox.fixture"]`."""

from collections.abc import Iterator

import pytest

from moorage.sandbox.sandbox import Sandbox


@pytest.fixture(scope="session")
def sandbox() -> Iterator[Sandbox]:
    """One sandbox for the whole run, or for each worker. $MOORAGE_SANDBOX_VERSION chooses its Kubernetes."""
    with Sandbox() as started:
        yield started
