"""`apply --hand-over`. No controller runs here: their CRDs are stand-ins, and the real Helm acts for Flux."""

import asyncio
import json
import os

import pytest

import moorage
from moorage import InputError
from moorage.kube.client import connect
from moorage.kube.resources import CRDS, SECRETS
from moorage.release.applyset import PART_OF
from tests.builders import claim, config_map, crd, secret, thing, workload
from tests.helm.charts import write_chart
from tests.kills import cut_short
from tests.project.gitops import ARGO, HELM, KUSTOMIZE, GitOps
from tests.project.repositories import URL, Repository

SOURCE = "source.toolkit.fluxcd.io"
KINDS = [
    (ARGO, "Application", "v1alpha1"),
    (ARGO, "ApplicationSet", "v1alpha1"),
    (ARGO, "AppProject", "v1alpha1"),
    (KUSTOMIZE, "Kustomization", "v1"),
    (HELM, "HelmRelease", "v2"),
    (SOURCE, "GitRepository", "v1"),
]
PASSWORD = secret("login", password="{{ .Values.password | default (randAlphaNum 16) }}")


@pytest.fixture(scope="module")
def served(sandbox):
    async def serve(*, is_served):
        async with connect(sandbox.cluster) as client:
            for group, kind, version in KINDS:
                body = crd(group, kind=kind, versions=[version])
                if is_served:
                    await client.apply(CRDS, body, manager="installer")
                else:
                    await client.delete(CRDS, "", body["metadata"]["name"])
            for group, kind, _ in KINDS:
                while bool((await client.discover()).find(group, kind)) != is_served:
                    await asyncio.sleep(0.05)

    asyncio.run(serve(is_served=True))
    yield
    asyncio.run(serve(is_served=False))


@pytest.fixture
def repository(served, release, tools, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield Repository(release, tmp_path)
    # An Application of this name would seem to manage the next test's objects.
    GitOps(release).run("kubectl", "delete", f"applications.{ARGO}", "--all", "-n", release.namespace)


def created(release):
    """The kinds and names of the controller's objects, in the order of their creation."""
    made = (call["objectRef"] for call in release.writes())
    return [
        (each["resource"], each["name"]) for each in made if each.get("apiGroup") in (ARGO, KUSTOMIZE, HELM, SOURCE)
    ]


async def owners(release, body):
    live = await release.live(body)
    assert PART_OF not in live["metadata"].get("labels", {})
    entries = (each for each in live["metadata"]["managedFields"] if not each.get("subresource"))
    return {each["manager"] for each in entries} - {"kube-controller-manager"}


async def test_flux_gets_helms_record_the_fields_and_its_root_last(repository, release):
    write_chart(repository.folder / "chart", config_map("web", k="{{ .Values.k }}"), workload("web"))
    storage = f"{release.namespace}-records"
    web = repository.helm_release("web", releaseName="front", storageNamespace=storage, values={"k": "git"})
    repository.write_flux(apps=[web, config_map("plain")])
    asked = []
    await repository.apply()
    before = await release.live(workload("web"))
    await repository.apply(hand_over=True, confirm=lambda plan: asked.append(plan) or True)

    assert len(asked) == 1
    assert created(release) == [
        ("gitrepositorys", "fleet"),
        ("helmreleases", "web"),
        ("kustomizations", "apps"),
        ("kustomizations", "root"),
    ]
    assert await owners(release, config_map("plain")) == await owners(release, web) == {"kustomize-controller"}
    assert await owners(release, workload("web")) == {"helm-controller"}
    assert (await release.live(workload("web")))["spec"] == before["spec"]
    assert not await moorage.aio.releases(**release.options())
    assert len(await release.client.list(SECRETS, storage, labels="owner=helm,name=front,status=deployed")) == 1

    writes = len(release.writes())
    await repository.apply(hand_over=True)
    assert len(release.writes()) == writes


async def test_helm_upgrades_a_helm_release_from_its_record(repository, release):
    chart = write_chart(
        repository.folder / "chart",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: web}, data: {{ toJson .Values }} }",
    )
    repository.write_flux(apps=[repository.helm_release("web", values={"a": "git", "dropped": "git"})])
    await repository.apply(hand_over=True)
    # Only helm-controller can apply as its own field manager, so this upgrade goes by the record alone.
    GitOps(release).run("helm", "upgrade", "web", chart, "--server-side=false", "--set=a=next", "-n", release.namespace)
    assert (await release.live(config_map("web")))["data"] == {"a": "next"}


@pytest.mark.parametrize("tool", ["argocd", "flux"])
async def test_a_password_that_the_controller_would_replace_has_to_be_given(repository, release, tool):
    write_chart(repository.folder / "chart", PASSWORD)

    def write(**values):
        if tool == "flux":
            repository.write_flux(apps=[repository.helm_release("web", values=values)])
        else:
            repository.write_argocd(repository.application("web", "chart", helm={"valuesObject": values}))

    write()
    [web] = (each for each in (await repository.run("plan", hand_over=True)).releases if each.release == "web")
    assert "will replace the generated password" in " ".join(web.notes)
    assert not web.ok
    with pytest.raises(InputError, match=f"would replace the generated password of Secret {release.namespace}/login"):
        await repository.apply(hand_over=True)
    assert not release.writes()
    write(password="given-by-the-user")
    await repository.apply(hand_over=True)


