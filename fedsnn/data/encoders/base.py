"""What all encoders share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fedsnn.data.examples import CUT, Cells, Coded, Grid
from fedsnn.data.readers.reading import Reading
from fedsnn.errors import DataError, UsageError
from fedsnn.settings import Settings

MAX_WINDOWS = 1_000_000  # of one recording
_LONGEST_MS = 10**12


@dataclass(frozen=True, kw_only=True)
class Encoder(Settings, ABC):
    """A way from one kind of recording to examples, with nothing left to work out.

    A field that a key of `data` sets has that key's name.
    """

    section: ClassVar[str] = "data"
    kind: ClassVar[str]
    adjustable: ClassVar[tuple[str, ...]] = ()  # fields that can change while each input keeps its meaning

    @property
    @abstractmethod
    def grid(self) -> Grid:
        """The steps and inputs of its examples."""

    def prepared(self, content: Any, reading: Reading) -> Any:
        """A recording as it was read, in the form that the other methods take."""
        return content

    @abstractmethod
    def encode(self, content: Any) -> Iterator[Coded]:
        """The recording's example, or one for each of its windows."""

    def length(self, content: Any) -> float:
        """How long a recording is, where 1 is the length of an example."""
        return 1.0

    def counts(self, content: Any) -> Mapping[str, int]:
        """Counts of what was cut or mended in this recording, keyed by the message for the user."""
        return {CUT: 1} if self.length(content) > 1 else {}

    def window(self, content: Any, index: int) -> Any:
        """The part of a long recording that begins after `index` examples, as a recording of its own."""
        raise NotImplementedError

    def windowed(self, content: Any) -> tuple[Iterator[Any], bool]:
        """A recording in parts of one example each, and whether a rest of under half an example is left."""
        if (length := self.length(content)) <= 1:
            return iter([content]), False
        if (count := int(length + 0.5)) > MAX_WINDOWS:
            raise DataError(
                f"it is as long as {count:,} examples, and the limit is {MAX_WINDOWS:,}. Check its unit of "
                "time, or cut it up."
            )
        return (self.window(content, index) for index in range(count)), length > count

    def check_fits(self, content: Any) -> None:
        """Raise `DataError` if a recording from elsewhere is unlike those that the encoder was made for."""


def microseconds(milliseconds: float, key: str) -> int:
    """The value of a key of `data` in whole microseconds."""
    exact = Fraction(str(milliseconds)) * 1000
    if exact.denominator != 1 or milliseconds > _LONGEST_MS:
        raise UsageError(f"data.{key}={milliseconds:g} must be a multiple of 0.001, up to {_LONGEST_MS:g}.")
    return int(exact)


def integrate_and_fire(drive: NDArray[np.float64]) -> Cells:
    """The spikes of inputs that add up their drive, which is shaped steps × … and lies from 0 to 1."""
    fired = np.floor(0.5 + np.cumsum(drive, axis=0))
    return np.flatnonzero(np.diff(fired, axis=0, prepend=0))


def with_values(dense: NDArray[Any]) -> Coded:
    """The entries of an array shaped rows × … that are not zero."""
    flat = dense.astype(np.float32).ravel()
    cells = np.flatnonzero(flat)
    return Coded(cells, flat[cells])
