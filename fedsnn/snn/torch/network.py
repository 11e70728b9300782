"""A stack in torch, with BPTT and OTTT by autograd."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedsnn.snn.network import PlacedLayer, PlacedStack, Synapses
from fedsnn.snn.torch import layers as net
from fedsnn.snn.torch.forward_pass import ForwardPass
from fedsnn.snn.torch.inputs import carried_in, carry_on, dense_inputs
from fedsnn.snn.torch.staging import on_device
from fedsnn.snn.trainable import Floats, GradientOptions, Inputs, Run, Slopes, Tensors, Trainable, windows

SCORING_WINDOW = 32


class AutogradNetwork(Trainable):
    """A network whose gradient autograd finds. The `tape` of a run is its regulariser, if it has one.

    Clients share no weights, so one backward pass serves them all.
    """

    def load(self, weights: Tensors, gradients: Tensors) -> None:
        self.leaves = {name: tensor.detach().requires_grad_() for name, tensor in weights.items()}
        self.gradients = gradients

    def backward(self, run: Run, slopes: Slopes) -> None:
        send_back(run, slopes, run.tape)

    def unload(self) -> None:
        for name, leaf in self.leaves.items():
            if leaf.grad is not None:
                self.gradients[name].copy_(leaf.grad)
        del self.leaves, self.gradients


def send_back(run: Run, slopes: Slopes, regulariser: Tensor | None) -> None:
    """Backpropagate the slopes, and each client's regulariser, which is a mean over its examples."""
    pairs = [*zip(run.outputs, slopes.outputs, strict=True), *zip(run.rates, slopes.rates, strict=False)]
    if regulariser is not None:
        pairs.append((regulariser, torch.full_like(regulariser, slopes.share * run.outputs[0].shape[2])))
    used = [(tensor, slope) for tensor, slope in pairs if slope is not None and tensor.requires_grad]
    torch.autograd.backward([tensor for tensor, _ in used], [slope for _, slope in used])


def _dropout(layer: str, inputs: Inputs) -> Floats:
    return inputs.dropout[layer]


def state_names(layer: PlacedLayer) -> list[str]:
    """The names under which a stream carries a layer's latest spikes and its state variables."""
    return [f"{layer.name}.state{part}" for part in range(1 + layer.neuron.variables)]