async def test_a_password_that_the_first_upgrade_would_delete_is_refused(repository, release):
    once = "{{ if .Release.IsInstall }}\n" + json.dumps(PASSWORD) + "\n{{ end }}"
    write_chart(repository.folder / "chart", once, config_map("web"))
    repository.write_flux(apps=[repository.helm_release("web")])
    with pytest.raises(InputError, match=f"first upgrade would delete Secret {release.namespace}/login"):
        await repository.apply(hand_over=True)
    assert not release.writes()


async def test_argo_cd_is_not_left_to_prune_a_volume_that_the_apply_has_kept(repository, release):
    web = repository.application("web", "web")
    web["spec"]["syncPolicy"] = {"automated": {"prune": True}}
    repository.write_argocd(web)
    repository.write({"web/a.yaml": [config_map("web"), claim("data")]})
    await repository.apply()
    repository.write({"web/a.yaml": [config_map("web")]})
    await repository.apply(hand_over=True)
    annotations = (await release.live(claim("data")))["metadata"]["annotations"]
    assert annotations == {f"argocd.{ARGO}/sync-options": "Prune=false,Delete=false"}
    assert f"argocd.{ARGO}/tracking-id" in (await release.live(config_map("web")))["metadata"]["annotations"]


async def test_nothing_is_written_if_the_hand_over_cannot_be_whole(repository, release):
    alert = thing("notification.toolkit.fluxcd.io/v1beta3", "Alert", "a", namespace=release.namespace)
    repository.write_flux(apps=[config_map("plain"), alert])
    with pytest.raises(InputError, match="neither the cluster nor the repository has the CRD of notification"):
        await repository.apply(hand_over=True)
    with pytest.raises(InputError, match="takes no NAME"):
        await repository.apply("apps", hand_over=True)
    (repository.folder / "cluster/root.yaml").unlink()
    with pytest.raises(InputError, match="does not define Kustomization flux-system/flux-system"):
        await repository.apply(hand_over=True)
    assert not release.writes()


async def test_a_rejected_object_of_the_controller_forgets_nothing(repository, release):
    def write(namespace, name):
        repository.write_flux(apps=[config_map("plain")])
        source = thing(f"{SOURCE}/v1", "GitRepository", name, namespace=namespace, spec={"url": URL})
        (repository.folder / "apps/source.yaml").write_text(moorage.to_yaml([source]))

    write(release.namespace, "Not_A_Name")
    with pytest.raises(InputError, match=r"server rejects .*\nGitRepository \S+/Not_A_Name: .*Invalid value"):
        await repository.apply(hand_over=True)
    assert not release.writes()

    # The server checks nothing in a namespace that does not exist yet.
    write(f"{release.namespace}-later", "Not_A_Name")
    failed = await repository.run("apply", hand_over=True)
    assert all("cannot write GitRepository" in each.error and "Invalid value" in each.error for each in failed.releases)
    assert {each.release for each in await moorage.aio.releases(**release.options())} == {"root", "apps"}
    write(f"{release.namespace}-later", "a-name")
    await repository.apply(hand_over=True)
    assert not await moorage.aio.releases(**release.options())
    assert await owners(release, config_map("plain")) == {"kustomize-controller"}


async def test_argo_cd_gets_what_lies_beside_its_root_and_can_drop_a_field(repository, release):
    repository.write({"web/a.yaml": [config_map("web", k="v")]})
    project = thing(f"{ARGO}/v1alpha1", "AppProject", "team")
    repository.write_argocd(web := repository.application("web", "web"), beside=[project])
    await repository.apply(hand_over=True)
    assert created(release) == [("appprojects", "team"), ("applications", "web"), ("applications", "root")]
    assert await owners(release, config_map("web")) == await owners(release, web) == {"argocd-controller"}
    annotations = (await release.live(config_map("web")))["metadata"]["annotations"]
    assert json.loads(annotations["kubectl.kubernetes.io/last-applied-configuration"])["data"] == {"k": "v"}


@pytest.mark.parametrize("tool", ["argocd", "flux"])
async def test_a_hand_over_that_is_cut_short_at_any_write_is_finished_by_the_next(repository, release, tool):
    if tool == "flux":
        if "MOORAGE_SOAK_ROUNDS" not in os.environ:
            pytest.skip("`make soak` runs this")
        write_chart(repository.folder / "chart", config_map("web"))
        repository.write_flux(apps=[repository.helm_release("web")])
        manager, objects = "helm-controller", 4
    else:
        repository.write({"web/a.yaml": [config_map("web")]})
        template = {"metadata": {"name": "{{name}}"}, "spec": repository.application("web", "web")["spec"]}
        spec = {"generators": [{"list": {"elements": [{"name": "web"}]}}], "template": template}
        repository.write_argocd(thing(f"{ARGO}/v1alpha1", "ApplicationSet", "all", spec=spec))
        manager, objects = "argocd-controller", 2
    await repository.apply()
    uid = await release.uid(config_map("web"))
    assert await cut_short(lambda: repository.run("apply", hand_over=True)) > objects + 1
    assert await owners(release, config_map("web")) == {manager}
    assert await release.uid(config_map("web")) == uid
    assert len(set(created(release))) == objects
    assert not await release.client.list(SECRETS, release.namespace, labels="moorage.dev/release")
    assert len(await release.client.list(SECRETS, release.namespace, labels="owner=helm")) == (tool == "flux")
