"""Deciding whether a live object belongs to a release."""

from enum import StrEnum, auto

from moorage.engine.ssa.managers import MANAGER, applied_by, predecessors
from moorage.manifest import kinds
from moorage.manifest.chart import HELM_RELEASE
from moorage.manifest.definition import Json, Ref, annotations_of, dig, labels_of
from moorage.manifest.ordering import HELM_HOOK
from moorage.manifest.policy import Policy
from moorage.release.applyset import PART_OF
from moorage.release.record import Member

# Kubernetes puts these in every namespace, so nobody else has a claim to them.
BUILT_INTO_NAMESPACES = {(kinds.SERVICE_ACCOUNT, "default"), (kinds.CONFIG_MAP, "kube-root-ca.crt")}


class Ownership(StrEnum):
    OWNED = auto()
    BORROWED = auto()  # configured as the release says, and never deleted
    FOREIGN = auto()


def uid_of(live: Json) -> str:
    return str(live["metadata"]["uid"])


def is_terminating(live: Json | None) -> bool:
    return bool(dig(live, "metadata", "deletionTimestamp"))


def ownership_of(live: Json, member: Member | None, release_id: str) -> Ownership:
    label = labels_of(live).get(PART_OF)
    recorded = member.uid if member and not member.borrowed else ""  # without a UID, the create was only planned
    if label in (release_id, (member and member.moved_from) or release_id) and (recorded or applied_by(live)):
        return Ownership.OWNED
    if not label and recorded and recorded == uid_of(live):  # someone removed the label: that is drift
        return Ownership.OWNED
    ref = Ref.of(live)
    shared = ref.group_kind == kinds.NAMESPACE or (ref.group_kind, ref.name) in BUILT_INTO_NAMESPACES
    return Ownership.BORROWED if shared else Ownership.FOREIGN


def manager_for(ownership: Ownership, release_id: str) -> str:
    """The field manager to apply as. Releases that share an object need one each, to keep their fields apart."""
    return f"{MANAGER}-{release_id.removeprefix('applyset-')[:10]}" if ownership is Ownership.BORROWED else MANAGER


def may_delete(live: Json, member: Member, release_id: str) -> bool:
    """Whether this is the object that the inventory entry stands for, and no other release has adopted it.

    A killed run may have recorded no UID, and a restore gives the object a new one. In any other case a copy of our
    label proves nothing.
    """
    owned = ownership_of(live, member, release_id) is Ownership.OWNED and not member.borrowed
    return owned and (member.uid == uid_of(live) or member.restored or bool(applied_by(live)))


def is_left_by_helm(live: Json, policy: Policy) -> bool:
    """Whether the live object is an earlier copy of this hook, which Helm too would delete whoever owns it."""
    return bool(policy.hook) and HELM_HOOK in annotations_of(live) and PART_OF not in labels_of(live)


def not_ours(live: Json) -> str:
    """The message for an object that belongs to someone else, with the next step."""
    owner = "another release" if PART_OF in labels_of(live) else " and ".join(predecessors(live))
    whose = f"belongs to {owner}" if owner else "is not part of this release"
    helm_release = None if PART_OF in labels_of(live) else annotations_of(live).get(HELM_RELEASE)
    whole = f", or `moorage import helm {helm_release}` for the whole release" if helm_release else ""
    check = "check the release's name and -n, or " if PART_OF in labels_of(live) else ""
    return f"exists already and {whose}; {check}use --adopt to take it over{whole}"
