"""Bounding all that leaves a client."""

import math

import numpy as np

from fedsnn.errors import UsageError
from fedsnn.federation.update import Update
from fedsnn.learning.layout import Vector

MARGIN = 1 - 2.0**-22  # so that rounding to float32 cannot carry a clipped norm over its bound


def clipped(values: Vector, bound: float) -> tuple[Vector, bool]:
    """Values whose norm is at most `bound`, and whether they were so already. NaN or infinity gives zeros."""
    norm = math.sqrt(np.square(values, dtype=np.float64).sum())
    if norm <= bound:
        return values, True
    if not math.isfinite(norm):
        return np.zeros_like(values), False
    return np.multiply(values, MARGIN * bound / norm, dtype=np.float64).astype(np.float32), False


def keep_only_values(update: Update) -> None:
    """Take the shard's size out of an update, and refuse further parts, which nothing would protect."""
    if update.parts:
        raise UsageError(
            f"A stage sends the part {next(iter(update.parts))!r}, which privacy and secure_sum cannot "
            "protect. Leave that stage out."
        )
    update.examples = 1
