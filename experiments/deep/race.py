"""Training time for an example, on one thread, against the same network in other libraries.

    python -m experiments.deep.race --recordings FOLDER --peer spikingjelly=PYTHON --peer jaxpike=PYTHON

FOLDER holds `mnist/`, `nmnist/` and `cifar10_subset.zip`. snnTorch and plain torch run in this environment,
and each other peer in the one that is named. Every contestant gets the same briefly trained weights and the
same examples. They take turns, and each figure is the median CPU time over the turns. Linux only, since all
are pinned to one core.

Each workload's figures are saved as it ends, and those that are saved are not measured again. To start
afresh, delete `results/deep_race.csv`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import fedsnn

RESULTS = Path(__file__).parents[1] / "results" / "deep_race.csv"
WRITERS = "experiment=writers rule=bptt"
CIFAR = (
    "rule=bptt data=cifar10 data.source={recordings}/cifar10_subset.zip data.coding=direct data.steps=4 "
    "data.standardise=true"
)
WORKLOADS = {
    "writers on MNIST": WRITERS + " data.source={recordings}/mnist",
    "writers on N-MNIST": "data=nmnist data.source={recordings}/nmnist rule=bptt",
    "mlp on digits": "rule=bptt model=mlp",
    "lif on digits": "rule=bptt",
    **{f"{model} on CIFAR-10": f"{CIFAR} model={model}" for model in ("vgg_bntt", "resnet")},
}
BATCH, BATCHES, TRAINING_UPDATES, TURNS = 16, 10, 200, 9
SHORTEST_TURN = 0.1  # seconds, so that refilling the cache is a small part of it
CIFAR_BATCHES, CIFAR_UPDATES, CIFAR_RATE = 1, 10, 0.15
SEEDS = fedsnn.Seeds((0,))
Turn = Callable[[], float]  # makes an update for each of a workload's batches, and gives their CPU time


class Workload:
    def __init__(self, name: str, recordings: str, root: str, neuron: fedsnn.Neuron | None = None) -> None:
        config = fedsnn.compose(*WORKLOADS[name].format(recordings=recordings).split(), f"data.root={root}")
        network = fedsnn.compose(*WRITERS.split()) if name.startswith("writers") else config
        self.model, self.rule, store = (
            replace(network.model, neuron=neuron) if neuron else network.model,
            replace(network.rule, batch=BATCH),
            config.data.prepare(),
        )
        self.task = task_of(store)
        is_large, count = name.endswith("CIFAR-10"), len(store.labels("train"))
        self.batches, updates = (CIFAR_BATCHES, CIFAR_UPDATES) if is_large else (BATCHES, TRAINING_UPDATES)
        shard = store.read("train", np.sort(SEEDS.generator().permutation(count)[: BATCH * updates]))
        self.examples = shard.take(SEEDS.generator().permutation(len(shard))[: BATCH * self.batches])
        self.engine = self.rule.build(self.model, self.task)
        self.weights = self.engine.initial_parameters(SEEDS.generator())
        learner = self.engine.learner(self.weights, shard, SEEDS)
        learner.advance(np.full(updates, self.rule.lr or self.rule.default_lr(self.model, self.task)))
        self.weights = learner.peek()
        if is_large:
            self.set_rates(CIFAR_RATE)

    def rates(self) -> dict[str, float]:
        """Each layer's firing rate in training."""
        learner = self.engine.learner(self.weights, self.examples, SEEDS)
        learner.advance(np.zeros(self.batches))
        spikes, steps = learner.layer_activity(), len(self.examples) * self.examples.steps
        return {
            name: spikes[name].hidden_spikes / steps / size
            for name, size in self.engine.stack.neurons.items()
        }

    def set_rates(self, rate: float) -> None:
        """Scale the currents until every layer fires at about this rate. Quiet networks train quickly."""
        tensors = self.engine.layout.views(self.weights)
        for _ in range(12):
            for layer, found in zip(self.engine.stack.layers, self.rates().values(), strict=True):
                factor = np.clip((rate / max(found, 1e-3)) ** 0.4, 0.7, 1.4)
                tensors[layer.norm.scale] *= factor

    def save(self, path: Path) -> None:
        stack, examples, tensors = self.engine.stack, self.examples, self.engine.layout.views(self.weights)
        neuron, names = stack.settings.neuron, [None, *stack.neurons]
        layers = [
            {
                **{key: getattr(layer.input, key) for key in ("stride", "padding", "pool")},  # it pools first
                "source": names.index(layer.source),  # among the inputs and then the layers' outputs
                "skip": names.index(layer.skip),
                "norm": layer.settings.norm,
            }
            for layer in stack.layers
        ]
        keys = {"layers": layers, "readout_pool": stack.readout.pool, "steps": examples.steps}
        keys |= {"decay": neuron.decay, "reset": neuron.reset}
        keys |= {name: getattr(self.rule, name) for name in ("alpha", "target_rate", "optimizer")}
        arrays = {f"scale{n}": tensors[each.norm.scale] for n, each in enumerate(stack.layers) if each.norm}
        paths = [*((each.input, each.bias) for each in stack.layers), (stack.readout, "readout_bias")]
        for number, (synapses, bias) in enumerate(paths):  # the peers are spared the standardisation
            arrays[f"weights{number}"] = synapses.effective(tensors).reshape(synapses.shape)
            arrays[f"bias{number}"] = tensors[bias]
        dense = examples.dense()[:, : examples.rows_per_example].astype(np.float32)
        inputs = dense.reshape(-1, BATCH, dense.shape[1], *(*self.task.shape, 1)[:3]).swapaxes(1, 2)
        labels = examples.labels.reshape(-1, BATCH)
        np.savez(path, keys=json.dumps(keys), inputs=np.ascontiguousarray(inputs), labels=labels, **arrays)

    def ours(self, kind: type, engine_name: str) -> tuple[Turn, float]:
        """A contestant, and the firing rate of its last layer."""
        names = ("optimizer", "momentum", "alpha", "target_rate", "surrogate_width")
        keys = {name: getattr(self.rule, name) for name in names}
        engine = kind(batch=BATCH, **keys).build(self.model, replace(self.task, engine=engine_name))
        weights = engine.initial_parameters(SEEDS.generator())
        weights[: len(self.weights)] = self.weights  # e-prop has further readouts
        learner = engine.learner(weights, self.examples, SEEDS)

        def turn() -> float:
            start = time.process_time()
            learner.advance(np.full(self.batches, 1e-9))
            return time.process_time() - start

        turn()
        top = self.engine.stack.layers[-1]
        spikes = learner.layer_activity()[top.name].hidden_spikes
        return turn, spikes / (len(self.examples) * self.examples.steps * top.feature_map.units)


