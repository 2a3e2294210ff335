"""Patches and images give what real kustomize gives. `make soak` tries more seeds."""

import json
import os
import subprocess
from itertools import product
from random import Random

import pytest
import yaml

from moorage.manifest import merge_keys
from moorage.manifest.definition import Definition, Origin
from moorage.manifest.json_patch import json_patched
from moorage.manifest.patches import Patch, patched
from moorage.sources.helmfile.kustomize import json_patch, merge_patch
from tests.manifest.merge_keys_module import tables
from tests.manifest.random_patches import KINDS, object_and_patch, operation

SEEDS = range(10 if "MOORAGE_SOAK_ROUNDS" in os.environ else 1)
WITH_LISTS = [
    *(("apps/v1", kind) for kind in ("Deployment", "StatefulSet", "DaemonSet")),
    *(("v1", kind) for kind in ("Pod", "Service", "ServiceAccount")),
    ("batch/v1", "CronJob"),
    ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"),
    ("discovery.k8s.io/v1", "EndpointSlice"),
]


@pytest.fixture
def kustomize(tools, tmp_path):
    def kustomize(bodies, patches=(), images=()):
        entries = [{"patch": json.dumps(each.patch), "target": each.target or None} for each in patches]
        settings = {
            "resources": ["objects.yaml"],
            "patches": entries,
            "images": images,
            "sortOptions": {"order": "fifo"},
        }
        (tmp_path / "objects.yaml").write_text("\n---\n".join(map(json.dumps, bodies)))
        (tmp_path / "kustomization.yaml").write_text(json.dumps(settings))
        built = subprocess.run(["kustomize", "build", tmp_path], capture_output=True, text=True)
        assert built.returncode == 0, built.stderr
        return list(yaml.load_all(built.stdout, yaml.CSafeLoader))

    return kustomize


def ours(bodies, patches=(), images=None):
    definitions = [Definition.of(body, Origin("objects.yaml", 1)) for body in bodies]
    return [each.body for each in patched(definitions, patches, images or {}, namespace="default")]


def without_blanks(value):
    """Kubernetes makes no difference between null, an empty list and no field."""
    if isinstance(value, dict):
        return {key: without_blanks(item) for key, item in value.items() if item not in ([], None)}
    return list(map(without_blanks, value)) if isinstance(value, list) else value


def test_the_merge_keys_are_those_of_the_published_schema():
    for name, table in tables(merge_keys.MINOR_VERSION).items():
        assert getattr(merge_keys, name) == table, "run python -m tests.manifest.merge_keys_module"


@pytest.mark.parametrize("seed", SEEDS)
def test_an_imported_merge_patch_gives_the_same_for_every_kind_and_for_custom_resources(kustomize, seed):
    random = Random(seed)
    pairs = [object_and_patch(random, *kind, f"n{n}") for n, kind in enumerate([*KINDS, *WITH_LISTS * 6])]
    pairs += [[each | {"apiVersion": "example.com/v1"} for each in pair] for pair in pairs[-2 * len(WITH_LISTS) :]]
    expected = kustomize([body for body, _ in pairs], [Patch(patch) for _, patch in pairs])
    for (body, patch), theirs in zip(pairs, expected, strict=True):
        notes = []
        rewritten = Patch(merge_patch(patch, notes.append))
        if "$patch" in json.dumps(theirs):  # which no server accepts
            assert "kustomize copied a patch's $patch" in "".join(notes), (body, patch)
        else:
            assert without_blanks(ours([body], [rewritten])) == without_blanks([theirs]), (body, patch)


def has_listed_difference(patch):
    """Whether the patch has an empty list, or a field that is newer than kustomize's schema."""
    newer = ("matchConditions", "resourceClaims", "schedulingGates", "evictionResponders", "ephemeralContainers")
    return any(text in json.dumps(patch) for text in ("[]", *newer))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_merge_patch_gives_the_same_as_it_is_but_for_what_the_manual_lists(kustomize, seed):
    random, pairs = Random(seed), []
    for kind in WITH_LISTS * 8:
        while has_listed_difference((pair := object_and_patch(random, *kind, f"n{len(pairs)}"))[1]):
            pass
        pairs.append(pair)
    expected = kustomize([body for body, _ in pairs], [Patch(patch) for _, patch in pairs])
    for (body, patch), theirs in zip(pairs, expected, strict=True):
        assert without_blanks(ours([body], [Patch(patch)])) == without_blanks([theirs]), (body, patch)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_json_patch_gives_the_same(kustomize, seed):
    random, bodies, patches = Random(seed), [], []
    for name in (f"n{n}" for n in range(40)):
        body = {"spec": {"list": [1, 2]}} | object_and_patch(random, "v1", "Service", name)[0]
        operations = []
        for _ in range(5):
            operations.append(operation(random, json_patched(body, operations)))
        bodies.append(body)
        patches.append(Patch(operations, {"name": name}))
    assert ours(bodies, patches) == kustomize(bodies, patches)


