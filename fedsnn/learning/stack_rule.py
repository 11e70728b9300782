"""What the engine of a stack asks of its rule."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from fedsnn.errors import UsageError
from fedsnn.learning.minibatch_rule import MinibatchRule, in_pieces, placed_stack
from fedsnn.learning.rule import Task
from fedsnn.snn.model import Model
from fedsnn.snn.network import PlacedLayer, PlacedStack
from fedsnn.snn.stack import Layered
from fedsnn.snn.surrogates import Surrogate
from fedsnn.snn.trainable import GradientOptions, Trainable

AUTOGRAD_ROOM = 3  # a call of a loss in torch costs more than a record that leaves the cache
# What no online rule can train.
NOT_ONLINE = {
    "norm": "a neuron's traces would depend on the whole batch, so use standardise=true in its place",
    "delays": "their gradient needs errors that go back in time",
}


@dataclass(frozen=True, kw_only=True)
class StackRule(MinibatchRule):
    """A rule that trains stacks. It counts multiply-accumulates step by step, as a chip would run them."""

    # The keys of a layer that it cannot train, each with the reason.
    refused_layers: ClassVar[Mapping[str, str]] = {}

    @property
    def local_readouts(self) -> bool:
        """Whether every layer has a readout of its own."""
        return False

    @abstractmethod
    def network(self, stack: PlacedStack, task: Task, compiled: bool) -> Trainable:
        """The stack as a network whose backward pass is this rule's."""

    @abstractmethod
    def window_steps(self, task: Task, compiled: bool) -> int:
        """How many steps a network records at a time."""

    @abstractmethod
    def layer_macs(self, layer: PlacedLayer, first: bool, task: Task) -> int:
        """The MACs of a layer's gradient for one example, beyond one for each synapse that is crossed."""

    def readout_macs(self, layers: Sequence[PlacedLayer], task: Task) -> int:
        """The MACs of one example's learning signals, and of the gradient of its readouts."""
        return 2 * layers[-1].readout.fan_in * task.classes

    def options(self, stack: PlacedStack, task: Task, compiled: bool) -> GradientOptions:
        """The rule's settings as a network takes them."""
        return GradientOptions(
            surrogate=Surrogate(stack.settings.surrogate, self.surrogate_width),
            steps=task.steps,
            window=self.window_steps(task, compiled),
            alpha=self.alpha,
            target_rate=self.target_rate,
            by_step=task.by_step,
            carries=task.stream,
            gives_rates=task.objective.needs_autograd,
        )

    def chunk(self, stack: PlacedStack, task: Task) -> int:
        """How many examples a compiled network runs at a time."""
        from fedsnn.snn.compiled.network import chunk_size

        if task.objective.whole_batch or stack.has_norm:
            return self.batch
        room = AUTOGRAD_ROOM if task.objective.needs_autograd else 1
        return chunk_size(stack, self.window_steps(task, compiled=True), self.batch, room)

    def obstacle(self, stack: PlacedStack) -> str | None:
        """Why this stack cannot be compiled, or None if it can."""
        from fedsnn.snn.compiled.network import stack_obstacle

        return stack_obstacle(stack, Surrogate(stack.settings.surrogate, self.surrogate_width))

    def compiles(self, model: Model, task: Task) -> bool:
        """Whether to use the compiled engine."""
        if not isinstance(model, Layered):
            return task.wants_compiled("only stacks, model=lif and model=alif are compiled")
        return task.wants_compiled() and task.wants_compiled(self.obstacle(placed_stack(model, task)))

    def working_bytes(self, model: Model, task: Task) -> int:
        """A window's record and the traces: of a batch, or of the examples that run at a time."""
        compiled, task = self.compiles(model, task), in_pieces(task)
        window = self.window_steps(task, compiled)
        layers = placed_stack(model, task).layers if isinstance(model, Layered) else []
        neurons = sum(layer.feature_map.units for layer in layers) or getattr(model, "hidden", 0)
        traces = sum(map(self.trace_values, layers)) if window < task.steps or task.stream else 0
        if compiled:
            return (
                4
                * self.chunk(placed_stack(self.stack_of(model), task), task)
                * (4 * window * neurons + traces)
            )
        return 4 * self.batch * (window * (task.inputs + 10 * neurons) + traces)

    def trace_values(self, layer: PlacedLayer) -> int:
        """Roughly what one example carries from one window to the next."""
        return layer.feature_map.units

    def stack_of(self, model: Model) -> Layered:
        """The model, if it is a stack that this rule can train."""
        if not isinstance(model, Layered):
            name = type(self).__name__
            raise UsageError(
                f"{name} cannot train {type(model).__name__}. Use model=lif, or a stack such as mlp."
            )
        for number, layer in enumerate(model.stack().layers, 1):
            for key, reason in self.refused_layers.items():
                if getattr(layer, key):
                    raise UsageError(
                        f"Layer {number} of model.layers has {key}={getattr(layer, key)}, which "
                        f"{type(self).__name__} cannot train: {reason}. Use rule=bptt."
                    )
            if layer.norm and self.batch == 1:
                raise UsageError(
                    f"Layer {number} of model.layers has a norm, which needs rule.batch=2 or more."
                )
        return model
