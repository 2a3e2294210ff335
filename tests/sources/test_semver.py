"""Versions and ranges mean what they mean to the real Helm."""

import json
import random
import subprocess

import pytest

from moorage.errors import InputError
from moorage.sources.fetch import semver

OPERATORS = ["", "", "=", "!=", ">", "<", ">=", "=>", "<=", "=<", "~", "~>", "^"]
SUFFIXES = ["", "", "", "", "-0", "-rc.1", "-rc.2", "-rc.10", "-rc", "-1a", "+build.5", "-rc.1+b"]
COMPARE = """apiVersion: v1
kind: Answers
all:
{{- range $range := .Values.ranges }}
- "{{ range $.Values.versions }}{{ semverCompare $range . | ternary 1 0 }}{{ end }}"
{{- end }}
"""


def a_version(rng, parts="0012"):
    numbers = ".".join(rng.choice(parts) for _ in range(rng.choice([1, 2, 3, 3])))
    return rng.choice(["", "", "v"]) + numbers + rng.choice(SUFFIXES)


def a_range(rng):
    def term():
        return rng.choice(OPERATORS) + rng.choice(["", "", " "]) + a_version(rng, "00001122xX*")

    def terms():
        if rng.random() < 0.1:
            return f"{a_version(rng, '0012x')} - {a_version(rng, '0012*')}"
        return rng.choice([" ", ",", ", ", " , "]).join(term() for _ in range(rng.choice([1, 1, 1, 2])))

    return " || ".join(terms() for _ in range(rng.choice([1, 1, 1, 2])))


def helms_answers(tree, ranges, versions):
    values = json.dumps({"ranges": ranges, "versions": versions})
    tree({"c/Chart.yaml": "apiVersion: v2\nname: c\nversion: 1.0.0", "c/values.yaml": values})
    tree({"c/templates/a.yaml": COMPARE})
    output = subprocess.run(["helm", "template", "c"], capture_output=True, text=True, check=True).stdout
    return [line.strip('- "') for line in output.splitlines() if line.startswith('- "')]


def test_random_ranges_match_the_versions_that_they_match_in_helm(tree, tools):
    rng = random.Random(24)
    ranges, versions = [a_range(rng) for _ in range(500)], [a_version(rng, "00123") for _ in range(40)]
    ours = ["".join(str(int(semver.satisfies(version, each))) for version in versions) for each in ranges]
    assert dict(zip(ranges, ours, strict=True)) == dict(zip(ranges, helms_answers(tree, ranges, versions), strict=True))


@pytest.mark.parametrize("text", ["latest", "1.2.3.4", ">=1<2", "1 ||", ">= 1,", "1.0.0-01", "1 -2", "> = 1"])
def test_a_range_that_helm_refuses_is_refused(tree, tools, text):
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        helms_answers(tree, [text], ["1.0.0"])
    assert "constraint" in refusal.value.stderr
    with pytest.raises(InputError, match="is not a version or a range"):
        semver.satisfies("1.0.0", text)


def test_the_newest_is_the_exact_spelling_or_else_the_highest_in_the_range():
    versions = ["1.9.0", "1.10.0+b", "1.10.0+a", "v1.2", "2.0.0-rc.1", "latest"]
    chosen = [semver.newest(versions, each) for each in (None, "1.10.0+a", "~1.2", ">1.0.0-0", "3")]
    assert chosen == ["1.10.0+b", "1.10.0+a", "v1.2", "2.0.0-rc.1", None]


def test_only_three_plain_numbers_are_strict():
    tags = ["1.2.3", "1.2.3-rc.1+b", "4821937", "v1.2.3", "1.2", "01.2.3", "1.2.3-01"]
    assert list(filter(semver.is_strict, tags)) == tags[:2]
