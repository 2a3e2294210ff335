from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.errors import InputError
from moorage.manifest.markers import policy_of, read_markers
from moorage.manifest.ordering import Prerequisite
from moorage.manifest.policy import DEFAULT_POLICY, Hook, Policy
from tests.builders import annotated, claim, crd, job, thing

FLUX = "kustomize.toolkit.fluxcd.io"
KEEP = {"keep_on_prune": True, "keep_on_delete": True}
MARKERS = [
    ("moorage.dev/timeout", "1m30s", {"timeout": 90}),
    ("moorage.dev/retries", "2", {"attempts": 3}),
    ("moorage.dev/on-error", "ignore-all", {"on_error": "ignore-all"}),
    ("moorage.dev/ready-when", "status.done", {"ready_when": "status.done"}),
    ("moorage.dev/no-wait", "true", {"wait": False}),
    ("moorage.dev/keep", "true", KEEP),
    ("moorage.dev/keep", "on-prune", {"keep_on_prune": True}),
    ("moorage.dev/replace", "True", {"allow_replace": True}),
    ("moorage.dev/prune-volume", "true", {"prune_volume": True}),
    ("moorage.dev/roll-on-config", "true", {"roll_on_config": True}),
    ("moorage.dev/ignore-paths", "spec.a, spec.b\nspec.c\n", {"ignore_paths": ("spec.a", "spec.b", "spec.c")}),
    ("moorage.dev/depends-on", "Job/a", {}),
    ("moorage.dev/phase", "pre", {}),
    ("sandbox.moorage.dev/fail", "Error", {}),
    ("helm.sh/resource-policy", "keep", KEEP),
    ("helm.sh/hook", "pre-install, post-delete", {"hook": Hook(frozenset({"pre-install", "post-delete"}))}),
    ("helm.sh/hook", "crd-install", {}),
    ("cli-utils.sigs.k8s.io/on-remove", "keep", KEEP),
    ("client.lifecycle.config.k8s.io/deletion", "detach", KEEP),
    ("config.kubernetes.io/depends-on", "/Namespace/a", {}),
    ("argocd.argoproj.io/sync-options", "Prune=false", {"keep_on_prune": True}),
    ("argocd.argoproj.io/sync-options", "Delete=false, Force=true", {"keep_on_delete": True, "allow_replace": True}),
    ("argocd.argoproj.io/sync-wave", "-1", {}),
    ("argocd.argoproj.io/hook", "SyncFail", {"hook": Hook(frozenset({"fail"}))}),
    ("kapp.k14s.io/change-rule", "upsert after deleting g", {}),
    ("kapp.k14s.io/delete-strategy", "orphan", KEEP),
    ("kapp.k14s.io/update-strategy", "fallback-on-replace", {"allow_replace": True}),
    ("kapp.k14s.io/update-strategy", "skip", {"write": "if-absent"}),
    ("kapp.k14s.io/disable-wait", "", {"wait": False}),
    (f"{FLUX}/prune", "Disabled", KEEP),
    (f"{FLUX}/force", "enabled", {"allow_replace": True}),
    (f"{FLUX}/ssa", "IfNotPresent", {"write": "if-absent"}),
    (f"{FLUX}/ssa", "Ignore", {"write": "never", **KEEP}),
    (f"{FLUX}/reconcile", "disabled", {"write": "never", **KEEP}),
]


@pytest.mark.parametrize(("key", "value", "fields"), MARKERS)
def test_each_marker(key, value, fields):
    assert policy_of(annotated(job("j"), {key: value})) == Policy(**fields)


def test_an_unmarked_object_gets_the_default():
    marked = thing("v1", "Pod", "p", labels={"moorage.dev/release": "shop"}, annotations={"note": "x"})
    assert policy_of(marked) is DEFAULT_POLICY


def test_flux_switches_may_be_labels():
    assert policy_of(thing("v1", "Pod", "p", labels={f"{FLUX}/prune": "disabled"})) == Policy(**KEEP)


def test_our_markers_win():
    assert policy_of(annotated(job("j"), {"moorage.dev/keep": "false", "helm.sh/resource-policy": "keep"})) == Policy()


def test_delete_policies():
    helm = {"helm.sh/hook": "pre-install", "helm.sh/hook-delete-policy": "before-hook-creation, hook-succeeded"}
    argo = {"argocd.argoproj.io/hook": "PreDelete", "argocd.argoproj.io/hook-delete-policy": "HookFailed"}
    assert policy_of(annotated(job("j"), helm)).hook == Hook(frozenset({"pre-install"}), delete_on_success=True)
    assert policy_of(annotated(job("j"), helm | argo)).hook == Hook(frozenset({"pre-delete"}), delete_on_failure=True)


@pytest.mark.parametrize(
    "body", [claim("v"), crd("a.io"), thing("v1", "Namespace", "n"), thing("v1", "PersistentVolume", "v")]
)
def test_no_other_tools_marker_replaces_what_holds_data(body):
    assert policy_of(annotated(body, {f"{FLUX}/force": "enabled", "helm.sh/hook": "pre-upgrade"})) == Policy(**KEEP)
    assert policy_of(annotated(body, {"moorage.dev/replace": "true"})).allow_replace


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("Job/migrate:ready", Prerequisite("Job", "migrate")),
        ("shop/Cluster.a.io/db.main:exists", Prerequisite("Cluster", "db.main", "a.io", "shop", exists=True)),
        ("ClusterRole/system:view", Prerequisite("ClusterRole", "system:view")),
        ("deployment/web:75%", Prerequisite("deployment", "web", percent=75)),
    ],
)
def test_depends_on(text, meaning):
    assert read_markers(annotated(job("j"), {"moorage.dev/depends-on": text}))[1].prerequisites == (meaning,)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("moorage.dev/depend-on", "Job/a", "did you mean depends-on"),
        ("moorage.dev/depends-on", "migrate", r"write \[NAMESPACE/\]KIND/NAME"),
        ("moorage.dev/depends-on", "Job/a:exist", "cannot read 'Job/a:exist'"),
        ("moorage.dev/depends-on", "Job/a Job/b", "commas between"),
        ("moorage.dev/timeout", "soon", "moorage.dev/timeout: 'soon' is not a duration"),
        ("moorage.dev/timeout", "0", "longer than zero"),
        ("moorage.dev/retries", "-1", "whole number"),
        ("moorage.dev/on-error", "ignor", "did you mean ignore"),
        ("moorage.dev/no-wait", "1", "use one of true, false"),
        ("moorage.dev/phase", "first", "pre"),
        ("config.kubernetes.io/depends-on", "Job/a", "GROUP/KIND/NAME"),
        ("argocd.argoproj.io/sync-wave", "1.5", "whole number"),
        ("argocd.argoproj.io/hook", "Presync", "did you mean PreSync"),
        ("kapp.k14s.io/change-rule.x", "upsert after g", "upserting"),
    ],
)
def test_malformed_markers_are_refused(key, value, message):
    with pytest.raises(InputError, match=message):
        policy_of(annotated(job("j"), {key: value}))


VALUES = st.lists(st.sampled_from([*(value for _, value, _ in MARKERS), *"/:,.%\n -9²"]), max_size=4).map("".join)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.dictionaries(
        st.sampled_from([key for key, _, _ in MARKERS]), VALUES | st.text() | st.integers() | st.none(), max_size=2
    )
)
def test_any_value_gives_a_policy_or_a_clear_error(annotations):
    with suppress(InputError):
        policy = policy_of(annotated(job("j"), annotations))
        assert policy.attempts >= 1
        assert policy.timeout is None or policy.timeout > 0
