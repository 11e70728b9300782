"""Encoding recordings that belong to no data set, as a model's own data was encoded."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from fedsnn.data.convert.examples_of import timed_pieces
from fedsnn.data.convert.layouts import Part, without_notes
from fedsnn.data.convert.loading import Loader
from fedsnn.data.convert.recordings import Faults
from fedsnn.data.convert.source import usable_files
from fedsnn.data.convert.tree import Entry, walk
from fedsnn.data.encoders.encoding import Encoding
from fedsnn.data.encoders.rasters import RasterCoding
from fedsnn.data.encoders.signals import SignalCoding
from fedsnn.data.examples import Coded, listed, natural_order, sized
from fedsnn.data.readers.arrays import as_raster
from fedsnn.data.readers.columns import as_events, as_table, field_names
from fedsnn.data.readers.contents import Content
from fedsnn.data.readers.files import SUFFIXES_OF_KIND, suffix_of
from fedsnn.data.readers.pictures import as_picture
from fedsnn.data.readers.signals import table_signal
from fedsnn.data.spikes import Spikes
from fedsnn.errors import DataError

log = logging.getLogger("fedsnn")
Result = TypeVar("Result")


class TimedPieces(NamedTuple):
    """Recordings in pieces, for a model that answers at each step."""

    pieces: Spikes
    names: list[str]  # of each piece's recording
    ends_ms: NDArray[np.float64]  # pieces × steps, from the start of the recording; NaN past its end


def encode(recordings: Sequence[Any], encoding: Mapping[str, Any], **keys: Any) -> tuple[Spikes, list[str]]:
    """The examples of paths and arrays under a `Store.encoding`, each with a name and the label 0.

    A folder stands for its files. A recording that is longer than an example gives one for each window.
    An array's name is its position, and a window's ends in `#0`, `#1`, ….
    `keys` are those of `data` for timing and for reading, such as `start`, `time_unit` or `columns`.
    """
    chosen = Encoding.from_plain(encoding).adjusted(keys)
    examples, names, cut = [], [], []
    for name, (coded, has_rest) in _each(recordings, chosen, _windows):
        examples += coded
        cut += [name] * has_rest
        names += [name] if len(coded) == 1 else [f"{name}#{window}" for window in range(len(coded))]
    if cut:
        log.warning(
            f"Recordings whose end is too short for a window, and is left out: {len(cut):,} "
            f"({listed(cut, 3)})."
        )
    return Spikes.from_coded(examples, np.zeros(len(examples)), chosen.grid), names


def encode_timed(recordings: Sequence[Any], encoding: Mapping[str, Any], **keys: Any) -> TimedPieces:
    """Like `encode`, but the examples are consecutive pieces that cover every step of each recording."""
    chosen = Encoding.from_plain(encoding).adjusted(keys)
    examples, names, ends, continues = [], [], [], []
    for name, (coded, own_ends, own_continues) in _each(recordings, chosen, _pieces):
        examples += coded
        names += [name] * len(coded)
        ends.append(own_ends)
        continues += own_continues
    pieces = Spikes.from_coded(examples, np.zeros(len(examples)), chosen.grid)
    return TimedPieces(replace(pieces, continues=np.array(continues, bool)), names, np.concatenate(ends))


def _each(
    recordings: Sequence[Any], chosen: Encoding, cut: Callable[[Content, Encoding], Result]
) -> list[tuple[str, Result]]:
    """The name of each recording, with the result of `cut` on its prepared content."""
    kind = chosen.encoder.kind
    items, results, faults = list(_items(recordings, kind)), [], Faults()
    mended: Counter[str] = Counter()
    with usable_files(Path()):
        files = [item for _, item in items if isinstance(item, Entry)]
        load = Loader(files, chosen.reading, kind, getattr(chosen.encoder, "rate_hz", None))
        for name, item in items:
            try:
                content, own = (
                    (load(Part(item)), chosen) if isinstance(item, Entry) else _in_memory(item, chosen)
                )
                content = own.prepared(content)
                own.encoder.check_fits(content)
                mended.update(getattr(content, "counts", None))
                results.append((name, cut(content, own)))
            except DataError as error:
                faults.add(name if isinstance(item, Entry) else f"recording {name}", error)
    faults.refuse()
    for what, count in (+mended).items():
        log.warning(f"{what}: {count:,}.")
    return results


def _items(recordings: Sequence[Any], kind: str) -> Iterator[tuple[str, Any]]:
    for position, recording in enumerate(recordings):
        if not isinstance(recording, str | os.PathLike):
            yield str(position), recording
            continue
        given = os.fspath(recording)
        path = Path(given).expanduser()
        if path.is_file():
            yield given, Entry(path.name, str(path), given)
        elif not path.is_dir():
            raise DataError(f"{given} does not exist.")
        elif files := _recordings_in(path, kind):
            yield from ((os.path.join(given, *file.parts[1:]), file) for file in files)  # noqa: PTH118 (as given)
        else:
            raise DataError(f"{given} holds no files that end in {', '.join(SUFFIXES_OF_KIND[kind])}.")


def _recordings_in(folder: Path, kind: str) -> list[Entry]:
    files = [file for file in walk(folder) if suffix_of(file.relative) in SUFFIXES_OF_KIND[kind]]
    return sorted(without_notes(files), key=lambda file: natural_order(file.relative))


def _windows(content: Content, encoding: Encoding) -> tuple[list[Coded], bool]:
    """The example of each window of a recording, and whether a rest is left out."""
    windows, has_rest = encoding.fitted_encoder.windowed(content)
    return [coded for window in windows for coded in encoding.encode(window)], has_rest


def _pieces(content: Content, encoding: Encoding) -> tuple[list[Coded], NDArray[np.float64], list[bool]]:
    examples, times, continues = timed_pieces(content, encoding)
    encoder = encoding.encoder
    to_end = 1000 / encoder.rate_hz if isinstance(encoder, SignalCoding) else encoding.grid.dt_ms / 2
    return examples, (1000 * times + to_end).round(3), continues


def _in_memory(item: Any, encoding: Encoding) -> tuple[Content, Encoding]:
    """What an array holds, and the encoding that it needs. One that is shaped like an example needs none."""
    if not _is_ready_spikes(item, encoding):
        return _content(item, encoding), encoding
    grid, raster = encoding.grid, as_raster(item)
    if grid.still:
        if (raster.array != raster.array[:1]).any():
            raise DataError("its steps differ, and the model's examples are the same at every step.")
        raster = as_raster(raster.array[:1])
    return raster, Encoding(
        RasterCoding(steps=grid.rows, shape=grid.shape, dt_ms=grid.dt_ms, values=grid.values)
    )


def _content(item: Any, encoding: Encoding) -> Content:
    reading = encoding.reading
    match encoding.encoder.kind:
        case "events":
            return as_events(item, reading)
        case "signal":
            return table_signal(
                as_table(item, reading.time_axis), reading, getattr(encoding.encoder, "rate_hz", None)
            )
        case "image":
            return as_picture(item)
        case "spikes":
            return as_raster(item, time_axis=reading.time_axis)
    raise DataError(f"give sound as a file, or its spikes shaped steps × {sized(encoding.grid.shape)}.")


def _is_ready_spikes(item: Any, encoding: Encoding) -> bool:
    grid, encoder = encoding.grid, encoding.encoder
    shape = () if field_names(item) else tuple(getattr(item, "shape", ()))
    if shape[1:] not in (grid.shape, (grid.inputs,)) or encoding.reading.time_axis:
        return False
    channels = grid.shape[0]
    could_be_raw = {
        "events": len(shape) == 2 and shape[1] == len(encoding.reading.columns or ()),
        "signal": len(shape) == 2 and shape[1] in (channels, channels + len(getattr(encoder, "skipped", ()))),
        "spikes": shape[1:] == encoder.grid.shape,
    }
    return not could_be_raw.get(encoder.kind)
