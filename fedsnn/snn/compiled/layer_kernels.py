"""The kernels that take a layer forwards and backwards through a window of steps.

They know no neuron. At each step they call the loops that `equations.py` has made for it, by their addresses.
"""

from typing import NamedTuple

import numpy as np

from fedsnn.kernels.compiler import Array, inlined, lean_kernel, part
from fedsnn.kernels.loops import run_loop
from fedsnn.kernels.memory import PACK
from fedsnn.kernels.packs import filled, item, list_bits, load, prefetch, put, store
from fedsnn.snn.compiled.events import Events, span
from fedsnn.snn.compiled.patches import Patches, push
from fedsnn.snn.compiled.scatter import Buckets, Connectivity, drive_convolution, drive_dense, pull

SHORT_STEP = 2048  # neurons; the processor itself fetches ahead within a longer step of the record


class LayerArrays(NamedTuple):
    """What a layer's kernels work on."""

    size: int  # neurons, with their padding
    window: int  # steps that the record has room for, after the one before them
    lines: Array  # where each line of neurons begins; between them lies padding
    line: int  # its length
    constants: Array  # rows × the neurons of a line
    record: Array  # rows × (examples × (1 + window) × size)
    scratch: Array  # currents on the way forwards, and the gradient by the spikes on the way back
    outputs: Array  # of neurons that do not spike
    marks: Array  # a bit for each neuron, in words of 64
    mark_packs: Array  # the same memory, in a word for each pack


class Inflow(NamedTuple):
    """Weights, and the events that cross them. Without weights there is no such path."""

    connectivity: Connectivity
    weights: Array
    events: Events


class Currents(NamedTuple):
    """The currents from below, for all steps. A neuron gets factor · (current − centre)."""

    maps: Array  # examples × steps × neurons
    centres: Array  # steps × the channels in whole packs
    factors: Array


class GradientSources(NamedTuple):
    """Where the gradient by a layer's spikes comes from."""

    rate_gradient: Array  # examples × neurons, to be multiplied by the step's weight
    step_weights: Array
    penalty: Array  # the strength and the target rate of a penalty on single spikes
    connectivity: Connectivity  # to the layer above
    weights: Array  # empty if no gradient comes from there
    current_gradient: Array  # of the layer above
    decay: np.float32  # by which most of that gradient follows from the next step's, or 0
    keep: Array  # examples × neurons: the factors of dropout


@part
def list_marked(words: Array, units: Array, count: int) -> int:
    """Append the marked neurons to `units[:count]`, and give the new count.

    This is apart from the neurons' loops, whose loads would wait for the address of each of its stores.
    """
    for word in range(len(words)):
        if words[word]:
            count = list_bits(units, count, 64 * word, words[word])
    return count


@inlined
def fetch_ahead(layer: LayerArrays, step: int) -> None:
    """Begin to load the step of the record at this offset, in each of its rows."""
    if layer.size <= SHORT_STEP:
        for first in range(step, step + layer.record.size, layer.record.shape[1]):
            for at in range(first, first + layer.size, PACK):
                prefetch(layer.record, at)


