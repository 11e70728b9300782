"""Compiled passes over parameter vectors. `runs` is a table of (start, length), in the order of the values."""

from typing import Any

import numpy as np

from fedsnn.learning.simd import add_span, kernel, take_difference_span, take_span

Array = Any  # numba infers the types
MAGNITUDE = 0x7FFFFFFF  # without their sign, floats order as their bits do, and NaN comes last


@kernel
def add_values(vector: Array, runs: Array, values: Array, factor: float) -> None:
    """vector[runs] += factor · values."""
    at = 0
    for run in range(len(runs)):
        add_span(vector, runs[run, 0], values, at, runs[run, 1], np.float32(factor))
        at += runs[run, 1]


@kernel
def take_values(vector: Array, runs: Array, values: Array) -> None:
    """values = vector[runs], and vector[runs] = 0."""
    at = 0
    for run in range(len(runs)):
        take_span(vector, runs[run, 0], values, at, runs[run, 1])
        at += runs[run, 1]


@kernel
def take_difference(weights: Array, reference: Array, runs: Array, values: Array) -> None:
    """values = (weights − reference)[runs], and weights[runs] = reference[runs]."""
    at = 0
    for run in range(len(runs)):
        take_difference_span(weights, reference, runs[run, 0], values, at, runs[run, 1])
        at += runs[run, 1]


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
def largest_magnitude(bits: Array) -> int:
    """The bits of the largest absolute value among float32 numbers, given as int32."""
    largest = np.int32(0)
    for index in range(len(bits)):
        largest = max(largest, np.int32(bits[index] & MAGNITUDE))
    return largest


@kernel
def top_candidates(bits: Array, roles: Array, count: int) -> Array:
    """A few more synaptic positions than the `count` of the largest magnitude, found by a histogram."""
    histogram = np.zeros(1 << 12, np.int64)
    for index in range(len(bits)):
        histogram[np.uint64((bits[index] & MAGNITUDE) >> 19)] += roles[index] >= 0
    lowest, found = len(histogram), 0
    while found < count and lowest > 0:
        lowest -= 1
        found += histogram[lowest]
    positions, at = np.empty(found, np.int64), 0
    for index in range(len(bits)):
        if bits[index] & MAGNITUDE >= lowest << 19 and roles[index] >= 0:
            positions[at] = index
            at += 1
    return positions
