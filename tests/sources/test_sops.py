"""Files that the real sops has encrypted."""

import io
import json
import shutil
from pathlib import Path

import pytest

import moorage
from moorage.manifest.derived import Masks
from moorage.manifest.patches import Patch
from moorage.sources.project.sources import GitSource
from moorage.transforms import with_images
from tests.builders import pod
from tests.sources.inputs import chart, config, data, manifest, places, refusal

SECRET = "apiVersion: v1\nkind: Secret\nmetadata: {name: login}\ntype: Opaque\nstringData: {password: open-sesame}\n"
DATA_ONLY = "--encrypted-regex=^(data|stringData)$"


def test_a_manifest_is_decrypted_wherever_it_comes_from(encrypt, tree, web, git, monkeypatch):
    text = encrypt(config("a", "a: open-sesame"), DATA_ONLY)
    as_json = encrypt(json.dumps(next(iter(manifest(tree({"a.yaml": text}) / "a.yaml")))), form="json")
    tree({"folder/a.yaml": text, "folder/.sops.yaml": "creation_rules: []", "a.json": as_json})
    tree({"a.enc": encrypt(config("a", "a: open-sesame"), form="binary"), "crlf.yaml": text.replace("\n", "\r\n")})
    web.pages["/a"] = text.encode()
    git.commit("shop", {"a.yaml": text})
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    for source in "folder", "a.json", "a.enc", "crlf.yaml", f"{web.url}/a", GitSource(f"{git.url}/shop"), "-":
        [only] = found = manifest(source)
        assert only == {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "a"},
            "data": {"a": "open-sesame"},
        }
        assert "open-sesame" in found.decrypted


def test_a_stream_may_join_encrypted_and_plain_files(encrypt, tree):
    several = encrypt(f"# about\n{config('a', 'a: first')}---\n# nothing\n---\n{config('b', 'b: second')}", DATA_ONLY)
    text = "---\n".join([several, config("c", "c: plain"), encrypt(SECRET, DATA_ONLY)])
    tree({"all.yaml": text})
    assert manifest("all.yaml").decrypted == {"first", "second", "open-sesame"}
    starts = [number for number, line in enumerate(text.splitlines(), 1) if line == "apiVersion: v1"]
    assert places("all.yaml") == [
        (name, f"all.yaml:{n}") for name, n in zip(["a", "b", "c", "login"], starts, strict=True)
    ]


def test_only_what_was_encrypted_and_is_telling_counts_as_decrypted(encrypt, tree, tools):
    values = "pin: 4711\nreplicas: 3\ndebug: true\nnone: ''\nhost_unencrypted: db\nusers:\n  # a comment\n  - ann\n"
    tree(
        chart("app", "all: {{ toJson .Values | quote }}") | {"values.yaml": encrypt(values), "s.yaml": encrypt(SECRET)}
    )
    assert manifest("s.yaml").decrypted == {"open-sesame"}
    [only] = found = manifest("app", values="values.yaml")
    assert found.decrypted == {"4711", "ann"}
    assert json.loads(only["data"]["all"]).keys() == {"pin", "replicas", "debug", "none", "host_unencrypted", "users"}


@pytest.mark.parametrize(
    ("form", "text", "hidden"),
    [("binary", "a: [\n", "a: [\n"), ("dotenv", "A=sesame\n", "sesame"), ("ini", "[a]\nb = sesame\n", "sesame")],
)
def test_set_file_takes_every_form(encrypt, tree, tools, form, text, hidden):
    tree(chart("app", "a: {{ quote .Values.a }}") | {"file": encrypt(text, form=form)})
    [only] = found = manifest("app", set_file="a=file")
    assert (only["data"], found.decrypted) == ({"a": text}, {hidden})


def test_a_sops_secret_stays_encrypted_and_needs_no_key(encrypt, tree, tools, monkeypatch):
    plain = (
        "apiVersion: isindir.github.com/v1alpha3\nkind: SopsSecret\nmetadata: {name: login}\n"
        "spec: {secretTemplates: [{name: login, stringData: {password: for-the-operator}}]}\n"
    )
    text = encrypt(plain, "--encrypted-suffix=Templates")
    tree({"a.yaml": text, "both.yaml": f"{text}---\n{encrypt(SECRET, DATA_ONLY)}", "whole.yaml": encrypt(plain)})
    tree(
        chart("app") | {"app/templates/map.yaml": text, "k/a.yaml": text, "k/kustomization.yaml": "resources: [a.yaml]"}
    )
    assert manifest("both.yaml").decrypted == {"open-sesame"}
    assert "for-the-operator" not in moorage.to_yaml(manifest("both.yaml"))
    assert "must reach the cluster encrypted" in refusal("whole.yaml")
    for name in "SOPS_AGE_KEY", "SOPS_AGE_KEY_FILE":
        monkeypatch.delenv(name, raising=False)
    for source in "a.yaml", "app", "k":
        [only] = manifest(source)
        assert only["spec"]["secretTemplates"][0]["stringData"]["password"].startswith("ENC[") and only["sops"]["mac"]
    assert moorage.lint("a.yaml") == ()


def test_a_patch_file_is_decrypted(encrypt, tree):
    tree({"a.yaml": config("a"), "patch.yaml": encrypt(config("a", "a: open-sesame"))})
    assert data("a.yaml", patches=Patch(Path("patch.yaml"))) == {"a": "open-sesame"}


