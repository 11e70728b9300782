"""What a neuron, a loop or a loss of one's own costs: the time to train on one of the digits, on `mlp`.

    python -m experiments.deep.own_loops

As in `race.py`, every contestant gets the same examples, and the same briefly trained weights if it has the
same neurons. They take turns on one core, and each figure is the median CPU time over the turns.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits
from torch.nn import functional

import fedsnn
from experiments.deep.race import BATCH, BATCHES, SEEDS, Turn, Workload, peer, take_turns

RESULTS = Path(__file__).parents[1] / "results" / "own_loops.csv"
TURNS = 25
LEARNING_RATE = 1e-9  # so that the firing rates stay as they are


@dataclass(frozen=True, kw_only=True)
class Distilled(fedsnn.Objective):
    """The cross-entropy, and the divergence from the global model's answer."""

    def loss(self, logits: torch.Tensor, labels: torch.Tensor, briefing: fedsnn.Briefing) -> torch.Tensor:
        teacher = briefing.run(briefing.global_weights).logits.softmax(1)
        divergence = functional.kl_div(logits.log_softmax(1), teacher, reduction="none").sum(1)
        return functional.cross_entropy(logits, labels, reduction="none") + divergence


@dataclass(frozen=True, kw_only=True)
class Synaptic(fedsnn.Neuron):
    """The neuron of docs/how-to/new-neuron.md."""

    variables = 2
    decay: float = 0.8

    def step(self, state: Any, spiked: Any, current: Any, learned: Any) -> Any:
        current = learned["keep"] * state[1] + (1 - learned["keep"]) * current
        potential = self.decay * state[0] * (1 - spiked.detach()) + current
        return (potential, current), potential - self.threshold

    def learned(self) -> Any:
        return {"keep": (0.0, 0.9, 0.5)}


def with_objective(workload: Workload, objective: fedsnn.Objective) -> tuple[Turn, float]:
    """The built-in loop, and the firing rate of its last layer."""
    engine = workload.rule.build(workload.model, replace(workload.task, objective=objective))
    learner = engine.learner(workload.weights, workload.examples, SEEDS)
    learner.brief(fedsnn.Briefing(0, 0, np.bincount(workload.examples.labels), workload.weights))

    def turn() -> float:
        start = time.process_time()
        learner.advance(np.full(BATCHES, LEARNING_RATE))
        return time.process_time() - start

    turn()
    scores = engine.score(workload.weights, workload.examples, SEEDS.generator())
    return turn, list(scores.layer_rates.values())[-1]


def plain_loop(workload: Workload) -> tuple[Turn, float]:
    """`fedsnn.nn.Network` on dense batches, with the race's loss and torch's Adam at its defaults."""
    network, rule = workload.engine.as_module(workload.weights).train(), workload.rule
    optimiser = torch.optim.Adam(network.parameters(), lr=LEARNING_RATE)
    inputs = torch.tensor(workload.examples.dense(), dtype=torch.float32).split(BATCH)
    labels = torch.tensor(workload.examples.labels).split(BATCH)

    def turn() -> float:
        start = time.process_time()
        for batch, answers in zip(inputs, labels, strict=True):
            logits, rates = network.run(batch)
            misses = sum((each - rule.target_rate).square().sum(1).mean() for each in rates)
            optimiser.zero_grad()
            (functional.cross_entropy(logits, answers) + rule.alpha / 2 * misses).backward()
            optimiser.step()
        return time.process_time() - start

    turn()
    return turn, float(network.run(torch.cat(inputs)).rates[-1].detach().mean())


def race(root: str) -> pd.DataFrame:
    """The figures of all contestants."""
    workload = Workload("mlp on digits", "", root)
    with ExitStack() as running:
        path = Path(running.enter_context(tempfile.TemporaryDirectory())) / "workload.npz"
        workload.save(path)
        contestants = dict(
            peer(name, sys.executable, path, running) for name in ("snntorch", "snntorch-stepwise")
        )
        contestants["built-in loop"] = with_objective(workload, fedsnn.Objective())
        contestants["distillation"] = with_objective(workload, Distilled())
        contestants["nn.Network with Adam"] = plain_loop(workload)
        for name, neuron in {"ALIF": fedsnn.ALIFNeuron(), "Synaptic": Synaptic()}.items():
            contestants[name] = Workload("mlp on digits", "", root, neuron).ours(fedsnn.BPTT, "compiled")
        turns = take_turns({name: turn for name, (turn, _) in contestants.items()}, TURNS)
    return pd.DataFrame(
        {
            "contestant": name,
            "microseconds": round(1e6 * statistics.median(turns[name]) / (BATCH * BATCHES)),
            "times_as_fast_as_snntorch": round(statistics.median(turns.iloc[:, 0] / turns[name]), 1),
            "time_over_built_in": round(statistics.median(turns[name] / turns["built-in loop"]), 2),
            "time_over_alif": round(statistics.median(turns[name] / turns["ALIF"]), 2),
            "last_layer_rate": round(rate, 4),
        }
        for name, (_, rate) in contestants.items()
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--root", default="data", help="the folder for prepared data")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    with threadpool_limits(1):
        table = race(arguments.root)
    print(table.to_string(index=False))
    table.to_csv(RESULTS, index=False, lineterminator="\n")
