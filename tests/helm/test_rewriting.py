"""Rewriting templates, and lining their values up with earlier text, with no cluster."""

import pytest

from moorage.manifest.alignment import Missing, holes_of, line_up, swaps_for
from moorage.manifest.calls import Call, Place
from moorage.manifest.renames import renames_between
from moorage.sources.render.helm.rewriting import may_generate, rewritten, rewritten_argument

NEW, OTHER, THIRD = "NewValue01", "NewValue02", "NewValue03"


def words(text):
    return " ".join(rewritten_argument(text, "f")[0].replace("moorage.", "").split())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{{- randAlpha 8 -}}", '{{- list "f:randAlpha:1" 8 | include "randAlpha" -}}'),
        ("{{ 8 | randAlpha | upper }}", '{{ 8 | list "f:randAlpha:1" | include "randAlpha" | upper }}'),
        ('{{ a (bcrypt (b "|)" | c)) }}', '{{ a (list "f:bcrypt:1" (b "|)" | c) | include "bcrypt" ) }}'),
        ("{{ default uuidv4 .a }}", '{{ default (list "f:uuidv4:1" | include "uuidv4" ) .a }}'),
    ],
)
def test_a_call_is_rewritten_wherever_it_stands(text, expected):
    assert words(text) == expected


@pytest.mark.parametrize("text", ["now {{ .now }} {{ $now }}", '{{ "}} {{ now" }}', "{{/* }} {{ now }} */}}"])
def test_what_is_no_call_is_left_alone(text):
    assert rewritten_argument(text, "f")[0] == text


def test_only_a_chart_that_names_a_generator_in_an_action_is_rewritten():
    assert may_generate([b"a: '{{ print `}}` now }}'"])
    assert not may_generate([b"# now {{ .Values.now }} {{ $now }}"])
    assert not may_generate([b"now {{ list" + b' "a"' * 5000 + b" }}"])


def test_a_site_is_looped_if_a_range_can_reach_it():
    template = b"""{{ uuidv4 }}{{ range . }}{{ if . }}{{ include "a" . }}{{ end }}{{ uuidv4 }}{{ end }}{{ uuidv4 }}
    {{ define "a" }}{{ template "b" }}{{ end }}{{ define "b" }}{{ uuidv4 }}{{ end }}{{ define "c" }}{{now}}{{ end }}"""
    chart = rewritten({"app/templates/a": template})
    assert chart.looped == {"templates/a:uuidv4:2", "templates/a:uuidv4:4"}
    assert chart.files["app/templates/a"].count(b"\n") == 1


@pytest.mark.parametrize(
    ("text", "earlier", "is_looped", "expected"),
    [
        (NEW, "any thing", False, ["any thing"]),
        (NEW, f"password={NEW}", False, [NEW]),
        (NEW, "", False, [Missing.NEW]),
        (f"db://a:{NEW}@two", "db://a:OldValue01@one", False, ["OldValue01"]),
        (f"db://a:{NEW}@two", "db://a:given-by-hand@one", False, ["given-by-hand"]),
        (f"a={NEW}\nb={OTHER}", "b=OldValue02", False, [Missing.NEW, "OldValue02"]),
        (f"level=2\na={NEW}", "level=1", False, [Missing.NEW]),
        (f"bob:{NEW}", "ann:OldValue01", True, [Missing.NEW]),
        (f"ann:{NEW}\nbob:{OTHER}", "bob:OldValue02", True, [Missing.NEW, "OldValue02"]),
        (
            f"- key: {NEW}\n  user: ann\n- key: {OTHER}\n  user: bob\n- key: {THIRD}\n  user: cy",
            "- key: OldValue01\n  user: ann\n- key: OldValue03\n  user: cy",
            True,
            ["OldValue01", Missing.NEW, "OldValue03"],
        ),
        (f"{NEW},{OTHER}", "OldValue01,OldValue02,OldValue03", True, [Missing.UNKNOWN] * 2),
    ],
)
def test_a_value_is_lined_up_by_what_surrounds_it(text, earlier, is_looped, expected):
    sites = ["f:randAlphaNum:1"] * 3 if is_looped else [f"f:randAlphaNum:{number}" for number in "123"]
    calls = [Call(site, 0, value) for site, value in zip(sites, (NEW, OTHER, THIRD), strict=True)]
    holes = [hole for hole, _, _ in holes_of(calls, text, sites if is_looped else ())]
    assert line_up(text, holes, earlier) == expected


@pytest.mark.parametrize(
    ("form", "values"),
    [
        ('{{"p":"{}"}}', ["aa!a*a(a", "bb#b%b", 'cc\\"c&c']),
        ("admin:$2a$10${}", ["a" * 26 + "." + "a" * 26, "b" * 26 + "." + "b" * 26, "c" * 52 + "."]),
    ],
)
def test_a_swap_restores_a_value_that_has_punctuation(form, values):
    text, other, earlier = map(form.format, values)
    (swap,) = swaps_for(Place("", "db", "key"), text, other, earlier)
    assert text.replace(swap.made, swap.kept) == earlier


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("db/a db/b", "x/a x/b", {"db": "x"}),
        ("db/a db/b", "x/a", {}),
        ("db/a", "db/a x/a", {}),
        ("db/a", "x/a y/a", {}),
        ("u-bob/a", "u-ann/a", {}),
        ("u-ann/a u-bob/a", "v-bob/a v-ann/a", {"u-ann": "v-ann", "u-bob": "v-bob"}),
        ("u-ann/a u-bob/a", "u-cy/a u-di/a", {}),
    ],
)
def test_a_renamed_secret_is_known_by_its_keys_and_its_label(old, new, expected):
    old, new = ([Place("", *each.split("/")) for each in text.split()] for text in (old, new))
    assert {a: b for (_, a), (_, b) in renames_between(old, new, [("", "db")]).items()} == expected
