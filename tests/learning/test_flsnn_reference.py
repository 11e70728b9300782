"""Both engines against numbers from the FL-SNN authors' own code."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import fedsnn
from fedsnn.learning.flsnn.stream import Steps
from fedsnn.learning.flsnn.torch_engine import log_probability, remember
from tests.support import ENGINES, REFERENCE, Halves, ReferenceRule, build, reference_weights

SPIKES = REFERENCE["forward/spikes"].astype(bool)
INPUTS = fedsnn.Spikes.from_dense(SPIKES[None, :, :12], [0])
FORCING = np.where(SPIKES[:, 12:], -1, 2).astype(np.float32)  # noise that replays the recorded spikes


def forward_engine(engine, **task):
    model = fedsnn.GLM(hidden=4, from_outputs=True)
    built = build(fedsnn.FLSNN(kappa=0, beta=0), model, INPUTS, 3, engine=engine, **task)
    return built, built.layout.flatten(reference_weights("forward/"))


def replaying(engine, weights):
    learner, times = engine.learner(weights, INPUTS, fedsnn.Seeds((0,))), iter(range(40))

    def take(count):
        time = np.array([next(times) for _ in range(count)])
        return Steps(time, time, SPIKES[time, 16:].copy(), FORCING[time, :4].copy())

    learner.stream.take = take
    return learner


def test_torch_potentials_and_log_probabilities():
    engine, weights = forward_engine("torch")
    history = torch.zeros(1, 1, 19, 10)
    for step, spikes in enumerate(torch.tensor(SPIKES).float()):
        potential = engine.forward(torch.tensor(weights)[None], history)[0][0, 0]
        assert_allclose(potential, REFERENCE["forward/potential"][step], atol=1e-4)
        expected = REFERENCE["forward/log_probability"][step]
        assert_allclose(log_probability(spikes[12:], potential), expected, atol=1e-4)
        history = remember(history, spikes[None, None])


def test_compiled_probabilities():
    learner = replaying(*forward_engine("compiled", deltas=40))
    learner.advance(np.zeros(1))
    errors = learner.timeline.errors[20:60]  # after the silent slots of the start and of the reset
    assert_allclose(SPIKES[:, 12:] - errors, 1 / (1 + np.exp(-REFERENCE["forward/potential"])), atol=1e-5)
    assert_allclose(np.log1p(-np.abs(errors)), REFERENCE["forward/log_probability"], atol=1e-4)


@pytest.mark.parametrize("engine", ENGINES)
def test_potentials_when_running_free(engine):
    built, weights = forward_engine(engine)
    potentials, spikes = built.run_free(weights, INPUTS, FORCING[None])
    potentials = potentials[..., built.network.hidden :]
    assert_allclose(potentials[0], REFERENCE["forward/potential"][:, 4:], atol=1e-4)
    assert (spikes[0] == SPIKES[:, 12:]).all()


@pytest.mark.parametrize("engine", ENGINES)
def test_learning_signal_of_each_step(engine):
    learner = replaying(*forward_engine(engine, deltas=1))
    signals = [learner.advance(np.zeros(1)) or learner.signal() for _ in range(40)]
    assert_allclose(signals, REFERENCE["forward/learning_signal"], atol=1e-4)


@pytest.mark.parametrize("engine", ENGINES)
def test_gradient_sums(engine):
    built, weights = forward_engine(engine, deltas=40)
    learner = replaying(built, weights)
    learner.advance(np.ones(1))
    gains = np.repeat([REFERENCE["forward/learning_signal"].sum(), 1], [4, 3])
    expected = built.layout.views(built.layout.flatten(reference_weights("forward/gradient_sum_")))
    for name, change in built.layout.views(learner.parameters() - weights).items():
        assert_allclose(change / gains, expected[name], atol=1e-4)


@pytest.fixture(scope="module")
def federated(tmp_path_factory):
    inputs, labels = REFERENCE["federated/inputs"].reshape(12, 22, 12), REFERENCE["federated/labels"].ravel()
    unused_test = (np.ones((2, 22, 12), bool), [0, 1])
    return fedsnn.Config(
        data=fedsnn.from_arrays(inputs, labels, test=unused_test, root=tmp_path_factory.mktemp("data")),
        partition=Halves(),
        model=fedsnn.GLM(hidden=0, from_outputs=True),
        rule=ReferenceRule(lr=0.05, schedule="constant"),
        examples=6,
    )


def assert_weights(tensors, prefix):
    for name, expected in reference_weights(prefix).items():
        assert_allclose(tensors[name], expected, atol=2e-6)


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize("engine", ENGINES)
def test_dense_rounds(federated, engine, workers, pool, tmp_path):
    result = fedsnn.train(replace(federated, tau=3, engine=engine, workers=workers), tmp_path, workers=pool)
    assert (result.trials[0]["steps"], result.trials[0]["rounds"]) == (132, 9)
    final = fedsnn.load_model(tmp_path).tensors
    assert_weights({name: tensor[0] for name, tensor in final.items()}, "federated/dense_final_")


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize("engine", ENGINES)
def test_paper_rounds(federated, engine, workers, pool, tmp_path, monkeypatch):
    from fedsnn.federation.inbox import Inbox

    sent, after_round, add = [], {}, Inbox.add

    def listen(self, update, *more):
        sent.append(update.selection.groups)
        add(self, update, *more)

    monkeypatch.setattr(Inbox, "add", listen)
    keep = lambda _, progress: after_round.update({progress.step: progress.weights.copy()})  # noqa: E731
    monkeypatch.setattr(fedsnn.Monitoring, "on_round", keep)
    config = replace(
        federated, rate=Fraction(1, 2), uplink=fedsnn.PaperUplink(), engine=engine, workers=workers
    )
    fedsnn.train(config, tmp_path, workers=pool)
    # Warming up comes before these, and the reference stops before our last round.
    assert np.reshape(sent[-14:-2], (6, 2, 2)).tolist() == REFERENCE["federated/subset_sent"].tolist()
    saved = fedsnn.load_model(tmp_path)
    layout = config.rule.build(config.model, saved.task()).layout
    assert_weights(layout.views(after_round[120]), "federated/subset_final_")
