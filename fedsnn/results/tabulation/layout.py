"""Which settings go down and across a table, and the text of each cell."""

import math
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import pandas as pd

from fedsnn.errors import UsageError
from fedsnn.results.loading import settings_of
from fedsnn.results.quantities import privacy_notes, titled
from fedsnn.results.rows import shown, value_text
from fedsnn.results.series import distinguishing_keys, groups, is_one_experiment
from fedsnn.results.tabulation.measures import Combination, Measure, OutOf, Statistic, TrialGroups

BYTE_UNITS = ("bytes", "kB", "MB", "GB", "TB")
ENERGY_UNITS = ("J", "mJ", "µJ", "nJ", "pJ")
MISSING = "–"


class Keys(NamedTuple):
    """The settings that go down the side of a table, and the one that goes across."""

    down: list[str]
    across: str | None = None
    implied: Sequence[str] = ()  # these vary too, but only together with those

    @property
    def all(self) -> list[str]:
        """The settings down the side, then the one across."""
        return self.down if self.across is None else [*self.down, self.across]


def choose_keys(trials: pd.DataFrame, rows: Sequence[str] = (), columns: str | None = None) -> Keys:
    """The settings that a table shows: those asked for, and any more that keep experiments apart."""
    settings, asked = settings_of(trials), list(dict.fromkeys([*rows, *([columns] if columns else [])]))
    for key in asked:
        if key not in settings:
            raise UsageError(f"{key} is not a setting of these results. They have: {', '.join(settings)}.")
    others = sorted((key for key in settings if key not in ("seed", "source")), key=lambda key: key != "name")
    keys = distinguishing_keys(trials, others, asked)
    if "source" in settings and not all(map(is_one_experiment, groups(trials, keys))):
        keys.append("source")
    if "name" in settings and not keys and trials["name"].notna().all():
        keys = ["name"]
    implied = [key for key in others if key not in keys and trials[key].nunique() > 1]
    return Keys([key for key in keys if key != columns], columns, implied)


class Cell(NamedTuple):
    """The text of one cell, and whether it is set in bold."""

    text: str
    best: bool = False


class Column(NamedTuple):
    """One column of numbers."""

    measure: Measure
    under: str | None  # the value of the setting that goes across
    places: list[Combination]  # one for each row, which the measure may lack


class TableLayout:
    """A table's columns and cells. `headings` and `body` are text; `columns` still lead to the numbers."""

    def __init__(
        self, summary: TrialGroups, keys: Keys, digits: int | None = None, best: str | None = None
    ) -> None:
        self.keys, self._digits, down = keys, digits, len(keys.down)
        self.settings = {place[:down]: own for place, own in summary.settings.items()}
        across = {place[down:]: own for place, own in summary.settings.items()}
        counts = summary.counts()
        is_even = len(set(counts.cells.values())) == 1 and all(
            isinstance(cell, OutOf) and cell.some == cell.of for cell in counts.cells.values()
        )
        self.columns = [
            Column(measure, keys.across and _setting(keys.across, own[keys.across]), places)
            for end, own in across.items()
            for places in [[(*start, *end) for start in self.settings]]
            for measure in [*summary.measures, *([] if is_even else [counts])]
        ]
        if is_even:  # one column serves them all
            some_place = {place[:down]: place for place in summary.settings}
            self.columns.append(Column(counts, None, list(some_place.values())))
        self.notes = list(dict.fromkeys(measure.note for measure in summary.measures if measure.note))
        self.notes += privacy_notes(summary.trials)
        # Methods stand across where that setting is a choice, and only numbers stand down the side.
        is_numeric = {key: pd.api.types.is_numeric_dtype(summary.trials[key]) for key in keys.all}
        methods_across = keys.across and not is_numeric[keys.across] and all(map(is_numeric.get, keys.down))
        self._best = best or ("row" if methods_across else "column")
        self.has_one_measure = bool(keys.across) and is_even and len(summary.measures) == 1
        self.body = self._body()
        if any(cell.best for row in self.body for cell in row):
            self.notes.append(f"The best of each {self._best} is bold.")
        if keys.implied:
            self.notes.append(f"These results also differ in {', '.join(keys.implied)}.")

    @property
    def headings(self) -> list[tuple[str, str]]:
        """For each column, what it stands under, if anything, and its own title."""
        headings = [("", key) for key in self.keys.down]
        for measure, under, _ in self.columns:
            above = "" if under is None else f"{self.keys.across}={under}"
            title = titled(measure.quantity.name, _unit(measure)[0])
            headings.append((title, above) if self.has_one_measure and above else (above, title))
        return headings

    def _body(self) -> list[list[Cell]]:
        texts, merits = {}, {}
        # The merits that are compared with one another.
        contests: dict[tuple[str, int], set[float]] = defaultdict(set)
        undecided = set()
        for index, (measure, _, places) in enumerate(self.columns):
            factor = _unit(measure)[1]
            digits = _decimals(measure, factor) if self._digits is None else self._digits
            for row, cell in enumerate(map(measure.cells.get, places)):
                texts[row, index] = _text(cell, measure, factor, digits)
                if isinstance(cell, Statistic) and self._best != "none":
                    contest = (measure.name, row if self._best == "row" else index)
                    # Means that read the same are equally good.
                    merit = measure.quantity.better * round(factor * cell.mean, digits)
                    merits[row, index] = contest, merit
                    contests[contest].add(merit)
                    if cell.is_bound:  # its true cost may be the least of all
                        undecided.add(contest)
        winners = {
            place
            for place, (contest, merit) in merits.items()
            if contest not in undecided and min(contests[contest]) < merit == max(contests[contest])
        }
        return [
            [Cell(_setting(key, own[key])) for key in self.keys.down]
            + [Cell(texts[row, index], (row, index) in winners) for index in range(len(self.columns))]
            for row, own in enumerate(self.settings.values())
        ]


