"""The Secrets and ConfigMaps that an Install names. They lie beside it, and are read as its account."""

import asyncio
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from moorage.engine.commands.values_from import read_live
from moorage.errors import InputError
from moorage.kube.client import Client
from moorage.kube.resources import SECRETS
from moorage.manifest.definition import Ref
from moorage.operator.install import Install, Named, Webhook
from moorage.sources.project.model import Project
from moorage.sources.project.sources import InlineValues, Setter
from moorage.sources.project.values_from import Referenced, files_of, referenced
from moorage.sources.yaml.reader import decode

AGE_KEY = "age.key"
_IDENTITY = re.compile(r"(?m)^\s*(AGE-SECRET-KEY-[\w-]+)")  # any other kind names a plugin for sops to run


class Values(NamedTuple):
    given: list[Referenced | InlineValues]
    versions: list[str]  # stand for the content in a digest, against which a guess could otherwise be checked


async def secret(tenant: Client, install: Install, named: Named, what: str) -> Mapping[str, bytes]:
    if not (found := await tenant.get(SECRETS, install.key.namespace, named.name)):
        raise InputError(f"Secret {install.key.namespace}/{named.name}, for {what}, does not exist")
    return files_of(found)


def text_in(data: Mapping[str, bytes], key: str) -> str:
    """Returns a Secret's value without what an editor or a shell adds to a file. A missing one is empty."""
    return decode(data.get(key, b""), f"the Secret's {key}").strip()


async def hook_token(tenant: Client, install: Install, webhook: Webhook) -> bytes:
    data = await secret(tenant, install, webhook.secret_ref, "the push hook")
    if not (token := text_in(data, "token").encode()):
        raise InputError(f"Secret {install.key.namespace}/{webhook.secret_ref.name} needs a token for the push hook")
    return token


async def age_key(tenant: Client, install: Install) -> str:
    if not (decryption := install.spec.decryption):
        return ""
    data = await secret(tenant, install, decryption.secret_ref, "decryption")
    if not (keys := _IDENTITY.findall(data.get(AGE_KEY, b"").decode(errors="replace"))):
        raise InputError(
            f"Secret {install.key.namespace}/{decryption.secret_ref.name} needs an age key under {AGE_KEY}"
        )
    return "\n".join(keys)


def project_refs(project: Project | None) -> list[Ref]:
    """The Secrets and ConfigMaps that a project's releases take values from. The engine reads them, as the account."""
    releases = project.on("") if project else ()
    return sorted({ref for each in releases for ref in each.sources.referenced_in(each.namespace or "")})


async def versions_of(tenant: Client, refs: Iterable[Ref]) -> list[str]:
    """Returns the versions of those that can be read. The run says what is wrong with the others."""
    versions = []
    for ref in refs:
        with suppress(InputError):
            if body := (await read_live(tenant, ref)).body:
                versions.append(body["metadata"]["resourceVersion"])
    return versions


async def values(tenant: Client, install: Install) -> Values:
    """Returns what `valuesFrom` and `values` give, which every chart of the Install gets after its own values."""
    given, versions, namespace = list[Referenced | InlineValues](), list[str](), install.key.namespace
    for each in install.spec.values_from:
        found = await read_live(tenant, each.ref(namespace))
        if (taken := await asyncio.to_thread(referenced, each, namespace, found)) and found.body:
            given.append(taken)
            versions.append(f"{found.body['metadata']['resourceVersion']} {each.named.key} {each.target_path}")
    if install.spec.values:
        given.append(InlineValues(install.spec.values, lambda _: Setter("spec.values")))
    return Values(given, versions)
