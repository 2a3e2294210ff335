"""`diff --envs` and `promote`, which need no cluster."""

import io
import json
import shutil
import tarfile
from pathlib import Path

import pytest

import moorage
from moorage import InputError
from tests.base.conftest import changed, errors

pytestmark = pytest.mark.usefixtures("tools", "own_logins")

TEMPLATE = """
apiVersion: v1
kind: ConfigMap
metadata: {name: "{{ .Release.Name }}", namespace: "{{ .Release.Namespace }}"}
data: {version: "{{ .Chart.Version }}", size: "{{ .Values.size }}"}
---
apiVersion: v1
kind: Secret
metadata: {name: "{{ .Release.Name }}"}
stringData: {made: "{{ randAlphaNum 16 }}", given: "{{ .Values.password }}"}
{{ if eq .Chart.Version (toString .Values.breaks) }}{{ fail "it breaks" }}{{ end }}
"""


@pytest.fixture
def publish(web, tools, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    entries = []

    def publish(version):
        files = {"Chart.yaml": f"{{apiVersion: v2, name: app, version: {version}}}", "templates/a.yaml": TEMPLATE}
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
            for name, text in files.items():
                (info := tarfile.TarInfo(f"app/{name}")).size = len(text)
                archive.addfile(info, io.BytesIO(text.encode()))
        entries.append({"version": version, "urls": [f"{version}.tgz"]})
        index = json.dumps({"entries": {"app": entries}})
        web.pages |= {f"/{version}.tgz": packed.getvalue(), "/index.yaml": index.encode()}

    publish("1.0.0")
    return publish


def write(repo, web, staging=None, prod=None, **ranges):
    sources = {name: [{"chart": "app", "repo": web.url, "version": wanted}] for name, wanted in ranges.items()}
    file = {
        "defaults": {"namespace": "shop-${env}"},
        "releases": [{"name": name, "sources": own} for name, own in sources.items()],
        "environments": {"staging": staging or {}, "prod": prod or {}},
    }
    repo.write({"moorage.yaml": file})


def versions(env):
    objects = moorage.render(moorage.read_project(env=env))
    return {each["metadata"]["name"]: each["data"]["version"] for each in objects if each["kind"] == "ConfigMap"}


def thing(kind, name, namespace=None, **more):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **more}


def test_only_real_differences_between_environments_are_shown(repo, web, publish, cli):
    prod = {"releases": {"a": {"values": [{"size": 3, "password": "Hunter2-prod"}]}, "mail": {"enabled": False}}}
    write(repo, web, prod=prod, a="^1", mail="^1", **{"b-${env}": "^1"})
    found = moorage.diff_envs("prod", "staging")
    assert changed(found) == {"a: update a", "mail: create mail"}
    assert [change.path for each in found.releases[0].objects for change in each.changes] == ["data.given", "data.size"]
    assert "the release is only in staging" in found.releases[1].notes
    assert [each.action for each in found.releases[2].objects] == ["unchanged"] * 2
    ran = cli("diff --envs prod staging a --exit-code -o json")
    assert (ran.code, "Hunter2" in ran.out, json.loads(ran.out)["releases"][0]["base"]) == (3, False, "prod")


def test_objects_are_paired_across_namespaces_and_contexts(repo):
    for env, home in ("staging", "test"), ("prod", "live"):
        maps = [thing("ConfigMap", "a", each, data={"in": each.split("-")[0]}) for each in (f"one-{env}", f"two-{env}")]
        repo.write({f"{env}.yaml": [thing("Namespace", home), thing("ConfigMap", "b", f"{home}2"), *maps]})
    repo.write({"eu.yaml": thing("ConfigMap", "c"), "us.yaml": thing("ConfigMap", "c", data={"a": "b"})})
    environments = {
        "staging": {"contexts": ["eu"], "defaults": {"namespace": "test"}},
        "prod": {"contexts": ["eu", "us"], "defaults": {"namespace": "live"}},
    }
    releases = [{"name": "shop", "sources": ["${env}.yaml", "${context}.yaml"]}]
    repo.write({"moorage.yaml": {"releases": releases, "environments": environments}})
    found = moorage.diff_envs("prod", "staging")
    assert {each.context: each.changed for each in found.releases} == {
        "prod/eu → staging/eu": False,
        "prod/us → staging/eu": True,
    }
    assert changed(found) == {"shop: update c"}
    assert not moorage.diff_envs("prod", "staging", context="eu").changed
    with pytest.raises(InputError, match="has no context 'uk'"):
        moorage.diff_envs("prod", "staging", context="uk")