def _setting(key: str, value: Any) -> str:
    if value_text(value) != "null":
        return shown(key, value)
    return "dense" if key == "rate" else MISSING


def _sizes(measure: Measure) -> list[float]:
    means = [abs(cell.mean) for cell in measure.cells.values() if isinstance(cell, Statistic)]
    return [mean for mean in means if 0 < mean < math.inf] or [1]


def _unit(measure: Measure) -> tuple[str, float]:
    """The unit of a measure's cells, and the factor to it."""
    unit = measure.quantity.unit
    if unit == "bytes":
        power = min(max(int(math.log10(max(_sizes(measure))) // 3), 0), len(BYTE_UNITS) - 1)
        while power and min(_sizes(measure)) < 1000**power / 100:
            power -= 1
        return BYTE_UNITS[power], 1000.0**-power
    if unit == "J":
        power = min(max(-int(math.log10(min(_sizes(measure))) // 3), 0), len(ENERGY_UNITS) - 1)
        return ENERGY_UNITS[power], 1000.0**power
    return unit, 100 if unit in ("%", "points") else 1


def _decimals(measure: Measure, factor: float) -> int:
    """Enough for three figures of the smallest mean, and none for whole numbers."""
    if measure.quantity.unit in ("%", "points"):
        return 2
    estimates = [cell for cell in measure.cells.values() if isinstance(cell, Statistic)]
    if all(float(factor * cell.mean).is_integer() and not cell.spread > 0 for cell in estimates):
        return 0
    return min(max(2 - math.floor(math.log10(factor * min(_sizes(measure)))), 0), 9)


def _text(cell: Statistic | OutOf | None, measure: Measure, factor: float, digits: int) -> str:
    if cell is None:
        return MISSING
    if isinstance(cell, OutOf):
        return (
            str(cell.of) if cell.some == cell.of and measure.name == "trials" else f"{cell.some} of {cell.of}"
        )
    if measure.kind == "p":
        return "<0.001" if cell.mean < 0.001 else f"{cell.mean:.3f}"
    if measure.kind == "largest":
        rounded_up = Decimal(repr(float(cell.mean)))
        if rounded_up.is_finite():
            rounded_up = Decimal(math.ceil(rounded_up.scaleb(digits))).scaleb(-digits)
        meaning = "" if measure.quantity.name.endswith(cell.meaning) else f" {cell.meaning}"
        return f"{rounded_up:,.{digits}f}{meaning}"
    sign = "+" if measure.kind == "difference" else ""
    mean = f"{'≤ ' * cell.is_bound}{factor * cell.mean:{sign},.{digits}f}"
    # What all trials share, as they often do their traffic, needs no spread.
    is_fixed = measure.quantity.unit not in ("%", "points") and cell.spread == 0
    return mean if math.isnan(cell.spread) or is_fixed else f"{mean} ± {factor * cell.spread:,.{digits}f}"
