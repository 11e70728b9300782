"""The labels, targets and owners that Python objects give their recordings."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fedsnn.data.convert.with_targets import TargetedData
from fedsnn.data.examples import Recording
from fedsnn.data.raw_targets import RecordingTarget, RowTargets, as_cells
from fedsnn.data.readers.columns import as_table
from fedsnn.errors import DataError, UsageError


def given_recordings(
    origin: str, kind: str, splits: Mapping[str, Any], keys: TargetedData
) -> list[Recording]:
    """The recordings of each split, which is given as ((recordings, labels), owners).

    A handle is the sequence, the position in it, and the target.
    """
    rows = [
        row for split, (pair, owners) in splits.items() for row in _rows(origin, split, pair, owners, keys)
    ]
    task = keys.model_targets.task if keys.model_targets else keys.task
    has_targets = (
        task in ("labels", "values") or keys.per_step or not all(_is_a_class(label) for _, label in rows)
    )
    recordings = []
    for recording, label in rows:
        place, (items, number) = f"{origin}: {recording.split} recording {recording.number}", recording.handle
        target = None
        if has_targets and not keys.target_columns:
            try:
                target = _target(label, kind, items[number] if np.ndim(_plain(label)) else None, keys)
            except DataError as error:
                raise DataError(f"{place}: {error}") from error
        name = "" if has_targets or keys.target_columns else given_name(label, place, "label")
        recordings.append(recording._replace(label=name, handle=(items, number, target), target=target))
    if len({type(each.target) for each in recordings}) > 1:
        raise DataError(
            f"{origin}: some recordings have one target, and others one for each step. Set per_step."
        )
    return recordings


def given_name(value: Any, place: str, role: str) -> str:
    """A label or an owner as text, under which 1 and 1.0 are the same."""
    value = _plain(value)
    if isinstance(value, float) and math.isfinite(value) and abs(value) < 1 << 53 and value.is_integer():
        value = int(value)
    if not isinstance(value, str | int) or value == "":
        raise DataError(f"{place}: its {role} {value!r:.40} is not one whole number or word.")
    return str(value)


def _rows(origin: str, split: str, pair: Any, owners: Any, keys: TargetedData) -> list[tuple[Recording, Any]]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise UsageError(f"{origin}: {split} must be a pair (recordings, labels).")
    if (pair[1] is None) != bool(keys.target_columns):
        raise UsageError(f"{origin}: give either labels, or target with the columns that hold them.")
    # A pandas column is indexed by its row labels, which need not be the positions.
    items, labels, owners = columns = [getattr(column, "iloc", column) for column in (*pair, owners)]
    named = zip(("recordings", "labels", "owners"), columns, strict=True)
    try:
        sizes = {name: len(getattr(column, "obj", column)) for name, column in named if column is not None}
    except TypeError as error:
        raise UsageError(f"{origin}: the {split} recordings, labels and owners must be sequences.") from error
    if len(set(sizes.values())) > 1 or not sizes["recordings"]:
        counts = ", ".join(f"{size:,} {name}" for name, size in sizes.items())
        raise UsageError(f"{origin}: {split} has {counts}. Give the same number of each, above 0.")
    rows = []
    for number in range(sizes["recordings"]):
        place = f"{origin}: {split} recording {number}"
        owner = None if owners is None else given_name(owners[number], place, "owner")
        recording = Recording(split, "", (items, number), origin, owner, number)
        rows.append((recording, "none" if labels is None else labels[number]))
    return rows


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist") and not np.ndim(value):
        value = value.tolist()
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _is_a_class(label: Any) -> bool:
    """Whether a label is one word or whole number, or something that is no target at all."""
    label = _plain(label)
    if isinstance(label, float):
        return label.is_integer() or not math.isfinite(label)
    return isinstance(label, str) or not hasattr(label, "__len__")


def _target(label: Any, kind: str, item: Any, keys: TargetedData) -> RecordingTarget | RowTargets:
    """A recording's target. A list about as long as the recording holds one for each step."""
    if isinstance(label, set | frozenset):
        return RecordingTarget(np.array([[";".join(sorted(map(str, label)))]]))
    try:
        cells = as_cells(_plain(label))
    except ValueError as error:
        raise DataError("its targets differ in length.") from error
    if cells.ndim > 2 or cells.dtype.kind not in "biufU":
        raise DataError(
            f"its target must be numbers or words, shaped at most steps × outputs, not {cells.shape}."
        )
    if (
        keys.task == "labels"
        and cells.ndim == 1
        and (cells.dtype.kind == "U" or not len(cells))
        and not keys.per_step
    ):
        return RecordingTarget(np.array([[";".join(cells.tolist())]]))
    if cells.ndim == 2 or (cells.ndim and _is_for_each_step(len(cells), kind, item, keys)):
        return RowTargets(cells.reshape(len(cells), -1))
    return RecordingTarget(cells.reshape(1, -1))


def _is_for_each_step(count: int, kind: str, item: Any, keys: TargetedData) -> bool:
    if keys.wants_each_step or keys.horizon_ms:
        return True
    if kind == "signal":
        length = len(as_table(item, keys.time_axis))
        return count == length or (keys.wants_each_step is None and 2 * count > length)
    if kind == "events":
        steps = keys.duration_ms / keys.dt_ms if keys.dt_ms and keys.duration_ms else math.inf
    else:
        steps = np.shape(item)[keys.time_axis or 0] if np.ndim(item) > 1 else math.inf
    return keys.wants_each_step is None and 2 * count > steps
