"""Rendering that also finds what was made from secret inputs: whatever differs when decoys take their place."""

import base64
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import msgspec

from moorage.errors import InputError
from moorage.manifest.chart import Chart, calls_of
from moorage.manifest.definition import Definition, mapping_at
from moorage.manifest.derived import TEXT, Comparison, Derived, Masks, content_of, paired_objects, spelled, tokens_in
from moorage.manifest.manifest import Manifest
from moorage.manifest.secrets import MASK
from moorage.sources.fetch.chart_archive import CRDS
from moorage.sources.fetch.snapshot import HelmChart, Resolved, Snapshot
from moorage.sources.files import Tree
from moorage.sources.process import Runner
from moorage.sources.render.decoys import from_base64, replace_data, secrets_in_reply, with_decoy_passwords, with_decoys
from moorage.sources.render.facts import Facts
from moorage.sources.render.manifest import Rendered, archive_of, render_as_written

_PROSE = re.compile(r"[A-Z]?[a-z]+|YAML|JSON|\d{1,3}|\W")
_SHORTEST_PART = 4


def render(snapshot: Snapshot, facts: Facts) -> Manifest:
    """Parses and renders the snapshot, and blocks meanwhile."""
    return render_traced(snapshot, facts).manifest()


def render_traced(snapshot: Snapshot, facts: Facts) -> Rendered:
    """Renders again only if there is a secret input or a generated password, and the result may be shown."""
    lookups = _Lookups(facts.get)
    rendered = _render_once(snapshot, facts, lookups)
    passwords = [call.value for call in calls_of(rendered.charts) if call.is_password]
    if facts.clock_shifts or not (snapshot.decrypted or lookups.secrets() or passwords):
        return rendered
    trace = _Trace(snapshot, _as_rendered(facts, rendered.charts), lookups, passwords)
    return replace(rendered, derived=frozenset(trace.derived_in(rendered)))


def render_untraced(snapshot: Snapshot, facts: Facts) -> Rendered:
    """Renders objects that will not be shown, so that only an error needs the second rendering."""
    return _render_once(snapshot, facts, _Lookups(facts.get))


def render_replayed(snapshot: Snapshot, facts: Facts, values: Mapping[str, str]) -> list[Definition]:
    """Renders with stand-ins, or with the values given for them. A chart that refuses those gives no objects."""
    with suppress(InputError):
        snapshot = replace(snapshot, stand_ins=tuple(values.items()), may_cache=False)
        return render_as_written(snapshot, replace(facts, earlier=None, replayed=())).definitions
    return []


def _render_once(snapshot: Snapshot, facts: Facts, lookups: "_Lookups") -> Rendered:
    try:
        return render_as_written(snapshot, replace(facts, get=facts.get and lookups.get))
    except InputError as error:
        if not (snapshot.decrypted or lookups.secrets()):
            raise
        raise InputError(_Trace(snapshot, facts, lookups).hidden_in(str(error))) from None


def _as_rendered(facts: Facts, charts: Sequence[Chart]) -> Facts:
    """Returns facts that repeat the real rendering's .Release, and its generated values but passwords."""
    facts = replace(facts, replayed=tuple(map(with_decoy_passwords, charts)) if facts.get else ())
    deployed = {chart.inputs for chart in facts.deployed}
    chart = next((chart for chart in charts if chart.inputs in deployed), None)
    return replace(facts, revision=chart.revision, upgrade=chart.upgrade) if chart else facts


class _Lookups:
    """Notes what the charts read of the cluster, so that the second rendering asks the cluster nothing."""

    def __init__(self, get: Callable[[str], Future[bytes]] | None) -> None:
        self._get = get
        self._replies: dict[str, Future[bytes]] = {}

    def get(self, path: str) -> Future[bytes]:
        assert self._get
        self._replies[path] = reply = self._get(path)
        return reply

    def get_decoy(self, path: str) -> Future[bytes]:
        """A path that only the decoys lead to gets an empty reply, which a chart sees as not found."""
        if path in self._replies and not self._holds_secrets(path):
            return self._replies[path]
        reply, data = Future[bytes](), b""
        if path in self._replies:
            body = msgspec.json.decode(self._replies[path].result())
            for secret in secrets_in_reply(body):
                replace_data(secret)
            data = msgspec.json.encode(body)
        reply.set_result(data)
        return reply

    def secrets(self) -> list[str]:
        """Returns the values of the Secrets that were read, as they are stored."""
        bodies = (msgspec.json.decode(reply.result()) for p, reply in self._replies.items() if self._holds_secrets(p))
        return [value for body in bodies for s in secrets_in_reply(body) for value in mapping_at(s, "data").values()]

    def _holds_secrets(self, path: str) -> bool:
        reply = self._replies[path]
        return "/secrets" in path and reply.done() and not reply.cancelled() and not reply.exception()


