"""Whatever a user hands to a model, as the model's inputs."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fedsnn.data import Spikes, encode
from fedsnn.data.convert.loose import TimedPieces, encode_timed
from fedsnn.data.encoders.encoding import Encoding
from fedsnn.data.encoders.rasters import RasterCoding
from fedsnn.data.examples import listed
from fedsnn.data.readers.reading import Reading
from fedsnn.errors import DataError, UsageError
from fedsnn.settings import to_plain

Description = Mapping[str, Any]  # a model's `data`


def checked_spikes(spikes: Spikes, data: Description) -> tuple[Spikes, list[str]]:
    """The spikes without their labels, and a name for each. They must be shaped as the model's examples."""
    _require_some(len(spikes))
    if (spikes.steps, spikes.inputs) != (data["steps"], data["inputs"]):
        raise DataError(
            f"The model takes {data['steps']} steps of {data['inputs']} inputs, and these spikes have "
            f"{spikes.steps} of {spikes.inputs}."
        )
    if spikes.values is not None and not data["values"]:
        raise DataError("The model was trained on spikes, and these inputs carry values.")
    return replace(spikes, labels=np.zeros(len(spikes), np.int64), targets=None), list(
        map(str, range(len(spikes)))
    )


def encoded(
    recordings: Any, data: Description, encoding: Mapping[str, Any] | None, keys: Mapping[str, Any]
) -> tuple[Spikes, list[str]]:
    """The examples that one recording or several give, and a name for each."""
    return encode(*_checked(recordings, data, encoding, keys), **keys)


def encoded_in_pieces(recordings: Any, data: Description, keys: Mapping[str, Any]) -> TimedPieces:
    """The recordings as consecutive pieces, for a model that answers at each step."""
    if not isinstance(recordings, Spikes):
        return encode_timed(*_checked(recordings, data, data["encoding"], keys), **keys)
    pieces, whole = checked_spikes(recordings, data)[0], recordings.recordings()
    names = [str(number) for number, each in enumerate(whole) for _ in each]
    steps = np.concatenate([np.arange(len(each) * pieces.steps) for each in whole])
    return TimedPieces(pieces, names, (steps + 1).reshape(len(pieces), -1) * data["dt_ms"])


def _checked(
    recordings: Any, data: Description, encoding: Mapping[str, Any] | None, keys: Mapping[str, Any]
) -> tuple[list[Any], Mapping[str, Any]]:
    """The recordings as a list, and the encoding for them."""
    if _is_one(recordings, tuple(data["shape"]), encoding["kind"] if encoding else "spikes"):
        recordings = [recordings]
    if not isinstance(recordings, Iterable):
        raise UsageError(f"{recordings!r:.40} is not a recording: give paths, arrays or spikes.")
    several = list(recordings)
    _require_some(len(several))
    if encoding is None:
        if any(isinstance(recording, str | os.PathLike) for recording in several):
            raise UsageError(
                "This model does not hold its encoding, and its own data is gone or cannot tell it. "
                f"Train it again, or give it spikes: {data['steps']} steps × {data['inputs']} inputs."
            )
        encoding = Encoding(
            RasterCoding(steps=data["steps"], shape=data["shape"], dt_ms=data["dt_ms"])
        ).plain()
    allowed = [
        *(key for key in to_plain(Reading()) if key not in ("_target_", "legacy", "target", "forecasts")),
        *(key for key in ("start", "stride_ms") if key in encoding),
    ]
    if unknown := [key for key in keys if key not in allowed]:
        raise UsageError(
            f"The model's encoding is fixed, so {listed(unknown)} cannot be set. Only {listed(allowed)} can."
        )
    return several, encoding


def _is_one(recordings: Any, inputs: tuple[int, ...], kind: str) -> bool:
    """Whether this is one recording, and not a sequence of them."""
    if isinstance(recordings, str | os.PathLike | Mapping):
        return True
    if not hasattr(recordings, "shape"):
        return False
    shape = tuple(recordings.shape)
    if len(shape) == 1:  # events or samples, unless it is a column of paths or of arrays
        return np.asarray(recordings).dtype.kind not in "OSU"
    is_in_colour = len(shape) == 3 and shape[-1] <= 4
    return len(shape) == 2 or (is_in_colour if kind == "image" else shape[1:] == inputs)


def _require_some(count: int) -> None:
    if not count:
        raise UsageError("There are no recordings: give one or more.")
