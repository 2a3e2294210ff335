"""What a deletion could take with it, or leave without.

Kubernetes cannot list an object's dependants, so this reads what must not be lost, and follows its owners upwards.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import chain

from msgspec.structs import replace

from moorage.engine.context import Context
from moorage.engine.observe.live import LiveReader, list_across
from moorage.engine.plan.observed import OWNER_DEPTH, Dependants, owner_references, used_by
from moorage.engine.ssa.ownership import is_terminating, uid_of
from moorage.errors import ClusterError
from moorage.kube.discovery import Resource
from moorage.kube.refusals import Cause
from moorage.kube.resources import CLAIMS, CONFIG_MAPS, PODS, SECRETS, VOLUMES
from moorage.kube.retry import unless_forbidden
from moorage.manifest.definition import Json, Ref, dig
from moorage.manifest.references import USED_BY_PODS
from moorage.release.record import Member


async def read_dependants(
    context: Context, members: Mapping[Ref, Member], doomed: Set[Ref], reader: LiveReader | None = None
) -> Dependants:
    """Read what depends on the doomed members. What the account may not read counts as absent.

    `reader` may have listed the members already.
    """

    async def listed(resource: Resource, namespaces: Iterable[str], *, whole: bool = False) -> list[Json]:
        return await unless_forbidden(list_across(context, resource, namespaces, whole=whole), [])

    # An owner is in its dependant's namespace, or in none.
    homes, everywhere = {ref.namespace for ref in doomed}, {ref.namespace for ref in members} - {""}
    near = (replace(m, has_status=False) for m in members.values() if m.namespace in homes or "" in homes)
    used_in = {ref.namespace for ref in doomed if ref.group_kind in USED_BY_PODS}
    reading = context.tasks.spawn((reader or LiveReader(context)).read(near))
    lists = [
        listed(resource, homes | everywhere if "" in homes else homes) for resource in (CLAIMS, CONFIG_MAPS, SECRETS)
    ]
    lists += listed(VOLUMES, homes & {""}), listed(PODS, everywhere if "" in used_in else used_in, whole=True)
    *data, pods = await context.tasks.gather(lists)
    live = await reading
    for ref, refusal in live.unread.items():
        if ref not in doomed and refusal.cause is not Cause.FORBIDDEN:
            raise ClusterError(f"cannot tell whether {ref} would go with it: {refusal.message}")
    owned = [item for item in chain(live.found.values(), *data) if owner_references(item)]
    users = [pod for pod in pods if _is_running(pod) and not doomed.isdisjoint(used_by(pod))]
    return Dependants(owned, users, await read_owners(context, [*owned, *users], live.found.values()))


async def read_owners(context: Context, items: Sequence[Json], known: Iterable[Json] = ()) -> dict[str, Json | None]:
    """Read the items' owners by UID, and theirs in turn. An owner whose kind cannot be read is left out."""
    owners: dict[str, Json | None] = {uid_of(item): item for item in (*items, *known)}
    asked = set[str]()

    async def read(reference: Json, namespace: str) -> Json | None:
        uid, group_kind = reference["uid"], (reference["apiVersion"].rpartition("/")[0], reference["kind"])
        if uid not in owners and (resource := context.mapper.readable(group_kind)):
            home = namespace if resource.namespaced else ""
            reading = context.client.get(resource, home, reference["name"], metadata_only=True)
            if (live := await unless_forbidden(reading, Json())) != {}:
                owners[uid] = live if live and uid_of(live) == uid else None
        return owners.get(uid)

    for _ in range(OWNER_DEPTH):
        wanted = {r["uid"]: (r, Ref.of(item).namespace) for item in items for r in owner_references(item)}
        found = await context.tasks.gather(read(*wanted[uid]) for uid in wanted.keys() - asked)
        items = list(filter(None, found))
        asked.update(wanted)
    return owners


def _is_running(pod: Json) -> bool:
    return not is_terminating(pod) and dig(pod, "status", "phase") not in ("Succeeded", "Failed")
