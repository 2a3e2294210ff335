"""Whether a salted hash or a certificate from an earlier rendering still answers the call that a chart makes now.

The libraries are imported when a chart first needs them, since they are slow to import.
"""

import base64
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from ipaddress import ip_address
from typing import TYPE_CHECKING, Any

from moorage.manifest.calls import LOST, Call

if TYPE_CHECKING:
    from cryptography import x509

_BCRYPT_BYTES = 72  # the algorithm reads no more of a password
_AES_BLOCK, _AES_KEY = 16, 32


def is_hash_of(call: Call, arguments: Sequence[Any]) -> bool:
    """Whether the call's value verifies against these arguments."""
    with suppress(ValueError, IndexError):
        if call.function == "encryptAES":
            return _decrypted(arguments[0], call.value) == str(arguments[1]).encode()
        user = f"{arguments[0]}:" if call.function == "htpasswd" else ""
        return call.value.startswith(user) and verifies(arguments[-1], call.value)
    return False


@lru_cache(maxsize=256)  # bcrypt is slow on purpose
def verifies(password: str, line: str) -> bool:
    """`line` is a bcrypt hash, which may follow a user's name."""
    import bcrypt

    with suppress(ValueError):
        return bcrypt.checkpw(password.encode()[:_BCRYPT_BYTES], line.rpartition(":")[2].strip().encode())
    return False


def _decrypted(password: str, text: str) -> bytes:
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

    data, key = base64.b64decode(text), password.encode()[:_AES_KEY].ljust(_AES_KEY, b"\0")
    plain = Cipher(algorithms.AES(key), modes.CBC(data[:_AES_BLOCK])).decryptor().update(data[_AES_BLOCK:])
    return plain[: -plain[-1]]


def is_certificate_for(call: Call, arguments: Sequence[Any]) -> bool:
    """Whether the certificate has the names, the authority and the key that these arguments ask for."""
    function, is_authority = call.function, call.function.startswith("genCA")
    key = arguments[-1] if function.endswith("WithKey") else call.private_key
    if call.value.startswith(LOST):
        return True
    with suppress(ValueError, TypeError):
        addresses, hosts = (None, None) if is_authority else arguments[1:3]
        asked = {f"CN={arguments[0]}", *(str(ip_address(each)) for each in addresses or ()), *(hosts or ())} - {"CN="}
        issuer = arguments[4]["Cert"] if function.startswith("genSignedCert") else call.value
        return (
            names_of(call.value) == asked
            and (issuer.startswith(LOST) or has_issued(issuer, call.value))
            and (key.startswith(LOST) or is_pair(call.value, key))
        )
    return False


def names_of(pem: str) -> set[str]:
    from cryptography import x509

    certificate = _certificate(pem)
    names = {f"CN={each.value!s}" for each in certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)}
    with suppress(x509.ExtensionNotFound):
        alternatives = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        names |= {str(each.value) for each in alternatives}
    return names


def has_issued(authority: str, pem: str) -> bool:
    from cryptography.exceptions import InvalidSignature

    with suppress(ValueError, TypeError, InvalidSignature):
        _certificate(pem).verify_directly_issued_by(_certificate(authority))
        return True
    return False


def is_pair(pem: str, private_key: str) -> bool:
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    with suppress(ValueError, TypeError):
        key = load_pem_private_key(private_key.encode(), None, unsafe_skip_rsa_key_validation=True)
        return bool(key.public_key() == _certificate(pem).public_key())
    return False


def due_at(call: Call) -> float:
    """When a third of a certificate's life is left, in seconds since the epoch. Other values are never due."""
    if not call.is_certificate or call.value.startswith(LOST):
        return float("inf")
    certificate = _certificate(call.value)
    start: datetime = certificate.not_valid_before_utc
    return (start + (certificate.not_valid_after_utc - start) * 2 / 3).timestamp()


def _certificate(pem: str) -> "x509.Certificate":
    from cryptography import x509

    return x509.load_pem_x509_certificate(pem.encode())
