"""One layer of leaky integrate-and-fire neurons under a leaky readout. The equations are in `lif_step`."""

from dataclasses import dataclass
from typing import Literal

from fedsnn.settings import Decay, Positive, PositiveCount, Share
from fedsnn.snn.model import Model


@dataclass(frozen=True, kw_only=True)
class LIF(Model):
    """Leaky integrate-and-fire neurons."""

    hidden: PositiveCount = 128
    topology: Literal["feedforward", "recurrent"] = "feedforward"
    decay: Decay = 0.8  # of the potential, in one step
    threshold: Positive = 1.0
    reset: Literal["zero", "subtract"] = "zero"
    readout_decay: Share = 1.0  # 1 weighs all steps alike; less favours the last ones
    init_gain: Positive = 1.0  # the spread of the first potentials, in thresholds

    def size_estimate(self, inputs: int, classes: int) -> int:
        return self.hidden * (inputs + classes + self.hidden * (self.topology == "recurrent"))


@dataclass(frozen=True, kw_only=True)
class ALIF(LIF):
    """LIF neurons whose threshold rises with each spike and then relaxes."""

    adaptation: Positive = 0.2  # the rise
    adaptation_decay: Decay = 0.95
