"""What a data set's signals show: their rate, their lengths, their scales, and which columns are channels."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedsnn.data.convert.recordings import visited
from fedsnn.data.encoders.moments import Moments
from fedsnn.data.examples import Recording, listed
from fedsnn.data.resampling import Samples
from fedsnn.data.signals import Sampling, Signal
from fedsnn.errors import DataError

_MOSTLY = 0.9
_EVEN_STEPS = 0.8  # of a counter's steps, which may wrap or skip
_LEAST_EVIDENCE = 16  # steps in all, below which a column could rise by chance
_MOST_ROWS = 2000  # of a recording, that are looked at to tell what its columns are


class SignalSurvey:
    """One pass over all signals. The scales are those of the training split."""

    def __init__(
        self,
        recordings: Sequence[Recording],
        load: Callable[[Any], Signal],
        sampling: Sampling,
        has_axis: bool,
    ) -> None:
        """With a rate of 0, each signal keeps its own. `has_axis` says that the time axis is certain."""
        self.names: tuple[str, ...] | None = None
        self.left_out: tuple[str, ...] = ()
        self.width = 0
        self.levels, self.changes, self.roles = Moments(), Moments(), ColumnRoles()
        self.rates: list[float] = []
        self._sampling, self._has_axis = sampling, has_axis
        self._units: dict[int, str] = {}
        lengths = []
        for _, recording, blocks in visited(recordings, lambda handle: self._blocks(load(handle))):
            lengths.append(max(map(len, blocks), default=0))
            if blocks:
                self.roles.add(max(blocks, key=len), recording.label)
            for block in blocks if recording.split == "train" else ():
                self.levels.add(block)
                self.changes.add(block[1:] - block[:-1])
        if not np.any(self.changes.count):
            raise DataError(
                "No training signal has two samples. If time runs along the rows, set data.time_axis=1."
            )
        self.lengths = np.array(lengths)

    def name(self, column: int) -> str:
        """What to call a column."""
        return self.names[column] if self.names else f"column {column + 1}"

    def _blocks(self, signal: Signal) -> Sequence[Samples]:
        rows, width = signal.samples.shape
        if width > rows and not (self._has_axis or signal.channels or signal.timing):
            raise DataError(
                f"it is shaped {rows:,} × {width:,}. If those are {rows:,} channels of {width:,} samples, "
                "set data.time_axis=1. If they are samples of so many channels, set data.time_axis=0."
            )
        if signal.rate_hz is None:
            raise DataError("it has no column of times with a unit: set rate_hz, or time_unit for its times.")
        self.width, self.names = self.width or width, self.names or signal.channels
        self.left_out = self.left_out or signal.left_out
        places = signal.places_of(self.names) if self.names and signal.channels else tuple(range(width))
        if width != self.width:
            found, first = (
                listed(names or [f"{count:,}"])
                for names, count in ((signal.channels, width), (self.names, self.width))
            )
            raise DataError(
                f"its channels are {found}, and the first recording's are {first}. "
                "data.columns chooses some that all recordings have."
            )
        for column, place in enumerate(places if signal.units else ()):
            unit = signal.units[place] if signal.units and place < width else ""
            if unit and self._units.setdefault(column, unit).lower() != unit.lower():
                raise DataError(
                    f"its {self.name(column)} is in {unit}, and others' are in {self._units[column]}."
                )
        self.rates.append(signal.rate_hz)
        sampling = self._sampling._replace(rate_hz=self._sampling.rate_hz or signal.rate_hz)
        return signal.even(sampling, places, reports=False).samples


def usual_rate(rates: Sequence[float], legacy: bool) -> float:
    """The median of the signals' own rates. It or its period is rounded to four digits."""
    rate_hz = float(np.median(rates) if legacy else np.quantile(rates, 0.5, method="higher"))
    rounded = [float(f"{rate_hz:.4g}"), *([] if legacy else [1 / float(f"{1 / rate_hz:.4g}")])]
    return (
        rounded[-1]
        if abs(rounded[-1] / rate_hz - 1) + 1e-9 < abs(rounded[0] / rate_hz - 1) / 10
        else rounded[0]
    )


