"""Export to the Neuromorphic Intermediate Representation.

NIR's neurons live in continuous time: tau · dv/dt = −v + r · I. A forward Euler step of `dt` is our neuron
if tau = dt / (1 − decay) and the current is divided by 1 − decay. That factor goes into the weights and
r stays 1, because some importers ignore r.
"""

import logging
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from fedsnn.errors import UsageError
from fedsnn.files import atomic_path
from fedsnn.learning.layout import Vector
from fedsnn.learning.minibatch.lif_layer import LIFLayer
from fedsnn.learning.minibatch.readout import readout_layout, readout_total
from fedsnn.learning.rule import Task
from fedsnn.snn.lif import ALIF, LIF
from fedsnn.snn.model import Model

log = logging.getLogger("fedsnn")


def export_model(model: Model, task: Task, parameters: Vector, dt_ms: float, path: Path) -> None:
    """Write a LIF network for steps of `dt_ms`. The graph's metadata says how to read the class from it."""
    if isinstance(model, ALIF):
        raise UsageError("model=alif cannot be exported: NIR has no adaptive threshold. Train model=lif.")
    if not isinstance(model, LIF):
        raise UsageError(f"Only model=lif can be exported to NIR, and this model is {type(model).__name__}.")
    try:
        import nir
    except ImportError as error:
        raise UsageError("Export needs the nir package: pip install '.[nir]'.") from error
    layout = readout_layout(LIFLayer(model, task, surrogate_width=1.0), task.classes)
    if parameters.shape != (layout.size,):
        raise UsageError(f"The model has {layout.size:,} parameters, not {parameters.size:,}.")
    weights, dt = layout.views(parameters), dt_ms / 1000

    def scaled(name: str, divisor: float) -> Vector:
        return np.ascontiguousarray(weights[name].T / divisor, np.float32)

    def leaky(size: int, decay: float) -> dict[str, Vector]:
        constants = {"tau": dt / (1 - decay), "r": 1, "v_leak": 0}
        return {name: np.full(size, value, np.float32) for name, value in constants.items()}

    leak, readout_leak = 1 - model.decay, 1 - model.readout_decay
    total = readout_total(model.readout_decay, task.steps) * (readout_leak or 1)
    nodes: dict[str, Any] = {
        "input": nir.Input(np.array([task.inputs])),
        "synapses": nir.Affine(scaled("input", leak), scaled("bias", leak)),
    }
    thresholds = np.full(model.hidden, model.threshold, np.float32)
    loop = scaled("recurrent", leak) if model.topology == "recurrent" else None
    if model.reset == "zero":
        nodes["hidden"] = nir.LIF(**leaky(model.hidden, model.decay), v_threshold=thresholds)
    else:  # NIR's LIF node cannot subtract, but a synapse from each neuron onto itself can
        nodes |= {"hidden": nir.LI(**leaky(model.hidden, model.decay)), "spikes": nir.Threshold(thresholds)}
        loop = np.diag(-thresholds / leak) + (0 if loop is None else loop)
    spiking = list(nodes)[-1]
    nodes["readout"] = nir.Affine(scaled("readout", total), scaled("readout_bias", total))
    if readout_leak:
        nodes["readout_leak"] = nir.LI(**leaky(task.classes, model.readout_decay))
    nodes["output"] = nir.Output(np.array([task.classes]))
    edges = list(pairwise(nodes))
    if loop is not None:
        nodes["recurrent"] = nir.Linear(loop)
        edges += [(spiking, "recurrent"), ("recurrent", "hidden")]
    metadata = {"dt": dt, "steps": task.steps, "logits": "last step" if readout_leak else "sum over steps"}
    with atomic_path(path) as partial:
        nir.write(partial, nir.NIRGraph(nodes, edges, metadata=metadata))
    if model.reset != "zero" or readout_leak:
        log.warning(
            "This graph has an LI node, which the importers of snnTorch 1.0 and Norse 1.1 lack. "
            "For those, train with model.reset=zero model.readout_decay=1."
        )
