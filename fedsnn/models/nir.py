"""Export to the Neuromorphic Intermediate Representation.

NIR's neurons live in continuous time: tau · dv/dt = −v + r · I. A forward Euler step of `dt` is our neuron
if tau = dt / (1 − decay) and the current is divided by 1 − decay. That factor goes into the weights and
r stays 1, because some importers ignore r. NIR's images have their channels first, and ours last.

The importers of snnTorch and Norse each run only a part of NIR rightly, so a graph is written for one of
them, within that part.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike

from fedsnn.errors import UsageError
from fedsnn.files import atomic_path
from fedsnn.learning.layout import Vector
from fedsnn.learning.minibatch_rule import placed_stack
from fedsnn.learning.rule import Task
from fedsnn.learning.stack_engine import stack_layout
from fedsnn.snn.model import Model
from fedsnn.snn.network import NORM_EPSILON, FeatureMap, PlacedLayer, PlacedStack, Synapses
from fedsnn.snn.neurons import ALIFNeuron, LIFNeuron
from fedsnn.snn.stack import Layered

Importer = Literal["nir", "snntorch", "norse"]
SNNTORCH_DT = 1e-4  # seconds: its importer takes every step to be this long


def export_model(
    model: Model, task: Task, parameters: Vector, dt_ms: float, path: Path, importer: Importer = "nir"
) -> None:
    """Write a LIF network for steps of `dt_ms`. The graph's metadata says how to read the class from it."""
    network = _exportable(model, task)
    _require_importable(network, importer)
    try:
        import nir
    except ImportError as error:
        raise UsageError("Export needs the nir package: pip install '.[nir]'.") from error
    if path.exists() and not _is_an_export(path):
        raise UsageError(f"{path} exists, and is not a graph that fedsnn exported. Choose another name.")
    layout = stack_layout(network, [network.readout])
    # The readouts that e-prop gives the lower layers come last, and take no part in a prediction.
    if len(parameters) not in (
        layout.size,
        stack_layout(network, [each.readout for each in network.layers]).size,
    ):
        raise UsageError(f"The model has {layout.size:,} parameters, not {parameters.size:,}.")
    graph = _Graph(
        nir, layout.views(parameters), SNNTORCH_DT if importer == "snntorch" else dt_ms / 1000, importer
    )
    first, readout_decay = network.layers[0].input, network.settings.readout_decay
    graph.append(
        "input", nir.Input(_channels_first(first.source) if first.kernel else np.array([task.inputs]))
    )
    outputs: dict[str | None, _Signal] = {None: _Signal(["input"], first.kernel is not None)}
    for layer in network.layers:
        graph.signal = outputs[layer.source]
        graph.add_layer(layer)
        if layer.skip:
            graph.signal.nodes.extend(outputs[layer.skip].nodes)
        outputs[layer.name] = graph.signal
    total = network.readout_total(task.steps) * (1 - readout_decay or 1)
    weights, bias = network.readout.effective(graph.tensors), graph.tensors["readout_bias"]
    graph.add_synapses("readout", network.readout, weights / total, bias / total)
    if readout_decay < 1:
        graph.append("readout_leak", nir.LI(**graph.leaky((task.classes,), readout_decay)))
    graph.append("output", nir.Output(np.array([task.classes])))
    logits = "last step" if readout_decay < 1 else "sum over steps"
    metadata = {"dt": graph.dt, "steps": task.steps, "logits": logits, "for": importer}
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path) as partial:
        nir.write(partial, nir.NIRGraph(graph.nodes, graph.edges, metadata=metadata))


def _exportable(model: Model, task: Task) -> PlacedStack:
    if not isinstance(model, Layered):
        kind = type(model).__name__
        raise UsageError(
            f"Only model=lif and stacks of LIF neurons can be exported to NIR, and this is {kind}."
        )
    network = placed_stack(model, task)
    for layer in network.layers:
        neuron = layer.neuron
        if type(neuron) is not LIFNeuron:
            lacks = (
                "adaptive threshold" if type(neuron) is ALIFNeuron else f"node for {type(neuron).__name__}"
            )
            raise UsageError(f"This model cannot be exported: NIR has no {lacks}. Train LIF neurons.")
        obstacles = {
            "norm=step, and NIR's weights are the same at every step": layer.settings.norm == "step",
            "pooling=max, for which NIR has no node": layer.settings.pooling == "max",
            "delays, which fedsnn does not write to NIR": layer.settings.delays,
        }
        if found := next((obstacle for obstacle, applies in obstacles.items() if applies), None):
            raise UsageError(f"This model cannot be exported: {layer.name} has {found}.")
    return network


def _require_importable(network: PlacedStack, importer: Importer) -> None:
    """Refuse what that importer would fail on, or would run wrongly without a word."""
    if importer not in get_args(Importer):
        raise UsageError(f"Cannot export for {importer}. Choose from: {', '.join(get_args(Importer))}.")
    neurons: list[Any] = [layer.neuron for layer in network.layers]
    obstacles = {
        "a reset by subtraction (set model.reset=zero, or in a stack model.neuron.reset=zero)": any(
            neuron.reset != "zero" for neuron in neurons
        ),
        "a recurrent layer (set model.topology=feedforward, or in a stack leave recurrent out)": any(
            layer.recurrent for layer in network.layers
        ),
        "a skip (leave skip out)": any(layer.skip for layer in network.layers),
        "a leaky readout (set model.readout_decay=1)": network.settings.readout_decay < 1,
    }
    if importer != "nir" and (found := [obstacle for obstacle, applies in obstacles.items() if applies]):
        raise UsageError(
            f"The importer of {importer} cannot run {' or '.join(found)}. Train a network without that, "
            "or export for nir."
        )


