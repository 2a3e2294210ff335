"""The `release` fixture: one release in a namespace of its own, driven through the public API by an audited user."""

from uuid import uuid4

import pytest

import moorage
from moorage.manifest.definition import Ref
from tests.builders import inside, thing
from tests.sandbox.waiting import until_allowed

WRITES = {"create", "update", "patch", "delete"}


class Release:
    def __init__(self, sandbox, client, namespace, name="shop"):
        self.sandbox, self.client, self.namespace, self.name = sandbox, client, namespace, name
        self.group = f"{namespace}.example.com"
        self.user = f"deployer-{uuid4().hex[:8]}"
        self.kubeconfig = sandbox.kubeconfig_for(self.user, ["system:masters"])
        self.events = []

    def sibling(self, name):
        """Another release in the same namespace."""
        return Release(self.sandbox, self.client, self.namespace, name)

    def options(self, **options):
        cluster = moorage.Cluster(self.kubeconfig)
        return {
            "cluster": cluster,
            "namespace": self.namespace,
            "timeout": 60,
            "on_event": self.events.append,
        } | options

    async def attempt(self, *objects, **options):
        return await moorage.aio.apply(self.name, moorage.Manifest(objects), **self.options(**options))

    async def apply(self, *objects, **options):
        return succeeded(await self.attempt(*objects, **options))

    async def plan(self, *objects, **options):
        return await moorage.aio.plan(self.name, moorage.Manifest(objects), **self.options(**options))

    async def status(self, *objects, **options):
        return await moorage.aio.status(self.name, moorage.Manifest(objects) or None, **self.options(**options))

    async def delete(self, **options):
        return await moorage.aio.delete(self.name, **self.options(**options))

    async def rollback(self, revision=None, **options):
        return await moorage.aio.rollback(self.name, revision, **self.options(**options))

    async def history(self):
        return await moorage.aio.history(self.name, **self.options())

    async def restrict_to(self, *rules):
        """Go on as a user with only these rights, and only in the release's namespace."""
        self.user = f"tenant-{uuid4().hex[:8]}"
        self.kubeconfig = self.sandbox.kubeconfig_for(self.user)
        rbac = "rbac.authorization.k8s.io"
        role = {"apiGroup": rbac, "kind": "Role", "name": self.user}
        await self.outsider_applies(thing(f"{rbac}/v1", "Role", self.user, rules=list(rules)))
        subjects = [{"apiGroup": rbac, "kind": "User", "name": self.user}]
        await self.outsider_applies(thing(f"{rbac}/v1", "RoleBinding", self.user, roleRef=role, subjects=subjects))
        group, resource, verb = (rules[0][key][0] for key in ("apiGroups", "resources", "verbs"))
        await until_allowed(self.client, self.user, verb, resource, self.namespace, group=group)

    async def _address(self, body):
        ref = Ref.of(body)
        resource = (await self.client.discover()).find(*ref.group_kind, body["apiVersion"].rpartition("/")[2])
        return resource, (ref.namespace or self.namespace) if resource and resource.namespaced else "", ref.name

    async def live(self, body):
        resource, *place = await self._address(body)
        return await self.client.get(resource, *place) if resource else None

    async def uid(self, body):
        return (await self.live(body))["metadata"]["uid"]

    async def outsider_applies(self, body, manager="outsider"):
        resource, namespace, _ = await self._address(body)
        return await self.client.apply(resource, inside(namespace, body) if namespace else body, manager=manager)

    async def outsider_creates(self, body, manager):
        resource, namespace, _ = await self._address(body)
        return await self.client.create(resource, inside(namespace, body) if namespace else body, manager=manager)

    async def outsider_patches(self, body, patch, manager="kubectl-patch", subresource=""):
        return await self.client.patch(*await self._address(body), patch, manager=manager, subresource=subresource)

    async def outsider_deletes(self, body):
        await self.client.delete(*await self._address(body))

    def requests(self):
        return self.sandbox.requests(self.user)

    def writes(self):
        """The real writes so far, as the server's audit log has them."""
        calls = (call for call in self.requests() if call["verb"] in WRITES)
        return [call for call in calls if "dryRun" not in call["requestURI"] and "review" not in call["requestURI"]]

    def refused(self):
        return [call for call in self.writes() if call.get("responseStatus", {}).get("code", 0) >= 400]

    async def writes_nothing(self, *objects, **options):
        before = len(self.writes())
        result = await self.apply(*objects, **options)
        return not result.changed and len(self.writes()) == before


@pytest.fixture
def release(sandbox, client, namespace):
    return Release(sandbox, client, namespace)


def succeeded(result):
    assert result.ok, (result.error, [(o.ref, o.state, o.reason, o.details) for o in result.objects if not o.settled])
    return result


def outcome(result, body):
    kind, name = body["kind"], body["metadata"]["name"]
    return next(o for o in result.objects if (o.ref.kind, o.ref.name) == (kind, name))


def finished_before(result, first, second):
    """Whether the first was ready before the second was started."""
    return outcome(result, first).finished <= outcome(result, second).started


async def is_told(release, words):
    """Whether a run has given these words as some object's reason."""
    return any(isinstance(event, moorage.Progressed) and words in event.outcome.reason for event in release.events)
