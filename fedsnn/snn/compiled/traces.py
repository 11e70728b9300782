"""The eligibility traces of e-prop, advanced a window of steps at a time.

An example has a *row* of traces for each traced part of its neurons' state, and perhaps one more for their
rates. A row holds the derivative of that part by each of a neuron's synapses and constants. One pass back
from all the parts gives the window's own share of each row, and the share of each old row in it.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fedsnn.kernels.compiler import Array, inlined, lean_kernel, part
from fedsnn.kernels.loops import run_loop
from fedsnn.kernels.memory import PACK, Floats, aligned_zeros
from fedsnn.kernels.packs import TINY, flushed, item, load, put, store
from fedsnn.snn.compiled.events import Events, span
from fedsnn.snn.compiled.layer_kernels import LayerArrays, fetch_ahead
from fedsnn.snn.compiled.layers import CompiledLayer, PassArrays
from fedsnn.snn.compiled.placement import buckets_for
from fedsnn.snn.compiled.scatter import Buckets, Connectivity, fill_buckets
from fedsnn.snn.compiled.tiles import Terms, add_sum

STEPS_AHEAD = 4  # of the record, which has mostly left the cache since the way forwards


class Rows(NamedTuple):
    """What the pass back from all rows at once starts from and fills. The last axis is the neurons."""

    seeds: Array  # rows × the carry's rows: the carry at the window's end
    carry: Array  # the same for one example, as it goes back
    spike_slopes: Array  # as `Equations.spike_slopes` gives them
    gradient: Array  # steps × rows: one example's gradient by its currents
    sums: Array  # examples × (rows × constants)
    shares: Array  # examples × new rows × old rows
    old: Array  # room for one run of each old row


class TracedPath(NamedTuple):
    """A path's traces, as examples × rows × synapses, and the events that crossed it in the window."""

    connectivity: Connectivity
    buckets: Buckets  # one for each unit of the source, since even a convolution shares no traces
    traces: Array
    events: Events


@inlined
def go_back(layer: LayerArrays, loop: int, step_weights: Array, rows: Rows, example: int) -> None:
    """Take an example back through the window, from each of its rows."""
    sums = rows.sums[example]
    for at in range(0, rows.carry.size, PACK):
        store(rows.carry, at, load(rows.seeds, at))
    for step in range(len(step_weights) - 1, -1, -1):
        now = (example * (1 + layer.window) + step + 1) * layer.size
        fetch_ahead(layer, now - STEPS_AHEAD * layer.size)
        for at in layer.lines:
            records = (layer.record, now - layer.size + at), (layer.record, now + at)
            written = (rows.gradient[step], at), (sums, at), (rows.carry, at)
            run_loop(loop, layer.line, (*records, (layer.constants, 0), (step_weights, step), *written))


@inlined
def write_shares(rows: Rows, example: int, first: int) -> None:
    """Turn the carry into the shares of the old rows from the `first` on, which follows that of the rate."""
    shares, (count, _, size) = rows.shares[example], rows.shares.shape[1:]
    carried = len(rows.carry) // count
    for row in range(count):
        by_spike = rows.carry[(row + 1) * carried - 1 :]
        for old in range(count - first):
            for at in range(0, size, PACK):
                share = load(rows.carry[row * carried + old], at)
                if len(rows.spike_slopes):
                    share += load(by_spike, at) * load(rows.spike_slopes[old, example], at)
                store(shares[row, first + old], at, share)


@inlined
def mix_rows(connectivity: Connectivity, traces: Array, shares: Array, old: Array) -> None:
    """Replace each of an example's rows by its shares of all rows."""
    (rows, length), size, run, trace = traces.shape, shares.shape[2], connectivity.run, 0
    for unit in range(len(connectivity.places)):
        place = np.int64(item(connectivity.places, unit))
        for _ in range(connectivity.runs):
            for row in range(1, rows):
                for at in range(0, run, PACK):
                    store(old, row * run + at, load(traces, row * length + trace + at))
            for row in range(rows - 1, -1, -1):  # the first row goes last, and so needs no copy
                first = row * rows * size + place
                for at in range(0, run, PACK):
                    mixed = load(shares, first + at) * load(traces, trace + at)
                    for other in range(1, rows):
                        mixed += load(shares, first + other * size + at) * load(old, other * run + at)
                    store(traces, row * length + trace + at, flushed(mixed))
            place, trace = place + connectivity.pitch, trace + run


@part
def advance_path(path: TracedPath, rows: Rows, example: int, steps: int) -> None:
    """Mix an example's old traces, and add the window's own share of each row."""
    connectivity, buckets, traces = path.connectivity, path.buckets, path.traces[example]
    mix_rows(connectivity, traces, rows.shares[example], rows.old)
    (count, length), size = traces.shape, rows.gradient.shape[2]
    for step in range(steps):
        start, stop = span(path.events, example, step)
        fill_buckets(buckets, connectivity.places, step * count * size, path.events, start, stop)
    values = buckets.values if len(path.events.values) else buckets.values[:0]
    for bucket in range(len(buckets.goals)):
        terms = Terms(buckets.offsets, values, bucket * buckets.room, item(buckets.tops, bucket))
        put(buckets.tops, bucket, terms.start)
        for row in range(count if terms.stop > terms.start else 0):
            for run in range(connectivity.runs):
                at = row * length + item(buckets.goals, bucket) + run * connectivity.run
                shift = row * size + run * connectivity.pitch
                add_sum(traces, at, connectivity.run, rows.gradient, shift, terms, None)


