"""No output shows what a chart made of a secret input: now, after a rotation, or after the source has gone."""

import base64
import json
import os
import random
import re
from contextlib import contextmanager
from functools import partial

import msgspec
import pytest

import moorage
from moorage import Sources
from moorage.engine.plan import build
from moorage.report import document, html, markdown
from tests.builders import config_map, secret
from tests.helm.charts import write_chart
from tests.releases import succeeded

SEEDS = range(20 if "MOORAGE_SOAK_ROUNDS" in os.environ else 1)
FUNCTIONS = [
    *("upper", "lower", "title", "untitle", "swapcase", "snakecase", "camelcase", "kebabcase", "nospace", "initials"),
    *("quote", "squote", "html", "js", "urlquery", "toJson", "toYaml", "b64enc", "b32enc", "sha1sum", "trim"),
    *("trunc 9", "trunc -9", "substr 0 12", "abbrev 12", "repeat 2", "wrap 7", "indent 2", "nindent 1"),
    *('replace "a" "--"', 'trimAll "x"', 'printf "key=%s;"', 'printf "%x"', 'wrapWith 8 "/"', 'cat "word"'),
    *('splitList "" | reverse | join ""', 'splitList " " | sortAlpha | toYaml', 'splitList "," | toJson'),
    *('dict "p" | toYaml', 'regexFind "[^ ]+$"', 'list "one" | toPrettyJson'),
]
LOOKED_UP = '((lookup "v1" "Secret" .Release.Namespace "outside").data.t | b64dec)'

pytestmark = pytest.mark.usefixtures("tools")


def random_secret(dice):
    words = ("".join(dice.choices("aghkmqrvwxzGHKMQRVWXZ2479", k=dice.randint(6, 12))) for _ in range(9))
    return "".join(word + dice.choice(" ,&'@/-") for word in words)


def parts_of(value):
    """The runs of characters by which a value would be recognised. Short ones in hexadecimal occur in any digest."""
    runs = re.findall("[A-Za-z0-9]+", " ".join(value.values()))
    parts = {run[start : start + size] for run in runs for size in (6, 12) for start in range(len(run) - size + 1)}
    return {part for part in parts if not re.fullmatch("[0-9a-f]{6}", part)}


@contextmanager
def as_an_older_version(monkeypatch):
    """Stores revisions that do not say what was derived, and whose fingerprint this version would not match."""
    content, older = build._content, partial(msgspec.structs.replace, derived=None, fingerprint=None)
    with monkeypatch.context() as patch:
        patch.setattr(build, "_content", lambda inputs: older(content(inputs)))
        yield


def as_text(*results):
    bodies = [node.definition.body for r in results if r.graph for node in r.graph.nodes.values() if node.definition]
    return repr([bodies, [(result, result.objects) for result in results]])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("source", [".Values.t", LOOKED_UP], ids=["sops", "lookup"])
async def test_no_output_shows_a_part_of_what_random_templates_derive(release, encrypt, tmp_path, source, seed):
    dice, options = random.Random(f"{source}{seed}"), release.options()
    pipelines = (" | ".join(["$t", *dice.choices(FUNCTIONS, k=dice.randint(1, 4))]) for _ in range(40))
    lines = [f"k{number}: {{{{ {pipeline} | quote }}}}" for number, pipeline in enumerate(pipelines)]
    given = f"{{{{ $t := {source} }}}}\n"
    template = given + "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n  " + "\n  ".join(lines)
    write_chart(app := tmp_path / "app", template, files={"templates/NOTES.txt": given + "\n".join(lines)})
    sources, results, parts = Sources([app], values=[tmp_path / "values.yaml"]), [], []
    for text in random_secret(dice), random_secret(dice):
        await release.outsider_applies(secret("outside", t=text))
        (tmp_path / "values.yaml").write_text("{}" if source == LOOKED_UP else encrypt(json.dumps({"t": text})))
        results.append(await moorage.aio.plan(release.name, sources, **options))
        results.append(succeeded(await moorage.aio.apply(release.name, sources, **options)))
        parts.append(parts_of((await release.live(config_map("a")))["data"]))
    await release.outsider_deletes(secret("outside"))
    results.append(await release.plan(config_map("a", k0="plain")))
    results.append(await release.rollback(1, dry_run=True))
    results.append(await moorage.aio.diff(release.name, 1, 2, **options))
    await release.outsider_patches(config_map("a"), {"data": {"k1": None}})
    results.append(await release.status())
    stored = [list(await moorage.aio.show(release.name, number, **options)) for number in (1, 2)]

    shown = as_text(*results) + repr([stored, release.events, await release.history()])
    shown += "".join(html.page(each) + document.to_json(document.result_document(each)) for each in results)
    shown += "".join(markdown.plan_markdown(each, full=True) for each in results if each.command == "plan")
    assert len(derived := parts[0] ^ parts[1]) > 500 and results[1].chart_notes and results[-2].changed
    assert not {part for part in derived if part in shown}


