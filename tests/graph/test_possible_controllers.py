"""A workload is ruled out as a kind's controller only when the set shows all of its rights."""

import pytest

from moorage import Manifest
from moorage.graph.index import Index, possible_controllers
from tests.builders import inside, thing, workload

RBAC = "rbac.authorization.k8s.io/v1"
BINDING = thing(
    RBAC,
    "ClusterRoleBinding",
    "app",
    roleRef={"kind": "ClusterRole", "name": "app"},
    subjects=[{"kind": "ServiceAccount", "namespace": "shop", "name": "app"}],
)


def bound_to(group, resource, **more):
    rule = {"apiGroups": [group], "resources": [resource], "verbs": ["*"]}
    return [BINDING, thing(RBAC, "ClusterRole", "app", rules=[rule], **more)]


@pytest.mark.parametrize(
    ("rights", "possible"),
    [
        pytest.param([], True, id="no binding"),
        pytest.param([BINDING], True, id="a role from elsewhere"),
        pytest.param(bound_to("example.com", "widgets/status"), True, id="named"),
        pytest.param(bound_to("*", "*"), True, id="everything"),
        pytest.param(bound_to("", "pods", aggregationRule={"clusterRoleSelectors": [{}]}), True, id="aggregated"),
        pytest.param(bound_to("example.com", "gadgets"), False, id="another resource"),
        pytest.param(bound_to("example.org", "widgets"), False, id="another group"),
    ],
)
def test_rights_decide(rights, possible):
    app = inside("shop", workload("app", pods={"serviceAccountName": "app"}))
    found = possible_controllers(Index(Manifest([app, *rights]).definitions), "example.com", "widgets")
    assert [ref.name for ref in found] == ["app"] * possible
