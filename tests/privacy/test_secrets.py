"""The noise and the cohorts come from a secret, and no round is ever released in two versions."""

import csv
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import fedsnn
from tests.privacy.rig import Rig, setup_of, small_config
from tests.support import interrupting, outcome

SAMPLED = ("clients=6", "partition=iid", "stateless=true", "participation.fraction=0.5", "test_interval=20")
CHOICES = ["privacy=central", "privacy=local"]


@pytest.mark.parametrize("kind", [fedsnn.CentralPrivacy, fedsnn.LocalPrivacy])
def test_one_seed_gives_other_noise_and_other_cohorts_each_time(tiny_data, kind):
    sampling = "poisson" if kind is fedsnn.CentralPrivacy else "fixed"
    sampled = fedsnn.Participation(fraction=0.5, sampling=sampling)
    config = small_config(
        tiny_data, rule=fedsnn.FLSNN(lr=0), clients=100, privacy=kind(noise=1), participation=sampled
    )
    rigs = [Rig(setup_of(config)) for _ in range(2)]
    one, other = (rig.round()[rig.spec.whole.selector.trained] for rig in rigs)
    assert abs(np.corrcoef(one, other)[0, 1]) < 6 / np.sqrt(len(one))
    drawn = [rig.schedule.ledger.local_updates > 0 for rig in rigs]
    assert 20 < (drawn[0] != drawn[1]).sum() < 80
    assert 55 < drawn[0].sum() + drawn[1].sum() < 145


def test_no_two_clients_add_the_same_noise(tiny_data):
    rig = Rig(
        setup_of(small_config(tiny_data, rule=fedsnn.FLSNN(lr=0), privacy=fedsnn.LocalPrivacy(noise=1)))
    )
    rig.round()
    noise = np.array([update.values for update in rig.uplinks])
    assert np.abs(np.corrcoef(noise) - np.eye(5)).max() < 6 / np.sqrt(noise.shape[1])


@dataclass(frozen=True, kw_only=True)
class Crash(fedsnn.Monitor):
    """Ends the run after the sixth round's scores, without a checkpoint, if the file `flag` exists."""

    flag: str

    def on_evaluation(self, progress):
        if progress.round == 6 and Path(self.flag).exists():
            Path(self.flag).unlink()
            raise OSError("The power has failed.")


@dataclass(frozen=True, kw_only=True)
class Drifting(fedsnn.Stage):
    """Rounds a little differently once the file `flag` has gone, as another processor might."""

    flag: str

    def send(self, update, client):
        update.values *= 1 if Path(self.flag).exists() else 1.001


@pytest.fixture
def crashed(tiny, tmp_path):
    def crash(choice, drifts=False):
        (flag := tmp_path / "flag").touch()
        config = fedsnn.compose(*tiny, *SAMPLED, choice, "privacy.noise=0.1", "privacy.clip=100")
        monitor = fedsnn.Monitoring(custom=[Crash(flag=flag)])
        with pytest.raises(OSError, match="power"):
            fedsnn.train(
                replace(config, monitor=monitor, stages=[Drifting(flag=flag)] * drifts), tmp_path / "run"
            )
        return tmp_path / "run"

    return crash


def released(folder):
    with (folder / "metrics.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("choice", CHOICES)
def test_a_resumed_trial_repeats_the_rounds_that_it_had_released(crashed, choice):
    before = released(folder := crashed(choice))
    assert before[-1]["round"] == "6"
    fedsnn.resume(folder)
    assert released(folder)[:7] == before
    assert not list(folder.rglob("secret*"))


@pytest.mark.slow
@pytest.mark.parametrize("choice", CHOICES)
def test_workers_draw_the_same_noise_from_the_secret(run, pool, tmp_path, choice):
    with pytest.raises(fedsnn.Interrupted):
        run(*SAMPLED, choice, "privacy.noise=1", interrupting(tmp_path / "flag", 70), folder=tmp_path / "run")
    shutil.copytree(tmp_path / "run", tmp_path / "copy")
    on_workers = fedsnn.resume(tmp_path / "copy", {"workers": 2}, workers=pool)
    assert outcome(on_workers) == outcome(fedsnn.resume(tmp_path / "run"))


@pytest.mark.parametrize("choice", CHOICES)
def test_a_round_that_comes_out_otherwise_is_never_released(crashed, choice):
    before = released(folder := crashed(choice, drifts=True))
    for _ in range(2):
        with pytest.raises(fedsnn.RunError, match="does not come out as it did"):
            fedsnn.resume(folder)
        assert all(row in before for row in released(folder))
    assert not list(folder.rglob("final.h5"))


def test_released_rounds_are_not_drawn_again_without_the_secret(crashed):
    before = released(folder := crashed("privacy=central"))
    (folder / "do_not_share/trial_0/secret.txt").unlink()
    for _ in range(2):
        with pytest.raises(fedsnn.UsageError, match="second version"):
            fedsnn.resume(folder)
    shutil.rmtree(folder / "do_not_share")
    with pytest.raises(fedsnn.UsageError, match="without its subfolder"):
        fedsnn.resume(folder)
    assert released(folder) == before


def test_each_trial_has_a_secret_of_its_own(run):
    result = run("privacy=central", "privacy.noise=1", "rule.lr=0", "model.weight_scale=0", "num_ite=2")
    one, other = (fedsnn.load_model(result.folder, trial).tensors["bias"] for trial in range(2))
    assert (one != other).all()
