"""A stand-in for the controller of every custom resource that is known to report."""

from moorage.health.families import Known, known_kind
from moorage.health.judge import judge
from moorage.health.state import State
from moorage.kube.discovery import Resource
from moorage.kube.resources import CRDS, SERVICE_ACCOUNTS
from moorage.manifest.crds import defined_kind, schema_of
from moorage.manifest.definition import Definition, GroupKind, Json, Ref, mapping_at, mappings_at
from moorage.manifest.references import references
from moorage.sandbox.node.kubelet import NAME
from moorage.sandbox.node.mirror import View, place
from moorage.sandbox.node.permissive.pretences import PATIENCE, pretend
from moorage.sandbox.node.permissive.rights import CHANGING, first_allowed, ready_accounts
from moorage.sandbox.node.permissive.statuses import known_by_default, ready_status
from moorage.sandbox.node.stages import is_ready


class Reporter:
    def __init__(self) -> None:
        self.resources: dict[GroupKind, Resource] = {}  # the kinds that it reports on, in their stored versions
        self._reported: dict[str, int] = {}  # by UID, the last generation; so a status that someone else sets stays

    async def tend_crd(self, view: View, crd: Json) -> None:
        (group, kind), spec = defined_kind(crd), crd["spec"]
        served = [version for version in mappings_at(spec, "versions") if version["served"]]
        version = max(served, key=lambda each: each["storage"], default=None)  # which needs no conversion webhook
        if not (version and _reporting((group, kind), {}, _status_schema(crd, version["name"]))):
            return
        has_status = "status" in mapping_at(version, "subresources")
        resource = Resource(
            group, version["name"], kind, spec["names"]["plural"], spec["scope"] == "Namespaced", has_status
        )
        self.resources[group, kind] = resource
        view.mirror.follow(resource, self._tend, custom=True)

    async def _tend(self, view: View, obj: Json) -> None:
        ref, metadata = Ref.of(obj), obj["metadata"]
        resource = self.resources[ref.group_kind]
        schema = _status_schema(view.get(CRDS, "", f"{resource.plural}.{resource.group}"), resource.version)
        known = _reporting(ref.group_kind, mapping_at(obj, "spec"), schema)
        is_news = self._reported.get(metadata["uid"], 0) < metadata["generation"]
        if not (known and is_news and judge(obj).state is State.PROGRESSING and self._has_what_it_needs(view, obj)):
            return
        if not schema and not resource.has_status:
            return
        subresource = "status" if resource.has_status else ""
        if not (why := await _controller(view, resource, obj, subresource)):
            view.again_in(PATIENCE)
            return
        await pretend(view, obj, f"reports that it is ready, {why}")
        # Without the subresource, this very write makes a new generation.
        status = ready_status(obj, known, schema, metadata["generation"] + (not resource.has_status))
        patch = {"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status}
        written = await view.client.patch(resource, *place(obj), patch, manager=NAME, subresource=subresource)
        self._reported[metadata["uid"]] = written["metadata"]["generation"]

    def _has_what_it_needs(self, view: View, obj: Json) -> bool:
        targets = (each.target for each in references(Definition.of(obj)) if each.ready)
        return all(
            is_ready(view.get(self.resources[target.group_kind], target.namespace, target.name))
            for target in targets
            if target.group_kind in self.resources
        )


def _status_schema(crd: Json | None, version: str) -> Json:
    return mapping_at(schema_of(crd, version), "properties", "status")


def _reporting(group_kind: GroupKind, spec: Json, schema: Json) -> Known | None:
    known = known_kind(group_kind, spec) or known_by_default(schema)
    return known if known and known.reports else None


async def _controller(view: View, resource: Resource, obj: Json, subresource: str) -> str | None:
    """On whose behalf to report; None while a controller is installed and not ready, or may be about to come."""
    target = {"namespace": place(obj)[0], "subresource": subresource}
    pods = ready_accounts(view)
    if account := await first_allowed(view, pods, CHANGING, resource, **target):
        return f"as {pods[account]} could have"
    if view.mirror.age(obj, "unreported") < PATIENCE:
        return None
    # Kubernetes' own controllers have accounts in kube-system, and some of those may write anything.
    accounts = [each for each in map(place, view.mirror.everywhere(SERVICE_ACCOUNTS)) if each[0] != "kube-system"]
    is_installed = await first_allowed(view, accounts, CHANGING, resource, **target)
    return None if is_installed else "though no controller for it is installed"
