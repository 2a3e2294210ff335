"""TLS, proxies and servers that are not Kubernetes: what happens before the API server has a say."""

import asyncio
import base64
import json
import socket
import ssl
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime, timedelta

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from moorage.errors import ClusterError, InputError
from moorage.kube import transport, wire
from moorage.kube.client import connect
from moorage.kube.cluster import Cluster
from moorage.kube.errors import Unreachable

VERSION = b'HTTP/1.1 200 OK\r\nContent-Length: 19\r\nConnection: close\r\n\r\n{"gitVersion":"v1"}'


@pytest.fixture(autouse=True)
def short_first_contact(monkeypatch):
    monkeypatch.setattr(transport, "FIRST_CONTACT", 0.01)


@pytest.fixture
async def serve():
    """Starts a loopback server, and gives its `host:port`."""
    async with AsyncExitStack() as stack:

        async def start(handle, tls=None):
            async def closing(reader, writer):
                with suppress(OSError, EOFError, asyncio.CancelledError):
                    await handle(reader, writer)
                writer.close()

            server = await asyncio.start_server(closing, "127.0.0.1", 0, ssl=tls)
            stack.callback(server.close)
            return f"127.0.0.1:{server.sockets[0].getsockname()[1]}"

        yield start


@pytest.fixture
def ask(tmp_path):
    async def ask(server, settings=None, verb="version"):
        file = {
            "current-context": "c",
            "clusters": [{"name": "c", "cluster": {"server": server} | (settings or {})}],
            "users": [{"name": "c", "user": {"token": "hunter2", "as": "someone"}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        }
        (tmp_path / "config").write_text(json.dumps(file))
        async with connect(Cluster(tmp_path / "config")) as client:
            return await getattr(client, verb)()

    return ask


def replying(reply, heard=None):
    async def handle(reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        if heard is not None:
            heard.append(head)
        writer.write(reply)

    return handle


def trusting(pem):
    return {"certificate-authority-data": base64.b64encode(pem).decode()}


@pytest.fixture
def old_tls(tmp_path):
    """A server context for `api.example`, and the settings that trust its CA. No key identifiers, as on older EKS."""
    authority_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))

    def sign(name, key, extension):
        names = (x509.Name.from_rfc4514_string(f"CN={each}") for each in ("kubernetes", name))
        now, day = datetime.now(UTC), timedelta(days=1)
        builder = x509.CertificateBuilder(*names, key.public_key(), x509.random_serial_number(), now - day, now + day)
        signed = builder.add_extension(extension, critical=False).sign(authority_key, hashes.SHA256())
        return signed.public_bytes(serialization.Encoding.PEM)

    leaf = sign("api", key, x509.SubjectAlternativeName([x509.DNSName("api.example")]))
    layout = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (tmp_path / "server.pem").write_bytes(leaf + key.private_bytes(*layout))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem")
    authority = sign("kubernetes", authority_key, x509.BasicConstraints(ca=True, path_length=None))
    return context, trusting(authority) | {"tls-server-name": "api.example"}


async def test_a_ca_without_key_identifiers_is_trusted_but_no_other_ca_or_name(serve, ask, old_tls):
    context, settings = old_tls
    server = f"https://{await serve(replying(VERSION), context)}"
    assert await ask(server, settings) == {"gitVersion": "v1"}
    with pytest.raises(Unreachable, match="certificate is not trusted: IP address mismatch"):
        await ask(server, settings | {"tls-server-name": ""})
    with pytest.raises(Unreachable, match="certificate is not trusted: unable to get local issuer"):
        await ask(server, settings | trusting(trustme.CA().cert_pem.bytes()))
    assert await ask(server, {"insecure-skip-tls-verify": True}) == {"gitVersion": "v1"}
    with pytest.raises(InputError, match="both a certificate-authority and insecure-skip-tls-verify"):
        await ask(server, settings | {"insecure-skip-tls-verify": True})
    with pytest.raises(InputError, match="holds no PEM certificate"):
        await ask(server, trusting(b"text"))


async def tunnel(reader, writer, address):
    async def pump(source, sink):
        while chunk := await source.read(65536):
            sink.write(chunk)
        sink.close()

    far_reader, far_writer = await asyncio.open_connection(*address.split(":"))
    await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))


