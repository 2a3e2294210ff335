"""What it takes to run the operator in a cluster."""

from pathlib import Path

import jinja2
import yaml

from moorage.errors import InputError
from moorage.manifest.manifest import Manifest
from moorage.offline import load
from moorage.operator.config import Settings

PORT = 8080  # of the probes and metrics


def manifests(settings: Settings, *, image: str) -> Manifest:
    if (hooks := settings.hooks) and (
        hooks.host not in ("", "0.0.0.0", "::") or hooks.port < 1024 or hooks.port == PORT
    ):
        raise InputError(f"in a pod, --listen-hooks takes no host, and a port above 1023 but not {PORT}, such as :8081")
    here = Path(__file__).parent
    template = jinja2.Template((here / "deployment.yaml.j2").read_text(), undefined=jinja2.StrictUndefined)
    text = template.render(settings=settings, image=image, port=PORT)
    return load(here / "crd.yaml") + Manifest(yaml.safe_load_all(text))
