"""Kernels that scatter an event to the neurons that it reaches, for currents and for gradients.

With channels last, a unit reaches a few contiguous runs of neurons: one in a dense layer, and one for each
row of a kernel. Its weights for them are one contiguous block.
"""

from typing import NamedTuple

import numpy as np

from fedsnn.kernels.compiler import Array, inlined, lean_kernel, part
from fedsnn.kernels.memory import PACK
from fedsnn.kernels.packs import filled, item, load, put, store, total
from fedsnn.snn.compiled.events import ONE, Events, span, value_of
from fedsnn.snn.compiled.tiles import Terms, add_sum

ONE_PACK, FOUR_PACKS = np.int64(PACK), np.int64(4 * PACK)  # plain ints would each compile `add_dots` anew


class Buckets(NamedTuple):
    """Room to sort events by where they add to, so that each place is written once for all of them."""

    of_unit: Array  # for each unit of the source, its bucket
    goals: Array  # for each bucket, where its sum goes
    tops: Array  # where each bucket's next term goes. Between uses that is its number times `room`.
    room: int
    offsets: Array
    values: Array


class Connectivity(NamedTuple):
    """Where each unit of a source has its weights, and which neurons it reaches."""

    blocks: Array  # for each unit of the source, where its weights begin
    places: Array  # and where its first run of neurons begins
    runs: int
    run: int  # neurons in a run
    pitch: int  # from one run to the next
    dense: bool


@inlined
def add_to_bucket(buckets: Buckets, offsets: Array, shift: int, events: Events, index: int) -> None:
    """Put one event into its bucket."""
    unit = item(events.units, index)
    bucket = item(buckets.of_unit, unit)
    top = item(buckets.tops, bucket)
    put(buckets.tops, bucket, top + 1)
    put(buckets.offsets, top, item(offsets, unit) + shift)
    if len(events.values):
        put(buckets.values, top, item(events.values, index))


@inlined
def fill_buckets(buckets: Buckets, offsets: Array, shift: int, events: Events, start: int, stop: int) -> None:
    """Sort a stretch of events into the buckets.

    Neighbours often share a bucket, and would wait for its top. So four parts of the stretch take turns.
    """
    stretch = (stop - start) >> 2
    for index in range(start, start + stretch):
        for turn in range(4):
            add_to_bucket(buckets, offsets, shift, events, index + turn * stretch)
    for index in range(start + 4 * stretch, stop):
        add_to_bucket(buckets, offsets, shift, events, index)


@inlined
def add_buckets(
    connectivity: Connectivity,
    buckets: Buckets,
    valued: bool,
    rows: Array,
    row_pitch: int,
    out: Array,
    out_pitch: int,
) -> None:
    """Add up each bucket's rows, run by run, and leave the buckets empty."""
    values = buckets.values if valued else buckets.values[:0]
    for bucket in range(len(buckets.goals)):
        bottom, top = bucket * buckets.room, item(buckets.tops, bucket)
        put(buckets.tops, bucket, bottom)
        for run in range(connectivity.runs if top > bottom else 0):
            at = item(buckets.goals, bucket) + run * out_pitch
            add_sum(
                out,
                at,
                connectivity.run,
                rows,
                run * row_pitch,
                Terms(buckets.offsets, values, bottom, top),
                None,
            )


@part
def drive_dense(
    connectivity: Connectivity, weights: Array, events: Events, example: int, step: int, currents: Array
) -> None:
    """Add the currents that one step's events cause in a dense layer."""
    start, stop = span(events, example, step)
    add_sum(
        currents,
        0,
        connectivity.run,
        weights,
        0,
        Terms(events.units, events.values, start, stop),
        connectivity.blocks,
    )


@part
def drive_convolution(
    connectivity: Connectivity,
    buckets: Buckets,
    weights: Array,
    events: Events,
    example: int,
    step: int,
    currents: Array,
) -> None:
    """Add the currents that one step's events cause in a convolution."""
    start, stop = span(events, example, step)
    fill_buckets(buckets, connectivity.blocks, 0, events, start, stop)
    add_buckets(
        connectivity, buckets, len(events.values) > 0, weights, connectivity.run, currents, connectivity.pitch
    )


