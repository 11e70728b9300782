import json
import shutil

import numpy as np
import pytest

import fedsnn
from fedsnn.results.arrays import open_arrays
from tests.support import interrupting, outcome, tiny_source

pytestmark = pytest.mark.slow

# `tests/pairs` resumes every option in a run's only trial. These resume in the second.
CASES = [
    "rate=0.25 uplink=paper tau=12 model.history=refractory",
    "rate=0.05 uplink=topk uplink.bits=4 downlink.rate=0.1 downlink.bits=5 strategy=fedavgm",
    "strategy=none",
    "monitor.plateau=1 monitor.patience=8",
    "rule=eprop rule.batch=2 participation=firing_rate strategy=scaffold",
    "rule=ottt rule.batch=2 participation.count=3 strategy=fedper local_test=0.2",
    "federation=fedbuff federation.buffer=2 clock.spread=5 rate=0.25 uplink.bits=8",
    "federation=gossip rate=0.25 participation.stragglers=0.5",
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
    assert outcome(fedsnn.resume(folder, {"workers": 2}, workers=pool)) == outcome(run(*settings))
    assert not list(folder.glob("*/checkpoint_*")) + list(folder.glob("*/clients"))


@pytest.mark.parametrize("lossy", [[], ["channel=erasure", "channel.loss=0.3"]])
def test_clients_on_disk_give_the_result_of_clients_in_memory(run, tmp_path, monkeypatch, lossy):
    settings = ("clients=12", "partition=iid", "participation.count=3", "rate=0.25", *lossy)
    expected = outcome(run(*settings))
    monkeypatch.setattr("fedsnn.runtime.population.IDLE_BYTES", 0)
    assert outcome(run(*settings)) == expected
    folder = interrupted(run, tmp_path / "run", *settings, "checkpoint_seconds=0", step=300)
    needed = set()
    for path in folder.glob("trial_0/checkpoint_*.h5"):
        with open_arrays(path, "checkpoint") as file:
            needed |= {name for _, *names in file.header["records"] for name in names if name}
    assert {path.name for path in folder.glob("trial_0/clients/*")} == needed
    assert outcome(fedsnn.resume(folder)) == expected


def test_hosts_with_disks_of_their_own_checkpoint_through_rank_0(run, tmp_path, monkeypatch):
    settings = ("clients=6", "participation.count=3", "rate=0.25")
    monkeypatch.setattr("fedsnn.runtime.transport.Transport.shares_disk", False)
    monkeypatch.setattr("fedsnn.runtime.population.IDLE_BYTES", 0)
    folder = interrupted(run, tmp_path / "run", *settings, "checkpoint_seconds=0")
    assert outcome(fedsnn.resume(folder)) == outcome(run(*settings))


def test_a_damaged_record_sends_the_run_back_to_the_checkpoint_before(run, tmp_path, caplog):
    folder = interrupted(run, tmp_path / "run", "checkpoint_seconds=0")
    with open_arrays(max(folder.glob("trial_0/checkpoint_*.h5")), "checkpoint") as file:
        record = folder / "trial_0" / "clients" / file.header["records"][0][1]
    record.write_bytes(record.read_bytes()[:-16])
    with caplog.at_level("INFO", "fedsnn"):
        assert outcome(fedsnn.resume(folder)) == outcome(run())
    assert record.name in caplog.text
    assert "Resuming" in caplog.text


@pytest.mark.parametrize("key", ["model.matrix", "init_from"])
def test_a_changed_file_is_refused_between_trials(run, tmp_path, key):
    path = tmp_path / ("matrix.npy" if key == "model.matrix" else "model.h5")

    def write(version):
        if key == "init_from":
            shutil.copy(run(f"seed={version}").folder / "trial_0" / "final.h5", path)
        else:
            np.save(path, np.tile(np.arange(32) < 20 + version, (8, 1)))

    write(0)
    settings = (f"{key}={path}", "num_ite=2", *(["model.topology=matrix"] if key == "model.matrix" else []))
    folder = interrupted(run, tmp_path / "run", *settings, trial=1)
    for checkpoint in folder.glob("*/checkpoint_*"):
        checkpoint.unlink()
    write(1)
    with pytest.raises(fedsnn.UsageError, match=f"{key}=.* has changed"):
        fedsnn.resume(folder)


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
