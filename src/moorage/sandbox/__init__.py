"""A local control plane with a simulated node. `Sandbox` and the pytest plugin in `fixture` are public."""

from importlib.util import find_spec

import lazy_loader

from moorage.errors import InputError

if not all(map(find_spec, ("cryptography", "filelock", "platformdirs", "rattler", "trustme"))):
    raise InputError('the sandbox needs the "sandbox" extra: in moorage\'s folder, run pip install ".[sandbox]"')

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
