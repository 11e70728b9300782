"""What a run says when its method does not suit its clients or its rule."""

import numpy as np
import pytest

import fedsnn


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        ("strategy=median clients=4", "Median follows what most clients agree on"),
        ("server_step=trimmed_mean clients=4", "TrimmedMean follows what most clients agree on"),
        ("strategy=heterofl rule=eprop", "The widest clients lack 2 of the classes"),
        ("strategy=median clients=3 partition=natural", None),
        ("strategy=heterofl rule=eprop clients=3 partition=natural", None),
        ("clients=4", None),
    ],
)
def test_a_method_that_needs_shared_classes_says_so(run, caplog, keys, warning):
    run(*keys.split())
    assert warning in caplog.text if warning else "Try partition=iid" not in caplog.text


def test_own_models_have_not_diverged_for_the_classes_that_they_lack(run, caplog):
    (trial,) = run("strategy=fedproto", "rule=eprop").trials
    assert trial["diverged"] is None
    assert "diverged" not in caplog.text


def test_feddyn_that_swings_names_an_alpha_that_steadies_it(run, caplog):
    keys = "strategy=feddyn", "rule.lr=1", "rule.schedule=constant", "examples=100"
    assert run(*keys, "strategy.alpha=0.0001").trials[0]["diverged"]
    assert "Raise alpha towards 0.125." in caplog.text
    assert not run(*keys, "strategy.alpha=0.125").trials[0]["diverged"]


@pytest.mark.parametrize("can_be_learnt", [False, True])
def test_an_accuracy_that_one_constant_answer_would_reach_is_pointed_out(tmp_path, caplog, can_be_learnt):
    labels = (np.arange(200) % 10 == 0).astype(int)
    chances = np.where(can_be_learnt & (np.arange(16) % 2 == labels[:, None, None]), 0.7, 0.2)
    data = fedsnn.from_arrays(np.random.default_rng(0).random((200, 10, 16)) < chances, labels, root=tmp_path)
    keys = {"rule": fedsnn.EProp(), "partition": fedsnn.IIDPartition(), "workers": 0, "test_interval": 0}
    fedsnn.train(fedsnn.Config(data=data, **keys), tmp_path / "run")
    assert ("Always answering 0 would score 90.0%" in caplog.text) != can_be_learnt
