"""A network's answers beside their targets, in the forms that metrics and pictures need."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedsnn.data.spikes import Spikes

Pair = tuple[NDArray[Any], NDArray[Any]]  # outputs, and what they should have been


def in_own_units(examples: Spikes, evidence: NDArray[np.floating]) -> Pair:
    """The outputs and the targets, each shaped examples × (steps, or 1) × numbers, with NaN for no target."""
    if examples.targets is None:
        return evidence[:, None], examples.labels[:, None, None].astype(np.float64)
    coding, outputs = examples.targets.coding, evidence.reshape(len(examples), -1, evidence.shape[-1])
    return coding.in_own_units(outputs), coding.in_own_units(examples.targets.array)


def scored(examples: Spikes, evidence: NDArray[np.floating]) -> Pair:
    """The outputs and the target of everything that is scored: each example, step or pooled run of steps.

    Classes are whole numbers. Labels and values have a column for each output, in which a cell may be NaN.
    """
    if examples.targets is None:
        return evidence, examples.labels
    outputs, truth = (each.reshape(-1, each.shape[-1]) for each in in_own_units(examples, evidence))
    known = ~np.isnan(truth).all(axis=1)
    if examples.targets.kind != "classes":
        return outputs[known], truth[known]
    classes = np.where(known, truth[:, 0], -1).astype(np.int64)
    if examples.targets.coding.pooled and known.any():
        begins = np.diff(classes, prepend=-2) != 0
        begins[:: examples.steps] |= True if examples.continues is None else ~examples.continues
        firsts = np.flatnonzero(begins)
        outputs = np.add.reduceat(outputs, firsts) / np.diff(firsts, append=len(classes))[:, None]
        classes = classes[firsts]
    return outputs[classes >= 0], classes[classes >= 0]


def scored_targets(examples: Spikes) -> NDArray[Any]:
    """The targets that `scored` gives, for which no outputs are needed."""
    shape = examples.targets.array.shape if examples.targets else (len(examples), 1)
    return scored(examples, np.zeros(shape))[1]
