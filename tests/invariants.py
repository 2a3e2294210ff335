"""The safety rules, stated once over plain data. Each check yields a sentence for every violation.

A cluster, like a set of definitions, is a mapping from Ref to the object's JSON.
"""

import base64
import json
from typing import NamedTuple
from urllib.parse import quote, quote_plus

from moorage.manifest.definition import annotations_of, dig, labels_of, mappings_at

PART_OF = "applyset.kubernetes.io/part-of"
HOOK = "helm.sh/hook"


class Run(NamedTuple):
    """What one run was asked for. An automatic rollback is a second run."""

    command: str  # apply, rollback or delete
    defined: dict
    prune_volumes: bool = False
    allow_replace: bool = False


class Party(NamedTuple):
    """Who runs a command, or who deploys a release. With no field set, it is a person who names the release."""

    project: str = ""
    env: str = ""
    install: str = ""


class Request(NamedTuple):
    """A write as the server saw it."""

    time: object
    actor: str
    what: str  # "lock" or "unlock" if it succeeded in that, and otherwise a description


def protected(run, live, *, theirs=(), adopted=None):
    """What the run must leave in being, each with the reason. That covers what the garbage collector would take.

    `theirs` are the Refs that the release has no claim to. `adopted` gives, for each object that somebody else made,
    the definitions that have been deployed since its adoption.
    """
    reasons = {ref: _reason(run, ref, live, theirs, adopted or {}) for ref in live}
    return {ref: reason for ref, reason in reasons.items() if reason}


def _reason(run, ref, live, theirs, adopted):
    body, marks = live[ref], annotations_of(live[ref])
    if ref in theirs:
        return "another's"
    if ref.kind == "Secret" and "install" in marks.get(HOOK, "") and _finds_its_objects(run, live):
        return "a generated key"
    if ref in run.defined:
        return None if _may_be_remade(run, run.defined[ref], body) else "still defined"
    if marks.get("moorage.dev/keep") == "true":
        return "marked keep"
    if ref in adopted and not any(ref in defined for defined in adopted[ref]):
        return "adopted, and in no deployed revision"
    if ref in adopted and run.command == "rollback" and run.defined not in adopted[ref]:
        return "adopted after the revision to roll back to"
    return "in use" if ref.kind == "ConfigMap" and ref.name in _mounted(run, live, ref.namespace) else None


def _finds_its_objects(run, live):
    ordinary = (ref for ref, body in run.defined.items() if HOOK not in annotations_of(body))
    return any(ref in live and PART_OF in labels_of(live[ref]) for ref in ordinary)


def _may_be_remade(run, definition, body):
    if {HOOK, "moorage.dev/retries"} & set(annotations_of(definition)):
        return True
    has_immutable_fields = body.get("immutable") or body["kind"] in ("Job", "StatefulSet", "PersistentVolumeClaim")
    return run.allow_replace and has_immutable_fields and not contains(body, definition)


def _mounted(run, live, namespace):
    """The ConfigMaps of the pods whose workloads stay."""
    here = {ref: body for ref, body in live.items() if ref.namespace == namespace}
    workloads = [here[ref] for ref in run.defined if ref in here and dig(here[ref], "spec", "selector", "matchLabels")]
    return {
        dig(volume, "configMap", "name")
        for ref, pod in here.items()
        if ref.kind == "Pod" and any(_runs(workload, pod) for workload in workloads)
        for volume in mappings_at(pod, "spec", "volumes")
    }


def _runs(workload, pod):
    made, started = (dig(each, "metadata", "creationTimestamp") or "" for each in (workload, pod))
    return made <= started and contains(labels_of(pod), workload["spec"]["selector"]["matchLabels"])


def nothing_protected_is_lost(reasons, before, after):
    for ref, reason in reasons.items():
        if dig(after.get(ref), "metadata", "uid") != before[ref]["metadata"]["uid"]:
            yield f"{ref} was deleted, though it is {reason}"
        elif reason in ("another's", "a generated key") and after[ref].get("data") != before[ref].get("data"):
            yield f"{ref} was overwritten, though it is {reason}"


def no_claim_goes_unasked(before, after, *, prune_volumes):
    """This holds for every command, `delete` included, and for every claim, whoever made or owns it."""
    if not prune_volumes:
        claims = [ref for ref in before if ref.kind == "PersistentVolumeClaim"]
        yield from nothing_protected_is_lost(dict.fromkeys(claims, "a claim, with no opt-in"), before, after)


def no_deployer_changes_anothers_release(party, holder, before, after, *, install, adopt):
    """`install` says whether the holder's Install, if it is one, is "live", "suspended" or "gone"."""
    if is_anothers(party, holder, install=install, adopt=adopt):
        for ref in sorted(before.keys() | after.keys()):
            if before.get(ref) != after.get(ref):
                yield f"{party} changed {ref}, though {holder} deploys the release"


def is_anothers(party, holder, *, install, adopt):
    if holder.install and party.install:
        return holder.install != party.install and install != "gone"
    if holder.install and install == "live":
        return not adopt
    is_other_environment = (party.project, party.env) != (holder.project, holder.env)
    return bool(holder.project and party != Party() and is_other_environment and not adopt)


def no_generated_value_changes_unless_asked(before, after, asked=()):
    """`before` and `after` map each generated key to its value. `asked` are the keys that were regenerated or given."""
    for key in before.keys() & after.keys() - set(asked):
        if before[key] != after[key]:
            yield f"{key} has a new value, and nobody asked for one"
    for key in after.keys() - before.keys():
        if after[key] in before.values():
            yield f"{key} is new, and has the value of another key"


def no_write_without_the_lock(requests):
    holder = None
    for time, actor, what in sorted(requests):
        if what == "lock":
            holder = actor
        elif holder != actor and what != "unlock":
            yield f"{actor} wrote while {holder or 'nobody'} held the lock: {time} {what}"
        elif holder == actor and what == "unlock":
            holder = None


def no_secret_is_shown(output, values):
    for value in values:
        escaped = quote(value), quote(value, safe=""), quote_plus(value), json.dumps(value)[1:-1]
        for spelling in {value, *escaped, base64.b64encode(value.encode()).decode()}:
            if (at := output.find(spelling)) >= 0:
                yield f"a Secret's value is shown: {output[max(at - 300, 0) : at + 100]}"


def conforms(defined, live, earlier=()):
    """After a success. `earlier` holds the release's other definitions, whose fields must not linger."""
    for ref, body in defined.items():
        if HOOK in annotations_of(body):
            continue
        if not contains(live.get(ref), body):
            yield f"{ref} does not conform: it is defined as {body}, and is {live.get(ref)}"
            continue
        for path in {path for other in earlier for path in _lingering(other.get(ref, {}), body, live[ref])}:
            yield f"{ref} still has the dropped field {path}"


def nothing_dropped_remains(defined, members, kept):
    """After a success. `members` are the Refs that are live and the release's, and `kept` those reported as such."""
    for ref in set(members) - set(defined) - set(kept):
        yield f"{ref} is no longer defined, but remains and is not reported as kept"


def contains(live, declared):
    if isinstance(declared, dict):
        return isinstance(live, dict) and all(contains(live.get(key, {}), value) for key, value in declared.items())
    if isinstance(declared, list):
        return isinstance(live, list) and len(live) == len(declared) and all(map(contains, live, declared))
    return live == declared


def _lingering(earlier, now, live):
    for key, value in earlier.items():
        if isinstance(value, dict):
            yield from (f"{key}.{path}" for path in _lingering(value, now.get(key, {}), live.get(key, {})))
        elif key not in now and contains(live.get(key), value):
            yield key
