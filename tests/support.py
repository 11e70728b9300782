"""What several test files share. Worker ranks import this too, for the components that tests name."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import fedsnn

ROOT = Path(__file__).resolve().parents[1]
REFERENCE = dict(np.load(ROOT / "tests" / "fixtures" / "flsnn_reference.npz"))
ENGINES = ("compiled", "torch")
COMMAND = (sys.executable, "-m", "fedsnn")
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}


def tiny_arrays(count, seed=0):
    """Four classes of 10 steps on 24 inputs. Each class has six inputs that fire more."""
    labels = np.arange(count) % 4
    rates = np.where(np.arange(24) // 6 == labels[:, None], 0.4, 0.1)
    return np.random.default_rng(seed).random((count, 10, 24)) < rates[:, None], labels


def tiny_source(root, seed=0):
    owners = {"owners": np.arange(120) // 4 % 3, "test_owners": np.arange(48) // 4 % 3}
    return fedsnn.from_arrays(*tiny_arrays(120, seed), test=tiny_arrays(48, seed + 1), root=root, **owners)


def build(rule, model, spikes, classes, **task):
    seeds = fedsnn.Seeds((0,))
    sizes = {"inputs": spikes.inputs, "steps": spikes.steps, "classes": classes}
    return rule.build(model, fedsnn.Task(**sizes, density=0.2, seeds=seeds, **task))


def cli(*arguments, cwd=None, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True, timeout=400, **options
    )


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def sha(result):
    return [trial["weights_sha256"] for trial in result.trials]


def outcome(result):
    """All of a run that must not depend on how it was carried out."""
    trials = [
        {key: value for key, value in trial.items() if not key.endswith("_seconds")}
        for trial in result.trials
    ]
    files = [*result.folder.rglob("*.npy"), *result.folder.rglob("metrics.csv")]
    return trials, {path.relative_to(result.folder): path.read_bytes() for path in files}


@dataclass(frozen=True, kw_only=True)
class InterruptOnce(fedsnn.Monitor):
    """Sends this process SIGTERM at the first step at or after `step`, if the file `flag` exists."""

    flag: str
    step: int
    trial: int = 0

    def on_steps(self, progress):
        if progress.trial == self.trial and progress.step >= self.step and Path(self.flag).exists():
            Path(self.flag).unlink()
            signal.raise_signal(signal.SIGTERM)


class EndFirstTrial(fedsnn.Monitor):
    def on_round(self, progress):
        progress.stopping = progress.trial == 0


def interrupting(flag, step, trial=0):
    flag.touch()
    return (
        f"monitor.custom=[{{_target_:tests.support.InterruptOnce,flag:'{flag}',step:{step},trial:{trial}}}]"
    )


@dataclass(frozen=True, kw_only=True)
class ReferenceRule(fedsnn.FLSNN):
    """Starts from the reference's weights, and takes the examples in their stored order."""

    def build(self, model, task):
        engine = super().build(model, task)
        make_learner = engine.learner

        def learner(*arguments):
            made = make_learner(*arguments)
            made.stream._order.examples = lambda start, count: (
                np.arange(start, start + count) % len(made.stream.shard)
            )
            return made

        engine.learner = learner
        engine.initial_parameters = lambda _: engine.layout.flatten(reference_weights("federated/initial_"))
        return engine


def reference_weights(prefix):
    """The authors index by the postsynaptic neuron first, and we last."""
    return {
        "synaptic": REFERENCE[prefix + "synaptic"].transpose(1, 2, 0),
        "feedback": REFERENCE[prefix + "feedback"].T,
        "bias": REFERENCE[prefix + "bias"],
    }


@dataclass(frozen=True, kw_only=True)
class Halves(fedsnn.Partition):
    def assign(self, store, examples, clients, generator):
        return np.array_split(examples, clients)


@dataclass(frozen=True, kw_only=True)
class SlowScoring(fedsnn.FLSNN):
    """On each rank, its first evaluation takes four seconds."""

    def build(self, model, task):
        engine = super().build(model, task)
        score, pauses = engine.score, [4]

        def slow_score(weights, examples, generator):
            if pauses and len(examples) > 1:  # not the one example of the warm-up
                time.sleep(pauses.pop())
            return score(weights, examples, generator)

        engine.score = slow_score
        return engine


def module_with_buffers(task):
    from torch import nn

    return nn.Sequential(
        nn.BatchNorm1d(task.steps), nn.Flatten(), nn.Linear(task.steps * task.inputs, task.classes)
    )
