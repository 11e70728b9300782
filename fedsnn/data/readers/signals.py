"""Making a signal from a table's columns: which hold times, which hold no measurement, and the rest."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedsnn.data.examples import listed
from fedsnn.data.raw_targets import as_cells
from fedsnn.data.readers.clocks import Clock, clock_columns, table_clock
from fedsnn.data.readers.columns import chosen_columns
from fedsnn.data.readers.contents import LARGEST_VALUE
from fedsnn.data.readers.headers import SECONDS, SKIPPED, names_no_measurement
from fedsnn.data.readers.reading import Reading
from fedsnn.data.readers.tables import Table, numbers_in
from fedsnn.data.resampling import Timing, in_time_order, timing_of
from fedsnn.data.signals import Signal
from fedsnn.errors import DataError

_SAME_UNIT = 0.1  # a clock without a unit gets the one under which its rate is this near to `rate_hz`
_DECORATED_NUMBER = re.compile(r"[-+(]?[.,]?\d")  # as in "3.5 g"


def table_signal(
    table: Table, reading: Reading, rate_hz: float | None = None, targets: NDArray[Any] | None = None
) -> Signal:
    """The signal in a table, with the `targets` of its rows if they are not among its columns.

    `rate_hz` is the rate of a table that has no times, or none with a unit.
    """
    if not len(table):
        raise DataError("it has no row of numbers.")
    table = _below_an_empatica_header(_transposed(table) if table.lines and reading.time_axis else table)
    named, timed = chosen_columns(table, reading.columns)
    timed = named if reading.legacy else timed
    if timed is not named and (leaks := list(filter(reading.leaves_out, named.names or ()))):
        raise DataError(
            f"its column {leaks[0]} is both the target and an input. Take it out of data.columns, or set "
            "data.horizon_ms for a forecast."
        )
    if table.rate_hz:
        return _with_targets(_channels(named, [], reading), timed, reading, targets)
    clocks = clock_columns(timed, may_be_unnamed=reading.columns is None)
    if clocks and timed.is_missing(clocks[0]).any():
        named, timed = chosen_columns(table.without_empty_rows(), reading.columns)
    clock = table_clock(timed, clocks, reading.time_unit)
    signal = _channels(named, clocks if timed is named else clock_columns(named, False), reading)
    signal = _with_targets(signal, timed, reading, targets)
    signal = signal if clock is None else _timed(signal, clock, timed, rate_hz, reading)
    return signal if signal.rate_hz else replace(signal, rate_hz=rate_hz)


def _with_targets(signal: Signal, table: Table, reading: Reading, given: NDArray[Any] | None) -> Signal:
    """The signal with its targets. One that is only to be answered need not have any."""
    if given is not None and len(given) != len(table):
        raise DataError(f"it has {len(given):,} targets for its {len(table):,} samples.")
    if given is not None or not (reading.target and table.names):
        return signal if given is None else replace(signal, targets=given)
    found = [
        [place for place, own in enumerate(table.names) if replace(reading, target=(name,)).is_target(own)]
        for name in reading.target
    ]
    if not all(found):
        return signal
    columns = [table.columns[places[0]] for places in found]
    if any(column.dtype.kind not in "biuf" for column in columns):
        return replace(signal, targets=np.column_stack([as_cells(column).astype(str) for column in columns]))
    return replace(signal, targets=np.column_stack(columns).astype(np.float64))


def _channels(table: Table, clocks: list[int], reading: Reading) -> Signal:
    names, every = table.names or (), range(len(table.columns))
    skipped = {
        *clocks,
        *(place for place, name in enumerate(names) if name == SKIPPED or reading.leaves_out(name)),
    }
    non_channels = (
        []
        if reading.columns
        else [place for place in every if place not in skipped and _is_no_channel(table, place, reading)]
    )
    channels = [place for place in every if place not in skipped and place not in non_channels]
    if not channels:
        raise DataError(f"none of its columns ({listed(names)}) is a channel.")
    left_out = sorted({*non_channels, *clocks})
    return Signal(
        _samples(table, channels),
        tuple(names[place].lower() for place in channels) if names else None,
        table.units and tuple(table.units[place] for place in channels),
        table.rate_hz,
        left_out=tuple(
            names[place] if names and names[place] else f"column {place + 1}" for place in left_out
        ),
        spare={
            names[place].lower(): table.columns[place]
            for place in left_out
            if names and table.columns[place].dtype.kind in "biuf"
        },
        remark=table.remark,
    )


def _is_no_channel(table: Table, column: int, reading: Reading) -> bool:
    """Whether a column's name says that it is no measurement, or it holds words."""
    if (
        table.names
        and names_no_measurement(table.names[column])
        and not reading.is_target(table.names[column])
    ):
        return True
    cells = table.columns[column]
    if cells.dtype.kind in "biuf":
        return False
    cells = cells[~table.is_missing(column)]
    if np.isfinite(numbers_in(cells)).sum() * 2 >= len(cells) > 0:
        return False
    return 2 * sum(bool(_DECORATED_NUMBER.match(str(cell))) for cell in cells) <= len(cells)


