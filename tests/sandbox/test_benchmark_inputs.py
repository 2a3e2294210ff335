from collections import Counter

import pytest

import moorage
from benchmarks import workloads


def rendered(tmp_path, text):
    (tmp_path / "bundle.yaml").write_text(text)
    return list(moorage.render(moorage.load(tmp_path / "bundle.yaml")))


def test_generated_bundles_have_the_stated_sizes(tmp_path):
    assert len(rendered(tmp_path, workloads.config_maps(50))) == 50
    kinds = Counter(each["kind"] for each in rendered(tmp_path, workloads.applications(30, webhooks=20)))
    assert kinds == {
        "Namespace": 20,
        "ConfigMap": 30,
        "Service": 30,
        "Deployment": 30,
        "ValidatingWebhookConfiguration": 20,
    }


@pytest.mark.parametrize(
    ("bundle", "kind"),
    [(workloads.applications(3, webhooks=1), "Deployment"), (workloads.config_maps(21), "Namespace")],
    ids=["with a Deployment", "without"],
)
def test_one_change_touches_one_object(tmp_path, bundle, kind):
    before = rendered(tmp_path, bundle)
    assert [each["kind"] for each in rendered(tmp_path, workloads.with_one_change(bundle)) if each not in before] == [
        kind
    ]
