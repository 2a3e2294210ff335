"""What Flux's controllers read from their cluster: ConfigMaps, Secrets, and their own feature gates."""

import re
from collections.abc import Iterable
from contextlib import suppress

import msgspec

from moorage.errors import InputError, did_you_mean
from moorage.manifest.definition import Definition, Ref, blaming
from moorage.sources.fetch.sops_stand_ins import STAND_IN
from moorage.sources.project.values_from import files_of
from moorage.sources.repositories.flux.specs import FLUX_INSTANCE, VariablesRef
from moorage.sources.repositories.translator import Reading

SYSTEM = "flux-system"
KUSTOMIZE_CONTROLLER = "kustomize-controller"


def missing(ref: Ref, reading: Reading) -> InputError:
    names = reading.inputs.note(lambda known: [f"{r.namespace}/{r.name}" for r in known.of(ref.group_kind)])
    hint = did_you_mean(f"{ref.namespace}/{ref.name}", names) or "; if only the cluster has it, give it with --given"
    return InputError(f"no readable part of the repository defines {ref}{hint}")


def referenced(given: VariablesRef, owner: Ref, reading: Reading, own: Iterable[Definition] = ()) -> Definition | None:
    """Finds the ConfigMap or the Secret, also among the release's `own` objects. Only an optional one may be absent."""
    ref = ref_of(given, owner)
    if found := reading.inputs.find(ref) or next((each for each in own if each.ref == ref), None):
        return found
    if not given.optional:
        reading.awaited = ref
        raise missing(ref, reading)
    if not reading.inputs.is_live:
        reading.warnings.append(f"{owner} is rendered without the optional {ref}; if it exists, give it with --given")
    return None


def ref_of(given: VariablesRef, owner: Ref) -> Ref:
    return Ref("", given.kind, owner.namespace, given.name)


def data_of(definition: Definition) -> dict[str, str]:
    """A ConfigMap's `data`, or a Secret's as the server would hold it, decoded."""
    with blaming(repr(definition)):
        files = files_of(definition.body | {"binaryData": None})  # Flux reads no binaryData
    return {key: data.decode(errors="replace") for key, data in files.items()}


def note_stand_ins(used: Definition | str, reading: Reading) -> None:
    """A release that is made from a value that could not be decrypted can be compared, but not deployed."""
    text = used if isinstance(used, str) else msgspec.json.encode(used.body).decode()
    if STAND_IN.search(text):
        reading.lack_key("it uses a value that SOPS has encrypted, and there is no key for that")


def feature_gate(name: str, controller: str, reading: Reading) -> bool | None:
    """How the repository or the cluster sets the gate, if either says."""
    setting = re.search(rf"\b{name}=(true|false)", _installation(controller, reading))
    return setting[1] == "true" if setting else None


def is_older(controller: str, version: tuple[int, int, int], reading: Reading) -> bool:
    """Whether the controller is known to be older than this version of its own. Its 1.N comes with Flux 2.N."""
    text = _installation(controller, reading)
    if image := re.search(rf"{controller}:v(\d{{1,9}})\.(\d{{1,9}})\.(\d{{1,9}})", text):
        return tuple(map(int, image.groups())) < version
    flux = re.search(r'"version":"v?2\.(\d{1,9})', text)
    return flux is not None and int(flux[1]) < version[1]


def _installation(controller: str, reading: Reading) -> str:
    """The controller's Deployment as text, or else the FluxInstance that makes it. Reading these may be forbidden."""
    for ref in Ref("apps", "Deployment", SYSTEM, controller), Ref(*FLUX_INSTANCE, SYSTEM, "flux"):
        with suppress(InputError):
            if found := reading.inputs.find(ref):
                return msgspec.json.encode(found.body.get("spec")).decode()
    return ""
