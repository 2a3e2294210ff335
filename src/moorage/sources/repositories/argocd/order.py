"""Which Applications wait for which: sync waves among a parent's children, and the steps of a set's RollingSync."""

from collections.abc import Callable, Sequence

from moorage.errors import InputError
from moorage.manifest.definition import Definition, Ref, dig, mappings_at
from moorage.manifest.selectors import matches
from moorage.sources.repositories.argocd.application import APPLICATION

WAVE = "argocd.argoproj.io/sync-wave"


def needs_of(application: Definition, siblings: Sequence[Definition], owner: Definition | None) -> list[Ref]:
    """Returns the Applications of the nearest earlier wave, which in turn need those before them."""
    rank_of = _step_in(owner) if owner else wave_of  # no parent syncs what a set makes, so waves have no effect there
    waves = {each.ref: rank_of(each) for each in siblings if each.ref.group_kind == APPLICATION}
    own = rank_of(application)
    nearest = max((wave for wave in waves.values() if wave < own), default=None)
    return [ref for ref, wave in waves.items() if wave == nearest]


def wave_of(application: Definition) -> int:
    try:
        return int(application.annotations.get(WAVE) or 0)
    except (ValueError, TypeError):
        raise InputError(f"{application!r}: {WAVE} must be a whole number") from None


def _step_in(application_set: Definition) -> Callable[[Definition], int]:
    """An Application that no step selects comes last."""
    strategy = dig(application_set.body, "spec", "strategy")
    steps = mappings_at(strategy, "rollingSync", "steps") if dig(strategy, "type") == "RollingSync" else []
    return lambda each: next((number for number, step in enumerate(steps) if matches(step, each.labels)), len(steps))
