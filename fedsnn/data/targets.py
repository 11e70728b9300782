"""What a network should answer, where that is more than one class for each example."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from fedsnn.settings import Positive, Settings

TargetKind = Literal["classes", "labels", "values"]  # one class, several at once, or real numbers
Floats = NDArray[np.float32]


@dataclass(frozen=True, kw_only=True)
class TargetCoding(Settings):
    """What a data set's targets are. It is part of the encoding, so a store and a model carry it."""

    section: ClassVar[str] = "data"

    task: TargetKind
    names: tuple[str, ...]  # of the network's outputs
    per_step: bool = False
    horizon_ms: Positive | None = None  # how far ahead of the inputs a target lies
    mean: tuple[float, ...] = ()  # with `spread`, to standardise values
    spread: tuple[Positive, ...] = ()
    pooled: bool = False  # whether each run of steps with one class is scored once, as a heartbeat is

    @classmethod
    def of(cls, encoding: Mapping[str, Any] | None) -> "TargetCoding | None":
        """The target coding in a plain encoding, or None if each example has one class."""
        coding = cls(**encoding["targets"]) if encoding and encoding.get("targets") else None
        return None if coding is None or coding.is_one_class else coding

    @property
    def is_one_class(self) -> bool:
        """Whether each example has one class, which is then its label."""
        return self.task == "classes" and not self.per_step

    @property
    def width(self) -> int:
        """The numbers in one target. A class is given by its place among the names."""
        return 1 if self.task == "classes" else len(self.names)

    def standardised(self, targets: NDArray[Any]) -> Floats:
        """The targets in the scale of the network's outputs. Only values change."""
        return np.asarray((targets - self.mean) / self.spread if self.mean else targets, np.float32)

    def in_own_units(self, outputs: NDArray[Any]) -> NDArray[np.float64]:
        """The inverse of `standardised`."""
        return np.asarray(outputs * self.spread + self.mean if self.mean else outputs, np.float64)

    def answers(self, outputs: NDArray[Any]) -> NDArray[np.float64]:
        """A readout's outputs as probabilities of classes or of labels, or as values in their own units."""
        outputs = outputs.astype(np.float64)
        if self.task == "classes":
            return np.asarray(np.exp(outputs - np.logaddexp.reduce(outputs, axis=-1, keepdims=True)))
        return (1 + np.tanh(outputs / 2)) / 2 if self.task == "labels" else self.in_own_units(outputs)


@dataclass(frozen=True, eq=False)
class Targets:
    """The targets of some examples."""

    coding: TargetCoding
    array: Floats  # examples × (steps, or 1) × width, standardised. NaN stands for no target.

    @property
    def kind(self) -> TargetKind:
        """What each target is."""
        return self.coding.task

    @property
    def per_step(self) -> bool:
        """Whether each step has a target, and not only each example."""
        return self.coding.per_step

    @property
    def known_share(self) -> float:
        """The share of the examples or steps that have a target."""
        return float((~np.isnan(self.array).all(axis=-1)).mean())

    def take(self, examples: NDArray[np.int64]) -> "Targets":
        """The targets of these examples."""
        return replace(self, array=self.array[examples])
