"""The two engines on dense input: BPTT on random inputs, in CPU time on one thread.

python -m experiments.deep.engines
"""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import fedsnn

RESULTS = Path(__file__).parents[1] / "results" / "deep_engines.csv"
SEEDS, CLASSES, TURNS = fedsnn.Seeds((0,)), 10, 3
# The model, the inputs' shape, the share of them that is not zero, and the steps.
CASES = [
    ("mlp", (128,), 1.0, 20),
    ("mlp", (512,), 1.0, 20),
    ("mlp", (2048,), 1.0, 20),
    ("mlp", (16384,), 1.0, 20),
    ("mlp", (2048,), 0.25, 20),
    ("mlp", (2048,), 0.06, 20),
    ("conv", (32, 32, 3), 1.0, 8),
]


def compare(name: str, shape: tuple[int, ...], density: float, steps: int) -> dict[str, object]:
    rule, model, generator = (
        fedsnn.BPTT(),
        fedsnn.compose("rule=bptt", f"model={name}").model,
        SEEDS.generator(),
    )
    size = (rule.batch, steps, int(np.prod(shape)))
    dense = generator.normal(size=size) * (generator.random(size) < density)
    examples = fedsnn.Spikes.from_dense(dense, np.arange(rule.batch) % CLASSES, values=True)
    task = fedsnn.Task(
        inputs=size[2], classes=CLASSES, steps=steps, density=density, shape=shape, values=True, seeds=SEEDS
    )
    learners = {}
    for choice in "compiled", "torch":
        engine = rule.build(model, replace(task, engine=choice))
        weights = engine.initial_parameters(SEEDS.generator())
        learners[choice] = engine.learner(weights, examples, SEEDS)
    rates = engine.score(weights, examples, SEEDS.generator()).layer_rates.values()

    def microseconds(learner: fedsnn.Learner) -> float:
        start = time.process_time()
        learner.advance(np.zeros(2))
        return 1e6 * (time.process_time() - start) / (2 * rule.batch)

    turns = [
        {choice: microseconds(learner) for choice, learner in learners.items()} for _ in range(1 + TURNS)
    ]
    times = pd.DataFrame(turns[1:]).median().round().astype(int).add_suffix("_microseconds")
    return {
        "model": name,
        "inputs": size[2],
        "density": density,
        **times,
        "lowest_rate": round(min(rates), 2),
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    table = pd.DataFrame([compare(*case) for case in CASES])
    table.to_csv(RESULTS, index=False, lineterminator="\n")
    print(table.to_string(index=False))
