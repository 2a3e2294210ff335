"""Leaving `replicas` to a HorizontalPodAutoscaler that the definitions lack."""

from collections.abc import Iterable, Set
from contextlib import suppress

from msgspec.structs import replace

from moorage.engine.plan.observed import owner_references
from moorage.engine.ssa.ignored import REPLICAS, scale_target
from moorage.engine.ssa.request import Desired
from moorage.errors import InputError
from moorage.manifest.definition import Json, Ref, dig
from moorage.manifest.markers import policy_of

AUTOSCALED = "+autoscaled"  # a digest's suffix, so that the count is checked again once the autoscaler is gone


def may_be_autoscaled(desired: Desired, live: Json) -> bool:
    counts = None, dig(desired.body, "spec", "replicas")
    return dig(live, "spec", "replicas") not in counts and REPLICAS not in desired.ignored


def under(autoscalers: Iterable[Json], desired: Desired, dropped: Set[Ref], rolling_back: bool) -> Desired:
    """The object with `replicas` ignored, if one of these autoscalers sets it. `dropped` is what the run prunes."""
    targeting = [each for each in autoscalers if scale_target(each) == desired.ref]
    yielding = replace(desired, ignored=(*desired.ignored, REPLICAS))
    if not all(_is_pruned(each, dropped) for each in targeting):
        return replace(yielding, digest=desired.digest + AUTOSCALED)
    # A pruned autoscaler's count stays, unless the sources define one now. An old revision's count is out of date.
    return yielding if targeting and (rolling_back or dig(desired.body, "spec", "replicas") is None) else desired


def _is_pruned(autoscaler: Json, dropped: Set[Ref]) -> bool:
    ref = Ref.of(autoscaler)
    owners = (
        Ref(o["apiVersion"].rpartition("/")[0], o["kind"], ref.namespace, o["name"])
        for o in owner_references(autoscaler)
    )
    with suppress(InputError):
        return not dropped.isdisjoint({ref, *owners}) and not policy_of(autoscaler).keep_on_prune
    return False
