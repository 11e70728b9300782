"""The initial weights of a stack, scaled so that potentials spread by about `init_gain` thresholds."""

import math
from typing import NamedTuple

import numpy as np

from fedsnn.snn.network import PlacedStack, Synapses
from fedsnn.snn.neurons import Neuron

RECURRENT_GAIN = 0.3  # weak enough that activity dies out when the input stops
ASSUMED_RATE = 0.15  # of a hidden layer, in spikes per neuron per step
# The mean and the variance of a hidden neuron's output.
SPIKES = ASSUMED_RATE, ASSUMED_RATE * (1 - ASSUMED_RATE)
RELU_OUTPUT = math.sqrt(1 / math.pi), 1 - 1 / math.pi


class InputScale(NamedTuple):
    """All that the initial weights know of the data."""

    density: float  # the share of inputs that are not zero
    mean_square: float = 1.0  # of those inputs
    is_static: bool = False  # whether an example is the same at every step
    steps: int = 16  # of an example

    def power(self, fan_in: int) -> float:
        """The summed squares of so many inputs.

        At least one input counts, so that a single spike in nearly silent data is not given a huge weight.
        """
        return max(fan_in * self.density, 1.0) * self.mean_square


def current_spreads(stack: PlacedStack, scale: InputScale) -> list[float]:
    """The standard deviation of each layer's currents. Random ones add up in squares, steady ones plainly."""
    spreads = []
    for layer in stack.layers:
        decay, neuron = layer.neuron.typical_decay, layer.neuron
        if abs(decay) >= 1:  # without a leak, only the end of the example limits the sum
            decay = 1 - 1 / scale.steps
        steady = scale.is_static and layer.source is None
        leak = 1 - decay if steady else math.sqrt(1 - decay**2)
        leak = leak if neuron.spiking else math.sqrt(2)  # He's: the outputs then have a mean square of 1
        spreads.append(stack.settings.init_gain * neuron.threshold * leak / neuron.typical_gain)
    return spreads


def input_spreads(stack: PlacedStack, scale: InputScale) -> list[float]:
    """The standard deviation of each layer's input weights."""
    powers = []
    for layer in stack.layers:
        mean, variance = RELU_OUTPUT if layer.input.from_values else SPIKES
        pooled = mean**2 + variance / layer.input.linear_part.pool**2
        fan_in = layer.input.fan_in
        powers.append(max(fan_in * pooled, 1.0) if layer.source else scale.power(fan_in))
    return [
        spread / math.sqrt(power) for spread, power in zip(current_spreads(stack, scale), powers, strict=True)
    ]


def first_positions(neuron: Neuron, size: int, generator: np.random.Generator) -> dict[str, np.ndarray]:
    """For each learned constant, where so many neurons start between its bounds."""
    return {
        name: generator.random(size) if start is None else np.full(size, (start - low) / (high - low or 1))
        for name, (low, high, start) in neuron.learned().items()
    }


def initial_tensors(
    stack: PlacedStack, scale: InputScale, generator: np.random.Generator
) -> dict[str, np.ndarray]:
    """Every tensor by its name, with a readout for each layer."""
    tensors = {}
    spreads = zip(stack.layers, current_spreads(stack, scale), input_spreads(stack, scale), strict=True)
    for layer, current, spread in spreads:
        size = layer.feature_map.channels
        tensors[layer.input.name] = generator.normal(0, spread, layer.input.shape)
        if layer.recurrent:
            weak = current * RECURRENT_GAIN / math.sqrt(size)
            tensors[layer.recurrent.name] = generator.normal(0, weak, layer.recurrent.shape)
            np.fill_diagonal(tensors[layer.recurrent.name], 0)
        tensors[layer.bias] = generator.normal(0, 0, size)  # drawn, as in the trials of stored runs
        if layer.input.gain:
            tensors[layer.input.gain] = np.full(size, spread * math.sqrt(layer.input.fan_in))
        if layer.norm:
            unit = stack.settings.init_gain * layer.neuron.threshold
            for name, value in zip(layer.norm[2:], (unit, 0, 1), strict=True):
                tensors[name] = np.full(layer.norm.shape, value, np.float64)
        if layer.delay:
            tensors[layer.delay] = generator.random(layer.input.source.channels)
        for name, positions in first_positions(layer.neuron, size, generator).items():
            tensors[layer.positions[name]] = positions
    for layer in reversed(stack.layers):
        readout = layer.readout
        tensors[readout.name] = generator.normal(0, 1 / math.sqrt(readout.fan_in), readout.shape)
        tensors[f"{readout.name}_bias"] = np.zeros(stack.classes)
    return tensors | xavier_tensors(stack, generator) if stack.settings.init == "xavier" else tensors


def xavier_tensors(stack: PlacedStack, generator: np.random.Generator) -> dict[str, np.ndarray]:
    """The input weights and readouts as torch's `xavier_uniform_` draws them at the gain `init_gain`."""

    def spread(synapses: Synapses) -> float:
        fan_out = synapses.size * (synapses.kernel or 1) ** 2
        return stack.settings.init_gain * math.sqrt(2 / (synapses.fan_in + fan_out))

    tensors = {}
    for layer in stack.layers:
        for synapses in layer.input, layer.readout:
            bound = math.sqrt(3) * spread(synapses)
            tensors[synapses.name] = generator.uniform(-bound, bound, synapses.shape)
        if layer.input.gain:
            norm = spread(layer.input) * math.sqrt(layer.input.fan_in)
            tensors[layer.input.gain] = np.full(layer.input.size, norm)
    return tensors
