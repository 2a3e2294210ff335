"""Secrets' values are hidden however they are spelt, without garbling the text around them."""

import base64
import json
import random
import re
from urllib.parse import quote, quote_plus

import pytest

from moorage.engine import redact
from moorage.engine.redact import Redactor
from moorage.manifest.definition import Ref
from moorage.manifest.derived import Derived
from tests.builders import config_map, secret, thing


def knowing(*bodies):
    redactor = Redactor()
    redactor.learn(bodies)
    return redactor


def b64(text):
    return base64.b64encode(text.encode()).decode()


def test_a_short_value_is_hidden_only_as_a_word():
    body = secret("s", k="v")
    assert knowing(body).text('invalid value "v"', Ref.of(body)) == 'invalid value "(hidden)"'


def test_a_value_that_names_an_object_stays():
    redactor = knowing(secret("s", user="postgres", password="hunter2-long"), config_map("postgres-init"))
    assert redactor.text("postgres-init: hunter2-long") == "postgres-init: (hidden)"


def test_the_value_before_a_rotation_is_hidden_once_seen():
    redactor = knowing(secret("s", k="new-password"))
    assert redactor.text("old-password") == "old-password"
    redactor.learn([secret("s", k="old-password")])
    assert redactor.text("old-password, new-password") == "(hidden), (hidden)"


def test_values_are_hidden_everywhere_and_short_ones_where_the_secret_is_the_subject():
    body = thing("v1", "Secret", "s", data={"a": b64("hunter2-long\n"), "pin": b64("4711")})
    redactor, text = knowing(body), f"bad hunter2-long, {body['data']['a']}, port 4711"
    assert redactor.text(text) == "bad (hidden), (hidden), port 4711"
    assert redactor.text(text, Ref.of(body)) == "bad (hidden), (hidden), port (hidden)"


def go_json(text):
    return re.sub("[&<>]", lambda found: f"\\u{ord(found[0]):04x}", json.dumps(text, ensure_ascii=False)[1:-1])


def go_quoted(text):
    return go_json(text).replace("\\u0007", "\\a").replace("\\u0001", "\\x01").replace("😀", "\\U0001f600")


