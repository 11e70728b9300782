"""The folder of a run or a sweep: writing it, loading it and drawing it."""

import lazy_loader

__getattr__ = lazy_loader.attach(__name__, submodules=["plots"])[0]  # so that a run need not load matplotlib
