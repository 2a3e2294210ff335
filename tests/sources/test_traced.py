"""What a chart or a patch makes of a secret input is found by a second rendering, and no more than that is hidden."""

import base64
import json
import random
from pathlib import Path

import pytest

import moorage
from moorage.engine.redact import Redactor
from moorage.engine.results import Change
from moorage.manifest.patches import Patch
from moorage.sources.project.sources import Translated
from moorage.sources.render import traced
from moorage.sources.render.decoys import decoy
from tests.builders import pod
from tests.sources.inputs import chart, config, manifest, refusal

TOKEN = "Kx9vLm2Qz7w"
pytestmark = pytest.mark.usefixtures("tools")


def knowing(found):
    redactor = Redactor()
    redactor.learn_manifest(found)
    return redactor


def shown(*paths, **options):
    """The objects as every output but `render` has them."""
    found = manifest(*paths, **options)
    return [knowing(found).definition(each).body for each in found.definitions]


def test_a_decoy_has_the_type_and_the_separators_but_no_other_character():
    dice = random.Random(1)
    for _ in range(500):
        text = "a" + "".join(dice.choices("azAZ0189é&*,:/ ", k=dice.randint(1, 30))) + "*"
        assert all((old == new) == (old in ",:/ ") for old, new in zip(text, decoy(text), strict=True)), text
        assert base64.b64decode(decoy(base64.b64encode(text.encode()).decode())).decode() == decoy(text)
        assert list(json.loads(decoy(json.dumps({"k": text}))).values()) == [decoy(text)]
        number = dice.randrange(10**12)
        assert decoy(number) != number and len(str(decoy(number))) == len(str(number))


def test_each_spelling_is_hidden_and_what_surrounds_it_is_not(encrypt, tree):
    values = {
        "pin": 4829135,
        "phrase": "correct horse battery staple purple monkey dishwasher zebra quantum walrus lantern meadow",
        "odd": "@Kx9'vLm&2Qz!",
        "encoded": "S3g5dkxtMlF6N3c=",
        "pair": "one1,two2",
    }
    cases = {
        'printf "pin=%v" .Values.pin': "pin=(hidden)",
        'dict "p" .Values.phrase "q" "harmless" | toYaml': "p: (hidden)\n  (hidden)\nq: harmless",
        ".Values.odd | html": "(hidden)",
        '.Values.encoded | b64dec | upper | printf "postgres://app:%s@db/shop"': "postgres://app:(hidden)@db/shop",
        'splitList "," .Values.pair | toYaml': "- (hidden)\n- (hidden)",
        ".Values.odd | trunc 2": "(hidden)",
        ".Values.odd | sha256sum": "(hidden)",
        '"plain" | b64enc': "cGxhaW4=",
    }
    lines = [f"k{number}: {{{{ {expression} | quote }}}}" for number, expression in enumerate(cases)]
    tree(chart("app", *lines, "{{ trunc 3 .Values.encoded }}: v") | {"values.yaml": encrypt(json.dumps(values))})
    [only] = shown("app", values="values.yaml")
    assert only["data"] == {f"k{number}": text for number, text in enumerate(cases.values())} | {"(hidden)": "v"}


def test_a_short_password_does_not_hide_an_equal_tag(encrypt, tree):
    body = json.dumps(pod("a", image="app:{{ .Values.tag }}") | {"pin": "{{ .Values.pin }}"})
    values = encrypt("pin: '1234'\ntag: '1234'", "--encrypted-regex=^pin$")
    tree(chart("app") | {"app/templates/map.yaml": body, "values.yaml": values})
    [only] = shown("app", values="values.yaml")
    assert (only["spec"]["containers"][0]["image"], only["pin"]) == ("app:1234", "(hidden)")


