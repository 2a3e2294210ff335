"""Runs the simulated node, in the sandbox's folder."""

import asyncio
import socket
import sys
from functools import partial
from pathlib import Path

import trustme

from moorage.kube import resources
from moorage.kube.client import connect
from moorage.kube.cluster import Cluster
from moorage.sandbox.credentials import encoded
from moorage.sandbox.launch import NODE_KUBECONFIG, TUNNEL
from moorage.sandbox.node import addons, kubelet, volumes, webhooks
from moorage.sandbox.node.mirror import Mirror
from moorage.sandbox.node.permissive.start import start_permissive
from moorage.sandbox.node.tunnel import Tunnel
from moorage.sandbox.supervisor import NODE_READY


def start_stand_ins(mirror: Mirror, authority: trustme.CA, *, permissive: bool) -> None:
    for resource in (resources.CONFIG_MAPS, resources.SECRETS):
        mirror.follow(resource, metadata_only=True)
    mirror.follow(resources.SERVICES)
    mirror.follow(resources.STORAGE_CLASSES)
    mirror.follow(resources.PODS, start_permissive(mirror, authority) if permissive else kubelet.tend_pod)
    mirror.follow(resources.CLAIMS, volumes.provision)
    mirror.follow(resources.VOLUMES, volumes.reclaim)
    for resource in (webhooks.MUTATING, webhooks.VALIDATING, resources.CRDS):
        mirror.follow(resource, partial(webhooks.inject_bundle, resource, encoded(authority.cert_pem.bytes())))
    mirror.follow(addons.ISSUERS, addons.tend_issuer, custom=True)
    mirror.follow(addons.CLUSTER_ISSUERS, addons.tend_issuer, custom=True)
    mirror.follow(addons.CERTIFICATES, partial(addons.tend_certificate, authority), custom=True)
    mirror.follow(resources.NAMESPACES, partial(addons.publish_istio_root, authority), metadata_only=True)


async def main(*, permissive: bool) -> None:
    authority = trustme.CA(organization_name=kubelet.NAME)  # its own, so that nothing it issues is a login
    async with connect(Cluster(Path(NODE_KUBECONFIG).absolute())) as client, asyncio.TaskGroup() as tasks:
        mirror = Mirror(client, tasks)
        start_stand_ins(mirror, authority, permissive=permissive)
        tunnel = Tunnel(mirror, authority, permissive=permissive)
        tasks.create_task(tunnel.serve(socket.create_server(TUNNEL, family=socket.AF_UNIX)))
        await client.create(resources.NODES, kubelet.NODE, manager=kubelet.NAME)
        await client.create(resources.STORAGE_CLASSES, volumes.DEFAULT_CLASS, manager=kubelet.NAME)
        # Pods are refused until the controller manager has made the default account.
        while not await client.get(resources.SERVICE_ACCOUNTS, "default", "default"):
            await asyncio.sleep(0.05)
        Path(NODE_READY).touch()


asyncio.run(main(permissive="--permissive" in sys.argv))