def _is_an_export(path: Path) -> bool:
    import h5py

    with suppress(OSError), h5py.File(path, "r") as file:
        return all(f"node/metadata/{key}" in file for key in ("dt", "steps", "logits"))
    return False


def _channels_first(feature_map: FeatureMap) -> np.ndarray:
    return np.array([feature_map.channels, feature_map.rows, feature_map.columns])


def _floats(values: ArrayLike) -> Vector:
    return np.ascontiguousarray(values, np.float32)


class _Signal(NamedTuple):
    """The sum of some nodes' outputs. In NIR, a node hears the sum of all that lead to it."""

    nodes: list[str]
    has_images: bool


class _Graph:
    """The nodes and edges so far. The next node hears `signal`."""

    def __init__(self, nir: Any, tensors: Mapping[str, Vector], dt: float, importer: Importer) -> None:
        self.nir, self.tensors, self.dt, self.importer = nir, tensors, dt, importer
        self.nodes: dict[str, Any] = {}
        self.edges: list[tuple[str, str]] = []
        self.signal = _Signal([], False)

    def append(self, name: str, node: Any) -> None:
        self.nodes[name] = node
        self.edges += [(source, name) for source in self.signal.nodes]
        self.signal = self.signal._replace(nodes=[name])

    def leaky(self, shape: tuple[int, ...], decay: Any) -> dict[str, Vector]:
        """`decay` is a number, or one for each entry of the first axis."""
        resistance = 1 / (1 - decay) if self.importer == "snntorch" else 1
        constants = {"tau": self.dt / (1 - decay), "r": resistance, "v_leak": 0}
        return {name: _floats(np.broadcast_to(value, shape[::-1]).T) for name, value in constants.items()}

    def add_synapses(self, name: str, synapses: Synapses, weights: np.ndarray, bias: np.ndarray) -> None:
        nir, feature_map, bias = self.nir, synapses.pooled, _floats(bias)
        if synapses.pool > 1:
            square = np.full(2, synapses.pool)
            pooling = nir.AvgPool2d
            if self.importer == "norse":  # which drops an AvgPool2d
                pooling, weights = nir.SumPool2d, weights / synapses.pool**2
            self.append(f"{name}_pool", pooling(square, square, np.zeros(2, int)))
        if synapses.kernel:
            kernels = _floats(weights.reshape(synapses.shape).transpose(3, 2, 0, 1))
            self.append(
                name, nir.Conv2d(feature_map[:2], kernels, synapses.stride, synapses.padding, 1, 1, bias)
            )
        else:
            if self.signal.has_images:
                # Those importers apply the axis to a batch, and NIR to one example. From the end, both agree.
                start = 0 if self.importer == "nir" else -3
                self.append(f"{name}_flatten", nir.Flatten({"input": _channels_first(feature_map)}, start))
            by_channel = weights.reshape(*feature_map, -1).transpose(3, 2, 0, 1)
            self.append(name, nir.Affine(_floats(by_channel.reshape(synapses.size, -1)), bias))
        self.signal = _Signal([name], synapses.kernel is not None)

    def folded(self, layer: PlacedLayer) -> tuple[np.ndarray, np.ndarray]:
        """A layer's input weights and biases, with its norm's running statistics folded in."""
        weights, bias = layer.input.effective(self.tensors), self.tensors[layer.bias]
        if not (norm := layer.norm):
            return weights, bias
        factor = self.tensors[norm.scale] / np.sqrt(self.tensors[norm.variance] + NORM_EPSILON)
        return factor * weights, bias - factor * self.tensors[norm.mean]

    def add_layer(self, layer: PlacedLayer) -> None:
        nir, prefix = self.nir, layer.prefix.replace(".", "_")
        neuron: Any = layer.neuron
        decay = layer.constants(self.tensors).get("decay", neuron.decay)
        # Unless r · dt / tau is 1, snnTorch scales all of a layer's thresholds by that of one neuron.
        divisor = 1 if self.importer == "snntorch" else 1 - decay
        self.add_synapses(f"{prefix}synapses", layer.input, *(each / divisor for each in self.folded(layer)))
        shape = tuple(_channels_first(layer.feature_map)) if layer.input.kernel else layer.shape
        thresholds, leaky = np.full(shape, neuron.threshold, np.float32), self.leaky(shape, decay)
        loop = layer.recurrent.effective(self.tensors) if layer.recurrent else None
        if neuron.reset == "zero":
            self.append(layer.name, nir.LIF(**leaky, v_threshold=thresholds))
        else:  # NIR's LIF node cannot subtract, but a synapse from each neuron onto itself can
            self.append(layer.name, nir.LI(**leaky))
            self.append(f"{prefix}spikes", nir.Threshold(thresholds))
            loop = (0 if loop is None else loop) - neuron.threshold * np.eye(layer.feature_map.channels)
        if loop is None:
            return
        name, weights = f"{prefix}recurrent", _floats((loop / (1 - decay)).T)
        if layer.input.kernel:
            no_bias = np.zeros(len(weights), np.float32)
            self.nodes[name] = nir.Conv2d(
                layer.feature_map[:2], weights[..., None, None], 1, 0, 1, 1, no_bias
            )
        else:
            self.nodes[name] = nir.Linear(weights)
        self.edges += [(self.signal.nodes[0], name), (name, layer.name)]
