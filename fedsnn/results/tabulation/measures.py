"""The numbers of a table: means and spreads, differences from a baseline, and the cost of a target."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pandas as pd
from scipy.special import stdtr

from fedsnn.errors import UsageError
from fedsnn.results.comparing import setting
from fedsnn.results.loading import settings_of
from fedsnn.results.metrics import CLASS_F1, title
from fedsnn.results.quantities import (
    RATE_TOLERANCE,
    Quantity,
    epsilon_meaning,
    main_metrics,
    quantity,
    with_bytes,
)
from fedsnn.results.rows import label, value_text
from fedsnn.results.series import groups, repetitions, spread, trial_keys

SPREADS = {
    "std": "one standard deviation",
    "sem": "one standard error",
    "ci95": "half of the 95% confidence interval",
}
COSTS = ("round", "bytes", "simulated_seconds")
Combination = tuple[str, ...]  # a combination of the settings, as text


class Statistic(NamedTuple):
    """A number in a table. If it `is_bound`, the true one is no larger. `meaning` is that of an ε."""

    mean: float
    spread: float = math.nan
    is_bound: bool = False
    meaning: str = ""


class OutOf(NamedTuple):
    """A count out of a total, as in "3 of 5"."""

    some: int
    of: int


@dataclass(frozen=True)
class Measure:
    """One column, before any setting goes across. A combination without a cell has no such result."""

    name: str  # in CSV
    quantity: Quantity
    cells: dict[Combination, Statistic] | dict[Combination, OutOf]
    kind: str = "std"  # one of SPREADS, "largest", "difference", "p" or "count"
    note: str = ""


class TrialGroups:
    """Trials in groups, one for each combination of the `keys`, and the measures taken of those groups."""

    def __init__(self, trials: pd.DataFrame, keys: Sequence[str], spread: str) -> None:
        self.trials, self.keys, self.spread = trials, list(keys), spread
        self.groups = self.grouped(trials)
        self.settings = {
            place: {key: rows[key].iloc[0] for key in keys} for place, rows in self.groups.items()
        }
        self.measures: list[Measure] = []

    def grouped(self, table: pd.DataFrame) -> dict[Combination, pd.DataFrame]:
        """The rows of any table with these keys, by their combination."""
        return {
            tuple(value_text(rows[key].iloc[0]) for key in self.keys): rows
            for rows in groups(table, self.keys)
        }

    def add(self, measures: Iterable[Measure]) -> None:
        """Add columns to the table."""
        self.measures += measures

    def estimate(self, values: pd.Series) -> Statistic:
        """The mean of some values, with the spread that was asked for."""
        statistics = spread(values)
        return Statistic(statistics["mean"], statistics[self.spread])

    def counts(self) -> Measure:
        """The finished trials, out of those that were asked for."""
        cells = {}
        for place, rows in self.groups.items():
            finished = rows[rows["status"] == "finished"] if "status" in rows else rows
            cells[place] = OutOf(*(len(own.drop_duplicates(trial_keys(own))) for own in (finished, rows)))
        return Measure("trials", Quantity("Trials"), cells, "count")


def results_of(summary: TrialGroups, value: str) -> Measure:
    """The mean and spread of one result."""
    if value == "epsilon":
        return _largest_epsilon(summary)
    cells = {
        place: summary.estimate(repetitions(rows, value)[value])
        for place, rows in summary.groups.items()
        if rows[value].notna().any()
    }
    note = f"Each result is the mean over the trials ± {SPREADS[summary.spread]}."
    return Measure(value, quantity(summary.trials, value), cells, summary.spread, note)


def _largest_epsilon(summary: TrialGroups) -> Measure:
    """The largest ε of each group. ε is an upper bound, and a mean would not hold for every trial."""
    cells = {}
    for place, rows in summary.groups.items():
        if len(rows := repetitions(rows, "epsilon")):
            cells[place] = Statistic(rows["epsilon"].max(), meaning=epsilon_meaning(rows))
    meanings = {cell.meaning for cell in cells.values()}
    name = f"Largest ε {meanings.pop()}".strip() if len(meanings) == 1 else "Largest ε"
    note = "ε is the largest of the trials, rounded up."
    return Measure("epsilon", Quantity(name, "", -1), cells, "largest", note)


def rates_used(summary: TrialGroups) -> list[Measure]:
    """The rate that the clients really sent, if any row's is not the one that was asked for."""
    trials = summary.trials
    if not {"rate", "effective_rate"} <= set(trials):
        return []
    asked, used = (pd.to_numeric(trials[name], errors="coerce") for name in ("rate", "effective_rate"))
    if not ((used / asked - 1).abs() > RATE_TOLERANCE).any():
        return []
    note = "The rate used is what the clients really sent, in values per synapse per local update."
    return [replace(results_of(summary, "effective_rate"), note=note)]


