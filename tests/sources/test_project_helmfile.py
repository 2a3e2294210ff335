import json
import os
from functools import reduce
from pathlib import Path
from random import Random

import pytest
import yaml

from moorage import InputError, read_project
from moorage.sources.helmfile.project import import_helmfile
from moorage.sources.project.sources import ChartSource, GitSource, OptionalFile

DIGEST = "sha256:" + "0a" * 32
FILES = {"app/Chart.yaml": "", "raw/a.yaml": "", "v/1.yaml": "", "v/2.yaml": "", "s.yaml": "", "t.yaml.gotmpl": ""}


def built(*releases, source="/elsewhere/helmfile.yaml", **top):
    """A document as `helmfile build` prints it."""
    releases = [{"name": "a", "chart": "./app"} | each for each in releases]
    return f"---\n#  Source: {source}\n\n{json.dumps({'filepath': 'helmfile.yaml', 'releases': releases, **top})}\n"


@pytest.fixture
def imported(tree):
    def imported(text, env=None):
        tree(FILES | {"built.yaml": text})
        result = import_helmfile("built.yaml")
        Path("moorage.yaml").unlink(missing_ok=True)
        result.save()
        return read_project(env=env).releases, "\n".join(result.notes)

    return imported


def test_charts_come_from_where_they_did(imported):
    repositories = [
        {"name": "web", "url": "https://me:hunter2@charts.example.com/", "password": "hunter2", "caFile": "ca.pem"},
        {"name": "reg", "url": "registry.example.com/charts", "oci": True, "plainHttp": True},
    ]
    charts = ["web/app", "reg/app", "git::https://example.com/a.git@charts/app?ref=v2", "app", "./raw", "other/app"]
    given = [{"name": f"r{index}", "chart": chart, "version": "1.10"} for index, chart in enumerate(charts)]
    releases, notes = imported(built(*given, repositories=repositories))
    assert [each.sources.paths[0] for each in releases] == [
        ChartSource("app", repo="https://charts.example.com", version="1.10", ca_file=Path("ca.pem")),
        ChartSource("oci://registry.example.com/charts/app", version="1.10", plain_http=True),
        GitSource("https://example.com/a.git", ref="v2", path="charts/app"),
        ChartSource(Path("app")),
        Path("raw"),
        ChartSource("other/app", version="1.10"),
    ]
    assert "repository web: password is left out; log in with" in notes
    assert "release r5: no repository of the helmfile has the chart other/app" in notes
    assert "hunter2" not in notes + Path("moorage.yaml").read_text()


def test_values_keep_their_order_and_meaning(imported):
    inline = {"sh": "${HOME} $${x}", "n": "1e3", "y": "no", "gone": None, "text": "a\n\n b\n\n", "script": "a\nb\n"}
    assignments = [{"name": "a.b", "value": "1,2"}, {"name": "c", "values": ["d", "3"]}, {"name": "f", "file": "f.txt"}]
    given = {"values": ["v/*.yaml", "absent.yaml", inline], "secrets": ["s.yaml"], "missingFileHandler": "Warn"}
    (release,), _ = imported(built(given | {"set": assignments, "setString": [{"name": "s", "value": "4"}]}))
    sources = release.sources
    assert sources.values == (
        Path("v/1.yaml"),
        Path("v/2.yaml"),
        OptionalFile(Path("absent.yaml")),
        inline,
        OptionalFile(Path("s.yaml")),
    )
    assert (sources.set, sources.set_file, sources.set_string) == ((r"a.b=1\,2", "c={d,3}"), ("f=f.txt",), ("s=4",))


def test_options_are_helmfile_s_own_unless_set(imported):
    (plain,), notes = imported(built({}))
    assert (plain.options, notes) == ({"create_namespace": True, "wait": False}, "")
    other = {"name": "b", "atomic": False, "timeout": 20, "createNamespace": False}
    (a, b), _ = imported(
        built({}, other, helmDefaults={"atomic": True, "wait": False, "timeout": 300, "historyMax": 0})
    )
    assert a.options == {"create_namespace": True, "timeout": 300, "on_failure": "rollback", "keep_revisions": 100}
    assert b.options == a.options | {"create_namespace": False, "timeout": 20, "on_failure": "continue", "wait": False}


def test_conditions_and_needs(imported):
    given = [
        {"needs": ["data/db", "b", "absent"], "condition": "a.enabled"},
        {"name": "b", "condition": "b.enabled"},
        {"name": "c", "installed": False},
        {"name": "db", "namespace": "data"},
    ]
    releases, notes = imported(built(*given, renderedvalues={"a": {"enabled": True}, "b": {"enabled": False}}))
    assert ([each.enabled for each in releases], releases[0].needs) == ([True, False, False, True], ("db",))
    assert "release a: needs absent is left out" in notes


