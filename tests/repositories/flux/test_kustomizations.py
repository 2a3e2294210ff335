"""What a Kustomization does that `flux build` cannot show: its inputs, its keys and its settings."""

import base64
import json

import pytest
import yaml

import moorage
from tests.builders import config_map, secret, thing, workload
from tests.repositories.flux.objects import (
    SYSTEM,
    as_text,
    controller,
    errors,
    kustomization,
    login,
    read,
    ref,
    rendered,
    settings,
)

SOPS = {"decryption": {"provider": "sops"}}
ONLY_DATA = "--encrypted-regex=^(data|stringData)$"


def app(*objects, **spec):
    return {"cluster/app.yaml": kustomization("app", targetNamespace="shop", **spec), "app/a.yaml": list(objects)}


def taking(*sources, **more):
    return {"postBuild": {"substituteFrom": list(sources), **more}}


def test_variables_come_from_their_sources_in_order_and_then_from_the_spec(write):
    sources = ref("ConfigMap", "first"), ref("Secret", "second"), ref("ConfigMap", "absent", optional=True)
    write(app(config_map("a", all="${A} ${B} ${C}"), **taking(*sources, substitute={"C": "spec"})))
    write({"cluster/vars.yaml": [settings("first", A="o\nne\n", B="one", C="one"), login("second", B="secret-two")]})
    assert rendered("app")["a"]["data"] == {"all": "one secret-two spec"}
    assert moorage.render(read().select("app")).decrypted == {"secret-two"}


def test_an_input_of_a_later_release_wins_over_a_given_one_and_fills_an_optional_one(write):
    write(app(config_map("a", x="${X:=none}"), **taking(ref("ConfigMap", "vars", optional=True))))
    assert "without the optional ConfigMap flux-system/vars" in moorage.render(read()).warnings[0]
    write({"given.yaml": settings("vars", X="given")})
    assert rendered("app", given=["given.yaml"])["a"]["data"] == {"x": "given"}
    write({"cluster/one.yaml": kustomization("one"), "one/two.yaml": kustomization("two")})
    write({"two/vars.yaml": settings("vars", X="own")})
    assert rendered("app", given=["given.yaml"])["a"]["data"] == {"x": "own"}


def test_an_input_comes_from_the_cluster_if_the_command_has_one(write, sandbox, namespace):
    cluster = moorage.Cluster(sandbox.kubeconfig)
    moorage.apply("vars", moorage.Manifest([config_map("vars", X="live")]), cluster=cluster, namespace=namespace)
    source = {"sourceRef": ref("GitRepository", SYSTEM, namespace=SYSTEM)}
    write(app(config_map("a", x="${X}"), namespace=namespace, **source, **taking(ref("ConfigMap", "vars"))))
    assert "give it with --given" in errors()["app"]
    assert rendered("app", cluster=cluster, live=True)["a"]["data"] == {"x": "live"}


def test_an_undefined_variable_is_an_error_unless_the_controller_is_known_to_forgive_it(write):
    write(app(config_map("b"), config_map("a", x="<${DOMAN}>"), postBuild={"substitute": {"DOMAIN": "d"}}))
    assert "ConfigMap shop/a (app/a.yaml:7): the variable DOMAN has no value; did you mean DOMAIN?" in errors()["app"]
    write({"cluster/flux.yaml": controller("1.7.3")})
    assert rendered("app")["a"]["data"] == {"x": "<>"}
    assert "Flux leaves it empty" in moorage.render(read()).warnings[0]


@pytest.mark.parametrize(("version", "image"), [("1.9.4", "new/app:2"), ("1.9.3", "new/app:1")])
def test_an_image_merges_into_the_kustomizations_own_unless_the_controller_is_older(write, version, image):
    write(app(workload("web"), images=[{"name": "app", "newName": "new/app"}]))
    own = {"resources": ["a.yaml"], "images": [{"name": "app", "newTag": "2"}]}
    write({"app/kustomization.yaml": own, "cluster/flux.yaml": controller(version)})
    assert rendered("app")["web"]["spec"]["template"]["spec"]["containers"][0]["image"] == image


