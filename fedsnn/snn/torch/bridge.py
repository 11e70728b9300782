"""A compiled stack as a function that autograd can differentiate."""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from fedsnn.data.spikes import Spikes
from fedsnn.kernels.memory import aligned_zeros
from fedsnn.snn.compiled.events import events_of
from fedsnn.snn.compiled.gradients import CompiledBPTT
from fedsnn.snn.network import PlacedStack
from fedsnn.snn.surrogates import Surrogate
from fedsnn.snn.trainable import Floats, GradientOptions, Inputs, Run, Slopes

LARGEST_RECORD = 4_000_000  # neurons × steps × examples; a larger batch is run again, in parts, to go back


class Bridge:
    """The buffers of one module's compiled stack, which grow to fit its batches.

    They hold the record of one run. Going back through an earlier one first runs it again.
    """

    def __init__(self, stack: PlacedStack, surrogate: Surrogate) -> None:
        self.stack, self.surrogate, self.shapes = stack, surrogate, stack.shapes()
        self._network: CompiledBPTT | None = None
        self._lock = threading.Lock()  # two threads in one record could make a kernel leave its arrays

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the module gets buffers of its own."""
        return Bridge, (self.stack, self.surrogate)

    def forward(self, weights: Sequence[Tensor], inputs: Inputs) -> Run:
        """Run a batch, and keep its record if that fits."""
        with self._lock:
            network = self._fitting(inputs)
            network.load(self._named(weights), self._gradients)
            runs = [network.forward(part) for part in inputs.parts(network.chunk)]
        if len(runs) == 1:
            return runs[0]
        logits = np.concatenate([run.outputs[0] for run in runs], 1)
        rates = [np.concatenate(parts) for parts in zip(*(run.rates for run in runs), strict=True)]
        return Run([logits], rates, sum(run.counts for run in runs))

    def backward(
        self, weights: Sequence[Tensor], inputs: Inputs, run: Run, slopes: Slopes, by_inputs: Floats | None
    ) -> list[Tensor]:
        """The gradient by each weight. That by the inputs is written to `by_inputs`, if it is given."""
        with self._lock:
            network = self._fitting(inputs)
            self._network = None  # until the end, so that an interrupt leaves no half gradient behind
            if network.latest is run:
                network.backward(run, slopes, by_inputs)
            else:
                network.load(self._named(weights), self._gradients)
                for part in inputs.parts(network.chunk):
                    rows = slice(part.examples[0], part.examples[-1] + 1)
                    rates = [None if slope is None else slope[rows] for slope in slopes.rates]
                    own = Slopes([slopes.outputs[0][:, rows]], rates)
                    network.backward(
                        network.forward(part), own, None if by_inputs is None else by_inputs[rows]
                    )
            network.unload()
            gradients = [torch.tensor(gradient) for gradient in self._gradients.values()]
            for gradient in self._gradients.values():
                gradient.fill(0)
            self._network = network
            return gradients

    def _fitting(self, inputs: Inputs) -> CompiledBPTT:
        network, examples = self._network, len(inputs.examples)
        steps = max(inputs.shard.steps, network.options.steps if network else 0)
        chunk = min(examples, max(LARGEST_RECORD // (steps * sum(self.stack.neurons.values())), 1))
        chunk = examples if self.stack.has_norm and inputs.training else chunk
        if network is None or network.options.steps < steps or network.chunk < chunk:
            options = GradientOptions(surrogate=self.surrogate, steps=steps, window=steps)
            self._gradients = {name: aligned_zeros(*shape) for name, shape in self.shapes.items()}
            self._network = network = CompiledBPTT(self.stack, options, chunk)
        return network

    def _named(self, weights: Sequence[Tensor]) -> dict[str, Floats]:
        return {
            name: each.detach().contiguous().numpy() for name, each in zip(self.shapes, weights, strict=True)
        }


class CallOptions(NamedTuple):
    """What goes with the tensors of a call."""

    training: bool
    dropout: dict[str, Floats]
    statistics: dict[str, Floats]  # it is filled with the new running statistics


class CompiledFunction(torch.autograd.Function):
    """From examples × steps × inputs and the weights to the counts, the logits and each layer's rates."""

    @staticmethod
    def forward(
        context: Any, bridge: Bridge, call: CallOptions, dense: Tensor, *weights: Tensor
    ) -> tuple[Tensor, ...]:
        """Run the batch."""
        inputs = Inputs(
            sparse(dense.detach().contiguous().numpy()),
            np.arange(len(dense)),
            call.dropout,
            training=call.training,
        )
        run = bridge.forward(weights, inputs)
        call.statistics.update(run.statistics)
        context.bridge, context.inputs, context.run, context.shape = bridge, inputs, run, dense.shape
        context.save_for_backward(*weights)
        context.set_materialize_grads(False)
        return tuple(map(torch.from_numpy, (run.counts, run.outputs[0][0], *run.rates)))

    @staticmethod
    @once_differentiable
    def backward(context: Any, _: None, *slopes: Tensor | None) -> tuple[Tensor | None, ...]:
        """The gradients by the arguments of `forward`."""
        by_logits, *by_rates = (None if slope is None else slope.detach().numpy() for slope in slopes)
        by_outputs = np.zeros_like(context.run.outputs[0]) if by_logits is None else by_logits[None]
        by_inputs = np.empty(context.shape, np.float32) if context.needs_input_grad[2] else None
        by_weights = context.bridge.backward(
            context.saved_tensors, context.inputs, context.run, Slopes([by_outputs], by_rates), by_inputs
        )
        return None, None, None if by_inputs is None else torch.from_numpy(by_inputs), *by_weights


def sparse(dense: Floats) -> Spikes:
    """Unlabelled examples, from an array of examples × steps × inputs."""
    (examples, steps, inputs), events = dense.shape, events_of(dense)
    offsets = np.append(events.bounds[:, :-1], events.bounds[-1, -1])
    values = events.values if len(events.values) else None
    return Spikes(offsets, events.units, np.zeros(examples, np.int64), steps, inputs, values)
