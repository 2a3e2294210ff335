"""Rendering a chart until each of its Secrets holds the generated values that it held before.

The stored calls are the first guess, and usually right. The earlier Secrets have the last word, so a value stays with
its key when nothing was stored, when a template has changed, or when a loop has gained a round.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from typing import Generic, NamedTuple, TypeVar

from msgspec.structs import replace

from moorage.errors import InputError
from moorage.manifest import kinds
from moorage.manifest.alignment import CERTIFICATE, Missing, holes_of, line_up, refuse, swaps_for
from moorage.manifest.calls import LOST, Call, CallId, Generated, Place, SecretId, Swap
from moorage.manifest.credentials import has_issued, is_pair
from moorage.manifest.definition import Definition, Ref
from moorage.manifest.earlier import Earlier
from moorage.manifest.generated import checksums_in, differ_only_in_checksums, idly_moved_checksums
from moorage.manifest.places import Secrets, is_binary, secrets_in, spellings, swapped, text_outside
from moorage.manifest.renames import places_in, renamed, renames_between, singles_in
from moorage.sources.render.helm.answers import Answers, suits
from moorage.sources.render.helm.rewriting import SECRETS, Rewritten

T = TypeVar("T")

MOST_ROUNDS = 5


@dataclass(frozen=True, repr=False)
class Run:
    """One run of Helm."""

    answers: Answers
    objects: list[Definition]
    secrets: Secrets

    @property
    def calls(self) -> dict[CallId, Call]:
        return self.answers.calls

    @cached_property
    def places(self) -> dict[CallId, list[Place]]:
        """Where each value can be seen, of those that can be seen in a Secret."""
        found = defaultdict(list)
        for place, value in self.secrets.items():
            text = "\n".join(spellings(value))
            for call in self.calls.values():
                if any(part in text for part in call.parts.values()):
                    found[call.id].append(place)
        return dict(found)

    @cached_property
    def outside(self) -> str:
        return text_outside(self.objects)

    def is_outside(self, call: Call) -> bool:
        return any(part in self.outside for part in call.parts.values())

    def inputs_of(self, calls: Iterable[CallId]) -> set[CallId]:
        """These calls, and all whose values they were given, such as a certificate's authority."""
        found = set(calls)
        for each in reversed(self.calls):
            if each in found:
                texts = [str(arg.get("Cert") if isinstance(arg, dict) else arg) for arg in self.answers.arguments[each]]
                found |= {call.id for call in self.calls.values() if call.parts and call.value in texts}
        return found


class Settled(NamedTuple, Generic[T]):
    objects: list[Definition]
    printed: T  # whatever else Helm said in the run that gave them
    generated: Generated | None
    checksums: set[str]  # those in the objects that no later rendering will give


