"""FL-SNN's local training on one thread, against the dense PyTorch loop of `stepwise.py`."""

import time
from functools import partial

import numpy as np

import fedsnn
from experiments import stepwise
from experiments.benchmark.measuring import Figures, medians

SHAPES = [  # inputs, hidden, outputs, bases, density
    (676, 16, 2, 8, 0.1),
    (2312, 128, 10, 8, 0.03),
    (676, 0, 2, 8, 0.1),
    (2312, 0, 10, 8, 0.03),
    *[(676, 16, 2, 8, density) for density in (0.01, 0.03, 0.3)],
    *[(2312, 128, 10, 8, density) for density in (0.01, 0.1, 0.3)],
]
SECONDS = 0.5
UPDATES_PER_CALL = 20


def microseconds_per_step(inputs: int, hidden: int, outputs: int, bases: int, density: float) -> float:
    """The baseline's network and settings, plus feedback, biases and resets. No update stays pending."""
    generator, seeds = np.random.default_rng(0), fedsnn.Seeds((0,))
    shard = fedsnn.Spikes.from_dense(generator.random((5, 80, inputs)) < density, np.zeros(5))
    task = fedsnn.Task(
        inputs=inputs, classes=outputs, steps=80, density=density, seeds=seeds, engine="compiled"
    )
    engine = fedsnn.FLSNN().build(fedsnn.GLM(hidden=hidden, bases=bases, from_outputs=True), task)
    learner, rates = (
        engine.learner(engine.initial_parameters(generator), shard, seeds),
        np.full(UPDATES_PER_CALL, stepwise.LR),
    )
    learner.advance(rates)
    steps, began = 0, time.perf_counter()
    while time.perf_counter() - began < SECONDS:
        learner.advance(rates)
        learner.parameters()
        steps += UPDATES_PER_CALL * task.deltas
    return (time.perf_counter() - began) / steps * 1e6


def against_stepwise(repeats: int) -> Figures:
    figures = {}
    for shape in SHAPES:
        both = {
            "ours": partial(microseconds_per_step, *shape),
            "stepwise": partial(stepwise.microseconds_per_step, *shape, SECONDS),
        }
        times = medians(both, repeats)
        figures[f"times as fast at {shape}"] = times["stepwise"] / times["ours"]
        figures[f"microseconds a step at {shape}"] = times["ours"]
    return figures
