import json
import shutil

import pytest

import fedsnn
from tests.support import interrupting, outcome, tiny_source

CASES = [
    "rate=0.5",
    "rate=0.25 uplink=paper tau=12 model.history=refractory",
    "rate=0.25 uplink=paper tau=12 engine=torch channel=erasure channel.loss=0.4",
    "rate=0.05 uplink=topk uplink.bits=4 downlink.rate=0.1 downlink.bits=5 strategy=fedavgm",
    "strategy=fedadam channel=erasure channel.loss=0.5 participation=dropout participation.stragglers=0.5",
    "strategy=fedprox channel=air participation.fraction=0.5 participation.faulty=1",
    "strategy=none",
    "monitor.plateau=1 monitor.patience=8",
    "rule=eprop rule.batch=2 rate=0.05 channel=erasure",
    "rule=bptt rule.batch=2 strategy=fedadam",
]


def interrupted(run, folder, *overrides, step=130, trial=0):
    with pytest.raises(fedsnn.Interrupted, match="fedsnn resume"):
        run(*overrides, interrupting(folder.with_name("flag"), step, trial), folder=folder)
    summary = json.loads((folder / "summary.json").read_text())
    assert (summary["status"], summary["accuracy"]) == ("interrupted", None)
    assert not (folder / "test_accuracies.npy").exists()
    return folder


@pytest.mark.parametrize("case", CASES)
def test_a_resumed_run_is_the_undisturbed_one(run, pool, tmp_path, case):
    settings = (*case.split(), "clients=4", "num_ite=2", "test_interval=35")
    folder = interrupted(run, tmp_path / "run", *settings, trial=1)
    assert outcome(fedsnn.resume(folder, {"workers": 3}, workers=pool)) == outcome(run(*settings))
    assert not list(folder.glob("*/checkpoint_*"))


@pytest.mark.parametrize("damaged", [1, 2])
def test_a_damaged_checkpoint_is_named_and_passed_over(run, tmp_path, caplog, damaged):
    folder = interrupted(run, tmp_path / "run", "checkpoint_seconds=0")
    older, newer = sorted(folder.glob("trial_0/checkpoint_*.h5"))
    content = bytearray(newer.read_bytes())
    content[len(content) // 2] ^= 1
    newer.write_bytes(content)
    if damaged == 2:
        older.write_bytes(older.read_bytes()[:1000])
    with (folder / "metrics.csv").open("a") as file:
        file.write("0,99")  # half a row, as a crash leaves it
    with caplog.at_level("INFO", "fedsnn"):
        assert outcome(fedsnn.resume(folder)) == outcome(run())
    assert newer.name in caplog.text
    assert (older.name in caplog.text, "Resuming" in caplog.text) == (damaged == 2, damaged == 1)


def test_changed_data_is_named_and_moved_data_is_found(run, tiny_data, tmp_path):
    source = shutil.copy(tiny_data.source, tmp_path / "data.h5")
    folder = interrupted(run, tmp_path / "run", f"data.source={source}")
    shutil.copy(tiny_source(tmp_path, seed=9).source, source)
    with pytest.raises(fedsnn.UsageError, match=r"data\.h5 has changed"):
        fedsnn.resume(folder)
    assert outcome(fedsnn.resume(folder, {"data.source": tiny_data.source})) == outcome(run())


def test_a_resumed_run_cannot_become_another(run, tmp_path):
    folder = interrupted(run, tmp_path / "run")
    with pytest.raises(fedsnn.UsageError, match="tau would change the result"):
        fedsnn.resume(folder, {"tau": 8})
    config = folder / "config.json"
    config.write_text(config.read_text().replace('"tau": 4', '"tau": 8'))
    with pytest.raises(fedsnn.UsageError, match="tau is 8, not 4"):
        fedsnn.resume(folder)
