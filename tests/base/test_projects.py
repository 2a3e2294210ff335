"""`diff --base` on moorage.yaml and on plain sources."""

import base64
import shutil
import subprocess
from pathlib import Path

import moorage
from moorage.sources.render.helm.renderer import Renderer
from tests.base.conftest import changed, errors, project
from tests.builders import config_map, crd, secret, thing, widget
from tests.sources.inputs import chart, config, helm

A, B, C = (config_map(name, v="1") for name in "abc")


def test_a_rename_that_keeps_the_release_name_is_no_change_and_either_side_may_be_selected(repo):
    def file(**keys):
        return {"releases": [{"sources": [f"{source}.yaml"], **each} for source, each in keys.items()]}

    old = file(a={"name": "one"}, b={"name": "two", "needs": ["one"], "labels": {"tier": "front"}})
    repo.commit({"a.yaml": A, "b.yaml": B, "moorage.yaml": old})
    new = file(a={"name": "first", "releaseName": "one"}, b={"name": "two", "needs": ["first"]})
    repo.write({"moorage.yaml": new})
    result = moorage.diff_base("main", release=moorage.Selection(labels="tier=front", with_needs=True))
    assert [(each.release, each.changed, each.notes) for each in result.releases] == [
        ("first", False, ()),
        ("two", False, ()),
    ]


def test_true_is_not_1_and_a_custom_resource_s_null_is_not_an_absent_key(repo):
    def objects(values, **empty):
        custom = widget("example.com", values=values)
        return [custom | {"metadata": custom["metadata"] | empty}, A | empty, crd("example.com")]

    old = {"on": True, "list": [{"off": 0}], "ratio": 1, "gone": None, "stays": None}
    new = {"on": 1, "list": [{"off": False}], "ratio": 1.0, "stays": None, "limits": {"cpu": None}}
    repo.commit({"a.yaml": objects(old), "moorage.yaml": project(one="a.yaml")})
    repo.write({"a.yaml": objects(new, finalizers=None)})
    [release] = moorage.diff_base("main").releases
    assert [repr((change.path, change.before, change.after)) for o in release.objects for change in o.changes] == [
        "('spec.values', {'gone': None}, None)",
        "('spec.values.on', True, 1)",
        "('spec.values.list[0].off', 0, False)",
        "('spec.values.limits', None, {'cpu': None})",
    ]


def test_releases_come_and_go_and_objects_move(repo):
    shared = thing("v1", "Namespace", "shared")
    releases = {"one": "one.yaml", "two": "two.yaml"}
    files = {"one.yaml": [A, B, shared], "two.yaml": [shared], "c.yaml": C, "old.yaml": config_map("old")}
    repo.commit(files | {"moorage.yaml": project(**releases, before="c.yaml", old="old.yaml")})
    repo.write({"one.yaml": A, "two.yaml": [config_map("b", v="2"), shared], "new.yaml": config_map("new")})
    repo.write({"moorage.yaml": project(**releases, after="c.yaml", new="new.yaml")})
    result = moorage.diff_base("main")
    assert changed(result) == {
        *("one: keep b", "one: keep shared", "two: update b"),
        *("before: keep c", "after: update c", "new: create new", "old: delete old"),
    }
    [two] = moorage.diff_base("main", release="two").releases
    [moved] = [each for each in two.objects if each.ref.name == "b"]
    assert (moved.notes, moved.changes) == (("moves from release one",), (moorage.Change("data.v", "1", "2"),))
    assert changed(moorage.diff_base("main", release="old")) == {"old: delete old"}


def test_a_project_that_one_side_lacks_is_new_or_deleted(repo):
    repo.commit({"a.yaml": A})
    repo.write({"moorage.yaml": project(web="a.yaml")})
    assert changed(moorage.diff_base("main")) == {"web: create a"}
    repo.commit({})
    repo.write({"moorage.yaml": None})
    assert changed(moorage.diff_base("main")) == {"web: delete a"}


