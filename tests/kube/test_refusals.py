"""Which refusals are worth another attempt, and how soon."""

import json
import random

import pytest

from moorage.kube.errors import ApiError
from moorage.kube.request import without_secrets
from moorage.kube.transport import Attempts
from tests.builders import secret


def refusal(code, message):
    status = {"kind": "Status", "code": code, "message": message}
    return ApiError.of_reply(code, json.dumps(status).encode(), request="GET /", retry_after="5")


@pytest.mark.parametrize(
    ("code", "message", "pause"),
    [
        (429, "Too many requests, please try again later.", 5),
        (429, "storage is (re)initializing", 0),
        (429, "storage is (re)initializing: failed to list: conversion webhook for a/v1, Kind=B failed", None),
        (500, "etcdserver: leader changed", 5),
        (504, "Timeout: request did not complete within the allotted timeout", 5),
        (500, 'Internal error occurred: failed calling webhook "a.example": connection refused', None),
        (500, 'admission webhook "a.example" denied the request', None),
        (500, "failed to create typed patch object (a/b; /v1, Kind=ConfigMap): .dta: field not declared", None),
        (500, "failed to create manager for existing fields", None),
        (409, "Operation cannot be fulfilled on resourcequotas", None),
        (403, "forbidden", None),
    ],
)
def test_only_a_busy_or_unwell_server_is_asked_again(code, message, pause):
    assert Attempts().pause_after(refusal(code, message)) == pytest.approx(pause, abs=0.2)


def test_any_reply_becomes_an_error_with_a_message():
    dice = random.Random(5)
    values = [None, 7, "", "text", [], [None], {}, {"causes": [1, {"message": 2}], "retryAfterSeconds": "x"}]
    for _ in range(500):
        status = {"kind": "Status"} | {key: dice.choice(values) for key in ("code", "reason", "message", "details")}
        body = json.dumps(dice.choice([status, status, *values])).encode()[: dice.choice([None, None, 9])]
        body = without_secrets(body, secret("a", k="text"))
        error = ApiError.of_reply(502, body, request="GET /", retry_after=dice.choice(["", "1", "Fri, 25 Dec", "-1"]))
        assert str(error) not in ("", "None", "text")
        assert error.retry_after in (0, 1)
