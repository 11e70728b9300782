"""From listed recordings to their examples, each with its class or its targets."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedsnn.data.convert.recordings import visited
from fedsnn.data.encoders.encoding import Encoding
from fedsnn.data.encoders.signals import SignalCoding
from fedsnn.data.examples import Coded, Example, Recording, listed
from fedsnn.data.raw_targets import (
    RecordingTarget,
    RowTargets,
    SegmentTargets,
    Times,
    coded_targets,
    covering_spans,
    nearest_rows,
)
from fedsnn.data.readers.contents import Content, Events, Raster
from fedsnn.data.signals import Signal
from fedsnn.errors import DataError

NO_TARGET = "Examples left out, as they have no target"
_NEARLY = 0.9  # of the time between two samples, which leaves room for jitter


class _Encoded(NamedTuple):
    """One recording's examples and their targets."""

    content: Any  # as the encoder took it
    examples: list[Coded]
    targets: Sequence[NDArray[np.float64] | None]  # for each example: (steps, or 1) × width
    continues: Sequence[bool]


def encoded(
    recordings: Sequence[Recording],
    load: Callable[[Any], Content],
    encoding: Encoding,
    from_elsewhere: bool,
    skips_unknown: bool = False,
) -> Iterator[Example]:
    """The examples of these recordings. The first of each carries what there is to report about it."""
    encode = functools.partial(_encoded, load, encoding, from_elsewhere, skips_unknown)
    counts: Counter[str] = Counter()  # since the last example, as a recording may give none
    coding = encoding.targets
    for place, recording, (content, examples, *each) in visited(recordings, encode, "Converting", whole=True):
        digest, remark = content.digest(), getattr(content, "remark", None)
        if not (coding and coding.per_step) or isinstance(encoding.encoder, SignalCoding):
            counts.update(encoding.fitted_encoder.counts(content))
        group = recording.group or (digest if len(examples) > 1 else None)
        for (cells, values), target, continues in zip(examples, *each, strict=True):
            label = recording.label
            if coding and not coding.per_step and np.isnan(target).all():
                counts[NO_TARGET] += 1
                continue
            if coding and coding.is_one_class:
                label, target = coding.names[int(target[0, 0])], None
            yield Example(
                recording.split,
                label,
                cells,
                recording.owner,
                values,
                digest,
                remark=remark and f"{place}: {remark}",
                group=group,
                counts=counts,
                target=target,
                continues=continues,
            )
            remark, counts = None, Counter()


def target_of(
    recording: Recording, content: Content | None, columns: Sequence[str] | None
) -> RecordingTarget | RowTargets | SegmentTargets:
    """A recording's targets: those that were listed with it, or else the `columns` of its own table."""
    if isinstance(content, Signal) and content.targets is not None:
        return RowTargets(content.targets)
    if recording.target is None:
        raise DataError(f"it has no column {listed(columns or ())}, which data.target names.")
    return recording.target


def _encoded(
    load: Callable[[Any], Content],
    encoding: Encoding,
    from_elsewhere: bool,
    skips_unknown: bool,
    recording: Recording,
) -> _Encoded:
    read, coding, encoder = load(recording.handle), encoding.targets, encoding.fitted_encoder
    content = encoding.prepared(read)
    if from_elsewhere:
        encoder.check_fits(content)
    target = None if coding is None else target_of(recording, read, encoding.reading.target)
    if coding is None or target is None or isinstance(target, RecordingTarget):
        examples = list(encoding.encode(content))
        whole = coded_targets(target.cells, coding, skips_unknown) if coding and target else None
        return _Encoded(content, examples, [whole] * len(examples), [False] * len(examples))
    examples, times, continues = timed_pieces(content, encoding, target)
    if not coding.per_step:  # the target at the end of each example
        times = np.nanmax(times, axis=1, keepdims=True)
    rows = _rows_at(times.ravel(), coding.horizon_ms or 0, target, read, encoding.grid.dt_ms)
    table = np.vstack([coded_targets(target.cells, coding, skips_unknown), np.full(coding.width, np.nan)])
    return _Encoded(content, examples, list(table[rows].reshape(*times.shape, coding.width)), continues)


def timed_pieces(
    content: Any, encoding: Encoding, target: RowTargets | SegmentTargets | None = None
) -> tuple[list[Coded], Times, list[bool]]:
    """A prepared recording's examples, each step's time, and whether each goes on from the one before.

    The time is that of a signal's last sample, and otherwise the step's middle. A step past the end has NaN.
    """
    if isinstance(encoder := encoding.fitted_encoder, SignalCoding):
        return list(encoding.encode(content)), *encoder.step_times(content)
    examples, times = _in_pieces(content, target, encoding)
    return examples, times, [piece > 0 for piece in range(len(examples))]


def _in_pieces(
    content: Content, target: RowTargets | SegmentTargets | None, encoding: Encoding
) -> tuple[list[Coded], Times]:
    """Events or spikes as examples that follow each other, and the middle of each of their steps."""
    encoder, grid = encoding.fitted_encoder, encoding.grid
    if not isinstance(content, Events | Raster) or getattr(encoder, "start", "zero") != "zero":
        raise DataError(
            "targets at each step need a signal, an array of spikes, or events with data.start=zero."
        )
    steps = (
        len(content.array)
        if isinstance(content, Raster)
        else math.ceil(encoder.length(content) * grid.steps - 1e-9)
    )
    if isinstance(target, RowTargets):
        if len(target.cells) < steps or (isinstance(content, Raster) and len(target.cells) > steps):
            raise DataError(f"it has {len(target.cells):,} targets for its {steps:,} steps.")
        steps = len(target.cells)
    content = content.in_time_order() if isinstance(content, Events) else content
    pieces = range(max(-(-steps // grid.steps), 1))
    examples = [coded for piece in pieces for coded in encoding.encode(encoder.window(content, piece))]
    times = (np.arange(len(pieces) * grid.steps) + 0.5) * grid.dt_ms / 1000
    times[max(steps, 1) :] = np.nan
    return examples, times.reshape(len(pieces), grid.steps)


def _rows_at(
    times: Times, horizon_ms: float, target: RowTargets | SegmentTargets, content: Content, dt_ms: float
) -> NDArray[np.intp]:
    """The row of the targets that holds a horizon after each time, or −1. Times are in seconds."""
    times = times + horizon_ms / 1000
    if isinstance(target, SegmentTargets):
        origin = content.origin_of(target.segments) if isinstance(content, Signal) else 0
        return covering_spans(target.segments, times + origin)
    rows = np.arange(len(target.cells), dtype=np.float64)
    if isinstance(content, Signal):
        period = 1 / (content.rate_hz or 1)
        row_times, reach = rows * period if content.timing is None else content.timing.times, _NEARLY * period
    else:
        period = dt_ms / 1000
        row_times, reach = (rows + 0.5) * period, period / 2
    if 0 < horizon_ms / 1000 < _NEARLY * period:
        raise DataError(
            f"its targets are {1000 * period:.7g} ms apart, so data.horizon_ms={horizon_ms:g} does not reach "
            "the next one. Set it to that or more."
        )
    return nearest_rows(row_times, times, reach)