def test_what_cannot_be_read_is_named_in_every_form_and_the_rest_is_shown(repo, cli):
    good = {"moorage.yaml": project(one="a.yaml", two="b.yaml"), "a.yaml": A, "b.yaml": B}
    repo.commit(good)
    repo.write({"a.yaml": "kind: [broken"})
    for form in "text", "json", "markdown":
        ran = cli(f"diff --base main --exit-code -o {form} --report ../page.html")
        assert ran.code == 1
        assert "a.yaml:" in ran.err
        assert "cannot be read" in ran.out
        for shown in ran.out, Path("../page.html").read_text().partition("<main>")[2].partition("<script")[0]:
            assert "no changes" not in shown.lower()
            assert "to delete" not in shown
    repo.write({"b.yaml": config_map("b", v="2")})
    assert changed(moorage.diff_base("main")) == {"two: update b"}
    commit = repo.commit({})
    repo.write(good)
    result = moorage.diff_base("main")
    assert changed(result) == {"two: update b"}
    assert errors(result)["one"].startswith(f"cannot be read at {commit[:12]}: a.yaml:")

    repo.commit(good)
    repo.write({"moorage.yaml": "releases: [{nmae: one}]"})
    result = moorage.diff_base("main")
    assert not changed(result)
    assert [
        error.startswith("cannot be read in the working tree: moorage.yaml:1") for error in errors(result).values()
    ] == [True] * 2


def test_every_environment_and_context_is_compared(repo, tools, monkeypatch):
    def file(*contexts):
        prod = {"contexts": list(contexts)}
        web = {"sources": ["app"], "values": ["../values/${env}.yaml"]}
        return project(web=web) | {"environments": {"dev": {}, "prod": prod}}

    values = {"values/dev.yaml": {"v": "1"}, "values/prod.yaml": {"v": "1"}}
    repo.commit(chart("deploy/app", "v: v{{ .Values.v }}") | values | {"deploy/moorage.yaml": file("eu", "us")})
    repo.write({"values/prod.yaml": {"v": "2"}, "deploy/moorage.yaml": file("eu", "asia")})
    monkeypatch.chdir("deploy")

    def actions(**narrowing):
        return {
            each.context: [o.action for o in each.objects] for each in moorage.diff_base("main", **narrowing).releases
        }

    assert actions() == {"dev": [], "prod/eu": ["update"], "prod/asia": ["create"], "prod/us": ["delete"]}
    assert actions(env="prod", context="asia") == {"asia": ["create"]}

    repo.commit({"deploy/moorage.yaml": project(web={"sources": ["app"], "values": ["../values/dev.yaml"]})})
    repo.write({"deploy/moorage.yaml": file("eu")})
    assert actions(env="prod") == {"eu": ["update"]}


def test_sources_and_a_file_with_one_release_give_the_forms_of_a_plan(repo, cli, tools):
    repo.commit(chart("app", "v: v{{ .Values.v }}{{ .Values.w }}") | {"values.yaml": {"v": "1"}})
    words = "diff shop -n store -f app --values values.yaml --set w=x --base main --exit-code"
    assert cli(words).code == 0
    repo.write({"values.yaml": {"v": "2"}, "new/a.yaml": A})
    ran = cli(f"{words} -f new -o json")
    assert (ran.code, ran.json["release"], ran.json["namespace"]) == (3, "shop", "store")
    assert sorted(each["action"] for each in ran.json["objects"]) == ["create", "update"]
    assert "v1x → v2x" in cli(words).out.replace('"', "")
    assert [each["name"] for each in cli(f"{words} -f new -t configmap/a -o json").json["objects"]] == ["a"]

    repo.commit({"moorage.yaml": {"name": "shop", "sources": ["new"]}})
    repo.write({"new/a.yaml": config_map("a", v="2")})
    assert "### Plan for `shop` in `default` against" in cli("diff --base main -o markdown").out
    shutil.rmtree("new")
    assert cli("diff --base main").code == cli("diff shop -f new --base main").code == 1


