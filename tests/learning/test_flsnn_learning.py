"""FL-SNN against enumeration, autograd, a task that needs hidden neurons, and counts by hand."""

import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from fedsnn import FLSNN, GLM, Activity, Layout, Seeds, Spikes
from tests.support import ENGINES, build


def likelihoods(network, views, spikes):
    """ln P of each learner's spike at each step, straight from the sums in the paper, in float64."""
    steps, bases, feedback = len(spikes), torch.tensor(network.bases), torch.tensor(network.feedback_bases)
    rows = []
    for t in range(steps):
        potential = views["bias"]
        for d in range(min(t, network.length)):
            past = spikes[t - 1 - d]
            potential = potential + torch.einsum("jki,k,j->i", views["synaptic"], bases[:, d].double(), past)
            potential = potential + feedback[:, d].double() @ views["feedback"] * past[network.inputs :]
        rows.append(torch.distributions.Bernoulli(logits=potential).log_prob(spikes[t, network.inputs :]))
    return torch.stack(rows)


@pytest.mark.parametrize("engine", ENGINES)
def test_the_mean_update_is_the_gradient_of_the_expected_signal(engine):
    inputs, steps, alpha, rate = np.array([[1, 0], [0, 1], [1, 1], [0, 0]]), 4, 0.7, 0.3
    shard = Spikes.from_dense(inputs[None], [1])
    model = GLM(hidden=2, bases=2, length=3, from_outputs=True, weight_scale=1)
    built = build(FLSNN(kappa=0, beta=0, alpha=alpha), model, shard, 2, engine=engine, deltas=steps)
    weights = built.initial_parameters(np.random.default_rng(0))
    exact = torch.tensor(weights, dtype=torch.float64, requires_grad=True)
    expected_signal, mean_update, total = 0, 0, 0
    for outcome in itertools.product([0, 1], repeat=2 * steps):
        hidden = np.reshape(outcome, (steps, 2))
        spikes = torch.tensor(np.hstack([inputs, hidden, [[0, 1]] * steps]), dtype=torch.float64)
        logs = likelihoods(built.network, built.layout.views(exact), spikes)
        prior = np.log(np.where(hidden, rate, 1 - rate)).sum()
        chance = logs[:, :2].sum().exp()
        expected_signal = expected_signal + chance * (logs[:, 2:].sum() - alpha * (logs[:, :2].sum() - prior))

        learner = built.learner(weights, shard, Seeds((0,)))
        forced = learner.stream.take(steps)._replace(noise=np.where(hidden, -1, 2).astype(np.float32))
        learner.stream.take = lambda _, forced=forced: forced
        learner.advance(np.ones(1))
        mean_update, total = mean_update + chance.item() * (learner.peek() - weights), total + chance.item()
    expected_signal.backward()
    gradient = exact.grad.numpy() * (built.layout.roles != Layout.ABSENT)
    assert total == pytest.approx(1)
    assert np.abs(built.layout.views(gradient)["synaptic"][..., :2]).max() > 0.1
    assert_allclose(mean_update, gradient, atol=2e-5)


def xor_examples(count, generator):
    groups = generator.integers(2, size=(count, 2))
    rates = np.repeat(np.where(groups, 0.5, 0.05), 10, axis=1)
    return Spikes.from_dense(generator.random((count, 40, 20)) < rates[:, None], groups[:, 0] ^ groups[:, 1])


@pytest.mark.parametrize("signal", [True, False])
def test_xor_is_solved_only_with_the_learning_signal(signal):
    generator = np.random.default_rng(0)
    train, test = xor_examples(6000, generator), xor_examples(400, generator)
    rule = FLSNN(learning_signal=signal)
    engine = build(rule, GLM(hidden=8), train, 2)
    learner = engine.learner(engine.initial_parameters(generator), train, Seeds((0,)))
    learner.advance(3e-3 * rule.schedule_factors(range(48000), 48000))
    accuracy = (engine.score(learner.peek(), test, generator).evidence.argmax(1) == test.labels).mean()
    assert accuracy > 0.95 if signal else accuracy < 0.8


@pytest.mark.parametrize("engine", ENGINES)
def test_the_loss_is_that_of_the_target_spikes(engine):
    examples = Spikes.from_dense(np.zeros((1, 10, 2)), [1])
    built = build(FLSNN(target_every=5), GLM(hidden=0), examples, 2, engine=engine)
    weights = built.layout.flatten({"synaptic": 0, "feedback": 0, "bias": np.log([1 / 3, 4])})  # p = 1/4, 4/5
    scores = built.score(weights, examples, np.random.default_rng(0))
    assert scores.loss[0] == pytest.approx(-(10 * np.log(3 / 4) + 2 * np.log(4 / 5) + 8 * np.log(1 / 5)) / 10)
    assert_allclose(scores.evidence, [[2.5, 8]], rtol=1e-6)


@pytest.mark.parametrize("engine", ENGINES)
def test_operations_match_a_count_by_hand(engine):
    shard = Spikes.from_dense([[[1, 0], [1, 1], [0, 0], [0, 1]]], [0])
    model = GLM(hidden=1, bases=2, length=3, topology="feedforward")
    built = build(FLSNN(), model, shard, 2, engine=engine, deltas=2)
    always_spiking = built.layout.flatten({"synaptic": 0, "feedback": 0, "bias": [50, 0, 0]})
    learner = built.learner(always_spiking, shard, Seeds((0,)))
    learner.advance(np.zeros(2))
    # 4 input spikes reach 3 learners by 2 bases. 4 hidden spikes reach 2 outputs by 2 bases, and 1 feedback.
    accumulates = 4 * 3 * 2 + 4 * (2 * 2 + 1)
    filtering = 4 * (3 * 2 + 1) * 3  # steps × filters × length
    weights = 2 * 3 * 2 + 2 * 2 + 1 + 3
    assert learner.activity() == Activity(
        4, 4, 4, accumulates, filtering, accumulates, filtering + 2 * 2 * weights
    )


def test_schedules():
    def factors(**settings):
        return FLSNN(**settings).schedule_factors(range(10), 10).tolist()

    assert factors(schedule="constant") == [1] * 10
    assert factors() == pytest.approx([1, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1])
    assert factors(schedule="halving", lr_floor=0.1) == [1, 1, 0.5, 0.5, 0.25, 0.25, 0.125, 0.125, 0.1, 0.1]
