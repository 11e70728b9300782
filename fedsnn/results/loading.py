"""Runs and sweeps as pandas tables, whether they have finished or not."""

import csv
import io
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedsnn.errors import DataError, UsageError
from fedsnn.results.rows import RESULTS, columns, job_rows, trial_rows
from fedsnn.results.run_folder import METRICS, Row, RunFolder
from fedsnn.results.sweep_folder import Outcome, SweepFolder, outcome_of

Place = str | os.PathLike[str]
TEXT_COLUMNS = ("name", "status", "folder", "error", "weights_sha256")


def load(path: Place, *more: Place) -> pd.DataFrame:
    """One row for each trial of a run or a sweep, or of a folder that keeps only its `results.csv`.

    The settings stand left of `trial` and the results right of it. `accuracy` (0 to 1) is that on the split
    named in `split`, and NaN unless `status` is "finished". `rate` is NaN for dense runs. Several paths give
    one table, with a column `source`.
    """
    return _joined(_trials, (path, *more))


def load_metrics(path: Place, *more: Place) -> pd.DataFrame:
    """One row for each evaluation so far. `status` is that of its trial; the rest is as for `load`.

    `loss_w1`, `loss_w2`, … are the losses of the clients' own models, in finished trials that scored them.
    """
    return _joined(_evaluations, (path, *more))


def concatenate(tables: Mapping[Any, pd.DataFrame], column: str) -> pd.DataFrame:
    """One table, with the mapping's keys in a first column and all settings still left of `trial`."""
    parts = [table.assign(**{column: name}) for name, table in tables.items()]
    settings = [name for table in tables.values() for name in table.columns[: _trial_place(table)]]
    joined = pd.concat(parts, ignore_index=True).infer_objects()
    return joined[list(dict.fromkeys([column, *settings, *joined.columns]))]


def settings_of(table: pd.DataFrame) -> list[str]:
    return [name for name in table.columns[: _trial_place(table)] if name != "job"]


def _trial_place(table: pd.DataFrame) -> int:
    if "trial" not in table:
        raise UsageError("This table has no column `trial`, which parts the settings from the results.")
    return list(table.columns).index("trial")


def _joined(read: Callable[[Path], pd.DataFrame], paths: tuple[Place, ...]) -> pd.DataFrame:
    tables = {str(path): _with_numbers(read(Path(path).expanduser())) for path in paths}
    return concatenate(tables, "source") if len(paths) > 1 else tables[str(paths[0])]


def _trials(path: Path) -> pd.DataFrame:
    if (folder := SweepFolder(path)).holds_sweep:
        jobs = folder.read().jobs
        rows = job_rows(jobs, [folder.outcome(job) for job in jobs])
    elif (run := RunFolder(path)).holds_run:
        outcome = outcome_of(run)
        trials = trial_rows(_run_settings(run), run.read_config()["num_ite"], outcome)
        rows = [row | {"error": outcome.error} for row in trials]
    else:
        return _kept_table(path, "results.csv")
    return pd.DataFrame(rows, columns=columns(rows) or ["split", "trial", "status", *RESULTS])


def _evaluations(path: Path) -> pd.DataFrame:
    if (folder := SweepFolder(path)).holds_sweep:
        parts = [
            _run_evaluations(folder.run(job), {"job": job.number, **job.settings}, folder.outcome(job))
            for job in folder.read().jobs
            if folder.run(job).metrics_path.exists()
        ]
    elif (run := RunFolder(path)).holds_run:
        parts = (
            [_run_evaluations(run, _run_settings(run), outcome_of(run))] if run.metrics_path.exists() else []
        )
    else:
        return _kept_table(path, "metrics.csv")
    rows = [row for part in parts for row in part]
    return pd.DataFrame(rows, columns=columns(rows) or ["split", "trial", "status", *METRICS[1:]])


def _run_settings(run: RunFolder) -> dict[str, Any]:
    config = run.read_config()
    rate = None if config["rate"] is None else float(Fraction(str(config["rate"])))
    named = {} if config["name"] is None else {"name": config["name"]}
    return named | {"seed": config["seed"], "rate": rate, "tau": config["tau"], "split": config["split"]}


def _run_evaluations(run: RunFolder, settings: dict[str, Any], outcome: Outcome) -> list[Row]:
    rows, losses = _read_csv(run.metrics_path, growing=True), _client_losses(run)
    return [
        settings
        | {
            "trial": row["trial"],
            "status": "finished" if row["trial"] < len(outcome.trials) else outcome.status,
        }
        | row
        | {name: own.get((row["trial"], row["step"])) for name, own in losses.items()}
        for row in rows
    ]


def _client_losses(run: RunFolder) -> dict[str, dict[tuple[int, float], float]]:
    """For each client, by trial and step."""
    clients = [re.fullmatch(r"test_loss_w(\d+)\.npy", path.name) for path in run.path.iterdir()]
    losses = {}
    for client in sorted(int(match[1]) for match in clients if match):
        path = run.path / f"test_loss_w{client}.npy"
        try:
            trials = np.load(path, allow_pickle=False).tolist()
            own = {(trial, step): loss for trial, pairs in enumerate(trials) for step, loss in pairs}
        except (ValueError, TypeError, EOFError) as error:
            raise DataError(f"{path} is damaged: it should hold trials × evaluations × 2 numbers.") from error
        losses[f"loss_w{client}"] = own
    return losses


def _kept_table(path: Path, name: str) -> pd.DataFrame:
    file = path / name if path.is_dir() else path
    if not file.is_file():
        if not path.exists():
            raise UsageError(f"{path} does not exist.")
        raise UsageError(
            f"{path} holds no run, no sweep and no {name}. Name the folder that `train` printed."
        )
    return pd.DataFrame(_read_csv(file))


def _read_csv(path: Path, *, growing: bool = False) -> list[Row]:
    """Exactly, which pandas' reader is not. A run may be in the middle of a growing file's last line."""
    try:
        text = path.read_bytes().decode("utf-8-sig")
        lines = io.StringIO(text[: text.rfind("\n") + 1] if growing else text, newline="")
        names, *rows = filter(None, csv.reader(lines))
        if not {"trial", "accuracy"} <= set(names):
            raise ValueError("it needs the columns trial and accuracy")
        return [{name: _cell(name, text) for name, text in zip(names, row, strict=True)} for row in rows]
    except (ValueError, csv.Error) as error:
        raise DataError(f"{path} is damaged, or no table of fedsnn's: {error}.") from error


def _cell(column: str, text: str) -> Any:
    if text and column not in TEXT_COLUMNS:
        for kind in (int, float):
            with suppress(ValueError):
                return kind(text)
        if text in ("True", "False"):
            return text == "True"
    return text.removeprefix("'") if text else None


def _with_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """Columns of numbers, None and "inf" become numeric."""
    for name in table.select_dtypes(exclude="number").columns.difference(TEXT_COLUMNS):
        values = [np.inf if value == "inf" else value for value in table[name]]
        if all(value is None or type(value) in (int, float) for value in values):
            table[name] = np.array(values, float)
    return table
