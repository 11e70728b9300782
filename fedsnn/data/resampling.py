"""From the times at which samples were stamped to samples at an even rate."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedsnn.data.readers.raw import refuse_large
from fedsnn.errors import DataError

Samples = NDArray[np.float64]  # samples × channels
Times = NDArray[np.float64]

GAP_SAMPLES = 10  # the longest gap that is filled, by default
FILLED_CELLS = "Missing cells that were filled from the past"
FILLED_SAMPLES = "Samples in short gaps that were filled from the past"
LONG_GAPS = "Gaps longer than data.max_gap_ms, each of which ends a stretch"
LATE_START = "Samples left out at the start, before every channel had a value"
RESAMPLED = "Files that were resampled by their own times"

_GAP = 1.8  # times the usual step. One lost sample makes 2.
_NEIGHBOURS = 5  # steps on each side, which say what is usual there
_BURST = 0.2  # of the usual step: stamps this close came in one packet
_BURST_SPAN = 64  # samples, over which the steps of packets average out
_DISORDER = 4  # usual steps by which a stamp may lie before the one above it
_ON_THE_GRID = 0.26  # of a step. Stamps this near are the grid's own, rounded.
_SAME_RATE, _SAME_RATE_IN_FORMAT_2 = 2e-4, 0.02
_MOST_RESAMPLING = 100  # a larger factor comes from a wrong unit


@dataclass(frozen=True, eq=False)
class Timing:
    """When the samples were taken: rising times from 0, and which steps between them are gaps."""

    times: Times
    gaps: NDArray[np.bool_]
    period: float  # the mean of the other steps


class Block(NamedTuple):
    """Even samples without a long gap in time."""

    first: int  # the number of its first sample, counted from the start of the recording
    samples: Samples


def in_time_order(stamps: Times, place: Callable[[int], str]) -> NDArray[np.intp] | slice:
    """The order of rows whose stamps run backwards, or overtake each other a little."""
    steps = np.diff(stamps)
    if not (steps < 0).any():
        return slice(None)
    if not (steps > 0).any():
        return slice(None, None, -1)
    row = int(np.argmin(steps)) + 1
    if -steps[row - 1] > _DISORDER * np.median(steps[steps > 0]):
        raise DataError(
            f"{place(row)} has a time that lies {-steps[row - 1]:g} before the one above. Cut the file "
            "there, or leave the times out by naming their column _ in data.columns."
        )
    return np.argsort(stamps, kind="stable")


def timing_of(stamps: Times) -> Timing | None:
    """The timing that sorted stamps show, with packets spread out. None if they tick once or never."""
    steps = np.diff(stamps)
    if np.count_nonzero(steps) < min(len(steps), 2) or not len(steps):
        return None
    if steps.max() >= _GAP * steps.min():
        stamps = _spread(stamps, steps > 0)
        span = min(_BURST_SPAN, max(len(steps) // 2, 1))
        usual = np.median(stamps[span:] - stamps[:-span]) / span
        if np.median(np.diff(stamps)) < _BURST * usual or np.mean(np.diff(stamps) < _BURST * usual) > 0.4:
            stamps = _spread(stamps, np.diff(stamps) > _BURST * usual)
        steps = np.diff(stamps)
    gaps = _gaps(steps)
    return Timing(stamps - stamps[0], gaps, float(steps[~gaps].mean()))


def evenly(
    samples: Samples,
    timing: Timing | None,
    own_hz: float | None,
    rate_hz: float,
    max_gap_ms: float | None,
    legacy: bool,
) -> tuple[list[Block], float, Counter[str]]:
    """The samples at a rate, the exact rate that they then have, and counts of what was mended.

    Between neighbours the signal is a straight line. In a gap it keeps its last value.
    """
    own_hz, counts = own_hz or rate_hz, Counter[str]()
    if not 1 / _MOST_RESAMPLING < own_hz / rate_hz < _MOST_RESAMPLING:
        raise DataError(
            f"it has {own_hz:.4g} samples a second, which is too far from {rate_hz:g}. Check data.time_unit."
        )
    if abs(own_hz / rate_hz - 1) <= (_SAME_RATE_IN_FORMAT_2 if legacy else _SAME_RATE):
        rate_hz = own_hz
    if timing is None and rate_hz == own_hz and not np.isnan(samples.sum()):
        return [Block(0, samples)], rate_hz, counts
    step, rows = rate_hz / own_hz, np.arange(len(samples))  # all lengths below are in samples of the result
    if timing is None or (legacy and step == 1 and not timing.gaps.any()):
        places, gaps = rows * step, np.zeros(len(samples) - 1, bool)
    else:
        places, gaps = timing.times * rate_hz, timing.gaps
    whole = np.rint(places)
    is_on_the_grid = abs(places - whole).max() <= _ON_THE_GRID and (whole[1:] > whole[:-1]).all()
    places = whole if is_on_the_grid else places
    longest = 1e-3 + (GAP_SAMPLES * max(step, 1) if max_gap_ms is None else max_gap_ms * rate_hz / 1000)
    step = round(step) if is_on_the_grid and abs(step - round(step)) < 0.1 and step > 0.5 else step
    if np.isnan(samples.sum()):
        samples = _filled(samples, np.append(places, places[-1] + step), longest, counts)
    if is_on_the_grid and step == 1 and places[-1] == rows[-1]:
        return [Block(0, samples)], rate_hz, counts
    counts[RESAMPLED] = int(not (is_on_the_grid and step == 1))
    ends = np.flatnonzero(gaps & (np.diff(places) - step > longest)) + 1
    counts[LONG_GAPS] += len(ends)
    parts = zip(*(np.split(array, ends) for array in (samples, places, np.append(gaps, False))), strict=True)
    return [_resampled(rows, at, is_gap, step, counts) for rows, at, is_gap in parts], rate_hz, counts


def _spread(stamps: Times, is_new: NDArray[np.bool_]) -> Times:
    """The stamps with each packet's samples spread up to the next packet, unless one was lost between."""
    firsts = np.flatnonzero(np.append(True, is_new))
    if len(firsts) in (1, len(stamps)):
        return stamps
    sizes = np.diff(firsts, append=len(stamps))
    periods = np.diff(stamps[firsts]) / sizes[:-1]
    usual, starts = float(np.median(periods[len(periods) > 1 :])), stamps[firsts]
    if sizes[0] < np.median(sizes[1:-1] if len(sizes) > 2 else sizes[0]):  # it began within a coarse tick
        starts[0], periods[0] = starts[1] - sizes[0] * usual, usual
    periods = np.append(np.where(periods > _GAP * usual, usual, periods), usual)
    return starts.repeat(sizes) + (np.arange(len(stamps)) - firsts.repeat(sizes)) * periods.repeat(sizes)


