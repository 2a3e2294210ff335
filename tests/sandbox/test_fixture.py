import os
import subprocess
import sys

import pytest

USERS_TEST = """
import os

def test_the_default_cluster(sandbox):
    assert os.environ["KUBECONFIG"] == str(sandbox.kubeconfig)
    assert not [name for name in os.environ if name.startswith("KUBERNETES_SERVICE_")]
"""


@pytest.mark.cluster
def test_the_fixture_leaves_no_other_cluster_reachable(tmp_path):
    (tmp_path / "test_users.py").write_text(USERS_TEST)
    ambient = {"KUBECONFIG": str(tmp_path / "production"), "KUBERNETES_SERVICE_HOST": "127.0.0.1"}
    command = [sys.executable, "-m", "pytest", "-p", "moorage.sandbox.fixture", "-q"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | ambient, capture_output=True, text=True, check=False)
    assert "1 passed" in done.stdout, done.stdout
