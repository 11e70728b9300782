"""The promises of `Learner` and `Engine`, for e-prop and BPTT on every kind of model."""

import numpy as np
import pytest
import torch

from fedsnn import ALIF, BPTT, GLM, LIF, Activity, EProp, Seeds, Spikes, TorchModule, UsageError
from tests.learning.minibatch_cases import accuracy, assert_same_state, patterns, start, task_for

SPIKES = patterns()
RATES = np.linspace(0.02, 0.005, 6)
NOISY_MODULE = TorchModule(factory="tests.learning.test_module.Noisy")
CASES = {
    "compiled": (EProp(batch=5, window=4), ALIF(hidden=9, topology="recurrent"), "compiled"),
    "compiled_sgd": (EProp(batch=5, optimizer="sgd"), LIF(hidden=9), "compiled"),
    "torch": (EProp(batch=5, window=4, feedback="random"), ALIF(hidden=9, topology="recurrent"), "torch"),
    "glm": (EProp(batch=5, window=4), GLM(hidden=9, bases=2), "torch"),
    "bptt": (BPTT(batch=5), LIF(hidden=9, topology="recurrent"), "torch"),
    "module": (BPTT(batch=5), NOISY_MODULE, "torch"),
}
EVERY_CASE = pytest.mark.parametrize("case", CASES)
TORCH_CASES = pytest.mark.parametrize("case", [name for name in CASES if CASES[name][2] == "torch"])


def begin(case, spikes=SPIKES, **changes):
    rule, model, engine = CASES[case]
    return start(rule, model, spikes, engine=engine, **changes)


@EVERY_CASE
def test_splitting_scoring_other_learners_and_resuming_change_nothing(case):
    _, whole = begin(case)
    whole.advance(RATES)
    engine, first = begin(case)
    first.advance(RATES[:2])
    saved = first.state()
    first.advance(RATES)
    engine.score(first.peek(), SPIKES, np.random.default_rng(0))
    resumed = engine.learner(np.zeros(engine.layout.size, np.float32), SPIKES, Seeds((2,)))
    resumed.restore(saved)
    resumed.advance(RATES[2:3])
    resumed.set_parameters(resumed.parameters())
    resumed.advance(RATES[3:])
    assert_same_state(resumed.state(), whole.state())
    assert not whole.parameters()[engine.layout.roles == engine.layout.ABSENT].any()


@TORCH_CASES
def test_clients_advanced_together_match_clients_advanced_alone(case):
    engine, learner = begin(case)
    groups = [
        [engine.learner(learner.peek(), patterns(12 + n, seed=n), Seeds((n,))) for n in range(3)]
        for _ in "ab"
    ]
    for group in groups:
        group[1].advance(RATES[:2])  # as if the others had been absent
    engine.advance(groups[0], RATES)
    engine.advance_together(groups[1], RATES)
    for alone, together in zip(*groups, strict=True):
        np.testing.assert_allclose(together.parameters(), alone.parameters(), atol=1e-4)
        assert together.activity() == alone.activity()


@TORCH_CASES
def test_a_batched_update_reads_nothing_back_from_the_device(case):
    # Tensors on the meta device have no values, so any read, or any stray CPU tensor, raises.
    engine, learner = begin(case, patterns(steps=5), device="meta")
    other = engine.learner(np.zeros(engine.layout.size, np.float32), learner.shard, Seeds((5,)))
    engine.advance([learner, other], RATES[:1])
    assert learner.updates == other.updates == 1


@EVERY_CASE
@pytest.mark.parametrize("fault", ["nan", "overflow"])
def test_divergence_shows_in_the_state(case, fault):
    _, learner = begin(case)
    if fault == "nan":
        learner.parameters()[0] = np.nan
        learner.parameters()[-1] = np.nan
    learner.advance(np.full(3, 1e300 if fault == "overflow" else 0.01))
    assert not np.isfinite(learner.state()["weights"]).all()


@pytest.mark.parametrize(
    ("steps", "inputs", "density", "optimizer"),
    [
        (600, 12, 0.01, "adam"),
        (40, 1500, 0.002, "adam"),
        *((4, 300, 0.2, optimizer) for optimizer in ("adam", "sgd")),
        *((30, 300, 0.5, optimizer) for optimizer in ("adam", "sgd")),
    ],
)
def test_the_default_rate_suits_any_length_and_density(steps, inputs, density, optimizer):
    train, test = (patterns(120, steps, inputs, density=density, seed=seed) for seed in (0, 1))
    rule, model = EProp(batch=8, optimizer=optimizer), LIF(hidden=32)
    engine, learner = start(rule, model, train)
    learner.advance(rule.default_lr(model, task_for(train)) * rule.schedule_factors(range(100), 100))
    assert accuracy(engine, learner.peek(), test) > 0.85