def test_patches(imported, tree):
    merge = {"kind": "Service", "metadata": {"name": "a"}}
    operations = {"target": {"kind": "Service"}, "patch": [{"op": "remove", "path": "/spec"}]}
    tree({"p.yaml": json.dumps(operations)})
    (release,), _ = imported(built({"strategicMergePatches": [merge, "s.yaml"], "jsonPatches": [operations, "p.yaml"]}))
    found = [{"target": each.target, "patch": each.patch} for each in release.sources.patches]
    assert found == [operations, operations, {"target": {}, "patch": merge}, {"target": {}, "patch": Path("s.yaml")}]


@pytest.mark.parametrize("is_here", [True, False])
def test_paths_start_at_each_helmfile_and_a_name_may_be_in_two_namespaces(imported, tmp_path, is_here):
    root = tmp_path if is_here else Path("/elsewhere")
    inner = built({"chart": "../app", "namespace": "one"}, source=root / "sub/helmfile.yaml")
    releases, _ = imported(inner + built({"namespace": "two"}, source=root / "helmfile.yaml"))
    assert [(each.name, each.release_name) for each in releases if each.enabled] == [("a-one", "a"), ("a-two", "a")]
    assert {each.sources.paths for each in releases} == {(ChartSource(Path("app")),)}


def test_each_context_becomes_an_environment(imported):
    given = [{"namespace": "one"}, {"namespace": "two", "kubeContext": "us", "needs": ["eu/x/b"]}, {"name": "b"}]
    text = built(*given, helmDefaults={"kubeContext": "eu"})
    for env, expected in ("eu", [("a", "one"), ("b", None)]), ("us", [("a", "two")]):
        releases, notes = imported(text, env)
        assert [(each.name, each.namespace) for each in releases if each.enabled and each.context == env] == expected
    assert "needs eu/x/b is left out: it is on another cluster" in notes


def test_what_is_not_carried_over_is_listed_without_its_values(imported):
    values = {"db": {"password": "hunter2", "existingSecret": "a"}, "env": [{"name": "TOKEN", "value": "hunter2"}]}
    given = {
        "values": ["t.yaml.gotmpl", values, {"a": "ref+vault://hunter2"}],
        "secrets": [{"a": "hunter2"}, {"a": "ENC[a]", "sops": {"mac": "ENC[b]"}}],
        "hooks": [{"command": "hunter2"}],
    }
    environments = {"prod": {"kubeContext": "live"}}
    _, notes = imported(built(given, helmDefaults={"args": ["hunter2"], "force": False}, environments=environments))
    expected = [
        "helmDefaults: args is left out",
        "environments (prod): only the one that was built",
        "environment prod: kubeContext is left out",
        "what may be secret is in moorage.secrets/, which git ignores",
        "release a: values: the template t.yaml.gotmpl is left out",
        "release a: values[2].a is a ref+ value, and is left out",
        "release a: secrets[1] is encrypted, and is left out",
        "release a: hooks is left out",
    ]
    assert [note[: len(start)] for note, start in zip(notes.splitlines(), expected, strict=True)] == expected
    assert "hunter2" not in notes + Path("moorage.yaml").read_text()


@pytest.mark.parametrize(
    ("given", "chart", "version"),
    [
        ({"chart": "reg/a", "version": f"1.0.0@{DIGEST}"}, f"oci://example.com/a@{DIGEST}", "1.0.0"),
        ({"chart": "oci://example.com:5000/a", "version": f"@{DIGEST}"}, f"oci://example.com:5000/a@{DIGEST}", None),
        ({"chart": f"oci://example.com/a:1.0.0@{DIGEST}"}, f"oci://example.com/a@{DIGEST}", "1.0.0"),
        ({"chart": "oci://example.com/a:1.0.0", "version": "2.0.0"}, "oci://example.com/a", "2.0.0"),
    ],
)
def test_a_digest_in_the_version_pins_the_chart(imported, given, chart, version):
    (release,), notes = imported(built(given, repositories=[{"name": "reg", "url": "example.com", "oci": True}]))
    assert (release.sources.paths, notes) == ((ChartSource(chart, version=version),), "")


def test_the_keys_of_helmfile_1_7(imported):
    given = [{"condition": "true"}, {"name": "b", "condition": "False", "rollbackOnFailure": False, "description": "b"}]
    (a, b), notes = imported(built(*given, helmDefaults={"rollbackOnFailure": True, "atomic": False}))
    assert (a.enabled, b.enabled, notes) == (True, False, "")
    assert [each.options.get("on_failure", "continue") for each in (a, b)] == ["rollback", "continue"]


