"""Reads AppController's Definitions, Dependencies and Flows."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Meta

from moorage.errors import InputError, did_you_mean
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, DefinitionError, Json, Ref, blaming, mapping_at
from moorage.manifest.markers import Settings
from moorage.manifest.selectors import matches
from moorage.manifest.shape import wrapped_in

MAIN_FLOW = "DEFAULT"
REPLICA_NAME = "AC_NAME"

_Scalar = str | bool | int | float
_ENVELOPE = ("apiVersion", "kind", "metadata")
_T = TypeVar("_T", bound=msgspec.Struct)


class _DefinitionMeta(msgspec.Struct, rename={"on_error": "on-error"}):
    timeout: Annotated[float, Meta(ge=0, le=1e9)] = 0
    retry: Annotated[int, Meta(ge=0, le=1000)] = 0
    on_error: Literal["ignore", "ignore-all"] | None = None


class _DependencyMeta(msgspec.Struct, rename={"on_error": "on-error"}):
    on_error: bool = False
    success_factor: Annotated[int, Meta(ge=0, le=100)] = 100


class _DependencyFields(msgspec.Struct):
    parent: str
    child: str
    meta: Json = {}
    args: dict[str, _Scalar] = {}


class _Parameter(msgspec.Struct):
    default: _Scalar | None = None
    description: str = ""


class _FlowFields(msgspec.Struct, rename="camel"):
    construction: Json = {}
    destruction: Json = {}
    parameters: dict[Annotated[str, Meta(pattern=r"^\w+$")], Json | None] = {}
    exported: bool = False
    replica_space: str = ""


class Template(NamedTuple):
    """An object, before any substitution, with the Policy fields that its Definition sets."""

    definition: Definition
    settings: Settings


class Dependency(NamedTuple):
    parent: str
    child: str
    on_error: bool
    percent: int
    args: dict[str, str]
    source: Definition

    @property
    def reason(self) -> str:
        says = f"says Dependency {self.source.ref.name}" if self.source.ref.name else "says a Dependency"
        return f"runs if it fails, {says}" if self.on_error else f"depends on it, {says}"


class Flow(NamedTuple):
    name: str
    construction: Json
    destruction: Json  # empty if the flow has no destruction edges
    defaults: dict[str, str | None]  # by parameter
    exported: bool
    space: str

    @property
    def ref(self) -> Ref:
        return Ref(*kinds.FLOW, "", self.name)

    def edge_role(self, dependency: Dependency) -> Literal["construction", "destruction"] | None:
        if self.destruction and matches(self.destruction, dependency.source.labels):
            return "destruction"
        return "construction" if matches(self.construction, dependency.source.labels) else None

    def check_declared(self, args: Iterable[str]) -> None:
        for name in args:
            if name not in self.defaults:
                hint = did_you_mean(name, self.defaults) or f"; it has {', '.join(self.defaults) or 'none'}"
                raise InputError(f"flow {self.name} has no parameter {name}{hint}")

    def bind(self, args: Mapping[str, str]) -> dict[str, str]:
        """A value for each parameter."""
        bound = {}
        for name, default in self.defaults.items():
            if (value := args.get(name, default)) is None:
                raise DefinitionError(f"flow {self.name} needs the argument {name}, which has no default", self.ref)
            bound[name] = value
        return bound


class Instructions(NamedTuple):
    templates: list[Template]
    dependencies: list[Dependency]
    flows: dict[str, Flow]  # DEFAULT is always among them

    def flow(self, name: str) -> Flow:
        if name not in self.flows:
            raise InputError(f"there is no flow {name}{did_you_mean(name, self.flows)}")
        return self.flows[name]


def read_instructions(definitions: Iterable[Definition]) -> Instructions:
    """Separates objects from instructions. A malformed instruction is an InputError."""
    found = Instructions([], [], {})
    for definition in definitions:
        if definition.ref.group != kinds.INSTRUCTIONS:
            found.templates.append(Template(definition, {}))
            continue
        with blaming(definition):
            _read(definition, found)
    found.flows.setdefault(MAIN_FLOW, Flow(MAIN_FLOW, {}, {}, {}, True, MAIN_FLOW))
    return found


def _read(definition: Definition, found: Instructions) -> None:
    body, kind = definition.body, definition.ref.kind
    if kind == "Dependency":
        found.dependencies.append(_dependency(definition))
    elif kind == "Flow" or (kind == "Definition" and "flow" in body):
        flow = _flow(body if kind == "Flow" else mapping_at(body, "flow"))
        if found.flows.setdefault(flow.name, flow) != flow:
            raise InputError(f"flow {flow.name} is defined twice, differently; keep one of them")
    elif kind != "Definition":
        raise InputError(f"moorage knows no such instruction{did_you_mean(kind, ('Definition', 'Dependency', 'Flow'))}")
    elif (inner := wrapped_in(definition)) and inner.definition.ref.group != kinds.INSTRUCTIONS:
        meta = _fields(body.get("meta") or {}, _DefinitionMeta)
        settings = {"timeout": meta.timeout, "attempts": meta.retry, "on_error": meta.on_error}
        found.templates.append(Template(inner.definition, {key: value for key, value in settings.items() if value}))
    else:
        raise InputError("it must hold one object, under its kind in lower case, such as pod:")


def _dependency(source: Definition) -> Dependency:
    fields = _fields(source.body, _DependencyFields)
    for end in (fields.parent, fields.child):
        if not re.fullmatch(r"[^/\s]+/[^/\s]+(/\S+)?", end):
            raise InputError(f"cannot read {end!r}; write KIND/NAME")
    meta = _fields(fields.meta, _DependencyMeta)
    args = {name: _text(value) for name, value in fields.args.items()}
    return Dependency(fields.parent, fields.child, meta.on_error, meta.success_factor, args, source)


def _flow(body: Json) -> Flow:
    fields, name = _fields(body, _FlowFields), mapping_at(body, "metadata").get("name")
    if not name or not isinstance(name, str):
        raise InputError("a flow needs a metadata.name")
    parameters = {key: _fields(value or {}, _Parameter) for key, value in fields.parameters.items()}
    defaults = {key: None if each.default is None else _text(each.default) for key, each in parameters.items()}
    selectors = _selector(fields.construction), _selector(fields.destruction)
    return Flow(name, *selectors, defaults, fields.exported, fields.replica_space or name)


def _fields(body: Any, form: type[_T]) -> _T:
    known = form.__struct_encode_fields__
    if isinstance(body, dict):
        body = {key: value for key, value in body.items() if value is not None and key not in _ENVELOPE}
        for key in body:
            if key not in known:
                hint = did_you_mean(key, known) or f"; the fields here are {', '.join(known)}"
                raise InputError(f"unknown field {key}{hint}")
    try:
        return msgspec.convert(body, form, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(str(error).replace("$.", "")) from None


def _selector(written: Json) -> Json:
    """Plain labels, as AppController has them, or a whole LabelSelector."""
    is_whole = not written or any(isinstance(value, dict | list) for value in written.values())
    if is_whole and written.keys() - {"matchLabels", "matchExpressions"}:
        raise InputError("a flow's selector is either plain labels, or matchLabels and matchExpressions")
    return written if is_whole else {"matchLabels": written}


def _text(value: _Scalar) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
