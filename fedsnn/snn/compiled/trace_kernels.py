"""The kernels that bring e-prop's traces to the end of a window. `traces.py` says what those are."""

from typing import NamedTuple

import numpy as np

from fedsnn.kernels.compiler import Array, inlined, lean_kernel, part
from fedsnn.kernels.loops import run_loop
from fedsnn.kernels.memory import PACK
from fedsnn.kernels.packs import filled, flushed, item, load, put, store
from fedsnn.snn.compiled.events import Events, span
from fedsnn.snn.compiled.layer_kernels import (
    GradientSources,
    LayerArrays,
    add_gathered,
    fetch_ahead,
    seed_step,
)
from fedsnn.snn.compiled.scatter import Buckets, Connectivity, fill_buckets
from fedsnn.snn.compiled.tiles import Terms, add_sum


class Loops(NamedTuple):
    """The addresses of the neuron's loops."""

    seed: int
    back: int
    spike_slopes: int


class Passes(NamedTuple):
    """One example's passes back through a window. The last axis of each array is the neurons."""

    seeds: Array  # (passes × the carry's rows): the carries at the window's end
    carries: Array  # the same, as they go back
    gradient: Array  # steps × passes: by the currents
    sums: Array  # (passes × constants): the gradient by those
    spike_slopes: Array  # rows: the spike's derivative by each traced variable, unless it has its own trace
    shares: Array  # passes × rows: the gradient by each part of the state before the window
    own: Array  # room for what the window itself contributes to one run of traces, in each pass
    old: Array  # and for one pack of each row


class Sink(NamedTuple):
    """Where the first pass adds its result."""

    values: Array
    blocks: Array  # where those of each unit of the source begin
    pitch: int  # from one example's to the next's, or 0 if all examples add to the same


class TracedPath(NamedTuple):
    """A path's traces, and the events that crossed it in the window."""

    traces: Array  # examples × rows × synapses; even in a convolution, each synapse has its own
    sink: Sink
    connectivity: Connectivity
    events: Events
    buckets: Buckets  # one for each unit of the source, which is its goal


@inlined
def go_back(
    layer: LayerArrays,
    loops: Loops,
    sources: GradientSources,
    gathered: Events | None,
    passes: Passes,
    example: int,
) -> None:
    """Make all of an example's passes at once, and find the spike's slopes at the step before them."""
    first = example * (1 + layer.window) * layer.size
    for at in range(0, passes.carries.size, PACK):
        store(passes.carries, at, load(passes.seeds, at))
    for at in range(0, passes.sums.size, PACK):
        store(passes.sums, at, filled(0))
    for step in range(len(sources.step_weights) - 1, -1, -1):
        now = first + (step + 1) * layer.size
        fetch_ahead(layer, now - 4 * layer.size)
        seed_step(layer, loops.seed, now, sources, example, step)
        if gathered is not None:
            add_gathered(layer, gathered, example, step, sources.keep[example])
        for at in layer.lines:
            read = (layer.record, now - layer.size + at), (layer.record, now + at), (layer.constants, 0)
            written = (passes.gradient[step], at), (passes.sums, at), (passes.carries, at)
            run_loop(loops.back, layer.line, (*read, (layer.scratch, at), *written))
    run_loop(loops.spike_slopes, layer.size, ((layer.record, first), (passes.spike_slopes, 0)))


@inlined
def write_shares(passes: Passes) -> None:
    """Take the shares from the carries. The last row of one may be a spike's, which passes its share on."""
    count, rows, size = passes.shares.shape
    carried = len(passes.carries) // count
    for number in range(count):
        for row in range(rows):
            for at in range(0, size, PACK):
                share = load(passes.carries, (number * carried + row) * size + at)
                if carried > rows:
                    by_spike = load(passes.carries, (number * carried + rows) * size + at)
                    share += by_spike * load(passes.spike_slopes, row * size + at)
                store(passes.shares, (number * rows + row) * size + at, share)


