"""What every source is converted into, on its way to the store."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedsnn.errors import UsageError

SPLITS = ("train", "test")
VALIDATION = "validation"  # a third split, where the source has one
KIND_NAMES = {
    "events": "events",
    "audio": "audio",
    "signal": "a signal",
    "image": "a picture",
    "spikes": "dense spikes",
}
MAX_STEPS = 100_000
MAX_INPUTS = 1 << 22
MAX_CELLS = (1 << 31) - 1  # steps × inputs, so that a cell's number fits 32 bits

Cells = NDArray[np.integer]  # one example's spikes as `step * inputs + input`, distinct and ascending
HoldOut = Literal["example", "recording", "owner", "time"]  # what a validation split that we make keeps whole
# How a share is held out: from each class; by a hash that no other person's data moves; or as by format 2.
Dealing = Literal["balanced", "hashed", "legacy"]
CUT = "Recordings that are longer than an example, and were cut"


@dataclass(frozen=True)
class Grid:
    """The steps and inputs that all examples of a data set share."""

    steps: int
    shape: tuple[int, ...]  # the inputs are numbered through this shape, last axis fastest
    dt_ms: float
    values: bool = False  # whether inputs carry values, and not only spikes
    still: bool = False  # whether an example is the same at every step

    def __post_init__(self) -> None:
        fits = 1 <= self.steps <= MAX_STEPS and self.inputs <= MAX_INPUTS
        if not (fits and min(self.shape, default=0) >= 1 and self.steps * self.inputs <= MAX_CELLS):
            raise UsageError(
                f"An example of {self.steps:,} steps × {self.inputs:,} inputs is outside the limits (1 to "
                f"{MAX_STEPS:,} steps, 1 to {MAX_INPUTS:,} inputs, a product below 2^31): "
                "raise data.dt_ms, or use data.duration_ms, data.crop or data.downsample."
            )

    @property
    def inputs(self) -> int:
        """The number of inputs."""
        return math.prod(self.shape)

    @property
    def rows(self) -> int:
        """The steps that are stored."""
        return 1 if self.still else self.steps


class Coded(NamedTuple):
    """One example's entries."""

    cells: Cells
    values: NDArray[np.float32] | None = None


class Segment(NamedTuple):
    """A labelled part of a long recording."""

    label: str
    start_us: int
    stop_us: int
    is_dated: bool = False  # whether its times were dates or times of day
    is_centred: bool = False  # whether it lies around an annotation, and so may pass the recording's ends
    cells: tuple[str, ...] = ()  # of the columns that `data.target` names


class Recording(NamedTuple):
    """A recording that is listed, and not yet read."""

    split: str
    label: str
    handle: Any  # whatever its source needs to read it
    name: str  # the file that holds it, or the argument
    owner: str | None = None
    number: int | None = None  # its position in the source's split, if not its position in the list
    given_split: bool = True  # false where we chose the split, whose name then means nothing to the user
    group: int | None = None  # shared by recordings that overlap
    target: Any = None  # in place of its label: a `RecordingTarget`, `RowTargets` or `SegmentTargets`


class Example(NamedTuple):
    """An encoded recording, or a window of one, with its class and its split."""

    split: str
    label: str
    cells: Cells
    owner: str | None = None
    values: NDArray[np.float32] | None = None
    recording: int | None = None  # the digest of what it was made from
    remark: str | None = None
    group: int | None = None  # shared by examples that must lie in one split, beyond those that are equal
    counts: Mapping[str, int] | None = None  # what was cut or mended in its recording, by message
    target: NDArray[Any] | None = None  # in place of its label: (steps, or 1) × width, in their own units
    continues: bool = False  # whether it goes on from the example before it


@dataclass(frozen=True)
class Conversion:
    """A data set as a stream of examples, with the choices that were made for the user."""

    grid: Grid
    examples: Iterable[Example]
    choices: Sequence[str] = ()
    encoding: dict[str, Any] | None = None
    hold_out: HoldOut = "example"
    validates_itself: bool = False  # whether its validation split is used without being asked for
    measured: Sequence[str] = ()  # the keys whose values were worked out from the recordings
    counts: Mapping[str, int] = field(default_factory=dict)  # beside those that its examples bring
    for_server: bool = False  # whether its training split may be empty, or both
    classes: Sequence[str] = ()  # those that it has beside its training examples'


def natural_order(name: str) -> str:
    """A sort key under which 2 comes before 10, and -2 before -1."""
    if re.fullmatch(r"-[0-9]{1,18}", name):
        return f"\0{10**19 + int(name)}\0{name}"
    # Each number is preceded by its length. One string takes far less memory than a list of pieces.
    return re.sub(r"0*([0-9]+)", lambda number: f"{len(number[1]):03}{number[1]}", name) + f"\0{name}"


def sized(shape: Iterable[int]) -> str:
    """A shape, for a message."""
    return " × ".join(map(str, shape))


def listed(names: Iterable[object], limit: int = 12) -> str:
    """The first few names, for a message."""
    names = list(names)
    return ", ".join(map(str, names[:limit])) + (", …" if len(names) > limit else "")
