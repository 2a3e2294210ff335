import json

import pytest

from moorage import InputError, load, read_project
from moorage.sources.fetch.allowlist import allowed
from moorage.sources.urls import public_name
from tests.sources.inputs import chart, config, places, refusal

MISTYPED = [
    "htps://me:hunter2@example.com/a.yaml",
    "https:/me:hunter2@example.com/a.yaml",
    "https//me:hunter2@example.com/a.yaml",
    "https:me:hunter2@example.com/a.yaml",
    " https://hunter2@example.com/a.yaml",
    "git+https://me:a/hunter2@example.com/a.git",
    "htps://me:hunter2#a@example.com/a.yaml",
    "htps://me:a@hunter2/b@example.com/a.yaml",
    "me:hunter2@example.com/a.yaml",
    "hunter2@example.com/a.yaml",
    "example.com/a.yaml?token=hunter2&next=https://example.com",
    "htps://example.com/a.yaml?hunter2",
    "htps://example.com/a.yaml&token=hunter2",
    "htps://me:hunter2@example.com/" + "a" * 300,
]


@pytest.mark.parametrize("url", MISTYPED, ids=lambda url: url[:50])
def test_a_mistyped_url_shows_no_credentials(tree, tools, url):
    root = tree(chart("app") | {"moorage.yaml": json.dumps({"sources": [url]})})
    with pytest.raises(InputError) as in_project:
        load(read_project().releases[0].sources)
    with pytest.raises(InputError) as in_operator:
        allowed(url, [], flag="--allow-url")
    for message in refusal(url), refusal(url, root=root), refusal("app", values=[url]), in_project, in_operator:
        assert "hunter2" not in str(getattr(message, "value", message))


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("https://me:12/hunter2@example.com/a", "https://***"),
        ("https://me:pw@example.com/kit@1.2/a.yaml?t=1", "https://example.com/kit@1.2/a.yaml"),
        ("oci://localhost:5000/app:1@sha256:0", "oci://localhost:5000/app:1@sha256:0"),
        ("deploy/web@prod#2.yaml", "deploy/web@prod#2.yaml"),
    ],
)
def test_public_names(given, shown):
    assert public_name(given) == shown


def test_credentials_follow_a_redirect_within_their_origin_only(web):
    def to(location):
        def answer(request):
            request.send_response(302)
            request.send_header("Location", location)
            request.end_headers()

        return answer

    elsewhere = web.url.replace("127.0.0.1", "localhost")
    web.pages |= {"/a": to(f"{web.url}/b"), "/b": to(f"{elsewhere}/c"), "/c": config("a").encode()}
    assert places(web.url.replace("://", "://me:hunter2@") + "/a") == [("a", f"{web.url}/a:1")]
    assert ["Authorization" in headers for _, headers in web.requests] == [True, True, False]


@pytest.mark.parametrize("expression", ["password=a,hunter2", "password=a,hunter2.b", "a=b,c[hunter2]=d", "hunter2"])
def test_helms_error_about_set_quotes_no_value(tree, tools, expression):
    tree(chart("app"))
    message = refusal("app", set=[expression])
    assert "failed parsing --set data" in message
    assert "hunter2" not in message


@pytest.mark.parametrize(
    ("files", "value", "kept"),
    [
        (chart("app", "a: {{ fail (print `no ` .Values.pin) }}"), "hunter2", "sample/templates/map.yaml:6:8): no ***"),
        (chart("app", "a: {{ fail (quote .Values.pin) }}"), 'hunter2"s', '"***"'),
        (chart("app", "a: {{ fail (b64enc .Values.pin) }}"), "hunter2", ": ***"),
        (chart("app", "a: {{ .Values.pin }}"), "*hunter2", "unknown anchor"),
        (chart("app") | {"app/values.schema.json": '{"properties": {"pin": {"pattern": "^x"}}}'}, "hunter2's", "/pin"),
    ],
    ids=["fail", "quoted", "base64", "yaml", "schema"],
)
def test_helms_errors_repeat_no_value(tree, tools, files, value, kept):
    tree(files | {"values.json": json.dumps({"pin": value, "level": "error", "file": "templates"})})
    for message in refusal("app", set=[f"pin={value}"]), refusal("app", values=["values.json"]):
        assert "hunter2" not in message
        assert kept in message


@pytest.mark.parametrize("limit", [None, 60])
@pytest.mark.parametrize(
    ("program", "options"),
    [
        ("error 'no ' + std.extVar('pin')", {"ext_str": {"pin": "hunter2"}}),
        ("std.parseInt(std.extVar('pin'))", {"ext_str": {"pin": "hunter2"}}),
        ("std.extVar('pin')", {"ext_code": {"pin": "hunter2"}}),
        ("function(pin) error pin.a", {"tla_code": {"pin": "{a: 'hunter2'}"}}),
        ("function(password) {}[password]", {"tla_str": {"password": "hunter"}}),
    ],
)
def test_jsonnets_errors_repeat_no_variable(tree, program, options, limit):
    tree({"main.jsonnet": program})
    message = refusal("main.jsonnet", time_limit=limit, **options)
    assert "Jsonnet failed" in message
    assert "hunter" not in message


@pytest.mark.parametrize("form", ["oci://me:hunter2@{}/app", "oci://{}/app?token=hunter2"])
def test_a_chart_references_credentials_stay_out_of_errors(web, tools, form):
    message = refusal(form.format(web.url.removeprefix("http://")), chart_version="1.0.0")
    assert message.startswith(f"{web.url.replace('http', 'oci')}/app is not a chart's reference")
    assert "hunter2" not in message
