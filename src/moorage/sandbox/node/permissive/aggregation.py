"""A stand-in for the server behind every APIService. It serves a group that has no resources."""

from collections.abc import Callable

from aiohttp import web

from moorage.kube.discovery import Resource
from moorage.manifest import kinds
from moorage.manifest.definition import Json, mapping_at
from moorage.sandbox.node.backends import backends
from moorage.sandbox.node.mirror import View
from moorage.sandbox.node.permissive.pretences import is_going, pretend

API_SERVICES = Resource(kinds.API_SERVICE[0], "v1", "APIService", "apiservices", namespaced=False)


async def announce(view: View, api: Json) -> None:
    service = mapping_at(api, "spec", "service")
    if service and not is_going(api) and any(backends(view, service["namespace"], service["name"])):
        await pretend(view, api, "is served, with no resources")


async def discovery(view: View, answers: Callable[[str, str], bool], request: web.Request) -> web.Response:
    """Whatever else the aggregator asks for, such as aggregated discovery or OpenAPI, it can do without."""
    match request.path.strip("/").split("/"):
        case ["apis", group, version] if api := view.get(API_SERVICES, "", f"{version}.{group}"):
            service = mapping_at(api, "spec", "service")
            if not service or not answers(service["namespace"], service["name"]):  # the connection outlived the pods
                raise web.HTTPServiceUnavailable(text="connection refused")
            listing = {"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": f"{group}/{version}"}
            return web.json_response(listing | {"resources": []})
    raise web.HTTPNotFound