@lean_kernel
def advance_traces(
    layer: LayerArrays,
    loop: int,
    step_weights: Array,
    rows: Rows,
    first: int,
    below: TracedPath,
    recurrent: TracedPath | None,
) -> None:
    """Bring the paths' traces to the window's end, an example at a time so that it stays in the cache."""
    for example in range(len(below.traces)):
        go_back(layer, loop, step_weights, rows, example)
        write_shares(rows, example, first)
        advance_path(below, rows, example, len(step_weights))
        if recurrent is not None:
            advance_path(recurrent, rows, example, len(step_weights))


@lean_kernel
def add_traces(connectivity: Connectivity, gradient: Array, traces: Array, shares: Array) -> None:
    """Add each synapse's traces, times its neuron's shares. Both are examples × rows × values."""
    for example in range(len(traces)):
        for row in range(traces.shape[1]):
            own, share, trace = traces[example, row], shares[example, row], 0
            for unit in range(len(connectivity.blocks)):
                block, place = item(connectivity.blocks, unit), item(connectivity.places, unit)
                for _ in range(connectivity.runs):
                    for at in range(0, connectivity.run, PACK):
                        part = flushed(load(share, place + at) * load(own, trace + at))
                        store(gradient, block + at, load(gradient, block + at) + part)
                    block, trace = block + connectivity.run, trace + connectivity.run
                    place += connectivity.pitch


class Traces:
    """The passes that a layer's traces need, with their buffers. The traces themselves are the caller's."""

    def __init__(self, layer: CompiledLayer, examples: int, window: int, with_rate: bool) -> None:
        self.layer, self._first, self._window, size = layer, int(with_rate), window, layer.map.size
        carry, constants = layer.equations.carry_rows, len(layer.sums[0])
        self._rows = rows = self._first + layer.equations.traced_rows
        self._constants = f"{layer.layer.name}.constant_traces"
        self._paths = {f"{path.synapses.name}.traces": path for path in layer.paths}
        # For one example, by name.
        self.shapes: dict[str, tuple[int, ...]] = {self._constants: (rows, constants, size)}
        for name, path in self._paths.items():
            self.shapes[name] = rows, path.source.size * path.fan_out
        self._own_carry = aligned_zeros(examples, carry, size)
        ones = layer.map.spread(np.ones(len(layer.map.units), np.float32))
        self._arrays = Rows(
            seeds=np.eye(rows, carry, -self._first, np.float32).reshape(-1, 1) * ones,
            carry=aligned_zeros(rows * carry, size),
            spike_slopes=aligned_zeros(0, 0, 0),
            gradient=aligned_zeros(window, rows, size),
            sums=aligned_zeros(examples, rows * constants, size),
            shares=aligned_zeros(examples, rows, rows, size),
            old=aligned_zeros(rows * layer.input.connectivity.run),
        )
        self._arrays.shares[:, : self._first, : self._first] = ones

    @cached_property
    def _buckets(self) -> dict[str, Buckets]:
        return {
            name: buckets_for(np.arange(path.source.size) * path.fan_out, path.source, self._window)
            for name, path in self._paths.items()
        }

    def advance(self, traces: Mapping[str, Floats], step_weights: Floats) -> None:
        """Bring the traces to the end of the latest window. Its record must not have been overwritten."""
        layer, examples = self.layer, self.layer.examples
        if not self._rows:
            return
        rows = self._arrays._replace(spike_slopes=layer.spike_slopes())
        rows.sums.fill(0)
        below, *recurrent = (
            TracedPath(path.connectivity, self._buckets[name], traces[name], layer.events_of(path))
            for name, path in self._paths.items()
        )
        loop = layer.equations.address("trace_with_rate" if self._first else "trace")
        advance_traces(layer.buffers, loop, step_weights, rows, self._first, below, *recurrent or [None])
        own = np.einsum("eron,eokn->erkn", rows.shares[:examples], traces[self._constants])
        own += rows.sums[:examples].reshape(own.shape)
        traces[self._constants][:] = np.where(abs(own) < TINY, 0, own)

    def own_arrays(self) -> PassArrays:
        """The layer's own arrays for a backward pass, with a carry for each example. `add_old` needs that."""
        self._own_carry.fill(0)
        return self.layer.arrays._replace(carry=self._own_carry)

    def add_old(self, traces: Mapping[str, Floats]) -> None:
        """Add the traces from before the window to the gradient, each times that by its part of the state."""
        layer = self.layer
        by_rate = layer.rate_gradient[: layer.examples, None][:, : self._first]
        by_state = self._own_carry[: layer.examples]
        if len(slopes := layer.spike_slopes()):
            by_state = by_state[:, :-1] + by_state[:, -1:] * slopes.swapaxes(0, 1)
        shares = np.concatenate([by_rate, by_state], 1)
        layer.add_to_sums(np.einsum("ern,erkn->kn", shares, traces[self._constants]))
        for name, path in self._paths.items():
            add_traces(path.connectivity, path.gradient, traces[name], shares)
