import lzma

import pytest

import moorage
from moorage import InputError, Manifest
from moorage.kube.errors import ApiError
from moorage.manifest.definition import Ref
from moorage.manifest.lint import refuse_errors
from moorage.manifest.versions import removal
from tests.builders import SHARED_DATA, annotated, config_map, crd, inside, job, pod, service, thing, widget, workload


def refusal(*objects):
    try:
        refuse_errors(Manifest(objects).definitions)
    except InputError as error:
        return str(error)
    return None


def named(name, body):
    return body | {"metadata": body["metadata"] | {"name": name}}


def ports(*protocols):
    return [{"name": f"p{index}", "port": 53, "protocol": protocol} for index, protocol in enumerate(protocols)]


KINDS = [
    config_map("x"),
    service("x"),
    workload("x"),
    workload("x", "StatefulSet"),
    job("x"),
    thing("batch/v1", "CronJob", "x", spec={"schedule": "@daily", "jobTemplate": {"spec": job("x")["spec"]}}),
    thing("v1", "Namespace", "x"),
    thing("rbac.authorization.k8s.io/v1", "Role", "x"),
    thing("policy/v1", "PodDisruptionBudget", "x", spec={}),
]
NAMES = ["a", "a.b", "a:b", "A_b", "a-", "a b", "a" * 53, "a" * 64, "a" * 254]
TEXTS = ["", "a", "A_b.c", "a/b", "A/b", "a/b/c", "-a", "a b", "é", ".", "..a", ".a", "a" * 64, "a\n"]
BASE64 = ["", "eA==", "eA", "eA=", "eA==\n", "e\nA==", "eA ==", "eA==eA==", "eHh4====", "-_-_", "eB==", "é"]
SAMPLES = [
    *(named(name, body) for body in KINDS for name in NAMES),
    *(thing("v1", "ConfigMap", "x", labels={text: "v"}) for text in TEXTS),
    *(thing("v1", "ConfigMap", "x", labels={"k": text}) for text in TEXTS),
    *(thing("v1", "ConfigMap", "x", annotations={text: "v"}) for text in TEXTS),
    *(config_map("x", **{text: "v"}) for text in TEXTS),
    *(thing("v1", "Secret", "x", data={"k": text}) for text in BASE64),
    *(service("x", ports=ports("TCP", second)) for second in ("TCP", "UDP")),
    *(config_map("x", k="x" * size) for size in (2**20, 2**20 + 1)),
    *(annotated(config_map("x"), {"k": "x" * size}) for size in (2**18 - 1, 2**18)),
    pod("x", container={"ports": [{"containerPort": 80}, {"containerPort": 80, "protocol": "TCP"}]}),
    pod("x", container={"env": [{"name": "PORT", "value": 80}]}),
    pod("x", nodeSelector={"ssd": True}),
    annotated(config_map("x"), {"k": 1}),
    config_map("x", k=1),
]


async def test_exactly_what_the_server_refuses_is_refused(client, namespace):
    discovery, disagreements = await client.discover(), []
    for body in SAMPLES:
        resource = discovery.find(*Ref.of(body).group_kind)
        try:
            sent = inside(namespace, body) if resource.namespaced else body
            await client.apply(resource, sent, manager="test", dry_run=True)
            theirs = None
        except ApiError as error:
            theirs = str(error)
        if bool(theirs) != bool(ours := refusal(body)):
            disagreements.append((str(body)[:200], ours, theirs))
    assert disagreements == []


@pytest.mark.parametrize("body", [config_map("x"), widget("example.com"), KINDS[-2]])
@pytest.mark.parametrize("name", ["$(user)", "app-${ENV}", "{{ name }}"])
def test_a_renderers_placeholder_is_never_a_name(body, name):
    assert "placeholder that nothing replaced" in refusal(named(name, body))


def test_only_a_kind_known_to_come_from_a_crd_is_held_to_its_rule():
    odd = widget("example.com", "system:Admins")
    assert refusal(odd) is None
    assert "is not valid" in refusal(odd, crd("example.com"))


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"stringData": {"pin": 424242}}, "stringData.pin is a number"),
        ({"data": {"pin": ["424242"]}}, "data.pin is a list"),
        ({"data": {"pin": "424242!"}}, "data.pin is not base64"),
        ({"data": "424242", "stringData": {"a": "424242"}}, "data is a string, not a mapping"),
    ],
)
def test_a_bad_secret_is_refused_by_its_key_and_never_its_value(fields, complaint):
    message = refusal(thing("v1", "Secret", "s", **fields))
    assert complaint in message
    assert "424242" not in message


def test_all_errors_come_at_once_up_to_a_screenful():
    message = refusal(annotated(config_map("a"), {"moorage.dev/timeot": "1m"}), *(pod(f"P{n}") for n in range(15)))
    assert message.startswith("the definitions have 16 errors")
    assert "did you mean timeout" in message
    assert refusal(*(config_map(f"C{n}") for n in range(25))).endswith("and 5 more")


def test_removed_versions_name_their_replacement():
    assert removal("extensions/v1beta1", "Ingress").replacement == "networking.k8s.io/v1"
    assert removal("extensions/v1beta1", "Deployment").replacement == "apps/v1"
    assert removal("networking.k8s.io/v1beta1", "ServiceCIDR") is None


@pytest.mark.skipif(not SHARED_DATA.is_dir(), reason="the public samples are not here")
def test_public_samples_pass_and_four_of_kubeflows_crds_have_a_status(tmp_path):
    for folder in (SHARED_DATA / "appcontroller").iterdir():
        assert moorage.render(moorage.Sources(folder))
    path = tmp_path / "kubeflow.yaml"
    path.write_bytes(lzma.decompress((SHARED_DATA / "kubeflow-1.10.yaml.xz").read_bytes()))
    errors = [each for each in moorage.lint(path) if each.severity == "error"]
    assert [each.ref.kind for each in errors if each.rule == "status"] == ["CustomResourceDefinition"] * 4
    assert all(each.fixable for each in errors)