async def test_an_http_proxy_gets_its_own_password_and_nothing_of_ours(serve, ask, old_tls, monkeypatch):
    context, settings = old_tls
    address, heard = await serve(replying(VERSION), context), []

    async def handle(reader, writer):
        await replying(b"HTTP/1.1 200 OK\r\n\r\n", heard)(reader, writer)
        await tunnel(reader, writer, address)

    proxy = f"http://me:pw@{await serve(handle)}"
    assert await ask(f"https://{address}", settings | {"proxy-url": proxy}) == {"gitVersion": "v1"}
    monkeypatch.setenv("HTTPS_PROXY", proxy)
    assert await ask("https://api.example", settings) == {"gitVersion": "v1"}
    assert [head.split()[1].decode() for head in heard] == [address, "api.example:443"]
    assert all(
        base64.b64encode(b"me:pw") in head and b"hunter2" not in head and b"someone" not in head for head in heard
    )


async def test_a_socks_proxy_resolves_the_name(serve, ask, old_tls):
    context, settings = old_tls
    address, heard = await serve(replying(VERSION), context), []

    async def handle(reader, writer):
        await reader.read(100)
        writer.write(b"\x05\x00")
        heard.append(await reader.read(100))
        writer.write(b"\x05\x00\x00\x01" + bytes(6))
        await tunnel(reader, writer, address)

    settings |= {"proxy-url": f"socks5://{await serve(handle)}", "tls-server-name": ""}
    assert await ask("https://api.example", settings) == {"gitVersion": "v1"}
    assert b"api.example" in heard[0]


@pytest.fixture
def closed():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


async def test_a_proxy_that_fails_is_named_without_its_password(serve, ask, closed):
    refusing = await serve(replying(b"HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n"))
    for scheme, address, cause in (
        ("http", refusing, "407"),
        ("http", closed, "refused"),
        ("socks5", closed, "connect"),
    ):
        with pytest.raises(Unreachable, match=f"through the proxy {scheme}://{address} .*{cause}") as raised:
            await ask(
                f"https://{closed}",
                {"proxy-url": f"{scheme}://me:hunter2@{address}"} | {"insecure-skip-tls-verify": True},
            )
        assert "hunter2" not in str(raised.value)


async def test_nothing_listening(ask, closed):
    with pytest.raises(Unreachable, match=rf"cannot reach http://{closed} \(context 'c' of .*\): connection refused"):
        await ask(f"http://{closed}", verb="discover")


async def test_a_server_that_says_nothing(serve, ask, monkeypatch):
    monkeypatch.setattr(wire, "FIRST_REPLY_LIMIT", 0.05)
    with pytest.raises(Unreachable, match="did not answer in time"):
        await ask(f"http://{await serve(lambda reader, _: reader.read())}")


@pytest.mark.parametrize(
    ("scheme", "reply", "message"),
    [
        ("http", b"SSH-2.0-OpenSSH\r\n\r\n", "the reply is not HTTP"),
        ("http", b"HTTP/1.1 200 OK\r\n\r\n<html>", "is not the API server of Kubernetes"),
        ("http", b"HTTP/1.1 404 Not Found\r\n\r\n<html>", "/apis? was answered with 404 Not Found"),
        ("https", b"HTTP/1.1 400 Bad Request\r\n\r\n", "TLS failed"),
    ],
)
async def test_a_server_that_is_not_kubernetes(serve, ask, scheme, reply, message):
    async def handle(reader, writer):
        await reader.read(65536)
        writer.write(reply)

    with pytest.raises(ClusterError, match=message):
        await ask(f"{scheme}://{await serve(handle)}", {"insecure-skip-tls-verify": True}, verb="discover")


async def test_a_redirect_is_not_followed(serve, ask, old_tls):
    context, settings = old_tls
    heard = []
    elsewhere = await serve(replying(VERSION, heard), context)
    address = await serve(replying(f"HTTP/1.1 307 Go\r\nLocation: https://{elsewhere}/\r\n\r\n".encode()), context)
    with pytest.raises(ClusterError, match="a redirect, which is not followed"):
        await ask(f"https://{address}", settings)
    assert heard == []