def _samples(table: Table, columns: list[int]) -> NDArray[np.float64]:
    with np.errstate(invalid="ignore"):
        samples = np.array([table.numbers(column) for column in columns], np.float64).T.copy()
        impossible = abs(samples) > 10 * LARGEST_VALUE  # which leaves room for nanoseconds since 1970
    if impossible.any():
        row, place = np.argwhere(impossible)[0]
        raise DataError(
            f"{table.place(row)}, column {table.title(columns[place])} holds {samples[row, place]:g}. "
            "Leave the cell empty, or cut the file there."
        )
    return samples


def _timed(signal: Signal, clock: Clock, table: Table, rate_hz: float | None, reading: Reading) -> Signal:
    """The signal with its rows in the order of their times, and with the timing that those give."""
    stamps, known = clock.times, np.flatnonzero(~np.isnan(clock.times))
    if len(known) < len(stamps):
        rows, step = np.arange(len(stamps)), np.ptp(stamps[known]) / max(int(np.ptp(known)), 1)
        stamps = np.interp(rows, known, stamps[known]) + (rows - rows.clip(known[0], known[-1])) * step
    order = in_time_order(stamps, table.place)
    timing = timing_of(stamps[order])
    if timing is None or not (clock.has_unit or rate_hz):
        return signal
    scale = 1.0 if clock.has_unit else _unit_of(timing, clock, rate_hz or 1, reading)
    if not (clock.has_unit or reading.legacy or scale in SECONDS.values()):
        remark = f"its column {clock.name} was taken to number the samples: data.time_unit overrules that."
        signal = replace(signal, remark=remark)
    start_s = (clock.start + stamps.min()) * scale
    return replace(
        signal,
        samples=signal.samples[order],
        targets=None if signal.targets is None else signal.targets[order],
        spare={name: column[order] for name, column in signal.spare.items()},
        timing=Timing(timing.times * scale, timing.gaps, timing.period * scale),
        rate_hz=1 / (timing.period * scale),
        start_s=0.0 if clock.is_dated or (reading.legacy and not clock.has_unit) else start_s,
        date_s=start_s if clock.is_dated else None,
    )


def _unit_of(timing: Timing, clock: Clock, rate_hz: float, reading: Reading) -> float:
    """The seconds in one tick of a clock that states no unit, if `rate_hz` leaves no doubt about that."""
    even = 1 / (timing.period * rate_hz)
    fitting = [
        SECONDS[unit] for unit in ("s", "ms", "us", "ns") if abs(SECONDS[unit] / even - 1) <= _SAME_UNIT
    ]
    if reading.legacy or (not fitting and timing.period == 1):  # which numbers the samples
        return even
    if not fitting:
        raise DataError(
            f"its column {clock.name} has no unit, and in none of s, ms, us and ns do its steps of "
            f"{timing.period:.4g} give {rate_hz:g} samples a second. Set data.time_unit, or name the "
            "column _ in data.columns."
        )
    return fitting[0]


def _transposed(table: Table) -> Table:
    """A text table that has a row for each channel, perhaps with its name in front."""
    has_names = table.columns[0].dtype.kind == "O"
    rows = np.array([table.numbers(column) for column in range(has_names, len(table.columns))])
    return Table(tuple(table.columns[0]) if has_names else None, list(rows.T))


def _below_an_empatica_header(table: Table) -> Table:
    """The table without the rows in which Empatica's wristbands state their start and their rate."""
    if table.names or not table.lines or len(table) < 3 or table.columns[0].dtype.kind not in "iuf":
        return table
    start, rate_hz, sample = table.columns[0][:3].tolist()
    if not (1e9 < start < 5e9 and 0 < rate_hz < 1e4 and abs(sample) < 1e6):
        return table
    return Table(None, [column[2:] for column in table.columns], lines=table.lines[2:], rate_hz=rate_hz)