def test_common_metadata_is_not_substituted_and_reaches_no_template(write):
    common = {"labels": {"team": "a"}, "annotations": {"note": "${N}"}}
    write(app(workload("web"), commonMetadata=common, postBuild={"substitute": {"N": "1"}}))
    web = rendered("app")["web"]
    assert (web["metadata"]["labels"]["team"], web["metadata"]["annotations"]) == ("a", {"note": "${N}"})
    assert "team" not in json.dumps(web["spec"])


def test_an_object_of_an_unknown_kind_gets_no_namespace(write):
    write({"cluster/app.yaml": kustomization("app"), "app/a.yaml": thing("example.com/v1", "Zone", "eu")})
    assert "namespace" not in rendered("app")["eu"]["metadata"]


def test_settings_keep_their_meaning(write):
    rule = {"apiVersion": "example.com/v1", "kind": "Widget", "current": "status.done"}
    ignore = [{"paths": ["/spec/replicas"], "target": {"kind": "Deployment", "name": "w.*"}}]
    spec = {"prune": False, "force": True, "timeout": "3m", "healthCheckExprs": [rule], "ignore": ignore}
    more = {"suspend": True, "dependsOn": [{"name": SYSTEM}], "kubeConfig": {"secretRef": {"name": "edge"}}}
    write(app(workload("web"), workload("api"), **spec, **more))
    [release] = read(release="app").chosen("")
    assert (release.suspended, release.needs, release.destination, release.parent) == (True, (SYSTEM,), "edge", SYSTEM)
    assert release.options == {
        "prune": False,
        "allow_replace": True,
        "timeout": 180,
        "health_rules": (moorage.HealthRule("example.com/v1", "Widget", "status.done"),),
        "ignore_paths": ["Deployment/web:spec.replicas"],
    }


@pytest.mark.parametrize(
    ("files", "spec", "cause"),
    [
        ({}, {"path": "./apps"}, "its source has no folder ./apps; did you mean app?"),
        ({}, {"patchesJson6902": []}, "moorage does not implement the field spec.patchesJson6902"),
        ({}, {"sourceRef": ref("GitRepository", "other")}, "no readable part of the repository defines GitRepository"),
        ({}, {"components": ["../../out"]}, "components names ../../out, which is not inside the source"),
        ({}, {"components": ["a" * 5000], "ignoreMissingComponents": True}, "too long"),
        ({}, {"postBuild": {"substitute": {"a-b": "c"}}}, "'a-b' cannot name a variable"),
        ({}, {"ignore": [{"paths": ["/data"], "target": {"kind": "("}}]}, "is not a regular expression"),
        ({"app/values.yaml": "replicas: 2"}, {}, "values.yaml"),
        ({"app/kustomization.yaml": {"resources": ["none.yaml"]}}, {}, "resources names none.yaml"),
        ({"app/kustomization.yaml": {"configMapGenerator": [{"files": ["a=/etc/passwd"]}]}}, {}, "not inside"),
        ({"app/kustomization.yaml": {"resources": ["file:///srv/a/b"]}}, {}, "file:///srv/a/b"),
    ],
)
def test_a_part_that_cannot_be_read_is_named_with_its_cause(write, files, spec, cause):
    write({"cluster/app.yaml": [settings("a"), kustomization("app", **spec)], "app/a.yaml": config_map("a"), **files})
    write({"cluster/other.yaml": kustomization("other"), "other/a.yaml": settings("b")})
    [(name, error)] = errors().items()
    assert (name, error.split(": ")[:2]) == ("app", ["cluster/app.yaml:8", "Kustomization flux-system/app"])
    assert cause in error


