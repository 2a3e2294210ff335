"""Which releases a project has on a cluster. Their records share a label, which a new release takes from the others."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from pathlib import PurePosixPath

from moorage.engine.context import Context
from moorage.errors import ClusterError
from moorage.kube.resources import SECRETS
from moorage.kube.retry import unless_forbidden
from moorage.manifest.definition import Json, Ref, annotations_of, labels_of
from moorage.release.applyset import ID, LAST_RUN, PART_OF, PROJECT, RELEASE, Release
from moorage.release.deployer import Deployer
from moorage.release.record import Record, digest_of
from moorage.release.store import PARENT_TYPE, Store


def label_prefix(deployer: Deployer) -> str:
    """Return the start of a project's label, which is all that records of earlier versions say of their deployer."""
    return f"{digest_of([PurePosixPath(deployer.path).name, deployer.env])[:8]}."


def project_label(deployer: Deployer, records: Mapping[Release, Record]) -> str:
    """Return the label that most of the project's records have, or a new one that is the same in every checkout."""
    prefix = label_prefix(deployer)

    def is_own(record: Record) -> bool:
        return record.deployer.is_same_environment(deployer) if record.deployer else record.project.startswith(prefix)

    found = Counter(each.project for each in records.values() if each.project and is_own(each))
    in_git = deployer.repositories and [deployer.repositories[0], deployer.path]
    identity = deployer.project or in_git or deployer.install or sorted(release.id for release in records)
    return max(found, key=found.__getitem__, default=prefix + digest_of(identity)[:12])


async def list_labelled(context: Context, labels: str, namespaces: Collection[str]) -> list[Release]:
    """List the releases whose records match, in all namespaces or, if that is forbidden, in the given ones."""
    named = (parent for parent in await _list_parents(context, labels, namespaces) if RELEASE in labels_of(parent))
    return sorted(Release(context.release.server, Ref.of(each).namespace, labels_of(each)[RELEASE]) for each in named)


async def last_run_number(context: Context, label: str, namespaces: Collection[str]) -> int:
    """Return the number of the last run of the project with that label, or 0."""
    parents = await _list_parents(context, f"{PROJECT}={label}", namespaces)
    numbers = (annotations_of(each).get(LAST_RUN, "") for each in parents)
    return max((int(each) for each in numbers if re.fullmatch("[0-9]{1,15}", each)), default=0)


async def _list_parents(context: Context, labels: str, namespaces: Collection[str]) -> list[Json]:
    async def parents_in(namespace: str) -> list[Json] | None:
        fields = f"type={PARENT_TYPE}"
        listing = context.client.list(SECRETS, namespace, labels=labels, fields=fields, metadata_only=True)
        return await unless_forbidden(listing, None)

    if (parents := await parents_in("")) is None:
        parents = [each for found in await context.tasks.gather(map(parents_in, namespaces)) for each in found or ()]
    return parents


async def abandoned_crds(context: Context, crds: Iterable[Json]) -> list[Json]:
    """Return the live CRDs whose label names a release that is known not to own them any more."""
    labelled = [crd for crd in crds if PART_OF in labels_of(crd)]
    if not labelled:
        return []
    ids = ",".join(sorted({labels_of(crd)[PART_OF] for crd in labelled}))
    try:
        parents = await context.client.list(
            SECRETS, "", labels=f"{ID} in ({ids})", fields=f"type={PARENT_TYPE}", metadata_only=True
        )
        stores = (Store(context.client, labels_of(each)[RELEASE], Ref.of(each).namespace) for each in parents)
        records = await context.tasks.gather(store.read() for store in stores)
    except ClusterError:
        return []
    if not all(record.inventory_blob for record in records):
        return []
    owned = {
        ref for record in records if record.latest for ref, member in record.inventory.items() if not member.borrowed
    }
    return [crd for crd in labelled if Ref.of(crd) not in owned]