class Keeper(Generic[T]):
    """Settles one chart's generated values. `install` renders it as a first install that finds some Secrets absent."""

    def __init__(
        self,
        helm: Callable[[Answers], tuple[list[Definition], T]],
        install: Callable[[Answers, Collection[SecretId]], list[Definition]],
        chart: Rewritten,
        stored: Generated,
        earlier: Earlier,
    ) -> None:
        self._helm, self._looped, self._earlier, self._namespace = helm, set(chart.looped), earlier, earlier.namespace
        self._install, self._sites = install, chart.sites
        self._printed: dict[Answers, T] = {}
        self._start_from(stored)
        self._held: Secrets = {}  # the earlier values of the keys that the chart renders
        self._read: set[Place] = set()
        self._spent: set[CallId] = set()
        self._forgotten: set[str] = set()  # the sites whose stored values are no longer tried
        self._fresh: set[str] = set()  # the values that Sprig has made

    def _start_from(self, stored: Generated) -> None:
        self._generated, self._stored = stored, {call.id: call for call in stored.calls}
        self._swaps = [each for each in stored.swaps if not self._is_regenerated([each.place])]

    def settle(self, *, is_unchanged: bool) -> Settled[T]:
        """A chart that `is_unchanged` also gets its stored values outside Secrets."""
        known = [call for call in self._stored.values() if call.kept or is_unchanged]
        self._forgotten = {call.site for call in known if self._is_regenerated(call.places)}
        run = self._run(call for call in known if call.site not in self._forgotten)
        if self._follow_renames(run) and self._generated.swaps:
            run = self._run(run.calls.values())
        if moved := self._follow_moves(run):
            run = self._run([*run.calls.values(), *moved])
        if shifted := self._shifted(run):
            self._forgotten |= shifted
            run = self._run(call for call in run.calls.values() if call.site not in shifted)
        run, unsteady = self._with_visible_values(run)
        visible = run.places  # a swap hides the hash of a password that it replaces
        run, hidden = self._with_hidden_values(run, unsteady)
        unmirrored = run
        run, twins = self._with_twins(unmirrored, hidden)
        places = visible | run.places | hidden
        kept = run.inputs_of(places) | twins
        calls = [replace(c, places=tuple(places.get(c.id, ())), kept=c.id in kept) for c in run.calls.values()]
        changed = {place for place, value in run.secrets.items() if self._held.get(place, "") not in ("", value)}
        changed -= {each.place for each in self._swaps}
        renewed = {place for call in calls if call.value in self._fresh for place in call.places} & changed
        swaps = [each for each in self._swaps if each.kept in "\n".join(spellings(run.secrets.get(each.place, "")))]
        swaps += (each for each in self._swaps if each.holder and each.kept in run.outside)
        steadied = self._checksum_swaps(run)
        generated = Generated(
            (*calls, *self._looked_up(run)), (*swaps, *steadied), tuple(sorted(renewed)), singles=self._singles(run)
        )
        objects = swapped(run.objects, steadied, self._namespace)
        return Settled(objects, self._printed[run.answers], generated, self._unsteady_checksums(run, unmirrored, twins))

    def _run(self, known: Iterable[Call], avoided: Iterable[Call] = ()) -> Run:
        known = [call for call in known if call.id not in self._spent]
        answers = Answers(known, avoided)
        objects, self._printed[answers] = self._helm(answers)
        self._fresh |= {call.value for call in answers.calls.values()} - {call.value for call in known}
        tpl_sites = tuple(f"{site}>" for site in self._looped)
        self._looped |= answers.looped | {site for site, _ in answers.calls if site.startswith(tpl_sites)}
        objects = swapped(objects, self._swaps, self._namespace)
        run = Run(answers, objects, secrets_in(objects, self._namespace))
        shown = "\n".join(text for value in run.secrets.values() for text in spellings(value))
        lost = ((call.id, part) for call in run.calls.values() for part in call.parts.values() if part.startswith(LOST))
        spent = answers.spent | {identity for identity, part in lost if part in shown or part in run.outside}
        if spent - self._spent and not avoided:
            self._spent |= spent
            return self._run(known)
        return run

    def _varied(self, run: Run, calls: Collection[CallId]) -> Run:
        """Another run, which differs from this one in all that depends on these calls."""
        return self._run((c for c in run.calls.values() if c.id not in calls), [run.calls[each] for each in calls])

    def _singles(self, run: Run) -> tuple[SecretId, ...]:
        if SECRETS in self._looped and any(site in self._looped for site, _ in run.calls):
            return ()
        return singles_in(run.secrets, self._generated)

    def _follow_renames(self, run: Run) -> bool:
        """Moves all that is known of each renamed Secret to its new name, and says whether there was one."""
        earlier, stored, sites = self._earlier, self._generated, {site for site, _ in run.calls}
        removed = self._removed_sites()
        if [chart.inputs for chart in earlier.stored.charts] == [""]:  # all of an imported release is one chart's
            old = list(earlier.places)
            singles = [place[:2] for place in old if self._singles(run)]
        elif sites <= stored.sites:
            old, singles = places_in(earlier.places, stored), list(stored.singles)
        else:  # a new site belongs to a part of the chart that was off, unless it has come from a renamed template
            moved = {place[:2] for call in stored.calls if call.site in removed for place in call.places}
            old, singles = [place for place in earlier.places if place[:2] in moved], list(stored.singles)
        off = {place[:2] for call in stored.calls if call.site not in sites | removed for place in call.places}
        renames = {
            before: now
            for before, now in renames_between(old, run.secrets, singles).items()
            if before not in off and not earlier.read(Ref(*kinds.SECRET, *now))
        }
        if renames:
            self._earlier = earlier.with_renames(renames)
            self._start_from(renamed(stored, renames))
        return bool(renames)

    def _removed_sites(self) -> set[str]:
        return {site for site in self._generated.sites if site.partition(">")[0] not in self._sites}

    def _follow_moves(self, run: Run) -> list[Call]:
        """Gives a new site the value of a removed one, if each is the only one of its function in the same Secret."""
        removed, stored, old, new = self._removed_sites(), self._generated.sites, defaultdict(list), defaultdict(list)
        for call in self._stored.values():
            if call.site in removed and call.places and not self._is_regenerated(call.places):
                old[call.function, frozenset(place[:2] for place in call.places)].append(call)
        for identity, places in run.places.items():
            if (call := run.calls[identity]).site not in stored and call.site not in self._looped:
                new[call.function, frozenset(place[:2] for place in places)].append(call)
        pairs = [(*old[key], *new[key]) for key in old if len(old[key]) == len(new[key]) == 1]
        moved = {before.id: replace(before, site=now.site, number=now.number) for before, now in pairs}
        self._stored = {call.id: call for call in (self._stored | moved).values()}
        return list(moved.values())

    def _shifted(self, run: Run) -> set[str]:
        """The sites whose stored values may have gone to other calls, since those are no longer as many."""
        before, now = (Counter(site for site, _ in calls) for calls in (self._stored, run.calls))
        replayed = [self._stored[each] for each, call in run.calls.items() if call.value not in self._fresh]
        spread = {c.site for c in replayed if now[c.site] > 1 and len(run.places.get(c.id, ())) > len(c.places)}
        return spread | {call.site for call in replayed if before[call.site] != now[call.site]}

    def _recall(self, run: Run) -> None:
        """Learns what the run's Secrets held before."""
        if run.calls and (places := run.secrets.keys() - self._read):
            self._read |= places
            self._held |= self._earlier.secrets(places)

    def _is_regenerated(self, places: Iterable[Place]) -> bool:
        return any(place.secret in self._earlier.regenerate for place in places)

    def _with_visible_values(self, run: Run) -> tuple[Run, set[str]]:
        """Settles the values that can be seen in a Secret. It also returns the sites whose order is never the same."""
        for _ in range(MOST_ROUNDS):
            self._recall(run)
            wanted = self._wanted(run)
            arguments = run.answers.arguments
            due = [each for each, call in wanted.items() if call is None or suits(call, arguments[each])]
            if not due:
                return run, set()
            run = self._run(filter(None, (run.calls | wanted).values()))
        return run, {site for site, _ in due}

    def _wanted(self, run: Run) -> dict[CallId, Call | None]:
        """The calls that should have other values. None stands for a fresh one."""
        wanted: dict[CallId, Call | None] = {}
        lined_up = self._lined_up(run)
        for identity, places in run.places.items():
            call = run.calls[identity]
            found = {} if self._is_regenerated(places) else lined_up.get(call.value, {})
            parts = {field: part for field, each in found.items() if (part := self._agreed(call, field, each))}
            if parts and identity not in self._spent:
                if any(call.parts[field] != part.removesuffix("\n") for field, part in parts.items()):
                    wanted[identity] = self._recovered(run, call, parts)
            elif call.value not in self._fresh and not self._moves_with_its_site(run, call):
                wanted[identity] = None
        leaves = [leaf for each in run.places if (leaf := wanted.get(each)) and leaf.is_certificate]
        for leaf in leaves:
            for authority in (run.calls[each] for each in run.inputs_of([leaf.id]) - run.places.keys() - self._spent):
                if authority.is_certificate and (older := self._authority_of(run, leaf, authority)):
                    wanted[authority.id] = older
        return wanted

    def _lined_up(self, run: Run) -> dict[str, dict[str, dict[Place, str | Missing]]]:
        """For each value, and each of its parts, what stood in each of its places before."""
        found: dict[str, dict[str, dict[Place, str | Missing]]] = defaultdict(lambda: defaultdict(dict))
        for place in {place for places in run.places.values() for place in places} & self._held.keys():
            calls = [run.calls[each] for each, places in run.places.items() if place in places]
            for text, earlier in zip(spellings(run.secrets[place]), spellings(self._held[place]), strict=True):
                if not (holes := holes_of(calls, text, self._looped)):
                    continue
                values = line_up(text, [hole for hole, _, _ in holes], earlier)
                for (_, call, field), value in zip(holes, values, strict=True):
                    is_unusable = is_binary(value) if isinstance(value, str) else self._held[place] and not earlier
                    if not isinstance(found[call.value][field].get(place), str):
                        found[call.value][field][place] = Missing.UNKNOWN if is_unusable else value
                calls = [call for call in calls if all(call.value != seen.value for _, seen, _ in holes)]
        return found

    def _agreed(self, call: Call, field: str, found: Mapping[Place, str | Missing]) -> str:
        """The one earlier value of a call. A key that holds nothing else counts for more than a copy inside text."""
        values = {place: value for place, value in found.items() if isinstance(value, str)}
        whole = {value for place, value in values.items() if value in spellings(self._held[place])}
        choices = whole or set(values.values())
        if call.parts[field] in choices:
            return call.parts[field]
        is_doubtful = len(choices) > 1 or (not choices and Missing.UNKNOWN in found.values())
        if is_doubtful and not (call.is_hash or call.is_certificate):  # making one of those again locks nobody out
            refuse(found)
        return min(choices, default="")

    def _moves_with_its_site(self, run: Run, call: Call) -> bool:
        """Whether a stored value may go to a key that is new. Outside loops, that is its own key under a new name."""
        stored, places = self._stored.get(call.id), run.places[call.id]
        if self._is_regenerated(places) or not stored:
            return False
        if set(places) == set(stored.places) and (call.site not in self._looped or not self._held.keys() & places):
            return True
        if not stored.places:  # an authority may now be shown, but the value of a call that was unused is no one's
            return call.is_certificate
        is_only_call = (call.site, 1) not in run.calls.keys() | self._stored.keys()
        is_same_key = {each.key for each in places} == {each.key for each in stored.places}
        return (
            call.site not in self._looped and (is_only_call or is_same_key) and not run.secrets.keys() & stored.places
        )

    def _recovered(self, run: Run, call: Call, parts: Mapping[str, str]) -> Call:
        found = Call(*call.id, call.value)
        if call.is_certificate:
            pairs = (each for each in self._certificates(run, call) if is_pair(each, parts["private_key"]))
            found = _lost(call).with_part("value", parts.get("value") or next(pairs, _lost(call).value))
        for field, part in parts.items():
            found = found.with_part(field, part)
        same = (each for each in self._stored.values() if each.value == found.value and each.is_certificate)
        return replace(found, private_key=next(same, found).private_key)

    def _authority_of(self, run: Run, leaf: Call, authority: Call) -> Call | None:
        """Recovers an authority that is in no Secret from the objects that trust it, or does without if none does."""
        if authority.value.startswith(LOST) or has_issued(authority.value, leaf.value):
            return None
        if not run.is_outside(authority):
            return _lost(authority)
        issuers = (each for each in self._certificates(run, authority) if has_issued(each, leaf.value))
        return next((self._recovered(run, authority, {"value": each}) for each in issuers), None)

    def _certificates(self, run: Run, call: Call) -> Iterator[str]:
        """The certificates in the earlier forms of the objects that show this call's."""
        holders = [each for each in run.objects if call.parts["value"] in text_outside([each])]
        yield from CERTIFICATE.findall(text_outside(self._earlier.objects(holders)))

    def _with_hidden_values(self, run: Run, unsteady: Collection[str]) -> tuple[Run, dict[CallId, list[Place]]]:
        """Settles the values that reach a Secret in a form that cannot be recognised, such as a hash, and finds where.

        If such a call's earlier value is not known, what the chart derives from the new one is swapped afterwards.
        """
        seen = run.places.keys() | run.inputs_of(each for each in run.places if run.calls[each].is_certificate)
        unseen = [call for call in run.calls.values() if call.site in unsteady or call.id not in seen]
        plain = [run.calls[each] for each in run.places if not run.calls[each].is_hash]
        explained = {text for call in plain for text in (call.value, call.private_key)}
        changed = {place for place, value in run.secrets.items() if self._held.get(place) != value}
        if not unsteady and all(run.secrets[place] in explained for place in changed):
            stored = ((call.id, self._stored.get(call.id, call)) for call in unseen if call.value not in self._fresh)
            return run, {each: same for each, call in stored if (same := [p for p in call.places if p in run.secrets])}
        hidden: dict[CallId, list[Place]] = {}
        for site, probe, places in list(self._reach(run, unseen)):
            calls = [call for call in unseen if call.site == site]
            hidden |= {call.id: places for call in calls}
            is_untouched = changed.isdisjoint(places) and not self._is_regenerated(places)
            if is_untouched or self._is_trusted(run, calls, places):
                continue
            if any(call.value not in self._fresh for call in calls):
                run = self._run(call for call in run.calls.values() if call not in calls)
                probe = self._varied(run, [call.id for call in calls])
            run = self._swap(run, probe, site, places)
        return run, hidden

    def _reach(self, run: Run, calls: Sequence[Call]) -> Iterator[tuple[str, Run, list[Place]]]:
        """Finds by halving the sites that have a say in a Secret, each with a run that varies it, and its keys."""
        if not (sites := sorted({call.site for call in calls})):
            return
        probe = self._varied(run, [call.id for call in calls])
        if not (places := [place for place, value in run.secrets.items() if probe.secrets.get(place, value) != value]):
            return
        if len(sites) == 1:
            yield sites[0], probe, places
            return
        for half in sites[: len(sites) // 2], sites[len(sites) // 2 :]:
            yield from self._reach(run, [call for call in calls if call.site in half])

    def _is_trusted(self, run: Run, calls: Sequence[Call], places: Sequence[Place]) -> bool:
        """Whether these calls have the values that the earlier Secrets were made from, so a change is the chart's."""
        stored = {place for call in calls for place in self._stored.get(call.id, call).places}
        if stored.isdisjoint(places) and (stored & run.secrets.keys() or self._held.keys() & places):
            return False  # the site now fills another key than the one that its value was made for
        site, held = calls[0].site, stored & self._held.keys()
        is_alike = site not in self._looped and site not in self._forgotten and (len(calls) == 1 or stored == {*places})
        return bool(stored) and is_alike and all(self._earlier.is_stored(place, self._held[place]) for place in held)

    def _swap(self, run: Run, probe: Run, site: str, places: Sequence[Place]) -> Run:
        """Replaces what a site has made by what its keys held before, unless that is to be regenerated."""
        anew = "\n".join(run.secrets[place] for place in places if self._is_regenerated([place]))
        if anew and (site, 1) not in run.calls:
            return run
        swaps = []
        for place in (each for each in places if self._held.get(each) and not self._is_regenerated([each])):
            texts = run.secrets[place], probe.secrets.get(place, ""), self._held[place]
            swaps += [e for e in swaps_for(place, *texts, is_looped=site in self._looped) if e.made not in anew]
        if swaps and any(run.is_outside(call) for call in run.calls.values() if call.site == site):
            refuse(each.place for each in swaps)  # the Secret would no longer go with the value outside it
        self._swaps += swaps
        objects = swapped(run.objects, swaps, self._namespace)
        return Run(run.answers, objects, secrets_in(objects, self._namespace))

    def _with_twins(self, run: Run, hidden: Collection[CallId]) -> tuple[Run, set[CallId]]:
        """A chart that takes a checksum of a Secret's template runs it again, and so makes a twin of each value.

        Giving each twin the Secret's own value makes the checksum follow the Secret.
        """
        twins, mirrored = set[CallId](), dict(run.calls)
        used = run.inputs_of(run.places)
        for site in {site for site, _ in used}:
            calls = [call for call in run.calls.values() if call.site == site]
            real = [call for call in calls if call.id in used]
            unused = [call for call in calls if call.id not in used and call.id not in hidden]
            unused = [call for call in unused if not run.is_outside(call)]
            twins |= {call.id for call in unused}
            if len(unused) % len(real) == 0:
                mirrored |= {a.id: replace(b, number=a.number) for a, b in zip(unused, cycle(real))}
        is_new = any(run.calls[each].value in self._fresh for each in used | twins)
        if not is_new or all(run.calls[each].value == mirrored[each].value for each in twins):
            return run, twins
        again = self._run(mirrored.values())
        if differ_only_in_checksums(run.objects, again.objects) and again.secrets == run.secrets:
            return again, twins
        fresh = (each for each in twins if run.calls[each].value in self._fresh)
        return run, twins - {each for each in fresh if self._shows_only_outside(run, each)}

    def _shows_only_outside(self, run: Run, call: CallId) -> bool:
        """Whether a call changes more than checksums but no Secret, as when a password's helper also names a Job."""
        other = self._varied(run, [call])
        return other.secrets == run.secrets and not differ_only_in_checksums(run.objects, other.objects)

    def _unsteady_checksums(self, run: Run, before: Run, twins: Collection[CallId]) -> set[str]:
        """A chart that keeps its password with `lookup` hashes a twin only once, and what it finds from then on."""
        real = {run.calls[each].value for each in run.inputs_of(run.places)}
        apart = [each for each in twins if run.calls[each].value not in real and run.calls[each].value in self._fresh]
        checksums = checksums_in(run.objects)
        other = self._varied(before, twins) if apart and checksums else before
        return checksums - checksums_in(other.objects)

    def _checksum_swaps(self, run: Run) -> list[Swap]:
        """Keeps the checksums that were taken of twins, by Helm or at an install, since moving one restarts pods."""
        stored = self._earlier.stored
        if not (moved := idly_moved_checksums(stored.definitions, run.objects)):
            return []
        unsteady = {checksum for chart in stored.charts for checksum in chart.checksums}
        if not all(chart.generated for chart in stored.charts):
            sites = {site for site, _ in run.inputs_of(run.places)}
            answers = Answers(call for call in run.calls.values() if call.site not in sites)
            with suppress(InputError):  # the chart may refuse to be installed over what it has made
                steady = checksums_in(self._install(answers, {place[:2] for place in run.secrets}))
                unsteady |= {each.kept for each in moved if each.made not in steady}
        return [each for each in moved if each.kept in unsteady]

    def _looked_up(self, run: Run) -> Iterator[Call]:
        """The stored calls that the chart no longer makes, since it takes their values from its Secrets."""
        made = {call.value for call in run.calls.values()}
        for call in self._stored.values():
            if call.id not in run.calls and call.value not in made:
                places = [place for place in call.places if call.value in run.secrets.get(place, "")]
                if places:
                    yield replace(call, places=tuple(places))


def _lost(call: Call) -> Call:
    return Call(*call.id, f"{LOST}certificate-{call.id}", f"{LOST}key-{call.id}")
