"""A run's results, and the promise that one seed gives one result."""

import hashlib
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import fedsnn
from fedsnn.federation.orders import Delivery
from fedsnn.results.arrays import open_arrays
from fedsnn.runtime.calls import Orders, pack, unpack
from fedsnn.runtime.distributed import Distributed
from tests.support import outcome, sha, tiny_arrays, tiny_source

pytestmark = pytest.mark.slow

ROUGH = ("channel=erasure", "participation.dropout=0.2", "participation.stragglers=0.3", "uplink.bits=6")


def test_every_result_file(run):
    result = run("rate=0.5", "num_ite=2", "test_interval=90")
    summary = json.loads((result.folder / "summary.json").read_text())
    described = [summary[key] for key in ("format", "status", "engine", "rule", "uplink", "decoding")]
    assert described == [3, "finished", "compiled", "flsnn", "basis", "probability"]
    accuracies = np.load(result.folder / "test_accuracies.npy")
    assert accuracies.tolist() == [trial["accuracy"] for trial in summary["trials"]]
    assert summary["accuracy"] == accuracies.mean() > 0.9
    metrics = pd.read_csv(result.folder / "metrics.csv")
    assert metrics.step.tolist() == [0, 90, 180, 270, 360, 400] * 2
    assert metrics["round"].tolist() == [0, 4, 9, 13, 18, 20] * 2
    for client in (1, 2):
        losses = np.load(result.folder / f"test_loss_w{client}.npy")
        assert losses[..., 0].tolist() == [[0, 90, 180, 270, 360, 400]] * 2
        assert losses[1, 0, 1] == pytest.approx(metrics.loss[6])  # all start from the global model
        assert losses[1, -1, 1] != pytest.approx(metrics.loss[11])  # and are scored before the round
    for index, trial in enumerate(result.trials):
        assert [trial[key] for key in ("steps", "rounds", "test_examples")] == [400, 20, 48]
        assert trial["uplink_bytes"] == sum(client["uplink_bytes"] for client in trial["clients"])
        assert trial["synops"] == trial["inference_acs"] + trial["learning_acs"] > 0
        weights = b"".join(
            tensor.tobytes() for tensor in fedsnn.load_model(result.folder, index).tensors.values()
        )
        assert hashlib.sha256(weights).hexdigest() == trial["weights_sha256"]
        with open_arrays(result.folder / f"trial_{index}" / "predictions.h5", "predictions") as file:
            saved = file.read()
        assert (saved["predictions"] == saved["labels"]).mean() == trial["accuracy"]
        assert saved["output_spikes"].shape == (48, 10, 4)
        assert saved["holdings"].tolist() == [[30, 30, 0, 0], [0, 0, 30, 30]]
        own = (saved["predictions"][0] == saved["labels"])[saved["labels"] < 2].mean()
        assert trial["clients"][0]["accuracy"] == pytest.approx(own)
    assert len(set(sha(result))) == 2


@pytest.mark.parametrize(
    "keys", [["rate=0.5"], ["rate=0.5", "engine=torch"], ["strategy=none"], ["strategy=fedadam", *ROUGH]]
)
def test_any_number_of_workers_gives_the_same_run(run, keys):
    alone, *on_workers = (outcome(run("clients=3", f"workers={count}", *keys)) for count in range(4))
    assert on_workers == [alone] * 3


def test_waves_of_clients_change_nothing(run, monkeypatch):
    settings = (
        "clients=7",
        "model.hidden=330",
        "examples=4",
        "partition=iid",
        "test_examples=4",
    )  # 4 MB a model
    expected = outcome(run(*settings, "workers=2"))
    monkeypatch.setattr("fedsnn.runtime.cluster.WAVE_BYTES", 1 << 30)
    assert outcome(run(*settings)) == outcome(run(*settings, "workers=2")) == expected


@pytest.mark.parametrize("settings", [["tau=inf"], ["rate=0.25", "uplink=paper"], ROUGH])
def test_evaluations_and_checkpoints_change_nothing(run, settings):
    watched = run(*settings, "test_interval=7", "checkpoint_seconds=0", "guard.panic=true")
    assert sha(watched) == sha(run(*settings, "test_interval=0", "guard.enabled=false"))


@pytest.mark.parametrize("workers", [0, 2])
def test_nothing_carries_between_trials_and_seeds_matter(run, tmp_path, workers):
    """A monitor ends the first trial early, which leaves other state behind for the second to pick up."""
    settings = ("num_ite=2", "strategy=fedadam", "rate=0.5", f"workers={workers}", *ROUGH)
    whole, cut_short = (
        run(*settings),
        run(*settings, "monitor.custom=[{_target_:tests.support.EndFirstTrial}]"),
    )
    assert sha(whole)[0] != sha(cut_short)[0]
    assert outcome(whole)[0][1] == outcome(cut_short)[0][1]
    assert not set(sha(whole)) & set(sha(run(*settings, "seed=1")))


