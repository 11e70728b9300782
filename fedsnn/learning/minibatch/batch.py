"""One local update's examples, for several clients at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedsnn.data.spikes import Spikes
from fedsnn.seeds import Seeds


@dataclass(frozen=True)
class Batch:
    """Examples stay sparse on the host, and are made dense only for the steps asked for."""

    shards: Sequence[Spikes]
    examples: Sequence[NDArray[np.int64]]  # as many for each client
    seeds: Sequence[Seeds]  # for this update alone, so that a learner has no generator to save
    device: str

    @classmethod
    def whole(cls, examples: Spikes, generator: np.random.Generator, device: str) -> "Batch":
        return cls([examples], [np.arange(len(examples))], [Seeds((int(generator.integers(2**63)),))], device)

    def windows(self, length: int) -> Iterator[range]:
        steps = self.shards[0].steps
        return (range(start, min(start + length, steps)) for start in range(0, steps, length))

    def labels(self) -> Tensor:
        """Clients × examples."""
        pairs = zip(self.shards, self.examples, strict=True)
        return upload(np.stack([shard.labels[examples] for shard, examples in pairs]), self.device)

    def inputs(self, steps: range) -> Tensor:
        """Clients × steps × examples × inputs."""
        dense = [
            shard.dense_rows((examples * shard.steps + np.array(steps)[:, None]).ravel())
            for shard, examples in zip(self.shards, self.examples, strict=True)
        ]
        return upload(np.stack(dense), self.device).unflatten(1, (len(steps), -1)).float()

    def input_spikes(self) -> Tensor:
        """For each client."""
        counts = [
            (shard.offsets[(examples + 1) * shard.steps] - shard.offsets[examples * shard.steps]).sum()
            for shard, examples in zip(self.shards, self.examples, strict=True)
        ]
        return upload(np.array(counts), self.device)


def upload(array: np.ndarray, device: str) -> Tensor:
    """Copy to the device without waiting for it."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.startswith("cuda") else tensor).to(device, non_blocking=True)
