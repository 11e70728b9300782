"""Backpropagation through a user's own module."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from fedsnn.data.spikes import Spikes
from fedsnn.errors import UsageError
from fedsnn.learning.bptt.operations import counting_operations
from fedsnn.learning.layout import Layout, Vector
from fedsnn.learning.minibatch.batch import Batch
from fedsnn.learning.minibatch.engine import MinibatchEngine, Outcome, cross_entropy, scores_from
from fedsnn.learning.minibatch.rule import MinibatchRule
from fedsnn.learning.protocol import Activity, Scores
from fedsnn.learning.rule import Task
from fedsnn.snn.module import TorchModule


class ModuleEngine(MinibatchEngine):
    """One module serves every client. Each call lends it that client's parameters and buffers."""

    tally_size = 4  # input spikes, then the three counts of `counting_operations`

    def __init__(self, rule: MinibatchRule, model: TorchModule, task: Task) -> None:
        self.model, self.task = model, task
        self.module = self._make(task.seeds.generator("module")).to(task.device)
        saved, buffers = self.module.state_dict(), dict(self.module.named_buffers())
        self.tensors = dict(self.module.named_parameters()) | {k: v for k, v in buffers.items() if k in saved}
        self.transient = {name: buffer for name, buffer in buffers.items() if name not in saved}
        roles = {name: np.full(tensor.shape, role_of(tensor)) for name, tensor in self.tensors.items()}
        if not any((role == 0).any() for role in roles.values()):
            raise UsageError(f"model.factory={model.factory} made a module with no weight matrix to train.")
        super().__init__(rule, task, Layout(roles))
        # One silent example shows a wrong output shape now, and not in a worker.
        with torch.no_grad(), seeded(task.seeds.generator("module"), task.device):
            self.module.eval()
            tensors = {name: tensor.clone() for name, tensor in (self.tensors | self.transient).items()}
            self._logits(tensors, torch.zeros(task.steps, 1, task.inputs, device=task.device))

    def initial_parameters(self, generator: np.random.Generator) -> Vector:
        tensors = self._make(generator).state_dict()
        return self.layout.flatten({name: tensors[name].float().cpu() for name in self.tensors})

    @torch.enable_grad()
    def gradient(self, weights: Tensor, batch: Batch) -> Outcome:
        """Also writes into `weights` the buffers that the module changes as it runs."""
        gradient, losses, counts = torch.zeros_like(weights), [], []
        inputs, labels = batch.inputs(range(self.task.steps)), batch.labels()
        self.module.train()
        for client, seeds in enumerate(batch.seeds):
            tensors = self._tensors(weights[client])
            with seeded(seeds.generator("module"), self.task.device):
                with counting_operations(self.module, self.task.device) as operations:
                    loss = cross_entropy(self._logits(tensors, inputs[client]), labels[client]).mean()
                loss.backward()
            values, slopes = self.layout.views(weights[client]), self.layout.views(gradient[client])
            for name, original in self.tensors.items():
                if not original.requires_grad:
                    values[name].copy_(tensors[name].detach())
                elif (slope := tensors[name].grad) is not None:
                    slopes[name].copy_(slope)
            losses.append(loss.detach())
            counts.append(operations)
        tally = torch.cat([batch.input_spikes()[:, None], torch.stack(counts)], 1)
        return Outcome(gradient, torch.stack(losses), tally)

    @torch.no_grad()
    def score(self, parameters: Vector, examples: Spikes, generator: np.random.Generator) -> Scores:
        inputs = Batch.whole(examples, generator, self.task.device).inputs(range(examples.steps))[0]
        tensors = self._tensors(torch.tensor(parameters, device=self.task.device))
        self.module.eval()
        with seeded(generator, self.task.device):
            return scores_from(self._logits(tensors, inputs), examples)

    def activity(self, tally: list[int], updates: int) -> Activity:
        inputs, acs, macs, backward_macs = tally
        trained = int(np.count_nonzero(self.layout.roles != Layout.BUFFER))
        return Activity(
            input_spikes=inputs,
            inference_acs=acs,
            inference_macs=macs,
            learning_acs=acs,  # a weight's gradient needs the same inputs as its use
            learning_macs=macs + backward_macs + updates * trained,
        )

    def _make(self, generator: np.random.Generator) -> torch.nn.Module:
        with seeded(generator, self.task.device):
            module = self.model.make(self.task)
        if not isinstance(module, torch.nn.Module):
            raise UsageError(f"model.factory={self.model.factory} must return a torch.nn.Module.")
        if any(map(torch.nn.parameter.is_lazy, module.parameters())):
            raise UsageError(
                f"model.factory={self.model.factory} has lazy layers: call the module once in it."
            )
        return module

    def _tensors(self, weights: Tensor) -> dict[str, Tensor]:
        """Copies for the module to use and change. Unsaved buffers start afresh, so clients cannot leak."""
        tensors = {name: buffer.clone() for name, buffer in self.transient.items()}
        for name, view in self.layout.views(weights).items():
            original = self.tensors[name]
            value = view if original.is_floating_point() else view.round()  # averaged counters and flags
            tensors[name] = value.to(original.dtype, copy=True).requires_grad_(original.requires_grad)
        return tensors

    def _logits(self, tensors: dict[str, Tensor], inputs: Tensor) -> Tensor:
        logits = torch.func.functional_call(self.module, tensors, inputs.transpose(0, 1).contiguous())
        expected = (inputs.shape[1], self.task.classes)
        if not isinstance(logits, Tensor) or logits.shape != expected:
            found = tuple(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
            raise UsageError(
                f"The module of model.factory={self.model.factory} must return logits, "
                f"examples × classes = {expected}, and not {found}."
            )
        return logits


def role_of(tensor: Tensor) -> int:
    """Matrices and kernels are synapses; biases and gains are sent whole; all else is only averaged."""
    if not tensor.requires_grad:
        return Layout.BUFFER
    return 0 if tensor.ndim > 1 else Layout.WHOLE


@contextmanager
def seeded(generator: np.random.Generator, device: str) -> Iterator[None]:
    """Modules draw on torch's global streams. Seed them inside the block, and put them back after it."""
    seed, gpus = int(generator.integers(2**63)), [device] if device.startswith("cuda") else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield
