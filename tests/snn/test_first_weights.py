"""The initial weights of a stack."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

import fedsnn
from fedsnn import BPTT, LIF, OTTT, Layer, Neuron, Spikes, Stack
from fedsnn.planning.plan import Plan
from tests.learning.minibatch_cases import patterns, start
from tests.support import tiny_source

DEEP = Stack(layers=[Layer(size=8, kernel=3, standardise=True)] * 5 + [Layer(size=16)])
# Smooth pictures, to which weights of mean 0 hardly respond.
RAMPS = np.linspace(0, 1, 64) * np.random.default_rng(0).uniform(0.3, 1, (12, 1, 1))
PICTURES = replace(Spikes.from_dense(RAMPS, np.arange(12) % 3, values=True), steps=4, still=True)


def first_rates(model, **task):
    engine, learner = start(BPTT(), model, PICTURES, shape=(8, 8), mean_square=0.15, **task)
    return learner.peek(), list(engine.score(learner.peek(), PICTURES, None).layer_rates.values())


@pytest.mark.parametrize("sample", [PICTURES.take(range(6)), None])
def test_no_layer_starts_silent(sample):
    assert min(first_rates(replace(DEEP, init="normal"))[1]) < 1e-3
    weights, rates = first_rates(DEEP, sample=sample)
    assert 0.01 < min(rates) <= max(rates) < 0.3
    np.testing.assert_array_equal(first_rates(DEEP, sample=sample, engine="torch")[0], weights)


def test_a_module_does_not_start_silent():
    torch.manual_seed(0)
    inputs = torch.tensor(patterns(inputs=64, density=0.05).dense())
    rates = fedsnn.nn.Network(DEEP, (8, 8), 3, density=0.05).run(inputs).rates
    assert min(each.mean() for each in rates) > 0.01


def test_a_network_that_fires_keeps_its_normal_weights():
    active, normal = (start(BPTT(), LIF(init=init), patterns())[1].peek() for init in ("active", "normal"))
    np.testing.assert_array_equal(active, normal)


def test_a_private_run_tries_its_weights_on_no_clients_data(tmp_path):
    keys = f"data=hdf5 data.source={tiny_source(tmp_path).source} rule=bptt partition=iid rounds=2"
    assert len(Plan(fedsnn.compose(*keys.split())).task.sample) > 4
    assert Plan(fedsnn.compose(*keys.split(), "privacy=central", "privacy.epsilon=8")).task.sample is None


def test_xavier_has_torchs_bounds():
    model = Stack(layers=(Layer(size=24, kernel=3), Layer(size=40)), init="xavier", init_gain=2)
    engine, learner = start(BPTT(), model, patterns(inputs=72), shape=(3, 3, 8))
    for name, tensor in engine.layout.views(learner.peek()).items():
        if tensor.ndim == 1:
            assert not tensor.any()
            continue
        expected = torch.nn.init.xavier_uniform_(torch.empty(tensor.shape[::-1]), gain=2)
        assert abs(tensor).max() == pytest.approx(expected.abs().max().item(), rel=0.1), name
        assert tensor.std() == pytest.approx(expected.std().item(), rel=0.2), name


@dataclass(frozen=True, kw_only=True)
class Integrating(Neuron):
    decay: float = 1.0

    def step(self, state, spiked, current, learned):
        potential = state[0] * (1 - spiked.detach()) + current
        return (potential,), potential - self.threshold


def test_a_neuron_without_a_leak_fires_and_learns_alike_on_both_engines():
    model, results = Stack(layers=(Layer(size=16),), neuron=Integrating(), init="normal"), []
    for name in "compiled", "torch":
        engine, learner = start(OTTT(), model, PICTURES, mean_square=0.15, engine=name)
        assert engine.score(learner.peek(), PICTURES, None).hidden_rate > 0.01
        learner.advance(np.full(2, 0.01))
        results.append(learner.peek())
    np.testing.assert_allclose(*results, atol=1e-4, equal_nan=False)


@pytest.mark.parametrize("name", ["resnet", "vgg_bntt", "spikformer"])
def test_no_layer_of_a_preset_starts_silent(name):
    config = fedsnn.compose(f"model={name}")
    pixels = np.random.default_rng(0).random((4, 4, 4, 3)).repeat(4, 1).repeat(4, 2).reshape(4, 1, -1)
    pictures = replace(Spikes.from_dense(pixels, [0, 1, 0, 1], values=True), steps=2, still=True)
    task = {"shape": (16, 16, 3), "mean_square": 1 / 3, "sample": pictures}
    engine, learner = start(config.rule, config.model, pictures, **task)
    scores = engine.score(learner.peek(), pictures, np.random.default_rng(0))
    assert min(scores.layer_rates.values()) > 0.005
    accumulates, products, _ = scores.operations
    assert 0 < products <= 4 * 16 * 16 * 27 * 64 and accumulates > 0  # only the first layer hears values


def test_a_run_says_once_that_a_layer_is_silent(tmp_path, caplog):
    keys = f"data=hdf5 data.source={tiny_source(tmp_path).source} rule=bptt workers=0 examples=64"
    fedsnn.train(fedsnn.compose(*keys.split()), tmp_path / "firing")
    assert "silent" not in caplog.text
    fedsnn.train(fedsnn.compose(*keys.split(), "model.init_gain=0.001", "rule.lr=0"), tmp_path / "silent")
    assert caplog.text.count("hidden is silent") == 1
