"""A Kustomization's `postBuild`: its variables, and their substitution in each object's text."""

from collections.abc import Sequence

from moorage.errors import InputError
from moorage.manifest.definition import Definition, Ref, blaming
from moorage.manifest.shape import checked
from moorage.manifest.substitution import NAME, SWITCH, UndefinedVariableError, substitute
from moorage.sources.fetch.sops import secrets_in
from moorage.sources.repositories.flux import inputs
from moorage.sources.repositories.flux.specs import PostBuild
from moorage.sources.repositories.translator import Reading
from moorage.sources.yaml.reader import read_documents
from moorage.sources.yaml.writer import as_kustomize_prints


def substituted(objects: Sequence[Definition], spec: PostBuild, owner: Ref, reading: Reading) -> list[Definition]:
    variables, secret = _variables(spec, owner, objects, reading)
    if not (variables or spec.substitute_strategy == "Always"):
        return list(objects)

    def note(name: str, result: str) -> None:
        inputs.note_stand_ins(variables.get(name, ""), reading)
        if name in secret and variables[name]:
            reading.hide(each.text for each in secrets_in([variables[name], result, _as_yaml(result)]))

    def filled(definition: Definition) -> Definition:
        if "disabled" in (definition.labels.get(SWITCH), definition.annotations.get(SWITCH)):
            return definition
        if "$" not in (text := as_kustomize_prints(definition.body)):
            return definition
        with blaming(repr(definition)):
            try:
                text = substitute(text, variables, on_use=note)
            except UndefinedVariableError as error:
                if _is_strict(reading):
                    raise
                reading.warnings.append(f"{definition!r}: Flux leaves it empty, but {error}")
                text = substitute(text, variables, is_strict=False, on_use=note)
            documents = read_documents(text, "its text after substitution")
        return checked(documents[0].value if documents else None, definition.origin)

    return list(map(filled, objects))


def _variables(
    spec: PostBuild, owner: Ref, objects: Sequence[Definition], reading: Reading
) -> tuple[dict[str, str], set[str]]:
    """The variables, and the names of those that are secret."""
    variables: dict[str, str] = {}
    secret: set[str] = set()
    for given in spec.substitute_from:
        # A Kustomization may bring its own variables, once someone has applied them by hand.
        found = inputs.referenced(given, owner, reading, objects)
        data = inputs.data_of(found) if found else {}
        variables |= data
        secret = secret | data.keys() if given.kind == "Secret" else secret - data.keys()
    variables |= spec.substitute
    secret -= spec.substitute.keys()
    if wrong := [name for name in variables if not NAME.fullmatch(name)]:
        raise InputError(f"{wrong[0]!r} cannot name a variable; use letters, digits and _, and no digit first")
    secret.update(name for name, value in variables.items() if any(each in value for each in reading.inputs.decrypted))
    return {name: value.replace("\n", "") for name, value in variables.items()}, secret


def _as_yaml(text: str) -> object:
    """A value becomes part of the object's text, so it may end up as a list, or without its quotes."""
    try:
        return [each.value for each in read_documents(text, "")]
    except InputError:
        return None


def _is_strict(reading: Reading) -> bool:
    gate = inputs.feature_gate("StrictPostBuildSubstitutions", inputs.KUSTOMIZE_CONTROLLER, reading)
    return not inputs.is_older(inputs.KUSTOMIZE_CONTROLLER, (1, 9, 0), reading) if gate is None else gate
