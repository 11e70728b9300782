"""Real processes that die, freeze, are signalled or run out of disk."""

import json
import resource
import signal
import subprocess
import sys

import psutil
import pytest
import torch

import fedsnn
from experiments.kill_and_resume import SETTINGS, harms
from fedsnn.results.arrays import verify
from tests.support import COMMAND, ENVIRONMENT, cli, interrupting, outcome, wait_until

pytestmark = pytest.mark.slow

ENDLESS = ("examples=100000000", "test_interval=200000000", "workers=2")


@pytest.fixture
def started(tiny, tmp_path):
    """Start `train`, wait until it is training, and return it with its workers."""
    everyone = []

    def start(*overrides):
        command = [*COMMAND, "train", *tiny, *ENDLESS, *overrides, f"hydra.run.dir={tmp_path}"]
        process = subprocess.Popen(
            command, env=ENVIRONMENT, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        everyone.append(psutil.Process(process.pid))
        metrics = tmp_path / "metrics.csv"
        wait_until(
            lambda: process.poll() is not None or (metrics.exists() and metrics.read_text().count("\n") > 1)
        )
        everyone.extend(sorted(everyone[0].children(), key=lambda child: child.pid))
        assert len(everyone) == 3
        return process, everyone[1:]

    def running():
        return [one for one in everyone if one.is_running() and one.status() != psutil.STATUS_ZOMBIE]

    yield start
    try:
        wait_until(lambda: not running(), 20)
    finally:
        for process in running():
            process.kill()


def status(folder):
    return json.loads((folder / "summary.json").read_text())["status"]


def assert_ranks_keep_to_themselves(ranks, folder):
    """They listen on loopback. No worker holds the folder's lock, which must end with rank 0."""
    assert (
        set() < {link.laddr.ip for rank in ranks for link in rank.net_connections()} <= {"127.0.0.1", "::1"}
    )
    assert any(file.path == str(folder / ".lock") for file in ranks[0].open_files())
    assert all(not file.path.endswith(".lock") for worker in ranks[1:] for file in worker.open_files())
    assert (ranks[1].cmdline() == ranks[0].cmdline()) == (sys.platform == "linux")  # where they are forks


@pytest.mark.parametrize(
    ("fate", "cause"),
    [(signal.SIGKILL, "rank 2 died: it was killed by SIGKILL"), (signal.SIGSTOP, "rank 2 is frozen")],
)
def test_a_lost_worker_ends_the_run_with_its_rank_and_the_cause(started, tmp_path, fate, cause):
    process, workers = started("timeout=4")
    workers[1].send_signal(fate)
    errors = process.communicate(timeout=60)[1]
    assert (process.returncode, status(tmp_path)) == (1, "failed")
    assert cause in errors
    assert f"python -m fedsnn resume {tmp_path}" in errors
    assert "Traceback" not in errors


@pytest.mark.parametrize(
    ("number", "to_worker"), [(signal.SIGINT, False), (signal.SIGTERM, True), (signal.SIGHUP, False)]
)
def test_a_signal_checkpoints_and_stops(started, tmp_path, number, to_worker):
    process, workers = started("tau=inf")
    assert_ranks_keep_to_themselves([psutil.Process(process.pid), *workers], tmp_path)
    (workers[0] if to_worker else process).send_signal(number)
    errors = process.communicate(timeout=60)[1]
    assert (process.returncode, status(tmp_path)) == (128 + number, "interrupted")
    assert "fedsnn resume" in errors
    (checkpoint,) = tmp_path.glob("trial_0/checkpoint_*.h5")
    verify(checkpoint)


def test_killed_runs_resume_exactly_and_leave_nothing_running(tiny_data, tmp_path, pool, capsys):
    settings = [*SETTINGS, "data=hdf5", f"data.source={tiny_data.source}", "examples=240"]
    assert harms(settings, 3, 0, tmp_path, pool, resuming=2) == 0
    assert capsys.readouterr().out.count("identical") == 3


@pytest.mark.skipif(sys.platform != "linux", reason="only there are workers forked")
def test_no_other_thread_runs_when_workers_are_forked(tiny, tmp_path):
    program = (
        "import os, psutil; from fedsnn.cli import main; "
        "os.register_at_fork(after_in_parent=lambda: print('threads:', psutil.Process().num_threads())); "
        "raise SystemExit(main())"
    )
    unlimited = {name: value for name, value in ENVIRONMENT.items() if not name.endswith("_NUM_THREADS")}
    command = [sys.executable, "-c", program, "train", *tiny, "workers=1", f"hydra.run.dir={tmp_path}"]
    lines = subprocess.check_output(command, env=unlimited, text=True, timeout=300).splitlines()
    assert [line for line in lines if line.startswith("threads:")] == ["threads: 1"]


@pytest.mark.parametrize("cores", [2, 64])
def test_scoring_beside_the_training_changes_no_result(run, monkeypatch, cores):
    monkeypatch.setattr("joblib.cpu_count", lambda: cores)
    alone, on_workers = (run(f"workers={count}", "test_interval=40") for count in (0, 2))
    assert outcome(on_workers) == outcome(alone)


def test_slow_work_is_not_taken_for_a_dead_rank(run):
    result = run("rule._target_=tests.support.SlowScoring", "workers=2", "timeout=3", "test_interval=0")
    assert result.summary["status"] == "finished"


def test_a_full_disk_is_a_clear_error_that_damages_nothing(run, tmp_path):
    folder = tmp_path / "run"
    with pytest.raises(fedsnn.Interrupted):
        run(interrupting(tmp_path / "flag", 100), folder=folder)
    (checkpoint,) = folder.glob("trial_0/*.h5")

    def limit_files():  # a write beyond this fails, as on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (checkpoint.stat().st_size // 2,) * 2)

    result = cli("resume", folder, "checkpoint_seconds=0", "--allow=tests", preexec_fn=limit_files)
    assert result.returncode == 1
    assert "the disk is full" in result.stderr
    assert "Traceback" not in result.stderr
    assert set(folder.glob("trial_0/*")) == {checkpoint, folder / "trial_0" / "clients"}
    assert outcome(fedsnn.resume(folder)) == outcome(run())


def test_more_ranks_than_gpus_is_refused(run, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(fedsnn.UsageError, match=r"3 ranks, rank 0 included, and it has 2"):
        run("device=cuda", "backend=nccl", "workers=2")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("ranks", ["workers=0", "workers=2", "workers=1 backend=nccl"])
def test_cuda_agrees_with_the_cpu(run, ranks):
    if "nccl" in ranks and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    settings = ("rate=0.5", "model.hidden=0")
    assert run(*settings, "device=cuda", *ranks.split()).trials[0]["loss"] == pytest.approx(
        run(*settings).trials[0]["loss"], rel=1e-3
    )
