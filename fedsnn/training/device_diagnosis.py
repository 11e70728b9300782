"""Tests of a GPU's path against the CPU's answers."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.testing import assert_array_equal

from fedsnn.data import Spikes, from_arrays
from fedsnn.federation.strategies.scaffold import Scaffold
from fedsnn.learning.bptt import BPTT
from fedsnn.learning.eprop import EProp
from fedsnn.learning.flsnn import FLSNN
from fedsnn.learning.ottt import OTTT
from fedsnn.learning.protocol import Engine, Learner
from fedsnn.learning.rule import Rule, Task
from fedsnn.models.saved_model import load_model
from fedsnn.nn import Neurons
from fedsnn.planning.config import Config
from fedsnn.planning.platform import computing_on
from fedsnn.seeds import Seeds
from fedsnn.snn.fusing import has_compiler
from fedsnn.snn.glm import GLM
from fedsnn.snn.model import Model
from fedsnn.snn.module import TorchModule
from fedsnn.snn.neurons import ALIFNeuron, LIFNeuron
from fedsnn.snn.stack import Layer, Stack
from fedsnn.snn.torch.fused import unfusable
from fedsnn.training.run import train

Test = Callable[[Path], str | None]  # it may work in this folder, and may give a remark
CPU_AS_DEVICE = "cpu:0"  # which takes a GPU's path
SHAPE, STEPS, CLASSES, SHARDS = (6, 6, 2), 4, 3, (6, 7, 7)  # a pass over a shard ends with a short batch
ROUNDING, FLIPPED_SPIKE = 1e-3, 0.1  # errors, as shares of the change that learning makes

SGD: Any = {"batch": 4, "optimizer": "sgd"}
RECURRENT = Stack(layers=(Layer(size=12, recurrent=True, dropout=0.1),), neuron=ALIFNeuron(learn=True))
CONVOLUTION = Stack(layers=(Layer(size=4, kernel=3, pool=2, norm="batch"), Layer(size=8, kernel=2)))
CASES: dict[str, tuple[Rule, Model]] = {
    "FL-SNN": (FLSNN(), GLM(hidden=4)),
    "e-prop": (EProp(**SGD, window=2), RECURRENT),
    "OTTT": (OTTT(**SGD), RECURRENT),
    "BPTT": (BPTT(batch=4), RECURRENT),
    "BPTT on a GLM": (BPTT(**SGD), GLM(hidden=4)),
    "convolution": (BPTT(**SGD), CONVOLUTION),
    "module": (BPTT(**SGD), TorchModule(factory=f"{__name__}.small_module")),
}


class Skipped(Exception):
    """A test that this machine cannot run."""


def device_tests(device: str) -> dict[str, Test]:
    """The tests of "cuda", or of `CPU_AS_DEVICE`, by name."""
    return {
        "no TF32": lambda _: _no_tf32(device),
        **{name: partial(_agrees, device, name, False) for name in CASES},
        "fused loop": partial(_agrees, device, "convolution", True),
        "repeatable": lambda _: _repeats(device),
        "groups": lambda _: _groups(device),
        "no waits": lambda _: _no_waits(device),
        "whole run": partial(_whole_run, device, 0, "gloo"),
        "NCCL": partial(_whole_run, device, 1, "nccl"),
    }


def small_module(task: Task) -> torch.nn.Module:
    """A module of torch's layers and ours."""
    return torch.nn.Sequential(
        torch.nn.Linear(task.inputs, 8),
        Neurons(LIFNeuron(threshold=0.2, learn=True), 8),
        torch.nn.Flatten(),
        torch.nn.Linear(8 * task.steps, task.classes),
    )


def _no_tf32(device: str) -> None:
    """TF32 would round 1 + 2⁻¹² to 1. In float32, a sum of 64 of them is exact."""
    values, ones = torch.full((64, 64, 8, 8), 1 + 2**-12, device=device), torch.ones(64, 64, device=device)
    with computing_on(device):
        convolved = torch.nn.functional.conv2d(values, ones[..., None, None])
        assert_array_equal((values.flatten(2) @ ones).cpu(), 64 + 2**-6, "a matrix product")
        assert_array_equal(convolved.cpu(), 64 + 2**-6, "a convolution")


