"""Runs and sweeps as pandas tables, whether they have finished or not."""

import csv
import io
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedsnn.errors import DataError, UsageError
from fedsnn.results.entries import ListedRun, completed, entries_of
from fedsnn.results.guarantee import Guarantee
from fedsnn.results.rows import RESULTS, bytes_sent, columns, trial_rows
from fedsnn.results.run_folder import METRICS, Row, RunFolder

Place = str | os.PathLike[str]
TEXT_COLUMNS = (
    "name",
    "owner",
    "status",
    "folder",
    "error",
    "privacy_caveats",
    "weights_sha256",
    "data_fingerprint",
)


def load(path: Place, *more: Place) -> pd.DataFrame:
    """One row for each trial of a run or a sweep, or of a folder that keeps only its `results.csv`.

    The settings stand left of `trial` and the results right of it. `accuracy` (0 to 1) is that on the split
    named in `split`, and NaN unless `status` is "finished". `rate` is NaN for dense runs. Several paths give
    one table, with a column `source` and one for each key that any of them swept, or in which they differ.
    """
    return _joined(_trials, "results.csv", RESULTS, (path, *more))


def load_metrics(path: Place, *more: Place) -> pd.DataFrame:
    """One row for each evaluation so far. `status` is that of its trial; the rest is as for `load`.

    `loss_w1`, `loss_w2`, … are the losses of the clients' own models, in finished trials that scored them.
    """
    return _joined(_evaluations, "metrics.csv", METRICS[1:], (path, *more))


def load_clients(path: Place, *more: Place) -> pd.DataFrame:
    """One row for each client that a finished trial lists, with its `owner`, `shard_size` and results."""
    return _joined(_clients, "clients.csv", ("client", "accuracy"), (path, *more))


def client_names(clients: pd.DataFrame) -> dict[int, str]:
    """By a client's number, the name of its owner, where all rows of a `load_clients` table agree on one."""
    if "owner" not in clients:
        return {}
    owners = clients.groupby("client")["owner"].unique()
    return {client: own[0] for client, own in owners.items() if len(own) == 1 and isinstance(own[0], str)}


def concatenate(tables: Mapping[Any, pd.DataFrame], column: str) -> pd.DataFrame:
    """One table, with the mapping's keys in a first column and all settings still left of `trial`."""
    settings = [name for table in tables.values() for name in table.columns[: _trial_place(table)]]
    parts = [table.assign(**{column: name}) for name, table in tables.items()]
    if "rounds" in settings:  # in the other tables, that is a result
        done = {"rounds": "rounds_done"}
        parts = [part if "rounds" in settings_of(part) else part.rename(columns=done) for part in parts]
    joined = pd.concat(parts, ignore_index=True).infer_objects()
    return joined[list(dict.fromkeys([column, *settings, *joined.columns]))]


def settings_of(table: pd.DataFrame) -> list[str]:
    """The columns of a table that hold settings."""
    return [name for name in table.columns[: _trial_place(table)] if name != "job"]


def _trial_place(table: pd.DataFrame) -> int:
    if "trial" not in table:
        raise UsageError("This table has no column `trial`, which parts the settings from the results.")
    return list(table.columns).index("trial")


def _joined(
    rows_of: Callable[[ListedRun], list[Row]], kept: str, empty: Sequence[str], paths: Sequence[Place]
) -> pd.DataFrame:
    """One table of these paths. `kept` is the CSV file to fall back on, and `empty` the default columns."""
    places = {str(path): Path(path).expanduser() for path in paths}
    sources = {name: found for name, path in places.items() if (found := entries_of(path)) is not None}
    tables = {name: _kept_table(path, kept) for name, path in places.items() if name not in sources}
    if len(paths) > 1:
        wanted = [key for table in tables.values() for key in settings_of(table)]
        sources = dict(zip(sources, completed(list(sources.values()), wanted), strict=True))
    for name, entries in sources.items():
        rows = [row for entry in entries for row in rows_of(entry)]
        tables[name] = pd.DataFrame(rows, columns=columns(rows) or ["split", "trial", "status", *empty])
    tables = {name: _with_numbers(tables[name]) for name in places}
    return concatenate(tables, "source") if len(paths) > 1 else tables[str(paths[0])]


def _trials(entry: ListedRun) -> list[Row]:
    rows = trial_rows(entry.settings, entry.trials, entry.outcome, entry.config)
    return [row | entry.notes for row in rows]


def _evaluations(entry: ListedRun) -> list[Row]:
    if not entry.run.metrics_path.exists():
        return []
    rows, losses = _read_csv(entry.run.metrics_path, growing=True), _client_losses(entry.run)
    outcome, guarantee = entry.outcome, Guarantee.of(entry.config)
    return [
        entry.settings
        | {
            "trial": row["trial"],
            "status": "finished" if row["trial"] < len(outcome.trials) else outcome.status,
        }
        | row
        | (guarantee.columns if guarantee else {})
        | {"bytes": bytes_sent(row, entry.config)}
        | {name: own.get((row["trial"], row["step"])) for name, own in losses.items()}
        | outcome.metric.columns
        | {"data_fingerprint": outcome.data}
        for row in rows
    ]


def _clients(entry: ListedRun) -> list[Row]:
    return [
        entry.settings
        | {"trial": number, "client": place}
        | {"shard_size" if name == "examples" else name: value for name, value in client.items()}
        | entry.outcome.metric.columns
        | {"data_fingerprint": entry.outcome.data}
        for number, trial in enumerate(entry.outcome.trials)
        for place, client in enumerate(trial["clients"], 1)
    ]


def _client_losses(run: RunFolder) -> dict[str, dict[tuple[int, float], float]]:
    """Each client's losses, by trial and step."""
    clients = [re.fullmatch(r"test_loss_w(\d+)\.npy", path.name) for path in run.contents.iterdir()]
    losses = {}
    for client in sorted(int(match[1]) for match in clients if match):
        path = run.contents / f"test_loss_w{client}.npy"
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
    """The rows of a CSV file, with exact floats, unlike pandas'. A `growing` file's last line may be cut."""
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
