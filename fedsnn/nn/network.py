"""A whole stack as a torch module."""

import math
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Literal, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from fedsnn.errors import UsageError
from fedsnn.nn.base import CallReport, SpikingModule, checked_surrogate, require_batch, sizes, torch_generator
from fedsnn.snn.compiled.network import stack_obstacle
from fedsnn.snn.fusing import Fuse
from fedsnn.snn.initial import InputScale, initial_tensors
from fedsnn.snn.network import PlacedStack
from fedsnn.snn.operations import backward_products, forward_operations
from fedsnn.snn.silent_layers import rescale_silent_layers, simulated_inputs
from fedsnn.snn.stack import Layered
from fedsnn.snn.surrogates import Surrogate
from fedsnn.snn.torch import layers
from fedsnn.snn.torch.bridge import Bridge, CallOptions, CompiledFunction, sparse
from fedsnn.snn.torch.forward_pass import ForwardPass
from fedsnn.snn.torch.network import TorchBPTT
from fedsnn.snn.trainable import GradientOptions, Inputs

STEPS = 16  # of the simulated inputs on which initial weights are tried, if their number is not known


class Output(NamedTuple):
    """What a network makes of a batch. Both parts have gradients."""

    logits: Tensor  # examples × outputs
    rates: list[Tensor]  # for each hidden layer, examples × neurons


