"""Whether the Helm on PATH can render a tenant's charts. The operator serves other sources either way."""

import re

from moorage.errors import InputError
from moorage.operator.config import RENDER_SECONDS
from moorage.operator.logs import log
from moorage.sources.files import Tree
from moorage.sources.process import Runner, scratch_folder
from moorage.sources.render.helm.renderer import run_helm

OLDEST = (3, 16)  # the first that can skip a chart's schema, whose $ref could name any file or URL


def check_helm() -> None:
    with scratch_folder() as scratch:
        runner = Runner(Tree.of(scratch), RENDER_SECONDS)
        try:
            printed = run_helm(["version", "--short"], runner, "a chart").decode(errors="replace")
        except InputError as error:
            log(str(error), level="warning")
            return
    if (found := re.search(r"v(\d+)\.(\d+)", printed)) and (int(found[1]), int(found[2])) < OLDEST:
        log(f"charts need Helm {OLDEST[0]}.{OLDEST[1]} or later, and the helm on PATH is {found[0]}", level="error")
