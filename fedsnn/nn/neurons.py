"""Modules that make spikes, for use between layers of your own."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fedsnn.data.poisson import CERTAIN
from fedsnn.errors import UsageError
from fedsnn.nn.base import CallReport, SpikingModule, checked_surrogate, require_batch, sizes, torch_generator
from fedsnn.snn.fusing import Fuse
from fedsnn.snn.initial import first_positions
from fedsnn.snn.neurons import Neuron
from fedsnn.snn.torch import layers


class Neurons(SpikingModule):
    """Spiking neurons, which turn currents into spikes over all steps, starting from rest.

    Both are shaped examples × steps × size. Further axes may follow, as after a convolution with `size`
    channels, and the neurons of a channel then share their learned constants. `fuse` says whether
    `torch.compile` fuses their loop over time in training.
    """

    def __init__(
        self,
        neuron: Neuron,
        size: int | Sequence[int],
        *,
        surrogate: str = "triangle",
        surrogate_width: float = 0.5,
        fuse: Fuse = "auto",
    ) -> None:
        if not isinstance(neuron, Neuron):
            raise UsageError(
                f"Neurons needs a fedsnn.Neuron, such as fedsnn.LIFNeuron(), and not {neuron!r}."
            )
        super().__init__([f"{name}_position" for name in neuron.learned()], fuse)
        self.surrogate = checked_surrogate(surrogate, surrogate_width)
        self.neuron, self.shape = neuron, sizes("size", size)
        for name, positions in first_positions(neuron, self.shape[0], torch_generator()).items():
            tensor = torch.tensor(positions, dtype=torch.float32)
            self.register_parameter(f"{name}_position", torch.nn.Parameter(tensor))

    def forward(self, currents: Tensor) -> Tensor:
        """The spikes, as zeros and ones."""
        self._constrain()
        require_batch("Neurons", currents, getattr(self, self.bounded[0]).device if self.bounded else None)
        if currents.shape[2 : 2 + len(self.shape)] != self.shape or not currents.is_floating_point():
            raise UsageError(
                f"These Neurons take floats shaped examples × steps × {' × '.join(map(str, self.shape))}, "
                f"and not {currents.dtype} shaped {tuple(currents.shape)}."
            )
        learned, by_channel = {}, (-1, *[1] * (currents.ndim - 3))
        for name, (low, high, _) in self.neuron.learned().items():
            positions = getattr(self, f"{name}_position").to(currents.dtype)
            learned[name] = low + (high - low) * positions.reshape(by_channel)
        at_rest = (torch.zeros_like(currents[:, 0]),) * (1 + self.neuron.variables)
        dynamics = layers.Dynamics(self.neuron, self.surrogate)
        with self._fusing(currents, 1, currents.shape[2:].numel()):
            spikes = layers.run_neurons(dynamics, learned, currents, at_rest, None).spikes
        for observe in self.observers:
            counts = {"": spikes.count_nonzero()} if self.neuron.spiking else {}
            observe(CallReport({"": spikes.flatten(2).mean(1)}, counts, spikes.shape[1]))
        return spikes

    def extra_repr(self) -> str:
        """What `print` shows."""
        return f"{self.neuron}, size={self.shape}"


class PoissonSpikes(torch.nn.Module):
    """Poisson coding: each value x becomes a spike with the chance x, drawn from torch's random stream.

    If `signed`, as for standardised pictures, it becomes a spike of its own sign with the chance |x| / 2.
    """

    def __init__(self, signed: bool = False) -> None:
        super().__init__()
        self.certain = CERTAIN["signed" if signed else "unsigned"]

    def forward(self, values: Tensor) -> Tensor:
        """Spikes in the shape of the values, which are examples × steps × inputs."""
        require_batch("PoissonSpikes", values, None)
        return values.sign() * (torch.rand(values.shape, device=values.device) < values.abs() / self.certain)
