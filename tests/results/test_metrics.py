"""Metrics equal scikit-learn's, and the chosen one reaches monitors, sweeps, searches, tables and figures."""

from dataclasses import dataclass

import h5py
import numpy as np
import pytest
from sklearn import metrics as reference

import fedsnn
from fedsnn.results.metrics import measured
from tests.results.sweeping import call, sweep

pytestmark = pytest.mark.slow


@dataclass(frozen=True, kw_only=True)
class Mistakes(fedsnn.Metric):
    name = "mistakes"
    higher_is_better = False

    def measure(self, outputs, targets):
        return (outputs.argmax(1) != targets).sum()


OWN = [f"metrics=[{{_target_:{__name__}.Mistakes}}]", "metric=mistakes"]


@pytest.mark.parametrize("seed", range(5))
def test_each_metric_is_scikit_learns(seed):
    generator = np.random.default_rng(seed)
    outputs = generator.normal(size=(30, 6)) - 9 * (np.arange(6) == 5)  # the last class never occurs
    classes, labels = generator.integers(5, size=30), generator.random((30, 2)) < 0.5
    for task, said, truth, own in (
        ("classes", outputs.argmax(1), classes, outputs),
        ("labels", outputs[:, :2] > 0, labels, outputs[:, :2]),
    ):
        values, by_class = measured(task, own, truth if task == "classes" else truth.astype(float))
        assert values["accuracy"] == pytest.approx(reference.accuracy_score(truth, said))
        assert values["f1"] == pytest.approx(reference.f1_score(truth, said, average="macro"))
        assert by_class[~np.isnan(by_class)] == pytest.approx(reference.f1_score(truth, said, average=None))
    targets = 1e6 + outputs + generator.normal(size=outputs.shape)
    functions = (reference.root_mean_squared_error, reference.mean_absolute_error, reference.r2_score)
    expected = [function(targets, 1e6 + outputs) for function in functions]
    assert list(measured("values", 1e6 + outputs, targets)[0].values()) == pytest.approx(expected)


def test_a_missing_target_counts_nowhere_and_an_undefined_metric_has_no_value():
    targets = np.array([[1, 5], [np.nan, 5], [3, 5]])
    assert measured("values", np.array([[2.0, 5], [99, 5], [2, 5]]), targets)[0] == {
        "rmse": 0.5,
        "mae": 0.5,
        "r2": 0,
    }
    assert "r2" not in measured("values", np.ones((3, 1)), targets[:, 1:])[0]
    assert "r2" not in measured("values", np.ones((3, 1)), np.full((3, 1), 0.1))[0]


def test_a_run_reports_the_f1_of_its_predictions(run):
    result = run("examples=4", "metric=f1_2", "test_interval=20")
    (trial,) = result.trials
    with h5py.File(result.folder / "trial_0/predictions.h5") as file:
        expected = reference.f1_score(file["labels"][:], file["predictions"][0], average=None)
    assert list(trial["f1_by_class"].values()) == pytest.approx(expected)
    assert result.summary["f1"] == trial["f1"] == pytest.approx(expected.mean())
    assert result.score == fedsnn.evaluate(result.folder)[0].metrics["f1_2"] == pytest.approx(expected[2])
    assert result.summary["rmse"] is trial["r2"] is None
    assert "Test F1 of 2" in repr(result) and "Test F1 of 2" in fedsnn.table(result.folder)


def test_an_own_metric_steers_the_monitors_in_its_own_direction(run):
    keys = ["validation=0.3", "monitor.patience=2", "test_interval=20"]
    plain, own = run(*keys), run(*keys, *OWN, "workers=2")
    assert 0 < own.trials[0]["best"]["step"] == plain.trials[0]["best"]["step"]
    assert own.trials[0]["steps"] == plain.trials[0]["steps"] < 400
    assert own.score == round(48 * (1 - plain.accuracy)) == fedsnn.evaluate(own.folder)[0].metrics["mistakes"]
    assert np.load(own.folder / "test_mistakes.npy").tolist() == [own.score]


def test_sweeps_searches_tables_and_figures_go_by_the_metric(tiny, tmp_path, capsys):
    keys = [*tiny, *OWN, "rule.lr=1e-5,0.03", "test_interval=200"]
    assert sweep(tmp_path / "s", *keys) == 0
    worse, better = fedsnn.load(tmp_path / "s")["mistakes"]
    assert worse > better + 10
    assert "test mistakes" in capsys.readouterr().out
    assert np.load(tmp_path / "s/rule.lr=0.03/test_mistakes_r_none.npy").item() == better
    assert call("table", tmp_path / "s", "--target", better + 5) == 0
    head, _, first, second, *_ = capsys.readouterr().out.splitlines()
    assert "Test mistakes" in head
    assert "**" not in first and "0 of 1" in first
    assert f"**{better:.0f}**" in second and "1 of 1" in second
    assert fedsnn.plots.learning_curves(tmp_path / "s").axes[0].get_ylabel() == "Test mistakes"

    pytest.importorskip("optuna")
    assert sweep(tmp_path / "search", *keys, "hydra/sweeper=optuna", "hydra.sweeper.n_trials=4") == 0
    assert set(fedsnn.load(tmp_path / "search")["rule.lr"]) == {1e-5, 0.03}
    assert "train rule.lr=0.03" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "cause"), [("loss", "is taken"), ("f1_a", "is taken"), ("A/b", "needs a `name`")]
)
def test_a_name_that_would_hide_another_result_is_refused(name, cause):
    with pytest.raises(fedsnn.UsageError, match=cause):
        fedsnn.Config(metrics=[type("Own", (Mistakes,), {"name": name})()])


def test_a_metric_that_does_not_fit_the_targets_is_refused(run):
    with pytest.raises(fedsnn.UsageError, match="Choose from: accuracy, f1, f1_0, loss"):
        run("metric=rmse")
