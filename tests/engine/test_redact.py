"""Secrets' values are hidden however they are spelt, without garbling the text around them."""

import base64

from moorage.engine.redact import Redactor
from moorage.manifest.definition import Ref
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
