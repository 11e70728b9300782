"""Turning sampled signals, such as motion, EMG or ECG, into spikes or values."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray

from fedsnn.data.encoders.base import Encoder, with_values
from fedsnn.data.examples import CUT, Coded, Grid
from fedsnn.data.readers.reading import Reading
from fedsnn.data.resampling import Block, Samples
from fedsnn.data.signals import EvenSignal, Sampling, Signal
from fedsnn.errors import DataError, UsageError
from fedsnn.settings import Count, NonNegative, Positive, Range

SignalEncoding = Literal["level", "delta", "population", "direct", "slopes"]
Population = Annotated[int, Range(at_least=2, at_most=256)]
SampleRate = Annotated[float, Range(at_least=1e-6, at_most=1e9)]

SHORT_STRETCHES = "Stretches between gaps that are too short for an example"
NO_STRETCH = "Labels that lie wholly in a gap"
POPULATION = 8
# In standard deviations: the level or change at which an input fires at every step, the change that
# send-on-delta reports, and the level that the outermost inputs of a population prefer.
THRESHOLDS = {"level": 3.0, "delta": 0.25, "population": 2.5}


@dataclass
class EncoderState:
    """What the coding of a signal carries from one step to the next."""

    sample: Any = None  # the last one
    total: Any = 0.0  # each input's summed drive, or under send-on-delta the level that was sent


@dataclass(frozen=True, kw_only=True)
class SignalCoding(Encoder):
    """Codes signals. Each channel is standardised, and has a few inputs of its own."""

    kind = "signal"
    adjustable = ("duration_ms", "window_ms", "stride_ms", "max_gap_ms")

    rate_hz: SampleRate
    dt_ms: Positive
    duration_ms: Positive
    window_ms: Positive | None = None
    stride_ms: Positive | None = None
    encoding: SignalEncoding = "level"
    threshold: Positive | None = None
    population: Population | None = None
    channels: tuple[str, ...] | None = None  # their names, where the files give any
    mean: tuple[float, ...]
    spread: tuple[Positive, ...]
    change_spread: tuple[Positive, ...]  # of the change from one sample to the next
    skipped: tuple[Count, ...] = ()  # the columns that are no channels, where the files give no names
    max_gap_ms: NonNegative | None = None
    continuous: bool = False  # whether a stretch is encoded whole, and then cut into examples that follow on

    @cached_property
    def grid(self) -> Grid:
        if self._samples_in(self.dt_ms) < 1 - 1e-3:
            raise UsageError(
                f"data.dt_ms={self.dt_ms:g} is shorter than one sample: set it to {1000 / self.rate_hz:g} "
                "or more."
            )
        each = {"level": 4, "delta": 2, "population": self.population or POPULATION, "direct": 1, "slopes": 3}
        steps = int(np.ceil((self.window_ms or self.duration_ms) / self.dt_ms - 1e-3))
        return Grid(steps, (len(self.mean), each[self.encoding]), self.dt_ms, self.encoding not in THRESHOLDS)

    def prepared(self, content: Signal, reading: Reading) -> EvenSignal:
        """The signal's channels, at the encoding's rate."""
        width = content.samples.shape[1]
        if self.channels and content.channels:
            places = content.places_of(self.channels)
        else:
            places = tuple(place for place in range(width) if place not in self.skipped)
            if width != len(self.mean) + len(self.skipped):
                raise DataError(
                    f"it has {width:,} columns, and should have {len(self.mean) + len(self.skipped):,}. "
                    "data.time_axis says which of its axes is time."
                )
        signal = content.even(Sampling(self.rate_hz, self.max_gap_ms, reading.legacy), places)
        if not (content.segment or content.part or signal.stretches()):
            raise DataError("none of its rows has a value in every channel: choose others with data.columns.")
        return signal

    def encode(self, content: EvenSignal) -> Iterator[Coded]:
        """An example for each stretch, or for each whole window in one. A short example ends in silence."""
        for _, samples in self._usable(content.stretches()):
            if self.continuous:
                yield from self._cut(samples)
                continue
            for start in self._starts(samples):
                yield self._window(samples[start : start + self._length], self.grid.steps)

    def step_times(self, content: EvenSignal) -> tuple[NDArray[np.float64], list[bool]]:
        """When each step of each example ends, and whether each example goes on from the one before.

        A step ends with its last sample, in seconds from the recording's first. A silent one has NaN.
        """
        times, continues, steps = [np.zeros((0, self.grid.steps))], [], self.grid.steps
        for first, samples in self._usable(content.stretches()):
            if self.continuous:
                lasts = self._last_samples(len(samples), self._pieces_in(samples) * steps).reshape(-1, steps)
            else:
                starts = np.array(self._starts(samples))[:, None]
                lasts = starts + self._last_samples(min(self._length, len(samples)), steps)
            times.append((first + lasts) / content.rate_hz)
            continues += [self.continuous and piece > 0 for piece in range(len(lasts))]
        return np.concatenate(times), continues

    def counts(self, content: EvenSignal) -> Mapping[str, int]:
        stretches = content.stretches()
        usable = self._usable(stretches)
        is_cut = not self.window_ms and any(len(samples) > self._length for _, samples in usable)
        own = {CUT: is_cut, SHORT_STRETCHES: len(stretches) - len(usable), NO_STRETCH: not stretches}
        return {what: int(count) for what, count in {**content.counts, **own}.items() if count}

    def windowed(self, content: EvenSignal) -> tuple[Iterator[EvenSignal], bool]:
        stretches, length = content.stretches(), self._length
        usable = [samples for _, samples in self._usable(stretches)]
        if self.continuous:
            return iter([content]), False
        if self.window_ms:
            windows, ends = [content], [self._starts(samples)[-1] + length for samples in usable]
        else:
            ends = [max(int(len(samples) / length + 0.5), 1) * length for samples in usable]
            windows = [
                EvenSignal([Block(start, samples[start : start + length])])
                for samples, end in zip(usable, ends, strict=True)
                for start in range(0, end, length)
            ]
        has_rest = any(end < len(samples) for samples, end in zip(usable, ends, strict=True))
        return iter(windows), has_rest or len(usable) < len(stretches)

    @cached_property
    def _length(self) -> int:
        """The length of an example, in samples."""
        return max(round(self._samples_in(self.window_ms or self.duration_ms)), 1)

    def _usable(self, stretches: list[Block]) -> list[Block]:
        """The stretches that hold a window, or without windows half an example. The longest always counts."""
        longest = max((len(samples) for _, samples in stretches), default=0)
        least = 0 if self.continuous else min(self._length if self.window_ms else self._length / 2, longest)
        return [stretch for stretch in stretches if len(stretch.samples) >= least]

    def _pieces_in(self, samples: Samples) -> int:
        return -(-len(self.step_bounds(0, len(samples) - 1)) // self.grid.steps)

    def _cut(self, samples: Samples) -> Iterator[Coded]:
        pieces, size = self._pieces_in(samples), self.grid.steps * self.grid.inputs
        cells, values = self._window(samples, pieces * self.grid.steps)
        bounds = cells.searchsorted(np.arange(pieces + 1) * size)
        for piece, own in enumerate(map(slice, bounds[:-1], bounds[1:])):
            yield Coded(cells[own] - piece * size, None if values is None else values[own])

    def _first_samples(self, length: int, steps: int) -> NDArray[np.int64]:
        """The first sample of each of so many steps that has one."""
        return self.step_bounds(0, length - 1)[:steps]

    def _last_samples(self, length: int, steps: int) -> NDArray[np.float64]:
        lasts = np.append(self._first_samples(length, steps)[1:], length) - 1.0
        return np.pad(lasts, (0, steps - len(lasts)), constant_values=np.nan)

    def _starts(self, samples: Samples) -> list[int]:
        if not self.window_ms or len(samples) <= self._length:
            return [0]
        stride = self._samples_in(self.stride_ms or self.window_ms)
        if stride < 1 - 1e-3:
            raise UsageError("data.window_ms and data.stride_ms must hold at least one sample.")
        return np.arange(0, len(samples) - self._length + 0.5, stride).round().astype(int).tolist()

    def step_bounds(self, first: int, samples: int) -> NDArray[np.int64]:
        """The samples at which the steps from `first` on begin, up to the end of so many samples."""
        each = max(self._samples_in(self.dt_ms), 1)
        bounds = np.rint(np.arange(first, int(samples / each) + 2) * each).astype(np.int64)
        return bounds[bounds <= samples]

    def inputs_of(self, samples: Samples, firsts: NDArray[np.int64], state: EncoderState) -> NDArray[Any]:
        """Steps × channels × their inputs, for the steps that begin at these samples. Updates `state`."""

        def step_means(rows: NDArray[np.float64]) -> NDArray[np.float64]:
            return (np.add.reduceat(rows, firsts).T / np.diff(firsts, append=len(rows))).T

        level = (samples - self.mean) / self.spread
        if self.encoding == "direct":
            return step_means(level)
        if self.encoding == "slopes":
            change = self._changes(samples, state)
            return step_means(np.stack([level, change.clip(0), (-change).clip(0)], axis=-1))
        threshold = self.threshold or THRESHOLDS[self.encoding]
        if self.encoding == "delta":
            return _send_on_delta(step_means(level), threshold, state)
        if self.encoding == "population":
            preferred, spacing = np.linspace(-threshold, threshold, self.grid.shape[1], retstep=True)
            distance = abs(level.clip(-threshold, threshold)[..., None] - preferred) / spacing
            drive = np.maximum(1 - distance, 0)
        else:
            change = self._changes(samples, state)
            drive = (np.stack([level, -level, change, -change], axis=-1) / threshold).clip(0, 1)
        # Averaged after it is rectified, so that a fast oscillation, as in EMG, does not cancel out.
        drive, fired_before = step_means(drive), np.floor(0.5 + state.total)
        drive[0] += state.total
        totals = drive.cumsum(axis=0)
        state.total, fired = totals[-1], np.floor(0.5 + totals)
        return np.concatenate([fired[:1] > fired_before, fired[1:] > fired[:-1]])

    def _changes(self, samples: Samples, state: EncoderState) -> NDArray[np.float64]:
        before, state.sample = samples[:1] if state.sample is None else state.sample, samples[-1:]
        return np.asarray(np.diff(samples, axis=0, prepend=before) / self.change_spread)

    def _window(self, samples: Samples, steps: int) -> Coded:
        inputs = self.inputs_of(samples, self._first_samples(len(samples), steps), EncoderState())
        return with_values(inputs) if self.grid.values else Coded(np.flatnonzero(inputs))

    def _samples_in(self, milliseconds: float) -> float:
        return milliseconds * self.rate_hz / 1000


def _send_on_delta(level: Samples, threshold: float, state: EncoderState) -> NDArray[np.bool_]:
    """A channel fires up or down when it is a threshold away from what its spikes so far add up to."""
    state.total = sent = state.total + np.zeros(level.shape[1])
    spikes = np.zeros((*level.shape, 2), bool)
    for step, now in enumerate(level):
        up, down = now - sent >= threshold, sent - now >= threshold
        spikes[step, :, 0], spikes[step, :, 1] = up, down
        sent += threshold * up - threshold * down
    return spikes
