"""A recording's targets as its source gives them, and the target that holds at any time."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedsnn.data.examples import Segment, listed
from fedsnn.data.names import matching
from fedsnn.data.targets import TargetCoding
from fedsnn.errors import DataError

TargetCells = NDArray[Any]  # rows × columns of numbers or of text
Times = NDArray[np.float64]

NO_CLASS = ""
_LARGEST_TARGET = 1e18


class RecordingTarget(NamedTuple):
    """One target for a whole recording."""

    cells: TargetCells  # one row


class RowTargets(NamedTuple):
    """A target for each sample or step of a recording."""

    cells: TargetCells


class SegmentTargets(NamedTuple):
    """The labelled parts of a recording. Between them it has no target."""

    segments: Sequence[Segment]

    @property
    def cells(self) -> TargetCells:
        """The target of each."""
        return np.array([segment.cells or (segment.label,) for segment in self.segments], str)


def as_cells(targets: Any) -> TargetCells:
    """Targets as an array of numbers or of text. Among Python objects, None becomes NaN and True 1."""
    cells = np.asarray(targets)
    if cells.dtype.kind != "O":
        return cells.astype(str) if cells.dtype.kind == "S" else cells
    return np.array(list(map(_cell_text, cells.flat)), str).reshape(cells.shape)


def _cell_text(cell: Any) -> str:
    if isinstance(cell, bool | np.bool_):
        return str(int(cell))
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
    return "nan" if cell is None or text == "<NA>" else text  # as pandas writes a missing value


def numbers_of(cells: TargetCells) -> NDArray[np.float64] | None:
    """The cells as numbers, with NaN for an empty one, or None if any holds words."""
    try:
        return (
            np.where(cells == "", "nan", cells).astype(float)
            if cells.dtype.kind == "U"
            else cells.astype(float)
        )
    except ValueError:
        return None


def class_names(values: NDArray[Any]) -> list[str]:
    """The class that each value stands for. NaN and −1 stand for `NO_CLASS`."""
    texts = (
        re.sub(r"^(-?\d+)\.0+$", r"\1", str(int(each) if isinstance(each, bool) else each))
        for each in values.tolist()
    )
    return [NO_CLASS if text in ("nan", "-1") else text for text in texts]


def label_names(cell: str) -> list[str]:
    """The classes in a cell that lists several, as in `rain;wind`."""
    return [name for name in map(str.strip, re.split("[;|]", cell)) if name]


def coded_targets(cells: TargetCells, coding: TargetCoding, skips_unknown: bool) -> NDArray[np.float64]:
    """The cells as targets in their own units, shaped rows × `coding.width`, with NaN for no target.

    A class that the coding lacks is refused, or with `skips_unknown` ignored.
    """
    if coding.task == "values" or cells.shape[1] > 1:
        return _numbers(cells, coding)
    values, places = np.unique(cells, return_inverse=True)
    table = np.full((len(values), coding.width), np.nan)
    for row, value, word in zip(table, values.tolist(), class_names(values), strict=True):
        if word == NO_CLASS and (coding.task == "classes" or value != ""):  # an empty list of labels counts
            continue
        names = label_names(word) if coding.task == "labels" else [word]
        found = [_output_named(name, coding) for name in names]
        if None in found and not skips_unknown:
            raise DataError(
                f"it has the class {names[found.index(None)]}, and the outputs are {listed(coding.names)}."
            )
        outputs = [coding.names.index(name) for name in found if name is not None]
        if coding.task == "labels":
            row[:] = np.isin(np.arange(coding.width), outputs)
        elif outputs:
            row[0] = outputs[0]
    return table[places.ravel()]


def _output_named(name: str, coding: TargetCoding) -> str | None:
    if coding.pooled:  # heartbeats, among which a and A are different classes
        return name if name in coding.names else None
    return matching(name, coding.names)


def _numbers(cells: TargetCells, coding: TargetCoding) -> NDArray[np.float64]:
    numbers = numbers_of(cells)
    if numbers is None or numbers.shape[1] != len(coding.names) or (abs(numbers) > _LARGEST_TARGET).any():
        raise DataError(f"its target must be a finite number for each of {listed(coding.names)}.")
    if coding.task == "values":
        return numbers
    numbers[numbers == -1] = np.nan
    if coding.task == "labels":
        return numbers
    if (is_several := (numbers == 1).sum(axis=1) > 1).any():
        raise DataError(f"its target {np.argmax(is_several)} has several classes: set data.task=labels.")
    return np.where((numbers == 1).any(axis=1), (numbers == 1).argmax(axis=1), np.nan)[:, None]


def nearest_rows(row_times: Times, times: Times, reach: float) -> NDArray[np.intp]:
    """For each time the nearest row, or −1 if none is within `reach`."""
    after = np.searchsorted(row_times, times).clip(max=len(row_times) - 1)
    before = (after - 1).clip(0)
    rows = np.where(abs(row_times[after] - times) < abs(times - row_times[before]), after, before)
    return np.where(abs(row_times[rows] - times) <= reach, rows, -1)


def covering_spans(segments: Sequence[Segment], times: Times) -> NDArray[np.intp]:
    """For each time the segment that covers it, or −1. Of several, it is the one that began last."""
    rows, microseconds = np.full(len(times), -1), times * 1e6 + 1
    order = np.argsort(microseconds)
    bounds = np.searchsorted(microseconds[order], [(each.start_us, each.stop_us) for each in segments])
    for row in np.argsort([each.start_us for each in segments], kind="stable"):
        rows[order[slice(*bounds[row])]] = row
    return rows
