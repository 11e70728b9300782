"""Probes, clients of several kinds, and a federation of the user's own."""

import re
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

import fedsnn
from fedsnn.planning.plan import Plan
from fedsnn.planning.setup import Setup
from tests.data.writers import png_bytes, write_files
from tests.federation.bench import Bench
from tests.support import ROOT, interrupting, outcome, tiny_arrays
from tests.training.signals import source_of, switching

STACK = ("rule=bptt", "rule.batch=2")
PAGE = (ROOT / "docs/how-to/new-federation.md").read_text(encoding="utf-8")
HIERARCHY = re.search("```python\n(.*?)```", PAGE, re.DOTALL)[1]


def test_a_probe_draws_the_worst_served_and_its_costs_count(tiny, tmp_path):
    class Overheard(fedsnn.ByProbe):
        def choose(self, available, count, server):
            chosen = super().choose(available, count, server)
            rounds.append(
                (
                    available.tolist(),
                    chosen.tolist(),
                    server.reports["loss"].copy(),
                    server.global_weights.copy(),
                )
            )
            return chosen

    rounds = []
    config = fedsnn.compose(*tiny, *STACK, "clients=4", "rounds=1", "tau=1", "examples=null")
    config = replace(config, participation=Overheard(count=1, candidates=3))
    clients = fedsnn.train(config, tmp_path).trials[0]["clients"]
    ((candidates, (chosen,), losses, weights),), setup = rounds, Setup(Plan(config), 0)
    assert len(candidates) == 3 and chosen == np.nanargmax(losses)
    for client, entry in enumerate(clients):
        scores = setup.engine.score(weights, setup.plan.store.read("train", setup.shards[client]), None)
        assert entry["downlink_bytes"] == (client in candidates) * (4 + 12 + 4 + weights.nbytes)
        if client in candidates and client != chosen:
            assert losses[client] == approx(scores.loss.mean())
            assert (entry["inference_acs"], entry["learning_acs"]) == (scores.operations[0], 0)
            assert entry["uplink_bytes"] == 12 + 4 + len("report/loss") + 4


@pytest.fixture(scope="module")
def timed(tmp_path_factory):
    return fedsnn.from_arrays(
        *tiny_arrays(120), test=tiny_arrays(48, 1), dt_ms=2, root=tmp_path_factory.mktemp("timed")
    )


def with_kinds(data, *kinds, neuron=None, **settings):
    model = fedsnn.Stack(layers=[{"size": 16}], neuron=neuron or fedsnn.ALIFNeuron(learn=True))
    common = {"rule": fedsnn.BPTT(batch=4), "partition": fedsnn.IIDPartition(), "examples": 240, "workers": 0}
    return fedsnn.Config(
        data=data, model=model, client_kinds=kinds, clients=len(kinds) or 2, **common | settings
    )


def test_a_long_step_hears_any_spike_and_keeps_each_time_constant(timed):
    setup = Setup(Plan(with_kinds(timed, {"dt_ms": 6})), 0)
    network, shard = setup.spec.network_of(0), setup.plan.store.read("train", np.arange(8))
    merged = np.pad(shard.dense(), [(0, 0), (0, 2), (0, 0)]).reshape(8, 4, 3, -1).max(2)
    assert np.array_equal(network.adapt(shard).dense(), merged)
    weights = setup.engine.initial_parameters(np.random.default_rng(0))
    tensors = setup.layout.views(weights)
    fixed = fedsnn.ALIFNeuron(decay=0.8**3, adaptation_decay=0.95**3)
    task = replace(setup.task, steps=4)
    twin = fedsnn.BPTT().build(fedsnn.Stack(layers=[{"size": 16}], neuron=fixed), task)
    ours, theirs = (
        engine.score(own, network.adapt(shard), None)
        for engine, own in ((network.engine, weights), (twin, twin.layout.flatten(tensors)))
    )
    assert ours.hidden_rate and ours.evidence == approx(theirs.evidence, abs=1e-5)


@pytest.mark.slow
def test_kinds_learn_together_and_each_has_its_own_costs(timed, pool, tmp_path):
    config = with_kinds(
        timed, {}, {"steps": 5}, {"dt_ms": 4}, {"neuron": "relu"}, clock=fedsnn.Clock(enabled=True)
    )
    result = fedsnn.train(config, tmp_path / "alone")
    whole, short, coarse, relu = result.trials[0]["clients"]
    assert result.accuracy > 0.9
    assert short["input_spikes"] == approx(whole["input_spikes"] / 2, rel=0.1)
    assert short["input_spikes"] < coarse["input_spikes"] < whole["input_spikes"]
    assert relu["hidden_spikes"] == 0 == whole["inference_macs"] < relu["inference_macs"]
    assert relu["uplink_bytes"] < whole["uplink_bytes"] == coarse["uplink_bytes"]
    assert outcome(fedsnn.train(replace(config, workers=2), tmp_path / "ranks", workers=pool)) == outcome(
        result
    )


