"""What a sweep's jobs add up to: `results.csv`, and the arrays of accuracies by rate and tau."""

import hashlib
import itertools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from fedsnn.files import write_text
from fedsnn.results.rows import csv_text, job_rows, value_text
from fedsnn.results.run_folder import save_array
from fedsnn.results.sweep_folder import Job, Outcome, Sweep, SweepFolder

AXES = ("rate", "tau", "budget")
LONGEST_NAME = 200


def refresh(folder: SweepFolder, sweep: Sweep, changed: Job | None = None) -> None:
    """Write them anew from the jobs' own files. Jobs that end side by side take turns."""
    with FileLock(folder.path / ".results.lock"):
        outcomes = [folder.outcome(job) for job in sweep.jobs]
        write_text(folder.table_path, csv_text(job_rows(sweep.jobs, outcomes)))
        if sweep.is_search:  # its jobs form no grid
            return
        others = [key for key in sweep.keys if key not in AXES]
        groups = defaultdict(list)
        for job, outcome in zip(sweep.jobs, outcomes, strict=True):
            if _has_place(job):
                groups[subfolder({key: job.settings[key] for key in others})].append((job, outcome))
        for name, members in groups.items():
            if changed is None or any(job.number == changed.number for job, _ in members):
                _write_arrays(folder.path / name, members)


def _has_place(job: Job) -> bool:
    """An invalid job may have no rate or tau to be filed under."""
    rate, tau = job.settings["rate"], job.settings["tau"]
    return (rate is None or isinstance(rate, int | float)) and (tau == "inf" or isinstance(tau, int | float))


def _write_arrays(path: Path, members: Sequence[tuple[Job, Outcome]]) -> None:
    path.mkdir(exist_ok=True)
    validates = any(job.settings["split"] == "validation" for job, _ in members)
    split, trials = "validation" if validates else "test", max(job.trials for job, _ in members)
    for rate, name in rate_names({job.settings["rate"] for job, _ in members}).items():
        own = [(float(job.settings["tau"]), end) for job, end in members if job.settings["rate"] == rate]
        taus = sorted({tau for tau, _ in own})
        accuracies = np.full((len(taus), trials), np.nan)
        for tau, outcome in own:
            accuracies[taus.index(tau), : len(outcome.trials)] = [
                trial["accuracy"] for trial in outcome.trials
            ]
        save_array(path / f"taus_r_{name}.npy", np.array(taus))
        save_array(path / f"{split}_accuracies_r_{name}.npy", accuracies)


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
    """`key=value,key=value`. Where that cannot be a name on every file system, a hash keeps it unique."""
    exact = ",".join(f"{key}={value_text(value)}" for key, value in settings.items())
    safe = ",".join("=".join(_safe(value_text(part)) for part in item) for item in settings.items())
    if safe == exact and len(exact) <= LONGEST_NAME:
        return exact
    return f"{safe[:LONGEST_NAME]}~{hashlib.sha256(exact.encode(errors='replace')).hexdigest()[:8]}"


def _safe(text: str) -> str:
    return re.sub(r"[^a-z0-9_.+-]+", "_", text.lower())[-40:].rstrip(".")