@pytest.mark.parametrize(("new", "image"), [(":2", "example.com/sesame:2"), ("mirror.test/app", "mirror.test/app:1")])
def test_what_is_left_of_a_decrypted_image_is_hidden_too(encrypt, tree, new, image):
    tree({"a.yaml": encrypt(json.dumps(pod("a", image="example.com/sesame:1")), "--encrypted-regex=^image$")})
    images = {"example.com/sesame": new}
    for found in manifest("a.yaml", images=images), manifest("a.yaml").transform(with_images(images)):
        assert [each["spec"]["containers"][0]["image"] for each in found] == [image]
        assert Masks(found.derived).applied(image, "image") == "(hidden)"


def test_no_file_holds_plaintext_while_helm_runs(encrypt, tree, tools, monkeypatch):
    """A wrapper around Helm searches the folder for temporary files, and sees where its own output goes."""
    folder = tree(chart("app", "a: {{ .Values.a }}") | {"values.yaml": encrypt("a: open-sesame"), "tmp/.keep": ""})
    look = f"grep -rl open-sesame {folder}/tmp >>{folder}/seen; [ -f /dev/fd/1 ] && echo stdout >>{folder}/seen"
    tree({"bin/helm": f'#!/bin/sh\n{shutil.which("helm")} "$@" || exit\n{look}\ntrue\n'})
    (folder / "bin/helm").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder / "bin"), prepend=":")
    monkeypatch.setattr("tempfile.tempdir", str(folder / "tmp"))
    assert data("app", values="values.yaml") == {"a": "open-sesame"}
    assert (folder / "seen").read_text() == ""


def test_what_cannot_be_decrypted_stops_the_run(encrypt, tree, monkeypatch):
    text = encrypt(SECRET, DATA_ONLY)
    root = tree({"a.yaml": text, "edited.yaml": text.replace("login", "other"), "cut.yaml": text.partition("sops:")[0]})
    assert refusal("edited.yaml").startswith("cannot decrypt edited.yaml: sops failed:\n    MAC mismatch. File has ***")
    assert refusal("cut.yaml").startswith(
        "Secret login (cut.yaml:1) is still encrypted by SOPS; restore its sops block"
    )
    assert refusal("a.yaml", root=root) == "a.yaml is encrypted by SOPS, and a confined source has no key"
    monkeypatch.setenv("HOME", str(root))
    monkeypatch.delenv("SOPS_AGE_KEY_FILE")
    assert refusal("a.yaml").startswith("cannot decrypt a.yaml: sops failed")
    monkeypatch.setenv("PATH", str(root))
    assert refusal("a.yaml").startswith("a.yaml needs sops, which is not on PATH")


def test_a_renderer_may_not_pass_ciphertext_on(encrypt, tree, tools):
    secret, values = encrypt(SECRET, DATA_ONLY), encrypt("a: open-sesame")
    tree({"listed/kustomization.yaml": "resources: [a.yaml]", "listed/a.yaml": secret})
    tree({"made/kustomization.yaml": "secretGenerator: [{name: a, files: [a.yaml]}]", "made/a.yaml": values})
    tree(chart("template") | {"template/templates/a.yaml": secret})
    tree(chart("defaults", "a: 'db://ann:{{ .Values.a }}@db'") | {"defaults/values.yaml": values})
    for source in "listed", "made", "template", "defaults":
        assert "is still encrypted by SOPS; give the file as a source or as values" in refusal(source)


def test_a_written_manifest_may_carry_an_encrypted_file_for_its_program(encrypt, tree):
    tree({"a.yaml": config("a", f"file: {json.dumps(text := encrypt('a: b'))}")})
    assert data("a.yaml") == {"file": text}


def test_no_error_shows_a_decrypted_value(encrypt, tree, tools):
    tree({"values.yaml": encrypt("a: open sesame/77"), "a.yaml": config("a")})
    tree(chart("failing", "a: {{ fail (print `x` (urlquery .Values.a)) }}") | chart("broken", "a: [{{ .Values.a }}"))
    tree(chart("nameless") | {"nameless/templates/a.yaml": "{kind: A, metadata: {name: {{ .Values.a }} }}"})
    tree({"patch.yaml": encrypt(json.dumps([{"op": "remove", "path": "/open-sesame/a"}]), form="binary")})
    messages = [refusal(each, values="values.yaml") for each in ("failing", "broken", "nameless")]
    messages.append(refusal("a.yaml", patches=Patch(Path("patch.yaml"), {"name": "a"})))
    assert "sesame" not in str(messages)


def test_lint_reads_an_encrypted_file_and_never_rewrites_it(encrypt, tree):
    tree({"a.yaml": (text := encrypt(SECRET + "status: {a: b}\n", DATA_ONLY))})
    assert [(each.path, each.fixed) for each in moorage.fix("a.yaml")] == [("status", False)]
    assert Path("a.yaml").read_text() == text


def test_lint_and_render_quote_no_decrypted_value(encrypt, tree):
    marked = config("a") + "  labels: {a: open sesame}\n  annotations: {helm.sh/hook-weight: open sesame}\n"
    tree({"a.yaml": encrypt(marked.replace("name: a", "name: a\n  finalizers: [open sesame]"))})
    with pytest.raises(moorage.InputError) as raised:
        moorage.render(moorage.Sources("a.yaml"))
    assert (findings := moorage.lint("a.yaml"))
    assert "sesame" not in f"{raised.value} {findings}"
