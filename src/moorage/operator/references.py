"""The Secrets and ConfigMaps that an Install names. They lie beside it, and are read as its account."""

import asyncio
import base64
import re
from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

from moorage.errors import InputError
from moorage.kube.client import Client
from moorage.kube.resources import CONFIG_MAPS, SECRETS
from moorage.manifest.definition import Json, blaming, mapping_at
from moorage.operator.install import Git, Install, Named, Oci, ValuesFrom, Webhook
from moorage.sources.fetch import ssh
from moorage.sources.fetch.logins import pull_secret_login
from moorage.sources.fetch.policy import Login, SshKey
from moorage.sources.fetch.sops import secrets_in
from moorage.sources.project.sources import SecretValue
from moorage.sources.yaml.reader import decode, read_documents

AGE_KEY = "age.key"
DOCKER_CONFIG = ".dockerconfigjson"
_IDENTITY = re.compile(r"(?m)^\s*(AGE-SECRET-KEY-[\w-]+)")  # any other kind names a plugin for sops to run


class Values(NamedTuple):
    mappings: list[Json]
    secrets: frozenset[SecretValue]  # the values that came from Secrets
    versions: list[str]  # stand for the content in a digest, against which a guess could otherwise be checked


def files_of(body: Json) -> dict[str, bytes]:
    """Returns the content of each key of a Secret or a ConfigMap."""
    encoded = mapping_at(body, "data" if body["kind"] == "Secret" else "binaryData")
    plain = {} if body["kind"] == "Secret" else mapping_at(body, "data")
    return {key: text.encode() for key, text in plain.items()} | {k: base64.b64decode(v) for k, v in encoded.items()}


async def secret(tenant: Client, install: Install, named: Named, what: str) -> Mapping[str, bytes]:
    if not (found := await tenant.get(SECRETS, install.key.namespace, named.name)):
        raise InputError(f"Secret {install.key.namespace}/{named.name}, for {what}, does not exist")
    return files_of(found)


async def credentials(tenant: Client, install: Install) -> tuple[Login | None, SshKey | None]:
    """Reads the Secret that the Install's source names."""
    source = install.spec.source
    server = source.git or source.oci or source.chart
    if not (server and (named := server.secret_ref)):
        return None, None
    data = await secret(tenant, install, named, "the source's credentials")
    place, login, key = f"Secret {install.key.namespace}/{named.name}", None, None
    if password := data.get("password", b"").strip():
        login = Login(data.get("username", b"git").strip(), password)
    elif DOCKER_CONFIG in data and not isinstance(server, Git):
        with blaming(place):
            login = pull_secret_login(data[DOCKER_CONFIG], server.url if isinstance(server, Oci) else server.repo)
    if "identity" in data:
        with blaming(place):
            key = ssh.read_key(data["identity"], data.get("known_hosts", b""))
    if not (login or key):
        raise InputError(f"{place} needs the key password, and may have username; for SSH, identity and known_hosts")
    return login, key


async def hook_token(tenant: Client, install: Install, webhook: Webhook) -> bytes:
    data = await secret(tenant, install, webhook.secret_ref, "the push hook")
    if not (token := data.get("token", b"").strip()):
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


async def values(tenant: Client, install: Install) -> Values:
    mappings, secrets, versions = list[Json](), frozenset[SecretValue](), list[str]()
    for each in install.spec.values_from:
        resource, named = (SECRETS, each.secret_ref) if each.secret_ref else (CONFIG_MAPS, each.config_map_ref)
        if not named:
            raise InputError("this version of the operator knows no such kind of valuesFrom")
        place = f"{resource.kind} {install.key.namespace}/{named.name}"
        body = await tenant.get(resource, install.key.namespace, named.name)
        if not body or (data := files_of(body).get(named.key)) is None:
            if each.optional:
                continue
            raise InputError(f"valuesFrom: {place} {f'has no key {named.key}' if body else 'does not exist'}")
        mappings += (found := await asyncio.to_thread(_parsed, data, each, f"{named.key} of {place}"))
        secrets |= secrets_in(found) if each.secret_ref else frozenset()
        versions.append(f"{body['metadata']['resourceVersion']} {named.key} {each.target_path}")
    return Values([*mappings, *filter(None, [install.spec.values])], secrets, versions)


def _parsed(data: bytes, source: ValuesFrom, name: str) -> list[Json]:
    text = decode(data, name)
    if source.target_path:
        *outer, last = (step.replace("\\.", ".") for step in re.split(r"(?<!\\)\.", source.target_path))
        return [reduce(lambda inner, step: {step: inner}, reversed(outer), dict[str, object]({last: text}))]
    try:
        found = [document.value for document in read_documents(text, name)]
    except InputError as error:  # it may quote the text
        raise InputError(f"valuesFrom: {name} is not valid YAML" if source.secret_ref else str(error)) from None
    if not all(isinstance(each, dict) for each in found):
        raise InputError(f"valuesFrom: {name} must hold a mapping; for a single value, give targetPath")
    return found