def task_of(store: fedsnn.Store) -> fedsnn.Task:
    sizes = {
        name: getattr(store, name) for name in ("inputs", "steps", "density", "shape", "still", "mean_square")
    }
    return fedsnn.Task(**sizes, classes=len(store.classes), values=store.has_values, seeds=SEEDS)


def peer(library: str, python: str, path: Path, running: ExitStack) -> tuple[str, tuple[Turn, float]]:
    command = [python, str(Path(__file__).with_name("peers.py")), library, str(path)]
    process = running.enter_context(
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    )
    version, rate = process.stdout.readline().split()

    def turn() -> float:
        print(file=process.stdin, flush=True)
        return float(process.stdout.readline())

    return f"{library} {version}", (turn, float(rate))


def take_turns(contestants: dict[str, Turn], count: int) -> pd.DataFrame:
    """The seconds of each contestant, in a row for each turn. A quick one repeats its batches."""

    def seconds(turn: Turn) -> float:
        times = [turn()]
        while sum(times) < SHORTEST_TURN:
            times.append(turn())
        return statistics.mean(times)

    return pd.DataFrame({name: seconds(turn) for name, turn in contestants.items()} for _ in range(count))


def race(workload: Workload, peers: dict[str, str]) -> pd.DataFrame:
    with ExitStack() as running:
        path = Path(running.enter_context(tempfile.TemporaryDirectory())) / "workload.npz"
        workload.save(path)
        rules = {"bptt": fedsnn.BPTT, "eprop": fedsnn.EProp, "ottt": fedsnn.OTTT}
        if workload.engine.stack.has_norm:  # only BPTT trains those, and these two are not written for them
            rules = {"bptt": fedsnn.BPTT}
            peers = {
                name: each for name, each in peers.items() if name not in ("jaxpike", "snntorch-stepwise")
            }
        contestants = dict(peer(library, python, path, running) for library, python in peers.items())
        for name, kind in rules.items():
            contestants[name] = workload.ours(kind, "compiled")
        contestants["bptt, torch engine"] = workload.ours(fedsnn.BPTT, "torch")
        turns = take_turns({name: turn for name, (turn, _) in contestants.items()}, TURNS)
    snntorch, fastest = turns.iloc[:, 0], turns[turns.iloc[:, : len(peers)].median().idxmin()]
    rates = " ".join(f"{rate:.3f}" for rate in workload.rates().values())
    return pd.DataFrame(
        {
            "contestant": name,
            "microseconds": round(1e6 * turns[name].median() / len(workload.examples)),
            "times_snntorch": round((snntorch / turns[name]).median(), 1),
            "times_fastest_peer": round((fastest / turns[name]).median(), 2),
            "last_layer_rate": round(rate, 4),
            "layer_rates": rates,
        }
        for name, (_, rate) in contestants.items()
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--recordings", required=True)
    parser.add_argument("--root", default="data", help="the folder for prepared data")
    parser.add_argument("--peer", action="append", default=[], metavar="LIBRARY=PYTHON")
    parser.add_argument("--only", action="append", choices=WORKLOADS, help="measure just these afresh")
    arguments = parser.parse_args()
    pythons = dict.fromkeys(("snntorch", "snntorch-stepwise", "torch", "torch-compile"), sys.executable)
    pythons |= dict(each.split("=", 1) for each in arguments.peer)
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    os.environ["OMP_NUM_THREADS"] = "1"
    tables = dict(iter(pd.read_csv(RESULTS, index_col=0).groupby(level=0))) if RESULTS.exists() else {}
    with threadpool_limits(1):
        for name in arguments.only or [name for name in WORKLOADS if name not in tables]:
            tables[name] = race(Workload(name, arguments.recordings, arguments.root), pythons)
            print(f"\n{name}\n{tables[name].to_string(index=False)}", flush=True)
            in_order = {name: tables[name] for name in WORKLOADS if name in tables}
            pd.concat(in_order, names=["workload"]).droplevel(1).to_csv(RESULTS, lineterminator="\n")
