"""What a strategy, channel, uplink or participation is told about the round at hand."""

from dataclasses import dataclass

import numpy as np

from fedsnn.learning.protocol import State
from fedsnn.seeds import Seeds


@dataclass(frozen=True)
class Context:
    """Components are frozen. What they must remember goes into `state`, which checkpoints save for them."""

    round: int  # from 0
    seeds: Seeds
    state: State

    def generator(self, *keys: int | str) -> np.random.Generator:
        """Random numbers of this component, for this round and these keys alone."""
        return self.seeds.generator(self.round, *keys)
