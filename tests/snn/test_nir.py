import sys

import nir
import nirtorch
import numpy as np
import pytest
import torch
from snntorch.import_nir import import_from_nir

from fedsnn import ALIF, GLM, LIF, EProp, UsageError
from fedsnn.results.nir import export_model
from tests.learning.minibatch_cases import patterns, start, task_for

SPIKES = patterns(60, steps=20)


class Euler(torch.nn.Module):
    """NIR's LI and LIF nodes, from the equations in its specification."""

    def __init__(self, node, dt):
        super().__init__()
        self.node, self.dt, self.v = node, dt, 0

    def forward(self, current):
        node = self.node
        self.v = self.v + self.dt / node.tau * (node.v_leak - self.v + node.r * current.numpy())
        if isinstance(node, nir.LI):
            return torch.tensor(self.v)
        spikes = self.v > node.v_threshold
        self.v = np.where(spikes, node.v_reset, self.v)
        return torch.tensor(spikes).float()


def affine(node):
    layer = torch.nn.Linear(*node.weight.shape[::-1])
    layer.weight.data, layer.bias.data = torch.tensor(node.weight), torch.tensor(node.bias)
    return layer


def trained_and_exported(model, dt_ms, path):
    engine, learner = start(EProp(), model, SPIKES)
    learner.advance(np.full(10, 0.02))
    export_model(model, engine.task, learner.peek(), dt_ms, path)
    return nir.read(path), engine.score(learner.peek(), SPIKES, np.random.default_rng(0)).evidence


@torch.no_grad()
def assert_same_logits(graph, network, expected):
    state, outputs = None, []
    for inputs in torch.tensor(SPIKES.dense()).float().unbind(1):
        output, state = network(inputs, state)
        outputs.append(output)
    logits = {"last step": outputs[-1], "sum over steps": sum(outputs)}[graph.metadata["logits"]]
    # Rounding can tip a potential that lies on the threshold, so one example may differ.
    assert np.isclose(logits, expected, atol=1e-4).all(1).sum() >= len(SPIKES) - 1


def test_snntorch_loads_the_same_network(tmp_path):
    # Its importer takes every step to be 0.1 ms.
    graph, expected = trained_and_exported(LIF(hidden=12, threshold=0.7), 0.1, tmp_path / "model.nir")
    assert_same_logits(graph, import_from_nir(graph), expected)


@pytest.mark.parametrize("topology", ["feedforward", "recurrent"])
@pytest.mark.parametrize("readout_decay", [0, 0.9, 1])
def test_the_graph_follows_nirs_equations(tmp_path, topology, readout_decay):
    model = LIF(hidden=12, topology=topology, readout_decay=readout_decay)
    graph, expected = trained_and_exported(model, 15, tmp_path / "model.nir")
    nodes = {nir.Affine: affine} | dict.fromkeys((nir.LI, nir.LIF), lambda node: Euler(node, 0.015))
    assert_same_logits(graph, nirtorch.nir_to_torch(graph, nodes), expected)


@pytest.mark.parametrize(
    ("model", "message"), [(ALIF(), "adaptive threshold"), (GLM(), "Only model=lif"), (LIF(), "not 3")]
)
def test_what_cannot_be_exported_is_refused(tmp_path, model, message):
    with pytest.raises(UsageError, match=message):
        export_model(model, task_for(SPIKES), np.zeros(3, np.float32), 1, tmp_path / "model.nir")
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "nir", None)
    with pytest.raises(UsageError, match=r"fedsnn\[nir\]"):
        export_model(LIF(), task_for(SPIKES), np.zeros(3, np.float32), 1, tmp_path / "model.nir")
