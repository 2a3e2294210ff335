"""What the words mean that operators put in a phase, a field's name, or a condition's type or reason."""

import re
from enum import Enum, auto
from functools import lru_cache
from itertools import pairwise


class Sense(Enum):
    GOOD = auto()
    STEP = auto()  # one step is done, perhaps not the last
    BUSY = auto()
    BAD = auto()
    PAUSED = auto()
    UNCLEAR = auto()


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# For a kind that runs once, these are the end.
FAILURES = word_set("aborted canceled cancelled error errored failed failure timedout timeout")
FINISHES = word_set("""
    available complete completed done finished passed ready succeed succeeded success successful successfully
""")
UNDER_WAY = word_set("""
    applying bootstrapping building configuring creating deleting deploying disrupting draining initialising
    initializing inprogress installing issuing migrating pending processing progress progressing provisioning queued
    reconciling recovering remediating resizing restarting restoring resuming retrying rolling scaling starting
    stopping syncing terminating updating upgrading waiting
""")
# Why a condition may be False for ever on a healthy object.
EXCUSES = word_set("applicable disabled enabled needed optional requested required skipped unused")

_BAD = FAILURES | word_set("""
    abort backoff bad blocked broken cannot conflict conflicted conflicting conflicts corrupt corrupted couldnt
    crash crashed crashloopbackoff critical damaged dead declined degraded deleted denied destroyed disconnected
    down err errors evicted exceeded exception exhausted expired fail failing fails failures fatal fault faulted
    faulty forbidden impaired inaccessible inactive inadmissible incompatible incomplete inconsistent insufficient
    invalid killed lost misconfiguration misconfigured mismatch missing noncompliant notfound notready offline
    orphaned outofsync problem recoverable red refused rejected revoked stale stalled stuck terminal terminated
    unable unauthorized unavailable unbound unhealthy uninstalled unreachable unready unrecoverable unresolvable
    unresolved unschedulable unstable unsuccessful unsupported unsynced violated violation
""")
_PAUSED = word_set("halted hibernated hibernation pause paused stopped suspend suspended")
_BUSY = UNDER_WAY | word_set("""
    await inconclusive init needs outdated partial partially requested requeue retry submitted unknown wait warn
    yellow
""")
_GOOD = FINISHES | word_set("""
    accepted active admitted applied approved attached bound compliant configured connected current deployed enabled
    enforced established green happy healthy idle installed issued latest live normal ok online operational
    processed programmed promoted provisioned published reachable realized reconciled resolved running serving
    stable steady synced synchronised synchronized up updated upgraded uptodate valid validated verified
""")
_STEP = word_set("allocated created found initialised initialized launched loaded registered scheduled started")
_NEGATIONS = word_set("no non not never out without")
_NOUNS_IN_ING = word_set("""
    alerting autoscaling billing binding during existing listening logging mapping monitoring networking nothing
    peering replicating ring routing setting streaming string thing tracing watching
""")
_RUNS_ONCE = word_set("backup build execution experiment job migration restore run task test workflow")
_RECURS = word_set("cron periodic recurring scaled schedule scheduled session streaming")


@lru_cache(maxsize=4096)
def words(phrase: str) -> tuple[str, ...]:
    """The lower-case words of CamelCase, SNAKE_CASE or a sentence's beginning."""
    return tuple(word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", phrase[:200]))


def says(phrase: str, any_of: frozenset[str]) -> bool:
    return not any_of.isdisjoint(words(phrase))


def sense_of(phrase: str) -> Sense:
    """The worst that a phrase says: "UpgradeFailed" and "NotReady" are bad, "NoErrors" is good."""
    said = set(words(phrase))
    denied = {word for before, word in pairwise(words(phrase)) if before in _NEGATIONS}
    if (said - denied) & _BAD:
        return Sense.BAD
    if denied & _BAD:  # "Running without errors"
        said = (said - denied - _NEGATIONS) or {"ok"}
    if said & _NEGATIONS:
        return Sense.BAD if said & (_GOOD | _STEP | {"matching", "sync"}) else Sense.UNCLEAR
    if said & _BUSY or any(word.endswith("ing") for word in said - _GOOD - _NOUNS_IN_ING):
        return Sense.BUSY
    if said & _PAUSED:
        return Sense.PAUSED
    if said & _GOOD or said in ({"in", "sync"}, {"exists"}, {"present"}):
        return Sense.GOOD
    return Sense.STEP if said & _STEP else Sense.UNCLEAR


def runs_once(kind: str) -> bool:
    """Whether the kind's name says that it runs to an end, so that "Running" is not done and "Failed" is final."""
    return not _RUNS_ONCE.isdisjoint(words(kind)[-1:]) and not says(kind, _RECURS)
