"""What the modules of `fedsnn.nn` share: their reports, their bounds and their checks."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedsnn.errors import UsageError
from fedsnn.snn.fusing import Fuse, fusing, is_fused, loop_work, repays_fusing
from fedsnn.snn.operations import Operations
from fedsnn.snn.surrogates import Surrogate, shape_named


class CallReport(NamedTuple):
    """What one call of a spiking module did."""

    rates: dict[str, Tensor]  # by layer, examples × neurons
    spikes: dict[str, Tensor]  # their number, for the layers that spike
    steps: int
    operations: Sequence[Operations] = ()  # of each layer of synapses
    backward_products: int = 0  # those that will carry errors back
    inputs: int = 0  # the entries that its first synapses were given


class SpikingModule(torch.nn.Module):
    """A module whose spikes and operations a federated run can count."""

    def __init__(self, bounded: Sequence[str] = (), fuse: Fuse = "auto") -> None:
        if not isinstance(fuse, bool) and fuse != "auto":
            raise UsageError(f"fuse={fuse!r} must be True, False or 'auto'.")
        super().__init__()
        self.fuse, self._work, self._has_fused = fuse, 0.0, False
        self.bounded = bounded  # the parameters that hold positions from 0 to 1
        self.observers: list[Callable[[CallReport], None]] = []

    def _fusing(self, batch: Tensor, layers: int, neurons: int) -> AbstractContextManager[None]:
        """Under "auto" a federated run decides. Outside one, a module fuses once it has long trained."""
        if torch.compiler.is_compiling() or (self.fuse == "auto" and is_fused() is not None):
            return nullcontext()
        if self.fuse != "auto":
            return fusing(self.fuse)
        if torch.is_grad_enabled() and not self._has_fused:
            self._work += loop_work(batch.shape[1], layers, len(batch) * neurons, batch.device.type)
            self._has_fused = repays_fusing(self._work)
        return fusing(self._has_fused)

    def _constrain(self) -> None:
        """Torch's optimisers know no bounds, so what a step has moved beyond them is put back before use."""
        for name in self.bounded:
            attrgetter(name)(self).data.clamp_(0, 1)


def checked_surrogate(shape: str, width: float) -> Surrogate:
    """A surrogate of this shape and width, if both are valid."""
    shape_named(shape)
    if not 0 < width < math.inf:
        raise UsageError(f"surrogate_width={width} must be a number above 0.")
    return Surrogate(shape, width)


def sizes(name: str, given: Any) -> tuple[int, ...]:
    """A size or a shape, checked."""
    shape = tuple(given) if isinstance(given, Sequence) else (given,)
    if not shape or not all(isinstance(size, int | np.integer) and size > 0 for size in shape):
        raise UsageError(f"{name} must be made of whole numbers above 0, and not {given!r}.")
    return tuple(map(int, shape))


def require_batch(module: str, batch: Any, device: torch.device | None) -> None:
    """Raise `UsageError` unless this is a dense tensor of some examples and steps, on the device."""
    if not isinstance(batch, Tensor) or batch.layout != torch.strided or batch.is_nested:
        found = "a sparse or nested one" if isinstance(batch, Tensor) else f"a {type(batch).__name__}"
        raise UsageError(f"{module} takes a dense torch.Tensor, and not {found}.")
    if batch.ndim < 3 or not batch.numel():
        raise UsageError(
            f"{module} takes a tensor shaped examples × steps × inputs, with at least one of each, and not "
            f"{tuple(batch.shape)}."
        )
    if device is not None and batch.device != device:
        raise UsageError(
            f"The parameters of this {module} are on the device {device}, and its inputs on {batch.device}. "
            "Move one of them with .to(device)."
        )


def torch_generator() -> np.random.Generator:
    """A NumPy generator that follows torch's random stream, and so `torch.manual_seed`."""
    return np.random.default_rng(int(torch.randint(2**62, (), device="cpu")))
