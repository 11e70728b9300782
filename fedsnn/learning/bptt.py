"""Backpropagation through time with surrogate gradients: the baseline, which stores whole examples."""

from collections.abc import Sequence
from dataclasses import dataclass

from fedsnn.learning.protocol import Engine
from fedsnn.learning.rule import Task
from fedsnn.learning.stack_rule import StackRule
from fedsnn.snn.glm import GLM
from fedsnn.snn.model import Model
from fedsnn.snn.module import TorchModule
from fedsnn.snn.network import PlacedLayer, PlacedStack
from fedsnn.snn.operations import backward_products
from fedsnn.snn.trainable import Trainable


@dataclass(frozen=True, kw_only=True)
class BPTT(StackRule):
    """The exact surrogate gradient, for stacks and for any `torch.nn.Module`."""

    def build(self, model: Model, task: Task) -> Engine:
        if isinstance(model, TorchModule | GLM):
            self.compiles(model, task)  # refuses engine=compiled
        if isinstance(model, TorchModule):
            from fedsnn.learning.torch.module import ModuleEngine

            unused = "readout_lr_ratio", "surrogate_width", "alpha", "target_rate"
            self.refuse(*unused, reason="model=module, which has its own neurons and readout")
            return ModuleEngine(self, model, task)
        if isinstance(model, GLM):
            from fedsnn.learning.torch.glm import GLMBPTT, GLMEngine

            return GLMEngine(self, model, task, GLMBPTT)
        from fedsnn.learning.stack_engine import StackEngine

        return StackEngine(self, self.stack_of(model), task)

    def network(self, stack: PlacedStack, task: Task, compiled: bool) -> Trainable:
        options = self.options(stack, task, compiled)
        if compiled:
            from fedsnn.snn.compiled.gradients import CompiledBPTT

            return CompiledBPTT(stack, options, self.chunk(stack, task))
        from fedsnn.snn.torch.network import TorchBPTT

        return TorchBPTT(stack, options, task.device)

    def window_steps(self, task: Task, compiled: bool) -> int:
        return task.steps

    def readout_macs(self, layers: Sequence[PlacedLayer], task: Task) -> int:
        return (task.steps if task.by_step else 1) * super().readout_macs(layers, task)

    def layer_macs(self, layer: PlacedLayer, first: bool, task: Task) -> int:
        return backward_products(layer, task.steps, reaches_input=not first)
