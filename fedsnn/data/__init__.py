"""From recordings to shards: readers, encoders, the HDF5 store and partitions.

The names in `__init__.pyi` load on first use, since a process needs few of the data sets.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
