"""Which Applications wait for which: sync waves among a parent's children, and the steps of a set's RollingSync."""

import re
from collections.abc import Sequence

from moorage.manifest.definition import Definition, Json, Ref, dig, mappings_at
from moorage.manifest.selectors import matches
from moorage.sources.repositories.argocd.application import APPLICATION
from moorage.sources.repositories.translator import Child, Reading

WAVE = "argocd.argoproj.io/sync-wave"


def needs_of(child: Child, owner: Definition | None, reading: Reading) -> Sequence[Ref]:
    """Returns the Applications of the nearest earlier wave, which in turn need those before them."""
    steps = _steps_of(owner) if owner else None

    def group() -> tuple[dict[int, list[Ref]], Sequence[Definition]]:
        waves: dict[int, list[Ref]] = {}
        for each in child.siblings:
            if each.ref.group_kind == APPLICATION:
                waves.setdefault(_rank(each, steps), []).append(each.ref)
        return waves, child.siblings  # holding the siblings keeps their id from being used again

    waves, _ = reading.fetcher.once(("waves", id(child.siblings), repr(steps)), group)
    own = _rank(child.definition, steps)
    earlier = [wave for wave in waves if wave < own]
    return waves[max(earlier)] if earlier else ()


def _steps_of(application_set: Definition) -> list[Json]:
    strategy = dig(application_set.body, "spec", "strategy")
    return mappings_at(strategy, "rollingSync", "steps") if dig(strategy, "type") == "RollingSync" else []


def _rank(application: Definition, steps: Sequence[Json] | None) -> int:
    """No parent syncs what a set makes, so there only the set's steps count. What no step selects comes last."""
    if steps is None:
        return wave_of(application)
    return next((number for number, step in enumerate(steps) if matches(step, application.labels)), len(steps))


def wave_of(application: Definition) -> int:
    """Returns the sync wave. As in Argo CD, a wave that is no number counts as 0."""
    text = str(application.annotations.get(WAVE))
    return int(text) if re.fullmatch(r"[-+]?[0-9]{1,18}", text) else 0
