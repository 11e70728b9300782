"""From a weight matrix to the blocks that kernels read, and from the blocks' gradient back to the matrix.

`Synapses.effective` has the equation of standardised weights.
"""

from typing import NamedTuple

import numpy as np

from fedsnn.kernels.compiler import Array, inlined, lean_kernel
from fedsnn.kernels.memory import PACK, aligned_zeros, whole_packs
from fedsnn.kernels.packs import (
    Pack,
    filled,
    item,
    load,
    load_first,
    root,
    store,
    store_first,
    store_transposed,
)
from fedsnn.snn.network import VARIANCE_FLOOR

# numba would compile a function anew for each plain int that it is given.
MEAN, NORM, FACTOR, LEVEL, ALONG = COLUMN_VALUES = np.arange(5)


class Packing(NamedTuple):
    """How a weight matrix lies among the blocks, and room for the statistics of its columns."""

    rows: Array  # for each row of the matrix, where it begins among the blocks
    columns: int
    boost: np.float32
    by_column: Array  # COLUMN_VALUES × the columns, in whole packs


def new_packing(rows: np.ndarray, columns: int, boost: float) -> Packing:
    """A packing that multiplies the weights by `boost`."""
    by_column = aligned_zeros(len(COLUMN_VALUES), whole_packs(columns))
    by_column[FACTOR] = boost
    return Packing(rows, columns, np.float32(boost), by_column)


@inlined
def entries(packing: Packing, matrix: Array, row: int, column: int) -> Pack:
    """A pack of a matrix's row, with zeros beyond its end."""
    return load_first(matrix, row * packing.columns + column, packing.columns - column)


@inlined
def value(packing: Packing, name: int, column: int) -> Pack:
    """One of `COLUMN_VALUES`, for a pack of columns."""
    return load(packing.by_column, name * packing.by_column.shape[1] + column)


@inlined
def set_value(packing: Packing, name: int, column: int, pack: Pack) -> None:
    """Write one of `COLUMN_VALUES`, for a pack of columns."""
    store(packing.by_column, name * packing.by_column.shape[1] + column, pack)


@inlined
def measure(packing: Packing, weights: Array, gains: Array) -> None:
    """Each column's mean, its norm about that, and the factor that makes this norm its gain."""
    count, columns = len(packing.rows), packing.columns
    for column in range(0, columns, PACK):
        set_value(packing, MEAN, column, filled(0))
        set_value(packing, NORM, column, filled(VARIANCE_FLOOR))
    for row in range(count):
        for column in range(0, columns, PACK):
            set_value(
                packing, MEAN, column, value(packing, MEAN, column) + entries(packing, weights, row, column)
            )
    for column in range(0, columns, PACK):
        set_value(packing, MEAN, column, value(packing, MEAN, column) / count)
    for row in range(count):
        for column in range(0, columns, PACK):
            centred = entries(packing, weights, row, column) - value(packing, MEAN, column)
            set_value(packing, NORM, column, value(packing, NORM, column) + centred * centred)
    for column in range(0, columns, PACK):
        norm = root(value(packing, NORM, column))
        set_value(packing, NORM, column, norm)
        set_value(packing, FACTOR, column, packing.boost * entries(packing, gains, 0, column) / norm)


@lean_kernel
def pack(packing: Packing, weights: Array, gains: Array, blocks: Array) -> None:
    """Copy the weights to their blocks. They are standardised unless the `gains` are empty."""
    if len(gains):
        measure(packing, weights, gains)
    for row in range(len(packing.rows)):
        for column in range(0, packing.columns, PACK):
            centred = entries(packing, weights, row, column) - value(packing, MEAN, column)
            store(blocks, item(packing.rows, row) + column, centred * value(packing, FACTOR, column))


@inlined
def project(packing: Packing, gradient: Array, weights: Array, gains: Array, gain_gradient: Array) -> None:
    """From the gradient by standardised weights to that by the stored ones, and by the gains."""
    count, columns = len(packing.rows), packing.columns
    for column in range(0, columns, PACK):
        set_value(packing, LEVEL, column, filled(0))
        set_value(packing, ALONG, column, filled(0))
    for row in range(count):
        for column in range(0, columns, PACK):
            slope = entries(packing, gradient, row, column)
            centred = entries(packing, weights, row, column) - value(packing, MEAN, column)
            set_value(packing, LEVEL, column, value(packing, LEVEL, column) + slope)
            set_value(packing, ALONG, column, value(packing, ALONG, column) + slope * centred)
    for column in range(0, columns, PACK):
        norm = value(packing, NORM, column)
        along = value(packing, ALONG, column) / norm
        store_first(gain_gradient, column, columns - column, along)
        set_value(packing, LEVEL, column, value(packing, LEVEL, column) / count)
        set_value(packing, ALONG, column, along / norm)
        set_value(packing, FACTOR, column, entries(packing, gains, 0, column) / norm)
    for row in range(count):
        for column in range(0, columns, PACK):
            centred = entries(packing, weights, row, column) - value(packing, MEAN, column)
            unchanging = value(packing, LEVEL, column) + centred * value(packing, ALONG, column)
            slope = (entries(packing, gradient, row, column) - unchanging) * value(packing, FACTOR, column)
            store_first(gradient, row * columns + column, columns - column, slope)


@lean_kernel
def unpack(
    packing: Packing, weights: Array, gains: Array, blocks: Array, gradient: Array, gain_gradient: Array
) -> None:
    """Move the `blocks` of a gradient to the matrix. Those that belong to no weight are never read."""
    for row in range(len(packing.rows)):
        for column in range(0, packing.columns, PACK):
            at = item(packing.rows, row) + column
            slope = load(blocks, at) * packing.boost
            store_first(gradient, row * packing.columns + column, packing.columns - column, slope)
            store(blocks, at, filled(0))
    if len(gains):
        project(packing, gradient, weights, gains, gain_gradient)


@lean_kernel
def transpose(blocks: Array, rows: Array, channels: int, weights: Array) -> None:
    """weights[channel, n] = blocks[rows[n] + channel], for whole packs of `rows`."""
    pitch = weights.shape[1]
    for first in range(0, len(rows), PACK):
        for channel in range(0, channels, PACK):
            store_transposed(weights, channel * pitch + first, pitch, blocks[channel:], rows[first:])
