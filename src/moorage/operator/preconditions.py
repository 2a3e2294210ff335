"""Whether the Installs that an Install depends on let it go ahead."""

from collections import deque

from moorage.kube.client import Client
from moorage.operator.install import Install, Key
from moorage.operator.status import Condition

MOST_VISITED = 200  # Installs that the search for a cycle reads


async def unmet_dependency(client: Client, install: Install) -> Condition | None:
    """Says why the Install must wait, if so. It reads dependencies from the server, as another shard may own them."""
    found = {key: await Install.read(client, key) for key in install.dependencies}
    unready = [key for key, each in found.items() if not (each and each.is_ready)]
    if not unready:
        return None
    if cycle := await _cycle(client, install):
        return Condition("Rejected", "DependencyCycle", f"dependsOn forms a cycle: {' → '.join(map(str, cycle))}")
    how = "is not ready" if found[unready[0]] else "does not exist"
    return Condition("Pending", "DependencyNotReady", f"waiting for Install {unready[0]}, which {how}")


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
