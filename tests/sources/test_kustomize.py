from tests.sources.inputs import config, places, refusal

OVERLAY = {
    "base/kustomization.yaml": "resources: [a.yaml]",
    "base/a.yaml": config("a"),
    "--help/kustomization.yml": "namePrefix: prod-\nresources: [../base]",
}


def test_a_folder_is_built_whatever_its_name(tree, tools):
    tree(OVERLAY)
    assert places("--help") == places("--help/kustomization.yml") == [("prod-a", "--help/kustomization.yml")]


def test_kubectl_serves_too(tree, tools, monkeypatch):
    root = tree(OVERLAY)
    (root / "kubectl").symlink_to(tools / "kubectl")
    monkeypatch.setenv("PATH", str(root))
    assert places("base") == [("a", "base/kustomization.yaml")]


def test_a_missing_program_comes_with_advice(tree, monkeypatch):
    monkeypatch.setenv("PATH", str(tree(OVERLAY)))
    assert "needs kustomize or kubectl, which is not on PATH; install it" in refusal("base")


def test_a_failure_is_fatal_even_after_some_objects(tree, monkeypatch):
    root = tree(OVERLAY | {"kustomize": f"#!/bin/sh\necho '{config('a')}'\necho 'out of luck' >&2\nexit 1"})
    (root / "kustomize").chmod(0o755)
    monkeypatch.setenv("PATH", str(root))
    assert refusal("base") == "base/kustomization.yaml: kustomize failed:\n    out of luck"
