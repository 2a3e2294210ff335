"""What all of an operator's Installs share."""

from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from typing import TypedDict

from moorage.kube.client import Client, connect
from moorage.kube.cluster import Cluster
from moorage.operator.config import Settings
from moorage.operator.informers import Informers
from moorage.operator.install import Install
from moorage.operator.pool import Pool
from moorage.operator.recorder import Recorder

REQUESTS_AT_ONCE = 8  # of one run; each takes a connection


class Tenancy(TypedDict):
    """What every call of the engine for one Install is given."""

    cluster: Cluster | None
    namespace: str | None
    timeout: float
    concurrency: int


class Context:
    def __init__(self, client: Client, settings: Settings) -> None:
        self.client = client  # has the operator's own rights, so it is for Installs and never for their contents
        self.settings = settings
        self.predecessor = ""  # who last held the Lease while this process stood by
        self.recorder = Recorder(client, settings)
        self.informers = Informers(settings.cluster)
        self.sync_pool = Pool(settings.workers)
        self.repair_pool = Pool(settings.workers)  # apart, so that drift never queues behind a flood of Installs

    def as_tenant(self, install: Install) -> AbstractAsyncContextManager[Client]:
        return connect(self._cluster(install))

    def options(self, install: Install) -> Tenancy:
        return {
            "cluster": self._cluster(install),
            "namespace": install.target,
            "timeout": self.settings.timeout,
            "concurrency": REQUESTS_AT_ONCE,
        }

    def _cluster(self, install: Install) -> Cluster:
        return replace(self.settings.cluster, impersonate=install.account)
