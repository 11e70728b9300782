"""Scoring a model on a folder that is too small to train on."""

import shutil

import numpy as np
import pandas as pd
import pytest

import fedsnn
from tests.support import tiny_arrays


def trained(root, **keys):
    data = fedsnn.Folder(source=str(root / "own"), root=str(root), **keys)
    config = fedsnn.Config(data=data, rule=fedsnn.EProp(), rounds=4, workers=0, test_interval=0)
    return fedsnn.load_model(fedsnn.train(config, root / "run").folder)


def write_signals(folder, seeds):
    folder.mkdir()
    for seed in seeds:
        is_on = np.arange(200) // 25 % 2
        level = is_on + np.random.default_rng(seed).normal(0, 0.3, 200)
        table = {"time (s)": np.arange(200) / 50, "level": level, "state": np.array(["off", "on"])[is_on]}
        pd.DataFrame(table).to_csv(folder / f"{seed}.csv", index=False)


def test_one_signal_is_scored_as_it_is_predicted(tmp_path):
    write_signals(tmp_path / "own", range(5))
    write_signals(tmp_path / "new", [9])
    model = trained(tmp_path, target="state")
    new = fedsnn.Folder(source=str(tmp_path / "new"), root=str(tmp_path))
    (score,) = fedsnn.evaluate(model, new, split="all")
    answers = [max(each.values, key=each.values.get) for each in model.predict(tmp_path / "new/9.csv")]
    assert score.accuracy == pytest.approx((pd.read_csv(tmp_path / "new/9.csv")["state"] == answers).mean())
    with pytest.raises(fedsnn.UsageError, match=r"no test recordings.*data\.test_from"):
        fedsnn.evaluate(model, new)


def test_one_class_is_scored_as_it_is_predicted(tmp_path):
    for name, seed in (("own", 0), ("new", 1)):
        for number, (spikes, label) in enumerate(zip(*tiny_arrays(40, seed), strict=True)):
            (tmp_path / name / str(label)).mkdir(parents=True, exist_ok=True)
            np.save(tmp_path / name / str(label) / f"{number}.npy", spikes)
    for label in "013":
        shutil.rmtree(tmp_path / "new" / label)
    model = trained(tmp_path)
    new = fedsnn.Folder(source=str(tmp_path / "new"), root=str(tmp_path))
    (score,) = fedsnn.evaluate(model, new, split="all")
    answers = model.predict(sorted((tmp_path / "new/2").iterdir()))
    assert score.examples == 10
    assert score.accuracy == pytest.approx(np.mean([each.label == "2" for each in answers]))


def test_one_error_names_all_that_a_private_stream_must_declare(tmp_path):
    write_signals(tmp_path / "own", range(5))
    data = fedsnn.Folder(source=str(tmp_path / "own"), root=str(tmp_path), target="state", declared=True)
    with pytest.raises(fedsnn.UsageError, match=r"rate_hz, data.columns, data.mean, data.spread, data.task"):
        data.prepare()