@inlined
def mix(traces: Array, start: int, run: int, passes: Passes, place: int, sink: Array, goal: int) -> None:
    """Give each pass its shares of a run of old traces, and its `own` run, which is left at zero.

    The first pass adds that to the sink, and each other makes it its new row.
    """
    (rows, length), size = traces.shape, passes.shares.shape[2]
    for at in range(0, run, PACK):
        for row in range(rows):
            store(passes.old, row * PACK, load(traces, row * length + start + at))
        for number in range(1 + rows):
            mixed = load(passes.own, number * run + at)
            store(passes.own, number * run + at, filled(0))
            for row in range(rows):
                mixed += load(passes.shares, (number * rows + row) * size + place + at) * load(
                    passes.old, row * PACK
                )
            if number:
                store(traces, (number - 1) * length + start + at, flushed(mixed))
            else:
                store(sink, goal + at, load(sink, goal + at) + flushed(mixed))


@part
def advance_path(path: TracedPath, passes: Passes, example: int) -> None:
    """Sum what each unit's events contribute in each pass, and mix that with the example's old traces."""
    connectivity, buckets, sink, traces = path.connectivity, path.buckets, path.sink, path.traces[example]
    (steps, count, size), run = passes.gradient.shape, connectivity.run
    if path.events.static:  # the same events at each step, so they meet the gradient's sum once
        for step in range(1, steps):
            for at in range(0, count * size, PACK):
                store(passes.gradient, at, load(passes.gradient, at) + load(passes.gradient[step], at))
        steps = 1
    for step in range(steps):
        start, stop = span(path.events, example, step)
        fill_buckets(buckets, connectivity.places, step * count * size, path.events, start, stop)
    values = buckets.values if len(path.events.values) else buckets.values[:0]
    together = count if run == size else 1  # in a dense layer, the passes' runs lie end to end
    for bucket, unit in enumerate(buckets.goals):
        terms = Terms(buckets.offsets, values, bucket * buckets.room, item(buckets.tops, bucket))
        put(buckets.tops, bucket, terms.start)
        for line in range(connectivity.runs):
            shift = line * connectivity.pitch
            for number in range(0, count if terms.stop > terms.start else 0, together):
                add_sum(
                    passes.own,
                    number * run,
                    together * run,
                    passes.gradient,
                    number * size + shift,
                    terms,
                    None,
                )
            place = np.int64(item(connectivity.places, unit)) + shift
            goal = example * sink.pitch + item(sink.blocks, unit) + line * run
            mix(traces, (unit * connectivity.runs + line) * run, run, passes, place, sink.values, goal)


@inlined
def advance_constants(traces: Array, sink: Sink, passes: Passes, example: int) -> None:
    """The same for the neurons' constants, each of which is like a unit that reaches all neurons."""
    size, length = passes.sums.shape[1], traces.shape[1]
    for start in range(0, length, size):
        for number in range(1 + len(traces)):
            for at in range(0, size, PACK):
                store(passes.own, number * size + at, load(passes.sums, number * length + start + at))
        mix(traces, start, size, passes, 0, sink.values, example * sink.pitch + start)


@lean_kernel
def advance(
    layer: LayerArrays,
    loops: Loops,
    sources: GradientSources,
    gathered: Events | None,
    passes: Passes,
    constant_traces: Array,
    constant_sink: Sink,
    below: TracedPath,
    recurrent: TracedPath | None,
) -> None:
    """Bring a layer's traces to the window's end, an example at a time so that it stays in the cache."""
    for example in range(len(constant_traces)):
        go_back(layer, loops, sources, gathered, passes, example)
        write_shares(passes)
        advance_constants(constant_traces[example], constant_sink, passes, example)
        if recurrent is not None:
            advance_path(recurrent, passes, example)
        advance_path(below, passes, example)  # last, since a static input spoils the gradient


@lean_kernel
def add_signalled(connectivity: Connectivity, gradient: Array, traces: Array, signals: Array) -> None:
    """Add each synapse's trace, times its neuron's signal. Both have the example as their first axis."""
    for example in range(len(traces)):
        own, signal, trace = traces[example], signals[example], 0
        for unit in range(len(connectivity.blocks)):
            block, place = item(connectivity.blocks, unit), item(connectivity.places, unit)
            for _ in range(connectivity.runs):
                for at in range(0, connectivity.run, PACK):
                    product = flushed(load(signal, place + at) * load(own, trace + at))
                    store(gradient, block + at, load(gradient, block + at) + product)
                block, trace = block + connectivity.run, trace + connectivity.run
                place += connectivity.pitch
