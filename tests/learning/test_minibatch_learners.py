"""The promises of `Learner` and `Engine`, for e-prop, OTTT and BPTT on every kind of model."""

import subprocess
import sys
import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest

from fedsnn import (
    ALIF,
    BPTT,
    GLM,
    LIF,
    OTTT,
    Activity,
    AdLIFNeuron,
    Augmentation,
    Briefing,
    Calibrated,
    EProp,
    Layer,
    LIFNeuron,
    Neuron,
    Objective,
    Seeds,
    Spikes,
    Stack,
    TorchModule,
    UsageError,
)
from fedsnn.snn.torch.shards import Entries
from tests.learning.minibatch_cases import accuracy, assert_same_state, patterns, start, task_for

pytestmark = pytest.mark.slow


@dataclass(frozen=True, kw_only=True)
class Synaptic(Neuron):
    """A user's neuron, whose current decays too."""

    variables = 2
    decay: float = 0.7

    def step(self, state, spiked, current, learned):
        current = 0.5 * state[1] + 0.5 * current
        potential = self.decay * state[0] * (1 - spiked.detach()) + current
        return (potential, current), potential - self.threshold


@dataclass(frozen=True, kw_only=True)
class Saturating(Neuron):
    def step(self, state, spiked, current, learned):
        return (current.erf(),), current.erf() - 0.5


UNTRACEABLE = Stack(neuron=Saturating())
DEEP = Stack(
    layers=(Layer(size=6, kernel=2, pool=2, standardise=True), Layer(size=12, recurrent=True, dropout=0.1)),
    neuron=AdLIFNeuron(coupling=(0, 2), adaptation=(0, 2)),
    init_gain=2,
)
OWN_NEURON = Stack(layers=(Layer(size=16), Layer(size=12)), neuron=Synaptic(), init_gain=2)
SPIKES = patterns()
RATES = np.linspace(0.02, 0.005, 6)
NOISY_MODULE = TorchModule(factory="tests.learning.test_module.Noisy")
CASES = {
    "compiled": (EProp(batch=5, window=4), ALIF(hidden=9, topology="recurrent"), "compiled"),
    "compiled_sgd": (EProp(batch=5, optimizer="sgd"), LIF(hidden=9), "compiled"),
    "torch": (EProp(batch=5, window=4, feedback="random"), ALIF(hidden=9, topology="recurrent"), "torch"),
    "glm": (EProp(batch=5, window=4), GLM(hidden=9, bases=2), "torch"),
    "bptt": (BPTT(batch=5), LIF(hidden=9, topology="recurrent"), "torch"),
    "glm_bptt": (BPTT(batch=5), GLM(hidden=9, bases=2), "torch"),
    "deep_bptt": (BPTT(batch=5), DEEP, "compiled"),
    "deep_eprop": (EProp(batch=5, window=4), DEEP, "compiled"),
    "deep_ottt": (OTTT(batch=5, window=4), DEEP, "compiled"),
    "deep_eprop_torch": (EProp(batch=5, window=8), DEEP, "torch"),
    "deep_ottt_torch": (OTTT(batch=5, window=4), DEEP, "torch"),
    "own_neuron": (EProp(batch=5), OWN_NEURON, "torch"),
    "module": (BPTT(batch=5), NOISY_MODULE, "torch"),
}
EVERY_CASE = pytest.mark.parametrize("case", CASES)
TORCH_CASES = pytest.mark.parametrize("case", [name for name in CASES if CASES[name][2] == "torch"])