@pytest.mark.parametrize(
    "neutral",
    [
        "channel=erasure channel.loss=0",
        "channel=air channel.snr_db=inf",
        "participation=sampled participation.fraction=1",
        "participation=dropout participation.dropout=0",
        "participation.stragglers=1 participation.straggler_work=1",
        "participation=faulty participation.faulty=0",
        "strategy.weighted=true",
        "strategy=fedprox strategy.mu=0",
        "strategy=fedavgm strategy.momentum=0",
        "strategy=trimmed_mean strategy.trim=0",
        "rate=2",
        "rate=2 uplink=paper",
        "uplink=topk",
        "downlink.rate=2",
    ],
)
def test_neutral_options_give_the_default_weights(run, neutral):
    assert sha(run(*neutral.split())) == sha(run())


@pytest.mark.parametrize(
    "settings",
    [[], ["rate=0.25", "uplink=paper"], ["rate=0.02", "uplink=topk", "uplink.bits=3", "downlink.bits=4"]],
)
def test_reported_bytes_are_the_bytes_that_cross_to_workers(run, monkeypatch, settings):
    """In one process nothing is encoded, and the counts must be the same."""
    counted, exchange = {"uplink_bytes": 0, "downlink_bytes": 0}, Distributed.exchange

    def count(self, calls, *meet):
        replies = exchange(self, calls, *meet)
        for host, call in calls.items():
            if isinstance(call, Orders):
                sent = unpack(np.frombuffer(b"".join(pack(call)), np.uint8))
                for order in (order for order in sent.orders if order.delivery):
                    is_change = order.delivery == Delivery.BROADCAST
                    downlink = sent.downlinks.broadcast if is_change else sent.downlinks.models[0]
                    counted["downlink_bytes"] += 4 + downlink.nbytes
                counted["uplink_bytes"] += sum(
                    own.update.nbytes for own in replies[host].result if own.update is not None
                )
        return replies

    monkeypatch.setattr(Distributed, "exchange", count)
    for workers in (2, 0):
        trial = run("clients=3", "participation.fraction=2/3", f"workers={workers}", *settings).trials[0]
        assert {key: trial[key] for key in counted} == counted


def test_only_existing_weights_are_sent(run):
    synapses, always = 24 * 8 + 4 * 7, 4 + 8  # inputs to 8 learners, hidden to 7 others; feedback and biases
    assert run().trials[0]["uplink_bytes"] == 20 * 2 * (16 + 4 * (8 * synapses + always))
    assert run("rate=0.5").trials[0]["uplink_bytes"] == 20 * 2 * (16 + 4 * (2 * synapses + always))


@pytest.mark.parametrize(
    ("settings", "used"),
    [
        ("rate=0.5", 0.5),
        ("rate=0.3", 0.25),  # one whole basis of the 1.2
        ("rate=1/32 tau=64", 2 * 2 / 80),  # the last round has only 16 of the 80 local updates
        ("rate=1/1000 tau=5000", 5 / 80),
        ("rate=0.5 participation.stragglers=1", 1.0),
    ],
)
def test_the_rate_that_was_really_used_is_recorded_and_pointed_out(run, caplog, settings, used):
    assert run(*settings.split()).trials[0]["effective_rate"] == pytest.approx(used)
    assert ("effective_rate" in caplog.text) == (settings != "rate=0.5")


def test_budgets_are_exact(run):
    result = run("rate=0.29", "tau=100", "model.bases=30", "examples=50")
    assert result.trials[0]["uplink_bytes"] == 2 * (16 + 4 * (29 * 220 + 12))
    assert sha(run("rate=1/8", "budget=2")) == sha(run("rate=0.125", "tau=16"))


@pytest.mark.parametrize(
    ("settings", "rounds"), [("tau=inf", 1), ("tau=7", 12), ("tau=500", 1), ("deltas=3 tau=19", 7)]
)
def test_a_run_ends_with_a_round(run, settings, rounds):
    trial = run(*settings.split()).trials[0]
    assert (trial["rounds"], trial["steps"]) == (rounds, 400)


def test_separate_training_reports_the_mean_of_the_clients_own(run):
    result = run("strategy=none")
    trial = result.trials[0]
    assert trial["rounds"] == trial["uplink_bytes"] == trial["downlink_bytes"] == 0
    assert trial["accuracy"] == np.mean([client["own_accuracy"] for client in trial["clients"]]) <= 0.5
    assert fedsnn.evaluate(result.folder)[0].accuracy == trial["accuracy"]


def test_the_median_withstands_faulty_clients(run):
    settings = ("clients=10", "partition=iid", "participation.faulty=2", "participation.noise=10")
    assert run(*settings, "strategy=median").accuracy > 0.9 > 0.6 > run(*settings).accuracy