def test_helmfile_s_overrides_and_the_only_environment_s_context_count(imported):
    environments = {"default": {"kubeContext": "live"}}
    text = built({"chart": "other"}, chart="./app", environments=environments, helmDefaults={"kubeContext": "test"})
    (release,), _ = imported(text, "live")
    assert (release.context, release.sources.paths) == ("live", (ChartSource(Path("app")),))


def test_the_files_of_a_folder_go_by_name_however_they_were_printed(imported):
    def part(name, *releases):
        path = f"/elsewhere/helmfile.d/{name}.yaml"
        return built(*({"chart": "../app"} | each for each in releases), source=f"/elsewhere{path}", filepath=path)

    last = part("20", {"name": "d"}, {"name": "e", "needs": ["d"]})
    first = part("00", {"name": "a", "needs": ["e"]}, {"name": "b", "needs": ["a"]})
    releases, notes = imported(last + first + part("10", {"name": "c", "installed": False}))
    assert {each.name: each.needs for each in releases} == {"a": (), "b": ("a",), "c": ("b",), "d": ("b",), "e": ("d",)}
    assert {each.sources.paths for each in releases} == {(ChartSource(Path("app")),)}
    assert "release a: needs e is left out: it is in a later helmfile" in notes


def test_a_helmfile_that_is_named_twice_has_two_places(imported):
    inner = [built({"name": name}, source="/elsewhere/x.yaml") for name in "ac"]
    between = built({"name": "b"}, source="/elsewhere/dir/y.yaml")
    outer = built(helmfiles=[{"path": each} for each in ("x.yaml", "dir", "x.yaml")])
    releases, _ = imported(inner[0] + between + inner[1] + outer)
    assert [(each.name, each.needs) for each in releases] == [("a", ()), ("b", ("a",)), ("c", ("b",))]


def test_a_patch_file_that_kustomize_reads_otherwise_has_a_note(imported, tree):
    tree({"p.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: {a: on}\n"})
    _, notes = imported(built({"strategicMergePatches": ["p.yaml"]}))
    assert "p.yaml has a bare yes, no, on or off" in notes


def test_what_helmfile_did_to_a_folder_of_manifests_has_a_note(imported, tree):
    tree({"raw/b.yaml": "a: {{ .Release.Name }}", "k/kustomization.yaml": ""})
    _, notes = imported(built({"chart": "./raw"}, {"name": "b", "chart": "./k", "namespace": "shop"}))
    assert "release a: helmfile rendered the files of raw as templates" in notes
    assert "release b: helmfile set the namespace of every object in k" in notes


@pytest.mark.parametrize("is_here", [True, False])
def test_what_the_environment_decrypted_is_secret_under_any_key(imported, tree, is_here):
    if is_here:
        tree({"env.yaml": "db:\n  user: ENC[AES256_GCM,data:a]\n  host: plain\n"})
    values = {"login": "as hunter2", "encoded": "aHVudGVyMg==", "host": "plain", "colour": "blue"}
    top = {"environments": {"default": {"secrets": ["env.yaml"]}}}
    (release,), _ = imported(
        built({"values": [values]}, **top, renderedvalues={"db": {"user": "hunter2", "host": "plain"}})
    )
    public, secret = release.sources.values
    assert list(public) == (["colour", "host"] if is_here else ["colour"])
    assert public | yaml.safe_load(secret.read_text()) == values


