"""What a release interrupted ends where that release took it. `tests/fixtures/make.py` wrote these runs."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import fedsnn
from tests.results.sweeping import call
from tests.support import ROOT

pytestmark = pytest.mark.slow

FIXTURES = ROOT / "tests" / "fixtures"
RELEASES = ["7289984", "format_3"]
RUNS = [
    f"{release}/{path.parents[1].name}"
    for release in RELEASES
    for path in sorted((FIXTURES / release).glob("*/interrupted/config.json"))
]
COUNTS = ("steps", "rounds", "examples_seen", "input_spikes", "test_examples")
SCORES = ("accuracy", "loss", "validation_accuracy", "personal_accuracy", "epsilon")


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    """A copy of each release's runs. They share its data, so that is checked only once."""
    folder = tmp_path_factory.mktemp("releases")
    for release in RELEASES:
        shutil.copytree(FIXTURES / release, folder / release)
    return folder


@pytest.fixture
def stored(request, copies, monkeypatch):
    """One stored run's folder. The test works beside the data, which the run names by relative paths."""
    monkeypatch.chdir((copies / request.param).parent)
    return copies / request.param


def trials(folder):
    return json.loads(Path(folder, "summary.json").read_text())["trials"]


def assert_same_run(folder, finished):
    for number, (got, expected) in enumerate(zip(trials(folder), trials(finished), strict=True)):
        assert {name: got[name] for name in COUNTS if got[name] is not None}.items() <= expected.items()
        assert got["steps"] == expected["steps"]
        scores = [name for name in SCORES if expected[name] is not None]
        assert [got[name] for name in scores] == pytest.approx([expected[name] for name in scores], rel=1e-3)
        tensors = fedsnn.load_model(folder, number).tensors
        for name, tensor in fedsnn.load_model(finished, number).tensors.items():
            np.testing.assert_allclose(tensors[name], tensor, rtol=0, atol=2e-4, err_msg=name)
    clients, expected = fedsnn.load_clients(folder), fedsnn.load_clients(finished)
    assert clients.shard_size.tolist() == expected.shard_size.tolist()
    assert clients.uplink_bytes.tolist() == pytest.approx(expected.uplink_bytes.tolist(), rel=0.01)


@pytest.mark.parametrize("stored", RUNS, indirect=True)
def test_an_interrupted_run_resumes_to_the_result_of_its_release(stored, caplog):
    with caplog.at_level("INFO", "fedsnn"):
        fedsnn.resume(stored / "interrupted")
    assert "Resuming trial 0" in caplog.text
    assert "Going back" not in caplog.text
    assert_same_run(stored / "interrupted", stored / "finished")


@pytest.mark.parametrize("stored", RUNS, indirect=True)
def test_a_finished_run_scores_as_it_did(stored):
    scores, expected = fedsnn.evaluate(stored / "finished"), trials(stored / "finished")
    assert [score.examples for score in scores] == [trial["test_examples"] for trial in expected]
    assert [score.loss for score in scores] == pytest.approx([trial["loss"] for trial in expected], rel=1e-4)
    accuracies = np.array([trial["accuracy"] for trial in expected], float)  # NaN for real values
    np.testing.assert_array_equal(fedsnn.load(stored / "finished").accuracy.astype(float), accuracies)


@pytest.mark.parametrize("stored", [f"{release}/sweep" for release in RELEASES], indirect=True)
def test_a_sweep_runs_the_jobs_that_had_not_begun_as_its_release_would_have(stored):
    assert call("resume", stored / "interrupted", "hydra/launcher=basic") == 2  # its second job is invalid
    assert fedsnn.load(stored / "interrupted").status.tolist() == ["finished", "invalid", "finished"]
    for job in "02":
        assert_same_run(stored / f"interrupted/{job}", stored / f"finished/{job}")


@pytest.mark.parametrize("stored", [f"{release}/search" for release in RELEASES], indirect=True)
def test_a_search_goes_on(stored):
    assert call("resume", stored / "interrupted", "hydra/launcher=basic") == 0
    assert fedsnn.load(stored / "interrupted").status.tolist() == ["finished"] * 4
    assert_same_run(stored / "interrupted/0", stored / "finished/0")
    first, *later = (fedsnn.load_model(stored / f"interrupted/{job}").config for job in range(4))
    for config in later:  # new jobs keep the defaults of the release that began the search
        assert replace(config, tau=first.tau, rule=replace(config.rule, lr=first.rule.lr)) == first


@pytest.mark.parametrize("stored", [f"{release}/adapted" for release in RELEASES], indirect=True)
def test_an_adapted_model_predicts_and_knows_its_recordings(stored):
    model = fedsnn.load_model(stored / "model.h5")
    assert len(model.predict("events/test")) == 6
    assert fedsnn.evaluate(model)[0].examples == 4  # it was adapted on the other two