def test_a_picture_is_shown_for_each_kinds_steps_and_the_clock_follows(tmp_path):
    pictures = np.random.default_rng(0).integers(0, 256, (24, 4, 4), np.uint8)
    files = {f"{number % 2}/{number}.png": png_bytes(own) for number, own in enumerate(pictures)}
    data = fedsnn.Folder(source=write_files(tmp_path / "in", files), root=tmp_path, coding="direct", steps=4)
    clock = fedsnn.Clock(uplink_bits_per_second=1e30, downlink_bits_per_second=1e30)
    config = with_kinds(data, {"steps": 2}, {"steps": 12}, examples=16, clock=clock)
    (trial,) = fedsnn.train(config, tmp_path / "run").trials
    short, long = trial["clients"]
    assert long["input_spikes"] == approx(6 * short["input_spikes"], rel=0.02)
    operations = long["synops"] + long["inference_macs"] + long["learning_macs"]
    assert trial["simulated_seconds"] == approx(operations / 1e9)


@pytest.mark.parametrize(
    "keys",
    [
        "participation=probe",
        "client_kinds=[{},{steps:5},{neuron:relu}]",
        "participation.faulty=1 participation.attack=minmax",
        "federation._target_=hierarchy.Hierarchy +federation.every=3",
    ],
)
def test_each_resumes_exactly(run, tmp_path, monkeypatch, keys):
    (tmp_path / "hierarchy.py").write_text(HIERARCHY, encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    keys = [*STACK, "clients=4", "partition=iid", *keys.split()]
    with pytest.raises(fedsnn.Interrupted):
        run(*keys, interrupting(tmp_path / "flag", 130), folder=tmp_path / "cut")
    assert outcome(fedsnn.resume(tmp_path / "cut", allow=["hierarchy", "tests"])) == outcome(run(*keys))


def test_kinds_that_change_nothing_give_fedavg(timed, tmp_path):
    plain, kinds = (
        fedsnn.train(with_kinds(timed, *kinds, examples=16, stateless=True), tmp_path / str(len(kinds)))
        for kinds in ((), ({}, {"steps": 10}))
    )
    assert kinds.trials[0]["weights_sha256"] == plain.trials[0]["weights_sha256"]


@pytest.mark.parametrize(
    ("kind", "settings", "reason"),
    [
        ({"dt_ms": 3}, {}, "whole multiple"),
        ({"steps": 11}, {}, "a recording has 10"),
        ({"dt_ms": 4}, {"neuron": fedsnn.AdLIFNeuron()}, "not AdLIFNeuron"),
        ({"neuron": fedsnn.AdLIFNeuron()}, {}, "that the model lacks"),
        ({}, {"strategy": fedsnn.Scaffold()}, "different kinds"),
    ],
)
def test_kinds_that_cannot_work_are_refused(timed, tmp_path, kind, settings, reason):
    with pytest.raises(fedsnn.UsageError, match=reason):
        fedsnn.train(with_kinds(timed, {}, kind, **settings), tmp_path / "run")


@pytest.mark.parametrize("kind", [{"dt_ms": 40}, {"steps": 10}])
def test_a_kind_cannot_part_the_inputs_from_the_targets_of_their_steps(tmp_path, kind):
    data = source_of(switching, tmp_path, samples=200, task="classes")
    with pytest.raises(fedsnn.UsageError, match="line up with their targets"):
        Setup(Plan(with_kinds(data, {}, kind, stream=True)), 0)


def test_a_long_step_keeps_the_time_constant_of_a_streams_readout(timed):
    spec = Setup(Plan(with_kinds(timed, {}, {"dt_ms": 4}, stream=True)), 0).spec
    assert [spec.network_of(client).engine.network.decay for client in (0, 1)] == approx([0.8, 0.8**2])


@pytest.fixture(scope="module")
def hierarchy():
    exec(HIERARCHY, names := {"__name__": __name__})
    assert len(HIERARCHY.splitlines()) <= 40
    return names["Hierarchy"]


def test_the_manuals_hierarchy_meets_in_the_cloud_only_now_and_then(hierarchy):
    bench = Bench(examples=[1, 3, 2, 2], federation=hierarchy(every=2))
    assert bench.round([4, 0], [0, 0], [0, 2], [0, 6]) == [0.5, 2]
    assert bench.rest() == [[1, 0]] * 2 + [[0, 4]] * 2
    assert bench.rest() == [[0.5, 2]] * 4
    assert bench.ledger.downlink_bytes.tolist() == [3 * 28] * 4
    assert bench.server.figures() == {"cloud_bytes": 2 * 2 * 8}


def test_a_client_trains_once_in_a_round():
    class Twice(fedsnn.CustomFederation):
        def hold_round(self, round_, server):
            round_.train(server.global_weights, [0, 0])

    with pytest.raises(fedsnn.UsageError, match="once: not 0"):
        Bench(federation=Twice()).round([1, 1], [1, 1])