def _examples(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    return np.random.default_rng(seed).random((count, STEPS, np.prod(SHAPE))) < 0.3, np.arange(
        count
    ) % CLASSES


def _clients(device: str, case: str, fuse: bool = False) -> tuple[Engine, list[Learner], np.ndarray]:
    """An engine, its learners and their rates. The initial weights are the CPU's."""
    (rule, model), seeds = CASES[case], Seeds((0,))
    sizes: Any = {"inputs": int(np.prod(SHAPE)), "shape": SHAPE, "steps": STEPS, "classes": CLASSES}
    task = Task(**sizes, density=0.3, seeds=seeds, engine="torch", whole_epochs=True)
    weights = rule.build(model, task).initial_parameters(seeds.generator())
    engine = rule.build(model, replace(task, device=device, fuse=fuse))
    shards = [Spikes.from_dense(*_examples(size, client)) for client, size in enumerate(SHARDS)]
    learners = [engine.learner(weights, shard, seeds.child(n)) for n, shard in enumerate(shards)]
    return engine, learners, np.full(3, rule.default_lr(model, task))


def _changes(device: str, case: str, fuse: bool = False, together: bool = True) -> np.ndarray:
    """What each client's learning does to its weights, and then to its scores."""
    engine, learners, rates = _clients(device, case, fuse)
    first, examples = learners[0].peek(), Spikes.from_dense(*_examples(4, 9))
    with computing_on(device):
        for group in [learners] if together else [[learner] for learner in learners]:
            engine.advance(group, rates)
        weights = [first, *(learner.peek() for learner in learners)]
        losses = [engine.score(own, examples, np.random.default_rng(0)).loss for own in weights]
    outcomes = np.hstack([weights, losses])
    return outcomes[1:] - outcomes[0]


def _require_close(found: np.ndarray, expected: np.ndarray) -> str:
    """Rounding may flip a spike of one client, but hardly one of most."""
    errors = np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)
    if not (np.median(errors) < ROUNDING and errors.max() < FLIPPED_SPIKE):
        raise ArithmeticError(f"the clients' results are off by {errors} of what they learn")
    return f"within {errors.max():.0e}" if errors.any() else "bit for bit"


def _agrees(device: str, case: str, fuse: bool, _: Path) -> str:
    if fuse and not has_compiler():
        raise Skipped("no C++ compiler")
    remark = _require_close(_changes(device, case, fuse), _changes("cpu", case))
    if fuse and unfusable:
        raise RuntimeError("torch.compile failed, as the warning says")
    return remark


def _repeats(device: str) -> None:
    for case in "FL-SNN", "convolution":
        assert_array_equal(_changes(device, case), _changes(device, case), f"two runs of {case}")


def _groups(device: str) -> str:
    """Whether a client's result depends on those who train beside it."""
    return _require_close(*(_changes(device, "convolution", together=each) for each in (True, False)))


def _no_waits(device: str) -> None:
    if device == CPU_AS_DEVICE:
        raise Skipped("only a GPU can be waited for")
    for case in CASES:
        engine, learners, rates = _clients(device, case)
        with computing_on(device):
            engine.advance(learners, rates)  # since libraries may wait as they start
            torch.cuda.set_sync_debug_mode("error")
            try:
                engine.advance(learners, rates)
            finally:
                torch.cuda.set_sync_debug_mode("default")


def _whole_run(device: str, workers: int, backend: Any, folder: Path) -> str:
    is_gpu = device != CPU_AS_DEVICE
    if backend == "nccl" and not (is_gpu and torch.cuda.device_count() > 1):
        raise Skipped("needs two GPUs")
    data = from_arrays(*_examples(60, 0), root=folder)
    rule, model = BPTT(**SGD), Stack(layers=(Layer(size=128),), init="normal")
    config = Config(data=data, rule=rule, model=model, strategy=Scaffold(), clients=3, rounds=2, workers=0)
    tested = replace(
        config, engine="torch", device="cuda" if is_gpu else "cpu", workers=workers, backend=backend
    )
    configs = replace(config, rule=replace(rule, lr=0.0)), config, tested
    runs = [load_model(train(each, folder / str(n)).folder) for n, each in enumerate(configs)]
    first, expected, found = (np.concatenate(list(run.tensors.values()), axis=None)[None] for run in runs)
    return _require_close(found - first, expected - first)
