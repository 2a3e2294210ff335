"""What it takes to run the operator in a cluster."""

from pathlib import Path

import jinja2
import yaml

from moorage.manifest.manifest import Manifest
from moorage.offline import load
from moorage.operator.config import Settings


def manifests(settings: Settings, *, image: str) -> Manifest:
    here = Path(__file__).parent
    template = jinja2.Template((here / "deployment.yaml.j2").read_text(), undefined=jinja2.StrictUndefined)
    return load(here / "crd.yaml") + Manifest(yaml.safe_load_all(template.render(settings=settings, image=image)))
