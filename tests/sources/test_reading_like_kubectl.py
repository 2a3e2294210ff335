import json
import random

import pytest

from moorage import InputError
from moorage.sources.yaml.reader import read_documents
from tests.builders import SHARED_DATA
from tests.sources.inputs import kubectl_reads

HEAD = "apiVersion: example.com/v1\nkind: Widget\nmetadata:\n  name: a\n"
JSON = '{"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "a"}, "v": %s}'


def values(text):
    return [document.value["v"] for document in read_documents(text, "in.yaml")]


def exactly(value):
    """Tells 1 from 1.0 and from true."""
    return json.dumps(value, sort_keys=True)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("=", "="),
        ("0644", 420),
        ("08", 8),
        ("on", True),
        ("oN", "oN"),
        ("12:30", "12:30"),
        ("2024-01-02", "2024-01-02"),
        ("1e3", 1000),
        ("123e4567", "123e4567"),
        ("9223372036854775807", 2**63 - 1),
        ("9223372036854775808", float(2**63)),
        ("9" * 5000, "9" * 5000),
        ("{80: a, y: b, 1.10: c}", {"80": "a", "true": "b", "1.1": "c"}),
        ("{a: 1, a: 2}", {"a": 2}),
        ("{<<: [{a: 1}, {a: 2, b: 2}], c: 3}", {"a": 1, "b": 2, "c": 3}),
        ("{a: 1, <<: {a: 2}}", {"a": 2}),
        ("|\n  no final break", "no final break\n"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_scalars_and_keys(written, meant):
    assert exactly(values(f"v: {written}")) == exactly([meant])


def test_the_recorded_readings():
    recorded = SHARED_DATA / "yaml-as-kubectl-reads-it.json"
    if not recorded.exists():
        pytest.skip(f"{recorded} is absent")
    for case in json.loads(recorded.read_text()):
        if "error" in case:
            with pytest.raises(InputError):
                values(case["spec"])
        else:
            assert exactly(values(case["spec"])) == exactly([case["v"]])


def test_random_scalars_and_keys_agree_with_kubectl(tools):
    rng = random.Random(1)
    pieces = [*"0011789+-._eExXbBoOaf:", "00000000", "99999999", "on", "N", "~", "Null", "0x", "0b", "e-"]
    words = {"".join(rng.choices(pieces, k=rng.randint(1, 5))) for _ in range(6000)}
    words = sorted(word for word in words if word != "-" and not word.endswith(":"))
    # kubectl refuses null keys, and those between 2^63 and 2^64.
    keys = [word for word in words if word not in ("~", "Null") and len(word) < 18]
    text = HEAD + "v:\n" + "".join([*(f"- {word}\n" for word in words), *(f"- {key}: 1\n" for key in keys)])
    [theirs], [ours] = kubectl_reads(text), values(text)
    for word, our, their in zip(words + keys, ours, theirs["v"], strict=True):
        is_huge = isinstance(our, float) and abs(our) >= 2**63  # Go prints these without a dot
        assert our == float(their) if is_huge else exactly(our) == exactly(their), word


@pytest.mark.parametrize(
    "text",
    [
        f"---\n{HEAD}v: 1\n--- # note\n{HEAD}v: 2\n---#note\n---\n# nothing\n---\nnull\n---\n{HEAD}v: 3\n...\n---\n",
        f"{HEAD}v: |+\n  a\n\n---\n\ufeff{HEAD}v: >\n  a\n  b".replace("\n", "\r\n"),
        f"{HEAD}v: [!x 1, ! 1, !!float 1, !!int '1', !!null '', !!bool yes, !!binary /w==, !!set {{a}}, '<<']",
        f"{HEAD}v: [&a 1, &a {{b: 2}}, *a, {{'<<': *a}}, {{<<: *a}}, {{&k 1: 2, c: *k}}]",
        JSON % 1 + JSON % '\t[1.0, 1e3, -0, 0.5, "\\/ \\ud83d\\ude00 \\ud83d", {"a": 1, "a": 2}]' + "\n\n" + JSON % 3,
        JSON % 1 + "\n---\n" + JSON % "[yes, NaN,]" + "\n# note\n",
    ],
    ids=["separators", "windows", "tags", "anchors", "json", "nearly json"],
)
def test_streams_agree_with_kubectl(tools, text):
    assert exactly(values(text)) == exactly([each["v"] for each in kubectl_reads(text)])


def test_each_use_of_an_alias_is_a_copy():
    [[first, second]] = values("v: [&a {b: [1]}, *a]")
    assert first == second
    assert first["b"] is not second["b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\n---\nb: 1\npassword: hunter2: x\n", "in.yaml:4: broken YAML: mapping values are not allowed"),
        ('a: 1\npassword: "hunter2\n', "quoted scalar that starts on line 2"),
        ("a:\n\tpassword: hunter2\n", "; indent with spaces, not tabs"),
        ("password:\xa0hunter2\nb: 1\n", "the one above has a no-break space"),
        ("```yaml\npassword: hunter2\n```\n", "; remove the Markdown fence"),
        ("a: [{password: ${hunter2}}]\n", "put quotes around a value that holds ${"),
        ('{\n// note\n"password": "hunter2"}', "; remove the comment, or start it with #"),
        ("é: é\npassword: hunter2\x07\n", "in.yaml:2: broken YAML: control characters"),
        ("a: 1\npassword: *hunter2\n", "in.yaml:2: an alias names no anchor"),
        ("a: &x 1\n---\nb: *x\n", "in.yaml:3: an alias names no anchor"),
        ("a: &x [*x]\n", "in.yaml:1: an alias names no anchor"),
        ("password: !!int hunter2\n", "in.yaml:1: the value is no !!int"),
        ("a: 1\nb: .inf\n", "in.yaml:2: JSON has no infinite"),
        ("a: 1\n~: hunter2\n", "in.yaml:2: a key is empty or null"),
        ("a: 1\nb: {{ hunter2 }}\n", "in.yaml:2: a key is a mapping or a list"),
        ("<<: hunter2\n", "in.yaml:1: << takes a mapping"),
        ("a: 1\n...\nb: 2\n", "in.yaml:3: broken YAML"),  # kubectl would drop b without a word
        ('{"a": 1}\n{"password":\n "hunter2" "b"}', "in.yaml:3: broken JSON: Expecting ','"),
    ],
)
def test_errors_name_the_line_and_never_quote_it(text, message):
    with pytest.raises(InputError) as raised:
        read_documents(text, "in.yaml")
    assert message in str(raised.value)
    assert "hunter2" not in str(raised.value)


