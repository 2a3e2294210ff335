"""What each chat service is sent, and what becomes of a message that is refused."""

import asyncio
import json
from contextlib import nullcontext

import pytest

from moorage.operator import notifier
from moorage.operator.config import Settings
from moorage.operator.install import Install
from moorage.operator.notifications import body_of, format_of
from moorage.operator.status import Condition
from tests.sandbox.waiting import eventually

TEXT = "@everyone <!channel> <users/all> <at>Ann</at> ``` [a](https://example.com) & *b*"
HEADLINE = "Install shop/web is Rejected at abc:"


def install(name="web", namespace="shop", commit="abc", **spec):
    metadata = {"namespace": namespace, "name": name, "uid": "1", "generation": 1}
    return Install({"metadata": metadata, "spec": {"source": {}, **spec}, "status": {"attemptedCommit": commit}})


def body(form, message=TEXT, **place):
    return body_of(install(**place), Condition("Rejected", "InstallFailed", message), form)


def test_a_message_stays_text_in_every_format():
    slack = body("slack")
    assert slack["text"].startswith(f"{HEADLINE} @\u200beveryone &lt;!channel&gt; &lt;users/all&gt;")
    assert slack["mrkdwn"] is False
    block = f"{HEADLINE}\n```\n{TEXT.replace('`', chr(39))}\n```"
    assert body("discord") == {"content": block, "allowed_mentions": {"parse": []}, "flags": 4}
    assert body("googlechat") == {"text": block.replace("<", "<\u200b")}
    [attachment] = body("teams")["attachments"]
    runs = [run for each in attachment["content"]["body"] for run in each["inlines"]]
    assert [(run["type"], run["text"]) for run in runs] == [("TextRun", HEADLINE), ("TextRun", TEXT)]


@pytest.mark.parametrize("character", "a<&@`\0\U0001f600")
def test_the_longest_message_fits_every_service(character):
    longest = {"message": character * 50_000, "name": "n" * 63, "namespace": "n" * 63, "commit": "c" * 71}
    assert len(body("discord", **longest)["content"].encode("utf-16-le")) <= 2 * 2000
    for form, most in {"slack": 40_000, "teams": 28_000, "googlechat": 32_000}.items():
        assert len(json.dumps(body(form, **longest))) < most


def test_a_chat_services_url_gets_its_format_by_default():
    urls = {
        "https://hooks.slack.com/services/T0/B0/x": "slack",
        "https://hooks.slack.com/triggers/T0/1/x": "json",
        "https://discord.com/api/webhooks/1/a-b?thread_id=2": "discord",
        "https://chat.googleapis.com/v1/spaces/A/messages?key=k": "googlechat",
        "https://hooks.example.com/deploys": "json",
    }
    assert {url: format_of(url) for url in urls} == urls


class Recorder(list):
    async def current(self, install):
        return install

    async def set_condition(self, install, name, condition):
        self.append(condition.message)


@pytest.fixture
def chat(server, monkeypatch):
    """Offers messages to a webhook, which answers each with `chat.status(message)`."""

    def answer(request):
        text = json.loads(request.rfile.read(int(request.headers["Content-Length"])))["content"].split("\n")[2]
        offer.posts.append(text)
        request.answer(offer.status(text))

    async def offer(messages):
        for message in messages:
            await sender.offer(web, Condition("Rejected", "InstallFailed", message), is_change=True)

    monkeypatch.setattr(notifier, "FIRST_RETRY", 0.001)
    server.pages["/open/chat"], offer.posts, offer.reported = answer, [], Recorder()
    sender = notifier.Notifier(Settings(allow_notify=[server.url]), offer.reported)
    web = install(notify=[{"url": f"{server.url}/open/chat", "format": "discord"}])
    return offer


async def test_a_refused_message_is_reported_and_dropped_and_a_delayed_one_is_repeated(server, chat):
    statuses = [400, 302, 429, 503, 204]
    chat.status = lambda _: statuses.pop(0)
    await chat("abc")
    await eventually(lambda: "no notification is waiting" in chat.reported)
    assert chat.posts == [*"abccc"]
    assert chat.reported[0] == f"cannot notify {server.url}: the server answered 400, so the message was dropped"


async def test_a_message_that_always_fails_gives_way_to_newer_ones(chat):
    chat.status = lambda text: 500 if text == "bad" else 204
    await chat(["bad"])
    await eventually(lambda: chat.posts)
    await chat(later := [str(number) for number in range(notifier.MOST_WAITING)])
    await eventually(lambda: "no notification is waiting" in chat.reported)
    assert [text for text in chat.posts if text != "bad"] == later


async def test_a_signed_url_is_sent_as_it_was_saved(server, monkeypatch):
    def answer(request):
        paths.append(request.path)
        request.answer(204)

    async def secret(*_):
        return {"url": f"{server.url}{path}\r\n".encode("utf-16")}

    paths, path, reported = [], "/open/chat?sp=%2Ftriggers%2Frun&sig=a%2Bb%3D", Recorder()
    server.pages["/open/chat"] = answer
    monkeypatch.setattr(notifier, "connect", nullcontext)
    monkeypatch.setattr(notifier.references, "secret", secret)
    sender = notifier.Notifier(Settings(allow_notify=[server.url]), reported)
    await sender.offer(install(notify=[{"secretRef": {"name": "a"}}]), Condition("Accepted", "", ""), is_change=True)
    await eventually(lambda: reported)
    assert (paths, reported) == ([path], ["no notification is waiting"])


async def test_a_socks_proxy_is_spoken_to_as_one(monkeypatch):
    async def greet(reader, writer):
        versions.append(await reader.readexactly(1))
        writer.close()

    versions, reported = [], Recorder()
    async with await asyncio.start_server(greet, "127.0.0.1") as proxy:
        monkeypatch.setenv("HTTP_PROXY", f"socks5://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        sender = notifier.Notifier(Settings(allow_notify=["http://chat.invalid"]), reported)
        web = install(notify=[{"url": "http://chat.invalid/hunter2"}])
        await sender.offer(web, Condition("Rejected", "InstallFailed", "a"), is_change=True)
        await eventually(lambda: reported)
        sender.forget(web.key)
    assert versions[0] == b"\5"
    assert reported[0].startswith("cannot notify http://chat.invalid: ")
    assert "hunter2" not in reported[0]
