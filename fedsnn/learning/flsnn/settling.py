"""Adding FL-SNN's pending updates into its stored weights. `kernels.py` explains them."""

from typing import Any

import numpy as np

from fedsnn.kernels.compiler import kernel, part
from fedsnn.kernels.memory import PACK, aligned_empty
from fedsnn.kernels.packs import lowest_bit, prefetch
from fedsnn.learning.flsnn.rows import ADD, REPLACE, clear, sum_rows
from fedsnn.learning.flsnn.timeline import UNSETTLED, USED, Array, Timeline, Wiring

ROWS_AHEAD = 2  # of the weights, to fetch while one is being changed
FIRST_ROW = np.zeros(1, np.int32)


@part
def copy(out: Array, values: Array) -> None:
    """Copy values to the start of `out`, first to last."""
    for index in range(len(values)):
        out[index] = values[index]


@kernel
def filtered_pending(wiring: Wiring, line: Timeline) -> Array:
    """slots × (bases, learners): Σ_d a[k, d] · pending[slot + 1 + d], for all slots as one long row."""
    used, learners, (bases, length) = line.counters[USED], wiring.mask.shape[1], wiring.bases.shape
    later, sums = np.zeros((used + length, learners), np.float32), np.empty((used, learners), np.float32)
    copy(later.ravel(), line.pending[1:used].ravel())
    filtered = aligned_empty(used * bases * learners).reshape(used, bases * learners)
    for basis in range(bases):
        first, stop = wiring.basis_spans[basis, 0], wiring.basis_spans[basis, 1]
        sum_rows(sums.ravel(), later[first:], wiring.bases[basis, first:stop], REPLACE)
        for slot in range(used):
            sum_rows(
                filtered[slot, basis * learners : (basis + 1) * learners], sums[slot:], FIRST_ROW, REPLACE
            )
    return filtered


@part
def list_spikes(words: Array, slots: Array, counts: Array) -> None:
    """For each of the 64 neurons in these words, the slots in which it spiked, and their number."""
    clear(counts)
    for slot in range(len(words)):
        bits = words[slot]
        while bits:
            bit = np.uint64(lowest_bit(bits))  # unsigned, which spares the test for a negative index
            slots[bit, np.uint64(counts[bit])] = slot
            counts[bit] += 1
            bits &= bits - np.uint64(1)


@kernel
def apply_pending(wiring: Wiring, line: Timeline, synaptic: Array) -> None:
    """synaptic += Σ_t pending[t] · x(t): filter `pending` backwards in time, then add one row per spike."""
    used, bases, learners = line.counters[USED], len(wiring.bases), wiring.mask.shape[1]
    filtered = filtered_pending(wiring, line)
    slots, counts, changing = np.empty((64, used), np.int32), np.empty(64, np.int64), np.empty(64, np.int64)
    for word in range(len(line.spikes)):
        list_spikes(line.spikes[word, :used], slots, counts)
        first, found = 64 * word, 0
        rows = synaptic[first : first + 64]
        for row in range(len(rows)):
            changing[found] = row
            found += (counts[row] > 0) & (wiring.fan_out[first + row] > 0)
        for index in range(found):
            row, ahead = changing[index], changing[min(index + ROWS_AHEAD, found - 1)] * bases * learners
            for at in range(ahead, ahead + bases * learners, PACK):
                prefetch(rows, at)
            sum_rows(rows[row], filtered, slots[row, : counts[row]], ADD)
            if wiring.fan_out[first + row] < learners:
                for basis in range(bases):
                    for learner in range(learners):
                        rows[row, basis * learners + learner] *= wiring.mask[first + row, learner]


@part
def drop_first(values: Array, count: int, used: int) -> None:
    """Remove the first `count` of the `used` values, and move the others up."""
    copy(values, values[count:used])
    clear(values[used - count : used])


@kernel
def settle(bundle: Any) -> None:
    """Store the pending updates, and forget the slots that have left the eligibility trace."""
    wiring, _, line, synaptic = bundle.parts
    apply_pending(wiring, line, synaptic)
    used, learners = line.counters[USED], line.errors.shape[1]
    bases, length = wiring.bases.shape
    clear(line.pending[:used].ravel())
    clear(line.own_weights[:bases].ravel())
    dropped = 0
    while dropped + length < used and line.trace_shares[dropped + length] == 0:
        dropped += 1
    for word in range(len(line.spikes)):
        drop_first(line.spikes[word], dropped, used)
    drop_first(line.errors.ravel(), dropped * learners, used * learners)
    drop_first(line.trace_shares, dropped, used)
    line.counters[USED], line.counters[UNSETTLED] = used - dropped, 0
