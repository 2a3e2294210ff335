import json
import re
from pathlib import Path
from uuid import uuid4

import pytest

from tests.builders import annotated, claim, config_map, job


def test_a_failing_hook_is_passed_over_with_the_flag_that_the_error_names(cli, project):
    failing = annotated(job("backup", pods={"node": {"fail": "Error"}}), {"helm.sh/hook": "pre-delete"})
    assert cli("apply --create-namespace", config_map("settings"), failing).code == 0
    failed = cli("delete")
    assert failed.code == 1 and "--no-hooks" in failed.out + failed.err
    assert "waiting for upgrade" not in failed.out
    assert cli("delete --no-hooks").code == 0


@pytest.fixture
def elsewhere(sandbox):
    """The flags for a project in another file, on a cluster that is not the default. Each release has a namespace."""
    home = f"cli-{uuid4().hex[:8]}"
    releases = [{"name": name, "namespace": f"{home}-{name}", "sources": ["app.yaml"]} for name in ("shop", "blog")]
    file = {"defaults": {"createNamespace": True}, "releases": releases, "environments": {"prod": {}}}
    Path("platform.yaml").write_text(json.dumps(file))
    return home, f"--project platform.yaml -e prod --kubeconfig {sandbox.kubeconfig}"


def test_a_delete_stays_in_its_namespace_and_its_advice_works_word_for_word(cli, elsewhere):
    home, flags = elsewhere
    assert cli(f"apply {flags}", claim("data"), config_map("settings")).code == 0
    assert "has no release in namespace" in cli(f"delete {flags} -n {home}").err
    partial = cli(f"delete blog {flags} -t persistentvolumeclaim/data").out
    assert "--prune-volumes" in partial and "moorage delete" not in partial

    [advice] = re.findall("moorage (delete .*)", cli(f"delete {flags} -n {home}-shop").out)
    assert [each["release"] for each in cli(f"list {flags} -o json").json["releases"]] == ["blog"]
    [removed] = cli(f"{advice} -o json").json["releases"]
    assert [(each["name"], each["action"]) for each in removed["objects"]] == [("data", "delete")]
    assert cli(f"status blog {flags}").code == 0
