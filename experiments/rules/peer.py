"""The peer: plain snnTorch, BPTT and a FedAvg loop. It takes its spikes from fedsnn, and nothing else."""

import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import snntorch
import torch
from snntorch import surrogate
from torch import Tensor, nn

from fedsnn import Spikes


@dataclass(frozen=True)
class Choices:
    optimizer: str
    lr: float
    readout_lr: float
    decay: float
    init_gain: float
    batch: int
    topology: str
    reset: str
    surrogate_width: float  # about where the slope falls to a quarter
    alpha: float  # the strength of the firing-rate regulariser
    target_rate: float


@dataclass(frozen=True)
class Evaluation:
    examples: int  # for each client
    seconds: float  # of CPU time spent training
    bytes_each_way: int
    loss: float
    correct: np.ndarray  # for each test example


class Dense(nn.Module):
    """A copy of one `nn.Linear` for each client."""

    def __init__(self, clients: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        layer = nn.Linear(inputs, outputs)
        self.weight = nn.Parameter(gain * layer.weight.data.T.repeat(clients, 1, 1))
        self.bias = nn.Parameter(layer.bias.data.repeat(clients, 1, 1))

    def forward(self, inputs: Tensor) -> Tensor:
        if len(inputs) < len(self.weight):  # scoring, just after a round, when all copies are equal
            return inputs @ self.weight[0] + self.bias[0]
        return torch.baddbmm(self.bias, inputs, self.weight)


class Networks(nn.Module):
    """The clients' networks side by side. One loop over time serves all, which spares snnTorch's overhead."""

    def __init__(self, clients: int, inputs: int, hidden: int, classes: int, choices: Choices) -> None:
        super().__init__()
        self.synapses = Dense(clients, inputs, hidden, choices.init_gain)
        self.readout = Dense(clients, hidden, classes)
        self.recurrent = Dense(clients, hidden, hidden) if choices.topology == "recurrent" else None
        self.neurons = snntorch.Leaky(
            beta=choices.decay,
            reset_mechanism=choices.reset,
            spike_grad=surrogate.atan(1 / choices.surrogate_width),
        )

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """From clients × examples × steps × inputs to logits and firing rates."""
        currents = self.synapses(inputs.flatten(1, 2)).unflatten(1, inputs.shape[1:3])
        spikes = potential = count = torch.zeros_like(currents[:, :, 0])
        for current in currents.unbind(2):
            if self.recurrent:
                current = current + self.recurrent(spikes)
            spikes, potential = self.neurons(current, potential)
            count = count + spikes
        rates = count / inputs.shape[2]
        return self.readout(rates), rates


def make_optimizer(networks: Networks, choices: Choices) -> torch.optim.Optimizer:
    """Both optimisers treat each weight alone, so each client has its own state."""
    hidden = [weights for name, weights in networks.named_parameters() if not name.startswith("readout")]
    groups = [
        {"params": hidden, "lr": choices.lr},
        {"params": networks.readout.parameters(), "lr": choices.readout_lr},
    ]
    return torch.optim.Adam(groups, fused=True) if choices.optimizer == "adam" else torch.optim.SGD(groups)


def batches(inputs: Tensor, labels: Tensor, size: int) -> Iterator[tuple[Tensor, Tensor]]:
    order = (index for _ in itertools.count() for index in torch.randperm(len(labels)).tolist())
    while True:
        chosen = torch.tensor(list(itertools.islice(order, size)))
        yield inputs[chosen], labels[chosen]


def as_tensors(spikes: Spikes) -> tuple[Tensor, Tensor]:
    """Dense bytes, made once and before the clock starts."""
    inputs = torch.empty(len(spikes), spikes.steps, spikes.inputs, dtype=torch.uint8)
    for chunk in np.array_split(np.arange(len(spikes)), len(spikes) // 256 + 1):
        inputs[chunk] = torch.from_numpy(spikes.dense(chunk))
    return inputs, torch.from_numpy(spikes.labels)


def federate(
    shards: list[Spikes],
    test: Spikes,
    choices: Choices,
    *,
    hidden: int,
    examples: int,
    examples_per_round: int,
    evaluations: int,
    seed: int,
) -> list[Evaluation]:
    """FedAvg with a linear decay of the learning rate. Each client keeps its optimiser's state."""
    torch.manual_seed(seed)
    classes = 1 + max(int(shard.labels.max()) for shard in shards)
    networks = Networks(len(shards), test.inputs, hidden, classes, choices)
    optimizer = make_optimizer(networks, choices)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: 1 - n * choices.batch / examples)
    streams = [batches(*as_tensors(shard), choices.batch) for shard in shards]
    test_inputs, test_labels = as_tensors(test)
    round_bytes = sum(weights.nbytes for weights in networks.parameters())
    rounds, seconds, history = examples // examples_per_round, 0.0, []
    for done in range(1, rounds + 1):
        start = time.process_time()
        for _ in range(examples_per_round // choices.batch):
            inputs, labels = map(torch.stack, zip(*map(next, streams), strict=True))
            optimizer.zero_grad()
            logits, rates = networks(inputs.float())
            penalty = choices.alpha / 2 * (rates - choices.target_rate).square().sum(-1).mean()
            mean_loss = nn.functional.cross_entropy(logits.mT, labels) + penalty
            (mean_loss * len(shards)).backward()  # so that each client gets the gradient of its own mean
            optimizer.step()
            schedule.step()
        with torch.no_grad():
            for weights in networks.parameters():
                weights.copy_(weights.mean(0))
            seconds += time.process_time() - start
            if done * evaluations // rounds > (done - 1) * evaluations // rounds:
                logits = torch.cat([networks(chunk[None].float())[0][0] for chunk in test_inputs.split(64)])
                loss = nn.functional.cross_entropy(logits, test_labels).item()
                correct = (logits.argmax(1) == test_labels).numpy()
                history.append(
                    Evaluation(done * examples_per_round, seconds, done * round_bytes, loss, correct)
                )
    return history
