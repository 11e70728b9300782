"""Which rows of a table are repetitions of one another, and their mean and spread."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from fedsnn.errors import UsageError
from fedsnn.results.loading import settings_of
from fedsnn.results.rows import shown

NAMING_KEYS = ("method", "name", "source")  # their values speak for themselves


def summarise(table: pd.DataFrame, value: str = "accuracy") -> pd.DataFrame:
    """For each combination of the settings, a result's statistics over the finished trials of all seeds.

    The columns are `trials`, `mean`, `std` (the sample standard deviation) and `ci95` (half the width of the
    95% confidence interval of the mean, by Student's t). Unlike a plain `groupby`, it keeps the dense runs.
    """
    require_column(table, value)
    keys = [key for key in settings_of(table) if key != "seed"]
    rows = []
    for group in groups(table, keys):
        require_repetitions(group)
        rows.append({key: group[key].iloc[0] for key in keys} | spread(group[value]))
    return pd.DataFrame(rows, columns=[*keys, "trials", "mean", "std", "ci95"])


def spread(values: pd.Series) -> dict[str, float]:
    known = values.dropna().astype(float)
    trials, std = len(known), known.std()
    half = stdtrit(trials - 1, 0.975) * std / np.sqrt(trials) if trials > 1 else np.nan
    return {"trials": trials, "mean": known.mean(), "std": std, "ci95": half}


def groups(table: pd.DataFrame, keys: Sequence[str]) -> Iterator[pd.DataFrame]:
    """In the order in which they first appear, with those whose key is missing."""
    if keys:
        yield from (rows for _, rows in table.groupby(list(keys), dropna=False, sort=False))
    elif len(table):
        yield table


def require_column(table: pd.DataFrame, name: str) -> None:
    if name not in table:
        raise UsageError(f"This table has no column {name}. It has: {', '.join(map(str, table.columns))}.")


def require_repetitions(rows: pd.DataFrame) -> None:
    """Rows are averaged only if they are different trials of the same settings."""
    if rows.duplicated([name for name in ("seed", "trial") if name in rows]).any():
        raise UsageError(
            "Some rows have the same settings and trial, so their mean would mix different things. "
            "Keep the column that tells them apart, left of `trial`."
        )


class Series(NamedTuple):
    label: str
    rows: pd.DataFrame


def series_of(table: pd.DataFrame, along: Collection[str] = ()) -> list[Series]:
    """One for each combination of the settings, except those that vary along a line of the plot."""
    telling: list[str] = []  # a key that follows from those before it, as tau from budget, is left out
    count = 1
    for key in settings_of(table):
        if key not in (*along, "seed") and (finer := len(list(groups(table, [*telling, key])))) > count:
            telling, count = [*telling, key], finer
    if "split" in table and table["split"].nunique() > 1 and "split" not in (*telling, *along):
        telling.append("split")
    return [
        Series(_label({key: rows[key].iloc[0] for key in telling}), rows) for rows in groups(table, telling)
    ]


def _label(settings: dict[str, Any]) -> str:
    def part(key: str, value: Any) -> str:
        if key == "rate" and pd.isna(value):
            return "dense"
        return shown(key, value) if key in NAMING_KEYS else f"{key}={shown(key, value)}"

    # Among several sources, a key that one of them did not sweep is missing there, and not null.
    known = [
        key for key, value in settings.items() if key == "rate" or "source" not in settings or pd.notna(value)
    ]
    return ", ".join(part(key, settings[key]) for key in known)
