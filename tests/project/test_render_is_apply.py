"""`render` gives exactly the objects that `apply` deploys."""

import random
import shutil
from pathlib import Path

import pytest

import moorage
from moorage import Patch, Sources, to_yaml
from moorage.manifest.secrets import masked
from moorage.transforms import in_namespace
from tests.builders import config_map, crd, widget
from tests.helm.charts import generated
from tests.releases import succeeded

pytestmark = pytest.mark.usefixtures("tools")
EXAMPLES = Path(__file__).parents[2] / "examples"


async def deployed(release, *names):
    """The objects of the releases' latest revisions, with Secrets' values masked."""
    stored = moorage.Manifest().append(*[await moorage.aio.show(name, **release.options()) for name in names])
    return list(stored.transform(in_namespace(release.namespace)))


@pytest.mark.parametrize("path", ["shop", "kustomize/overlays/production", "helm", "tanka/environments/default"])
async def test_the_examples(release, tmp_path, path):
    copy = shutil.copytree(EXAMPLES, tmp_path / "examples")
    spec = copy / "tanka/environments/default/spec.json"
    spec.write_text(spec.read_text().replace("monitoring", release.namespace))  # other tests use that namespace
    patches = [Patch({"data": {"a": "b"}}, {"kind": "ConfigMap"})] if path == "shop" else []
    sources = Sources(copy / path, patches=patches)
    rendered = moorage.render(sources, name=release.name, namespace=release.namespace)
    succeeded(await moorage.aio.apply(release.name, sources, **release.options(wait=False)))
    assert await deployed(release, release.name) == list(map(masked, rendered))


@pytest.mark.parametrize("seed", range(3))
async def test_generated_projects(project, seed):
    dice, release = random.Random(seed), project.cluster
    condition = f'{{{{- if .Capabilities.APIVersions.Has "{release.group}/v1/Widget" }}}}'
    custom = "\n".join([condition, to_yaml([widget(release.group)]), "{{- end }}"])
    told = config_map("told", to="{{ .Release.Name }} in {{ .Release.Namespace }}", value="{{ .Values.a }}")
    releases = {
        "kinds": [
            crd(release.group),
            *(config_map(f"plain-{n}", k=str(dice.random())) for n in range(dice.randrange(3))),
        ],
        "asking": project.chart("asking", custom=custom, told=to_yaml([told])) | {"set": [f"a=a{dice.random()}"]},
        "hooked": {"sources": [str(dice.choice(generated(project.folder, seed)))], "images": {"app": ":9"}},
    }
    project.write(**dict(dice.sample(list(releases.items()), len(releases))))
    rendered = moorage.render(project.read())
    assert "Widget" in [each["kind"] for each in rendered]
    await project.apply(wait=False)
    assert await deployed(release, *releases) == list(map(masked, rendered))
