"""Losses that see the batch, the firing rates, other weights and the client's memory."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from torch.nn import functional

import fedsnn
from fedsnn import BPTT, GLM, LIF, OTTT, Briefing, EProp, Layer, Objective, Stack, TorchModule, UsageError
from tests.learning.minibatch_cases import assert_same_state, patterns, start

SPIKES = patterns(70, steps=5, inputs=36)  # more than a compiled network takes at a time
MODEL = Stack(layers=(Layer(size=3, kernel=3, pool=2), Layer(size=20)), init_gain=2)
ONE_LAYER = LIF(hidden=20, init_gain=2)
KEYS = {"batch": len(SPIKES), "optimizer": "sgd", "momentum": 0, "readout_lr_ratio": 1, "alpha": 0}
ENGINES = pytest.mark.parametrize("engine", ["compiled", "torch"])


def terms(logits, labels, rates, inputs, other_logits, other_rates):
    distilled = functional.kl_div(logits.log_softmax(1), other_logits.softmax(1), reduction="none").sum(1)
    drift = sum((own - other).square().sum(1) for own, other in zip(rates, other_rates, strict=True))
    return (
        functional.cross_entropy(logits, labels, reduction="none") * inputs.mean((1, 2)) + distilled + drift
    )


@dataclass(frozen=True, kw_only=True)
class Everything(Objective):
    def loss(self, logits, labels, briefing):
        other = briefing.run(briefing.global_weights)
        return terms(logits, labels, briefing.rates, briefing.inputs, other.logits, other.rates)


@dataclass(frozen=True, kw_only=True)
class Centred(Objective):
    whole_batch = True

    def loss(self, logits, labels, briefing):
        spread = (briefing.rates[-1] - briefing.rates[-1].mean(0)).square().sum(1)
        return super().loss(logits - logits.mean(0), labels, briefing) + spread


@dataclass(frozen=True, kw_only=True)
class RatesOnly(Objective):
    def loss(self, logits, labels, briefing):
        return 0.3 / 2 * (briefing.rates[-1] - 0.2).square().sum(1) + 0.3 / 2 * (
            briefing.rates[0] - 0.2
        ).square().sum(1) * (len(briefing.rates) > 1)


def gradient_of(rule, model, objective, engine="auto"):
    """The engine, the learner, its initial weights, some others, and the gradient of one update."""
    built, learner = start(rule, model, SPIKES, engine=engine, shape=(6, 6), objective=objective)
    own, other, seen = learner.peek(), built.initial_parameters(np.random.default_rng(7)), []
    learner.brief(Briefing(0, 0, np.ones(3, np.int64), other, lambda found, _: seen.append(found.copy())))
    learner.advance(np.zeros(1))
    return built, learner, own, other, seen[0]


def plain_module(built, weights):
    module = built.as_module(weights)
    module.engine = "torch"
    return module


def assert_gradient(built, module, loss, found):
    loss.backward()
    for name, parameter in module.named_parameters():
        assert parameter.grad.any(), name
        np.testing.assert_allclose(built.layout.views(found)[name], parameter.grad, 1e-3, 1e-6, err_msg=name)


INPUTS, LABELS = torch.tensor(SPIKES.dense()).float(), torch.tensor(SPIKES.labels)


@ENGINES
@pytest.mark.parametrize(
    ("rule", "model"),
    [(BPTT(**KEYS), MODEL), (EProp(**KEYS), ONE_LAYER), (EProp(**KEYS, window=2), ONE_LAYER)],
)
def test_a_loss_of_the_inputs_the_rates_and_other_weights_has_autograds_gradient(rule, model, engine):
    built, learner, own, other, found = gradient_of(rule, model, Everything(), engine)
    module = plain_module(built, own)
    with torch.no_grad():
        teacher = plain_module(built, other).run(INPUTS)
    logits, rates = module.run(INPUTS)
    loss = terms(logits, LABELS, rates, INPUTS, *teacher).mean()
    assert_gradient(built, module, loss, found)
    assert learner.signal() == pytest.approx(loss.item(), rel=1e-4)


@ENGINES
@pytest.mark.parametrize(("rule", "model"), [(BPTT(**KEYS), MODEL), (EProp(**KEYS, window=2), ONE_LAYER)])
def test_a_loss_of_the_whole_batch_has_autograds_gradient(rule, model, engine):
    built, _, own, _, found = gradient_of(rule, model, Centred(), engine)
    module = plain_module(built, own)
    logits, rates = module.run(INPUTS)
    loss = functional.cross_entropy(logits - logits.mean(0), LABELS) + rates[-1].var(0, correction=0).sum()
    loss.backward()
    for name, parameter in module.named_parameters():
        np.testing.assert_allclose(built.layout.views(found)[name], parameter.grad, 1e-3, 1e-6, err_msg=name)


@ENGINES
def test_a_term_on_the_rates_counts_once_however_many_readouts_there_are(engine):
    model, rule = Stack(layers=(Layer(size=9), Layer(size=8)), init_gain=2), EProp(**KEYS)
    plain = gradient_of(rule, model, Objective(), engine)[-1]
    regularised = gradient_of(replace(rule, alpha=0.3, target_rate=0.2), model, Objective(), engine)[-1]
    found = gradient_of(rule, model, RatesOnly(), engine)[-1]
    assert abs(found).max() > 1e-3
    np.testing.assert_allclose(found, regularised - plain, atol=1e-6)


@pytest.mark.parametrize("rule", [BPTT, EProp])
def test_a_glm_gives_its_rates(rule):
    model = GLM(hidden=5, bases=2)
    plain = gradient_of(rule(**KEYS), model, Objective())[-1]
    regularised = gradient_of(rule(**KEYS | {"alpha": 0.3, "target_rate": 0.2}), model, Objective())[-1]
    np.testing.assert_allclose(
        gradient_of(rule(**KEYS), model, RatesOnly())[-1], regularised - plain, atol=1e-6
    )


@pytest.mark.parametrize("objective", [Everything(), Centred()])
def test_the_engines_agree_under_ottt(objective):
    compiled, in_torch = (gradient_of(OTTT(**KEYS), MODEL, objective, name) for name in ("compiled", "torch"))
    assert abs(compiled[-1]).max() > 1e-2
    np.testing.assert_allclose(compiled[-1], in_torch[-1], rtol=1e-3, atol=1e-5)
    assert compiled[1].activity() == in_torch[1].activity()


def test_a_module_of_our_layers_has_the_gradient_of_the_same_stack():
    built, _, own, other, expected = gradient_of(BPTT(**KEYS), MODEL, Everything())
    rule = BPTT(batch=len(SPIKES))
    engine, learner = start(rule, TorchModule(factory=f"{__name__}.network"), SPIKES, objective=Everything())

    def reordered(vector):
        return engine.layout.flatten(built.layout.views(vector))

    seen = []
    learner.set_parameters(reordered(own))
    learner.brief(Briefing(0, 0, np.ones(3, np.int64), reordered(other), lambda g, _: seen.append(g.copy())))
    learner.advance(np.zeros(1))
    np.testing.assert_allclose(seen[0], reordered(expected), rtol=1e-3, atol=1e-6)


def network(task):
    return fedsnn.nn.Network(MODEL, (6, 6), task.classes)


@ENGINES
def test_running_other_weights_is_a_cost_of_learning_and_is_saved(engine):
    built, learner, own, other, _ = gradient_of(BPTT(**KEYS), MODEL, Everything(), engine)
    _, plain, *_ = gradient_of(BPTT(**KEYS), MODEL, Objective(), engine)
    _, teacher = start(BPTT(**KEYS), MODEL, SPIKES, engine=engine, shape=(6, 6))
    teacher.set_parameters(other)
    teacher.advance(np.zeros(1))
    extra = teacher.activity().inference_acs
    assert learner.activity() == replace(plain.activity(), learning_acs=plain.activity().learning_acs + extra)
    assert (
        sum(layer.learning_acs for layer in learner.layer_activity().values())
        == learner.activity().learning_acs
    )
    resumed = built.learner(own, SPIKES, learner.seeds)
    resumed.restore(learner.state())
    assert_same_state(resumed.state(), learner.state())
    assert resumed.activity() == learner.activity()


@dataclass(frozen=True, kw_only=True)
class Own(Objective):
    def loss(self, logits, labels, briefing):
        return super().loss(logits, labels, briefing)


@ENGINES
@pytest.mark.parametrize("kind", [Objective, Own])
def test_class_weights_multiply_each_examples_loss(kind, engine):
    weights = (0.5, 0.0, 3.0)
    built, learner, own, _, found = gradient_of(BPTT(**KEYS), MODEL, kind(class_weights=weights), engine)
    module = plain_module(built, own)
    loss = functional.cross_entropy(module(INPUTS), LABELS, torch.tensor(weights), reduction="none").mean()
    assert_gradient(built, module, loss, found)
    assert learner.signal() == pytest.approx(loss.item(), rel=1e-4)


@dataclass(frozen=True, kw_only=True)
class Short(Objective):
    def loss(self, logits, labels, briefing):
        return briefing.run(briefing.global_weights[1:]).logits.sum(1)


@dataclass(frozen=True, kw_only=True)
class Constant(Objective):
    def loss(self, logits, labels, briefing):
        return logits.detach().sum(1)


@pytest.mark.parametrize(
    ("rule", "objective", "message"),
    [
        (BPTT(), Short(), "briefing.run takes all"),
        (BPTT(), Constant(), "Constant.loss has no gradient"),
        (OTTT(window=2), RatesOnly(), "leave out rule.window"),
        (BPTT(), Objective(class_weights=(1, 2)), "each of the 3 classes"),
        (BPTT(), Objective(class_weights=(0, 0, 0)), "not all may be 0"),
    ],
)
def test_a_loss_that_cannot_work_is_named(rule, objective, message):
    with pytest.raises(UsageError, match=message):
        gradient_of(rule, ONE_LAYER, objective)
