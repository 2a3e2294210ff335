"""What lets this operator carry on from the statuses that earlier versions wrote.

A release's record from before deployers were named is read by `deployer_of` in engine/observe/installs.py.
"""

from collections.abc import Sequence

from moorage.operator.install import FINALIZER, Install, Key, ReleaseStatus
from moorage.release.record import digest_of
from moorage.sources.fetch.remote import Pin


def listed_releases(install: Install, remembered: Sequence[ReleaseStatus] | None = None) -> dict[Key, ReleaseStatus]:
    """`status.releases`, or what is remembered of a list that was wiped. The first operators wrote no list."""
    for listed in install.status.releases, remembered:
        if listed is not None:
            return {each.key: each for each in listed}
    if (key := install.own_release) and FINALIZER in install.finalizers:
        return {key: ReleaseStatus(key.name, key.namespace, "Pending")}
    return {}


def source_digest(install: Install, files: str, value_versions: Sequence[str], pins: Sequence[Pin]) -> str:
    """`status.sourceDigest`. If an upgrade changed it, a source that was rolled back would be tried again.

    Whatever was added after the first version therefore counts only where it is set.
    """
    spec = install.spec
    first = [spec.config, spec.values, spec.platform, spec.flow, spec.prune, spec.on_failure, install.account]
    project = spec.project and {"path": spec.project.path, "env": spec.project.env, "context": spec.project.context}
    added = [value_versions, project, pins, spec.prune_volumes and "pruneVolumes", spec.adopt and "adopt"]
    added += [sorted(install.suspended_releases), spec.project and spec.project.prune_releases and "pruneReleases"]
    return digest_of([files, first, *filter(None, added)])
