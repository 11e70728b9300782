"""A small convolutional snnTorch network with batch normalisation, as a federated learner.

python -m fedsnn train data=nmnist rule=bptt model=module model.factory=experiments.rules.conv_net.ConvNet
"""

import snntorch
import torch
from torch import Tensor, nn

from fedsnn import Task


class ConvNet(nn.Module):
    def __init__(self, task: Task, channels: int = 8, decay: float = 0.8) -> None:
        super().__init__()
        width, height, polarities = self.frame = (*task.shape, 1)[:3]
        self.convolution = nn.Conv2d(polarities, channels, kernel_size=5, stride=2, padding=2, bias=False)
        self.norm = nn.BatchNorm2d(channels)
        self.neurons = snntorch.Leaky(beta=decay)
        self.readout = nn.Linear(channels * ((width + 1) // 2) * ((height + 1) // 2), task.classes)

    def forward(self, inputs: Tensor) -> Tensor:
        """From examples × steps × inputs to examples × classes."""
        frames = inputs.reshape(-1, *self.frame).permute(0, 3, 1, 2)
        currents = self.norm(self.convolution(frames)).reshape(*inputs.shape[:2], -1)
        potential, train = torch.zeros_like(currents[:, 0]), []
        for current in currents.unbind(1):
            spikes, potential = self.neurons(current, potential)
            train.append(spikes)
        return self.readout(torch.stack(train, 1)).mean(1)
