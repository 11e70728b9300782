"""A sampled signal as it was saved, and the same at an even rate, with its short gaps filled."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedsnn.data.digests import digest_of
from fedsnn.data.examples import Segment, listed
from fedsnn.data.resampling import Block, Samples, Timing, evenly
from fedsnn.errors import DataError


class Sampling(NamedTuple):
    """What an encoding asks of every signal."""

    rate_hz: float
    max_gap_ms: float | None = None
    legacy: bool = False  # whether nearly even samples count as even, as for stores of format 2


@dataclass(frozen=True, eq=False)
class EvenSignal:
    """Evenly spaced samples, in one block for each span between long gaps. An unfilled cell is NaN."""

    blocks: Sequence[Block]
    rate_hz: float = 1.0  # the exact rate, which may differ slightly from the encoding's
    counts: Mapping[str, int] = field(default_factory=dict)  # what was mended, by message
    remark: str | None = None

    @property
    def samples(self) -> list[Samples]:
        """The samples of each block."""
        return [block.samples for block in self.blocks]

    def stretches(self) -> list[Block]:
        """The runs of samples in which every channel has a value."""
        return [stretch for block in self.blocks for stretch in _whole_rows(block)]

    def digest(self) -> int:
        """A digest of the samples, which the order of the channels does not change."""
        return digest_of(*(np.sort(block.astype("<f4"), axis=1) for block in self.samples))


@dataclass(frozen=True, eq=False)
class Signal:
    """The samples of a file or an array, or of the `segment` of them that a label names."""

    kind: ClassVar[str] = "signal"

    samples: Samples  # NaN stands for a missing cell
    channels: tuple[str, ...] | None = None
    units: tuple[str, ...] | None = None
    rate_hz: float | None = None  # its own, where its times or its format give one
    timing: Timing | None = None  # where it has a column of times
    start_s: float = 0.0  # on the clock that its labels use
    date_s: float | None = None  # where its times are dates or times of day: the first
    left_out: tuple[str, ...] = ()  # columns whose names or words show that they hold no measurement
    spare: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # those of them that a model may ask for
    remark: str | None = None
    targets: NDArray[Any] | None = None  # a row for each sample
    segment: Segment | None = None
    part: tuple[float, float, float] | None = None  # see `part_of`
    _sampled: dict[Any, Any] = field(default_factory=dict)  # which all segments of one file share

    def within(self, segment: Segment) -> "Signal":
        """The part that a label names."""
        return replace(self, segment=segment)

    def part_of(self, start: float, stop: float, margin_s: float) -> "Signal":
        """The part between two shares of its length, without its last `margin_s` seconds."""
        return replace(self, part=(start, stop, margin_s))

    def own_rows(self) -> NDArray[np.bool_]:
        """Which of the rows lie in its `part`."""
        start, stop, _ = self.part or (0, 1, 0)
        times = np.arange(len(self.samples)) if self.timing is None else self.timing.times
        return (times >= start * times[-1]) & (times <= stop * times[-1])

    def origin_of(self, segments: Sequence[Segment]) -> float:
        """The time at which the signal begins on the clock of its labels, which must all lie in it."""
        period = 1 / (self.rate_hz or 1)
        seconds = len(self.samples) * period if self.timing is None else self.timing.times[-1] + period
        origins = self._origins(segments[0], seconds)
        # The span of a last beat may lie past the end.
        for segment in segments[:1] if segments[0].is_centred else segments:
            start, stop = segment.start_us / 1e6, segment.stop_us / 1e6
            origins = [origin for origin in origins if stop > origin and start < origin + seconds]
            if not origins:
                raise DataError(f"its label at {start:g} s does not fit its {seconds:g} s.")
        return origins[0]

    def digest(self) -> int:
        """A digest of all its samples."""
        return EvenSignal([Block(0, self.samples)]).digest()

    def places_of(self, channels: Sequence[str]) -> tuple[int, ...]:
        """Where these channels are among its own, and then among its `spare` columns."""
        own = [*(self.channels or ()), *self.spare]
        if list(map(_bare, channels)) == list(map(_bare, own[: len(channels)])) and _agree(channels, own):
            return tuple(range(len(channels)))
        places = [[place for place, other in enumerate(own) if _agree([name], [other])] for name in channels]
        if any(len(found) != 1 for found in places):
            raise DataError(
                f"its channels are {listed(self.channels or ())}, and should be {listed(channels)}. "
                "data.columns chooses some that all recordings have."
            )
        return tuple(found[0] for found in places)

    def even(self, sampling: Sampling, places: tuple[int, ...], reports: bool = True) -> EvenSignal:
        """The columns at these places, at an even rate. A file's first segment `reports` what was mended."""
        key = sampling, places, reports
        if is_first := key not in self._sampled:
            self._sampled[key] = evenly(self._columns(places), self.timing, self.rate_hz, *sampling)
        blocks, rate_hz, counts = self._sampled[key]
        length = blocks[-1].first + len(blocks[-1].samples)
        if self.segment:
            blocks = self._labelled(blocks, length, rate_hz)
        elif self.part:
            start, stop, margin_s = self.part
            blocks = _between(
                blocks, round(start * length), round(stop * length) - math.ceil(margin_s * rate_hz - 1e-6)
            )
        return EvenSignal(blocks, rate_hz, counts, self.remark) if is_first else EvenSignal(blocks, rate_hz)

    def _columns(self, places: tuple[int, ...]) -> Samples:
        if places == tuple(range(self.samples.shape[1])):
            return self.samples
        columns = [*self.samples.T, *self.spare.values()]
        return np.column_stack([columns[place] for place in places]).astype(np.float64, copy=False)

    def _labelled(self, blocks: list[Block], length: int, rate_hz: float) -> list[Block]:
        assert self.segment
        start_s, stop_s = self.segment.start_us / 1e6, self.segment.stop_us / 1e6
        for origin in self._origins(self.segment, length / rate_hz):
            first, stop = round((start_s - origin) * rate_hz), round((stop_s - origin) * rate_hz)
            fits = first >= 0 and stop <= length + max(rate_hz, 1)
            if (fits or self.segment.is_centred) and max(first, 0) < min(stop, length):
                parts = _between(blocks, first, stop)
                if first < 0:  # so that the annotation stays in the middle
                    parts[0] = Block(first, np.pad(parts[0].samples, ((-first, 0), (0, 0)), mode="edge"))
                return parts
        raise DataError(
            f"its label from {start_s:g} to {stop_s:g} s does not fit its {length / rate_hz:g} s, "
            f"which begin at {self.start_s:g} s."
        )

    def _origins(self, segment: Segment, seconds: float) -> list[float]:
        """The times at which it could begin on its labels' clock. No label fits two of them."""
        if segment.is_dated:
            return [self.start_s if self.date_s is None else self.date_s]
        others = [other for other in (self.date_s, 0.0) if other is not None]
        return [self.start_s, *(other for other in others if abs(other - self.start_s) > seconds + 1)]


def _between(blocks: list[Block], first: int, stop: int) -> list[Block]:
    parts = (Block(max(first, at), samples[max(first - at, 0) : max(stop - at, 0)]) for at, samples in blocks)
    return [part for part in parts if len(part.samples)]


def _whole_rows(block: Block) -> Iterator[Block]:
    if not np.isnan(block.samples.sum()):
        yield block
        return
    edges = np.flatnonzero(np.diff(~np.isnan(block.samples).any(axis=1), prepend=False, append=False))
    yield from (
        Block(block.first + first, block.samples[first:stop]) for first, stop in edges.reshape(-1, 2).tolist()
    )


def _bare(name: str) -> str:
    return re.sub(r" \(.*\)$", "", name)


def _agree(ours: Sequence[str], theirs: Sequence[str]) -> bool:
    """Whether these are the same channels, even if only one side names a unit, as in `ax (g)`."""
    return all(
        one in (other, _bare(other)) or other == _bare(one) for one, other in zip(ours, theirs, strict=False)
    )
