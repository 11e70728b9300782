"""e-prop (Bellec and others, 2020): eligibility traces, and a learning signal for each neuron."""

from dataclasses import dataclass
from typing import Literal

from fedsnn.errors import UsageError
from fedsnn.learning.minibatch.rule import MinibatchRule
from fedsnn.learning.protocol import Engine
from fedsnn.learning.rule import Task
from fedsnn.settings import PositiveCount
from fedsnn.snn.lif import LIF
from fedsnn.snn.model import Model
from fedsnn.snn.module import TorchModule


@dataclass(frozen=True, kw_only=True)
class EProp(MinibatchRule):
    """Learns forwards in time, in memory that does not grow with the length of an example."""

    feedback: Literal["symmetric", "random"] = "symmetric"
    window: PositiveCount | None = None  # steps between updates of the traces; None: the engine's choice

    def build(self, model: Model, task: Task) -> Engine:
        if isinstance(model, TorchModule):
            raise UsageError(
                "rule=eprop needs the neurons' equations, which model=module hides. Use rule=bptt."
            )
        if task.wants_compiled(
            None if isinstance(model, LIF) else "e-prop is compiled only for lif and alif"
        ):
            from fedsnn.learning.eprop.compiled_engine import CompiledEProp

            return CompiledEProp(self, model, task)
        from fedsnn.learning.eprop.torch_engine import TorchEProp

        return TorchEProp(self, model, task)
