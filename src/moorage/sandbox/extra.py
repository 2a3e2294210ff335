"""Imported ahead of the sandbox's optional libraries, so that their absence is a message and no traceback."""

from importlib.util import find_spec

from moorage.errors import InputError


def require() -> None:
    if not all(map(find_spec, ("cryptography", "filelock", "platformdirs", "rattler", "trustme"))):
        raise InputError('the sandbox needs the "sandbox" extra: in moorage\'s folder, run pip install ".[sandbox]"')
