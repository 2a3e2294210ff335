"""Finding the Secrets and ConfigMaps of a release's `valuesFrom` among objects that are at hand."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from moorage.errors import InputError
from moorage.manifest import kinds
from moorage.manifest.definition import Ref
from moorage.manifest.patches import patched
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.resolve import resolve
from moorage.sources.fetch.snapshot import File, Kustomization, Resolved, Snapshot
from moorage.sources.fetch.sops_stand_ins import STAND_IN
from moorage.sources.limits import Budget
from moorage.sources.project.sources import Sources
from moorage.sources.project.values_from import Found, Referenced, ValuesFrom, files_of, referenced
from moorage.sources.render.facts import Facts
from moorage.sources.render.given import hiding
from moorage.sources.render.manifest import Rendered, patches_of, render_as_written


def wanted_by(snapshot: Snapshot, namespace: str) -> set[Ref]:
    return {each.ref(namespace) for each in snapshot.unread}


def defined_in(rendered: Rendered, namespace: str) -> dict[Ref, Found]:
    """Returns the Secrets and ConfigMaps among the objects. `namespace` is for those that name none."""
    held = (each for each in rendered.definitions if each.ref.group_kind in (kinds.SECRET, kinds.CONFIG_MAP))
    hidden = rendered.hidden
    return {each.ref._replace(namespace=each.ref.namespace or namespace): Found(each.body, hidden) for each in held}


def at_hand(snapshot: Snapshot, given: Sequence[str | Path], namespace: str, fetcher: Fetcher) -> dict[Ref, Found]:
    """Returns those that the files `given` hold, and those that the release itself defines beside its charts."""
    # A kustomization's chart may generate a value, and only the cluster knows which one it has kept.
    plain = tuple(p for p in snapshot.parts if isinstance(p, File) or (isinstance(p, Kustomization) and not p.charts))
    own = render_as_written(replace(snapshot, paths=(Resolved("", plain),), patches=()), Facts())
    with hiding(own.hidden):  # the patches that match nothing here are for the charts' objects
        edited = patched(own.definitions, patches_of(snapshot, Budget()), {}, namespace=namespace, must_match=False)
    found = defined_in(render_as_written(resolve(Sources(given), fetcher), Facts()), namespace)
    return found | defined_in(replace(own, definitions=edited), namespace)


def with_values_from(snapshot: Snapshot, namespace: str, found: Mapping[Ref, Found], fetcher: Fetcher) -> Snapshot:
    """Returns the snapshot with the values of what was found. The other entries keep their stand-ins."""

    def read(entry: ValuesFrom) -> ValuesFrom | Referenced | None:
        source = found.get(entry.ref(namespace))
        return referenced(entry, namespace, source) if source and not _is_encrypted(entry, source) else entry

    entries = (read(each) if isinstance(each, ValuesFrom) else each for each in snapshot.sources.values_from)
    return resolve(replace(snapshot.sources, values_from=[each for each in entries if each is not None]), fetcher)


def _is_encrypted(entry: ValuesFrom, found: Found) -> bool:
    """Whether a whole mapping of values is wanted from a key that SOPS has encrypted, and that was not decrypted."""
    with suppress(InputError):  # reading the entry says what is wrong
        data = files_of(found.body).get(entry.named.key, b"") if found.body else b""
        return not entry.field and bool(STAND_IN.fullmatch(data.decode(errors="replace")))
    return False


def lacking(snapshot: Snapshot) -> str:
    """Says which Secrets and ConfigMaps were not read although they are required, if there are any."""
    refs = dict.fromkeys(str(each.ref("")) for each in snapshot.unread if not each.optional)
    advice = "which no release defines in the clear; without a cluster, give it with --given FILE"
    return f"valuesFrom needs {' and '.join(refs)}, {advice}" if refs else ""
