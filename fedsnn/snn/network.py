"""A stack placed on inputs of a known shape: the sizes and names that rules, export and counts all read.

Every feature map is rows × columns × channels, with the channels last. A dense layer is 1 × 1 × neurons.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedsnn.errors import UsageError
from fedsnn.snn.neurons import Neuron, ReLUNeuron
from fedsnn.snn.stack import Layer, Stack

VARIANCE_FLOOR = 1e-8  # under the root of a standardised norm
NORM_EPSILON = 1e-5  # under the root in batch normalisation, as in torch
NORM_MOMENTUM = 0.1  # how far a batch moves the running statistics, as in torch


class FeatureMap(NamedTuple):
    """The shape of a feature map."""

    rows: int
    columns: int
    channels: int

    @property
    def places(self) -> int:
        """Rows × columns."""
        return self.rows * self.columns

    @property
    def units(self) -> int:
        """Places × channels."""
        return self.places * self.channels


@dataclass(frozen=True)
class Synapses:
    """Weights from a feature map, after its pooling, to `size` neurons or channels."""

    name: str  # of the tensor
    source: FeatureMap
    size: int
    pool: int = 1
    kernel: int | None = None
    stride: int = 1
    padding: int = 0
    gain: str | None = None  # the tensor of norms, if the weights are standardised
    boost: float = 1.0  # on the currents, to make up for the sources that a narrowed network lacks
    pooling: str = "mean"  # or "max"
    bits: int | None = None  # to which the effective weights are rounded
    from_values: bool = False  # whether the source is a layer that does not spike

    @cached_property
    def pooled(self) -> FeatureMap:
        """The source after pooling. Rows and columns that do not fill a square are left out."""
        rows, columns, channels = self.source
        return FeatureMap(rows // self.pool, columns // self.pool, channels)

    @cached_property
    def target(self) -> FeatureMap:
        """The neurons that the synapses reach."""
        if self.kernel is None:
            return FeatureMap(1, 1, self.size)
        rows, columns = (
            (side + 2 * self.padding - self.kernel) // self.stride + 1 for side in self.pooled[:2]
        )
        return FeatureMap(rows, columns, self.size)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the tensor of weights."""
        if self.kernel is None:
            return self.pooled.units, self.size
        return self.kernel, self.kernel, self.source.channels, self.size

    @property
    def fan_in(self) -> int:
        """The number of weights that one neuron has."""
        return math.prod(self.shape[:-1])

    @cached_property
    def reach(self) -> NDArray[np.int64]:
        """For each place of the source, how many neurons a spike there reaches."""
        along = []
        for side, pooled, targets in zip(self.source[:2], self.pooled[:2], self.target[:2], strict=True):
            place = np.arange(side)[:, None] // self.pool
            tap = place + self.padding - self.stride * np.arange(targets)
            heard = (tap >= 0) & (tap < (self.kernel or pooled)) & (place < pooled)
            along.append(heard.sum(1))
        return np.outer(*along) * self.size

    @property
    def connections(self) -> int:
        """The number of pairs of a source and a neuron that it reaches."""
        return int(self.reach.sum()) * self.source.channels

    @cached_property
    def pooled_reach(self) -> NDArray[np.int64]:
        """For each place after the pooling, how many neurons a value there reaches."""
        return self.reach[:: self.pool, :: self.pool][: self.pooled.rows, : self.pooled.columns]

    @property
    def is_counted_pooled(self) -> bool:
        """Whether crossings are counted after the pooling. Spikes pass a mean pool one by one."""
        return self.from_values or self.pooling == "max"

    @cached_property
    def linear_part(self) -> "Synapses":
        """The synapses as they act on a signal that has been through their max-pool, if they have one."""
        return replace(self, source=self.pooled, pool=1, pooling="mean") if self.pooling == "max" else self

    def effective(self, tensors: Mapping[str, Any]) -> Any:
        """The weights as they act, fan-in × size, from NumPy or torch tensors. Leading axes are kept."""
        weights = tensors[self.name]
        weights = weights.reshape(*weights.shape[: -len(self.shape)], self.fan_in, self.size)
        if self.gain is not None:
            centred = weights - weights.mean(-2)[..., None, :]
            norms = ((centred**2).sum(-2) + VARIANCE_FLOOR) ** 0.5
            weights = centred * (tensors[self.gain] / norms)[..., None, :]
        elif self.boost != 1:
            weights = self.boost * weights
        return weights if self.bits is None else quantised(weights, self.bits)


