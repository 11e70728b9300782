"""What every source is converted into, on its way to the store."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedsnn.errors import UsageError

SPLITS = ("train", "test")
MAX_STEPS = 100_000
MAX_INPUTS = 1 << 22
MAX_CELLS = (1 << 31) - 1  # steps × inputs, so that a cell's number fits 32 bits

Cells = NDArray[np.integer]  # one example's spikes as `step * inputs + input`, distinct and ascending


@dataclass(frozen=True)
class Grid:
    """The steps and inputs that all examples of a data set share."""

    steps: int
    shape: tuple[int, ...]  # the inputs are numbered through this shape, last axis fastest
    dt_ms: float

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
        return math.prod(self.shape)


class Example(NamedTuple):
    split: str
    label: str
    cells: Cells
    owner: str | None = None


@dataclass(frozen=True)
class Conversion:
    """A data set as a stream of examples, with the choices that were made for the user."""

    grid: Grid
    examples: Iterable[Example]
    choices: tuple[str, ...] = ()


def natural_order(name: str) -> str:
    """A sort key under which 2 comes before 10, and -2 before -1."""
    if re.fullmatch(r"-[0-9]{1,18}", name):
        return f"\0{10**19 + int(name)}\0{name}"
    # Each number is preceded by its length. One string takes far less memory than a list of pieces.
    return re.sub(r"0*([0-9]+)", lambda number: f"{len(number[1]):03}{number[1]}", name) + f"\0{name}"


def listed(names: Iterable[object], limit: int = 12) -> str:
    """The first few names, for a message."""
    names = list(names)
    return ", ".join(map(str, names[:limit])) + (", …" if len(names) > limit else "")
