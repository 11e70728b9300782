"""Compiled passes over parameter vectors.

`runs` is a table of (start, length), in the order of the values. Runs are too short for numba's own vector
loops, so they go eight floats at a time. The last eight overlap the ones before, and so are read first.
"""

from typing import Any

import numpy as np

from fedsnn.learning.simd import LANES, kernel, load, plus_scaled, store

Array = Any  # numba infers the types
MAGNITUDE = 0x7FFFFFFF  # without their sign, floats order as their bits do, and NaN comes last


@kernel
def add_values(vector: Array, runs: Array, values: Array, factor: np.float32) -> None:
    """vector[runs] += factor · values."""
    at = 0
    for run in range(len(runs)):
        start, length = runs[run, 0], runs[run, 1]
        if length < LANES:
            for index in range(length):
                vector[start + index] += factor * values[at + index]
        else:
            last = length - LANES
            ending = plus_scaled(load(vector, start + last), factor, load(values, at + last))
            for index in range(0, last, LANES):
                store(
                    vector,
                    start + index,
                    plus_scaled(load(vector, start + index), factor, load(values, at + index)),
                )
            store(vector, start + last, ending)
        at += length


@kernel
def take_difference(weights: Array, reference: Array, runs: Array, values: Array) -> None:
    """values = (weights − reference)[runs], and weights[runs] = reference[runs]. No reference means zeros."""
    at, zeros, minus = 0, np.zeros(LANES, np.float32), np.float32(-1)
    for run in range(len(runs)):
        start, length = runs[run, 0], runs[run, 1]
        if length < LANES:
            for index in range(length):
                value = zeros[0] if reference is None else reference[start + index]
                values[at + index], weights[start + index] = weights[start + index] - value, value
        else:
            last = length - LANES
            ending = load(weights, start + last)
            for index in range(0, last, LANES):
                base = load(zeros, 0) if reference is None else load(reference, start + index)
                store(values, at + index, plus_scaled(load(weights, start + index), minus, base))
                store(weights, start + index, base)
            base = load(zeros, 0) if reference is None else load(reference, start + last)
            store(values, at + last, plus_scaled(ending, minus, base))
            store(weights, start + last, base)
        at += length


@kernel
def column_squares(weights: Array, reference: Array, rows: int, period: int) -> Array:
    """The squared differences of the first rows × period entries, summed over the rows."""
    sums = np.zeros(period, np.float32)
    for row in range(rows):
        ours, theirs = (
            weights[row * period : (row + 1) * period],
            reference[row * period : (row + 1) * period],
        )
        for column in range(period):
            sums[column] += (ours[column] - theirs[column]) ** 2
    return sums


@kernel
def largest_magnitude(bits: Array) -> np.int32:
    """The bits of the largest absolute value among float32 numbers, given as int32."""
    largest = np.int32(0)
    for index in range(len(bits)):
        largest = max(largest, np.int32(bits[index] & MAGNITUDE))
    return largest


@kernel
def top_candidates(bits: Array, roles: Array, count: int, stride: int) -> Array:
    """The synaptic positions above a magnitude, which a histogram of every `stride`-th entry picks.

    With a stride of 1 there are at least `count` of them. With a longer one there very likely are.
    """
    histogram = np.zeros(1 << 12, np.int32)
    for index in range(0, len(bits), stride):
        histogram[(bits[index] & MAGNITUDE) >> 19] += roles[index] >= 0
    lowest, sampled, wanted = len(histogram), 0, count / stride
    while sampled < wanted + 4 * wanted**0.5 and lowest > 0:
        lowest -= 1
        sampled += histogram[lowest]
    positions, found = np.empty(len(bits), np.int32), 0
    for index in range(len(bits)):
        if bits[index] & MAGNITUDE >= lowest << 19 and roles[index] >= 0:
            positions[found] = index
            found += 1
    return positions[:found]


@kernel
def entry_runs(positions: Array, roles: Array, more_runs: Array) -> Array:
    """A run for each of these positions, and then `more_runs`."""
    runs = np.empty((len(positions) + len(more_runs), 2), np.int64)
    for index in range(len(positions)):
        position = positions[index]
        if not (positions[index - 1] if index else -1) < position < len(roles) or roles[position] < 0:
            raise ValueError("entries must be distinct positions of synaptic weights that exist")
        runs[index, 0], runs[index, 1] = position, 1
    for index in range(len(more_runs)):
        runs[len(positions) + index, 0], runs[len(positions) + index, 1] = more_runs[index]
    return runs
