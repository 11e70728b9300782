"""FL-SNN driven by events: the equations of `torch_engine.py`, at a cost that follows the spikes.

Forward, a spike adds its row of weights into that step's sum, and the bases filter those small sums.

Learning stores no trace for each synapse, because every update is a combination of recent traces x(t):

    W[j,k,i] = stored[j,k,i] + Σ_t pending[t,i] · x[j,k](t)

A local update changes only `pending`. The potentials are exact meanwhile, since the pending part of u[i](now)
is Σ_t pending[t,i] · ⟨x(t), x(now)⟩, and those products follow from how many spikes two steps share. `settle`
adds the pending part into the stored weights, in one pass over the rows that spiked.

The recent past is a *timeline* of slots, one for each step. A reset appends `length` silent slots.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fedsnn.kernels.compiler import kernel, part
from fedsnn.kernels.memory import aligned_empty
from fedsnn.kernels.packs import lowest_bit, popcount
from fedsnn.learning.flsnn.rows import ADD, REPLACE, clear, sum_rows
from fedsnn.learning.flsnn.rule import FLOAT32_RESOLUTION
from fedsnn.learning.flsnn.settling import settle
from fedsnn.learning.flsnn.timeline import (
    BASELINE,
    SIGNAL,
    UNSETTLED,
    USED,
    Array,
    Constants,
    Timeline,
    Wiring,
)

NEGLIGIBLE = 1e-15  # smaller errors and traces become zero: arithmetic on denormal numbers is very slow


class Ring(NamedTuple):
    """What the last `length` slots contribute to the next potential. Rebuilt from the timeline."""

    sums: Array  # length × (bases, learners): the summed rows of the neurons that spiked
    sums_by_basis: Array  # the same memory as (length, bases) × learners
    own_spikes: Array  # length × learners
    fan_in: Array  # length × learners: the spikes that reached each learner
    overlaps: Array  # groups × length × slots: the spikes shared with every slot


@part
def sigmoid(potential: float) -> np.float32:
    """The probability of a spike at this potential."""
    return np.float32(1) / (np.float32(1) + math.exp(-potential))


@part
def log_probability(spike: bool, potential: float) -> float:
    """ln P(spike | potential), without overflow."""
    margin = potential if spike else -potential
    return min(margin, 0) - math.log1p(math.exp(-abs(margin)))


@part
def copy_inputs(spiking: Array, offsets: Array, active: Array, row: int) -> int:
    """List one step's input spikes in `spiking`, and return their number."""
    inputs = active[offsets[row] : offsets[row + 1]]
    for index in range(len(inputs)):
        spiking[index] = inputs[index]
    return len(inputs)


@part
def record(wiring: Wiring, ring: Ring, synaptic: Array, place: int, spiking: Array) -> None:
    """Put one step's spikes into a place of the ring."""
    sum_rows(ring.sums[place], synaptic, spiking, REPLACE)
    clear(ring.own_spikes[place])
    for index in range(len(spiking) - 1, -1, -1):
        if spiking[index] < wiring.inputs:
            break
        ring.own_spikes[place, spiking[index] - wiring.inputs] = 1


@part
def stored_potential(
    wiring: Wiring, ring: Ring, rotation: int, own_weights: Array, own_traces: Array, potential: Array
) -> None:
    """u from the stored weights. `own_traces` gets (x of the neuron itself, y, 1), or its last rows."""
    sum_rows(potential, ring.sums_by_basis, wiring.ring_bases[rotation], REPLACE)
    filters = wiring.ring_own_filters[rotation]
    for row in range(len(own_traces) - 1):
        sum_rows(own_traces[row], ring.own_spikes, filters[len(filters) + 1 - len(own_traces) + row], REPLACE)
    for row in range(len(own_traces)):
        for neuron in range(len(potential)):
            potential[neuron] += own_weights[row, neuron] * own_traces[row, neuron]


@part
def add_pending(
    wiring: Wiring, ring: Ring, line: Timeline, now: int, products: Array, potential: Array
) -> None:
    """u[i] += Σ_t pending[t,i] · ⟨x(t), x(now)⟩."""
    length = len(ring.sums)
    for group in range(len(wiring.group_sources)):
        clear(products[: now - length])
        for delay in range(length):
            shifted = ring.overlaps[group][:, length - 1 - delay :]
            sum_rows(products[: now - length], shifted, wiring.ring_products[now % length, delay], ADD)
        first, stop = wiring.group_bounds[group], wiring.group_bounds[group + 1]
        sum_rows(potential[first:stop], line.pending[length:, first:], products[: now - length], ADD)


