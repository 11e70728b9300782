"""Federated learning in spiking neural networks.

The public API is the list in `__init__.pyi`; everything else is private. Names load on first use, so
that `fedsnn --help` does not wait for torch.
"""

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
