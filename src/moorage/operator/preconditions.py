"""Whether the Installs that an Install depends on let it go ahead."""

from collections import deque

from moorage.kube.client import Client
from moorage.operator.context import Context
from moorage.operator.control import request_sync
from moorage.operator.install import Install, Key
from moorage.operator.reasons import Reason
from moorage.operator.source import Fetched
from moorage.operator.status import Condition

MOST_VISITED = 200  # Installs that the search for a cycle reads


async def unmet_dependency(context: Context, install: Install, source: Fetched | None = None) -> Condition | None:
    """Says why the Install must wait, if so. It reads dependencies from the server, as another shard may own them.

    A dependency that follows the same repository and ref also has to be at the commit of the `source`.
    """
    unmet, commit = [], source.sources.commit if source else ""
    for key in install.dependencies:
        if not (other := await Install.read(context.client, key)):
            unmet.append(f"{key}, which does not exist")
        elif source and commit and other.status.commit != commit and await _follow_one_ref(install, other, source):
            unmet.append(f"{key}, which {'is suspended and ' if other.is_suspended else ''}has not applied {commit}")
            if not (context.settings.observe or commit in (other.sync_request, other.status.attempted_commit)):
                await request_sync(context.client, key, commit)  # once, since its own interval may be long
        elif not other.is_ready:
            unmet.append(f"{key}, which is not ready")
    if not unmet:
        return None
    if cycle := await _cycle(context.client, install):
        return Condition("Rejected", Reason.DEPENDENCY_CYCLE, f"dependsOn forms a cycle: {' → '.join(map(str, cycle))}")
    return Condition("Pending", Reason.DEPENDENCY_NOT_READY, f"waiting for Install {unmet[0]}")


async def _follow_one_ref(install: Install, other: Install, source: Fetched) -> bool:
    """An Install with no ref follows the repository's default branch, which only the server can name."""
    ours, theirs = install.followed_ref, other.followed_ref
    if not (ours and theirs and ours[0] == theirs[0]):
        return False
    refs = {ours[1], theirs[1]}
    return len(refs) == 1 or ("HEAD" in refs and await source.default_branch() in refs)


async def _cycle(client: Client, install: Install) -> list[Key]:
    paths = deque([install.key, key] for key in install.dependencies)
    seen: set[Key] = set()
    while paths and len(seen) < MOST_VISITED:
        path = paths.popleft()
        if path[-1] == install.key:
            return path
        if path[-1] not in seen:
            seen.add(path[-1])
            if found := await Install.read(client, path[-1]):
                paths += ([*path, key] for key in found.dependencies)
    return []