@pytest.mark.parametrize(
    ("values", "is_secret"),
    [
        ({"auth": {"rootPassword": 1234}}, True),
        ({"secrets": {"anything": "a"}}, True),
        ({"AWS_SECRET_ACCESS_KEY": "a"}, True),
        ({"args": ["--token=a"]}, True),
        ({"command": "manage createsuperuser --password a"}, True),
        ({"a": "-----BEGIN RSA PRIVATE KEY-----"}, True),
        ({"a": "Zx81kQpL02mNvB7yTr5eWq93"}, True),
        ({"tls": [{"secretName": "a"}], "imagePullSecrets": [{"name": "a"}], "existingSecret": "a"}, False),
        ({"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "a", "key": "b"}}}]}, False),
        ({"tag": "0a" * 20, "topologyKey": "zone", "automountServiceAccountToken": False, "password": ""}, False),
    ],
)
def test_what_looks_like_a_credential_is_secret(imported, values, is_secret):
    (release,), _ = imported(built({"values": [values]}))
    assert release.sources.values == (Path("moorage.secrets/a.yaml") if is_secret else values,)


def test_nothing_is_written_if_the_secrets_folder_exists(tree):
    tree(FILES | {"built.yaml": built({"values": [{"password": "a"}]}), "prod.secrets/a.yaml": "mine"})
    with pytest.raises(InputError, match=r"prod\.secrets exists already"):
        import_helmfile("built.yaml", name="prod.yaml").save()
    assert (Path("prod.yaml").exists(), Path("prod.secrets/a.yaml").read_text()) == (False, "mine")


def test_a_note_that_many_releases_share_is_said_once(imported):
    _, notes = imported(built({"force": True}, {"name": "b", "force": True}))
    assert notes == "releases a, b: force is left out; see allowReplace"


@pytest.mark.parametrize(
    "text", ["", "- a", "releases: [{name: '{{ .a }}', chart: a}]", "a: {{ b }}", "bases: [a]", built({"needs": "a"})]
)
def test_anything_else_is_refused(imported, text):
    with pytest.raises(InputError, match=r"^built\.yaml.*give what `helmfile build` prints"):
        imported(text)


def as_helm_merges(entries):
    def over(below, above):
        if not (isinstance(below, dict) and isinstance(above, dict)):
            return above
        return below | {key: over(below.get(key), value) for key, value in above.items()}

    paths = (entry.path if isinstance(entry, OptionalFile) else entry for entry in entries)
    contents = (each if isinstance(each, dict) else yaml.safe_load(Path(each).read_text()) for each in paths)
    return json.dumps(reduce(over, contents, {}), sort_keys=True)


@pytest.mark.parametrize("seed", range(40 if "MOORAGE_SOAK_ROUNDS" in os.environ else 8))
def test_one_project_gives_each_environment_what_its_own_import_does(tree, seed):
    def values(env, depth=2):
        """Environments start from the same seed, so they mostly agree."""
        chosen = own if shared.random() < 0.2 else shared
        if depth and chosen.random() < 0.8:
            return {key: values(env, depth - 1) for key in chosen.sample(["a", "b", "c", "token"], chosen.randrange(4))}
        return chosen.choice([1, True, 1.0, None, [env], "$" + env, "${env}", f"at.{env}.org", f"x{env}", "same"])

    def release(env, name):
        entries = [{"k": values(env)} for _ in range(3)] + ["v/1.yaml", f"v/{env}.yaml"]
        shared.shuffle(entries)
        return {
            "name": name,
            "chart": own.choice(["r/a", "r/a", "r/a", "r/b", "./app"]),
            "version": own.choice(["1.10", "1.10", "2.0.0", ""]),
            "namespace": shared.choice(["one", f"two-{env}"]) + name,
            "installed": own.random() < 0.9,
            "wait": own.random() < 0.8,
            "labels": {"a": "b", "c": own.choice(["d", env])},
            "values": [each for each in entries if own.random() < 0.9],
            "set": [{"name": key, "value": own.choice(["v", "v", env])} for key in "xy"],
        }

    def described(each):
        sources = each.sources
        about = each.release_name, each.namespace, each.labels, each.options.get("wait", True)
        return *about, sources.paths, sources.set, as_helm_merges(sources.values)

    own, envs = Random(seed), ["dev", "staging", "prod"]
    tree(FILES | {"v/1.yaml": "k: {a: {a: file}}"})
    for env in envs:
        releases = []
        for name in (each for each in "abc" if each == "a" or own.random() < 0.7):
            shared = Random(f"{seed}{name}")
            releases.append(release(env, name))
        top = {"repositories": [{"name": "r", "url": "https://example.com"}], "renderedvalues": {"d": f"{env}.org"}}
        tree({f"{env}.built": built(*releases, **top), f"v/{env}.yaml": f"k: {{b: {env}}}"})
    import_helmfile({env: f"{env}.built" for env in envs}).save()
    for env in envs:
        import_helmfile(f"{env}.built", name=f"{env}.yaml").save()
        together, alone = read_project(env=env).on(""), read_project(f"{env}.yaml").on("")
        assert sorted(map(described, together)) == sorted(map(described, alone))


def test_a_label_that_no_selector_can_spell_is_left_out(imported):
    [release], notes = imported(built({"labels": {"tier": "front", "owner": "Team Web"}}))
    assert release.labels == {"tier": "front"} and "release a: the label owner is left out" in notes


def test_what_all_releases_of_an_environment_share_is_its_default(tree):
    for env in "dev", "prod":
        releases = ({"name": name, "labels": {"stage": env}} for name in "ab")
        tree(FILES | {env: built(*releases, helmDefaults={"atomic": env == "prod", "createNamespace": False})})
    project = yaml.safe_load(import_helmfile({"dev": "dev", "prod": "prod"}).text)
    assert project["defaults"] == {"labels": {"stage": "${env}"}}
    assert project["environments"] == {
        "dev": {"defaults": {"wait": False}},
        "prod": {"defaults": {"onFailure": "rollback"}},
    }


def test_the_environment_that_is_left_without_a_context_is_named(tree):
    tree(FILES | {"prod": built({"kubeContext": "eu"}, {"name": "b"})})
    assert import_helmfile({"prod": "prod"}).notes[-1].endswith("to your current context: prod-default")
