"""A sandbox's certificate authority, and the identities that it signs."""

import json
from base64 import b64encode
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path

import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

CONTEXT = "moorage-sandbox"


def create_authority(folder: Path) -> None:
    """Writes the authority, the API server's certificate and the key that signs service account tokens."""
    made = trustme.CA(organization_name=CONTEXT)
    _write_private(folder / "ca.crt", made.cert_pem.bytes())
    _write_private(folder / "ca.key", made.private_key_pem.bytes())
    _write_private(folder / "api.pem", made.issue_cert("127.0.0.1", "localhost").private_key_and_cert_chain_pem.bytes())
    _write_private(folder / "accounts.key", _pem(ec.generate_private_key(ec.SECP256R1())))


def write_kubeconfig(path: Path, *, server: str, user: str, groups: Iterable[str]) -> Path:
    """A self-contained kubeconfig, signed by the authority in the same folder."""
    signer = trustme.CA.from_pem(path.with_name("ca.crt").read_bytes(), path.with_name("ca.key").read_bytes())
    key = ec.generate_private_key(ec.SECP256R1())
    cluster = {"server": server, "certificate-authority-data": encoded(signer.cert_pem.bytes())}
    identity = {
        "client-certificate-data": encoded(_client_certificate(signer, key, user, groups)),
        "client-key-data": encoded(_pem(key)),
    }
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": CONTEXT,
        "clusters": [{"name": CONTEXT, "cluster": cluster}],
        "users": [{"name": user, "user": identity}],
        "contexts": [{"name": CONTEXT, "context": {"cluster": CONTEXT, "user": user}}],
    }
    _write_private(path, json.dumps(config, indent=2).encode())
    return path


def _write_private(path: Path, content: bytes) -> None:
    path.touch(mode=0o600)
    path.write_bytes(content)


def encoded(content: bytes) -> str:
    return b64encode(content).decode()


def _client_certificate(signer: trustme.CA, key: ec.EllipticCurvePrivateKey, user: str, groups: Iterable[str]) -> bytes:
    # Kubernetes reads each organisation as a group, and trustme always writes exactly one.
    subject = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
    signing_key = serialization.load_pem_private_key(signer.private_key_pem.bytes(), password=None)
    assert isinstance(signing_key, ec.EllipticCurvePrivateKey)
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name([*subject, x509.NameAttribute(NameOID.COMMON_NAME, user)]))
        .issuer_name(x509.load_pem_x509_certificate(signer.cert_pem.bytes()).subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=365))
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]), critical=False)
        .sign(signing_key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    layout = serialization.PrivateFormat.TraditionalOpenSSL
    return key.private_bytes(serialization.Encoding.PEM, layout, serialization.NoEncryption())
