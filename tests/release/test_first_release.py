"""A release that commit 9247923 stored: its record and its objects, with their managedFields."""

import json
from pathlib import Path

from moorage import Action
from tests.builders import annotated, autoscaler, config_map, job, secret, thing, workload
from tests.releases import Release, succeeded

NAMESPACE = "first-release"
SETTINGS = {"ignore_paths": ["Deployment/web:spec.template.spec.containers[name=main].args"], "roll_on_config": True}


def definitions(version):
    """With all that goes into a digest: ignored paths, an autoscaler, a digest of configuration, a null and a hook."""
    volumes = [{"name": "v", "secret": {"secretName": "login"}}]
    return [
        annotated(config_map(f"only-{version}", k="v"), {"moorage.dev/ignore-paths": "data.*"}),
        secret("login", password=f"password-{version}"),
        workload("web", replicas=0, pods={"volumes": volumes, "hostname": None}),
        autoscaler("web"),
        annotated(job("migrate"), {"helm.sh/hook": "pre-upgrade", "helm.sh/hook-delete-policy": "hook-succeeded"}),
    ]


async def test_it_opens_whole_and_its_sources_are_no_change(sandbox, client):
    release = Release(sandbox, client, NAMESPACE)
    await release.outsider_applies(thing("v1", "Namespace", NAMESPACE))
    for stored in json.loads((Path(__file__).parent / "9247923.json").read_text()):
        await release.outsider_creates(stored, "restore")
    again = await release.apply(*definitions(2), **SETTINGS)
    assert (again.revision, {outcome.action for outcome in again.objects}) == (2, {Action.UNCHANGED})
    succeeded(await release.rollback(1))
    assert [bool(await release.live(config_map(f"only-{version}"))) for version in (1, 2)] == [True, False]
    assert [each.operation for each in await release.history()] == ["install", "upgrade", "rollback to 1"]
    succeeded(await release.delete())
    assert [await release.live(body) for body in definitions(1)] == [None] * 5
