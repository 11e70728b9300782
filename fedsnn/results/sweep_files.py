"""What a sweep's jobs add up to: `results.csv`, and the arrays of scores by rate and tau."""

import hashlib
import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from fedsnn.files import write_text
from fedsnn.results.metrics import file_word
from fedsnn.results.rows import csv_text, job_rows, value_text
from fedsnn.results.run_folder import save_array
from fedsnn.results.sweep_folder import Job, Outcome, Sweep, SweepFolder

AXES = ("rate", "tau", "budget")
LONGEST_NAME = 200


class SweepFiles:
    """The writer of those files. Processes whose jobs end side by side take turns.

    A sweep with private jobs has them twice: whole in `do_not_share`, and outside with what the jobs share.
    """

    def __init__(self, folder: SweepFolder, sweep: Sweep) -> None:
        self._folder, self._sweep = folder, sweep
        self._whole: dict[int, Outcome] = {}
        self._public: dict[int, Outcome] = {}
        self._metrics: dict[Path, set[str]] = {}
        self._groups: dict[Path, dict[str, list[Job]]] = {}

    def refresh(self, changed: Job | None = None) -> None:
        """Write the files. If only one job has `changed`, what is known of the others is not read again."""
        folder, sweep = self._folder, self._sweep
        with FileLock(folder.path / ".results.lock"):
            for job in sweep.jobs:
                if changed is None or job.number == changed.number or job.number not in self._whole:
                    self._whole[job.number] = whole = folder.outcome(job)
                    self._public[job.number] = folder.public_outcome(job) if job.guarantee else whole
            if folder.contents != folder.path:
                self._write(folder.contents, sweep, self._whole, changed)
                sweep = sweep.public()
            self._write(folder.path, sweep, self._public, changed)

    def _write(self, path: Path, sweep: Sweep, outcomes: Mapping[int, Outcome], changed: Job | None) -> None:
        rows = job_rows(sweep.jobs, [outcomes[job.number] for job in sweep.jobs])
        write_text(path / "results.csv", csv_text(rows))
        if path not in self._groups:
            self._groups[path] = _groups(sweep)
        metrics = _metrics(self._whole.values())
        has_new_metrics, self._metrics[path] = metrics != self._metrics.get(path), metrics
        for name, members in self._groups[path].items():
            if changed is None or has_new_metrics or any(job.number == changed.number for job in members):
                _write_arrays(path / name, members, outcomes, metrics)


def _metrics(outcomes: Collection[Outcome]) -> set[str]:
    """The metrics that get arrays: each job's own, and the accuracy unless the jobs turn out to have none."""
    own = {outcome.metric.name for outcome in outcomes if outcome.data}
    has_accuracy = any(trial["accuracy"] is not None for outcome in outcomes for trial in outcome.trials[:1])
    return own | {"accuracy"} if has_accuracy or not own else own


def _groups(sweep: Sweep) -> dict[str, list[Job]]:
    """The jobs whose arrays share a subfolder. Those of a search form no grid."""
    placed = [] if sweep.is_search else list(filter(_has_place, sweep.jobs))
    axes = (*AXES, "local_epochs") if len(set(map(_axis, placed))) == 1 else AXES
    others = [key for key in sweep.keys if key not in axes]
    groups = defaultdict(list)
    for job in placed:
        groups[subfolder({key: job.settings[key] for key in others})].append(job)
    return groups


def _axis(job: Job) -> str:
    """What says how much a client does in a round."""
    return "tau" if job.settings.get("local_epochs") is None else "local_epochs"


def _has_place(job: Job) -> bool:
    """Whether the job has a rate and a tau to be filed under, which an invalid one may lack."""
    rate, work = job.settings["rate"], job.settings[_axis(job)]
    return (rate is None or isinstance(rate, int | float)) and (
        work == "inf" or isinstance(work, int | float)
    )


def _write_arrays(
    path: Path, jobs: Sequence[Job], outcomes: Mapping[int, Outcome], metrics: set[str]
) -> None:
    path.mkdir(exist_ok=True)
    split = "validation" if any(job.settings["split"] == "validation" for job in jobs) else "test"
    axis_name, trials = "taus" if _axis(jobs[0]) == "tau" else "local_epochs", max(job.trials for job in jobs)
    for rate, name in rate_names({job.settings["rate"] for job in jobs}).items():
        own = {job.number: float(job.settings[_axis(job)]) for job in jobs if job.settings["rate"] == rate}
        axis = sorted(set(own.values()))
        save_array(path / f"{axis_name}_r_{name}.npy", np.array(axis))
        for metric in metrics:
            scores = np.full((len(axis), trials), np.nan)
            for number, work in own.items():
                finished = [trial.get(metric) for trial in outcomes[number].trials]
                scores[axis.index(work), : len(finished)] = finished
            save_array(path / f"{split}_{file_word(metric)}_r_{name}.npy", scores)
        if "accuracy" not in metrics:  # it was written before any job had read its data
            (path / f"{split}_accuracies_r_{name}.npy").unlink(missing_ok=True)


def rate_names(rates: set[float | None]) -> dict[float | None, str]:
    """Each rate as %f, with more decimals only where six would give two rates one file."""

    def name(rate: float) -> str:
        others = [other for other in rates if other is not None and other != rate]
        formats = (f".{decimals}f" for decimals in itertools.count(6))
        form = next(
            form for form in formats if all(f"{other:{form}}" != f"{rate:{form}}" for other in others)
        )
        return f"{rate:{form}}"

    return {rate: "none" if rate is None else name(rate) for rate in rates}


def subfolder(settings: Mapping[str, Any]) -> str:
    """The name of the subfolder for the arrays of these settings.

    `key=value,key=value`. Where that cannot be a name on every file system, a hash keeps it unique.
    """
    exact = ",".join(f"{key}={value_text(value)}" for key, value in settings.items())
    safe = ",".join("=".join(_safe(value_text(part)) for part in item) for item in settings.items())
    if safe == exact and len(exact) <= LONGEST_NAME:
        return exact
    return f"{safe[:LONGEST_NAME]}~{hashlib.sha256(exact.encode(errors='replace')).hexdigest()[:8]}"


def _safe(text: str) -> str:
    return re.sub(r"[^a-z0-9_.+-]+", "_", text.lower())[-40:].rstrip(".")
