"""e-prop and BPTT against autograd on a float64 network that shares no code with them."""

import numpy as np
import pytest
import torch

from fedsnn import ALIF, BPTT, GLM, LIF, EProp
from tests.learning.minibatch_cases import patterns, start

SPIKES = patterns()
# One update on the whole shard, by a step that is exactly minus the gradient.
PLAIN_STEP = {"batch": len(SPIKES), "optimizer": "sgd", "momentum": 0, "readout_lr_ratio": 1}
LOSS = {"alpha": 0.3, "target_rate": 0.2, "surrogate_width": 0.7}
NEURONS = {"hidden": 13, "threshold": 0.8, "init_gain": 1.5}
FEEDFORWARD = [
    LIF(**NEURONS),
    LIF(**NEURONS, decay=0, readout_decay=0.8),
    ALIF(**NEURONS, readout_decay=0.9, adaptation=0.4, adaptation_decay=0.8),
    LIF(**NEURONS, reset="subtract"),
]
RECURRENT = [
    LIF(**NEURONS, topology="recurrent"),
    ALIF(**NEURONS, topology="recurrent", readout_decay=0.9, reset="subtract"),
]
ENGINES = pytest.mark.parametrize("engine", ["torch", "compiled"])


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(context, margin):
        context.save_for_backward(margin)
        return (margin > 0).double()

    @staticmethod
    def backward(context, error):
        return error / (1 + context.saved_tensors[0].abs() / LOSS["surrogate_width"]) ** 2


def autograd(model, layout, parameters, through_recurrence=False, feedback=None):
    flat = torch.tensor(parameters, dtype=torch.float64, requires_grad=True)
    w = layout.views(flat)
    v = a = z = rate = torch.zeros(len(SPIKES), model.hidden, dtype=torch.float64)
    total = 0
    for x in torch.tensor(SPIKES.dense()).double().unbind(1):
        v = model.decay * v
        v = v - z.detach() * (v if model.reset == "zero" else model.threshold) + x @ w["input"] + w["bias"]
        if "recurrent" in w:
            v = v + (z if through_recurrence else z.detach()) @ (w["recurrent"] * (1 - torch.eye(13)))
        a = getattr(model, "adaptation_decay", 0) * a + z
        z = Spike.apply((v - model.threshold - getattr(model, "adaptation", 0) * a) / model.threshold)
        rate, total = model.readout_decay * rate + z, model.readout_decay * total + 1
    rate = rate / total
    assert 0.03 < rate.mean() < 0.6
    back = w["readout"].detach() if feedback is None else feedback.double()
    logits = rate.detach() @ w["readout"] + w["readout_bias"] + (rate - rate.detach()) @ back
    loss = torch.nn.functional.cross_entropy(logits, torch.tensor(SPIKES.labels))
    (loss + LOSS["alpha"] / 2 * ((rate - LOSS["target_rate"]) ** 2).sum(1).mean()).backward()
    return flat.grad.numpy(), loss.item(), logits.detach().numpy()


def gradient_of(rule, model, engine="torch"):
    built, learner = start(rule, model, SPIKES, engine=engine)
    assert built.name == engine
    before = learner.peek()
    learner.advance(np.ones(1))
    return built, before, before - learner.parameters(), learner.signal()


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)


@ENGINES
@pytest.mark.parametrize("window", [1, 4, None])
@pytest.mark.parametrize("model", FEEDFORWARD + RECURRENT)
def test_eprop_is_autograd_without_the_paths_through_other_neurons(model, window, engine):
    built, parameters, gradient, loss = gradient_of(EProp(**PLAIN_STEP, **LOSS, window=window), model, engine)
    expected, expected_loss, logits = autograd(model, built.layout, parameters)
    assert_close(gradient, expected)
    assert_close(loss, expected_loss)
    assert_close(built.score(parameters, SPIKES, np.random.default_rng(0)).evidence, logits)


@pytest.mark.parametrize("model", FEEDFORWARD + RECURRENT)
def test_bptt_is_autograd(model):
    built, parameters, gradient, _ = gradient_of(BPTT(**PLAIN_STEP, **LOSS), model)
    assert_close(gradient, autograd(model, built.layout, parameters, through_recurrence=True)[0])
    truncated = autograd(model, built.layout, parameters)[0]
    assert np.allclose(gradient, truncated, atol=1e-5) == (model in FEEDFORWARD)


@ENGINES
def test_random_feedback_replaces_the_readout_on_the_way_back(engine):
    model = FEEDFORWARD[2]
    built, parameters, gradient, _ = gradient_of(
        EProp(**PLAIN_STEP, **LOSS, feedback="random"), model, engine
    )
    assert_close(gradient, autograd(model, built.layout, parameters, feedback=built.random_feedback)[0])


@pytest.mark.parametrize("window", [1, 4, None])
def test_eprop_on_a_feedforward_glm_is_autograd(window):
    model = GLM(hidden=5, bases=3, topology="feedforward", feedback_bases=0, weight_scale=0.5)
    expected = gradient_of(BPTT(**PLAIN_STEP), model)[2]
    assert abs(expected).max() > 1e-3
    assert_close(gradient_of(EProp(**PLAIN_STEP, window=window), model)[2], expected)


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
@pytest.mark.parametrize("model", [FEEDFORWARD[0], RECURRENT[1]])
def test_the_engines_agree_over_many_updates(model, optimizer):
    rule = EProp(batch=5, optimizer=optimizer, window=4)
    learners = [start(rule, model, SPIKES, engine=engine)[1] for engine in ("torch", "compiled")]
    for learner in learners:
        learner.advance(np.linspace(0.02, 0.001, 12))
    np.testing.assert_allclose(*(learner.parameters() for learner in learners), atol=1e-4)
    assert learners[0].activity() == learners[1].activity()


@ENGINES
def test_adam_steps_as_torchs_does(engine):
    rule = EProp(**LOSS, batch=len(SPIKES), momentum=0.8, readout_lr_ratio=1)
    built, learner = start(rule, FEEDFORWARD[0], SPIKES, engine=engine)
    expected = torch.tensor(learner.peek())
    adam = torch.optim.Adam([expected], lr=0.01, betas=(0.8, 0.999))
    for _ in range(4):
        expected.grad = torch.tensor(autograd(FEEDFORWARD[0], built.layout, expected.numpy())[0]).float()
        adam.step()
    learner.advance(np.full(4, 0.01))
    np.testing.assert_allclose(learner.parameters(), expected, atol=1e-5)
