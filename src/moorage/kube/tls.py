"""TLS settings that trust what kubectl trusts."""

import ssl
from pathlib import Path
from tempfile import TemporaryDirectory

from moorage.errors import InputError
from moorage.kube.config import Access


def tls_context(access: Access, certificate: bytes = b"", key: bytes = b"") -> ssl.SSLContext:
    # Not create_default_context: from Python 3.13 it is strict, and refuses the CAs of older EKS and MicroK8s clusters.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as in Go, the CA given may be an intermediate
    authority = access.authority()
    if access.endpoint.insecure_skip_tls_verify:
        if authority:
            raise InputError(f"{access.place} has both a certificate-authority and insecure-skip-tls-verify; drop one")
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif authority:
        try:
            context.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
        except (ssl.SSLError, ValueError):
            raise InputError(f"{access.place}: the certificate-authority holds no PEM certificate") from None
    else:
        context.load_default_certs()
    if certificate or key:
        _present(context, certificate + b"\n" + key, access.place)
    return context


def _present(context: ssl.SSLContext, pem: bytes, place: str) -> None:
    with TemporaryDirectory() as folder:  # the ssl module reads keys only from files; the folder is private
        path = Path(folder, "client.pem")
        path.write_bytes(pem)
        try:
            context.load_cert_chain(path, password="")  # with no password given, OpenSSL would prompt for one
        except ssl.SSLError:
            raise InputError(
                f"{place}: the client certificate and key are not a matching, unencrypted PEM pair"
            ) from None
