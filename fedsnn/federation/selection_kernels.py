"""Compiled passes over parameter vectors.

`runs` is a table of (start, length), in the order of the values. Runs are too short for numba's own vector
loops, so they go eight floats at a time. The last eight overlap the ones before, and so are read first.
"""

import numpy as np

from fedsnn.kernels.compiler import Array, kernel, lean_kernel, part
from fedsnn.kernels.memory import PACK
from fedsnn.kernels.packs import (
    HALF_PACK,
    MAGNITUDE,
    filled,
    halved,
    lanes_reaching,
    load_half,
    lowest_bit,
    popcount,
    prefetch,
    store,
)
from fedsnn.learning.layout import Layout

WHOLE = Layout.WHOLE
RUNS_AHEAD, FLOATS_AHEAD = 16, 1024
SAMPLING_STRIDE = 31  # a prime, so that it falls on every basis and neuron


@part
def fetch_ahead(vector: Array, runs: Array, run: int) -> None:
    """Prefetch a later run, since the processor cannot foresee where short ones lie."""
    if run + RUNS_AHEAD < len(runs):
        start, length = runs[run + RUNS_AHEAD, 0], min(runs[run + RUNS_AHEAD, 1], 16 * PACK)
        for at in range(start, start + length, PACK):
            prefetch(vector, at)
        prefetch(vector, start + length - 1)


@part
def add_run(vector: Array, start: int, values: Array, at: int, length: int, factor: np.float32) -> None:
    """Add `length` scaled values, from `at` on, to the vector from `start` on."""
    if length < HALF_PACK:
        for index in range(length):
            vector[start + index] += factor * values[at + index]
    else:
        last = length - HALF_PACK
        ending = load_half(vector, start + last) + factor * load_half(values, at + last)
        for index in range(0, last, HALF_PACK):
            store(
                vector,
                start + index,
                load_half(vector, start + index) + factor * load_half(values, at + index),
            )
        store(vector, start + last, ending)


@lean_kernel
def add_values(vector: Array, runs: Array, values: Array, factor: float) -> None:
    """vector[runs] += factor · values."""
    at = np.int64(0)
    for run in range(len(runs)):
        fetch_ahead(vector, runs, run)
        add_run(vector, runs[run, 0], values, at, runs[run, 1], np.float32(factor))
        at += runs[run, 1]


@lean_kernel
def add_within(total: Array, total_runs: Array, runs: Array, values: Array, factor: float) -> None:
    """total[runs] += factor · values, where `total` holds only the values of the covering `total_runs`."""
    at = outer = outer_at = np.int64(0)
    for run in range(len(runs)):
        while not 0 <= runs[run, 0] - total_runs[outer, 0] < total_runs[outer, 1]:
            outer_at, outer = outer_at + total_runs[outer, 1], outer + 1
        add_run(
            total,
            outer_at + runs[run, 0] - total_runs[outer, 0],
            values,
            at,
            runs[run, 1],
            np.float32(factor),
        )
        at += runs[run, 1]


@lean_kernel
def take_difference(weights: Array, reference: Array, runs: Array, values: Array) -> None:
    """values = (weights − reference)[runs], and weights[runs] = reference[runs]. No reference means zeros."""
    at, zeros = 0, halved(filled(0))
    for run in range(len(runs)):
        fetch_ahead(weights, runs, run)
        if reference is not None:
            fetch_ahead(reference, runs, run)
        start, length = runs[run, 0], runs[run, 1]
        if length < HALF_PACK:
            for index in range(length):
                value = np.float32(0) if reference is None else reference[start + index]
                values[at + index], weights[start + index] = weights[start + index] - value, value
        else:
            last = length - HALF_PACK
            ending = load_half(weights, start + last)
            for index in range(0, last, HALF_PACK):
                base = zeros if reference is None else load_half(reference, start + index)
                store(values, at + index, load_half(weights, start + index) - base)
                store(weights, start + index, base)
            base = zeros if reference is None else load_half(reference, start + last)
            store(values, at + last, ending - base)
            store(weights, start + last, base)
        at += length


@lean_kernel
def group_squares(
    weights: Array, reference: Array, rows: int, column_groups: Array, sums: Array, totals: Array
) -> None:
    """Sum the squared differences of a table of entries down its columns, and those `sums` by their groups.

    The `totals` have one more place, for the columns of no group.
    """
    period = len(column_groups)
    for column in range(period):
        sums[column] = 0
    for row in range(rows):
        for at in range(row * period + FLOATS_AHEAD, (row + 1) * period + FLOATS_AHEAD, PACK):
            prefetch(weights, at)
            prefetch(reference, at)
        ours, theirs = weights[row * period :], reference[row * period :]
        for column in range(period):
            difference = ours[column] - theirs[column]
            sums[column] += difference * difference
    for group in range(len(totals)):
        totals[group] = 0
    for column in range(period):
        totals[column_groups[column]] += sums[column]


