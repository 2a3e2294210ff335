"""The files that a helmfile was built from, as far as they are on this machine."""

import glob
import os
import re
from pathlib import Path

from moorage.manifest.definition import dig
from moorage.sources.helmfile.state import Helmfile

ACTION = re.compile(r"\{\{.*?\}\}(`\s*\}\})?")  # of a template, which may quote another
_FILE_NAME = re.compile(r"(?<![\w./*-])[\w./*-]+\.(?:ya?ml|json|gotmpl)\b")


def named_files(helmfile: Helmfile) -> dict[Path, str]:
    """The text of the helmfile, of each file that it names, and so on. A template in a name stands for anything."""
    prefixes = {"", *(release.values_path_prefix for release in helmfile.state.releases)}
    texts: dict[Path, str] = {}
    pending = _matching(helmfile.home, glob.escape(helmfile.name))
    pending += [path for file in _secrets_files(helmfile) for path in _matching(helmfile.home, file)]
    while pending:
        if (path := pending.pop()) in texts:
            continue
        text = texts[path] = path.read_text(encoding="utf-8", errors="replace")
        for name in {*_FILE_NAME.findall(text), *_FILE_NAME.findall(ACTION.sub("*", text))}:
            if not name.startswith("/"):  # that is the rest of a URL, or a path in a container
                pending += _matching(path.parent, name)
                pending += [each for prefix in prefixes for each in _matching(helmfile.home, prefix + name)]
    return texts


def _matching(folder: Path, pattern: str) -> list[Path]:
    paths = (folder / name for name in glob.glob(pattern, root_dir=folder))  # noqa: PTH207 - it may be absolute
    return [path.resolve() for path in paths if path.is_file() and os.access(path, os.R_OK)]


def has_every_secrets_file(helmfile: Helmfile) -> bool:
    """Whether each file under the environments' `secrets` is here, and is YAML or JSON."""
    return all(_FILE_NAME.fullmatch(file) and _matching(helmfile.home, file) for file in _secrets_files(helmfile))


def _secrets_files(helmfile: Helmfile) -> list[str]:
    return [str(file) for each in helmfile.state.environments.values() for file in dig(each, "secrets") or ()]