async def test_a_revision_that_knows_nothing_derived_goes_by_the_same_fields_of_later_ones(
    release, encrypt, tmp_path, monkeypatch
):
    text = "level: {{ .Values.level }}\nkey: {{ b32enc .Values.t }}\nport: 80"
    write_chart(app := tmp_path / "app", config_map("a", file=text))
    options = release.options()

    def sources(token, level):
        (tmp_path / "values.yaml").write_text(encrypt(f"t: {token}"))
        return Sources([app], values=[tmp_path / "values.yaml"], set=f"level={level}")

    with as_an_older_version(monkeypatch):
        succeeded(await moorage.aio.apply(release.name, sources("first-token", "info"), **options))
    assert base64.b32encode(b"first-token").decode() in (await release.live(config_map("a")))["data"]["file"]
    planned = await moorage.aio.plan(release.name, rotated := sources("the-second-token", "debug"), **options)
    succeeded(await moorage.aio.apply(release.name, rotated, **options))
    old, new = (f"level: {level}\nkey: (hidden)\nport: 80" for level in ("info", "debug"))
    for result in planned, await moorage.aio.diff(release.name, 1, 2, **options):
        assert [(each.before, each.after) for each in result.objects[0].changes] == [(old, new)]
    [back] = (await release.rollback(1, dry_run=True)).objects[0].changes
    [stored] = await moorage.aio.show(release.name, 1, **options)
    assert back.after == stored["data"]["file"] == old


async def test_an_unchanged_apply_tells_an_older_revision_what_was_derived(release, tmp_path, monkeypatch):
    await release.outsider_applies(secret("outside", t="from-elsewhere"))
    sources = Sources([write_chart(tmp_path / "app", config_map("a", key=f"{{{{ upper {LOOKED_UP} }}}}"))])
    with as_an_older_version(monkeypatch):
        succeeded(await moorage.aio.apply(release.name, sources, **release.options()))
    assert (await moorage.aio.apply(release.name, sources, **release.options())).revision == 1
    assert [each["data"] for each in await moorage.aio.show(release.name, **release.options())] == [{"key": "(hidden)"}]


async def test_a_second_apply_of_derived_and_random_values_writes_nothing(release, encrypt, tmp_path):
    write_chart(app := tmp_path / "app", config_map("a", key="{{ upper .Values.t }}", dice="{{ randAlpha 12 }}"))
    (tmp_path / "values.yaml").write_text(encrypt("t: first-token"))
    (folder := tmp_path / "more").mkdir()
    (folder / "kustomization.yaml").write_text("configMapGenerator: [{name: b}]")  # this leaves no fingerprint
    sources = Sources([app, folder], values=[tmp_path / "values.yaml"])
    succeeded(await moorage.aio.apply(release.name, sources, **release.options()))
    before = len(release.writes())
    succeeded(await moorage.aio.apply(release.name, sources, **release.options()))
    assert len(release.writes()) == before


async def test_what_a_chart_makes_of_a_generated_password_is_hidden(release, tmp_path):
    objects = (
        secret("login", password="{{ $p }}"),
        config_map("a", loud="{{ upper $p }}", coded="{{ b32enc $p }}", port="80"),
    )
    template = "{{ $p := randAlphaNum 16 }}\n" + "\n---\n".join(map(json.dumps, objects))
    sources = Sources([write_chart(tmp_path / "app", template)])
    succeeded(await moorage.aio.apply(release.name, sources, **release.options()))
    shown = {each["kind"]: each for each in await moorage.aio.show(release.name, **release.options())}
    assert shown["ConfigMap"]["data"] == {"loud": "(hidden)", "coded": "(hidden)", "port": "80"}


async def test_a_salted_hash_of_a_secret_input_is_hidden(release, encrypt, tmp_path):
    hashes = {"users": "{{ htpasswd `ann` .Values.t }}", "sealed": "{{ encryptAES `key` .Values.t }}"}
    write_chart(app := tmp_path / "app", config_map("a", **hashes))
    (tmp_path / "values.yaml").write_text(encrypt("t: first-token"))
    sources = Sources([app], values=[tmp_path / "values.yaml"])
    result = succeeded(await moorage.aio.apply(release.name, sources, **release.options()))
    shown = as_text(result) + repr(list(await moorage.aio.show(release.name, **release.options())))
    parts = parts_of((await release.live(config_map("a")))["data"])
    assert parts and not {part for part in parts if part in shown}


async def test_a_secret_that_an_older_revision_looked_up_is_hidden_before_any_apply(release, tmp_path, monkeypatch):
    write_chart(
        app := tmp_path / "app",
        f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: a}}\ndata:\n  k: u={{{{ {LOOKED_UP} }}}}",
    )
    await release.outsider_applies(secret("outside", t="Kx9vLm2Qz7w"))
    content = build._content
    with monkeypatch.context() as patch:
        patch.setattr(
            build, "_content", lambda inputs: msgspec.structs.replace(content(inputs), derived=None, decrypted=())
        )
        succeeded(await moorage.aio.apply(release.name, Sources([app]), **release.options()))
    [shown] = await moorage.aio.show(release.name, **release.options())
    assert shown["data"] == {"k": "u=(hidden)"}