@pytest.fixture
def encrypted(write, encrypt):
    """A Secret of variables, a ConfigMap that uses one, and Secrets that are generated from encrypted files."""

    def encrypted(password):
        generated = [{"name": "env", "envs": ["a.env"]}, {"name": "file", "files": ["key=key.bin"]}]
        write(
            {
                "cluster/vars.yaml": kustomization("vars", namePrefix="eu-", **SOPS),
                "vars/a.yaml": encrypt(as_text(login("vars", PASSWORD=password)), ONLY_DATA),
                **app(config_map("a", url="db://${PASSWORD}"), **taking(ref("Secret", "eu-vars"))),
                "cluster/made.yaml": kustomization("made", targetNamespace="shop", **SOPS),
                "made/kustomization.yaml": {
                    "secretGenerator": generated,
                    "generatorOptions": {"disableNameSuffixHash": True},
                },
                "made/a.env": encrypt("TOKEN=Token-value-1\n", form="dotenv"),
                "made/key.bin": encrypt("Binary-value-1", form="binary"),
            }
        )

    return encrypted


def test_with_a_key_objects_and_generators_files_are_decrypted(encrypted):
    encrypted("Hunter-two-1")
    project = read()
    assert rendered("app", project)["a"]["data"] == {"url": "db://Hunter-two-1"}
    made = rendered("made", project)
    assert base64.b64decode(made["env"]["data"]["TOKEN"]) == b"Token-value-1"
    assert base64.b64decode(made["file"]["data"]["key"]) == b"Binary-value-1"
    hidden = {each.name: each.sources.translated.decrypted for each in project.releases}
    assert hidden == {SYSTEM: set(), "vars": {"Hunter-two-1"}, "app": {"Hunter-two-1"}, "made": hidden["made"]}
    assert hidden["made"] == {"Token-value-1", "Binary-value-1"}


def test_without_a_key_releases_can_be_compared_and_linted_but_not_rendered(encrypted, monkeypatch, cli):
    def compared():
        project = read().without_keys()
        return [rendered(name, project) for name in ("vars", "app", "made")]

    monkeypatch.setenv("SOPS_AGE_KEY_FILE", "/nonexistent")
    encrypted("Hunter-two-1")
    assert errors().keys() == {"vars", "app", "made"}
    assert (before := compared()) == compared()
    checked = cli("lint --flux cluster")
    assert (checked.code, checked.out.count("[not-decrypted]")) == (0, 3)
    shown = cli("render --flux cluster")
    assert (shown.code, "encrypted-" in shown.out, "cannot decrypt vars/a.yaml" in shown.err) == (1, False, True)
    encrypted("Hunter-two-2")
    assert all(old != new for old, new in zip(before, compared(), strict=True))


def test_an_encrypted_secret_needs_decryption(write, encrypt):
    write(app() | {"app/a.yaml": encrypt(as_text(secret("s", a="b")), ONLY_DATA)})
    assert "is encrypted by SOPS, so it needs spec.decryption" in errors()["app"]


def test_a_key_service_that_a_file_names_is_not_called(write, encrypt, web):
    body = yaml.safe_load(encrypt(as_text(secret("s", a="b")), ONLY_DATA))
    vault = {"vault_address": web.url, "engine_path": "a", "key_name": "b", "created_at": "2024-01-01T00:00:00Z"}
    write(app(body | {"sops": body["sops"] | {"age": [], "hc_vault": [vault | {"enc": "c"}]}}, **SOPS))
    assert errors()["app"].endswith("cannot decrypt app/a.yaml, since no key for it is at hand")
    assert web.requests == []


def test_damaged_ciphertext_is_not_taken_for_a_missing_key(write, encrypt):
    body = yaml.safe_load(encrypt(as_text(secret("s", a="b")), ONLY_DATA))
    write(app(body | {"stringData": {"renamed": body["stringData"]["a"]}}, **SOPS))
    assert [each.name for each in read().without_keys().unreadable] == ["app"]


def test_an_error_after_substitution_shows_no_secret(write):
    write(app(config_map("a", x="${PASSWORD}"), **taking(ref("Secret", "vars"))))
    write({"cluster/vars.yaml": login("vars", PASSWORD="*Hunter-two-1")})
    assert "ConfigMap shop/a" in (error := errors()["app"])
    assert "Hunter" not in error