class TorchNetwork(AutogradNetwork):
    """A stack on a torch device, for any neuron."""

    def __init__(self, stack: PlacedStack, options: GradientOptions, device: str = "cpu") -> None:
        self.stack, self.options, self.device = stack, options, device

    def new_pass(self, inputs: Sequence[Inputs]) -> ForwardPass:
        """A new forward pass over these clients' examples."""
        first = inputs[0]
        keep = {
            name: on_device(inputs, f"{name}.dropout", partial(_dropout, name), self.device)
            for name in first.dropout
        }
        forward_pass = ForwardPass(
            self.stack, self.options.surrogate, keep, first.shard.steps, first.training
        )
        for layer in self.stack.layers if first.carried else ():
            forward_pass.states[layer.name] = tuple(
                carried_in(inputs, name, self.device) for name in state_names(layer)
            )
        return forward_pass

    def carry_neurons_on(self, forward_pass: ForwardPass, inputs: Sequence[Inputs]) -> None:
        """In a stream, store the neurons' state for the next piece."""
        for layer in self.stack.layers if inputs[0].carried else ():
            for name, part in zip(state_names(layer), forward_pass.states[layer.name], strict=True):
                carry_on(inputs, name, part)

    def at_rest(self, examples: int) -> dict[str, Floats]:
        shapes = {name: (x.feature_map.units,) for x in self.stack.layers for name in state_names(x)}
        return {
            name: np.zeros((examples, *shape), np.float32)
            for name, shape in (shapes | self.trace_shapes()).items()
        }

    def trace_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each trace that the rule carries through a stream, for one example."""
        return {}

    def step_outputs(self, tensors: Tensors, forward_pass: ForwardPass) -> Tensor:
        """The readout at each step of the latest window."""
        return net.read_out(self.stack.readout, tensors, forward_pass.outputs[self.stack.layers[-1].name])

    def begin(self, forward_pass: ForwardPass, inputs: Sequence[Inputs], window: range) -> Tensor:
        """Begin a window of the examples, and give what each of its steps counts towards a rate."""
        is_binary = all(own.shard.values is None for own in inputs)
        return forward_pass.begin(
            window, dense_inputs(inputs, window, self.device), inputs[0].shard.still, is_binary
        )

    def regulariser(self, rates: Sequence[Tensor]) -> Tensor:
        """The mean over the examples, which are the last axis but one of each layer's rates."""
        total, options = torch.zeros(()), self.options
        for layer, each in zip(self.stack.layers, rates, strict=True):
            distance = (each - options.target_rate).square().sum(-1).mean(-1)
            total = total + options.rate_strength(layer) / 2 * distance
        return total

    @torch.no_grad()
    def infer(self, weights: Tensors, inputs: Inputs) -> Run:
        forward_pass, heard = self.new_pass([inputs]), torch.zeros(())
        rates, outputs = [heard] * len(self.stack.layers), []
        for step_weights, runs in self._run_windows(weights, forward_pass, inputs):
            parts = [net.weighted_rates(run.spikes, step_weights) for run in runs]
            rates = [old + new for old, new in zip(rates, parts, strict=True)]
            heard = heard + forward_pass.read_rates(parts[-1], step_weights)
            if self.options.by_step:
                outputs.append(self.step_outputs(weights, forward_pass))
        self.carry_neurons_on(forward_pass, [inputs])
        outputs = outputs or [net.read_out(self.stack.readout, weights, heard)[:, None]]
        return Run([torch.cat(outputs, 1)], rates, forward_pass.take_counts())

    @torch.no_grad()
    def record(self, weights: Tensors, inputs: Inputs) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each layer's spikes and potentials, as examples × steps × neurons."""

        def joined(parts: list[Tensor]) -> np.ndarray:
            return torch.cat(parts, 1)[0].transpose(0, 1).cpu().numpy()

        by_window = (runs for _, runs in self._run_windows(weights, self.new_pass([inputs]), inputs))
        return [
            (
                joined([run.spikes != 0 for run in runs]),
                joined([torch.stack(run.potentials, 1) for run in runs]),
            )
            for runs in zip(*by_window, strict=True)
        ]

    def _run_windows(
        self, weights: Tensors, forward_pass: ForwardPass, inputs: Inputs
    ) -> Iterator[tuple[Tensor, list[net.LayerRun]]]:
        """Each window's step weights and runs. Delays reach back, so they need the example in one."""
        has_delays = any(layer.delay for layer in self.stack.layers)
        for window in windows(forward_pass.steps, forward_pass.steps if has_delays else SCORING_WINDOW):
            yield self.begin(forward_pass, [inputs], window), forward_pass.run_layers(weights)


class TorchBPTT(TorchNetwork):
    """Backpropagation through time."""

    @torch.enable_grad()
    def forward(self, *inputs: Inputs, span: range | None = None, state: Any = None) -> Run:
        forward_pass = self.new_pass(inputs)
        step_weights = self.begin(forward_pass, inputs, range(forward_pass.steps))
        rates = [net.weighted_rates(run.spikes, step_weights) for run in forward_pass.run_layers(self.leaves)]
        if self.options.by_step:
            logits = self.step_outputs(self.leaves, forward_pass)
        else:
            heard = forward_pass.read_rates(rates[-1], step_weights)
            logits = net.read_out(self.stack.readout, self.leaves, heard)[:, None]
        self.carry_neurons_on(forward_pass, inputs)
        tape = self.regulariser(rates)
        return Run([logits], rates, forward_pass.take_counts(), tape=tape, statistics=forward_pass.statistics)


