"""A warning keeps its code and fields wherever it goes."""

import copy
import pickle
import re

import moorage
from moorage.engine.redact import Redactor
from tests.builders import workload
from tests.library.manual import ROOT


def test_every_code_of_a_warning_is_documented():
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    codes = set(re.findall(r'Message\(\s*(?:text|problem|str\(error\)|f?".*?"),\s+"([a-z-]+)"', source))
    of_notes = {"deletes-data", "differs", "generated-anew", "unchecked"}
    manual = (ROOT / "docs/library.md").read_text()
    assert {code for code in codes if f"`{code}`" not in manual} == of_notes


def test_a_warning_is_redacted_in_its_fields_too_and_can_be_copied():
    redactor = Redactor()
    redactor.learn_decrypted(["hunter2-hunter2"])
    warning = moorage.Message("hunter2-hunter2 is set twice", "duplicate-env", variable="hunter2-hunter2")
    hidden = redactor.text(warning)
    for each in hidden, copy.deepcopy(hidden), pickle.loads(pickle.dumps(hidden)):
        assert (each.code, list(each.fields)) == ("duplicate-env", ["variable"])
        assert "hunter2" not in each + each.fields["variable"]


def test_a_warning_is_the_same_when_the_stored_rendering_is_reused(sandbox, namespace, tmp_path):
    web = workload("web")
    web["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "A", "value": value} for value in "12"]
    (tmp_path / "web.yaml").write_text(moorage.to_yaml([{"apiVersion": "v1", "kind": "List", "items": [web]}]))
    for command in moorage.apply, moorage.plan:
        result = command("shop", moorage.Sources([tmp_path]), cluster=sandbox.cluster, namespace=namespace)
        [warning] = result.warnings
        assert (warning.code, warning.fields) == ("duplicate-env", {"object": "Deployment web", "variable": "A"})
