"""Which releases a project has on a cluster. Their records share a label, which a new release takes from the others."""

from collections import Counter
from collections.abc import Collection, Iterable

from moorage.engine.context import Context
from moorage.kube.resources import SECRETS
from moorage.kube.retry import unless_forbidden
from moorage.manifest.definition import Json, Ref, labels_of
from moorage.release.applyset import RELEASE, Release
from moorage.release.record import Record, digest_of
from moorage.release.store import PARENT_TYPE


class ProjectLabel:
    """It does not depend on where the project is checked out. Environments that share a cluster have one each."""

    def __init__(self, file: str, env: str, releases: Collection[Release], records: Iterable[Record]) -> None:
        self._prefix = f"{digest_of([file, env])[:8]}."
        found = Counter(record.project for record in records if record.project.startswith(self._prefix))
        new = self._prefix + digest_of(sorted(release.id for release in releases))[:12]
        self.value = max(found, key=found.__getitem__, default=new)

    def of(self, record: Record) -> str:
        """A release that two environments share stays with the first."""
        return self.value if record.project.startswith(self._prefix) or not record.project else record.project


async def list_labelled(context: Context, labels: str, namespaces: Collection[str]) -> list[Release]:
    """The releases whose records match, in all namespaces or, if the account may not look there, in these."""

    async def parents_in(namespace: str) -> list[Json] | None:
        fields = f"type={PARENT_TYPE}"
        listing = context.client.list(SECRETS, namespace, labels=labels, fields=fields, metadata_only=True)
        return await unless_forbidden(listing, None)

    if (parents := await parents_in("")) is None:
        parents = [each for found in await context.tasks.gather(map(parents_in, namespaces)) for each in found or ()]
    named = (parent for parent in parents if RELEASE in labels_of(parent))
    return sorted(Release(context.release.server, Ref.of(each).namespace, labels_of(each)[RELEASE]) for each in named)
