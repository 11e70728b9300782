"""The spikes and synaptic operations of a stack, from the counts of its runs.

A spike costs an accumulate for each weight that it reaches, also through a pool. A value that is not zero
costs a product for each, after any pooling.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from fedsnn.snn.network import PlacedLayer, PlacedStack

Count = Any  # a whole number, or a torch tensor of one


class Operations(NamedTuple):
    """The synaptic operations of a forward pass."""

    accumulates: Count = 0  # weights added because of a spike
    products: Count = 0  # weights multiplied by a value that is not zero
    dense_products: Count = 0  # weights multiplied by any value


def total(parts: Sequence[Operations]) -> Operations:
    """The sum of each kind."""
    return Operations(*map(sum, zip(*parts, strict=True)))


def forward_operations(
    stack: PlacedStack, counts: Sequence[Count], values: Count, steps: int = 0, input_steps: int = 0
) -> dict[str, Operations]:
    """The operations of each layer, and last of the readout. `values` says whether the inputs carry values.

    The dense products need the `steps` of all the examples together, and those in which the inputs were new.
    """
    layers = {}
    for number, layer in enumerate(stack.layers):
        path, is_value = layer.input, layer.input.from_values if layer.source else values
        crossed = counts[stack.counted[path.name]] if path.name in stack.counted else counts[0] * path.size
        dense = (steps if layer.source else input_steps) * path.connections // path.pool**2
        parts = [of_kind(is_value, crossed, dense)]
        if layer.recurrent:
            loops = counts[1 + number] * (layer.recurrent.size - 1)
            parts.append(of_kind(not layer.neuron.spiking, loops, steps * loop_synapses(layer)))
        layers[layer.name] = total(parts)
    readout = stack.readout
    crossed = (
        counts[place] if (place := stack.counted.get(readout.name)) else counts[1 + number] * readout.size
    )
    return layers | {"readout": of_kind(readout.from_values, crossed, steps * readout.fan_in * readout.size)}


def of_kind(is_value: Count, crossed: Count, dense: Count) -> Operations:
    """The operations of so many crossings of synapses, by values or else by spikes."""
    return Operations(crossed - crossed * is_value, crossed * is_value, dense * is_value)


def loop_synapses(layer: PlacedLayer) -> int:
    """The number of a layer's recurrent synapses."""
    return layer.recurrent.size * (layer.recurrent.size - 1) if layer.recurrent else 0


def backward_products(layer: PlacedLayer, steps: int, reaches_input: bool) -> int:
    """One example's products in BPTT: errors cross the input synapses at each step, and recurrent ones."""
    return reaches_input * steps * layer.input.connections + (steps - 1) * loop_synapses(layer)
