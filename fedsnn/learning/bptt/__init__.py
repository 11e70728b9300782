"""Backpropagation through time with surrogate gradients: the baseline, which stores whole examples."""

from dataclasses import dataclass

from fedsnn.learning.minibatch.rule import MinibatchRule
from fedsnn.learning.protocol import Engine
from fedsnn.learning.rule import Task
from fedsnn.snn.model import Model
from fedsnn.snn.module import TorchModule


@dataclass(frozen=True, kw_only=True)
class BPTT(MinibatchRule):
    """Trains the networks that e-prop trains, on the same loss, and any `torch.nn.Module`."""

    def working_bytes(self, model: Model, task: Task) -> int:
        """Autograd keeps the inputs, and several values for each neuron, at every step."""
        return 4 * self.batch * task.steps * (task.inputs + 10 * getattr(model, "hidden", 0))

    def build(self, model: Model, task: Task) -> Engine:
        task.wants_compiled("rule=bptt relies on torch's autograd")
        if isinstance(model, TorchModule):
            from fedsnn.learning.bptt.module_engine import ModuleEngine

            unused = "readout_lr_ratio", "surrogate_width", "alpha", "target_rate"
            self.refuse(*unused, reason="model=module, which has its own neurons and readout")
            return ModuleEngine(self, model, task)
        from fedsnn.learning.bptt.torch_engine import TorchBPTT

        return TorchBPTT(self, model, task)