class Network(SpikingModule):
    """A stack of spiking layers and its readout. It maps examples × steps × inputs to logits.

    `inputs` is their number, or their shape as rows × columns × channels. The initial weights come from
    torch's random stream, and suit inputs of which the share `density` is not zero, with that `mean_square`.
    With float32 on the CPU it runs on the compiled engine, unless `engine` is "torch". On torch, `fuse` says
    whether `torch.compile` fuses its loop over time in training. Only a layer with norm=step needs to be told
    the `steps`.
    """

    def __init__(
        self,
        stack: Layered,
        inputs: int | Sequence[int],
        outputs: int,
        *,
        steps: int | None = None,
        density: float = 0.1,
        mean_square: float = 1.0,
        surrogate_width: float = 0.5,
        engine: Literal["auto", "compiled", "torch"] = "auto",
        fuse: Fuse = "auto",
        weights: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        if not isinstance(stack, Layered):
            raise UsageError(f"Network needs a fedsnn.Stack, LIF or ALIF, and not {stack!r}.")
        if engine not in ("auto", "compiled", "torch"):
            raise UsageError(f"engine={engine!r} must be 'auto', 'compiled' or 'torch'.")
        if not (0 < density <= 1 and 0 < mean_square < math.inf):
            raise UsageError("density must be above 0 and at most 1, and mean_square above 0.")
        shape, (classes,) = sizes("inputs", inputs), sizes("outputs", [outputs])
        placed = PlacedStack(stack.stack(), math.prod(shape), shape, classes, steps=steps)
        super().__init__(placed.bounded_tensors, fuse)
        self.surrogate = checked_surrogate(placed.settings.surrogate, surrogate_width)
        self.stack, self.shape, self.engine = placed, shape, engine
        self._bridge, self.norm_tensors = Bridge(placed, self.surrogate), placed.norm_tensors
        self._untraceable = stack_obstacle(placed, self.surrogate)
        if weights is None:
            weights = first_weights(
                placed, self.surrogate, InputScale(density, mean_square, steps=steps or STEPS)
            )
        for name in placed.shapes():
            layer, _, leaf = name.rpartition(".")
            if layer and not hasattr(self, layer):
                self.add_module(layer, torch.nn.Module())
            tensor = torch.tensor(np.asarray(weights[name]), dtype=torch.float32)
            if name in (*placed.statistics, *placed.absent_tensors):
                self.get_submodule(layer).register_buffer(leaf, tensor, persistent=name in placed.statistics)
            else:
                self.get_submodule(layer).register_parameter(leaf, torch.nn.Parameter(tensor))

    @property
    def obstacle(self) -> str | None:
        """Why it runs on torch and not on the compiled engine, or None if it is compiled."""
        readout = cast(Tensor, self.readout)
        if self.engine == "torch":
            return "it was given engine='torch'"
        if readout.device.type != "cpu" or readout.dtype != torch.float32:
            return f"its weights are {readout.dtype} on {readout.device}, and not torch.float32 on the CPU"
        return self._untraceable

    def forward(self, inputs: Tensor) -> Tensor:
        """The logits, as examples × outputs."""
        return self.run(inputs).logits

    def run(self, inputs: Tensor) -> Output:
        """The logits, and each hidden layer's firing rates."""
        self._constrain()
        tensors = self._tensors()
        inputs = self._checked(inputs, tensors["readout"])
        dropout = self._dropout(inputs)
        if (reason := self.obstacle) is None:
            call = CallOptions(self.training, {name: each.numpy() for name, each in dropout.items()}, {})
            counts, logits, *rates = CompiledFunction.apply(self._bridge, call, inputs, *tensors.values())
            statistics = {name: torch.tensor(values) for name, values in call.statistics.items()}
        elif self.engine == "compiled":
            raise UsageError(f"This network cannot run with engine='compiled': {reason}.")
        else:
            with self._fusing(inputs, len(self.stack.layers), sum(self.stack.neurons.values())):
                counts, logits, rates, statistics = self._run_on_torch(tensors, inputs, dropout)
        for name, values in statistics.items():
            attrgetter(name)(self).copy_(values)
        for observe in self.observers:
            observe(self._report(inputs, counts, rates))
        return Output(logits, rates)

    def extra_repr(self) -> str:
        """What `print` shows."""
        return (
            f"inputs={self.shape}, neurons={list(self.stack.neurons.values())}, outputs={self.stack.classes}"
        )

    def _run_on_torch(
        self, tensors: dict[str, Tensor], inputs: Tensor, dropout: dict[str, Tensor]
    ) -> tuple[Tensor, Tensor, list[Tensor], dict[str, Tensor]]:
        """The counts, logits, rates and new statistics, as the only client of the torch engine."""
        tensors, keep = ({name: each[None] for name, each in own.items()} for own in (tensors, dropout))
        forward_pass = ForwardPass(self.stack, self.surrogate, keep, inputs.shape[1], self.training)
        step_weights = forward_pass.begin(range(forward_pass.steps), inputs.transpose(0, 1)[None])
        rates = [layers.weighted_rates(run.spikes, step_weights) for run in forward_pass.run_layers(tensors)]
        logits = layers.read_out(
            self.stack.readout, tensors, forward_pass.read_rates(rates[-1], step_weights)
        )
        statistics = {name: each[0] for name, each in forward_pass.statistics.items()}
        return forward_pass.take_counts()[0], logits[0], [each[0] for each in rates], statistics

    def _tensors(self) -> dict[str, Tensor]:
        """The weights as they act. Anyone may have replaced a parameter, so each is checked."""
        tensors = {name: attrgetter(name)(self) for name in self._bridge.shapes}
        like = tensors["readout"]
        for name, shape in self._bridge.shapes.items():
            found = tensors[name]
            if (found.shape, found.dtype, found.device) != (shape, like.dtype, like.device):
                raise UsageError(
                    f"The parameter {name} must have the shape {shape}, and be {like.dtype} on {like.device} "
                    f"as the readout is. It has {tuple(found.shape)}, and is {found.dtype} on {found.device}."
                )
        for layer in self.stack.layers:
            if layer.recurrent:  # so that no synapse grows from a neuron onto itself
                tensors[layer.recurrent.name] = tensors[layer.recurrent.name].clone().fill_diagonal_(0)
        # The statistics are copied, since a call in training changes them.
        return tensors | {name: tensors[name].clone() for name in self.stack.statistics}

    def _checked(self, inputs: Tensor, like: Tensor) -> Tensor:
        """The inputs as examples × steps × inputs, of the weights' type."""
        require_batch("Network", inputs, like.device)
        if inputs.shape[2:] not in (self.shape, (self.stack.inputs,)):
            flat = f" or examples × steps × {self.stack.inputs}" if len(self.shape) > 1 else ""
            raise UsageError(
                f"This Network takes a tensor shaped examples × steps × {' × '.join(map(str, self.shape))}"
                f"{flat}, and not {tuple(inputs.shape)}."
            )
        if inputs.dtype not in (like.dtype, torch.bool, torch.uint8):
            raise UsageError(
                f"This Network's weights are {like.dtype}, and its inputs are {inputs.dtype}. "
                f"Give it inputs.to({like.dtype})."
            )
        self.stack.check_steps(inputs.shape[1])
        if self.training and self.stack.has_norm and len(inputs) == 1:
            raise UsageError("In training, a Network with a norm needs 2 or more examples in a batch.")
        return inputs.flatten(2).to(like.dtype)

    def _dropout(self, inputs: Tensor) -> dict[str, Tensor]:
        """For the layers that have it, the factor on each example's neurons."""
        return {
            layer.name: torch.nn.functional.dropout(
                inputs.new_ones(len(inputs), layer.feature_map.units), share
            )
            for layer in self.stack.layers
            if self.training and (share := layer.settings.dropout)
        }

    def _report(self, inputs: Tensor, counts: Tensor, rates: list[Tensor]) -> CallReport:
        (examples, steps, _), stack = inputs.shape, self.stack
        has_values = (inputs.abs() != (inputs != 0)).any()
        done = forward_operations(stack, list(counts), has_values, examples * steps, examples * steps)
        back = stack.readout.fan_in * stack.classes + sum(
            backward_products(layer, steps, inputs.requires_grad or layer.source is not None)
            for layer in stack.layers
        )
        spikes = {
            name: n
            for name, n in zip(stack.neurons, counts[1:], strict=False)
            if name in stack.spiking_neurons
        }
        named_rates = dict(zip(stack.neurons, rates, strict=True))
        return CallReport(named_rates, spikes, steps, list(done.values()), examples * back, inputs.numel())


def first_weights(stack: PlacedStack, surrogate: Surrogate, scale: InputScale) -> dict[str, np.ndarray]:
    """A network's initial weights, which are tried out on simulated inputs."""
    generator = torch_generator()
    tensors = initial_tensors(stack, scale, generator)
    if stack.settings.init == "active":
        inputs = Inputs.all_of(sparse(simulated_inputs(stack, scale, generator)))
        network = TorchBPTT(
            stack, GradientOptions(surrogate=surrogate, steps=scale.steps, window=scale.steps)
        )

        def record(named: dict[str, np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
            weights = {name: torch.from_numpy(each).float()[None] for name, each in named.items()}
            return network.record(weights, inputs)

        rescale_silent_layers(stack, tensors, record)
    return tensors
