"""The memory that training adds, at one example length and at ten times that. Linux only.

    python -m experiments.deep.memory

The figure is the rise in peak resident memory from just before the engine is built until two updates are
done. The data is in memory before that, and a tiny run has already loaded the libraries' code.
"""

import multiprocessing
import os
import re
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch

import fedsnn
from experiments.ledger import Ledger, Row

INPUTS, DENSITY, CLASSES = 676, 0.085, 10  # as in data=digits
LENGTHS = (300, 3000)
RULES = {"eprop": fedsnn.EProp, "ottt": fedsnn.OTTT, "bptt": fedsnn.BPTT}
RESULTS = Path(__file__).parents[1] / "results" / "deep_memory.csv"


def status_mb(name: str) -> float:
    return int(re.findall(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def random_spikes(examples: int, steps: int) -> fedsnn.Spikes:
    dense = np.random.default_rng(0).random((examples, steps, INPUTS), np.float32) < DENSITY
    return fedsnn.Spikes.from_dense(dense, np.arange(examples) % CLASSES)


def train(rule: fedsnn.Rule, engine_name: str, model: fedsnn.Model, spikes: fedsnn.Spikes) -> None:
    seeds = fedsnn.Seeds((0,))
    sizes = {"inputs": INPUTS, "classes": CLASSES, "steps": spikes.steps, "density": DENSITY}
    engine = rule.build(model, fedsnn.Task(**sizes, seeds=seeds, engine=engine_name))
    engine.learner(engine.initial_parameters(seeds.generator()), spikes, seeds).advance(np.full(2, 1e-3))


def measure(name: str, engine: str, steps: int) -> Row:
    torch.set_num_threads(1)
    rule, spikes = RULES[name](batch=4), random_spikes(4, steps)
    train(rule, engine, fedsnn.Stack(layers=[{"size": 2}] * 2), random_spikes(1, 260))
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = status_mb("VmRSS")
    train(rule, engine, fedsnn.Stack(init="normal"), spikes)
    return {"added_mb": f"{status_mb('VmHWM') - before:.1f}"}


if __name__ == "__main__":
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "65536"  # so that freed arrays go back, and cannot hide new ones
    ledger, context = Ledger(RESULTS), multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "numba"])
    for engine_choice, rule_name, length in product(("compiled", "torch"), RULES, LENGTHS):
        with context.Pool(1) as pool:
            trial = partial(pool.apply, measure, (rule_name, engine_choice, length))
            ledger.once({"rule": rule_name, "engine": engine_choice, "steps": length}, trial)