def test_a_changed_lock_changes_the_chart(repo, tools, web, own_logins, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def publish(version):
        repo.write(chart("../db", "v: v{{ .Chart.Version }}"))
        helm("package", "../db", f"--version={version}", "--destination=../served")
        helm("repo", "index", "../served")
        web.pages |= {f"/{path.name}": path.read_bytes() for path in Path("../served").iterdir()}
        moorage.lock(update=True)

    repo.write({"moorage.yaml": project(db={"sources": [{"chart": "sample", "repo": web.url, "version": "1.x"}]})})
    publish("1.0.0")
    repo.commit({})
    publish("1.1.0")
    [[outcome]] = [each.objects for each in moorage.diff_base("main").releases]
    assert outcome.changes == (moorage.Change("data.v", "v1.0.0", "v1.1.0"),)


GENERATING = [
    "{{- $ca := genCA `ca` 365 }}{{ $cert := genSignedCert .Values.host nil nil 365 $ca }}",
    "url: db://{{ .Values.user }}:{{ .Values.length | int | randAlphaNum }}@db",
    "cert: {{ print $cert.Cert $cert.Key (genPrivateKey `rsa`) | b64enc }}",
    "time: {{ now | date `2006-01-02 15:04:05.000` | quote }}",
    "sum: {{ print .Values.user uuidv4 (randInt 0 99999) (randBytes 70) (randNumeric 9) | sha256sum }}x",
    "hash: {{ print (htpasswd `a` `b`) (bcrypt `a`) (shuffle `abcdefgh`) (encryptAES `k` `v`) | quote }}",
    "given: {{ tpl .Values.given . }}",
]


def test_generated_values_are_no_change_and_hide_none(repo, tools):
    def fields(**values):
        repo.write({"moorage.yaml": project(web={"sources": ["app"], "values": [{"unused": 1} | values]})})
        [release] = moorage.diff_base("main").releases
        assert len(release.objects) == 2, release.error
        return {change.path for each in release.objects for change in each.changes}

    values = {"user": "ann", "length": 12, "host": "a", "given": "x{{ randAlpha 9 | lower }}"}
    named = {"app/templates/named.yaml": config("job-{{ randAlpha 5 | lower }}", "a: b"), "app/values.yaml": values}
    repo.commit(chart("app", *GENERATING) | named | {"moorage.yaml": project(web="app")})
    assert fields() == set()
    assert fields(user="bob") == {"data.url", "data.sum"}
    assert fields(length=13, host="b") == {"data.url", "data.cert"}


def test_a_chart_that_tanka_renders_generates_no_change_either(repo, tools):
    main = "std.native('helmTemplate')('web', './app', {calledFrom: std.thisFile})"
    repo.commit(chart("env/app", "v: x{{ randAlpha 9 }}") | {"env/main.jsonnet": main})
    [release] = moorage.diff_base("main", sources=moorage.Sources(["env"])).releases
    assert [each.action for each in release.objects] == ["unchanged"], release.error


def test_a_chart_is_rendered_only_if_a_change_can_reach_it(repo, tools, monkeypatch):
    rendered, render = [], Renderer.render
    monkeypatch.setattr(
        Renderer, "render", lambda self, facts, crds: rendered.append(facts.release) or render(self, facts, crds)
    )
    asking = chart("asking", 'has: x{{ .Capabilities.APIVersions.Has "example.com/v1" }}{{ .Values.v }}')
    bringing = chart("bringing", "a: b") | {"bringing/templates/crd.yaml": crd("example.com")}
    releases = {name: {"sources": [name], "namespace": name} for name in ("plain", "asking", "bringing")}
    repo.commit(chart("plain", "v: x{{ .Values.v }}") | asking | bringing | {"moorage.yaml": project(**releases)})

    def compare(name, **settings):
        rendered.clear()
        repo.write({"moorage.yaml": project(**releases | {name: releases[name] | settings})})
        found = moorage.diff_base("main").releases
        return set(rendered), [c.after for release in found for each in release.objects for c in each.changes]

    assert compare("plain") == (set(), [])
    assert compare("plain", set=["v=2"]) == ({"plain"}, ["x2"])
    assert compare("asking", set=["v=2"]) == ({"asking", "bringing"}, ["xtrue2"])
    assert compare("bringing", enabled=False) == ({"asking", "bringing"}, ["xfalse"])


def test_secrets_are_hidden_on_both_sides(repo, cli):
    def objects(word):
        return [secret("login", password=f"{word}-sesame"), config_map("url", url=f"db://ann:{word}-sesame@db")]

    repo.commit({"moorage.yaml": project(web="a.yaml"), "a.yaml": objects("before")})
    repo.write({"a.yaml": [*objects("after"), secret("new", password="new-sesame")]})
    for form in "text", "json", "markdown":
        ran = cli(f"diff --base main --full -o {form} --report ../page.html")
        shown = ran.out + ran.err + Path("../page.html").read_text()
        assert "login" in ran.out
        assert "sesame" not in shown
        assert base64.b64encode(b"before-sesame").decode() not in shown


def test_encrypted_values_are_compared_and_linted_without_a_key(repo, encrypt, tools, cli, monkeypatch):
    login = "apiVersion: v1\nkind: Secret\nmetadata: {name: login}\ndata: {user: YW5u, password: c2VzYW1l}\n"
    repo.write(chart("app", "mode: x{{ eq .Values.mode `fast` }}"))
    repo.write({"login.yaml": encrypt(login, "--encrypted-regex=^data$"), "whole.yaml": encrypt(config("w", "a: b"))})
    releases = project(login="login.yaml", whole="whole.yaml", app={"sources": ["app"], "values": ["values.yaml"]})
    repo.commit({"moorage.yaml": releases, "values.yaml": encrypt("mode: slow\nother: same\n")})
    for file, path, value in (
        ("login", '["data"]["password"]', "bmV3"),
        ("whole", '["data"]["a"]', "c"),
        ("values", '["mode"]', "fast"),
    ):
        subprocess.run(["sops", "set", f"{file}.yaml", path, f'"{value}"'], check=True)
    monkeypatch.delenv("SOPS_AGE_KEY_FILE")
    result = moorage.diff_base("main")
    assert changed(result) == {"login: update login", "whole: update whole.yaml", "app: update values.yaml"}
    paths = [change.path for release in result.releases for each in release.objects for change in each.changes]
    assert paths == ["data.password", "data.a", "mode"]
    assert "encrypted values differ in values.yaml: mode" in cli("diff --base main").out
    assert [(each.rule, each.severity) for each in moorage.lint(moorage.read_project())] == [
        ("not-decrypted", "warning")
    ] * 3

    repo.write({"whole.yaml": config("w", "a: b")})
    assert "SOPS hides the kinds or names in whole.yaml" in errors(moorage.diff_base("main"))["whole"]


def test_a_chart_changes_with_its_variables_its_optional_file_and_a_siblings_values(repo, tools):
    entries = [{"configMapRef": {"name": "base"}}, {"secretRef": {"name": "live"}, "targetPath": "password"}]
    values = ["values.yaml", {"path": "more.yaml", "optional": True}]
    web = {"sources": ["chart"], "substitute": True, "values": values, "valuesFrom": entries}
    files = {"moorage.yaml": project(web=web, base="base.yaml") | {"vars": {"x": 1}}, "values.yaml": "a: ${x}"}
    files |= {"base.yaml": config_map("base", **{"values.yaml": "b: 1"})}
    repo.commit(files | chart("chart", "all: {{ toJson .Values | quote }}"))
    assert not changed(result := moorage.diff_base("main")) and not errors(result)
    for change in (
        {"moorage.yaml": files["moorage.yaml"] | {"vars": {"x": 2}}},
        {"base.yaml": config_map("base", **{"values.yaml": "b: 2"})},
        {"more.yaml": "c: 1"},
    ):
        repo.write(files | change)
        assert "web: update settings" in changed(moorage.diff_base("main"))