@pytest.mark.parametrize("seed", SEEDS)
def test_targets_select_the_same_objects(kustomize, seed):
    random = Random(seed)
    kinds = [("v1", "Service"), ("v1", "ServiceAccount"), ("apps/v1", "Deployment"), ("example.com/v2", "Service")]
    bodies = [{"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "web"}}]
    for (api_version, kind), name, home in product(kinds, ["web", "web-2", "db"], [{}, {"namespace": "shop"}]):
        tags = {key: {"tier": random.choice("ab"), random.choice("pq"): "c"} for key in ("labels", "annotations")}
        bodies.append({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **home, **tags}})
    selectors = ["tier=a", "tier!=a", "tier in (a,b),p", "!p", "tier notin (b)"]
    choices = {
        "group": ["apps", "example.com", "apps|rbac.*"],
        "version": ["v1", "v[12]"],
        "kind": ["Service", "Service.*", "Deployment|ClusterRole"],
        "name": ["web", "web.*", "db|web-2", "renamed"],
        "namespace": ["default", "shop", "s.*"],
        "labelSelector": selectors,
        "annotationSelector": selectors,
    }
    rename = [{"op": "replace", "path": "/metadata/name", "value": "renamed"}]
    patches = [Patch(rename, {"kind": "Deployment", "name": "db"})]
    for n in range(60):
        target = {key: random.choice(choices[key]) for key in random.sample(list(choices), random.randint(1, 3))}
        as_object = {"apiVersion": "v1", "kind": "Any", "metadata": {"name": "any"}, f"p{n}": 1}
        patches.append(Patch(random.choice([as_object, [{"op": "add", "path": f"/p{n}", "value": 1}]]), target))
    patches.append(Patch({"$patch": "delete", "kind": "Any", "metadata": {"name": "any"}}, {"name": "web-2"}))
    expected = kustomize(bodies, patches)
    marked = kustomize(bodies, patches[:-1])
    matching = [each for n, each in enumerate(patches[1:-1]) if any(f"p{n}" in body for body in marked)]
    assert len(matching) > 30
    assert ours(bodies, [patches[0], *matching, patches[-1]]) == expected


@pytest.mark.parametrize("seed", SEEDS)
def test_images_give_the_same(kustomize, seed):
    random, digest = Random(seed), "@sha256:" + "0a" * 32
    bodies, entries, images = [], [], {}
    for n in range(40):
        repository = random.choice(["app{}", "ghcr.io/acme/app{}", "localhost:5000/app{}"]).format(n)
        names = [repository + each for each in ("", ":1.25", ":1.25-alpine", digest, f":1.25{digest}", "x", "/x:1.25")]
        pod = {
            "containers": [{"name": "a", "image": each} for each in names],
            "initContainers": [{"name": "a", "image": random.choice(names)}],
            "volumes": [{"name": "a", "image": {"reference": each}} for each in names],
        }
        api_version, kind, spec = random.choice(
            [
                ("v1", "Pod", pod),
                ("apps/v1", "Deployment", {"template": {"spec": pod}}),
                ("example.com/v1", "Widget", {"parts": [pod | {"volumes": []}], "image": repository}),
            ]
        )
        bodies.append({"apiVersion": api_version, "kind": kind, "metadata": {"name": f"n{n}"}, "spec": spec})
        new = {"newName": "mirror:5000/other", "newTag": "2", "digest": "sha256:" + "1b" * 32}
        new = {key: new[key] for key in random.sample(list(new), random.randint(1, 3))}
        name = random.choice(names[:5])
        entries.append({"name": name, **new})
        images[name] = "".join(
            s + new[key] for key, s in [("newName", ""), ("newTag", ":"), ("digest", "@")] if key in new
        )
    assert ours(bodies, images=images) == kustomize(bodies, images=entries)


POD = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}}


def containers(*items):
    return {"spec": {"containers": list(items)}}


def test_an_imported_patch_keeps_kustomize_s_oddities(kustomize):
    body = POD | containers({"name": "a", "env": [{"name": "A", "value": "a"}, {"name": "B", "value": "1"}]})
    env = [{"name": "A", "$patch": "delete"}, {"name": "A", "value": "b"}, {"name": "B", "value": 2}]
    twice = containers({"name": "a", "env": env})
    patch = POD | twice | {"metadata": {"name": "a", "namespace": "default", "annotations": {"a": True, "b": 1}}}
    operations = [{"op": "add", "path": "/metadata/annotations/c", "value": 9090}]
    expected = kustomize([body], [Patch(patch), Patch(operations, {"name": "a"})])
    assert (
        ours([body], [Patch(merge_patch(patch, pytest.fail)), Patch(json_patch(operations), {"name": "a"})]) == expected
    )


@pytest.mark.parametrize(
    ("change", "note"),
    [
        ({"ports": [{"containerPort": 80, "protocol": "TCP", "name": "http"}]}, "lost a patch's ports"),
        ({"$patch": "replace", "image": "b"}, "ignored `$patch: replace` on an item of containers"),
        ({"$setElementOrder/ports": [{"containerPort": 80}]}, "$setElementOrder/ports is left out"),
    ],
)
def test_where_kustomize_gets_a_patch_wrong_the_import_has_a_note(kustomize, change, note):
    body = POD | containers({"name": "a", "ports": [{"containerPort": 80}]})
    patch, notes = POD | containers({"name": "a"} | change), []
    assert ours([body], [Patch(merge_patch(patch, notes.append))]) != kustomize([body], [Patch(patch)])
    assert note in "".join(notes)
