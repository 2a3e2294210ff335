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

AUTOSCALED = "+autoscaled"  # ends a digest, so that the count is looked at again once the autoscaler is gone


def may_be_autoscaled(desired: Desired, live: Json) -> bool:
    counts = None, dig(desired.body, "spec", "replicas")
    return dig(live, "spec", "replicas") not in counts and REPLICAS not in desired.ignored


def under(autoscalers: Iterable[Json], desired: Desired, dropped: Set[Ref], rolling_back: bool) -> Desired:
    """With `replicas` yielded if one of these has the last word on it. `dropped` is what the run is to prune."""
    at_work = [each for each in autoscalers if scale_target(each) == desired.ref]
    yielding = replace(desired, ignored=(*desired.ignored, REPLICAS))
    if not all(_is_leaving(each, dropped) for each in at_work):
        return replace(yielding, digest=desired.digest + AUTOSCALED)
    # Only a count that is asked for now replaces a departing autoscaler's: an old revision's is out of date.
    return yielding if at_work and (rolling_back or dig(desired.body, "spec", "replicas") is None) else desired


def _is_leaving(autoscaler: Json, dropped: Set[Ref]) -> bool:
    ref = Ref.of(autoscaler)
    owners = (
        Ref(o["apiVersion"].rpartition("/")[0], o["kind"], ref.namespace, o["name"])
        for o in owner_references(autoscaler)
    )
    with suppress(InputError):
        return not dropped.isdisjoint({ref, *owners}) and not policy_of(autoscaler).keep_on_prune
    return False