def quantised(weights: Any, bits: int) -> Any:
    """Each column on an even grid about 0 that ends at its largest weight. Gradients go straight through.

    With one bit, a weight keeps its sign and gets its column's mean size.
    """
    is_torch = hasattr(weights, "detach")
    fixed = weights.detach() if is_torch else weights
    if bits == 1:
        size = abs(fixed).mean(-2)[..., None, :]
        rounded = size * (fixed > 0) - size * (fixed < 0)
    else:
        largest = abs(fixed).amax(-2) if is_torch else abs(fixed).max(-2)
        spacing = largest.clip(min=1e-30)[..., None, :] / (2 ** (bits - 1) - 1)
        rounded = (fixed / spacing).round() * spacing
    return rounded + (weights - fixed)


class Norm(NamedTuple):
    """A layer's batch normalisation: scale · (I − mean) / √(variance + ε), and the names of those tensors."""

    by_step: bool
    shape: tuple[int, ...]  # of each tensor: the channels, after the steps if it goes by step
    scale: str
    mean: str  # this and the variance are running statistics
    variance: str

    def updated(self, tensors: Mapping[str, Any], mean: Any, variance: Any, count: int) -> dict[str, Any]:
        """The running statistics by name, after a batch whose `count` values had this biased variance."""
        batch = {self.mean: mean, self.variance: variance * (count / (count - 1))}
        return {name: tensors[name] + NORM_MOMENTUM * (own - tensors[name]) for name, own in batch.items()}


