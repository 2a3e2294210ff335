"""Removing Helm's record of a release that has been taken over."""

import base64
from collections.abc import Sequence

from moorage.kube.client import Client
from moorage.kube.resources import CONFIG_MAPS, SECRETS
from moorage.manifest.definition import Json, dig
from moorage.release.applyset import Release, parent_name

BY_HELM = "helm"  # who made the revisions that were imported
STORAGE = {"Secret": SECRETS, "ConfigMap": CONFIG_MAPS}


def values_secret(release: str) -> str:
    return f"{parent_name(release)}.helm-values"


async def forget(client: Client, release: Release, records: Sequence[Json], values: str) -> None:
    """Helm's may be the only copy of the values, so they get a Secret that lasts as long as the release."""
    _, namespace, name = release
    if values:
        parent = await client.get(SECRETS, namespace, parent_name(name), metadata_only=True)
        owner = {"apiVersion": "v1", "kind": "Secret", "name": parent_name(name), "uid": dig(parent, "metadata", "uid")}
        metadata = {"name": values_secret(name), "namespace": namespace, "ownerReferences": [owner]}
        data = {"values": base64.b64encode(values.encode()).decode()}
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}
        await client.apply(SECRETS, secret, manager="moorage", metadata_only=True)
    for record in records:  # the latest goes last, so that a run which is cut short can be repeated
        seen = record["metadata"]
        await client.delete(STORAGE[record["kind"]], namespace, seen["name"], resource_version=seen["resourceVersion"])
