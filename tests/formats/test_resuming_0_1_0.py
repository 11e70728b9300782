"""Runs that release 0.1.0 interrupted end where its own undisturbed runs did."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import fedsnn

pytestmark = pytest.mark.slow

STORED = Path(__file__).resolve().parents[1] / "fixtures" / "0.1.0"
NAMES = [
    *("topk", "bits", "paper", "downlink", "sampled", "unreliable", "fedadam"),
    *("fedprox", "separate", "second_trial", "eprop", "bptt", "module"),
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return shutil.copy(STORED.parent / "v1" / "data.h5", tmp_path_factory.mktemp("data"))


@pytest.fixture(autouse=True)
def _beside_the_data(data, tmp_path, monkeypatch):
    (tmp_path / "data.h5").symlink_to(data)  # one file is checked only once
    monkeypatch.chdir(tmp_path)


def trials(folder):
    return json.loads((folder / "summary.json").read_text())["trials"]


def resumed(name, caplog):
    folder = shutil.copytree(STORED / name / "interrupted", Path(name))
    with caplog.at_level("INFO", "fedsnn"):
        result = fedsnn.resume(folder, {"data.source": "data.h5"})
    assert "Resuming trial" in caplog.text
    assert "Going back" not in caplog.text
    return result


@pytest.mark.parametrize("name", NAMES)
def test_an_interrupted_run_resumes_to_the_released_result(name, caplog):
    result = resumed(name, caplog)
    folder, finished = result.folder, STORED / name / "finished"
    tolerance = 2e-4 if name in ("eprop", "bptt", "module") else 2e-5
    for number, (got, expected) in enumerate(zip(result.trials, trials(finished), strict=True)):
        for field in ("steps", "rounds", "uplink_bytes", "input_spikes", "test_examples", "accuracy"):
            assert got[field] == expected[field], field
        assert got["loss"] == pytest.approx(expected["loss"], rel=1e-3)
        tensors = fedsnn.load_model(folder, number).tensors
        for key, tensor in fedsnn.load_model(finished, number).tensors.items():
            np.testing.assert_allclose(tensors[key], tensor, rtol=0, atol=tolerance, err_msg=key)
    curve, expected = fedsnn.load_metrics(folder), fedsnn.load_metrics(finished)
    for column in ("trial", "step", "round", "loss", "uplink_bytes"):
        assert curve[column].tolist() == pytest.approx(expected[column].tolist(), rel=1e-3), column


@pytest.mark.parametrize("name", ["sampled_erasure", "sampled_inside_a_round"])
def test_sampled_clients_that_have_lost_downlinks_carry_on(name, caplog):
    """The release sent such clients two models a round, so other messages are lost from here on."""
    result, finished = resumed(name, caplog), STORED / name / "finished"
    assert [result.trials[0][field] for field in ("steps", "rounds")] == [240, 12]
    losses, expected = (fedsnn.load_metrics(folder).loss.tolist() for folder in (result.folder, finished))
    assert losses[:2] == expected[:2]
    assert losses[1] != losses[-1] < 0.7 * losses[0]


@pytest.mark.parametrize("name", ["topk", "separate", "second_trial", "eprop", "bptt", "module"])
def test_a_finished_run_loads_and_scores_as_it_did(name):
    finished = shutil.copytree(STORED / name / "finished", Path(name))
    scores, expected = fedsnn.evaluate(finished, fedsnn.HDF5(source="data.h5")), trials(finished)
    for field in ("accuracy", "loss"):
        stored = [trial[field] for trial in expected]
        assert [getattr(score, field) for score in scores] == pytest.approx(stored, rel=1e-4)
        assert fedsnn.load(finished)[field].tolist() == pytest.approx(stored)


@pytest.mark.parametrize("source", ["finished", "finished/trial_0/final.h5"])
def test_a_new_run_starts_from_a_released_model(source):
    old = fedsnn.load_model(STORED / "topk" / source)
    keys = {"data": fedsnn.HDF5(source="data.h5"), "examples": 24, "workers": 0, "rule": fedsnn.FLSNN(lr=0)}
    new = fedsnn.train(fedsnn.Config(init_from=STORED / "topk" / source, model=old.config.model, **keys))
    assert np.array_equal(fedsnn.load_model(new.folder).tensors["synaptic"], old.tensors["synaptic"])