def test_a_promotion_copies_the_pins_of_the_selected_releases(repo, web, publish, cli):
    own = {"values": [{"password": "Hunter2-prod"}], "setJson": ['{"key": "Hunter2=="}'], "set": ["x=1,y.z=2"]}
    ranges = {"vars": {"wide": ">=1", "exact": "1.0.0"}, "releases": {"a": own}}
    staging = {"vars": {"wide": "^1", "exact": "^1"}, "releases": {"a": {"images": {"nginx": ":1.29"}}}}
    write(repo, web, staging, ranges, a="^1", b="^1", wide="${wide}", exact="${exact}")
    moorage.lock()
    publish("1.1.0")
    locked = moorage.lock(update=True, env="staging").path.read_text()
    publish("1.2.0")
    ran = cli("promote staging prod a --dry-run -o json")
    assert (json.loads(ran.out)["written"], Path("moorage.lock").read_text()) == (False, locked)
    found = moorage.promote("staging", "prod", release="a")
    [release] = found.releases
    assert (found.written, changed(found)) == (True, {"a: update a"})
    assert release.notes[1] == "these are not pins, and still differ from staging: values password, key, x, y.z"
    assert "images sets nginx to :1.29 in staging" in release.warnings[0]
    assert versions("prod") == {"a": "1.1.0", "b": "1.0.0", "wide": "1.0.0", "exact": "1.0.0"}
    found = moorage.promote("staging", "prod")
    assert found.releases[3].warnings[0].endswith("at 1.1.0, but prod asks for 1.0.0 and stays at 1.0.0")
    assert versions("prod") == {"a": "1.1.0", "b": "1.1.0", "wide": "1.1.0", "exact": "1.0.0"}
    assert "version: 1\n" in Path("moorage.lock").read_text()
    assert moorage.lock().changes == ()


def test_a_lock_that_cannot_be_rendered_is_not_written_but_one_that_mends_a_release_is(repo, web, publish):
    write(repo, web, prod={"defaults": {"values": [{"breaks": "1.1.0"}]}}, a="^1")
    moorage.lock()
    publish("1.1.0")
    locked = moorage.lock(update=True, env="staging").path.read_text()
    found = moorage.promote("staging", "prod")
    assert "cannot be read with staging's pins" in errors(found)["a"]
    assert (found.ok, found.written, Path("moorage.lock").read_text()) == (False, False, locked)
    write(repo, web, prod={"defaults": {"values": [{"breaks": "1.0.0"}]}}, a="^1")
    found = moorage.promote("staging", "prod")
    assert (found.written, [each.code for each in found.releases[0].warnings]) == (True, ["not-compared"])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("promote stagin prod", "did you mean staging?"),
        ("promote staging prod shpo", "did you mean shop?"),
        ("promote prod prod", "prod is given twice"),
        ("promote staging prod", "at ^1.0; run `moorage lock`"),
        ("diff --envs prod stagin", "did you mean staging?"),
        ("diff --envs prod staging shpo", "did you mean shop?"),
        ("diff --envs prod staging --base main", "takes no --base"),
    ],
)
def test_mistakes_are_refused(repo, web, publish, cli, words, message):
    write(repo, web, shop="^1")
    moorage.lock()
    write(repo, web, shop="^1.0")
    ran = cli(words)
    assert (ran.code, message in ran.err) == (2, True), ran.err


def test_the_repositories_of_two_environments_are_compared_and_promoted(repo, web, publish):
    for env in "staging", "prod":
        spec = {
            "source": {"repoURL": web.url, "chart": "app", "targetRevision": "^1"},
            "destination": {"server": "https://kubernetes.default.svc", "namespace": f"shop-{env}"},
        }
        application = thing("Application", f"shop-{env}", "argocd", spec=spec, apiVersion="argoproj.io/v1alpha1")
        repo.write({f"{env}/root.yaml": application})
    repo.commit({"moorage.yaml": {"argocd": "${env}/root.yaml", "environments": {"staging": {}, "prod": {}}}})
    moorage.lock()
    publish("1.1.0")
    moorage.lock(update=True, env="staging")
    [release] = moorage.diff_envs("prod", "staging").releases
    maps = [each for each in release.objects if each.ref.kind == "ConfigMap"]
    assert [(change.before, change.after) for each in maps for change in each.changes] == [("1.0.0", "1.1.0")]
    assert changed(moorage.promote("staging", "prod")) == {"shop-prod: update shop-prod"}
    assert versions("prod") == {"shop-prod": "1.1.0"}


def test_a_pin_that_cannot_be_fetched_any_more_is_promoted_over(repo, web, publish, tmp_path):
    write(repo, web, a="^1")
    moorage.lock()
    publish("1.1.0")
    del web.pages["/1.0.0.tgz"]
    shutil.rmtree(tmp_path / "cache")
    moorage.lock(update=True, env="staging")
    assert moorage.promote("staging", "prod").written and versions("prod") == {"a": "1.1.0"}


def test_values_from_an_encrypted_secret_are_left_out_of_a_comparison(repo, web, publish, encrypt):
    login = thing("Secret", "login", stringData={"values.yaml": "size: 3"})
    repo.write({"login.yaml": encrypt(moorage.to_yaml([login]), "--encrypted-regex=^stringData$")})
    own = {"sources": ["login.yaml"], "valuesFrom": [{"secretRef": {"name": "login"}}]}
    write(repo, web, {"releases": {"a": own}}, {"releases": {"a": own}}, a="^1")
    moorage.lock()
    publish("1.1.0")
    moorage.lock(update=True, env="staging")
    found = moorage.promote("staging", "prod")
    assert found.written and [each.code for each in found.releases[0].warnings] == ["values-unread"]
