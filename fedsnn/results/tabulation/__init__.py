"""Runs and sweeps as a table for a paper."""

from collections.abc import Sequence
from typing import Literal

import pandas as pd

from fedsnn.errors import UsageError
from fedsnn.results.loading import Place, load, load_metrics, settings_of
from fedsnn.results.quantities import main_metrics, with_bytes
from fedsnn.results.series import require_column
from fedsnn.results.tabulation.formats import FORMATS
from fedsnn.results.tabulation.layout import Keys, TableLayout, choose_keys
from fedsnn.results.tabulation.measures import (
    SPREADS,
    TrialGroups,
    compared,
    costs_of_target,
    rates_used,
    results_of,
)

Names = str | Sequence[str]


class MarkdownTable(str):
    """The text of a Markdown table, which a notebook shows as a table."""

    def _repr_markdown_(self) -> str:
        """So that a notebook shows it as a table."""
        return self


def table(
    results: Place | Sequence[Place] | pd.DataFrame,
    *more: Place,
    value: Names | None = None,
    rows: Names = (),
    columns: str | None = None,
    target: float | None = None,
    baseline: Names = (),
    spread: Literal["std", "sem", "ci95"] = "std",
    digits: int | None = None,
    best: Literal["column", "row", "none"] | None = None,
    format: Literal["markdown", "latex", "csv"] = "markdown",
) -> str:
    """The text of a table: for each combination of the settings, the mean and spread of each `value`.

    `results` are runs and sweeps, or a table from `load`. `rows` names the first settings down the side, and
    `columns` one to go across. `value` is by default the runs' `metric`.
    A `target` of that metric, such as an accuracy from 0 to 1, adds the cost of reaching it. A `baseline`,
    such as "strategy=fedavg", adds each row's paired difference from it, in the first value.
    `best` says where to look for the result that is set in bold.
    """
    if format not in FORMATS:
        raise UsageError(f"format={format} is not valid. Choose from: {', '.join(FORMATS)}.")
    if best not in (None, "column", "row", "none"):
        raise UsageError(f"best={best} is not valid. Choose from: column, row, none.")
    if digits is not None and digits not in range(16):
        raise UsageError(f"digits={digits} is not valid: set it to a whole number from 0 to 15.")
    if isinstance(results, pd.DataFrame):
        if more or target is not None:
            raise UsageError(
                "A table from `load` holds no evaluations and joins no others. Name the folders."
            )
        trials, metrics = results, None
    else:
        paths = [*(results if isinstance(results, list | tuple) else [results]), *more]
        if not paths:
            raise UsageError("Name at least one run or sweep.")
        trials, metrics = load(*paths), None if target is None else load_metrics(*paths)
    keys = choose_keys(trials, _columns(rows, trials), columns)
    values = main_metrics(trials) if value is None else _columns(value, trials)
    summary = summarised(trials, keys, values, spread)
    if baseline:
        summary.add(compared(summary, values[0], _listed(baseline)))
    if metrics is not None and target is not None:
        summary.add(costs_of_target(summary, metrics, target))
    text = FORMATS[format](TableLayout(summary, keys, digits, best))
    return MarkdownTable(text) if format == "markdown" else text


def summarised(trials: pd.DataFrame, keys: Keys, values: Sequence[str], spread: str = "std") -> TrialGroups:
    """The trials in groups by these keys, with a measure for each of the `values`."""
    if spread not in SPREADS:
        raise UsageError(f"spread={spread} is not valid. Choose from: {', '.join(SPREADS)}.")
    if trials.empty or not values:
        raise UsageError("There are no trials, or no values, to put in a table.")
    trials = with_bytes(trials)
    for value in values:
        require_column(trials, value)
        if value in settings_of(trials) or not pd.api.types.is_numeric_dtype(trials[value]):
            raise UsageError(f"{value} is a setting or a text, and a table's values are measured numbers.")
    summary = TrialGroups(trials, keys.all, spread)
    summary.add([results_of(summary, value) for value in values])
    if "effective_rate" not in values:
        summary.add(rates_used(summary))
    return summary


def _columns(names: Names, trials: pd.DataFrame) -> list[str]:
    """The names of columns, which one string may list with commas, as on the command line."""
    return names.split(",") if isinstance(names, str) and names not in trials else _listed(names)


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