def begin(case, spikes=SPIKES, **changes):
    rule, model, engine = CASES[case]
    return start(rule, model, spikes, engine=engine, shape=(spikes.inputs // 3, 3), **changes)


@EVERY_CASE
def test_splitting_scoring_other_learners_and_resuming_change_nothing(case):
    task = {"augment": Augmentation(shift_time=2, drop=0.1), "whole_epochs": True}
    _, whole = begin(case, **task)
    whole.advance(RATES)
    engine, first = begin(case, **task)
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
    engine, learner = begin(case, whole_epochs=True, objective=Calibrated())
    groups = [
        [engine.learner(learner.peek(), patterns(12 + n, seed=n), Seeds((n,))) for n in range(3)]
        for _ in "ab"
    ]
    for group in groups:
        group[1].advance(RATES[:2])  # as if the others had been absent
    engine.advance(groups[0], RATES)
    engine.train(groups[1], [RATES] * 3)
    for alone, together in zip(*groups, strict=True):
        np.testing.assert_allclose(together.parameters(), alone.parameters(), atol=1e-4)
        assert together.activity() == alone.activity()


@EVERY_CASE
@pytest.mark.parametrize("fault", ["nan", "overflow"])
def test_divergence_spreads_and_spares_the_next_learner(case, fault):
    engine, learner = begin(case)
    healthy = engine.learner(learner.peek(), SPIKES, Seeds((2,)))
    if fault == "nan":
        engine.layout.views(learner.parameters())[engine.readout_tensors[0]].flat[0] = np.nan
    learner.advance(np.full(3, 1e300 if fault == "overflow" else 0.01))
    assert np.count_nonzero(~np.isfinite(learner.state()["weights"])) > 9
    assert not np.isfinite(learner.signal())
    _, expected = begin(case)
    for each in healthy, expected:
        each.advance(RATES[:2])
    assert_same_state(healthy.state(), expected.state())


@EVERY_CASE
def test_a_correction_joins_the_gradient_before_the_optimiser(case):
    def replace_it(gradient, weights):
        gradient[:] = 1e-3 * (weights - 50)

    engine, learner = begin(case)
    before = learner.peek()
    learner.brief(Briefing(0, 0, np.ones(3, np.int64), before, replace_it))
    learner.advance(np.full(1, 1e-3))
    moved = (learner.peek() - before)[: engine.parameters.readout_start]
    roles = engine.layout.roles[: engine.parameters.readout_start]
    expected = 1e-3 if engine.rule.optimizer == "adam" else 1e-6 * (50 - before[: len(moved)][roles == 0])
    np.testing.assert_allclose(moved[roles == 0], expected, rtol=0.02)
    assert not moved[roles == engine.layout.ABSENT].any()


def test_a_failed_correction_leaves_nothing_for_the_next_learner():
    engine, learner = begin("deep_eprop")
    other = engine.learner(learner.peek(), SPIKES, Seeds((2,)))
    learner.brief(Briefing(0, 0, np.ones(3, np.int64), learner.peek(), lambda *_: 1 / 0))
    with pytest.raises(ZeroDivisionError):
        learner.advance(RATES)
    _, expected = begin("deep_eprop")
    for each in other, expected:
        each.advance(RATES)
    assert_same_state(other.state(), expected.state())


def test_whole_epochs_cut_the_last_batch_of_a_pass():
    engine, learner = begin("compiled", whole_epochs=True)
    batches = [learner.next_batch().inputs.examples for _ in range(10)]
    assert [len(batch) for batch in batches] == [5, 5, 5, 5, 4] * 2
    assert sorted(np.concatenate(batches[5:])) == list(range(24)) == sorted(np.concatenate(batches[:5]))
    assert engine.rule.examples_seen(7, 24, engine.task) == 34


@pytest.mark.parametrize("case", ["deep_bptt", "deep_ottt_torch"])
def test_learned_constants_stay_within_their_bounds(case):
    engine, learner = begin(case)
    learner.advance(np.full(3, 0.5))
    tensors = engine.layout.views(learner.parameters())
    positions = np.concatenate([tensor for name, tensor in tensors.items() if name.endswith("_position")])
    assert (positions.min(), positions.max()) == (0, 1)
    assert (engine.layout.roles[engine.parameters.bounded] == engine.layout.WHOLE).all()


@pytest.mark.parametrize("case", ["compiled", "deep_eprop", "deep_ottt_torch"])
def test_a_narrow_network_holds_the_first_neurons_of_each_layer(case):
    engine, learner = begin(case)
    assert engine.narrowed(1)[1].tolist() == list(range(engine.layout.size))
    narrow, entries = engine.narrowed(0.5)
    np.testing.assert_array_equal(engine.layout.roles[entries], narrow.layout.roles)
    assert [each.feature_map.channels for each in narrow.stack.layers] in ([5], [3, 6])
    thin = narrow.learner(learner.peek()[entries], SPIKES, Seeds((2,)))
    for each in learner, thin:
        each.advance(RATES)
    assert thin.activity().learning_macs < 0.6 * learner.activity().learning_macs


@pytest.mark.parametrize("engine", ["compiled", "torch"])
def test_a_narrow_network_is_the_full_one_with_the_rest_silent_and_its_own_spikes_doubled(engine):
    model = Stack(layers=(Layer(size=6, kernel=2, pool=2), Layer(size=12, recurrent=True)), init_gain=3)
    full, learner = start(BPTT(), model, SPIKES, engine=engine, shape=(5, 3))
    narrow, entries = full.narrowed(0.5)
    padded = np.zeros(full.layout.size, np.float32)
    padded[entries] = learner.peek()[entries]
    for name in "layer2.input", "layer2.recurrent", "readout":
        full.layout.views(padded)[name][:] *= 2
    found, expected = narrow.score(learner.peek()[entries], SPIKES, None), full.score(padded, SPIKES, None)
    assert found.layer_rates["layer2"] > 0.01
    np.testing.assert_allclose(found.evidence, expected.evidence, atol=1e-5)


def test_compiled_scores_do_not_depend_on_the_batch():
    engine, learner = begin("deep_bptt")
    alone = [engine.score(learner.peek(), SPIKES.take([n]), None).evidence[0] for n in range(len(SPIKES))]
    np.testing.assert_array_equal(engine.score(learner.peek(), SPIKES, None).evidence, alone)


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


@EVERY_CASE
def test_it_learns(case):
    rule, model, _ = CASES[case]
    engine, learner = begin(case, patterns(120, inputs=30))
    learner.advance(np.full(80, rule.default_lr(model, engine.task)))
    least = 0.6 if isinstance(rule, OTTT) else 0.75  # a single step of these patterns says little
    assert accuracy(engine, learner.peek(), patterns(60, inputs=30, seed=1)) > least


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
        (
            OTTT(batch=2),
            "compiled",
            3 * (3 + 6 + 2 + 4) + 2 * 8,
        ),  # traces and products; the readout twice more
        (BPTT(batch=2), "compiled", 2 * 2),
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


@pytest.mark.parametrize("engine", ["compiled", "torch"])
def test_a_convolutions_operations_match_a_count_by_hand(engine):
    dense = np.zeros((2, 2, 4, 4))
    dense[0, 0, 0, 0] = dense[0, 1, 1, 1] = 1  # in the corner a spike reaches 4 places, and inside 9
    model = Stack(layers=(Layer(size=2, kernel=3), Layer(size=5, kernel=3)), neuron=LIFNeuron(decay=0))
    built, learner = start(
        BPTT(batch=2), model, Spikes.from_dense(dense.reshape(2, 2, 16), [0, 1]), engine=engine, shape=(4, 4)
    )
    learner.parameters()[:] = 0
    built.layout.views(learner.parameters())["layer1.input"][1, 1, 0, 0] = 2  # channel 0 repeats the input
    learner.advance(np.zeros(1))
    counts = {
        name: (each.hidden_spikes, each.inference_acs) for name, each in learner.layer_activity().items()
    }
    assert counts == {"layer1": (2, 13 * 2), "layer2": (0, 13 * 5), "readout": (0, 0)}


@pytest.mark.parametrize("rule", [EProp, OTTT, BPTT])
def test_only_bptt_needs_more_memory_for_longer_examples(rule):
    def peak(steps):
        _, learner = start(rule(batch=2), Stack(), patterns(3, steps))
        tracemalloc.start()
        learner.advance(RATES[:1])
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(512)  # compiles
    # In whole windows, since the peak varies by some percent with the length of the last one.
    assert (peak(5120) < 1.05 * peak(512)) == (rule is not BPTT)


@pytest.mark.parametrize("case", ["torch", "deep_ottt_torch"])
def test_the_online_rules_never_show_torch_a_whole_example(case, monkeypatch):
    _, learner = begin(case, patterns(steps=40))
    asked, dense = [], Entries.dense
    monkeypatch.setattr(Entries, "dense", lambda *given: asked.append(given[1].numel()) or dense(*given))
    learner.advance(RATES[:1])
    assert asked == [5 * 4] * 10


def test_a_neuron_of_ones_own_gets_exact_traces():
    model, results = Stack(layers=(Layer(size=8),), neuron=Synaptic(), init_gain=2), []
    for rule in EProp(window=3, optimizer="sgd"), BPTT(optimizer="sgd"):
        engine, learner = start(rule, model, SPIKES, engine="torch")
        before = learner.peek()
        learner.advance(np.ones(1))
        results.append(learner.peek() - before)
    assert engine.layout.views(results[0])["input"].any()
    np.testing.assert_allclose(*results, atol=1e-5)


def test_the_compiled_engines_do_not_import_torch():
    script = """
import sys, numpy, fedsnn
from tests.learning.minibatch_cases import patterns, start
for rule in fedsnn.BPTT(), fedsnn.EProp(), fedsnn.OTTT():
    engine, learner = start(rule, fedsnn.Stack(), patterns(), objective=fedsnn.Calibrated())
    learner.advance(numpy.ones(1))
    engine.score(learner.peek(), patterns(), None)
sys.exit("torch" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


class Unreduced(Objective):
    def loss(self, logits, labels, briefing):
        return super().loss(logits, labels, briefing).mean()


class Infinite(Objective):
    def shift(self, briefing):
        return np.full(3, -np.inf)


@pytest.mark.parametrize("case", ["compiled", "module"])
@pytest.mark.parametrize(
    ("objective", "message"), [(Unreduced(), "one loss for each"), (Infinite(), "finite")]
)
def test_a_faulty_objective_is_named(case, objective, message):
    with pytest.raises(UsageError, match=f"{type(objective).__name__}.*{message}"):
        begin(case, objective=objective)[1].advance(RATES)


@pytest.mark.parametrize(
    ("rule", "model", "engine", "message"),
    [
        (EProp(), NOISY_MODULE, "auto", "rule=bptt"),
        (BPTT(), UNTRACEABLE, "compiled", "`erf`.*engine=torch"),
        (OTTT(), GLM(), "auto", "OTTT cannot train GLM"),
        (OTTT(), DEEP, "auto", "rows × columns"),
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


def test_an_engine_says_why_it_is_not_compiled():
    engine = BPTT().build(UNTRACEABLE, task_for(SPIKES))
    assert engine.name == "torch" and "`erf`" in engine.notice
    assert BPTT().build(UNTRACEABLE, task_for(SPIKES, engine="torch")).notice is None


def test_a_target_rate_without_a_regulariser_is_refused():
    with pytest.raises(UsageError, match=r"rule\.target_rate has no effect"):
        EProp(alpha=0, target_rate=0.3)


def test_a_batch_has_a_limit():
    with pytest.raises(UsageError, match=r"rule\.batch=100000000 .* at most 1"):
        BPTT(batch=100_000_000)


def test_examples_of_another_size_never_reach_the_kernels():
    engine, learner = begin("compiled")
    for other in patterns(inputs=18), patterns(steps=5), patterns(classes=4):
        with pytest.raises(ValueError, match="The task has"):
            engine.learner(learner.peek(), other, Seeds((0,)))
    with pytest.raises(ValueError, match="15 inputs"):
        engine.score(learner.peek(), patterns(inputs=18), None)
