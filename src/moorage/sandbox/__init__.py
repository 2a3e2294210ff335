"""A local control plane with a simulated node. `Sandbox` and the pytest plugin in `fixture` are public."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
