import json
import subprocess
import sys

import pytest

from moorage.sources import limits
from tests.sources.inputs import chart, config, data, manifest, refusal

UNDER_A_MEMORY_CAP = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (400 << 20, 400 << 20))
from moorage import InputError, load
for path in sys.argv[1:]:
    try:
        print(len(load(path)))
    except InputError as error:
        print(error)
"""


def bomb(first):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


def test_input_past_a_limit_is_refused_under_a_memory_cap(tree):
    files = {
        "laughs.yaml": bomb("lol"),
        "long.yaml": bomb("x" * limits.MIB),
        "flow.yaml": "a: " + "[" * 500,
        "block.yaml": "".join(f"{' ' * n}a:\n" for n in range(1000)),
        "aliases.yaml": "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(1000)),
        "deep.json": '{"a":' * 1_000_000,
        "closed.json": '{"a":' * 200 + "1" + "}" * 200,
        "maps.json": '{"items":[' + "{}," * 10_000_000 + "{}]}",
        "array.json": "[" + "[]," * 10_000_000 + "[]]",
        "documents.yaml": "---\n" * 2_000_000,
    }
    with (tree(files) / "huge.yaml").open("wb") as huge:
        huge.truncate(8 << 30)
    command = [sys.executable, "-c", UNDER_A_MEMORY_CAP, *files, "huge.yaml"]
    assert subprocess.check_output(command, text=True).splitlines() == [
        "laughs.yaml:8: aliases expand to more than the limit of 16 MiB",
        "long.yaml:3: aliases expand to more than the limit of 16 MiB",
        "flow.yaml:1: nested deeper than the limit of 150 levels",
        "block.yaml:151: nested deeper than the limit of 150 levels",
        "aliases.yaml:150: nested deeper than the limit of 150 levels",
        "deep.json:1: nested deeper than the limit of 150 levels",
        "closed.json:1: nested deeper than the limit of 150 levels",
        "maps.json:1: the input has more than the limit of 4,000,000 scalars, mappings and lists",
        "array.json:1: the input has more than the limit of 4,000,000 scalars, mappings and lists",
        "documents.yaml: the input has more than the limit of 1,000,000 documents",
        "huge.yaml: the input is larger than the limit of 128 MiB",
    ]


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("MAX_OBJECTS", 1, "b.yaml:1: the input has more than the limit of 1 objects"),
        ("MAX_BYTES", 100, "b.yaml: the input is larger"),
        ("MAX_VALUES", 10, "b.yaml:2: the input has more than the limit of 10 scalars"),
        ("MAX_ALIAS_BYTES", 5, "b.yaml:7: aliases expand"),
    ],
)
def test_limits_hold_for_all_sources_together(tree, monkeypatch, limit, value, message):
    tree({f"{name}.yaml": config(name, "a: &x b", "c: *x") for name in "ab"})
    monkeypatch.setattr(limits, limit, value)
    assert len(manifest("b.yaml")) == 1
    assert refusal(".").startswith(message)


def test_the_deepest_input_allowed_is_read(tree):
    levels = limits.MAX_DEPTH - 2
    tree({"a.yaml": config("a", f"a: {'[' * levels}{']' * levels}")})
    assert limits.depth(data("a.yaml")["a"]) == levels


@pytest.mark.parametrize("source", ["a.yaml", "app", "main.jsonnet"])
def test_the_limit_on_values_holds_for_yaml_and_for_renderers(tree, tools, monkeypatch, source):
    many = f"a: [{'{}, ' * 100}]"
    tree({"a.yaml": config("a", many), "main.jsonnet": f"{{{many}}}"} | chart("app", many))
    monkeypatch.setattr(limits, "MAX_VALUES", 100)
    assert "more than the limit of 100 scalars, mappings and lists" in refusal(source)


@pytest.mark.parametrize("indent", [None, 2])
def test_json_is_counted_by_its_values_and_not_by_what_strings_hold(tree, monkeypatch, indent):
    body = {"apiVersion": "v1", "kind": "A", "metadata": {"name": "a"}, 'a":[': ['[{\\",: 1', -1.5, None, [], {}]}
    tree({"a.json": json.dumps(body, indent=indent)})
    monkeypatch.setattr(limits, "MAX_VALUES", 11)
    assert list(manifest("a.json")) == [body]
    monkeypatch.setattr(limits, "MAX_VALUES", 10)
    assert "more than the limit of 10 scalars" in refusal("a.json")