ODD_VALUES = [
    *["", "", "a", "a b", "1", "no", "~", "-x", "a:b", "a#b", "é", "a ", "# c", "a # c", "'q'", '"q"', "{}", "[a, b]"],
    *["|", "|+", ">-", "|2", "'open", "shut'", "[a,", "b]", "&x a", "&x", "*x", "!!str", "a: b", "a:", "- a", "-"],
    *["'a''b'", '"a\\tb"', '"a" b', "' a: #'"],
    *[".inf", "\ta", "a\t", "? a", "...", "a\x85b: c", "\x07", "#\x07", "\ufeffa", "%a", "a\rb: c"],
]


def outcome(documents):
    try:
        return [(json.dumps(each.value), each.line) for each in documents()]
    except InputError as error:
        return str(error)


def test_any_text_gives_values_or_a_clear_error():
    rng = random.Random(3)
    pieces = [*ODD_VALUES, *'\n\n\n  {}[],:"', '{"a":', "\n---\n", "<<: ", "!!binary ", "1e999", "\\ud800", '"items":[']
    results = [
        outcome(lambda: read_documents("".join(rng.choices(pieces, k=rng.randint(1, 9))), "in.yaml"))
        for _ in range(8000)
    ]
    errors = [result for result in results if isinstance(result, str)]
    assert 0 < len(errors) < len(results)
    assert all(error.startswith("in.yaml:") for error in errors)
