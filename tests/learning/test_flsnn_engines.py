"""The compiled engine against the torch one, and the batched torch path against the plain one."""

import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal

from fedsnn import FLSNN, GLM, Augmentation, Layout, Seeds, Spikes, UsageError
from fedsnn.learning.flsnn.rows import ADD, REPLACE, sum_rows
from tests.support import ENGINES, build

GENERATOR = np.random.default_rng(0)
SHARD = Spikes.from_dense(GENERATOR.random((7, 13, 70)) < 0.15, GENERATOR.integers(3, size=7))
CASES = [
    ({}, {}, 5),
    ({"from_outputs": True, "hidden": 20}, {"target_every": 3, "decoding": "count"}, 5),
    ({"topology": "feedforward", "history": "refractory"}, {"kappa": 0.9}, 3),
    ({"topology": "layered", "layers": 2, "feedback_bases": 0}, {"kappa": 0, "beta": 0}, 1),
    ({"topology": "sparse", "connectivity": 0.5, "from_outputs": True, "history": "refractory"}, {}, 20),
    ({"bases": 3, "basis": "raised_cosine", "length": 25, "feedback_bases": 2}, {"alpha": 0.3}, 4),
    ({"bases": 1, "basis": "exponential", "length": 1, "hidden": 0}, {}, 5),
    ({"basis": "cosine", "feedback_basis": "pillow05"}, {"learning_signal": False}, 130),
]


def learner_of(engine, model=(), rule=(), deltas=5, shard=SHARD, client=0):
    model, rule = GLM(**{"hidden": 5} | dict(model)), FLSNN(**dict(rule))
    built = build(rule, model, shard, 3, engine=engine, deltas=deltas, group_scores=True)
    weights = built.initial_parameters(np.random.default_rng(1))
    return built.learner(weights, shard, Seeds((client,))), weights


