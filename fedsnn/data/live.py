"""Encoding a signal as its samples come, exactly as a whole recording of them would be encoded."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedsnn.data.encoders.encoding import Encoding
from fedsnn.data.encoders.rasters import RasterCoding
from fedsnn.data.encoders.signals import EncoderState, SignalCoding
from fedsnn.data.names import name_key
from fedsnn.data.raw_targets import as_cells, coded_targets
from fedsnn.data.readers.arrays import as_raster
from fedsnn.data.readers.columns import as_table, field_names
from fedsnn.data.targets import Floats
from fedsnn.errors import DataError, UsageError


class Steps(NamedTuple):
    """The inputs and targets of the steps that one `push` has completed."""

    inputs: Floats  # steps × inputs
    targets: Floats  # steps × numbers, as `Targets.array` holds them: those of each step's last sample


class LiveEncoder:
    """Turns samples into steps. How the samples are divided among the calls of `push` changes nothing."""

    def __init__(self, encoding: Mapping[str, Any]) -> None:
        """`encoding` is that of a store or a model, whose recordings were signals or arrays of spikes."""
        self._encoding = Encoding.from_plain(encoding)
        if self._encoding.rebinnings or not isinstance(self._encoding.encoder, SignalCoding | RasterCoding):
            raise UsageError(
                "Only a signal or an array of spikes can be streamed, and not one that was binned again."
            )
        self._width = self._encoding.targets.width if self._encoding.targets else 1
        self._state = EncoderState()
        self._steps = self._samples = 0  # encoded so far
        self._waiting: list[NDArray[np.float64]] = []  # the samples of a step that is not yet complete
        self._last: Any = getattr(
            self._encoding.encoder, "mean", ()
        )  # the last sample, to fill missing cells

    def push(self, samples: Any, targets: Any = None) -> Steps:
        """Take samples × channels at the encoding's rate, and perhaps a target for each sample.

        A missing cell repeats the value before it. NaN stands for no target, and so does −1 among classes.
        """
        encoder = self._encoding.encoder
        rows = (
            self._channels(samples, encoder) if isinstance(encoder, SignalCoding) else self._spikes(samples)
        )
        coded = self._coded(targets, len(rows))
        if not isinstance(encoder, SignalCoding):
            return Steps(rows.astype(np.float32), coded)
        earlier = sum(map(len, self._waiting))
        self._waiting.append(self._filled(rows))
        bounds = encoder.step_bounds(self._steps, self._samples + earlier + len(rows)) - self._samples
        if len(bounds) < 2:
            return Steps(np.zeros((0, encoder.grid.inputs), np.float32), coded[:0])
        whole, rest = np.split(np.concatenate(self._waiting), bounds[-1:])
        inputs = encoder.inputs_of(whole, bounds[:-1], self._state)
        self._waiting, self._steps, self._samples = (
            [rest],
            self._steps + len(inputs),
            self._samples + len(whole),
        )
        return Steps(inputs.reshape(len(inputs), -1).astype(np.float32), coded[bounds[1:] - 1 - earlier])

    def _channels(self, samples: Any, encoder: SignalCoding) -> NDArray[np.float64]:
        table, count = as_table(samples), len(encoder.mean)
        skipped = () if len(table.columns) == count else encoder.skipped
        places = [place for place in range(len(table.columns)) if place not in skipped]
        if table.names and encoder.channels:
            own = list(map(name_key, table.names))
            places = [own.index(name) for name in map(name_key, encoder.channels) if name in own]
        if len(places) != count:
            named = f": {', '.join(encoder.channels)}" if encoder.channels else ""
            raise DataError(f"The samples must be shaped samples × {count} channels{named}.")
        rows = np.column_stack([table.numbers(place) for place in places]).astype(np.float64)
        if np.isinf(rows).any():
            raise DataError("A sample is infinite. Give NaN for one that is missing.")
        return rows

    def _spikes(self, steps: Any) -> NDArray[Any]:
        raster, grid = as_raster(steps), self._encoding.grid
        if raster.array.shape[1:] not in (grid.shape, (grid.inputs,)):
            raise DataError(f"The steps must be shaped steps × {grid.inputs} inputs.")
        raster.refuse_impossible() if grid.values else raster.refuse_values(cure="")
        return raster.array.reshape(len(raster.array), grid.inputs)

    def _filled(self, rows: NDArray[np.float64]) -> NDArray[np.float64]:
        rows = np.vstack([self._last, rows])
        if np.isnan(rows.sum()):
            known = np.maximum.accumulate(np.where(np.isnan(rows), 0, np.arange(len(rows))[:, None]))
            rows = np.take_along_axis(rows, known, axis=0)
        self._last = rows[-1]
        return rows[1:]

    def _coded(self, targets: Any, count: int) -> Floats:
        coding = self._encoding.targets
        if targets is None or not count:
            return np.full((count, self._width), np.nan, np.float32)
        if coding is None:
            raise UsageError("This model was not trained on targets over time, so it takes none.")
        columns = {name_key(str(name)): name for name in field_names(targets)}
        if all(name_key(name) in columns for name in coding.names):  # by name, as the channels are
            targets = np.column_stack([targets[columns[name_key(name)]] for name in coding.names])
        cells = as_cells(targets)
        if cells.shape[:1] != (count,):
            raise DataError(f"There are {len(np.atleast_1d(cells)):,} targets for {count:,} samples.")
        return coding.standardised(coded_targets(cells.reshape(count, -1), coding, skips_unknown=False))