@inlined
def add_dots(
    connectivity: Connectivity,
    weights: Array,
    current_gradient: Array,
    units: Array,
    keep: Array,
    spike_gradient: Array,
    run: int,
    turn: int,
) -> None:
    """`pull`, with so many floats in each turn of the innermost loop."""
    for index in range(len(units)):
        unit = np.uint32(item(units, index))
        block, sums = item(connectivity.blocks, unit), filled(0)
        for at in range(0, run, turn):
            some = load(weights, block + at) * load(current_gradient, at)
            for next_at in range(PACK, turn, PACK):
                some += load(weights, block + at + next_at) * load(current_gradient, at + next_at)
            sums += some
        spike_gradient[unit] += total(sums) * (item(keep, unit) if len(keep) else ONE)


@part
def pull(
    connectivity: Connectivity,
    weights: Array,
    current_gradient: Array,
    units: Array,
    keep: Array,
    spike_gradient: Array,
) -> None:
    """Add the gradient by the spikes of some `units` of a dense layer. `keep` may be empty.

    Each branch has constants with which the compiler unrolls the loops.
    """
    if connectivity.run % (4 * PACK) == 0:
        add_dots(
            connectivity, weights, current_gradient, units, keep, spike_gradient, connectivity.run, FOUR_PACKS
        )
    elif connectivity.run == PACK:  # a readout of few classes
        add_dots(connectivity, weights, current_gradient, units, keep, spike_gradient, ONE_PACK, ONE_PACK)
    else:
        add_dots(
            connectivity, weights, current_gradient, units, keep, spike_gradient, connectivity.run, ONE_PACK
        )


@lean_kernel
def add_gradient(
    connectivity: Connectivity, gradient: Array, events: Events, current_gradient: Array, steps: int
) -> None:
    """Add to the weights' `gradient`, event by event."""
    for example in range(len(current_gradient)):
        for step in range(steps):
            start, stop = span(events, example, step)
            row = current_gradient[example, step]
            for index in range(start, stop):
                unit, value = item(events.units, index), value_of(events, index)
                block, place = item(connectivity.blocks, unit), item(connectivity.places, unit)
                if connectivity.runs * connectivity.run == PACK:  # a readout of few classes
                    store(gradient, block, load(gradient, block) + value * load(row, place))
                    continue
                for _ in range(connectivity.runs):
                    for at in range(0, connectivity.run, PACK):
                        store(
                            gradient, block + at, load(gradient, block + at) + value * load(row, place + at)
                        )
                    block, place = block + connectivity.run, place + connectivity.pitch


@lean_kernel
def add_bucketed_gradient(
    connectivity: Connectivity,
    buckets: Buckets,
    gradient: Array,
    events: Events,
    current_gradient: Array,
    steps: int,
    together: int,
) -> None:
    """Add to the weights' `gradient`, with a bucket for each block that holds `together` steps' events."""
    for example in range(len(current_gradient)):
        for first in range(0, steps, together):
            for step in range(first, min(first + together, steps)):
                start, stop = span(events, example, step)
                fill_buckets(
                    buckets, connectivity.places, step * current_gradient.shape[2], events, start, stop
                )
            add_buckets(
                connectivity,
                buckets,
                len(events.values) > 0,
                current_gradient[example],
                connectivity.pitch,
                gradient,
                connectivity.run,
            )


@lean_kernel
def write_logits(
    connectivity: Connectivity, weights: Array, bias: Array, events: Events, logits: Array, steps: int
) -> None:
    """Write a readout's logits, as examples × steps × classes."""
    for example in range(len(logits)):
        for step in range(steps):
            row = logits[example, step]
            for label in range(len(row)):
                row[label] = bias[label] if label < len(bias) else 0
            drive_dense(connectivity, weights, events, example, step, row)


@lean_kernel
def add_rate_gradient(
    connectivity: Connectivity,
    weights: Array,
    current_gradient: Array,
    units: Array,
    keep: Array,
    rate_gradient: Array,
) -> None:
    """Add the gradient by a dense layer's rates, from the first step of a readout's."""
    for example in range(len(current_gradient)):
        pull(
            connectivity, weights, current_gradient[example, 0], units, keep[example], rate_gradient[example]
        )