@pytest.mark.parametrize(("model", "rule", "deltas"), CASES)
def test_engines_agree(model, rule, deltas):
    (compiled, start), (plain, _) = (learner_of(engine, model, rule, deltas) for engine in ENGINES)
    rates = np.linspace(2e-4, 2e-5, 520 // deltas) / deltas  # at higher rates, learning amplifies rounding
    for learner in (compiled, plain):
        learner.advance(rates[:3])
        learner.set_parameters(learner.parameters() * np.float32(0.9))
        learner.advance(rates[3:])
    assert np.abs(plain.peek() - 0.9 * start).max() > 1e-4
    assert_allclose(compiled.peek(), plain.peek(), atol=2e-6)
    assert not compiled.peek()[compiled.engine.layout.roles == Layout.ABSENT].any()
    assert_allclose(compiled.take_group_scores(), plain.take_group_scores(), rtol=1e-4)
    assert compiled.signal() == pytest.approx(plain.signal(), rel=1e-4)
    assert compiled.activity() == plain.activity()
    ours, theirs = (
        own.engine.score(plain.peek(), SHARD, np.random.default_rng(2)) for own in (compiled, plain)
    )
    assert_allclose(ours.evidence, theirs.evidence, rtol=1e-4)
    assert_allclose(ours.loss, theirs.loss, rtol=1e-4)
    assert_array_equal(ours.output_spikes, theirs.output_spikes)


@pytest.mark.parametrize("steps", [1, 2, 7])
@pytest.mark.parametrize("history", ["reset", "refractory"])
def test_the_timeline_has_room_for_the_shortest_examples(steps, history):
    shard = Spikes.from_dense(GENERATOR.random((5, steps, 70)) < 0.2, [0, 1, 2, 0, 1])
    compiled, plain = (learner_of(engine, {"history": history}, shard=shard)[0] for engine in ENGINES)
    for _ in range(61):
        compiled.advance(np.full(1, 1e-4))
        room = len(compiled.timeline.errors) - compiled.timeline.counters[0]
        assert room >= 5 + 11 * -(-5 // steps)  # for the next window, which is unchecked
    plain.advance(np.full(61, 1e-4))
    assert_allclose(compiled.peek(), plain.peek(), atol=2e-6)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("history", ["reset", "refractory"])
def test_splitting_peeking_and_restoring_change_no_bit(engine, history):
    whole, pieces = (learner_of(engine, {"history": history})[0] for _ in range(2))
    rates = np.linspace(1e-3, 0, 70)
    whole.advance(rates)
    for part in np.split(rates, [1, 8, 20, 21, 47]):
        pieces.advance(part)
        pieces.peek()
        state = {name: array.copy() for name, array in pieces.state().items()}
        pieces = learner_of(engine, {"history": history})[0]
        pieces.restore(state)
    assert_array_equal(whole.peek(), whole.parameters())
    assert_array_equal(whole.parameters(), pieces.parameters())


@pytest.mark.parametrize("history", ["reset", "refractory"])
def test_clients_batched_together_match_clients_alone(history):
    alone, together = (
        [learner_of("torch", {"history": history}, client=c)[0] for c in range(4)] for _ in "12"
    )
    rates = np.full(40, 2e-4)
    for learners in (alone, together):
        learners[3].advance(rates[:1])  # out of step with the others, as a straggler is
    alone[0].engine.advance(alone, rates)
    together[0].engine.advance_together(together, rates)
    for one, other in zip(alone, together, strict=True):
        assert_allclose(one.peek(), other.peek(), atol=1e-6)
        assert one.activity() == other.activity()
    assert np.abs(alone[0].peek() - alone[1].peek()).max() > 1e-3


def test_a_window_never_waits_for_the_device():
    """Meta tensors hold no data, so anything that reads a value back, and would stall a GPU, raises."""
    engine = build(FLSNN(), GLM(hidden=5), SHARD, 3, device="meta", group_scores=True)
    weights = engine.initial_parameters(GENERATOR)
    learners = [engine.learner(weights, SHARD, Seeds((client,))) for client in range(3)]
    engine.advance(learners, np.full(4, 1e-3))
    assert [learner.stream.taught for learner in learners] == [20] * 3
    with pytest.raises(NotImplementedError, match="meta tensor"):
        learners[0].signal()


def test_very_long_traces_go_to_the_torch_engine():
    assert build(FLSNN(kappa=0.999), GLM(), SHARD, 3).name == "torch"
    with pytest.raises(UsageError, match="engine=torch"):
        build(FLSNN(kappa=0.999), GLM(), SHARD, 3, engine="compiled")


def test_row_sums_at_every_width():
    @njit
    def each(out, matrix, rows, weights):
        sum_rows(out[0, 1:-1], matrix, rows, ADD)
        sum_rows(out[1, 1:-1], matrix, weights, ADD)
        sum_rows(out[2, 1:-1], matrix, rows, REPLACE)
        sum_rows(out[3, 1:-1], matrix, weights, REPLACE)

    rows, weights = np.array([4, 0, 4, 2], np.int32), np.array([2, -1, 3], np.float32)
    for width in range(1, 200):
        matrix = GENERATOR.integers(-9, 9, (5, width)).astype(np.float32)
        out = np.ones((4, width + 2), np.float32)
        each(out, matrix, rows, weights)
        summed, mixed = matrix[rows].sum(0), weights @ matrix[:3]
        expected = [1 + summed, 1 + mixed, summed, mixed]
        assert_array_equal(out, np.pad(expected, ((0, 0), (1, 1)), constant_values=1))


@pytest.mark.parametrize("engine", ENGINES)
def test_augmented_learning_does_not_depend_on_how_it_is_split_or_resumed(engine):
    def new(augment):
        built = build(FLSNN(), GLM(hidden=3), SHARD, 3, engine=engine, shape=(10, 7), augment=augment)
        return built.learner(built.initial_parameters(np.random.default_rng(1)), SHARD, Seeds((0,)))

    augment, rates = Augmentation(drop=0.5, shift_space=1), np.full(30, 1e-4)
    plain, whole, first, second = new(Augmentation()), new(augment), new(augment), new(augment)
    plain.advance(rates)
    whole.advance(rates)
    first.advance(rates[:7])
    second.restore(first.state())
    second.advance(rates[7:])
    assert_array_equal(second.peek(), whole.peek())
    assert 0.35 < whole.activity().input_spikes / plain.activity().input_spikes < 0.55


def test_a_trace_shows_what_was_scored():
    traces = []
    for engine in ENGINES:
        learner, weights = learner_of(engine)
        scores = learner.engine.score(weights, SHARD, np.random.default_rng(0))
        traces.append(learner.engine.trace(weights, SHARD, np.random.default_rng(0)))
        assert_array_equal(traces[-1]["output"].spikes, scores.output_spikes)
        assert traces[-1]["hidden"].spikes.mean() == scores.hidden_rate
    assert_allclose(*(trace["hidden"].potentials for trace in traces), atol=1e-4)
    learner, weights = learner_of("compiled", {"hidden": 0})
    assert learner.engine.score(weights, SHARD, np.random.default_rng(0)).hidden_rate is None