class _Trace:
    """Compares what a snapshot gave with what it gives with decoys."""

    def __init__(self, snapshot: Snapshot, facts: Facts, lookups: _Lookups, passwords: Sequence[str] = ()) -> None:
        self._snapshot = with_decoys(snapshot)
        self._facts = replace(facts, get=facts.get and lookups.get_decoy)
        stored = lookups.secrets()
        given = [*snapshot.decrypted, *(base64.b64decode(each).decode(errors="replace") for each in stored)]
        self._secrets = [*stored, *given, *map(from_base64, given), *passwords]

    def derived_in(self, rendered: Rendered) -> Iterator[Derived]:
        """Yields what was made from secrets. If the decoys are refused, every word counts that no source spells out."""
        try:
            decoy = render_as_written(self._snapshot, self._facts)
            definitions, notes = decoy.definitions, [chart.notes for chart in decoy.charts]
        except InputError:
            definitions, notes = self._objects_beside_charts(), []
        names = " ".join(part for each in rendered.definitions for part in each.ref)
        comparison = Comparison(self._secrets, self._clear | {*tokens_in(names)})
        for real, other in paired_objects(rendered.definitions, definitions):
            yield from comparison.derived(content_of(real.body), other and content_of(other))
        if translated := self._snapshot.sources.translated:
            # No decoy reaches what a repository has built already. A search finds longer values there by itself.
            yield from spelled(rendered.definitions, {each for each in translated.decrypted if each.isalnum()})
        yield from comparison.derived([chart.notes for chart in rendered.charts], notes)

    def hidden_in(self, message: str) -> str:
        """Returns a renderer's error without what it quotes of the secret inputs."""
        other = ""
        try:
            render_as_written(self._snapshot, self._facts)
        except InputError as error:
            other = str(error)
        comparison, tokens = Comparison(self._secrets, set()), tokens_in(message)
        if len(tokens) == len(tokens_in(other)):
            return str(Masks(comparison.derived(message, other)).applied(message, TEXT))
        # The decoys give another error or none, so the renderer's own words can only be told by their looks.
        shown = self._clear | {*tokens_in(other)}
        words = {word.casefold() for word in tokens_in(" ".join(self._secrets)) if len(word) >= _SHORTEST_PART}

        def is_shown(token: str) -> bool:
            is_part = len(token) >= _SHORTEST_PART and comparison.is_in_secrets(token)
            if is_part or any(word in token.casefold() for word in words):
                return False
            return token in shown or bool(_PROSE.fullmatch(token))

        return "".join(token if is_shown(token) else MASK for token in tokens)

    def _objects_beside_charts(self) -> list[Definition]:
        """Returns the other sources' objects, without the patches, which the decoys may have broken."""
        others = tuple(part for part in self._snapshot.parts if not isinstance(part, HelmChart))
        snapshot = replace(self._snapshot, paths=(Resolved("", others),), patches=())
        with suppress(InputError):
            return render_as_written(snapshot, self._facts).definitions
        return []

    @cached_property
    def _clear(self) -> set[str]:
        """The words that the charts, their other values and the release's name spell out."""
        snapshot, facts = self._snapshot, self._facts
        texts = [facts.release, facts.namespace, facts.kube_version, "Helm", *snapshot.sources.images.values()]
        runner = Runner(Tree.of(snapshot.sources.root), snapshot.sources.time_limit)
        for chart in (part for part in snapshot.parts if isinstance(part, HelmChart)):
            with suppress(InputError):  # the chart may be what cannot be read
                files = archive_of(chart, snapshot, runner).files
                texts += (data.decode(errors="replace") for path, data in files.items() if not CRDS.match(path))
                texts += files
            texts += (chart.name, *chart.flags, *(file.data.decode(errors="replace") for file in chart.values))
        return {token for text in texts for token in tokens_in(text)}
