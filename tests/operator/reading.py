"""Reading an Install's source as the operator does, without a cluster."""

import asyncio
import base64

import pytest

import moorage
from moorage.operator.install import Install
from moorage.operator.source import fetched


class Secrets(dict):
    """All that reading a source asks of the cluster."""

    async def get(self, resource, namespace, name):
        data = {key: base64.b64encode(text.encode()).decode() for key, text in self[name].items()}
        return {"kind": resource.kind, "metadata": {"resourceVersion": "1"}, "data": data}


async def objects_of(spec, secrets, settings, fetches, *, since):
    """The data of the objects that the Install would apply, by name."""
    install = Install({"metadata": {"namespace": "shop", "name": "app", "uid": "1", "generation": 1}, "spec": spec})
    async with fetched(install, secrets, settings, fetches, since=since) as source:
        if source.project and source.project.unreadable:
            raise moorage.InputError(source.explained(source.project.unreadable[0].error))
        all_sources = [each.sources for each in source.project.releases] if source.project else [source.sources]
        manifests = [await asyncio.to_thread(moorage.load, each) for each in all_sources]
    return {body["metadata"]["name"]: body.get("data") for each in manifests for body in each}


async def refusal(reading):
    with pytest.raises(moorage.InputError) as raised:
        await reading
    assert "moorage-checkouts" not in str(raised.value)
    return str(raised.value)
