"""Who would have done something in a real cluster: a pod whose account has the right to."""

from collections.abc import Iterable

from moorage.kube.discovery import Resource
from moorage.kube.resources import PODS
from moorage.manifest.definition import Json, Ref
from moorage.sandbox.node.mirror import View
from moorage.sandbox.node.permissive.pretences import is_going
from moorage.sandbox.node.stages import is_ready

Account = tuple[str, str]  # namespace and name

CREATING, CHANGING = ("create",), ("update", "patch")

_REVIEWS = Resource("authorization.k8s.io", "v1", "SubjectAccessReview", "subjectaccessreviews", namespaced=False)


def account_of(pod: Json) -> Account:
    return pod["metadata"]["namespace"], pod["spec"]["serviceAccountName"]


def ready_accounts(view: View) -> dict[Account, Ref]:
    """Each account that a ready pod runs as, with one such pod."""
    return {account_of(pod): Ref.of(pod) for pod in view.mirror.everywhere(PODS) if is_ready(pod) and not is_going(pod)}


async def first_allowed(
    view: View, accounts: Iterable[Account], verbs: Iterable[str], resource: Resource, **target: str
) -> Account | None:
    """The first account that may use one of the verbs. `target` may give a namespace, a name and a subresource."""
    for namespace, name in accounts:
        for verb in verbs:
            spec = {
                "user": f"system:serviceaccount:{namespace}:{name}",
                "groups": ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{namespace}"],
                "resourceAttributes": {"verb": verb, "group": resource.group, "resource": resource.plural, **target},
            }
            review = {"apiVersion": _REVIEWS.api_version, "kind": _REVIEWS.kind, "spec": spec}
            if (await view.client.create(_REVIEWS, review))["status"]["allowed"]:
                return namespace, name
    return None