@pytest.mark.parametrize(
    "guard",
    [
        '{{ if not (hasPrefix "Kx" .Values.t) }}{{ fail "no token" }}{{ end }}{{ if true }}',
        '{{ if hasPrefix "Kx" .Values.t }}',
    ],
    ids=["refused", "another branch"],
)
def test_where_a_decoy_gives_no_object_only_the_sources_own_words_are_shown(encrypt, tree, guard):
    body = config("a", "a: user={{ .Values.user }} token={{ upper .Values.t }}", "{{ substr 3 9 .Values.t }}: v")
    tree(chart("app") | {"app/templates/map.yaml": f"{guard}\n{body}{{{{ end }}}}", "v.yaml": encrypt(f"t: {TOKEN}")})
    tree({"b.yaml": config("b", "b: beside")})
    found = [each["data"] for each in shown("app", "b.yaml", values="v.yaml", set="user=ann")]
    assert found == [{"a": "user=ann token=(hidden)", "(hidden)": "v"}, {"b": "beside"}]


def test_files_and_patches_are_traced_too(encrypt, tree):
    tree(chart("app", "a: {{ upper .Values.a | quote }}", "b: plain"))
    tree({"a.env": encrypt(f"LEVEL=info\nKEY={TOKEN}\n", "--encrypted-regex=^KEY$", form="dotenv")})
    tree({"patch.yaml": encrypt(config("settings", "c: '7'"))})
    [only] = shown("app", set_file="a=a.env", patches=Patch(Path("patch.yaml")))
    assert only["data"] == {"a": "LEVEL=INFO\nKEY=(hidden)\n", "b": "plain", "c": "(hidden)"}


def test_a_repositorys_secret_values_are_traced_through_flags_and_longer_values(tree):
    tree(chart("app", "a: {{ upper .Values.a }}", "b: {{ upper .Values.b }}", "c: {{ .Values.c }}"))
    translated = Translated(decrypted=frozenset([TOKEN]))
    [only] = shown("app", set=[f"a={TOKEN}", "c=plain"], values={"b": f"ann:{TOKEN}"}, translated=translated)
    assert only["data"] == {"a": "(hidden)", "b": "(hidden)", "c": "plain"}


def test_what_a_derived_line_replaces_is_hidden_but_not_its_neighbour(encrypt, tree):
    tree(chart("app", 'a: "level: debug\\nkey: {{ upper .Values.t }}"') | {"v.yaml": encrypt(f"t: {TOKEN}")})
    [only] = found = manifest("app", values="v.yaml")
    change = knowing(found).change(Change("data.a", "level: info\nkey: SET-BY-HAND", only["data"]["a"]))
    assert (change.before, change.after) == ("level: info\nkey: (hidden)", "level: debug\nkey: (hidden)")


def test_errors_lint_and_the_graph_quote_nothing_derived(encrypt, tree):
    tree({"v.yaml": encrypt(f"t: {TOKEN}")})
    always = '{{ fail (print "bad token " (b32enc .Values.t)) }}'
    tree(chart("always", always) | chart("only", f'{{{{ if hasPrefix "Kx" .Values.t }}}}{always}{{{{ end }}}}'))
    for name in "always", "only":
        assert refusal(name, values="v.yaml").partition("bad token ")[2].startswith("(hidden)")
        assert "templates/map.yaml:" in refusal(name, values="v.yaml")
    tree(chart("invalid", "{{ upper .Values.t }}!: v") | chart("app", "a: {{ upper .Values.t }}"))
    tree({"login.yaml": "{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {k: v}}"})
    assert (findings := moorage.lint(moorage.Sources("invalid", values="v.yaml")))
    assert TOKEN.upper() not in repr(findings)
    nodes = moorage.dependencies(moorage.Sources(["app", "login.yaml"], values="v.yaml")).nodes.values()
    bodies = [node.definition.body for node in nodes if node.definition]
    assert [value for body in bodies for value in (body.get("data") or body["stringData"]).values()] == ["(hidden)"] * 2


def test_a_release_without_secret_inputs_is_rendered_once(tree, monkeypatch):
    calls, render = [], traced.render_as_written
    monkeypatch.setattr(traced, "render_as_written", lambda *given: calls.append(given) or render(*given))
    tree(chart("app", "a: {{ randAlpha 8 }}"))
    assert not manifest("app").derived and len(calls) == 1
