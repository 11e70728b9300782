"""A compiled layer, with its buffers for a few examples. Nothing in those outlives a local update."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fedsnn.kernels.memory import PACK, Floats, aligned_zeros
from fedsnn.snn.compiled import layer_kernels
from fedsnn.snn.compiled.delays import Delays
from fedsnn.snn.compiled.equations import BIAS, FIRST_LEARNED, equations_of
from fedsnn.snn.compiled.events import NOTHING, Events, add_weighted, drop_out, empty_events
from fedsnn.snn.compiled.filters import sum_steps
from fedsnn.snn.compiled.layer_kernels import Currents, GradientSources, Inflow, LayerArrays
from fedsnn.snn.compiled.max_pool import MaxPool
from fedsnn.snn.compiled.norm import CompiledNorm
from fedsnn.snn.compiled.placement import PaddedMap
from fedsnn.snn.compiled.skips import Skip
from fedsnn.snn.compiled.synapses import CompiledSynapses, Tensors
from fedsnn.snn.network import PlacedLayer
from fedsnn.snn.trainable import GradientOptions

NO_ROWS = np.zeros((0, 0), np.float32)


class Above(Protocol):
    """A layer or a readout, from which the layer below fetches its gradient."""

    input: CompiledSynapses
    current_gradient: Floats
    steady_decay: np.float32


class CompiledLayer:
    """One layer's buffers and kernels for a chunk of examples.

    When an example fits in one window, the gradient by the currents overwrites the recorded potentials.

    A layer gets the gradient by its output in one of two ways. If only one plain layer is `above` it, it
    fetches that step by step. Otherwise it `gathers`: it lists the units whose gradient is `wanted`, and
    whoever uses its output adds to their values.
    """

    def __init__(
        self,
        layer: PlacedLayer,
        source: PaddedMap,
        examples: int,
        options: GradientOptions,
        skipped: PaddedMap | None,
    ) -> None:
        self.layer, neuron, self._room = layer, layer.neuron, (examples, options.window)
        self.input = CompiledSynapses(layer.input, source, tiled=layer.norm is not None)
        self.map = own = self.input.target
        self.recurrent = CompiledSynapses(layer.recurrent, own) if layer.recurrent else None
        self.paths = [each for each in (self.input, self.recurrent) if each]
        self.pool = MaxPool(layer.input, source, *self._room) if layer.input.pooling == "max" else None
        self.delays = Delays(layer, source, *self._room) if layer.delay else None
        self.norm = CompiledNorm(layer.norm, own, layer.input.size) if layer.norm else None
        self.skip = Skip(skipped, own, *self._room) if skipped else None
        self.above: Above | None = None
        self.gathers = skipped is not None

        is_padded = own.width > layer.input.size
        self.equations = equations_of(neuron, options.surrogate, is_padded, options.carries)
        self._spans = [high - low for low, high, _ in neuron.learned().values()]
        # Any decay from 0 to 1 gives the same gradient. The right one saves work: see `patches.push`.
        is_steady = self.equations.record_rows == 1 and not self._spans and 0 <= neuron.typical_decay <= 1
        self.steady_decay = np.float32(neuron.typical_decay if is_steady else 0)
        self._allocate(examples, options.window, whole=options.window == options.steps)
        # These describe the latest call of `forward`.
        self.inputs = self.output = self.spikes
        self.keep, self.examples, self.steps = NO_ROWS, 0, 0

    def _allocate(self, examples: int, window: int, whole: bool) -> None:
        own, equations, layer = self.map, self.equations, self.layer
        shape, marks = (examples, 1 + window, own.size), np.zeros(-(-own.size // 64), np.uint64)
        length, constants = math.prod(shape), aligned_zeros(equations.constant_rows, own.line)
        record = aligned_zeros(equations.record_rows, length + own.size)
        self._record = record[:, :length].reshape(len(record), *shape)
        self.current_gradient = record[0, own.size :].reshape(shape) if whole else aligned_zeros(*shape)
        self._constants = constants.reshape(len(constants), -1, own.width)[..., : layer.input.size]
        self._constants[equations.is_neuron_row] = 1
        self.buffers = LayerArrays(
            size=own.size,
            window=window,
            lines=own.lines,
            line=own.line,
            constants=constants,
            record=record,
            scratch=aligned_zeros(own.size),
            outputs=aligned_zeros(own.size),
            marks=marks,
            mark_packs=marks.view(np.uint16),
        )
        # The spikes, beginning with those of the step before the window.
        self.previous_spikes = empty_events(examples, 1 + window, own.size, values=not layer.neuron.spiking)
        self.spikes = self.previous_spikes._replace(first=1)
        self._kept = empty_events(examples, window, own.size * bool(layer.settings.dropout), values=True)
        self.rates, self.rate_gradient, summed_rates = aligned_zeros(3, examples, own.size)
        self.output_rates = summed_rates if self.skip else self.rates
        self.sums = aligned_zeros(FIRST_LEARNED + len(self._spans), own.line)
        self._carry = aligned_zeros(equations.carry_rows, own.size)
        self.state_shape = equations.state_rows, len(own.units)  # of one example's neurons
        self._near_units = np.zeros(own.size + PACK, np.int32)
        self._no_loop = Inflow(self.input.connectivity, NOTHING, self.previous_spikes)

    @property
    def is_plain(self) -> bool:
        """Whether the layer below can fetch its gradient from this one's weights."""
        return not (self.input.is_tiled or self.pool or self.delays)

    def load(self, tensors: Tensors, gradients: Tensors) -> None:
        """Take the layer's weights and constants from the model's tensors."""
        for each in (*self.paths, self.delays, self.norm):
            if each:
                each.load(tensors, gradients)
        self._constants[BIAS] = tensors[self.layer.bias]
        if self._spans:
            for row, values in enumerate(self.layer.constants(tensors).values(), FIRST_LEARNED):
                self._constants[row] = values
            self.equations.derive_constants(self.buffers.constants)
        loop = self.recurrent
        self._loop = Inflow(loop.connectivity, loop.weights, self.previous_spikes) if loop else self._no_loop

    def unload(self, tensors: Tensors, gradients: Tensors) -> None:
        """Move all that has been added to the layer's gradient into `gradients`."""
        for path in self.paths:
            path.unload(tensors, gradients)
        sums = self.sums.reshape(len(self.sums), -1, self.map.width)[..., : self.layer.input.size].sum(1)
        self.sums.fill(0)
        gradients[self.layer.bias][:] = sums[BIAS]
        for row, name in enumerate(self.layer.positions.values()):
            gradients[name][:] = self._spans[row] * sums[FIRST_LEARNED + row]

    def add_to_sums(self, values: Floats) -> None:
        """Add to the gradient by the constants, given that by each neuron's."""
        channels = self.layer.input.size
        self.sums[:, :channels] += values[:, self.map.units].reshape(len(values), -1, channels).sum(1)

    def forward(
        self,
        inputs: Events,
        added: Events | None,
        keep: Floats,
        window: range,
        training: bool,
        state: Floats | None = None,
    ) -> int:
        """Run a window of steps, which fills `output`. Give the number of spikes.

        A skip brings the `added` events. `keep` has each example's factors of dropout, or else empty rows.
        In a stream, the neurons start from `state`, and it is overwritten with that at the window's end.
        """
        examples, steps, resume = len(keep), len(window), self.steps if window.start else 0
        if state is not None and not resume:
            self._record[: len(state[0]), :examples, 0][..., self.map.units] = state.swapaxes(0, 1)
        if self.pool:
            inputs = self.pool.forward(inputs, examples, steps)
        if self.delays:
            inputs = self.delays.forward(inputs, examples, steps, not resume, training)
        self.inputs, self.keep, self.examples, self.steps = inputs, keep, examples, steps
        path, is_steady = self.input, inputs.static and not self.recurrent and not self.norm
        buckets, currents = (
            (None, self._currents(window, is_steady, training)) if path.is_tiled else (path.buckets, None)
        )
        fired = layer_kernels.forward(
            self.buffers,
            self.equations.address("resume" if resume or state is not None else "start"),
            self.equations.address("step_keeping_currents" if is_steady else "step"),
            Inflow(path.connectivity, path.weights, inputs),
            buckets,
            currents,
            self._loop,
            examples,
            steps,
            resume,
            is_steady,
        )
        if state is not None:
            state[:] = self._record[: len(state[0]), :examples, steps][..., self.map.units].swapaxes(0, 1)
        self.output = self.spikes
        if self.skip and added:
            self.skip.forward(self.spikes, added, examples, steps)
            self.output = self.skip.sums
        if keep.size:
            drop_out(self.output, keep, steps, self._kept)
            self.output = self._kept
        return int(fired)

    def _currents(self, window: range, is_steady: bool, training: bool) -> Currents:
        maps = self.input.tiled.currents(
            self.inputs, self.input.weights, self.examples, 1 if is_steady else self.steps
        )
        if self.norm:
            return self.norm.forward(maps, window, training)
        return Currents(maps, *(np.full((self.steps, self.map.width), each, np.float32) for each in (0, 1)))

    def record(self) -> tuple[NDArray[np.uint8], Floats]:
        """The spikes and potentials of the latest `forward`, each as examples × steps × units."""
        potentials = self._record[0, : self.examples, 1 : 1 + self.steps]
        spikes = np.zeros(potentials.shape, np.uint8)
        for example, bounds in enumerate(self.spikes.bounds[: self.examples, 1 : self.steps + 2]):
            steps = np.repeat(np.arange(self.steps), np.diff(bounds))
            spikes[example, steps, self.spikes.units[bounds[0] : bounds[-1]]] = 1
        return spikes[..., self.map.units], potentials[..., self.map.units]

    def add_rates(self, step_weights: Floats, from_rest: bool) -> None:
        """Add the latest window's spikes to `rates`, each times its step's weight. Likewise with a skip."""
        for events, rates in [
            (self.spikes, self.rates),
            *([(self.skip.sums, self.output_rates)] if self.skip else []),
        ]:
            if from_rest:
                rates[: self.examples].fill(0)
            add_weighted(events, step_weights, rates[: self.examples])

    @cached_property
    def _near(self) -> Events:
        return empty_events(*self._room, self.map.size, values=True)

    def begin_gathering(self, skipped: Events | None) -> None:
        """List as `wanted` the neurons whose ψ is not 0, and the units that a `skipped` layer wants."""
        layer_kernels.list_near(
            self.buffers, self.equations.address("near"), self.examples, self.steps, self._near
        )
        self.wanted = self.skip.wanted(self._near, skipped) if self.skip and skipped else self._near

    def gradient_sources(
        self,
        rate_gradient: Floats,
        step_weights: Floats,
        spike_penalty: tuple[float, float] = (0, 0),
        above: Above | None = None,
    ) -> GradientSources:
        """What a pass back starts from. The penalty on single spikes is a strength and a target rate."""
        source = above or self
        return GradientSources(
            rate_gradient,
            step_weights,
            np.array(spike_penalty, np.float32),
            source.input.connectivity,
            above.input.weights if above else NOTHING,
            source.current_gradient,
            source.steady_decay,
            self.keep,
        )

    def backward(
        self,
        step_weights: Floats,
        *,
        from_above: bool = False,
        spike_penalty: tuple[float, float] = (0, 0),
        through_time: bool = True,
        through_loop: bool = False,
        into: Floats | None = None,
    ) -> None:
        """Go back through the latest window, from `rate_gradient` and `from_above`, to `current_gradient`.

        A pass `into` another array leaves the record and the gradient by the constants as they are.
        """
        above = self.above if from_above and not self.gathers else None
        gradient = (self.current_gradient if into is None else into)[: self.examples]
        sources = self.gradient_sources(self.rate_gradient, step_weights, spike_penalty, above)
        layer_kernels.backward(
            self.buffers,
            self.equations.address("seed_with_penalty" if spike_penalty[0] else "seed"),
            self.equations.address("back_through_time" if through_time else "back_within_step"),
            sources if through_time else sources._replace(decay=np.float32(0)),
            above.input.patches() if above and self.layer.input.kernel else None,
            self.wanted if from_above and self.gathers else None,
            self._loop if through_loop else self._no_loop,
            self._near_units,
            gradient,
            self.sums if into is None else np.zeros_like(self.sums),
            self._carry,
        )
        if self.norm:
            if self.recurrent:  # its currents are not normalised, so it needs the gradient as it is now
                self.recurrent.add_gradient(self.previous_spikes, gradient, self.steps)
            self.norm.backward(gradient)

    def send_down(self, wanted: Events | None, current_gradient: Floats | None = None) -> None:
        """After `backward`, add the gradient to what the source has `wanted`, and to the delays."""
        gradient = (self.current_gradient if current_gradient is None else current_gradient)[: self.examples]
        pull: Callable[[Any], None] = partial(self.input.pull, current_gradient=gradient, steps=self.steps)
        if self.delays:
            pull = partial(self.delays.backward, pull=pull)
        if self.pool and wanted:
            self.pool.backward(wanted, pull)
        elif wanted or self.delays:
            pull(wanted)

    def add_gradients(self, static_factors: Floats | None = None) -> None:
        """Add to the gradient of each path's weights. This may spoil `current_gradient`.

        For a static input that is summed into its first step, each step with its factor or with 1.
        """
        gradient = self.current_gradient[: self.examples]
        for path in [self.input] if self.norm else reversed(self.paths):
            events = self.events_of(path)
            if events.static:
                factors = np.ones(self.steps, np.float32) if static_factors is None else static_factors
                sum_steps(gradient, self.map.packs, factors)
            path.add_gradient(events, gradient, 1 if events.static else self.steps)

    def events_of(self, path: CompiledSynapses) -> Events:
        """The events that crossed one of the layer's paths in the latest window."""
        return self.inputs if path is self.input else self.previous_spikes
