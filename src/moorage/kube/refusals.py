"""What a refusal means: try again later, replace the object, or give up."""

import re
from enum import StrEnum, auto

import msgspec

from moorage.errors import ClusterError
from moorage.kube.errors import ApiError, Unreachable
from moorage.manifest.definition import Json


class Cause(StrEnum):
    FORBIDDEN = auto()  # the account lacks the right
    DENIED = auto()  # a webhook or an admission policy said no
    UNANSWERED = auto()  # a webhook could not be called
    TRANSIENT = auto()  # the server is away or busy, or a controller has yet to make something
    NOT_FOUND = auto()
    CONFLICT = auto()
    ALREADY_EXISTS = auto()
    IMMUTABLE = auto()  # the change needs a new object
    TAKEN = auto()  # a node port or a cluster IP is already allocated
    QUOTA = auto()
    STALE_VERSION = auto()  # the object's managedFields name an API version that its CRD has dropped
    INVALID = auto()  # any other failure of validation
    MALFORMED = auto()  # an unknown field, a wrong type, or too large
    OTHER = auto()  # such as Pod Security, a LimitRange, or a namespace that is missing or terminating


class Refusal(msgspec.Struct, frozen=True):
    cause: Cause
    message: str  # without the server's internals, or its dumps of whole values, which repeat the likes of `env`
    fields: tuple[tuple[str, ...], ...] = ()  # the keys down to each field that it names, as far as the first list

    @property
    def is_transient(self) -> bool:
        """Whether the same request may succeed later."""
        return self.cause in (Cause.UNANSWERED, Cause.TRANSIENT, Cause.NOT_FOUND, Cause.CONFLICT, Cause.ALREADY_EXISTS)


# The patterns see a message with its quoted strings emptied, since those are the user's names and values.
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"')
_FORBIDDEN = r'(?:\S+ (?:"" )?is )?forbidden: '

# A webhook or a policy chooses its own code, reason and details, so only the server's prefix identifies it.
_DENIED = re.compile(
    rf"""admission webhook "" denied the request|{_FORBIDDEN}\w*[Pp]olicy \S+ (?:with binding \S+ )?denied request"""
)
# Authorization and every built-in admission plugin share one code and one reason.
_WORDINGS_OF_403 = {
    Cause.FORBIDDEN: r'User "" cannot |user "" .* is attempting to grant RBAC|cannot set (blockOwnerDel|an ownerRef)',
    Cause.QUOTA: r"exceeded quota: ",
    Cause.TRANSIENT: (
        r"error looking up service account \S+/default: |status unknown for quota|no PriorityClass with name"
        r'|(pod rejected: )?RuntimeClass "" not found|not yet ready to handle request'
    ),
}
# These come as a 500 or a 429, but they are the answer about one object.
_WORDINGS_OF_500 = {
    Cause.UNANSWERED: r"^(?!failed to create typed patch).*(failed calling webhook|conversion webhook for .* failed)",
    Cause.MALFORMED: r"^failed to (create typed patch|convert new) object|request is too large|message larger than max",
    Cause.TAKEN: r"is already allocated",
    Cause.STALE_VERSION: r"request to convert CR to an invalid group/version",
    Cause.OTHER: r"admission webhook|conversion webhook|failed to create (typed|manager)|failed to convert",
}
_IMMUTABLE = re.compile(
    r"\simmutable\b|(can ?not|can't|may not|must not) (be )?(change|modif|update)"
    r"|updates to .* are forbidden|self == oldSelf|oldSelf == self",
    re.IGNORECASE,
)
_TYPING = re.compile(r"^failed to create typed patch object \(.*?\): (?:errors:\s*)?")
_DUMP = re.compile(r"(?<=Invalid value): [\w.*&]*[\[{].{80,}[\]}](?=: )", re.DOTALL)


def classify(error: ClusterError) -> Refusal:
    if not isinstance(error, ApiError):
        return Refusal(Cause.TRANSIENT if isinstance(error, Unreachable) else Cause.OTHER, str(error))
    cause = Cause(error.known_cause or _cause_of(error))
    fields = (str(detail["field"]) for detail in error.causes if detail.get("field"))
    return Refusal(
        cause, _short_message(error, cause), tuple(tuple(field.partition("[")[0].split(".")) for field in fields)
    )


def _cause_of(error: ApiError) -> Cause:
    wording = _QUOTED.sub('""', error.message)
    if _DENIED.match(wording):
        return Cause.DENIED
    match error.status:
        case 400 | 413:
            return Cause.OTHER if wording.startswith("admission webhook") else Cause.MALFORMED
        case 403:
            return _matching_cause(_WORDINGS_OF_403, wording, prefix=f"^{_FORBIDDEN}") or Cause.OTHER
        case 404:
            return Cause.OTHER if error.kind == "namespaces" else Cause.NOT_FOUND
        case 409 if error.reason == "AlreadyExists":
            return Cause.ALREADY_EXISTS
        case 409:
            return Cause.TRANSIENT if error.kind == "resourcequotas" else Cause.CONFLICT
        case 422:
            found = set(map(_cause_in_field, error.causes))
            return next((c for c in (Cause.MALFORMED, Cause.IMMUTABLE, Cause.TAKEN) if c in found), Cause.INVALID)
        case status if status == 429 or status >= 500:
            return _matching_cause(_WORDINGS_OF_500, wording) or Cause.TRANSIENT
    return Cause.OTHER


def _matching_cause(wordings: dict[Cause, str], text: str, prefix: str = "") -> Cause | None:
    return next((cause for cause, wording in wordings.items() if re.search(f"{prefix}(?:{wording})", text)), None)


def _cause_in_field(detail: Json) -> Cause:
    wording = _QUOTED.sub('""', str(detail.get("message"))).partition("\n")[0]  # a diff may follow
    if detail.get("reason") == "FieldValueTypeInvalid" or detail.get("field") == "patch":
        return Cause.MALFORMED
    if _IMMUTABLE.search(wording):
        return Cause.IMMUTABLE
    return Cause.TAKEN if "is already allocated" in wording else Cause.INVALID


def _short_message(error: ApiError, cause: Cause) -> str:
    if _TYPING.match(error.message):
        return "; ".join(line.strip().removeprefix(".") for line in _TYPING.sub("", error.message).splitlines())
    if cause is Cause.IMMUTABLE or (cause is not Cause.DENIED and error.status == 422 and _DUMP.search(error.message)):
        return "; ".join(dict.fromkeys(map(_short_field_message, error.causes))) or error.message
    return error.message


def _short_field_message(detail: Json) -> str:
    field, message = detail.get("field") or "it", _DUMP.sub("", str(detail.get("message", "")))
    if _cause_in_field(detail) is not Cause.IMMUTABLE:
        return f"{field}: {message}"
    if message.startswith("Forbidden: "):  # the first line says what may change, and a diff follows
        return f"{field}: {message.removeprefix('Forbidden: ').splitlines()[0]}"
    return f"{field} cannot be changed"
