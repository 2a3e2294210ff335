"""The examples run as a reader would run them: in a process of their own, from the repository's root."""

import json
import re
import subprocess
import sys

import pytest

import moorage
from tests.library.manual import ROOT, examples

ON_A_CLUSTER = re.compile(rf"\b(moorage|aio)\.({'|'.join(moorage.aio.__all__)})\b")


def example_params():
    for place, code in examples():
        starts_its_own = "Sandbox(" in code
        uses_ours = bool(ON_A_CLUSTER.search(code)) and not starts_its_own
        yield pytest.param(code, uses_ours, id=place, marks=[pytest.mark.cluster] * (uses_ours or starts_its_own))


def python(*arguments, env=None):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, env=env, capture_output=True, text=True, timeout=120)


@pytest.fixture
def reader_env(sandbox, namespace):
    """An administrator's environment, whose context has a namespace of its own."""
    kubeconfig = sandbox.kubeconfig_for("reader", ["system:masters"])
    config = json.loads(kubeconfig.read_text())
    config["contexts"][0]["context"]["namespace"] = namespace
    kubeconfig.write_text(json.dumps(config))
    return sandbox.env | {"KUBECONFIG": str(kubeconfig)}


@pytest.mark.parametrize(("code", "needs_cluster"), list(example_params()))
def test_an_example_in_the_manual_runs(code, needs_cluster, request):
    ran = python("-c", code, env=request.getfixturevalue("reader_env") if needs_cluster else None)
    assert ran.returncode == 0, ran.stderr


def test_the_examples_are_found():
    assert {"library.md", "sources.md", "sandbox.md"} <= {place.partition(":")[0] for place, _ in examples()}


def test_the_script_deploys_and_then_has_nothing_to_do(sandbox, namespace):
    home = f"{namespace}-web"
    first, second = (python("examples/library/deploy.py", home, env=sandbox.env) for _ in range(2))

    assert first.returncode == 0, first.stderr
    assert f"plan: create Deployment {home}/web" in first.stdout
    assert f"Deployment {home}/web: Ready" in first.stdout
    settings, web = moorage.show("web", cluster=sandbox.cluster, namespace=home)
    assert settings["metadata"]["labels"] == {"team": "harbour"}
    assert (web["spec"]["replicas"], web["spec"]["template"]["spec"]["containers"][0]["image"]) == (2, "nginx:1.29")

    assert second.returncode == 0, second.stderr
    assert f"plan: unchanged Deployment {home}/web" in second.stdout
    assert second.stdout.endswith("revision 1 is ready\n")