@lean_kernel
def trained_norm(weights: Array, reference: Array, roles: Array) -> float:
    """The norm of the weights, less any reference, without buffers and absent entries."""
    total = 0.0
    for index in range(len(weights)):
        value = np.float64(weights[index] if reference is None else weights[index] - reference[index])
        total += value * value if roles[index] >= WHOLE else 0.0
    return total**0.5


@lean_kernel
def largest_magnitude(values: Array) -> np.float32:
    """The largest magnitude among float32 numbers. It is NaN if any of them is."""
    largest = np.int32(0)
    for index in range(len(values)):
        largest = max(largest, np.int32(np.float32(values[index]).view(np.int32) & MAGNITUDE))
    return np.int32(largest).view(np.float32)


@part
def magnitude_bits(vector: Array, reference: Array, index: int) -> np.int32:
    """The bits of one entry's magnitude, less any reference."""
    value = vector[index] if reference is None else vector[index] - reference[index]
    return np.float32(value).view(np.int32) & MAGNITUDE


@kernel
def sampled_floor(vector: Array, reference: Array, roles: Array, count: int) -> int:
    """The bits of a magnitude that `count` synaptic entries very likely reach, from a sample of them."""
    histogram = np.zeros(1 << 12, np.int32)
    for index in range(0, len(vector), SAMPLING_STRIDE):
        histogram[magnitude_bits(vector, reference, index) >> 19] += roles[index] >= 0
    lowest, sampled, wanted = len(histogram), 0, count / SAMPLING_STRIDE
    while sampled < wanted + 4 * wanted**0.5 and lowest > 0:
        lowest -= 1
        sampled += histogram[lowest]
    return lowest << 19


@kernel
def candidates(vector: Array, reference: Array, roles: Array, floor: int) -> tuple[Array, Array]:
    """The synaptic positions whose magnitude's bits reach `floor`, ascending, and those bits."""
    size, least = len(vector), np.int32(floor)
    flags, count = np.zeros(-(-size // 64) * 8, np.uint8), 0  # a bit for each entry
    for byte in range(size // HALF_PACK):
        at = byte * HALF_PACK
        prefetch(vector, at + FLOATS_AHEAD)
        if reference is None:
            flags[byte] = lanes_reaching(load_half(vector, at), least)
        else:
            prefetch(reference, at + FLOATS_AHEAD)
            flags[byte] = lanes_reaching(load_half(vector, at) - load_half(reference, at), least)
    for index in range(size - size % HALF_PACK, size):
        flags[index // HALF_PACK] |= (magnitude_bits(vector, reference, index) >= least) << index % HALF_PACK
    words = flags.view(np.uint64)
    for word in words:
        count += popcount(word)
    positions, magnitudes, found = np.empty(count, np.int64), np.empty(count, np.int32), 0
    for at in range(len(words)):
        word = words[at]
        while word:
            positions[found] = 64 * at + lowest_bit(word)
            found += 1
            word &= word - np.uint64(1)
    found = 0
    for position in positions:  # a loop of its own, so that its loads overlap
        positions[found], magnitudes[found] = position, magnitude_bits(vector, reference, position)
        found += roles[position] >= 0
    return positions[:found], magnitudes[:found]


@kernel
def keep_largest(positions: Array, magnitudes: Array, least: np.int32, count: int) -> Array:
    """The `count` positions whose magnitudes reach `least`. Of those that equal it, the first are kept."""
    ties, kept, found = count, np.empty(count + 1, np.int64), 0
    for magnitude in magnitudes:
        ties -= magnitude > least
    for index in range(len(positions)):
        is_tie = magnitudes[index] == least
        kept[found] = positions[index]
        found += (magnitudes[index] > least) | (is_tie & (ties > 0))
        ties -= is_tie
    return kept[:count]


@kernel
def changed_entries(change: Array, roles: Array, groups: int, listed: Array) -> tuple[Array, Array]:
    """The synaptic positions that are not zero, among those `listed` in order or all, and their groups."""
    size = len(change) if listed is None else len(listed)
    positions, touched, found, last = np.empty(size, np.int64), np.zeros(groups, np.bool_), 0, -1
    for place in range(size):
        index = place if listed is None else listed[place]
        if change[index] != 0 and roles[index] >= 0 and index != last:
            positions[found], touched[roles[index]], last = index, True, index
            found += 1
    return positions[:found], touched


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
