"""What a rewritten chart is told during one run of Helm, each time that it calls a generator."""

import hashlib
import time
from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

import msgspec
from msgspec.structs import replace

from moorage.manifest.calls import LOST, Call, CallId
from moorage.manifest.credentials import due_at, is_certificate_for, is_hash_of
from moorage.sources.render.helm.rewriting import rewritten_argument

CLOCK_SHIFT = (((400 * 24 + 5) * 60 + 7) * 60) + 11  # seconds that change every part of a date


class Answers:
    """Each call gets its `known` value if that suits its arguments.

    A call among `avoided` gets another value than it has there, so that all that is derived from it shows.
    """

    def __init__(self, known: Iterable[Call], avoided: Iterable[Call] = ()) -> None:
        self._known, self._avoided = ({call.id: call for call in calls} for calls in (known, avoided))
        self._reached = Counter[str]()
        self.calls: dict[CallId, Call] = {}
        self.arguments: dict[CallId, list[Any]] = {}
        self.looped: set[str] = set()  # the sites in the text that the chart gave to `tpl`
        self.spent: set[CallId] = set()  # authorities that had to sign, and whose keys are lost

    def answer(self, question: bytes) -> str:
        verb, site, content = msgspec.json.decode(question)
        if verb == "rewrite":
            text, looped = rewritten_argument(content, f"{site}>{_digest(content)}")
            self.looped |= looped
            return text
        if verb == "call":
            self._reached[site] += 1
        identity = site, self._reached[site] - 1
        call = self._recalled(identity, content or []) if verb == "call" else self._made(identity, content)
        if not call:
            return ""
        self.calls[identity] = call = replace(call, arguments=_digest(self.arguments[identity]))
        if call.is_certificate:
            return msgspec.json.encode({"Cert": call.value, "Key": call.private_key}).decode()
        return call.value

    def _recalled(self, identity: CallId, arguments: list[Any]) -> Call | None:
        self.arguments[identity] = arguments
        if (call := self._known.get(identity)) and suits(call, arguments):
            return call
        for authority in self.calls.values():
            pair = {"Cert": authority.value, "Key": authority.private_key}
            if pair in arguments and LOST in authority.value + authority.private_key:
                self.spent.add(authority.id)
                return Call(*identity, authority.value, authority.private_key)  # this run will be discarded
        return None

    def _made(self, identity: CallId, value: Any) -> Call:
        if isinstance(value, dict):
            return Call(*identity, value["Cert"], value["Key"])
        call, avoided = Call(*identity, str(value)), self._avoided.get(identity)
        if avoided and call.function == "now":
            return replace(call, value=(datetime.fromisoformat(value) - timedelta(seconds=CLOCK_SHIFT)).isoformat())
        if not (avoided and call.value and avoided.value.lower() == call.value.lower()):
            return call
        if call.function == "randInt":
            least, limit = self.arguments[identity]
            return replace(call, value=str(value + 1 if value + 1 < limit else least))
        one, other = "01" if value[-1].isdigit() else "ab"
        return replace(call, value=value[:-1] + (other if value[-1].lower() == one else one))


def suits(call: Call, arguments: list[Any]) -> bool:
    """Whether a value may stay, now that its generator is called with these arguments."""
    is_same = call.arguments == _digest(arguments)
    if call.is_certificate:
        return (is_same or is_certificate_for(call, arguments)) and time.time() < due_at(call)
    if call.is_hash:
        return is_same or is_hash_of(call, arguments)
    if call.function == "randInt":
        return call.value.removeprefix("-").isdecimal()
    return True


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:20]
