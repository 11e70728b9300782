"""Sweeps under joblib, submitit, Optuna and torchrun."""

import json
import shutil
import subprocess
import sys

import psutil
import pytest
import yaml

import fedsnn
from fedsnn.data import Store
from tests.results.sweeping import call, hashes, monitor, rows, sweep
from tests.support import COMMAND, ENVIRONMENT, cli, interrupting, sha, wait_until

pytestmark = pytest.mark.slow

JOBLIB = ("hydra/launcher=joblib", "hydra.launcher.n_jobs=2")
SEARCH = (
    *("hydra/sweeper=optuna", "hydra.sweeper.n_trials=4", "hydra.sweeper.n_jobs=1"),
    *("hydra.sweeper.sampler.n_startup_trials=2", "rule.lr=tag(log,interval(1e-4,1e-1))"),
)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_joblib_jobs_with_real_ranks_equal_lone_runs(tiny, run, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    overrides = [*tiny, "workers=1", "rate=1/4", "tau=1,4,8", *JOBLIB, "hydra.sweep.dir=s"]
    result = cli("train", "-m", *overrides, cwd=tmp_path)
    assert result.returncode == 2, result.stderr
    assert "Job 0 (tau=1) is invalid" in result.stderr
    assert hashes(tmp_path / "s") == ["", *(sha(run("rate=1/4", f"tau={tau}"))[0] for tau in (4, 8))]


def test_sigterm_has_joblibs_jobs_checkpoint_and_leaves_no_process(tiny, run, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    (flag := tmp_path / "flag").touch()
    overrides = [*tiny, "tau=1", "seed=0,1,2", monitor("Dawdle", flag=flag), *JOBLIB, "hydra.sweep.dir=s"]
    command = [*COMMAND, "train", "-m", *overrides]
    with subprocess.Popen(
        command, cwd=tmp_path, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            wait_until(lambda: len(list(tmp_path.glob("flag.*"))) == 2 or process.poll() is not None)
            children = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.terminate()
        error = process.communicate(timeout=200)[1]
    assert process.returncode == 143, error
    assert f"resume {tmp_path / 's'} {' '.join(JOBLIB)}" in error
    wait_until(lambda: all(is_gone(child.pid) for child in children))
    assert [row["status"] for row in rows(tmp_path / "s")] == ["interrupted", "interrupted", "pending"]
    assert all(list(tmp_path.glob(f"s/{job}/trial_0/checkpoint*")) for job in (0, 1))
    flag.unlink()
    assert call("resume", tmp_path / "s") == 0
    assert hashes(tmp_path / "s") == [sha(run("tau=1", f"seed={seed}"))[0] for seed in range(3)]


def test_submitit_goes_past_a_failed_job_and_requeues_one_at_its_time_limit(tiny, run, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    (flag := tmp_path / "flag").touch()
    limit = monitor("SignalOnce", flag=flag, name="SIGUSR2")  # the first job diverges before its first round
    overrides = [*tiny, "rule.lr=1e38,0.01", limit, "hydra/launcher=submitit_local", "hydra.sweep.dir=s"]
    result = cli("train", "-m", *overrides, cwd=tmp_path)
    assert result.returncode == 1, result.stderr
    assert "Job 0 (rule.lr=1e+38) failed" in result.stderr
    logs = [path.read_text() for path in tmp_path.glob("s/.submitit/*/*.out")]
    (log,) = (text for text in logs if "Requeued job" in text)
    assert log.count("step 0 of") == 1  # the second attempt began at the checkpoint
    assert hashes(tmp_path / "s") == ["", *sha(run("rule.lr=0.01"))]
    assert {path.name for path in tmp_path.iterdir()} <= {"s", "data"}


def test_torchrun_follows_an_experiments_lists_past_a_failed_job(tiny, run, tmp_path):
    # In a network of its own, since torchrun's store listens on every interface.
    private = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        pytest.skip("needs unshare, iproute2, and the right to make a network namespace")
    fixed = ["experiment=paper_tau", "data.classes=[1,3]", "workers=1"]
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
    ]
    train = ["-m", "fedsnn", "train", "-m", *tiny, *fixed, "rule.lr=1e38,0.01", "hydra.sweep.dir=s"]
    environment = ENVIRONMENT | {"GLOO_SOCKET_IFNAME": "lo"}
    assert subprocess.run(
        [*private, *torchrun, *train], cwd=tmp_path, env=environment, timeout=400
    ).returncode
    assert {path.name for path in tmp_path.iterdir()} <= {"s", "data"}
    alone = [run(*fixed, "workers=0", "rule.lr=0.01", f"tau={tau}") for tau in (8, 64, 400, "inf")]
    assert hashes(tmp_path / "s") == [text for result in alone for text in ("", *sha(result))]


@pytest.mark.usefixtures("rough_reports")
class TestSearch:
    @pytest.fixture(autouse=True)
    def _optuna(self):
        pytest.importorskip("optuna")

    def test_it_maximises_the_validation_accuracy_and_never_reads_the_test_set(
        self, tiny, tmp_path, monkeypatch, capsys
    ):
        read, splits = Store.read, set()
        monkeypatch.setattr(Store, "read", lambda self, *asked: splits.add(asked[0]) or read(self, *asked))
        assert sweep(tmp_path / "s", *tiny, *SEARCH, "rate=null,1/2") == 0
        assert splits == {"train"}
        table = fedsnn.load(tmp_path / "s")
        assert list(table["split"]) == ["validation"] * 4
        assert table["accuracy"].nunique() > 1
        best = yaml.safe_load((tmp_path / "s/optimization_results.yaml").read_text())
        assert best["best_value"] == table["accuracy"].max()
        config = json.loads((tmp_path / f"s/{table['accuracy'].idxmax()}/config.json").read_text())["config"]
        assert config["rule"]["lr"] == best["best_params"]["rule.lr"]
        assert f"train rule.lr={config['rule']['lr']}" in capsys.readouterr().out
        assert "Validation accuracy" in fedsnn.report(tmp_path / "s").read_text()

    def test_it_resumes_to_the_same_proposals(self, tiny, tmp_path):
        overrides = [*tiny, *SEARCH, interrupting(tmp_path / "flag", 100)]
        assert sweep(tmp_path / "stopped", *overrides) == 143
        assert len(rows(tmp_path / "stopped")) == 1
        assert call("resume", tmp_path / "stopped") == 0
        assert sweep(tmp_path / "whole", *overrides) == 0
        assert len(set(hashes(tmp_path / "whole"))) == 4
        assert hashes(tmp_path / "stopped") == hashes(tmp_path / "whole")

    def test_a_repeated_proposal_counts_once(self, tiny, tmp_path):
        space = ["rate=range(0.1,0.3,0.1)", "tau=10", "strategy=fedavg,fedprox", "strategy.mu=1"]
        assert (
            sweep(tmp_path / "s", *tiny, "examples=5", *SEARCH[:-1], "hydra.sweeper.n_trials=7", *space) == 0
        )
        table = fedsnn.load(tmp_path / "s")
        assert set(table["rate"]) == {0.1, 0.2, 0.3}
        assert set(fedsnn.summarise(table)["trials"]) == {1}
        shutil.rmtree(tmp_path / f"s/{table['accuracy'].idxmax()}/trial_0")  # to draw less
        assert fedsnn.report(tmp_path / "s").exists()

    def test_it_keeps_its_trials_in_a_storage(self, tiny, tmp_path, capsys):
        import optuna

        url = f"sqlite:///{tmp_path}/trials.db"
        stored = [*tiny, *SEARCH, "hydra.sweeper.n_trials=2", "hydra.sweeper.study_name=a"]
        assert sweep(tmp_path / "s", *stored, f"hydra.sweeper.storage={url}") == 0
        values = [trial.value for trial in optuna.load_study(study_name="a", storage=url).trials]
        assert values == list(fedsnn.load(tmp_path / "s")["accuracy"])
        assert sweep(tmp_path / "refused", *stored, "hydra.sweeper.storage=trials.db") == 2
        assert "Cannot open hydra.sweeper.storage" in capsys.readouterr().err
        assert not (tmp_path / "refused").exists()

    def test_it_goes_on_when_jobs_fail(self, tiny, tmp_path):
        assert sweep(tmp_path / "s", *tiny, *SEARCH, "rule.lr=interval(1e37,1e38)") == 1
        assert [row["status"] for row in rows(tmp_path / "s")] == ["failed"] * 4

    @pytest.mark.parametrize(
        "mistake", ["split=test", "split=test,validation", "hydra.sweeper.direction=minimize", "taw=4"]
    )
    def test_it_refuses(self, tiny, tmp_path, mistake):
        assert sweep(tmp_path / "s", *tiny, *SEARCH, mistake) == 2
        assert not list(tmp_path.iterdir())