class TorchOTTT(TorchNetwork):
    """Online training through time. Each step has an output, and no gradient goes back in time.

    a(t) = λ · a(t−1) + x(t)                   the trace of a presynaptic unit; λ is its target's decay
    ΔW  += (signal · ψ)(t) ⊗ a(t)              so a takes the place of x in the gradient of the weights
    """

    def spans(self, steps: int) -> Iterator[range]:
        return windows(steps, self.options.window)

    def trace_shapes(self) -> dict[str, tuple[int, ...]]:
        paths = [path for layer in self.stack.layers for path in (layer.input, layer.recurrent) if path]
        return {path.name: (path.linear_part.source.units,) for path in paths}

    @torch.enable_grad()
    def forward(self, *inputs: Inputs, span: range | None = None, state: Any = None) -> Run:
        forward_pass: ForwardPass = state or self.new_pass(inputs)
        window, spikes = span or range(forward_pass.steps), []
        step_weights = self.begin(forward_pass, inputs, window)
        carried = self.trace_shapes() if inputs[0].carried else {}
        forward_pass.traces |= {name: carried_in(inputs, name, self.device) for name in carried}
        loops: list[tuple[Tensor, Tensor]] = []
        for layer in self.stack.layers:
            run = self._run(
                layer, forward_pass, forward_pass.heard_by(layer).expand(-1, len(window), -1, -1), loops
            )
            forward_pass.pass_on(layer, run)
            spikes.append(run.spikes)
        self.carry_neurons_on(forward_pass, inputs)
        for name in carried:
            carry_on(inputs, name, forward_pass.traces[name])
        gives_rates = self.options.gives_rates and len(window) == forward_pass.steps
        return Run(
            outputs=[self.step_outputs(self.leaves, forward_pass)],
            rates=[net.weighted_rates(each, step_weights) for each in spikes if gives_rates],
            counts=forward_pass.take_counts(),
            step_weights=self.stack.step_weights(window, forward_pass.steps),
            state=forward_pass,
            tape=(self.regulariser(spikes) @ step_weights, loops),
        )

    @torch.enable_grad()
    def backward(self, run: Run, slopes: Slopes) -> None:
        regulariser, loops = run.tape
        send_back(run, slopes, regulariser)
        for of_trace, currents in loops:
            of_trace.backward(currents.grad)

    def _run(
        self,
        layer: PlacedLayer,
        forward_pass: ForwardPass,
        signal: Tensor,
        loops: list[tuple[Tensor, Tensor]],
    ) -> net.LayerRun:
        """Run one layer through the window.

        A recurrent trace is known only afterwards. So `loops` gets the currents that it would cause, with the
        true currents, whose gradient `backward` passes on to them.
        """
        tensors, traces, path = self.leaves, forward_pass.traces, layer.input.linear_part

        def of_trace(synapses: Synapses, weights: Tensor, signal: Tensor) -> Tensor:
            """The currents that the signal's trace would cause."""
            history = []
            for arrivals in signal.detach().unbind(1):
                traces[synapses.name] = layer.neuron.typical_decay * traces.get(synapses.name, 0) + arrivals
                history.append(traces[synapses.name])
            return net.transmit(synapses, weights, torch.stack(history, 1))

        weights, loop = path.effective(tensors), net.recurrence(layer, tensors)
        traced = of_trace(path, weights, signal)
        currents = net.transmit(path, weights.detach(), signal) + (traced - traced.detach())
        currents = net.with_bias(layer, tensors, currents)
        start = forward_pass.states.get(layer.name) or net.at_rest(layer, signal)
        dynamics = net.Dynamics(layer.neuron, self.options.surrogate, through_time=False)
        learned = net.learned_constants(layer, tensors)
        run = net.run_neurons(dynamics, learned, currents, start, None if loop is None else loop.detach())
        if layer.recurrent and loop is not None:
            currents.retain_grad()
            heard = torch.cat([start[0][:, None], run.spikes[:, :-1]], 1)
            loops.append((of_trace(layer.recurrent, loop, heard), currents))
        return run
