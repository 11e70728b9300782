"""Running a study's sweeps, and keeping their small tables."""

import hashlib
import json
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

import fedsnn

SEEDS = "num_ite=5"
FINAL_ONLY = "test_interval=0 client_losses=false"
# Other seeds than the reported trials have, and never the test set.
TUNING = "split=validation seed=1 num_ite=1"
RESULTS = (
    *("status", "accuracy", "loss", "worst_client_accuracy", "mean_client_accuracy", "personal_accuracy"),
    *("rmse", "mae", "r2", "f1_V", "metric_name", "metric_goal"),
    *("uplink_bytes", "downlink_bytes", "rounds", "rounds_done", "examples_seen", "simulated_seconds"),
    *("epsilon", "delta", "noise_multiplier", "test_examples", "attack_success", "weights_sha256"),
)
METRICS = (
    *("status", "step", "round", "accuracy", "loss", "personal_accuracy", "loss_w1", "loss_w2"),
    *("uplink_bytes", "downlink_bytes", "simulated_seconds", "epsilon", "attack_success"),
)
PATH_KEYS = ("data.source", "data.root")

Design = Callable[["Bench"], pd.DataFrame]


class Study(NamedTuple):
    design: Design  # returns the table to keep; its docstring says what it asks
    data: str  # that it runs on, unless the command line chooses other data


STUDIES: dict[str, Study] = {}


def study(data: str) -> Callable[[Design], Design]:
    """Offer a function as a study, whose tables are kept in the folder `<its name>_<data>`."""

    def offer(design: Design) -> Design:
        STUDIES[design.__name__] = Study(design, data)
        return design

    return offer


def settings_of(table: pd.DataFrame) -> list[str]:
    return [name for name in table.columns[: table.columns.get_loc("trial")] if name not in ("job", "source")]


def _key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


class Bench:
    """A sweep's folder is named after its overrides, so that studies share sweeps, and resume them.

    Overrides are given as one string, parted by spaces. Those of the command line win over the study's.
    """

    def __init__(self, work: Path, results: Path, overrides: Sequence[str]) -> None:
        self.work, self.results, self.overrides = work, results, overrides
        self.commands: list[str] = []
        self.sweeps: list[Path] = []  # the folder of each command
        self.tuning: dict[str, pd.DataFrame] = {}

    def sweep(self, own: str, *, tuning: bool = False, may_diverge: bool = False) -> Path:
        items = ["workers=0", SEEDS, *own.split(), *self.overrides, *(TUNING.split() if tuning else [])]
        merged = {_key(item): item for item in items}
        overrides = list(merged.values())
        folder = self.work / hashlib.sha256(repr(sorted(overrides)).encode()).hexdigest()[:12]
        public = [f"{key}=PATH" if key in PATH_KEYS else item for key, item in merged.items()]
        self.commands.append(f"python -m fedsnn train -m {shlex.join(public)}")
        self.sweeps.append(folder)
        print(f"\n{self.commands[-1]}", flush=True)
        if not (folder / "sweep.json").exists():
            arguments = ["train", "-m", *overrides, f"hydra.sweep.dir={folder}"]
        elif not fedsnn.load(folder)["status"].isin(["finished", *["failed"] * may_diverge]).all():
            arguments = ["resume", str(folder)]
        else:
            return folder
        status = subprocess.call([sys.executable, "-m", "fedsnn", *arguments])
        if status and not ((tuning or may_diverge) and status == 1):  # a candidate may diverge
            raise SystemExit(status)
        return folder

    def methods(
        self,
        sweeps: Mapping[str, str | Sequence[str]],
        common: str = "",
        *,
        curves: bool = False,
        may_diverge: bool = False,
    ) -> pd.DataFrame:
        """The final results of each method's sweeps, in one table. `curves` also keeps each evaluation."""
        first = "client_losses=false" if curves else FINAL_ONLY
        folders = [
            (method, self.sweep(f"{first} {common} {part}", may_diverge=may_diverge))
            for method, own in sweeps.items()
            for part in ([own] if isinstance(own, str) else own)
        ]
        if curves:
            self._write("metrics.csv", _by_method(fedsnn.load_metrics, folders).round({"loss": 6}), METRICS)
        return _by_method(fedsnn.load, folders)

    def tuned(self, method: str, fixed: str, candidates: str, by: str = "accuracy") -> str:
        """The overrides of the candidate with the best validation result `by`. A tie goes to the first."""
        folder = self.sweep(f"{FINAL_ONLY} {fixed} {candidates}", tuning=True)
        self.tuning[method] = table = fedsnn.load(folder).assign(accuracy=lambda rows: rows[by])
        best = table.groupby("job")["accuracy"].mean().idxmax()
        typed = json.loads((folder / "sweep.json").read_text(encoding="utf-8"))["jobs"][best]["overrides"]
        return " ".join(item for item in typed if _key(item) in map(_key, candidates.split()))

    def keep(self, table: pd.DataFrame) -> None:
        self._write("results.csv", table, RESULTS)
        if self.tuning:
            parts = [part.assign(method=method) for method, part in self.tuning.items()]
            keys = dict.fromkeys(key for part in self.tuning.values() for key in settings_of(part))
            tuning = pd.concat(parts)[["method", *keys, "trial", "status", "accuracy"]]
            self._write("tuning.csv", tuning, ("status", "accuracy"))
        (self.results / "commands.txt").write_text("".join(f"{command}\n" for command in self.commands))

    def keep_curves_and_arrays(self, sweep: Path) -> None:
        if len(metrics := fedsnn.load_metrics(sweep)) > len(fedsnn.load(sweep)):
            self._write("metrics.csv", metrics.round(6), METRICS)
        self.results.mkdir(parents=True, exist_ok=True)
        for array in sweep.glob("*_r_*.npy"):
            shutil.copy(array, self.results)

    def _write(self, name: str, table: pd.DataFrame, results: Sequence[str]) -> None:
        self.results.mkdir(parents=True, exist_ok=True)
        measured = [name for name in results if name in table and table[name].notna().any()]
        measured += ["accuracy"]  # which `fedsnn.load` expects, even of a forecast
        kept = table[list(dict.fromkeys([*settings_of(table), "trial", *measured]))]
        kept.to_csv(self.results / name, index=False, lineterminator="\n")


def _by_method(load: Callable[..., pd.DataFrame], folders: Sequence[tuple[str, Path]]) -> pd.DataFrame:
    """With `method` first. Its name stands for the keys that none of its own runs differ in."""
    each = [[folder for method, folder in folders if method == name] for name in dict(folders)]
    swept = dict.fromkeys(key for own in each for key in settings_of(fedsnn.load(*own)))
    whole = load(folders[0][1], *(folder for _, folder in folders))  # even one sweep gets a `source`
    parts = [whole[whole["source"] == str(folder)].assign(method=method) for method, folder in folders]
    results = whole.columns[whole.columns.get_loc("trial") :]
    return pd.concat(parts, ignore_index=True)[["method", *swept, *results]]
