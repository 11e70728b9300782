"""The fused loop over time. All tests but one give `torch.compile` a back end that generates no code."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

import fedsnn
from fedsnn import BPTT, OTTT, EProp, Layer, Stack
from fedsnn.nn import Network, Neurons
from fedsnn.planning.plan import Plan
from fedsnn.snn import fusing
from fedsnn.snn.torch import fused
from tests.learning.minibatch_cases import patterns, task_for

pytestmark = pytest.mark.slow


def bump(x):
    return (-x * x).exp()


@dataclass(frozen=True, kw_only=True)
class Saturating(fedsnn.Neuron):
    """A user's neuron, which the compiled engine cannot trace."""

    def step(self, state, spiked, current, learned):
        potential = 0.7 * state[0] - spiked + 2 * current.erf()
        return (potential,), potential - self.threshold


@dataclass(frozen=True, kw_only=True)
class Branching(fedsnn.LIFNeuron):
    def step(self, state, spiked, current, learned):
        return super().step(state, spiked, current if current.max() > -99 else -current, learned)


@pytest.fixture
def graphs(monkeypatch):
    """The graphs that are compiled. Since each must be a whole block, a graph break would show as none."""
    found, compile = [], torch.compile

    def backend(graph, _):
        found.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", lambda *given, **keys: compile(*given, **keys, backend=backend))
    monkeypatch.setattr(fused, "BLOCK_STEPS", 3)  # so that five steps are two blocks, and one is left
    monkeypatch.setattr(fused, "unfusable", [])
    fused._block.cache_clear()
    yield found
    fused._block.cache_clear()


def trained(rule, model, fuse, device="cpu"):
    """Three clients' weights after two rounds. Their passes end with batches of 1, 2 and 3 examples."""
    shards = [patterns(size, steps=5, seed=size) for size in (5, 6, 7)]
    task = task_for(shards[0], shape=(5, 3), engine="torch", fuse=fuse, whole_epochs=True, device=device)
    engine = rule.build(model, task)
    weights = engine.initial_parameters(np.random.default_rng(0))
    learners = [engine.learner(weights, shard, task.seeds) for shard in shards]
    for _ in range(2):
        engine.advance(learners, np.full(2, 0.05))
    assert all(learner.activity().hidden_spikes for learner in learners)
    return np.stack([learner.peek() - weights for learner in learners])


SGD = {"batch": 4, "optimizer": "sgd"}
DEEP = Stack(
    layers=(Layer(size=3, kernel=2), Layer(size=7)), neuron=Saturating(), surrogate=f"{__name__}.bump"
)
RECURRENT = Stack(layers=(Layer(size=4, recurrent=True),), neuron=fedsnn.ALIFNeuron(learn=True))


@pytest.mark.parametrize(
    ("rule", "model", "device"),
    [
        (BPTT(**SGD), DEEP, "cpu"),
        (BPTT(**SGD), RECURRENT, "cpu"),
        (EProp(**SGD), RECURRENT, "cpu"),
        (OTTT(**SGD), RECURRENT, "cpu"),
        (OTTT(**SGD), DEEP, "cpu:0"),
    ],
)
def test_it_equals_the_plain_loop_and_compiles_once_for_all_layers_clients_and_batches(
    rule, model, device, graphs
):
    plain = trained(rule, model, False, device)
    assert not graphs
    np.testing.assert_allclose(trained(rule, model, True, device), plain, atol=1e-6)
    assert (len(graphs), fused.unfusable) == (1, [])


def test_groups_of_any_size_share_one_form_of_a_recurrent_layer(graphs, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    plain = trained(BPTT(**SGD), RECURRENT, False, "cpu:0")
    np.testing.assert_allclose(trained(BPTT(**SGD), RECURRENT, True, "cpu:0"), plain, atol=1e-6)
    assert len(graphs) == 1


def spikes_and_gradient(module, currents):
    currents = currents.clone().requires_grad_()
    spikes = module(currents)
    return spikes, torch.autograd.grad(spikes, currents, torch.ones_like(spikes).cumsum(1))[0]


def test_inductors_code_gives_the_plain_loops_spikes_and_gradients(monkeypatch):
    monkeypatch.setattr(fused, "BLOCK_STEPS", 3)
    monkeypatch.setattr(fused, "unfusable", [])
    plain, compiled = (Neurons(Saturating(), 9, fuse=fuse) for fuse in (False, True))
    for examples, stance in (4, "default"), (1, "fail_on_recompile"):
        currents = torch.randn(examples, 5, 9, generator=torch.Generator().manual_seed(0))
        with torch.compiler.set_stance(stance):
            found = spikes_and_gradient(compiled, currents)
        torch.testing.assert_close(found, spikes_and_gradient(plain, currents))
    assert fused._block.cache_info().currsize
    assert not fused.unfusable


def test_a_neuron_that_cannot_be_compiled_runs_plainly_with_one_warning(graphs, caplog):
    currents = torch.randn(2, 4, 3)
    plain, fusing_one = (Neurons(Branching(), 3, fuse=fuse) for fuse in (False, True))
    for _ in range(2):
        torch.testing.assert_close(*(spikes_and_gradient(each, currents) for each in (fusing_one, plain)))
    assert caplog.text.count("Branching runs unfused") == 1


@pytest.mark.parametrize(
    "make",
    [lambda: Neurons(fedsnn.LIFNeuron(), 3), lambda: Network(fedsnn.LIF(hidden=3), 3, 2, engine="torch")],
    ids=["Neurons", "Network"],
)
def test_a_module_fuses_once_it_has_trained_for_long(make, graphs, monkeypatch):
    monkeypatch.setattr(fusing, "LEAST_WORK", 2.5 * fusing.loop_work(4, 1, 6, "cpu"))
    module, currents, compiled = make(), torch.rand(2, 4, 3), []
    with torch.no_grad():
        module(currents)
    for _ in range(4):
        spikes_and_gradient(module, currents)
        compiled.append(len(graphs))
    assert compiled == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("keys", "fuses"),
    [
        ("examples=4000", False),
        ("examples=4000 fuse=true", True),
        ("examples=400000", True),
        ("examples=400000 fuse=false", False),
        ("examples=4000 stream=true deltas=5", False),
        ("examples=400000 stream=true deltas=5", True),
    ],
)
def test_only_a_long_run_fuses_unless_the_key_says_otherwise(keys, fuses, tiny):
    config = fedsnn.compose(*tiny[:2], "rule=bptt", "model=mlp", "engine=torch", *keys.split())
    assert Plan(config).task.fuse is fuses


def test_without_a_compiler_nothing_fuses_and_asking_for_it_is_refused(tiny, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    keys = *tiny[:2], "rule=bptt", "model=mlp", "examples=400000"
    assert not Plan(fedsnn.compose(*keys)).task.fuse
    with pytest.raises(fedsnn.UsageError, match=r"needs a C\+\+ compiler"):
        Plan(fedsnn.compose(*keys, "fuse=true"))
