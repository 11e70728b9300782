import itertools
import json
import shutil
import subprocess
import sys

import pytest

import fedsnn
from fedsnn.cli import COMMANDS, main
from fedsnn.cli.composing.compose import Composer
from fedsnn.results.choices import CONF
from fedsnn.settings import Settings, from_plain, to_plain
from tests.support import ENVIRONMENT, cli

pytestmark = pytest.mark.slow


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run the command line in this process, from an empty folder."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return call


@pytest.mark.parametrize("arguments", [[], ["--help"], ["train", "--help"], ["train", "taw=4"], ["trian"]])
def test_help_and_mistyped_keys_load_neither_torch_nor_numba(arguments, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "fedsnn", *arguments]
    result = subprocess.run(command, cwd=tmp_path, env=ENVIRONMENT, capture_output=True, text=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "fedsnn.cli" in loaded
    assert not loaded & {"torch", "numba"}
    assert result.returncode == (2 if {"taw=4", "trian"} & set(arguments) else 0)
    assert len(arguments) > 1 or result.returncode or all(name in result.stdout for name in COMMANDS)


@pytest.mark.parametrize(
    ("overrides", "advice"),
    [
        ("tau=0", "tau=0 is not valid: set it to a whole number that is at least 1, or inf"),
        ("tau=2.5", "whole number"),
        ("rate=-1", "above 0"),
        ("rate=nan", "rate=nan is not valid"),
        ("rate=1/0", "rate=1/0 is not valid"),
        ("rate=0,5", "Add -m"),
        ("rate=true", "rate=True is not valid"),
        ("rate=0.1 tau=4", "less than one basis. Raise rate to 1/4 or tau to 10, or use uplink=topk"),
        ("rate=1e-9 uplink=topk", "less than one weight"),
        ("budget=2", "needs a rate"),
        ("budget=1 rate=0.3", "whole number"),
        ("budget=1 rate=0.5 tau=8", "contradicts"),
        ("raet=0.5", "Did you mean rate?"),
        ("lr=0.1", "Did you mean rule.lr?"),
        ("rule.kapa=0.5", "Did you mean rule.kappa?"),
        ("rule=eprop rule.kappa=0.5", "no key rule.kappa"),
        ("+rule.extra=1", "rule.extra is not a key"),
        ("uplnk=topk", "Did you mean uplink?"),
        ("uplink=best", "Choose from: basis, paper, public, random, topk"),
        ("tau", "key=value"),
        ("data=nmnist data.source=no/such/place", "no/such/place"),
        ("uplink._target_=os.system", "must be a subclass of fedsnn.Uplink"),
        ("uplink._target_=missing.Thing", "cannot be imported"),
        ("rule.halve_every=0.5", "rule.schedule=halving"),
        ("uplink=null", "choose from: basis"),
        ("rule=flsnn model=lif", "model=glm"),
        ("rule=eprop deltas=3", "deltas does not apply"),
        ("strategy=median rate=0.5", "sparse"),
        ("strategy=median channel=air", "only their sum"),
        ("strategy=none rate=0.5", "no rounds"),
        ("examples=1 deltas=50", "less than one local update"),
        ("init_from=nowhere", "nowhere does not exist"),
    ],
)
def test_a_mistake_gets_a_short_error_and_leaves_nothing(command, tiny, tmp_path, overrides, advice):
    status, _, errors = command(
        "train", *([] if "data=" in overrides else tiny), *overrides.split(), "hydra.run.dir=run"
    )
    assert status == 2
    assert advice in errors
    assert len(errors.splitlines()) <= 2
    assert not (tmp_path / "run").exists()


def test_paths_and_names_stay_text(command, tiny, tiny_data, tmp_path):
    source = shutil.copy(tiny_data.source, tmp_path / "~dätä, (a=1) it's.h5")
    folder = "rün, (2024_01)"
    assert command("train", *tiny, f"data.source={source}", f"hydra.run.dir={folder}", "name=2024_01")[0] == 0
    summary = json.loads((tmp_path / folder / "summary.json").read_text(encoding="utf-8"))
    assert summary["name"] == "2024_01"
    status, output, _ = command("evaluate", folder, f"data.source={source}")
    assert status == 0
    assert f"accuracy {summary['accuracy']:.2%}" in output


def test_a_new_user_sees_progress_and_a_summary(tiny, tmp_path):
    result = cli("train", "rate=0.5", *tiny[:-1], cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    for expected in (
        "compiled engine",
        "2 gloo worker ranks",
        "step 400 of 400: test accuracy",
        "Test accuracy",
        "kB up",
    ):
        assert expected in result.stdout
    assert len(list(tmp_path.glob("outputs/*/*/summary.json"))) == 1


def test_divergence_exits_with_1(command, tiny):
    status, _, errors = command("train", *tiny, "rule.lr=1e38")
    assert status == 1
    assert "client 1, step 20" in errors


def test_prepare_check_and_export(command, tiny, tiny_data, tmp_path):
    status, output, _ = command("prepare", *tiny[:2], "data.classes=[0,1]")
    assert status == 0
    prepared = tmp_path / output.rpartition("Prepared: ")[2].strip()
    assert command("check", prepared)[0] == 0
    prepared.write_bytes(prepared.read_bytes()[:3000])
    assert command("check", prepared)[0] == 1

    nir = pytest.importorskip("nir")
    assert command("train", *tiny, "rule=eprop", "rule.batch=4", "hydra.run.dir=lif")[0] == 0
    assert command("export", "lif", "lif.nir")[0] == 0
    assert nir.read(tmp_path / "lif.nir").nodes
    assert command("train", *tiny, "hydra.run.dir=glm")[0] == 0
    assert command("export", "glm", "glm.nir")[0] == 2


@pytest.mark.parametrize(
    "arguments",
    [
        ["resume", "."],
        ["evaluate", "."],
        ["evaluate"],
        ["evaluate", ".", "which=best"],
        ["train", f"hydra.run.dir={__file__}"],
        ["export", ".", "x.nir"],
        ["check", "x.h5"],
        ["report", "."],
    ],
)
def test_other_commands_name_what_is_missing(command, arguments):
    status, _, errors = command(*arguments)
    assert (status, errors.count("\n")) == (2, 1)


def test_doctor_passes_here_and_notices_wrong_arithmetic(command, monkeypatch):
    status, output, _ = command("doctor")
    assert status == 0, output
    assert output.count(" ok\n") >= 6
    assert "torch 2." in output
    monkeypatch.setattr("fedsnn.learning.flsnn.torch_engine.remember", lambda history, _: history)
    monkeypatch.setattr("fedsnn.training.diagnosis._gloo", lambda _: None)
    status, output, _ = command("doctor")
    assert status == 1
    assert "torch engine    FAILED" in output


GROUPS = ("model", "rule", "uplink", "strategy", "channel", "partition", "federation", "objective")
CHOICES = [
    [path for path in sorted(CONF.glob(f"{group}/*.yaml")) if path.stem != "module"] for group in GROUPS
]


@pytest.mark.parametrize("paths", list(itertools.zip_longest(*CHOICES)))
def test_yaml_and_python_have_the_same_defaults(paths):
    """Composing is slow, so each case takes a choice from every group. They need not go together."""
    choices = {path.parent.name: path.stem for path in paths if path}
    fields = Composer().fields(["data=hdf5", "data.source=x", *map("=".join, choices.items())])
    for group, name in choices.items():
        chosen = from_plain(fields[group], Settings)
        is_preset = name == "sports" or (type(chosen) is fedsnn.Stack and name != "mlp")
        if type(chosen) is not fedsnn.TorchModule:  # which has no default factory
            assert (chosen == type(chosen)()) != is_preset, name
        assert from_plain(json.loads(json.dumps(to_plain(chosen))), type(chosen)) == chosen


def test_the_top_level_defaults_agree_and_the_command_line_wins():
    composed = fedsnn.compose("data=hdf5", "data.source=x")
    assert composed == fedsnn.Config(data=composed.data, model=fedsnn.GLM())
    assert fedsnn.compose("data=nmnist").rule.lr != fedsnn.compose().rule.lr
    assert fedsnn.compose("data=nmnist", "rule.lr=0.5", "examples=3").rule.lr == 0.5
    assert fedsnn.compose("experiment=paper_rate", "tau=3").updates_per_round == 3


def test_a_folder_may_begin_with_a_tilde(command, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert command("train", *tiny, "hydra.run.dir=~/run")[0] == 0
    assert (tmp_path / "home" / "run" / "summary.json").exists()


def test_help_explains_the_keys_of_the_chosen_components(command):
    _, output, _ = command("train", "data=folder", "rule=eprop", "--help")
    for expected in (
        "budget: null # in place of tau",
        "owner_pattern: ",
        "model=lif",
        "choices: basis, paper",
    ):
        assert expected in output
