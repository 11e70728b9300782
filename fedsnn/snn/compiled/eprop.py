"""e-prop on a compiled stack. `snn/torch/eprop.py` has its equations."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from fedsnn.kernels.memory import Floats, aligned_zeros
from fedsnn.snn.compiled.gradients import OnlineNetwork, begin_backward, write_rate_slopes
from fedsnn.snn.compiled.network import CompiledNetwork
from fedsnn.snn.compiled.readout import Readout
from fedsnn.snn.compiled.synapses import CompiledSynapses
from fedsnn.snn.compiled.traces import Traces
from fedsnn.snn.trainable import Inputs, Run, Slopes


class EPropNetwork(CompiledNetwork):
    """What the two forms of e-prop share: the readouts, the ways of their errors, and the traces."""

    has_rate_traces: bool

    def _readouts(self) -> list[Readout]:
        layers = self.layers[-1:] if self.options.feedback or self.options.backprop else self.layers[::-1]
        return [self._readout(layer) for layer in layers]

    @cached_property
    def feedback(self) -> list[tuple[Readout, CompiledSynapses]]:
        """For the layers from the top, the readout whose error each gets, and through which weights."""
        if not self.options.feedback:
            return [(readout, readout.input) for readout in self.readouts]
        ways = []
        for layer in reversed(self.layers):
            path = CompiledSynapses(layer.layer.readout, layer.map)
            tensors = {path.synapses.name: self.options.feedback[layer.layer.name]}
            path.load(tensors, tensors)
            ways.append((self.readouts[0], path))
        return ways

    @cached_property
    def traces(self) -> list[Traces]:
        """Those of each layer."""
        return [Traces(layer, self.chunk, self.options.window, self.has_rate_traces) for layer in self.layers]

    def _trace_shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: shape for traces in self.traces for name, shape in traces.shapes.items()}


class CompiledEProp(EPropNetwork):
    """e-prop with one learning signal for each neuron, at the end of an example."""

    has_rate_traces = True

    def forward(self, *inputs: Inputs, span: range | None = None, state: Any = None) -> Run:
        (own,), counts, past = inputs, np.zeros(self.stack.count_size, np.int64), None
        for window, step_weights in self._run_windows(own, counts):
            for layer in self.layers:
                layer.add_rates(step_weights, from_rest=window.start == 0)
            if window.stop < own.shard.steps:
                past = past or self._fresh_traces()
                for traces in self.traces:
                    traces.advance_rates(past, step_weights)
        outputs = [readout.from_rates() for readout in self.readouts]
        self.latest = Run(outputs, self._rates(), counts, tape=(step_weights, past))
        return self.latest

    def backward(self, run: Run, slopes: Slopes) -> None:
        begin_backward(self, run, slopes)
        write_rate_slopes(self, self.layers, slopes)
        step_weights, past = run.tape
        for number, (readout, path) in enumerate(self.feedback, 1):
            layer = self.layers[-number]
            readout.send_to_rates(layer, path)
            if past:
                self.traces[-number].learn_from_rates(past)
                self.traces[-number].learn(past, step_weights)
            else:  # a single window needs no traces: the signal goes back through it
                layer.backward(step_weights)
                layer.add_gradients()


class CompiledStepwiseEProp(EPropNetwork, OnlineNetwork):
    """e-prop with a learning signal at each step.

    With `backprop`, the signal comes down through the layers as OTTT's error does. That takes a pass of its
    own through each layer but the first, in which no gradient goes back in time.
    """

    has_rate_traces = False

    def backward(self, run: Run, slopes: Slopes) -> None:
        step_weights, (_, past, future) = self._begin_online_backward(run, slopes), run.tape
        for layer in self.layers:
            layer.gathers = True
        self.begin_gathering()
        for layer, (readout, path) in zip(reversed(self.layers), self.feedback, strict=False):
            path.pull(layer.wanted, readout.current_gradient[: layer.examples], layer.steps)
        for number, layer in reversed(list(enumerate(self.layers))):
            penalty = self._penalty(layer)
            backward = partial(layer.backward, step_weights, from_above=True, spike_penalty=penalty)
            if self.options.backprop and layer.layer.source:
                backward(through_time=False, into=self._passed_down[number])
                layer.send_down(self.by_name[layer.layer.source].wanted, self._passed_down[number])
            if traces := past or future:
                self.traces[number].learn(traces, step_weights, layer.wanted, penalty)
            else:  # a single window needs no traces: the signals go back through it
                backward()
                layer.add_gradients()

    @cached_property
    def _passed_down(self) -> list[Floats]:
        """For each layer, the gradient by its currents from which the layer below gets its signal."""
        return [aligned_zeros(self.chunk, self.options.window, layer.map.size) for layer in self.layers]
