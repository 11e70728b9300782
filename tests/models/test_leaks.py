"""Recordings that a model has learnt from are never scored as new ones."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import fedsnn
from fedsnn.cli import main
from fedsnn.planning.plan import Plan
from fedsnn.planning.setup import Setup
from tests.models.folders import source, train, write_folder, write_noise
from tests.released.components import InterruptAt
from tests.support import ROOT

pytestmark = pytest.mark.slow

V1 = ROOT / "tests" / "fixtures" / "v1"
MEMORISER = {"rule": fedsnn.EProp(), "model": fedsnn.LIF(hidden=32), "examples": 1600}


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    """Pure noise in three classes, and a run that has learnt 72 of its 90 recordings by heart."""
    root = tmp_path_factory.mktemp("noise")
    data = source(write_folder(root / "noise", write_noise, each=30))
    return data, train(data, root / "run", **MEMORISER)


def unseen(data, trained_on, split="test"):
    """Counted by comparing the spikes themselves."""
    seen = {example.tobytes() for example in trained_on.prepare().read("train").dense()}
    return sum(example.tobytes() not in seen for example in data.prepare().read(split).dense())


def test_another_split_of_the_same_folder_is_scored_on_new_recordings_only(noise, caplog):
    data, result = noise
    halved = replace(data, test_share=0.5)
    (score,) = fedsnn.evaluate(result.folder, halved)
    assert score.examples == unseen(halved, data) < 45
    assert score.accuracy < 0.6
    assert f"trained on {45 - score.examples} of these 45" in caplog.text
    assert fedsnn.evaluate(result.folder, halved, test_examples=5)[0].examples == 5
    assert fedsnn.evaluate(result.folder, replace(data, classes=("b", "c")), split="all")[0].examples == 12


def test_a_recording_is_known_under_another_name_and_class(noise, tmp_path):
    data, result = noise
    mixed = write_folder(tmp_path / "mixed", write_noise, each=4, seed=1)
    for number, path in enumerate(data.source_path.glob("a/*")):
        shutil.copy(path, mixed / "b" / f"copy{number}.npy")
    assert fedsnn.evaluate(result.folder, source(mixed), split="all")[0].examples == 12 + 6


def test_data_that_is_all_known_is_refused(noise, tmp_path):
    data, result = noise
    known = data.prepare().read("train")
    again = fedsnn.from_arrays(known.dense(), np.array(list("abc"))[known.labels], root=tmp_path)
    with pytest.raises(fedsnn.UsageError, match="trained on all 72"):
        fedsnn.evaluate(result.folder, again, split="all")
    with pytest.raises(fedsnn.UsageError, match="trained on all of this run's test examples"):
        train(again, tmp_path / "run", init_from=result.folder)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("workers", [0, 1])
def test_init_from_scores_only_what_no_earlier_run_trained_on(noise, tmp_path, workers):
    data, first = noise
    new = source(write_folder(tmp_path / "new", write_noise, seed=1))
    second = train(new, tmp_path / "second", init_from=first.folder)
    halved = replace(data, test_share=0.5)
    third = train(halved, tmp_path / "third", init_from=second.folder, workers=workers)
    (trial,) = third.trials
    assert trial["test_examples"] == unseen(halved, data)
    right = [client["own_accuracy"] * trial["test_examples"] for client in trial["clients"]]
    assert right == pytest.approx(np.round(right))
    shutil.rmtree(second.folder)
    (score,) = fedsnn.evaluate(third.folder)
    assert (score.examples, score.loss) == (trial["test_examples"], trial["loss"])


def test_validation_examples_are_new_too(run, caplog):
    tuned, untuned = run("split=validation"), run()
    assert run(f"init_from={tuned.folder}", "split=validation").trials[0]["test_examples"] == 24
    assert "validation examples" not in caplog.text
    assert 0 < run(f"init_from={tuned.folder}", "split=validation", "seed=1").trials[0]["test_examples"] < 12
    with pytest.raises(fedsnn.UsageError, match="all of this run's validation examples"):
        run(f"init_from={untuned.folder}", "split=validation")
    run(f"init_from={untuned.folder}", "monitor.patience=3")
    assert "flatters the validation accuracy" in caplog.text


def test_local_test_scores_only_what_init_from_has_not_learnt(run, caplog):
    personal = ("rule=eprop", "partition=iid", "strategy=fedper", "local_test=0.25")
    careful, careless = run(*personal), run("rule=eprop")
    assert run(*personal, f"init_from={careful.folder}").trials[0]["personal_accuracy"] > 0
    assert "local_test" not in caplog.text
    (trial,) = run(*personal, f"init_from={careless.folder}").trials
    assert trial["personal_accuracy"] is trial["mean_client_accuracy"] is None
    assert "trained on 32 of the 32 examples that local_test holds out" in caplog.text


@pytest.mark.parametrize("partition", [fedsnn.NaturalPartition(), fedsnn.IIDPartition()])
def test_local_test_holds_out_all_windows_of_a_recording(tmp_path, partition):
    signals, numbers = np.random.default_rng(0).normal(size=(36, 100, 2)), np.arange(36)
    windows = {"rate_hz": 100, "window_ms": 200, "stride_ms": 50, "test_owners": [2], "root": tmp_path}
    data = fedsnn.from_signals(signals, numbers % 2, owners=numbers % 3, **windows)
    setup = Setup(Plan(fedsnn.Config(data=data, partition=partition, local_test=1 / 3)), 0)
    recording_of = np.arange(24 * 17) // 17  # two owners' recordings, of 17 windows each
    trained, held = (set(recording_of[np.concatenate(each)]) for each in (setup.shards, setup.held_out))
    assert (len(trained), len(held), len(trained | held)) == (16, 8, 24)
    assert all(map(len, setup.held_out))


def test_the_model_file_does_not_tell_who_took_part(noise):
    data, result = noise
    digest = data.prepare().digests("train").spikes[0]
    model = (result.folder / "trial_0" / "final.h5").read_bytes()
    assert digest.tobytes() in (result.folder / "recordings.h5").read_bytes()
    assert digest.tobytes() not in model
    assert str(digest).encode() not in model


def test_a_lone_model_is_checked_while_its_data_is_there(tmp_path, caplog):
    data = source(write_folder(tmp_path / "noise", write_noise))
    model = shutil.copy(train(data, tmp_path / "run").folder / "trial_0" / "final.h5", tmp_path)
    write_folder(tmp_path / "noise", write_noise, each=1, seed=1)
    assert fedsnn.evaluate(model, data, split="all")[0].examples == 6 + 3
    assert "cannot be checked" not in caplog.text
    shutil.rmtree(tmp_path / "stores")
    assert fedsnn.evaluate(model, data, split="all")[0].examples == 33
    assert "cannot be checked" in caplog.text


def test_a_released_run_warns_only_where_it_cannot_be_checked(caplog, tmp_path):
    data = fedsnn.HDF5(source=V1 / "data.h5", root=tmp_path)
    beside_the_data = set(V1.iterdir())
    fedsnn.evaluate(V1 / "flsnn", data)
    assert "cannot be checked" not in caplog.text
    assert set(V1.iterdir()) == beside_the_data
    assert fedsnn.evaluate(V1 / "flsnn", replace(data, classes=("0", "1")))[0].examples == 24
    assert "cannot be checked" in caplog.text


def test_the_surviving_trials_of_a_failed_run_have_no_mean(run, capsys):
    folder = run("num_ite=3").folder
    assert main(["evaluate", str(folder)]) == 0
    assert "±" in capsys.readouterr().out
    summary = json.loads((folder / "summary.json").read_text())
    summary |= {"status": "failed", "accuracy": None, "trials": summary["trials"][:2]}
    (folder / "summary.json").write_text(json.dumps(summary))
    assert main(["evaluate", str(folder)]) == 0
    printed = capsys.readouterr()
    assert "trial 1:" in printed.out
    assert "±" not in printed.out
    assert "failed, and has 2 of its 3 trials" in printed.err


@pytest.mark.parametrize("has_list", [True, False], ids=["new", "released"])
def test_a_resumed_run_leaves_out_what_it_can_know(noise, tmp_path, caplog, has_list):
    data, first = noise
    start, halved = shutil.copytree(first.folder, tmp_path / "first"), replace(data, test_share=0.5)
    stopped = {"test_interval": 320, "monitor": fedsnn.Monitoring(custom=[InterruptAt(step=320)])}
    with pytest.raises(fedsnn.Interrupted):
        train(halved, tmp_path / "run", init_from=start, **stopped)
    if not has_list:  # the release kept neither the list nor digests, and needed only its checkpoint
        shutil.rmtree(start)
        summary = tmp_path / "run" / "summary.json"
        summary.write_text(json.dumps(json.loads(summary.read_text()) | {"input_digests": {}}))
        (tmp_path / "run" / "recordings.h5").unlink()
    (trial,) = fedsnn.resume(tmp_path / "run").trials
    assert trial["test_examples"] == (unseen(halved, data) if has_list else 45)
    assert ("cannot be checked" in caplog.text) != has_list


def test_an_earlier_split_in_time_of_the_same_signals_is_refused(tmp_path):
    (folder := tmp_path / "meters").mkdir()
    for name, load in enumerate(np.random.default_rng(0).normal(size=(2, 200))):
        np.savetxt(folder / f"{name}.csv", load, header="load", comments="")
    data = source(folder, rate_hz=10, target="load", horizon_ms=100, test_from=0.8)
    keys = {"rule": fedsnn.EProp(), "model": fedsnn.LIF(hidden=8), "examples": 16}
    run = train(data, tmp_path / "run", **keys).folder
    fedsnn.evaluate(run, replace(data, test_from=0.9))
    with pytest.raises(fedsnn.UsageError, match=r"Keep data.test_from at 0.8 or above"):
        fedsnn.evaluate(run, replace(data, test_from=0.4))
    with pytest.raises(fedsnn.UsageError, match="another split in time"):
        train(replace(data, test_from=0.4), tmp_path / "further", init_from=str(run), **keys)
