"""Lets a pod start without a Secret or ConfigMap, or a key of one, that a Job or a controller would have made.

Nothing is made in its place, so nothing can be in the way of the real one, or of deleting its namespace.
"""

from itertools import product

from moorage.kube.discovery import Resource
from moorage.kube.resources import CONFIG_MAPS, NAMESPACES, SECRETS
from moorage.manifest import products
from moorage.manifest.definition import Definition, Json, Ref, dig, labels_of
from moorage.manifest.references import made_secret
from moorage.release.applyset import RELEASE
from moorage.release.store import PARENT_TYPE, Store
from moorage.sandbox.node.mirror import View
from moorage.sandbox.node.permissive.pretences import PATIENCE, pretend
from moorage.sandbox.node.permissive.reports import Reporter
from moorage.sandbox.node.permissive.rights import CHANGING, CREATING, account_of, first_allowed, ready_accounts
from moorage.sandbox.node.stages import is_ready

_EVERYWHERE = ""


class Makers:
    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._finished: dict[tuple[str, Resource, tuple[str, ...]], Ref] = {}  # by namespace UID, resource and verbs

    async def remember(self, view: View, pod: Json) -> None:
        """Notes what a pod could write as it succeeds, since a hook's rights are often deleted with it."""
        namespaces = (pod["metadata"]["namespace"], _EVERYWHERE)
        for namespace, resource, verbs in product(namespaces, (SECRETS, CONFIG_MAPS), (CREATING, CHANGING)):
            if await first_allowed(view, [account_of(pod)], verbs, resource, namespace=namespace):
                self._finished[_scope(view, namespace), resource, verbs] = Ref.of(pod)

    async def excuse(self, view: View, pod: Json, resource: Resource, name: str, key: str) -> bool:
        """Whether the pod may start without this object or, if there is a `key`, without that key of it."""
        if (left := PATIENCE - view.mirror.age(pod, "lacking")) > 0:
            view.again_in(left)
            return False
        wanted = Ref(*resource.group_kind, pod["metadata"]["namespace"], name)
        maker = await self._maker(view, resource, wanted, CHANGING if key else CREATING)
        if not maker or (not key and await _is_in_a_release(view, wanted)):
            view.again_in(PATIENCE)
            return False
        what = f"key {key} of {wanted}" if key else wanted
        await pretend(view, pod, f"does without {what}, which {maker} could have made")
        return True

    async def _maker(self, view: View, resource: Resource, wanted: Ref, verbs: tuple[str, ...]) -> Ref | None:
        if resource == CONFIG_MAPS and wanted.name in products.CONFIG_MAPS_EVERYWHERE:
            return None  # its controller has a stand-in of its own
        for group_kind in products.SECRET_MAKERS.keys() & self._reporter.resources.keys():
            for obj in view.all(self._reporter.resources[group_kind], wanted.namespace):
                if made_secret(Definition.of(obj)) == wanted:
                    return Ref.of(obj) if is_ready(obj) else None
        for namespace in (wanted.namespace, _EVERYWHERE):
            if finished := self._finished.get((_scope(view, namespace), resource, verbs)):
                return finished
        pods = ready_accounts(view)
        account = await first_allowed(view, pods, verbs, resource, namespace=wanted.namespace, name=wanted.name)
        return pods[account] if account else None


def _scope(view: View, namespace: str) -> str:
    """What a Job made would have gone with its namespace, so a new one of that name does not count."""
    return namespace and str(dig(view.get(NAMESPACES, "", namespace), "metadata", "uid"))


async def _is_in_a_release(view: View, wanted: Ref) -> bool:
    """A release lists its objects before it writes any. To do without one of those would hide a wrong order."""
    for parent in await view.client.list(SECRETS, fields=f"type={PARENT_TYPE}", metadata_only=True):
        release = labels_of(parent).get(RELEASE)
        if release and wanted in (await Store(view.client, release, Ref.of(parent).namespace).read()).inventory:
            return True
    return False
