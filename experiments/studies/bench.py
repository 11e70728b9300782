"""Running a study's sweeps, and keeping their small tables."""

import hashlib
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

import fedsnn
from fedsnn import cli
from fedsnn.cli.overrides import key_of
from fedsnn.files import write_text
from fedsnn.results.loading import concatenate, settings_of
from fedsnn.results.rows import csv_text, value_text

SEEDS = "num_ite=5"
FINAL_ONLY = "test_interval=0 client_losses=false"
# Other seeds than the reported trials have, and never the test set.
TUNING = "split=validation seed=1 num_ite=1"
RESULTS = ("status", "accuracy", "loss", "worst_client_accuracy", "uplink_bytes", "downlink_bytes", "rounds")
METRICS = ("status", "step", "accuracy", "loss", "loss_w1", "loss_w2")
PATH_KEYS = ("data.source", "data.root")


class Bench:
    """A sweep's folder is named after its overrides, so that studies share sweeps, and resume them."""

    def __init__(self, work: Path, results: Path, overrides: Sequence[str]) -> None:
        self.work, self.results, self.overrides = work, results, overrides
        self.commands: list[str] = []
        self.tuning: dict[str, pd.DataFrame] = {}

    def sweep(self, own: str, *, tuning: bool = False) -> Path:
        items = ["workers=0", SEEDS, *own.split(), *self.overrides, *TUNING.split() * tuning]
        merged = {key_of(item): item for item in items}
        overrides = list(merged.values())
        folder = self.work / hashlib.sha256(repr(sorted(overrides)).encode()).hexdigest()[:12]
        public = [f"{key}=PATH" if key in PATH_KEYS else item for key, item in merged.items()]
        self.commands.append(f"python -m fedsnn train -m {shlex.join(public)}")
        print(f"\n{self.commands[-1]}", flush=True)
        begun = (folder / "sweep.json").exists()
        arguments = (
            ["resume", str(folder)] if begun else ["train", "-m", *overrides, f"hydra.sweep.dir={folder}"]
        )
        if (status := cli.main(arguments)) and not (tuning and status == 1):  # a candidate may diverge
            raise SystemExit(status)
        return folder

    def methods(self, sweeps: Mapping[str, str | Sequence[str]], common: str = "") -> pd.DataFrame:
        """The final results of each method's sweeps, in one table."""
        tables = {}
        for method, own in sweeps.items():
            parts = [own] if isinstance(own, str) else own
            loaded = [fedsnn.load(self.sweep(f"{FINAL_ONLY} {common} {part}")) for part in parts]
            tables[method] = concatenate(dict(enumerate(loaded)), "part").drop(columns="part")
        return concatenate(tables, "method")

    def tuned(self, method: str, fixed: str, candidates: str) -> str:
        """The overrides of the candidate with the best validation accuracy. A tie goes to the first."""
        table = fedsnn.load(self.sweep(f"{FINAL_ONLY} {fixed} {candidates}", tuning=True))
        self.tuning[method] = table
        best = table[table["job"] == table.groupby("job")["accuracy"].mean().idxmax()].iloc[0]
        return " ".join(f"{key}={value_text(best[key])}" for key in map(key_of, candidates.split()))

    def keep(self, table: pd.DataFrame) -> None:
        self._write("results.csv", table, (*RESULTS, "test_examples", "weights_sha256"))
        if self.tuning:
            self._write("tuning.csv", concatenate(self.tuning, "method"), ("status", "accuracy"))
        write_text(self.results / "commands.txt", "".join(f"{command}\n" for command in self.commands))

    def keep_curves_and_arrays(self, sweep: Path) -> None:
        if len(metrics := fedsnn.load_metrics(sweep)) > len(fedsnn.load(sweep)):
            self._write("metrics.csv", metrics.round(6), METRICS)
        self.results.mkdir(parents=True, exist_ok=True)
        for array in sweep.glob("*_r_*.npy"):
            shutil.copy(array, self.results)

    def _write(self, name: str, table: pd.DataFrame, results: Sequence[str]) -> None:
        self.results.mkdir(parents=True, exist_ok=True)
        kept = table[[*settings_of(table), "trial", *(name for name in results if name in table)]]
        write_text(self.results / name, csv_text(kept.to_dict("records")).replace("\r\n", "\n"))