@dataclass(frozen=True)
class PlacedLayer:
    """A layer of a placed stack, with its synapses and the names of its tensors."""

    name: str
    prefix: str  # of its tensors' names
    settings: Layer
    neuron: Neuron
    input: Synapses
    recurrent: Synapses | None
    readout: Synapses  # the network's for the last layer; for the others, the one that e-prop may train
    source: str | None = None  # the layer whose output it hears; None for the inputs
    skip: str | None = None  # the layer whose output is added to its spikes, before its dropout and pool
    norm: Norm | None = None

    @property
    def feature_map(self) -> FeatureMap:
        """The shape of its neurons."""
        return self.input.target

    @property
    def shape(self) -> tuple[int, ...]:
        """Its neurons as a trace shows them: a dense layer has one axis."""
        return tuple(self.feature_map) if self.settings.kernel else (self.feature_map.channels,)

    @property
    def bias(self) -> str:
        """The name of the tensor of biases. Under normalisation by step they stay 0."""
        return f"{self.prefix}bias"

    @property
    def delay(self) -> str | None:
        """The tensor of the delay of each channel of the source, as a position from 0 to the longest."""
        return f"{self.prefix}delay_position" if self.settings.delays else None

    @cached_property
    def positions(self) -> dict[str, str]:
        """The tensor of each learned constant. It holds a position between the bounds, from 0 to 1."""
        return {name: f"{self.prefix}{name}_position" for name in self.neuron.learned()}

    def constants(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        """The learned constants' values, for each neuron or channel."""
        return {
            name: low + (high - low) * tensors[self.positions[name]]
            for name, (low, high, _) in self.neuron.learned().items()
        }

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Its tensors, without a readout."""
        synapses = {each.name: each.shape for each in (self.input, self.recurrent) if each}
        vectors = [self.bias, self.input.gain, *self.positions.values()]
        shapes = synapses | {name: (self.feature_map.channels,) for name in vectors if name}
        if self.norm:
            shapes |= dict.fromkeys((self.norm.scale, self.norm.mean, self.norm.variance), self.norm.shape)
        return shapes | {self.delay: (self.input.source.channels,)} if self.delay else shapes


class LayerOutput(NamedTuple):
    """What a layer, or the inputs, give to later layers."""

    name: str | None
    feature_map: FeatureMap
    settings: Layer = Layer(size=1)  # for its pooling; the inputs have none
    boost: float = 1.0
    has_values: bool = False  # whether it comes from neurons that do not spike


class PlacedStack:
    """A stack on inputs of a known shape. With a `share` below 1, each layer has that share of its channels.

    A run of it has these counts: the input's spikes, each layer's spikes or values that are not zero, and
    how often the synapses of each `counted` path were crossed.
    """

    def __init__(
        self,
        settings: Stack,
        inputs: int,
        shape: tuple[int, ...],
        classes: int,
        share: float = 1,
        steps: int | None = None,
    ) -> None:
        self.settings, self.inputs, self.classes = settings, inputs, classes
        self.steps = steps  # only normalisation by step needs to know them
        self.layers = layers = list(self._place(self._input_map(inputs, shape), share))
        self.has_norm = any(layer.norm for layer in layers)
        self.readout = layers[-1].readout
        self.neurons = {layer.name: layer.feature_map.units for layer in layers}
        self.bounded_tensors = [
            name for layer in layers for name in (*layer.positions.values(), layer.delay) if name
        ]
        self.spiking_neurons = {each.name: self.neurons[each.name] for each in layers if each.neuron.spiking}
        norms = [layer.norm for layer in layers if layer.norm]
        self.statistics = [name for norm in norms for name in (norm.mean, norm.variance)]
        # A layer's biases are added after its normalisation, and so are that one's shifts.
        self.norm_tensors = [name for layer in layers if layer.norm for name in (*layer.norm[2:], layer.bias)]
        self.absent_tensors = [layer.bias for layer in layers if layer.norm and layer.norm.by_step]
        # Whether no step depends on another, so that a static input needs only one.
        self.is_stateless = all(
            type(layer.neuron) is ReLUNeuron and not layer.recurrent and not layer.delay for layer in layers
        )
        # An event reaches all of a dense first layer, and a spike all of the readout, so those need no count.
        paths = [layer.input for layer in layers if layer.input.kernel or layer is not layers[0]]
        paths += [self.readout] if self.readout.from_values or layers[-1].skip else []
        self.counted = {path.name: place for place, path in enumerate(paths, 1 + len(layers))}
        self.count_size = 1 + len(layers) + len(self.counted)

    def check_steps(self, steps: int) -> None:
        """Raise `UsageError` if examples of this length cannot be run."""
        if self.absent_tensors and steps != self.steps:
            raise UsageError(
                f"This network has norm=step, with statistics for each of {self.steps} steps, so it cannot "
                f"run examples of {steps}."
            )

    def shapes(self, readouts: Sequence[Synapses] | None = None) -> dict[str, tuple[int, ...]]:
        """The tensors of the layers, and then those of these readouts, by default the last layer's."""
        shapes = {name: shape for layer in self.layers for name, shape in layer.shapes().items()}
        for readout in [self.readout] if readouts is None else readouts:
            shapes |= {readout.name: readout.shape, f"{readout.name}_bias": (readout.size,)}
        return shapes

    def readout_total(self, steps: int) -> float:
        """Σ_t κ^(T−t): the filtered count of a neuron that spikes at every step."""
        return filtered_count(self.settings.readout_decay, steps)

    def step_weights(self, window: range, steps: int) -> NDArray[np.float32]:
        """What each step of a window counts towards a rate. Those of an example sum to 1."""
        return step_weights(self.settings.readout_decay, window, steps)

    def _input_map(self, inputs: int, shape: tuple[int, ...]) -> FeatureMap:
        if self.settings.layers[0].kernel is None:
            return FeatureMap(1, 1, inputs)
        if len(shape) not in (2, 3) or math.prod(shape) != inputs:
            raise UsageError(
                "A convolution needs inputs shaped rows × columns, with or without channels, and this "
                f"data's are shaped {shape or (inputs,)}. Use dense layers, as in model=mlp."
            )
        return FeatureMap(*(*shape, 1)[:3])

    def _place(self, inputs: FeatureMap, share: float) -> Iterator[PlacedLayer]:
        layers, outputs = self.settings.layers, [LayerOutput(None, inputs)]
        for number, layer in enumerate(layers, 1):
            if layer.kernel and number > 1 and not layers[number - 2].kernel:
                raise UsageError(f"Layer {number} of model.layers has a kernel, but follows a dense layer.")
            placed = self._layer(f"layer{number}" if len(layers) > 1 else "hidden", layer, outputs[-1], share)
            own = placed.feature_map
            if min(own.rows, own.columns) < layer.pool:
                rows, columns, _ = placed.input.pooled
                raise UsageError(
                    f"Layer {number} of model.layers gets {rows} × {columns} places, too few for its kernel "
                    "and pool. Use fewer layers, strides or pools."
                )
            if layer.standardise and placed.input.fan_in < 2:
                raise UsageError(f"Layer {number} of model.layers has one input, too few to standardise.")
            readout = replace(placed.readout, name="readout") if number == len(layers) else placed.readout
            if layer.skip:
                earlier = outputs[-layer.skip]
                is_alike = earlier.name and earlier.settings.size == layer.size and earlier.feature_map == own
                if is_alike and earlier.settings.pool == 1 and earlier.has_values == readout.from_values:
                    placed = replace(placed, skip=earlier.name)
                else:
                    name = f"{placed.name}_shortcut"
                    yield self._layer(name, shortcut_for(placed, earlier), earlier, share)
                    placed = replace(placed, skip=name)
            yield replace(placed, readout=readout)
            outputs.append(LayerOutput(placed.name, own, layer, readout.boost, readout.from_values))

    def _layer(self, name: str, layer: Layer, source: LayerOutput, share: float) -> PlacedLayer:
        prefix, size = "" if name == "hidden" else f"{name}.", max(1, math.ceil(share * layer.size - 1e-9))
        synapses = Synapses(
            f"{prefix}input",
            source.feature_map,
            size,
            source.settings.pool,
            layer.kernel,
            layer.stride,
            (layer.kernel or 0) // 2 if layer.padding is None else layer.padding,
            gain=f"{prefix}gain" if layer.standardise else None,
            boost=source.boost,
            pooling=source.settings.pooling,
            from_values=source.has_values,
            bits=layer.bits,
        )
        own, boost, neuron = synapses.target, layer.size / size, layer.neuron or self.settings.neuron
        recurrent = Synapses(f"{prefix}recurrent", own, size, boost=boost, bits=layer.bits)
        readout = Synapses(
            f"{prefix}readout", own, self.classes, layer.pool, boost=boost, from_values=not neuron.spiking
        )
        loop, norm = recurrent if layer.recurrent else None, None
        if layer.norm:
            by_step = layer.norm == "step" and neuron.spiking  # a twin has no steps to tell apart
            if by_step and not self.steps:
                raise UsageError("A layer with norm=step has a scale for each step, so it needs `steps`.")
            shape = (self.steps, size) if by_step and self.steps else (size,)
            norm = Norm(by_step, shape, *(f"{prefix}{each}" for each in ("scale", "mean", "variance")))
        return PlacedLayer(name, prefix, layer, neuron, synapses, loop, readout, source.name, norm=norm)


def shortcut_for(layer: PlacedLayer, source: LayerOutput) -> Layer:
    """The layer that carries a skip across a change of shape: a 1 × 1 convolution, or a dense layer."""
    own, pool = layer.settings, source.settings.pool
    dense = Layer(size=own.size, neuron=own.neuron, norm=own.norm, bits=own.bits)
    if own.kernel is None:
        return dense
    rows, columns = (side // pool for side in source.feature_map[:2])
    for stride in range(1, 65):
        if ((rows - 1) // stride + 1, (columns - 1) // stride + 1) == layer.feature_map[:2]:
            return replace(dense, kernel=1, stride=stride)
    raise UsageError(
        f"The skip into {layer.name} comes from {rows} × {columns} places, which no stride turns into its "
        f"{layer.feature_map.rows} × {layer.feature_map.columns}. Give the layers between them padding."
    )


def filtered_count(decay: float, steps: int) -> float:
    """Σ_t decay^(steps−t)."""
    return steps if decay == 1 else (1 - decay**steps) / (1 - decay)


@lru_cache(maxsize=1)  # most examples are one window, so this is asked again and again
def step_weights(decay: float, window: range, steps: int) -> NDArray[np.float32]:
    """Each step's share of a filtered count."""
    weights = decay ** (steps - 1.0 - np.array(window)) / filtered_count(decay, steps)
    return np.where(weights < 1e-15, 0, weights).astype(np.float32)  # denormal numbers are very slow