def compared(summary: TrialGroups, value: str, baseline: Sequence[str]) -> list[Measure]:
    """Each row's paired difference from its baseline, and the p of that.

    Trials with the same seed and number start alike, so their differences show a change most clearly.
    """
    candidates = [place for place in summary.groups if all(_has(summary, place, term) for term in baseline)]
    if not candidates:
        first = label(next(iter(summary.settings.values())))
        raise UsageError(
            f"No row is the baseline {' '.join(baseline)}. The first row has {first or 'no keys'}."
        )

    def by_trial(place: Combination) -> pd.Series:
        rows = repetitions(summary.groups[place], value)
        return rows.set_index([key for key in trial_keys(rows) if key not in summary.keys])[value]

    differences, chances, pairs = {}, {}, {}
    for place in summary.groups.keys() - set(candidates):
        if (other := _baseline_of(summary, place, candidates)) is None:
            continue
        own, theirs = by_trial(place), by_trial(other)
        statistics = spread(own - theirs)
        pairs[place] = OutOf(int(statistics["trials"]), len(own))
        if statistics["trials"]:
            differences[place] = Statistic(statistics["mean"], statistics["ci95"])
        if statistics["sem"] > 0:
            t = abs(statistics["mean"]) / statistics["sem"]
            chances[place] = Statistic(2 * stdtr(statistics["trials"] - 1, -t))
    unit = quantity(summary.trials, value).unit
    note = (
        f"A difference is from {' '.join(baseline)}, paired by seed and trial, ± half of its 95% confidence "
        "interval. p is that of a two-sided paired t-test, not corrected for several comparisons."
    )
    difference = Quantity("Difference", "points" if unit == "%" else unit)
    measures = [
        Measure("difference", difference, differences, "difference", note),
        Measure("p", Quantity("p"), chances, "p"),
    ]
    if any(count.some < count.of for count in pairs.values()):
        measures.append(Measure("pairs", Quantity("Pairs"), pairs, "count"))
    return measures


def _has(summary: TrialGroups, place: Combination, term: str) -> bool:
    """`term` is `key=value`, also of a setting that has no column, or a value alone."""
    key, is_pair, wanted = term.partition("=")
    if is_pair and key in settings_of(summary.trials):
        return all(_equals(key, value, wanted) for value in summary.groups[place][key])
    return any(_equals(key, value, term) for key, value in summary.settings[place].items())


def _equals(key: str, value: Any, text: str) -> bool:
    try:
        return text == value_text(value) or float(setting(key, text)) == value
    except (ValueError, TypeError):
        return False


def _baseline_of(
    summary: TrialGroups, place: Combination, candidates: Sequence[Combination]
) -> Combination | None:
    """The candidate that shares the row's values of all the keys in which the candidates differ."""
    free = [index for index, values in enumerate(zip(*candidates, strict=True)) if len(set(values)) > 1]
    return next((other for other in candidates if all(other[index] == place[index] for index in free)), None)


def costs_of_target(summary: TrialGroups, metrics: pd.DataFrame, target: float) -> list[Measure]:
    """How many trials reached a value of their metric, and the rounds, bytes and time that it took.

    A mean over only the trials that got there would flatter a method, so it needs all of them.
    """
    metric, *others = main_metrics(summary.trials)
    if others:
        raise UsageError(
            f"These runs go by different metrics, {metric} and {others[0]}, so no target suits all."
        )
    is_share = metric in ("accuracy", "f1") or metric.startswith(CLASS_F1)
    if not math.isfinite(target) or (is_share and not 0 < target <= 1):
        raise UsageError(
            f"target={target:g} is not valid: set it to a number{' above 0 and at most 1' * is_share}."
        )
    sign = quantity(summary.trials, metric).better
    metrics = with_bytes(metrics[metrics["status"] == "finished"])
    metrics = metrics.assign(is_there=sign * metrics[metric] >= sign * target)
    costs = [cost for cost in COSTS if cost in metrics and metrics[cost].notna().any()]
    cells: dict[str, dict[Combination, Statistic]] = {cost: {} for cost in costs}
    reached = {}
    for place, rows in summary.grouped(metrics).items() if len(metrics) else ():
        there = rows[rows["is_there"]].sort_values("step", kind="stable")
        firsts, trials = (own.drop_duplicates(trial_keys(own)) for own in (there, rows))
        reached[place] = OutOf(len(firsts), len(trials))
        is_bound = any(_follows_a_gap(own) for own in groups(rows, trial_keys(rows)))
        for cost in costs:
            if firsts[cost].count() == len(trials):
                cells[cost][place] = summary.estimate(firsts[cost])._replace(is_bound=is_bound)
    goal = f"{100 * target:g}%" if metric == "accuracy" else f"{title(metric)} {target:g}"
    note = (
        f"The cost of {goal} is counted up to the first evaluation that reaches it, and given only where "
        "every trial does."
    )
    if any(cell.is_bound for own in cells.values() for cell in own.values()):
        note += " ≤ marks a cost that may be less, since some rounds before it were not evaluated."
    measures = [Measure("reached", Quantity(f"Reached {goal}"), reached, "count", note)]
    for cost in costs:
        known = quantity(metrics, cost)
        name = "rounds" if cost == "round" else cost
        to_goal = known._replace(name=f"{known.name} to {goal}")
        measures.append(Measure(f"{name}_to_target", to_goal, cells[cost], summary.spread))
    return measures


def _follows_a_gap(trial: pd.DataFrame) -> bool:
    """Whether a round went unevaluated just before the trial first reached the target."""
    first = trial[trial["is_there"]].sort_values("step").head(1)
    if first.empty or first["step"].item() == 0:
        return False
    if "round" not in trial:
        return True
    earlier = trial[trial["step"] < first["step"].item()]
    return first["round"].item() - max(earlier["round"], default=-1) > 1
