"""The two compiled passes of a steady round. `steady.py` explains the board that they work on.

A vector is a table of `rows`, whose columns each belong to a group, and then a tail that is always sent.
"""

from typing import NamedTuple

import numpy as np

from fedsnn.federation.selection_kernels import group_squares
from fedsnn.kernels.compiler import Array, inlined, lean_kernel
from fedsnn.kernels.memory import PACK
from fedsnn.kernels.packs import filled, if_above, load, magnitude, prefetch, store, total

ROWS_AHEAD = 4


class Table(NamedTuple):
    """The shape of a vector's table, and room for the passes over it."""

    rows: int
    column_groups: Array
    sums: Array  # for each column
    norms: Array  # for each group, and one more
    is_sent: Array  # the same
    starts: Array  # of the packs of a row that some client sends
    factors: Array  # clients × (the columns, a pack of zeros, and a pack for the tail)


def new_table(rows: int, column_groups: Array, groups: int, clients: int) -> Table:
    """A table with its room."""
    period = len(column_groups)
    by_group = np.zeros(groups + 1), np.zeros(groups + 1, np.bool_)
    starts, factors = np.zeros(period + 1, np.int64), np.zeros((clients, period + 2 * PACK), np.float32)
    return Table(rows, column_groups, np.zeros(period, np.float32), *by_group, starts, factors)


@lean_kernel
def choose(weights: Array, model: Array, table: Table, count: int, chosen: Array) -> float:
    """Flag the `count` groups that differ most from the model. Returns a bound on the values to send."""
    norms, squares = table.norms, 0.0
    group_squares(weights, model, table.rows, table.column_groups, table.sums, norms)
    for group in range(len(chosen)):
        better = 0
        for other in range(len(chosen)):
            better += norms[other] >= norms[group] if other < group else norms[other] > norms[group]
        chosen[group] = better < count
        squares += norms[group]
    tail = filled(0)
    for at in range(table.rows * len(table.column_groups) // PACK * PACK, len(weights), PACK):
        tail += magnitude(load(weights, at) - load(model, at))
    return 2 * (squares**0.5 + total(tail))


@inlined
def average_pack(vectors: Array, at: int, factors: Array, column: int, weight: np.float32) -> None:
    """Hold the round for one pack of each vector. A client's factor is 0 where it sends nothing."""
    size, columns = vectors.shape[1], factors.shape[1]
    model, change = load(vectors, at), filled(0)
    for client in range(len(factors)):
        difference = load(vectors, (client + 1) * size + at) - model
        change += load(factors, client * columns + column) * difference
    change /= weight
    model += change
    store(vectors, at, model)
    for client in range(len(factors)):
        own = (client + 1) * size + at
        sent = load(factors, client * columns + column)
        store(vectors, own, if_above(sent, 0, model, load(vectors, own) + change))


@lean_kernel
def average(vectors: Array, table: Table, chosen: Array, shares: Array, weight: np.float32) -> int:
    """Add the mean of the chosen differences to the model, `vectors[0]`, and to every client's weights.

    What a client has sent leaves its weights. Returns the number of groups that have changed.
    """
    rows, column_groups, _, _, is_sent, starts, factors = table
    (clients, groups), period, size = chosen.shape, len(column_groups), vectors.shape[1]
    changed = packs = 0
    for group in range(groups):
        is_sent[group] = False
    for client in range(clients):
        store(factors[client], period + PACK, filled(shares[client]))
        for column in range(period):
            group = column_groups[column]
            sends = group < groups and chosen[client, group]
            factors[client, column] = shares[client] if sends else 0
            changed += sends and not is_sent[group]
            is_sent[group] |= sends
    for column in range(period):
        if is_sent[column_groups[column]] and (not packs or column >= starts[packs - 1] + PACK):
            starts[packs] = column - column % PACK
            packs += 1
    for row in range(rows):
        for pack in range(packs):
            at = row * period + starts[pack]
            for vector in range(clients + 1):
                prefetch(vectors, vector * size + at + ROWS_AHEAD * period)
            average_pack(vectors, at, factors, starts[pack], weight)
    for at in range(rows * period, size - PACK + 1, PACK):
        average_pack(vectors, at, factors, period + PACK, weight)
    return changed