SPELLINGS = {
    "plain": str,
    "quote": quote,
    "quote all": lambda text: quote(text, safe=""),
    "quote_plus": quote_plus,
    "userinfo": lambda text: quote(text, safe="$&+,;="),
    "lower-case hex": lambda text: re.sub("%..", lambda found: found[0].lower(), quote(text)),
    "json": lambda text: json.dumps(text)[1:-1],
    "json with slashes": lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    "go json": go_json,
    "go %q": go_quoted,
    "json in %q": lambda text: go_quoted(go_json(text)),
    "url in json": lambda text: go_json(quote(text, safe="&")),
    "base64": b64,
    "base64 in a url": lambda text: quote(b64(text), safe=""),
    "url-safe base64": lambda text: base64.urlsafe_b64encode(text.encode()).decode().rstrip("="),
    **{f"base64 after {user}": lambda text, user=user: b64(f"{user}:{text}!") for user in ("a", "ab", "abc")},
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_value_is_hidden_in_each_spelling_and_nothing_else_is(spelling):
    dice = random.Random(spelling)
    for _ in range(200):
        middle = dice.choices([*"aZ9 +&<>/\\\"'%:@=?~é😀\a\x01\t", "%41", "\\n"], k=dice.randint(4, 30))
        value = f"x{''.join(middle)}y"
        text = f'é %20 \\" "{SPELLINGS[spelling](value)}" a+b'
        assert knowing(secret("s", k=value)).text(text) == 'é %20 \\" "(hidden)" a+b', value


ENV = """# settings
export DB_PASSWORD="swordfish"
API=sk_4f9a8b7c6d  # the live one
PIN=4711
URL=postgres://app:p%40ss-w0rd@db:5432/shop
"""
CONFIG = "enabled: true\nhost: localhost\nlevel: warning\nport: 5432\ndatabase:\n  token: 'abc-def-123'\n"
DOCKER = json.dumps({"auths": {"ghcr.io": {"username": "deployer", "password": "gh<p>_123", "auth": b64("d:ghp_9")}}})
PEM = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC\nAbCdEf0123==\n-----END PRIVATE KEY-----\n"


@pytest.mark.parametrize(
    ("value", "hidden", "shown"),
    [
        (ENV, ["swordfish", "sk_4f9a8b7c6d", "PIN=4711", "p@ss-w0rd", "p%40ss-w0rd"], ["4711", "DB_PASSWORD", "shop"]),
        (CONFIG, ["abc-def-123"], ["enabled: true", "host: localhost", "warning", "port: 5432", "database:"]),
        (DOCKER, ["gh<p>_123", b64("d:ghp_9"), DOCKER], ["ghcr.io", "username", "password", "deployer"]),
        (PEM, ["MIIEvQIBADANBgkqhkiG9w0BAQEFAASC", "AbCdEf0123==", PEM.strip()], ["-----BEGIN PRIVATE KEY-----"]),
        ("host=db user=app password=letmein9", ["letmein9"], ["user=app"]),
        ("admin:1234", ["admin:1234"], ["admin"]),
        ("localhost", [], ["localhost"]),
    ],
)
def test_the_parts_of_a_file_are_hidden_but_not_its_ordinary_words(value, hidden, shown):
    redactor = knowing(secret("s", file=value))
    assert [redactor.text(f"<{text}>") for text in hidden] == ["<(hidden)>"] * len(hidden)
    assert [redactor.text(text) for text in shown] == shown


def test_values_that_overlap_leave_nothing_between_them():
    assert knowing(secret("s", a="abc123def", b="123def456")).text("<abc123def456>") == "<(hidden)>"


def test_a_wrapped_secret_is_learned():
    wrapper = thing("appcontroller.k8s/v1alpha1", "Definition", "d", secret={"data": {"k": b64("hunter2-long")}})
    assert knowing(wrapper).text("hunter2-long") == "(hidden)"


def test_a_json_value_is_redacted_throughout_and_shares_the_rest():
    value = {"env": [{"value": "db://u:hunter2-long@h"}, {"value": 1}], "hunter2-long": None, "rest": {"a": ["b"]}}
    redacted = knowing(secret("s", k="hunter2-long")).value(value)
    assert redacted == {"env": [{"value": "db://u:(hidden)@h"}, {"value": 1}], "(hidden)": None, "rest": {"a": ["b"]}}
    assert redacted["rest"] is value["rest"]
    assert knowing(secret("s", k="other-value")).value(value) is knowing(config_map("c")).value(value) is value


def test_a_value_that_was_shown_is_hidden_once_it_is_learned():
    redactor, value = knowing(secret("s", k="other-value")), ["db://hunter2-long", "pin 4711"]
    assert redactor.value(value) == value
    redactor.learn([secret("t", k="hunter2-long")])
    assert redactor.value(value) == ["db://(hidden)", "pin 4711"]
    redactor.learn_decrypted(["4711"])
    assert (redactor.value(value), redactor.text("pin 4711")) == (["db://(hidden)", "pin 4711"], "pin (hidden)")
    redactor.learn_derived([Derived("args", "pin 4711", ((4, 8),))])
    assert redactor.value(value, "args") == ["db://(hidden)", "pin (hidden)"]


def test_any_text_and_any_secret_are_taken():
    dice = random.Random(1)
    pieces = [*'\\%{["=:\n\0é\ud800', "\\u", "\\ud83d", "\\U0011", "\\x", "ff", "0000", "AAAA", "://", "@"]
    for _ in range(2000):
        value, text = ("".join(dice.choices(pieces, k=dice.randint(0, 12))) for _ in "ab")
        body = secret("s", k=value) | {"data": {"a": value, "b": None, "c": 7}}
        assert "hunter2" not in knowing(body, secret("t", k="hunter2-long")).text(f"{text} hunter2-long", Ref.of(body))


def test_learning_between_texts_does_not_index_everything_again(monkeypatch):
    indexed, automaton = [], redact.BytesAhoCorasick
    monkeypatch.setattr(
        redact, "BytesAhoCorasick", lambda heads, **how: indexed.extend(heads) or automaton(heads, **how)
    )
    bodies, redactor = [secret(f"s{n}", k=f"{n:04}-value") for n in range(1000)], Redactor()
    redactor.learn(bodies[:10])
    assert not indexed
    for number, body in enumerate(bodies):
        redactor.learn([body])
        assert redactor.text(f"0000-value {number:04}-value") == "(hidden) (hidden)"
    assert (so_far := len(indexed)) < 20 * len(set(indexed))
    redactor.learn(bodies)
    assert (redactor.text("0500-value"), len(indexed)) == ("(hidden)", so_far)