@inlined
def advance(layer: LayerArrays, loop: int, before: int, now: int) -> None:
    """Run a forward loop from one step of the record to another, which are given by their offsets."""
    for at in layer.lines:
        records = (layer.record, before + at), (layer.record, now + at)
        written = (layer.scratch, at), (layer.outputs, at), (layer.mark_packs, at // PACK)
        run_loop(loop, layer.line, (*records, (layer.constants, 0), *written))


@inlined
def list_outputs(layer: LayerArrays, events: Events, start: int) -> int:
    """Add the marked neurons to the first `start` events, with their outputs. Give the new count."""
    stop = list_marked(layer.marks, events.units, start)
    for index in range(start, stop if len(events.values) else start):
        put(events.values, index, item(layer.outputs, item(events.units, index)))
    return stop


@inlined
def add_currents(layer: LayerArrays, currents: Currents, example: int, step: int) -> None:
    """Add one step's currents to the biases."""
    frame, centres, factors = currents.maps[example, step], currents.centres[step], currents.factors[step]
    for first in layer.lines:
        for place in range(first, first + layer.line, len(centres)):
            for channel in range(0, len(centres), PACK):
                current = (load(frame, place + channel) - load(centres, channel)) * load(factors, channel)
                store(layer.scratch, place + channel, load(layer.scratch, place + channel) + current)


@lean_kernel
def forward(
    layer: LayerArrays,
    begin: int,
    take_step: int,
    below: Inflow,
    buckets: Buckets | None,
    currents: Currents | None,
    recurrent: Inflow,
    examples: int,
    steps: int,
    resume: int,
    steady: bool,
) -> int:
    """Run a window, with the loop `begin` from step `resume` of the record. Give the number of spikes.

    The spikes go to the events of `recurrent`, whose step 0 is the one before the window. A tiled layer has
    the `currents` from below ready, and any other convolution has `buckets`. If the currents are `steady`,
    the same at all steps, `take_step` must keep them.
    """
    spikes, count, fired = recurrent.events, np.int64(0), 0
    for example in range(examples):
        first = example * (1 + layer.window) * layer.size
        advance(layer, begin, first + resume * layer.size, first)
        spikes.bounds[example, 0] = count
        spikes.bounds[example, 1] = count = list_outputs(layer, spikes, count)
        for step in range(steps):
            fetch_ahead(layer, first + (step + 1) * layer.size)
            if step == 0 or not steady:
                if currents is not None:
                    add_currents(layer, currents, example, step)
                elif buckets is None:
                    drive_dense(below.connectivity, below.weights, below.events, example, step, layer.scratch)
                else:
                    drive_convolution(
                        below.connectivity, buckets, below.weights, below.events, example, step, layer.scratch
                    )
            if len(recurrent.weights):
                drive_dense(recurrent.connectivity, recurrent.weights, spikes, example, step, layer.scratch)
            advance(layer, take_step, first + step * layer.size, first + (step + 1) * layer.size)
            spikes.bounds[example, step + 2] = count = list_outputs(layer, spikes, count)
        fired += count - spikes.bounds[example, 1]
    return fired


@lean_kernel
def list_near(layer: LayerArrays, loop: int, examples: int, steps: int, near: Events) -> None:
    """List the neurons that `loop` marks in the record, each with the value 0."""
    count = np.int64(0)
    for example in range(examples):
        near.bounds[example, 0] = count
        for step in range(steps):
            now = (example * (1 + layer.window) + step + 1) * layer.size
            advance(layer, loop, now, now)
            near.bounds[example, step + 1] = count = list_marked(layer.marks, near.units, count)
    for index in range(count):
        put(near.values, index, 0)


@inlined
def add_gathered(layer: LayerArrays, gathered: Events, example: int, step: int, keep: Array) -> None:
    """Add the gradient by the layer's output to that by its spikes. `keep` may be empty."""
    start, stop = span(gathered, example, step)
    for index in range(start, stop):
        unit, gradient = item(gathered.units, index), item(gathered.values, index)
        put(
            layer.scratch,
            unit,
            item(layer.scratch, unit) + (gradient * item(keep, unit) if len(keep) else gradient),
        )


@inlined
def seed_step(
    layer: LayerArrays, loop: int, now: int, sources: GradientSources, example: int, step: int
) -> None:
    """Write the gradient by the spikes that comes from no other neuron, and mark where ψ may not be 0."""
    for at in layer.lines:
        rates = (sources.rate_gradient, example * layer.size + at), (sources.step_weights, step)
        written = (layer.scratch, at), (layer.mark_packs, at // PACK)
        own = (layer.record, now + at), (layer.constants, 0)
        run_loop(loop, layer.line, (*own, *rates, (sources.penalty, 0), *written))


@inlined
def step_back(layer: LayerArrays, loop: int, now: int, gradient: Array, sums: Array, carry: Array) -> None:
    """From the gradient by a step's spikes to that by its currents, the constants and the last state."""
    for at in layer.lines:
        records = (layer.record, now - layer.size + at), (layer.record, now + at)
        written = (gradient, at), (sums, 0), (carry, at)
        run_loop(loop, layer.line, (*records, (layer.constants, 0), (layer.scratch, at), *written))


@lean_kernel
def backward(
    layer: LayerArrays,
    seed: int,
    take_step: int,
    sources: GradientSources,
    patches: Patches | None,
    gathered: Events | None,
    recurrent: Inflow,
    near: Array,
    gradient: Array,
    sums: Array,
    carry: Array,
) -> None:
    """Write the `gradient` by each current, and add that by the constants to `sums`.

    `sums` has a column for each place in a line, which all lines share. A step's gradient may overwrite its
    potentials.

    The gradient from above may have been `gathered` already. Otherwise a convolution gets it through
    `patches`. In a dense layer, only the neurons `near` their threshold, where ψ is not 0, fetch a gradient
    from other neurons.
    """
    steps, own, above = len(sources.step_weights), layer.scratch, sources.current_gradient
    for example in range(len(gradient)):
        for at in range(0, carry.size, PACK):
            store(carry, at, filled(0))
        keep = sources.keep[example]
        for step in range(steps - 1, -1, -1):
            now = (example * (1 + layer.window) + step + 1) * layer.size
            fetch_ahead(layer, now - 2 * layer.size)
            seed_step(layer, seed, now, sources, example, step)
            if gathered is not None:
                add_gathered(layer, gathered, example, step, keep)
            if patches is not None:
                decay = sources.decay if step + 1 < steps else np.float32(0)
                push(patches, above[example], step, decay, keep, own)
            elif len(sources.weights) or len(recurrent.weights):
                units = near[: list_marked(layer.marks, near, np.int64(0))]
                if len(sources.weights):
                    pull(sources.connectivity, sources.weights, above[example, step], units, keep, own)
                if len(recurrent.weights) and step + 1 < steps:
                    pull(
                        recurrent.connectivity,
                        recurrent.weights,
                        gradient[example, step + 1],
                        units,
                        keep[:0],
                        own,
                    )
            step_back(layer, take_step, now, gradient[example, step], sums, carry)
