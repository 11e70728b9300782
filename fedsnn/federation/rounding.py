"""Unbiased rounding to few bits.

Each block of values gets evenly spaced levels from its least value to its greatest. A value goes to one of
the two levels around it, with the odds that make its expectation exact.
"""

import numpy as np

from fedsnn.federation import bitpack
from fedsnn.learning.layout import Vector

BLOCK = 256


def rounded_size(count: int, bits: int) -> int:
    return 8 * -(-count // BLOCK) + bitpack.packed_size(count, bits)


def round_values(values: Vector, bits: int, generator: np.random.Generator) -> bitpack.Bytes:
    blocks = np.pad(values, (0, -len(values) % BLOCK), "edge").reshape(-1, BLOCK)
    least, greatest = blocks.min(1, keepdims=True), blocks.max(1, keepdims=True)
    with np.errstate(all="ignore"):  # a NaN travels in the bounds, for the guard to find
        span = greatest.astype(np.float64) - least
        exact = (blocks - least) * np.where(span > 0, (2**bits - 1) / span, 0)
        levels = np.minimum(exact + generator.random(blocks.shape), 2**bits - 1).astype(np.uint32)
    bounds = np.hstack([least, greatest]).astype("<f4").ravel().view(np.uint8)
    return np.concatenate([bounds, bitpack.pack(levels.ravel()[: len(values)], bits)])


def restore_values(data: bitpack.Bytes, count: int, bits: int) -> Vector:
    bounds, levels = np.split(data, [8 * -(-count // BLOCK)])
    shares = np.zeros(count + -count % BLOCK)
    shares[:count] = bitpack.unpack(levels, count, bits) / (2**bits - 1)
    with np.errstate(all="ignore"):
        least, greatest = bounds.view("<f4").astype(np.float64).reshape(-1, 2, 1).transpose(1, 0, 2)
        return (least + shares.reshape(-1, BLOCK) * (greatest - least)).ravel()[:count].astype(np.float32)