def _gaps(steps: Times) -> NDArray[np.bool_]:
    """A gap is a step far longer than is usual both before and after it. A change of rate is none."""
    gaps = steps > _GAP * steps.min()
    if gaps.any():
        usual = float(np.median(steps))
        padded = np.pad(steps, _NEIGHBOURS, constant_values=usual)
        around = np.lib.stride_tricks.sliding_window_view(padded, 2 * _NEIGHBOURS + 1)[gaps]
        sides = np.median(around[:, :_NEIGHBOURS], axis=1), np.median(around[:, -_NEIGHBOURS:], axis=1)
        gaps[gaps] = steps[gaps] > _GAP * np.maximum(np.maximum(*sides), usual)
    return gaps


def _filled(samples: Samples, places: Times, longest: float, counts: Counter[str]) -> Samples:
    """The samples with each short run of missing cells filled by the cell before it."""
    is_known, rows = ~np.isnan(samples), np.arange(len(samples))[:, None]
    before = np.maximum.accumulate(np.where(is_known, rows, -1))
    after = np.minimum.accumulate(np.where(is_known, rows, len(samples))[::-1])[::-1]
    is_short = ~is_known & (before >= 0) & (places[after] - places[before + 1] <= longest)
    filled = np.where(is_short, np.take_along_axis(samples, before.clip(0), axis=0), samples)
    counts[FILLED_CELLS] += int(is_short.sum())
    counts[LATE_START] += int((before < 0).any(axis=1).sum())
    counts[LONG_GAPS] += int((np.diff(np.isnan(filled).any(axis=1).astype(np.int8)) == 1).sum())
    return filled


def _resampled(
    samples: Samples, places: Times, gaps: NDArray[np.bool_], step: float, counts: Counter[str]
) -> Block:
    first = round(places[0])
    stop = max(round(places[-1] + step), first + 1)
    refuse_large((stop - first) * samples[0].nbytes)
    grid = np.arange(first, stop)
    before = (np.searchsorted(places, grid, "right") - 1).clip(0)
    after = (before + 1).clip(max=len(places) - 1)
    passed = (grid - places[before]).clip(0)
    counts[FILLED_SAMPLES] += int((gaps[before] & (after > before) & (passed > step / 2)).sum())
    moves = ~gaps[before] & (after > before) & (passed > 0)
    even, (before, after) = samples[before], (before[moves], after[moves])
    shares = passed[moves] / (places[after] - places[before])
    even[moves] += shares[:, None] * np.nan_to_num(samples[after] - samples[before])
    return Block(first, even)
