"""Choosing examples so that the classes keep their balance."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedsnn.errors import UsageError

Indices = NDArray[np.int64]


def by_class(labels: ArrayLike, generator: np.random.Generator) -> list[Indices]:
    """The positions of each class that is present, shuffled."""
    labels = np.asarray(labels)
    shuffled = generator.permutation(len(labels))
    order = shuffled[np.argsort(labels[shuffled], kind="stable")]
    return np.split(order, np.flatnonzero(labels[order][1:] != labels[order][:-1]) + 1)


def hold_out(labels: ArrayLike, share: float, generator: np.random.Generator) -> tuple[Indices, Indices]:
    """Sorted positions (kept, held), with `share` of each class held.

    Every class keeps at least one example. Unless `share` is 0, it also gives one if it has two.
    """
    if not 0 <= share < 1:
        raise UsageError(f"The share to hold out must be at least 0 and below 1, not {share}.")
    held = np.zeros(len(np.asarray(labels)), bool)
    for members in by_class(labels, generator):
        count = max(int(share * len(members) + 0.5), int(share > 0))
        held[members[: min(count, len(members) - 1)]] = True
    return np.flatnonzero(~held), np.flatnonzero(held)


def even_sample(labels: ArrayLike, count: int, generator: np.random.Generator) -> Indices:
    """Sorted positions of `count` examples (or all), taken from the classes in turn."""
    if count < 0:
        raise UsageError(f"Cannot sample {count} examples.")
    classes = by_class(labels, generator)
    turn = np.empty(len(np.asarray(labels)))
    for members, precedence in zip(classes, generator.permutation(len(classes)), strict=True):
        turn[members] = np.arange(len(members)) * len(classes) + precedence
    return np.sort(np.argsort(turn)[:count])