def test_tuning_never_reads_the_test_set_nor_trains_on_the_validation_split(run, monkeypatch):
    reads, read = [], fedsnn.Store.read

    def spy(self, split, indices=None):
        reads.append((split, frozenset(indices.tolist())))
        return read(self, split, indices)

    monkeypatch.setattr(fedsnn.Store, "read", spy)
    assert run("split=validation").trials[0]["test_examples"] == 24
    assert {split for split, _ in reads} == {"train"}
    (held,) = {indices for _, indices in reads if len(indices) == 24}
    assert all(indices == held or not indices & held for _, indices in reads)


def test_evaluate_repeats_the_run_and_takes_other_data(run, tmp_path):
    result = run("num_ite=2", "model.topology=sparse", "test_examples=20")
    scores = [(score.accuracy, score.loss, score.examples) for score in fedsnn.evaluate(result.folder)]
    assert scores == [(trial["accuracy"], trial["loss"], 20) for trial in result.trials]
    other = fedsnn.evaluate(result.folder, tiny_source(tmp_path, seed=5), test_examples=None)[0]
    assert other.examples == 48
    assert other.loss != scores[0][1]
    with pytest.raises(fedsnn.UsageError, match="trained on those"):
        fedsnn.evaluate(result.folder, split="validation")


def test_evaluate_matches_classes_by_name(run, tiny):
    two_classes = fedsnn.compose(*tiny, "data.classes=[2,3]").data
    assert fedsnn.evaluate(run().folder, two_classes)[0].accuracy > 0.9


def test_a_saved_model_starts_a_new_run(run):
    first = run()
    second = run(f"init_from={first.folder}", "rule.lr=0")
    assert sha(second) == sha(first)
    with pytest.raises(fedsnn.UsageError, match="does not fit"):
        run(f"init_from={first.folder}", "model.hidden=5")


def test_a_finished_run_is_never_overwritten(run):
    first = run()
    before = outcome(first)
    with pytest.raises(fedsnn.UsageError, match="already holds a run"):
        run("seed=1", folder=first.folder)
    assert outcome(fedsnn.resume(first.folder)) == before


@pytest.mark.parametrize("size", ["model.hidden=3000000", "model.hidden=2000 clients=100 model.bases=200"])
def test_a_run_too_large_for_memory_is_refused(run, size, tmp_path):
    with pytest.raises(fedsnn.UsageError, match=r"needs about .* model\.hidden"):
        run(*size.split(), folder=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_bptts_stored_steps_count_towards_memory(run):
    with pytest.raises(fedsnn.UsageError, match=r"needs about .* rule\.batch"):
        run("rule=bptt", "rule.batch=60000", "examples=60000", "engine=torch", "model.hidden=200000")


def test_evaluating_at_another_bin_width_is_pointed_out(run, tmp_path, caplog):
    spikes, labels = tiny_arrays(20)
    fedsnn.evaluate(run().folder, fedsnn.from_arrays(spikes[:, :5], labels, root=tmp_path))
    assert "trained on 10 steps of 1 ms, and this data has 5" in caplog.text


def test_a_model_that_fits_only_some_trials_is_refused_at_once(run, tmp_path):
    source = run("model.topology=sparse").folder
    with pytest.raises(fedsnn.UsageError, match="topology"):
        run("model.topology=sparse", f"init_from={source}", "num_ite=2", folder=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("idle", ["participation=stragglers tau=1", "strategy=none tau=8"])
def test_settings_without_effect_get_a_notice(tiny, idle):
    assert len(fedsnn.compose(*tiny, *idle.split()).notices()) == 1


def test_a_new_folder_is_scored_whole_and_binned_like_the_models_data(run, tmp_path):
    def folder(name, seed, microseconds):
        for index, (spikes, label) in enumerate(zip(*tiny_arrays(40, seed), strict=True)):
            steps, inputs = np.nonzero(spikes)
            events = np.rec.fromarrays([steps * microseconds, inputs], names="t,x")
            (tmp_path / name / str(label)).mkdir(parents=True, exist_ok=True)
            np.save(tmp_path / name / str(label) / f"{index}.npy", events)
        return fedsnn.Folder(source=tmp_path / name, root=tmp_path)

    old, new = folder("old", 0, 20_000), folder("new", 1, 2_000)
    result = fedsnn.train(fedsnn.Config(data=old, examples=40, workers=0), tmp_path / "run")
    store = old.prepare()
    alike = replace(new, dt_ms=store.dt_ms, duration_ms=store.dt_ms * store.steps)
    (score,) = fedsnn.evaluate(result.folder, new, split="all")
    assert new.prepare().dt_ms != store.dt_ms
    assert (score.examples, [score]) == (40, fedsnn.evaluate(result.folder, alike, split="all"))
    with pytest.raises(fedsnn.UsageError, match="trained on"):
        fedsnn.evaluate(result.folder, split="all")
