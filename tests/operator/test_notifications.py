"""What each chat service is sent, and what becomes of a message that is refused."""

import json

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


async def test_a_refused_message_is_reported_and_dropped_and_a_delayed_one_is_repeated(server, monkeypatch):
    class Recorder(list):
        async def current(self, install):
            return install

        async def set_condition(self, install, name, condition):
            self.append(condition.message)

    def answer(request):
        posts.append(json.loads(request.rfile.read(int(request.headers["Content-Length"])))["content"].split("\n")[2])
        request.answer(statuses.pop(0))

    monkeypatch.setattr(notifier, "FIRST_RETRY", 0.001)
    posts, statuses, reported = [], [400, 302, 429, 503, 204], Recorder()
    server.pages["/open/chat"] = answer
    sender = notifier.Notifier(Settings(allow_notify=[server.url]), reported)
    web = install(notify=[{"url": f"{server.url}/open/chat", "format": "discord"}])
    for message in "abc":
        await sender.offer(web, Condition("Rejected", "InstallFailed", message), is_change=True)
    await eventually(lambda: "no notification is waiting" in reported)
    assert posts == [*"abccc"]
    assert reported[0] == f"cannot notify {server.url}: the server answered 400, so the message was dropped"