@part
def observe(
    wiring: Wiring, rule: Constants, ring: Ring, line: Timeline, synaptic: Array, slot: int, spiking: Array
) -> None:
    """Bring the ring up to date with a slot, whose spikes are `spiking`."""
    length, spikes = len(ring.sums), line.spikes
    place = slot % length
    record(wiring, ring, synaptic, place, spiking)
    if rule.basis_scores:
        sum_rows(ring.fan_in[place], wiring.mask, spiking, REPLACE)
    for group in range(len(wiring.group_sources)):
        overlaps = ring.overlaps[group]
        clear(overlaps[place, : slot + 1])
        for word in range(len(spikes)):
            mine = spikes[word, slot] & wiring.group_sources[group, word]
            if mine:
                for other in range(slot + 1):
                    overlaps[place, other] += np.float32(np.int32(popcount(mine & spikes[word, other])))
        for other in range(max(slot - length + 1, 0), slot):
            overlaps[other % length, slot] = overlaps[place, other]


@part
def rebuild(
    wiring: Wiring, rule: Constants, ring: Ring, line: Timeline, synaptic: Array, spiking: Array
) -> None:
    """Fill the ring from the timeline's last slots and the stored weights."""
    for slot in range(line.counters[USED] - len(ring.sums), line.counters[USED]):
        count = 0
        for word in range(len(line.spikes)):
            bits = line.spikes[word, slot]
            while bits:
                spiking[count] = 64 * word + lowest_bit(bits)
                bits &= bits - np.uint64(1)
                count += 1
        observe(wiring, rule, ring, line, synaptic, slot, spiking[:count])


@part
def append(
    wiring: Wiring, rule: Constants, ring: Ring, line: Timeline, synaptic: Array, spiking: Array
) -> None:
    """Add a slot with these spikes to the timeline and the ring."""
    slot = line.counters[USED]
    line.counters[USED] += 1
    for neuron in spiking:
        line.spikes[neuron >> 6, slot] |= np.uint64(1) << np.uint64(neuron & 63)
        line.spike_counts[neuron] += 1
    observe(wiring, rule, ring, line, synaptic, slot, spiking)


@kernel
def local_update(
    wiring: Wiring, rule: Constants, line: Timeline, own_gradient: Array, window_signal: float, lr: float
) -> None:
    """Close a window, whose slots have a trace share of −1."""
    kappa, signals = rule.kappa, line.signals
    signals[SIGNAL] = kappa * signals[SIGNAL] + (1 - kappa) * window_signal
    gains = np.full(own_gradient.shape[1], lr, np.float32)
    for neuron in range(wiring.hidden):
        gains[neuron] = lr * (signals[SIGNAL] - signals[BASELINE]) if rule.learning_signal else 0
    signals[BASELINE] += rule.beta * (signals[SIGNAL] - signals[BASELINE])

    for slot in range(line.counters[USED]):
        share = 1 - kappa if line.trace_shares[slot] < 0 else kappa * line.trace_shares[slot]
        line.trace_shares[slot] = share if share > (1 - kappa) * FLOAT32_RESOLUTION else 0
        if line.trace_shares[slot]:
            for neuron in range(len(gains)):
                line.pending[slot, neuron] += np.float32(share) * gains[neuron] * line.errors[slot, neuron]
    for row in range(len(own_gradient)):
        for neuron in range(len(gains)):
            trace = kappa * line.own_trace[row, neuron] + (1 - kappa) * own_gradient[row, neuron]
            line.own_trace[row, neuron] = 0 if abs(trace) < NEGLIGIBLE else trace
            line.own_weights[row, neuron] += wiring.own_signs[row, neuron] * gains[neuron] * trace
            own_gradient[row, neuron] = 0
    line.counters[UNSETTLED] += 1


@part
def add_basis_scores(wiring: Wiring, ring: Ring, line: Timeline, now: int) -> None:
    """Σ_ij |error[i] · x[j,k]|, which factors because traces are never negative."""
    bases, length = wiring.bases.shape
    for delay in range(length):
        fan_in, total = ring.fan_in[(now - 1 - delay) % length], 0.0
        for neuron in range(len(fan_in)):
            total += abs(line.errors[now, neuron]) * fan_in[neuron]
        for basis in range(bases):
            line.basis_scores[basis] += wiring.bases[basis, delay] * total


@kernel
def new_ring(wiring: Wiring, slots: int) -> Ring:
    """An empty ring, for a timeline of so many slots."""
    (bases, length), learners = wiring.bases.shape, wiring.mask.shape[1]
    sums = aligned_empty(length * bases * learners).reshape(length, bases * learners)
    clear(sums.ravel())
    return Ring(
        sums,
        sums.reshape(length * bases, learners),
        np.zeros((length, learners), np.float32),
        np.zeros((length, learners), np.float32),
        np.zeros((len(wiring.group_sources), length, slots), np.float32),
    )


