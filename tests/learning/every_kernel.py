"""Run every cached kernel of the package. Print the results, and how each kernel came to be loaded."""

import gc
import hashlib
import importlib
import itertools
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import fedsnn
import fedsnn.nn
from fedsnn.federation.wire import bitpack
from fedsnn.snn.compiled import winograd
from tests.learning.random_neurons import RandomNeuron
from tests.learning.stack_reference import SLOPES
from tests.learning.test_traced_neurons import BUILT_IN, THREE_RULES, assert_gradient_is_autograds
from tests.support import tiny_source
from tests.training.signals import source_of, switching

STACK = "model=mlp model.layers=[{size:64,dropout:0.1,recurrent:true},{size:5,standardise:true}] rule.batch=4"
RUNS = [
    "model.hidden=3 rate=0.5 augment.drop=0.1",
    "model.hidden=3 uplink=topk rate=0.05 uplink.bits=4 downlink.rate=0.05",
    f"rule=eprop {STACK} rule.window=4 rate=0.01",
    f"rule=ottt {STACK} rule.window=4",
]


def still_pictures():
    spikes = fedsnn.Spikes.from_dense(np.random.default_rng(0).random((2, 1, 16)), [0, 1], values=True)
    still = fedsnn.Spikes(spikes.offsets, spikes.active, spikes.labels, 5, 16, spikes.values, still=True)
    task = fedsnn.Task(
        inputs=16,
        shape=(4, 4),
        classes=2,
        steps=5,
        density=1,
        seeds=fedsnn.Seeds((0,)),
        values=True,
        still=True,
    )
    engine = fedsnn.BPTT().build(fedsnn.Stack(layers=[{"size": 8, "kernel": 3}] * 2, init_gain=3), task)
    learner = engine.learner(engine.initial_parameters(task.seeds.generator()), still, task.seeds)
    learner.advance([0.01] * 3)
    return learner.peek()[::7].tolist()


def traced_neurons():
    """Each gradient is held to autograd's on the way."""
    neurons = [*BUILT_IN.values(), *(RandomNeuron(seed=seed) for seed in (4, 8, 12))]
    gradients = [
        assert_gradient_is_autograds(rule, neuron=neuron, surrogate=surrogate)
        for neuron, surrogate in zip(neurons, itertools.cycle(SLOPES))
        for rule in THREE_RULES
    ]
    return hashlib.sha256(np.concatenate(gradients)).hexdigest()


def wide_module(dense_speed):
    winograd.SPEED = dense_speed
    torch.manual_seed(0)
    first = {"size": 64, "kernel": 3, "pool": 2, "pooling": "max", "delays": 2}
    stack = fedsnn.Stack(layers=[first, {"size": 64, "kernel": 3, "norm": "batch", "skip": 1}], init_gain=3)
    inputs = torch.rand(2, 3, 4, 4, 1, requires_grad=True)
    fedsnn.nn.Network(stack, inputs=(4, 4, 1), outputs=2, engine="compiled")(inputs).square().sum().backward()
    return inputs.grad.tolist()


def packed_numbers():
    """A run in one process skips the encoding."""
    numbers = np.arange(3, 900, 7)
    packed, positions = bitpack.pack(numbers, 10), bitpack.pack_positions(numbers, 900)
    unpacked = (
        bitpack.unpack(packed, len(numbers), 10),
        bitpack.unpack_positions(positions, len(numbers), 900),
    )
    return [each.tolist() for each in (packed, positions, *unpacked)]


def kernels():
    package = Path(fedsnn.__file__).parent
    for path in package.rglob("*.py"):
        if any(word in path.read_text(encoding="utf-8") for word in ("njit(", "kernel\ndef ")):
            module = importlib.import_module(".".join(path.relative_to(package.parent).with_suffix("").parts))
            for name, value in vars(module).items():
                if hasattr(value, "py_func") and value.py_func.__module__ == module.__name__:
                    yield f"{module.__name__}.{name}", value


def describe(kernel):
    stats = kernel.stats
    return {
        "cached": stats.cache_path is not None,
        "fastmath": bool(kernel.targetoptions.get("fastmath")),
        "compiled": bool(stats.cache_misses),
    }


if __name__ == "__main__":
    gc.freeze()  # or the collector would take much of the compiler's time
    gc.set_threshold(50_000)
    with tempfile.TemporaryDirectory() as folder:
        data = f"data=hdf5 data.source={tiny_source(Path(folder)).source} examples=32 workers=0"
        results = [still_pictures(), traced_neurons(), wide_module(np.inf), wide_module(0), packed_numbers()]
        signal = source_of(switching, Path(folder), task="classes").source
        stream = f"data.source={signal} rule=eprop model.hidden=4 stream=true deltas=8"
        for number, keys in enumerate([*RUNS, stream]):
            (trial,) = fedsnn.train(fedsnn.compose(*f"{data} {keys}".split()), f"{folder}/{number}").trials
            results.append([trial["weights_sha256"], trial["loss"]])
    compiler = "numba.np.linalg" in sys.modules
    described = {name: describe(each) for name, each in kernels()}
    json.dump({"results": results, "kernels": described, "loaded the compiler": compiler}, sys.stdout)
