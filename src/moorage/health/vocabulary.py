"""What the words mean that operators put in a phase, or in a condition's type or reason."""

import re
from enum import Enum, auto
from functools import lru_cache


class Sense(Enum):
    GOOD = auto()  # the work is done
    STEP = auto()  # a part of it is done
    BUSY = auto()
    BAD = auto()
    PAUSED = auto()
    UNCLEAR = auto()


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_BAD = _set("""
    abort aborted backoff blocked broken canceled cancelled conflict conflicted conflicts crash crashed critical
    damaged dead degraded deleted denied disconnected down drifted err error errored errors exceeded exception
    exhausted expired fail failed failing fails failure failures fatal fault faulted faulty forbidden impaired
    inaccessible inadmissible incompatible incomplete inconsistent insufficient invalid killed lost misconfigured
    mismatch missing notfound notready offline outofsync problem red refused rejected revoked rollback rolledback
    stale stalled stuck terminal terminated timedout timeout unable unauthorized unavailable unbound unhealthy
    unreachable unready unrecoverable unresolved unschedulable unstable unsuccessful unsupported unsynced
""")
_PAUSED = _set("halted hibernated hibernating hibernation inactive pause paused stopped suspend suspended")
_BUSY = _set("""
    await inconclusive init inprogress needed needs new none outdated partial partially progress queued requested
    required requeue restart retry setup submitted unknown wait yellow
""")
_GOOD = _set("""
    active applied attached available bound complete completed compliant connected current deployed done enforced
    established exists finished green healthy idle installed issued live normal ok online operational passed
    programmed promoted provisioned published reachable ready realized reconciled running serving stable steady
    succeed succeeded success successful successfully sync synced synchronised synchronized up updated upgraded
    uptodate valid verified working
""")
_STEP = _set("""
    accepted admitted allocated approved configured created enabled found initialised initialized launched loaded
    processed registered resolved scheduled started validated
""")
_NEGATIONS = _set("no non not never out without")
# Any other word in -ing names work under way.
_NOUNS_IN_ING = _set("""
    alerting autoscaling billing binding during existing logging mapping monitoring networking nothing peering
    ring routing setting string thing tracing warning
""")
_RUNS_ONCE = _set("backup build execution experiment job migration restore run task test workflow")
_RECURS = _set("cron schedule scheduled scaled periodic recurring cluster")


def words(phrase: str) -> list[str]:
    """The lower-case words of CamelCase, SNAKE_CASE or a sentence."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", phrase[:200])]


@lru_cache(maxsize=4096)
def sense_of(phrase: str) -> Sense:
    """The worst that a phrase says: "UpgradeFailed" and "NotReady" are bad, "NoErrors" is good."""
    said = set(words(phrase))
    negated = bool(said & _NEGATIONS)
    if said & _BAD:
        return Sense.GOOD if negated and not said & (_GOOD | _STEP) else Sense.BAD
    if negated:
        return Sense.BAD if said & (_GOOD | _STEP) else Sense.UNCLEAR
    if said & _PAUSED:
        return Sense.PAUSED
    if said & _BUSY or any(word.endswith("ing") for word in said - _GOOD - _NOUNS_IN_ING):
        return Sense.BUSY
    if said & _GOOD:
        return Sense.GOOD
    return Sense.STEP if said & _STEP else Sense.UNCLEAR


def runs_once(kind: str) -> bool:
    """Whether the kind's name says that it runs to an end, so that "Running" is not done and "Failed" is final."""
    said = words(kind)
    return bool(said) and said[-1] in _RUNS_ONCE and _RECURS.isdisjoint(said)