@TORCH_CASES
def test_it_learns(case):
    rule, model, _ = CASES[case]
    engine, learner = begin(case, patterns(120, inputs=30))
    learner.advance(np.full(50, rule.default_lr(model, engine.task)))
    assert accuracy(engine, learner.peek(), patterns(60, inputs=30, seed=1)) > 0.75


def test_the_regulariser_moves_the_firing_rate_to_its_target():
    for target in (0.05, 0.4):
        engine, learner = start(EProp(alpha=10, target_rate=target), LIF(hidden=20), SPIKES)
        learner.advance(np.full(100, 0.01))
        rate = engine.score(learner.peek(), SPIKES, np.random.default_rng(0)).hidden_rate
        assert rate == pytest.approx(target, abs=0.02)


@pytest.mark.parametrize(
    ("rule", "engine", "layer_macs"),
    [
        (EProp(batch=2), "compiled", 10 * (3 * 3 + 1)),  # 10 weights: three a step, and one for the signal
        (EProp(batch=2), "torch", 10 * (3 * 3 + 1)),
        (BPTT(batch=2), "torch", 2 * 2),  # two recurrent weights, crossed twice
    ],
)
def test_operations_match_a_count_by_hand(rule, engine, layer_macs):
    dense = [[[1, 0, 0], [0, 1, 1], [1, 0, 0]], [[0, 0, 0], [1, 1, 0], [0, 0, 0]]]
    spikes = Spikes.from_dense(dense, [0, 1])
    built, learner = start(rule, LIF(hidden=2, topology="recurrent"), spikes, engine=engine)
    weights = np.zeros(built.layout.size, np.float32)
    built.layout.views(weights)["input"][0, 0] = 2  # neuron 0 repeats input 0, which spikes three times
    learner.set_parameters(weights)
    learner.advance(np.zeros(1))
    assert learner.activity() == Activity(
        input_spikes=6,
        hidden_spikes=3,
        inference_acs=6 * 2 + 3 * (1 + 2),
        learning_acs=6 * 2 + 3 * 1,
        learning_macs=2 * (layer_macs + 4 + 4) + 16,  # the signals, the readout's gradient, and 16 steps
    )


def test_the_torch_engine_of_eprop_keeps_no_graph_and_never_sees_a_whole_example(monkeypatch):
    asked, dense_rows = [], Spikes.dense_rows
    monkeypatch.setattr(
        Spikes, "dense_rows", lambda self, rows: asked.append(len(rows)) or dense_rows(self, rows)
    )
    _, learner = begin("torch", patterns(steps=40))
    with torch.autograd.graph.saved_tensors_hooks(
        lambda _: pytest.fail("a tensor was saved"), lambda _: None
    ):
        learner.advance(RATES[:1])
    assert asked == [5 * 4] * 10


@pytest.mark.parametrize(
    ("rule", "model", "engine", "message"),
    [
        (EProp(), NOISY_MODULE, "auto", "rule=bptt"),
        (BPTT(), LIF(), "compiled", "engine=torch"),
        (EProp(), GLM(), "compiled", "engine=torch"),
        (EProp(), GLM(hidden=0), "auto", "model.hidden"),
        (EProp(), GLM(topology="layered"), "auto", "model.topology"),
        (EProp(), GLM(from_outputs=True), "auto", "model.from_outputs"),
        (EProp(surrogate_width=1), GLM(), "auto", "rule.surrogate_width has no effect"),
        (BPTT(alpha=1), NOISY_MODULE, "auto", "rule.alpha has no effect"),
    ],
)
def test_combinations_that_cannot_work_are_refused(rule, model, engine, message):
    with pytest.raises(UsageError, match=message):
        rule.build(model, task_for(SPIKES, engine=engine))


def test_a_target_rate_without_a_regulariser_is_refused():
    with pytest.raises(UsageError, match=r"rule\.target_rate has no effect"):
        EProp(alpha=0, target_rate=0.3)
