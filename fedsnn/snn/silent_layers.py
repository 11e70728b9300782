"""Scaling the initial weights from a forward pass, where a layer would otherwise start silent."""

import math
from collections.abc import Callable

import numpy as np

from fedsnn.snn.initial import InputScale
from fedsnn.snn.network import PlacedStack
from fedsnn.snn.trainable import Floats

# From the weights to each layer's spikes and potentials on some examples.
Record = Callable[[dict[str, np.ndarray]], list[tuple[np.ndarray, np.ndarray]]]

SILENT_RATE = 0.01  # spikes per neuron per step
MOST_EXAMPLES = 16
MOST_RECORDED = 10_000_000  # neurons × steps × examples
PATCH = 4  # the side of the squares within which a simulated picture is alike
# A scale is a power of this, so that the rounding of a pass, which differs between engines, does not show.
SCALE_STEP = 2 ** (1 / 8)


def rescale_silent_layers(stack: PlacedStack, tensors: dict[str, np.ndarray], record: Record) -> None:
    """If any layer is silent, scale up in turn each whose potentials spread by less than `init_gain`."""
    records = record(tensors)
    if all(spikes.mean() >= SILENT_RATE for spikes, _ in records):
        return
    for number, layer in enumerate(stack.layers):
        spread = math.sqrt(np.square(records[number][1]).mean(dtype=np.float64))
        wanted = stack.settings.init_gain * layer.neuron.threshold
        if 0 < spread < wanted and (steps := round(math.log(wanted / spread, SCALE_STEP))):
            for name in filter(None, (layer.input.name, layer.input.gain)):
                tensors[name] = tensors[name] * SCALE_STEP**steps
            if layer is not stack.layers[-1]:
                records = record(tensors)


def examples_to_record(stack: PlacedStack, steps: int) -> int:
    """How many examples such a pass takes."""
    return min(max(MOST_RECORDED // (steps * sum(stack.neurons.values())), 1), MOST_EXAMPLES)


def simulated_inputs(stack: PlacedStack, scale: InputScale, generator: np.random.Generator) -> Floats:
    """Random examples × steps × inputs of this scale. As in pictures, neighbouring places are alike."""
    rows, columns, channels = stack.layers[0].input.source
    leading = examples_to_record(stack, scale.steps), 1 if scale.is_static else scale.steps
    coarse = generator.random((*leading, -(-rows // PATCH), -(-columns // PATCH), channels), np.float32)
    y, x = np.indices((rows, columns)) // PATCH
    draws = coarse[:, :, y, x].reshape(*leading, -1)
    levels = np.maximum(1 - draws / np.float32(scale.density or 1), 0)  # where not 0, their mean square is ⅓
    values = (
        levels > 0
        if scale.mean_square == 1 and not scale.is_static
        else levels * math.sqrt(3 * scale.mean_square)
    )
    return np.broadcast_to(values, (leading[0], scale.steps, stack.inputs)).astype(np.float32)
