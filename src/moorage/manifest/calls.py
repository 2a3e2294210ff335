"""The calls that a chart made of generators such as `randAlphaNum`, as a revision stores them."""

from typing import NamedTuple

import msgspec

SHORTEST = 6  # a shorter value also turns up in other text by chance
LOST = "moorage-lost-"  # begins what stands in for a part of a certificate's pair that was in no object

CallId = tuple[str, int]
SecretId = tuple[str, str]  # a namespace and a name


class Place(NamedTuple):
    """A key of a Secret."""

    namespace: str
    secret: str
    key: str


OUTSIDE = Place("", "", "")  # stands for any field that is not a Secret's key


class Call(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    site: str  # such as templates/secret.yaml:randAlpha:2, for the second in that file
    number: int  # how many times the site had been reached before
    value: str
    private_key: str = ""  # if the value is a certificate
    arguments: str = ""  # a digest
    places: tuple[Place, ...] = ()  # that the value went into
    kept: bool = False  # an upgrade uses the value again

    @property
    def id(self) -> CallId:
        return self.site, self.number

    @property
    def function(self) -> str:
        return self.site.split(":")[-2]

    @property
    def is_certificate(self) -> bool:
        return bool(self.private_key)

    @property
    def is_hash(self) -> bool:
        """Whether the value is made from a password and a salt."""
        return self.function in ("bcrypt", "htpasswd", "encryptAES")

    @property
    def is_password(self) -> bool:
        """Whether the value is random text that went into a Secret."""
        is_random = self.function.startswith(("rand", "uuid", "shuffle")) and self.function != "randInt"
        return self.kept and is_random and len(self.value) >= SHORTEST

    @property
    def parts(self) -> dict[str, str]:
        """The texts to look for in objects, by their fields. Charts often trim the last newline of a PEM block."""
        texts = {"value": self.value.removesuffix("\n"), "private_key": self.private_key.removesuffix("\n")}
        return {field: text for field, text in texts.items() if len(text) >= SHORTEST}

    def with_part(self, field: str, text: str) -> "Call":
        is_pem = text.startswith("-----BEGIN ")
        return msgspec.structs.replace(self, **{field: text.removesuffix("\n") + "\n" if is_pem else text})

    def __repr__(self) -> str:
        return f"<Call {self.number} of {self.site}>"


class Swap(msgspec.Struct, frozen=True, omit_defaults=True):
    """The chart derives `made` from a generated value that is lost, and `kept` is deployed in its place."""

    place: Place
    made: str
    kept: str
    holder: tuple[str, ...] = ()  # the kind and the name of the only object to change, if the value is a checksum

    def __repr__(self) -> str:
        return f"<Swap in {self.place}>"


class Generated(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one rendering of a chart generated."""

    calls: tuple[Call, ...] = ()
    swaps: tuple[Swap, ...] = ()
    renewed: tuple[Place, ...] = ()  # where a new value replaced an earlier one
    tokens: tuple[tuple[str, str], ...] = ()  # each Secret's name, with the token that it was last regenerated for
    singles: tuple[SecretId, ...] = ()  # the chart's Secrets that are not one of several, such as one for each user
    looks_up: bool = False  # the chart reads its own Secrets, so it may keep values that it no longer calls for
    is_compared: bool = False  # the calls were not watched, and stand for what differed between two renderings

    @property
    def sites(self) -> set[str]:
        return {call.site for call in self.calls}
