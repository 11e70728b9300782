"""The eligibility traces of e-prop, advanced a window of steps at a time.

An example has a *row* of traces for each traced part of its neurons' state. A row holds the derivative of
that part by each of a neuron's synapses and constants. A pass back from that part gives the window's own
contribution to the row, and the share of each old row in it.

One more pass, the first, goes back from the spikes. With the learning signal it gives the gradient. If that
signal comes only at an example's end, the first pass is from the rates until then, and gives their traces.
"""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from fedsnn.kernels.memory import PACK, Floats, aligned_zeros
from fedsnn.snn.compiled import trace_kernels
from fedsnn.snn.compiled.events import Events
from fedsnn.snn.compiled.layer_kernels import GradientSources
from fedsnn.snn.compiled.layers import CompiledLayer
from fedsnn.snn.compiled.placement import buckets_for
from fedsnn.snn.compiled.scatter import Buckets
from fedsnn.snn.compiled.trace_kernels import Loops, Passes, Sink, TracedPath

NO_BLOCKS = np.zeros(0, np.int64)  # the constants have none


class Traces:
    """The passes that a layer's traces need, with their buffers. The traces themselves are the caller's."""

    def __init__(self, layer: CompiledLayer, examples: int, window: int, with_rates: bool) -> None:
        self.layer, self._window, size = layer, window, layer.map.size
        rows, carried, constants = layer.equations.traced_rows, layer.equations.carry_rows, len(layer.sums)
        # The traces in one row, for the constants and then for each path.
        lengths = {f"{layer.layer.name}.constants": constants * size}
        lengths |= {path.synapses.name: path.source.size * path.fan_out for path in layer.paths}
        self._names = list(lengths)
        # For one example, by name.
        self.shapes: dict[str, tuple[int, ...]] = {f"{name}.traces": (rows, n) for name, n in lengths.items()}
        if with_rates:
            self.shapes |= {f"{name}.rate_traces": (length,) for name, length in lengths.items()}
        ones = layer.map.spread(np.ones(len(layer.map.units), np.float32))
        self._ones = np.tile(ones, (examples, 1))
        self._by_constants = aligned_zeros(constants, size)
        self._passes = Passes(
            seeds=np.eye(1 + rows, carried, -1, np.float32).reshape(-1, 1) * ones,
            carries=aligned_zeros((1 + rows) * carried, size),
            gradient=aligned_zeros(window, 1 + rows, size),
            sums=aligned_zeros((1 + rows) * constants, size),
            spike_slopes=aligned_zeros(rows, size),
            shares=aligned_zeros(1 + rows, rows, size),
            own=aligned_zeros((1 + rows) * size),
            old=aligned_zeros(rows * PACK),
        )

    def advance_rates(self, traces: Mapping[str, Floats], step_weights: Floats) -> None:
        """Bring the traces, with those of the rates, to the end of the latest window."""
        of_rates = [traces[f"{name}.rate_traces"] for name in self._names]
        starts = [NO_BLOCKS, *(np.arange(p.source.size) * p.fan_out for p in self.layer.paths)]
        sinks = [
            Sink(own.ravel(), blocks, own.shape[1]) for own, blocks in zip(of_rates, starts, strict=True)
        ]
        self._advance(traces, self.layer.gradient_sources(self._ones, step_weights), None, sinks)

    def learn(
        self,
        traces: Mapping[str, Floats],
        step_weights: Floats,
        gathered: Events | None = None,
        spike_penalty: tuple[float, float] = (0, 0),
    ) -> None:
        """Add to the gradient, for the latest window's signals, and bring the traces to that window's end.

        The signals are the layer's `rate_gradient`, what has been `gathered`, and the penalty.
        """
        layer, by_constants = self.layer, self._by_constants
        sinks = [Sink(by_constants.ravel(), NO_BLOCKS, 0)]
        sinks += [Sink(path.gradient, path.connectivity.blocks, 0) for path in layer.paths]
        sources = layer.gradient_sources(layer.rate_gradient, step_weights, spike_penalty)
        self._advance(traces, sources, gathered, sinks)
        layer.add_to_sums(by_constants)
        by_constants.fill(0)

    def learn_from_rates(self, traces: Mapping[str, Floats]) -> None:
        """Add the traces of the rates to the gradient, each times the layer's `rate_gradient`."""
        layer, signals = self.layer, self.layer.rate_gradient[: self.layer.examples]
        of_constants, *of_paths = (traces[f"{name}.rate_traces"] for name in self._names)
        of_constants = of_constants.reshape(len(signals), -1, layer.map.size)
        layer.add_to_sums(np.einsum("en,ekn->kn", signals, of_constants))
        for path, own in zip(layer.paths, of_paths, strict=True):
            trace_kernels.add_signalled(path.connectivity, path.gradient, own, signals)

    def _advance(
        self,
        traces: Mapping[str, Floats],
        sources: GradientSources,
        gathered: Events | None,
        sinks: list[Sink],
    ) -> None:
        layer = self.layer
        of_constants, *of_paths = (traces[f"{name}.traces"] for name in self._names)
        paths = [
            TracedPath(own, sink, path.connectivity, layer.events_of(path), buckets)
            for own, sink, path, buckets in zip(of_paths, sinks[1:], layer.paths, self._buckets, strict=True)
        ]
        names = "seed_with_penalty" if sources.penalty[0] else "seed", "back_with_traces", "spike_slopes"
        trace_kernels.advance(
            layer.buffers,
            Loops(*map(layer.equations.address, names)),
            sources,
            gathered,
            self._passes._replace(gradient=self._passes.gradient[: layer.steps]),
            of_constants,
            sinks[0],
            paths[0],
            paths[1] if layer.recurrent else None,
        )

    @cached_property
    def _buckets(self) -> list[Buckets]:
        return [
            buckets_for(np.arange(path.source.size), path.source, self._window) for path in self.layer.paths
        ]