class ColumnRoles:
    """Finds the columns that hold no measurement, such as clocks, counters and copies of the class."""

    def __init__(self) -> None:
        self._recordings = self._steps = 0
        # For each sign and column, the number of recordings that show it.
        self._sums: dict[str, Any] = defaultdict(int)
        self._usual: dict[str, list[Any]] = defaultdict(lambda: [np.inf, -np.inf])  # by class: its range
        self._lowest: Any = np.inf
        self._highest: Any = -np.inf

    def add(self, samples: Samples, label: str) -> None:
        """Take one recording's samples into account."""
        self._lowest = np.fmin(self._lowest, lowest := np.fmin.reduce(samples))
        self._highest = np.fmax(self._highest, highest := np.fmax.reduce(samples))
        if len(samples) > _MOST_ROWS:
            samples = samples[:: -(-len(samples) // _MOST_ROWS) | 1]
        steps, middle = samples[1:] - samples[:-1], samples[len(samples) // 2]
        is_constant, count = ~(highest > lowest), max(len(steps), 1)
        rises, falls = (steps > 0).sum(axis=0), (steps < 0).sum(axis=0)
        is_whole = ~(np.abs(samples - np.rint(samples)) > 0).any(axis=0)
        rising, falling = (falls == 0) & is_whole, np.zeros(len(middle), bool)
        for column in np.flatnonzero((np.minimum(rises, falls) <= (1 - _EVEN_STEPS) * count) & ~is_constant):
            direction = _direction(samples[:, column])
            rising[column] |= direction > 0
            falling[column] = direction < 0
        signs = {
            "rising": rising | is_constant,
            "falling": falling | is_constant,
            "constant": is_constant,
            "whole": is_whole,
            "steady": (samples == middle).sum(axis=0) >= _MOSTLY * len(samples),
        }
        for sign, flags in signs.items():
            self._sums[sign] = self._sums[sign] + flags
        usual = self._usual[label]
        usual[:] = np.fmin(usual[0], middle), np.fmax(usual[1], middle)
        self._recordings += 1
        self._steps += len(steps)

    def non_channels(self) -> dict[int, str]:
        """The columns that are no channels, each with the reason. A lone column is always the signal."""
        if len(self._lowest) == 1:
            return {}
        every, most = (
            {sign: count >= share * self._recordings for sign, count in self._sums.items()}
            for share in (1, _MOSTLY)
        )
        lowest, highest = np.array(list(self._usual.values())).transpose(1, 0, 2)  # classes × columns
        is_flag = every["whole"] & (self._highest - self._lowest <= 1)
        is_clock = (most["rising"] | most["falling"]) & ~most["constant"] & ~is_flag
        tells_the_class = (lowest == highest).all(axis=0) & (lowest != lowest[0]).any(axis=0)
        reasons = {
            "empty": ~(self._highest >= self._lowest),
            "constant": self._highest == self._lowest,
            "constant within each class": every["steady"] & tells_the_class,
            "a clock or counter": is_clock & (self._steps >= _LEAST_EVIDENCE),
            "one number for each recording": every["constant"] & every["whole"] & ~every["constant"].all(),
        }
        return {
            column: next(reason for reason, flags in reasons.items() if flags[column])
            for column in np.flatnonzero(np.any(list(reasons.values()), axis=0)).tolist()
        }


def _direction(values: NDArray[np.float64]) -> int:
    """1 if the values rise as a clock's do, -1 if they count down, and otherwise 0."""
    values = values[~np.isnan(values)]
    if len(values) < 2:
        return 0
    steps, span = np.diff(values), values[-1] - values[0]
    usual = np.median(steps)
    if usual and np.mean(abs(steps / usual - 1) < 0.1) >= _EVEN_STEPS:
        return int(np.sign(usual))
    line = np.linspace(values[0], values[-1], len(values))
    # Stamps that jitter or come in packets stay near a line, and a clock that skips is still mostly on one.
    is_straight = abs(values - line).max() <= 0.15 * span or (
        usual > 0 and abs(steps / usual - 1).mean() < 0.3
    )
    return int(steps.min() >= 0 and span > 0 and is_straight)