@kernel
def learn(
    bundle: Any,
    offsets: Array,
    active: Array,
    time: Array,
    rows: Array,
    target: Array,
    noise: Array,
    rates: Array,
) -> None:
    """Run whole windows of these `Steps`, one for each learning rate.

    Feedback weights and biases are few, and keep an ordinary trace. So do the first rows of `own_weights`:
    the overlaps of a group count a neuron's own spikes as if it had a synapse onto itself, and these rows
    learn the same update with the opposite sign, which cancels it.
    """
    wiring, rule, line, synaptic = bundle.parts
    (neurons, learners), length = wiring.mask.shape, wiring.bases.shape[1]
    ring = new_ring(wiring, len(line.errors))
    potential, products = np.empty(learners, np.float32), np.empty(len(line.errors), np.float32)
    own_traces = np.ones(line.own_weights.shape, np.float32)
    own_gradient = np.zeros(line.own_weights.shape, np.float32)
    spiking = np.empty(neurons, np.int32)
    window_signal, taught, ring_is_current = 0.0, 0, False
    for step in range(len(time)):
        if not ring_is_current:
            rebuild(wiring, rule, ring, line, synaptic, spiking)
            ring_is_current = True
        if time[step] == 0 and not wiring.refractory_steps:
            for _ in range(length):
                append(wiring, rule, ring, line, synaptic, spiking[:0])
        now, teaches = line.counters[USED], time[step] >= 0
        stored_potential(wiring, ring, now % length, line.own_weights, own_traces, potential)
        if line.counters[UNSETTLED]:
            add_pending(wiring, ring, line, now, products, potential)

        count = copy_inputs(spiking, offsets, active, rows[step]) if teaches else 0
        for neuron in range(learners):
            probability, is_hidden = sigmoid(potential[neuron]), neuron < wiring.hidden
            spike = noise[step, neuron] < probability if is_hidden else target[step, neuron - wiring.hidden]
            spiking[count] = wiring.inputs + neuron
            count += spike
            if teaches:
                error = np.float32(spike) - probability
                line.errors[now, neuron] = 0 if abs(error) < NEGLIGIBLE else error
                likelihood = log_probability(spike, potential[neuron])
                prior = rule.log_rate if spike else rule.log_silence
                window_signal += -rule.alpha * (likelihood - prior) if is_hidden else likelihood
        if teaches:
            taught += 1
            line.trace_shares[now] = -1
            for row in range(len(own_traces)):
                for neuron in range(learners):
                    own_gradient[row, neuron] += line.errors[now, neuron] * own_traces[row, neuron]
            if rule.basis_scores:
                add_basis_scores(wiring, ring, line, now)
        append(wiring, rule, ring, line, synaptic, spiking[:count])

        if teaches and taught % rule.deltas == 0:
            local_update(wiring, rule, line, own_gradient, window_signal, rates[taught // rule.deltas - 1])
            window_signal = 0.0
            if line.counters[UNSETTLED] == rule.settle_every:
                settle(bundle)
                ring_is_current = False


@kernel
def run_free(
    wiring: Wiring, synaptic: Array, own_weights: Array, offsets: Array, active: Array, noise: Array
) -> tuple[Array, Array]:
    """See `FLSNNEngine.run_free`. `own_weights` holds the feedback weights and the biases."""
    examples, steps, learners = noise.shape
    rest, length = wiring.refractory_steps, wiring.bases.shape[1]
    potentials = np.empty((examples, steps - rest, learners), np.float32)
    spikes = np.empty((examples, steps - rest, learners), np.uint8)
    own_traces, spiking = np.ones(own_weights.shape, np.float32), np.empty(len(synaptic), np.int32)
    for example in range(examples):
        ring = new_ring(wiring, np.int64(0))
        for step in range(steps):
            time = max(step - rest, 0)  # refractory steps write where the first real step overwrites
            potential = potentials[example, time]
            stored_potential(wiring, ring, step % length, own_weights, own_traces, potential)
            count = (
                copy_inputs(spiking, offsets, active, example * (steps - rest) + time) if step >= rest else 0
            )
            for neuron in range(learners if step >= rest else wiring.hidden):
                spike = noise[example, step, neuron] < sigmoid(potential[neuron])
                spikes[example, time, neuron] = spike
                spiking[count] = wiring.inputs + neuron
                count += spike
            record(wiring, ring, synaptic, step % length, spiking[:count])
    return potentials, spikes
