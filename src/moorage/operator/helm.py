"""Whether the Helm on PATH can render a tenant's charts. The operator serves other sources either way."""

import re
import shutil

from moorage.errors import InputError
from moorage.operator.logs import log
from moorage.sources.render.fingerprint import operators_helm_version

OLDEST = (3, 16)  # the first that can skip a chart's schema, whose $ref could name any file or URL


def check_helm() -> None:
    try:
        printed = operators_helm_version(shutil.which("helm")).decode(errors="replace")
    except InputError as error:
        log(str(error), level="warning")
        return
    if (found := re.search(r"v(\d+)\.(\d+)", printed)) and (int(found[1]), int(found[2])) < OLDEST:
        log(f"charts need Helm {OLDEST[0]}.{OLDEST[1]} or later, and the helm on PATH is {found[0]}", level="error")
