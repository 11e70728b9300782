"""Scoring a model. It draws on random numbers of its own, the same at every evaluation of a trial."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import starmap
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from fedsnn.data import Spikes
from fedsnn.data.answers import in_own_units, scored
from fedsnn.learning.layout import Vector
from fedsnn.learning.protocol import Engine, Scores
from fedsnn.results.metrics import CLASS_F1, Metric, measured
from fedsnn.seeds import Seeds

BATCH = 64
RASTER_EXAMPLES = 1024  # output spikes are kept for so many examples
DRAWN_STEPS = 20_000  # outputs and their targets are kept for so many steps, in whole examples


@dataclass(frozen=True, eq=False)
class ModelScore:
    """One model's score on a set of examples, with its answers and its firing rates."""

    metrics: dict[str, float]  # those that apply to the targets, and the user's own
    class_f1: NDArray[np.float64]  # NaN for a class that never occurs; empty for real values
    loss: float
    predictions: NDArray[np.int64]  # of all that is scored, if that has a class; ties go to the lower one
    hidden_rate: float | None  # None where the engine does not measure it
    output_rate: float | None
    layer_rates: dict[str, float]
    output_spikes: NDArray[np.uint8]  # examples × steps × classes; empty where outputs do not spike
    operations: NDArray[np.float64]  # one example's mean of `Scores.operations`; empty if not counted
    outputs: NDArray[np.float32]  # of the first examples, in own units; empty if each has one class
    targets: NDArray[np.float32]

    def named(self, classes: Sequence[str]) -> dict[str, float]:
        """Every value that the key `metric` can name, of those that were measured."""
        by_class = zip(classes, self.class_f1.tolist(), strict=False)
        f1s = {CLASS_F1 + name: f1 for name, f1 in by_class if not math.isnan(f1)}
        return {**self.metrics, "loss": self.loss, **f1s}


def score(
    engine: Engine,
    weights: Vector,
    examples: Spikes | Sequence[Spikes],
    seeds: Seeds,
    between_batches: Callable[[], None] = lambda: None,
    own: Sequence[Metric] = (),
) -> ModelScore:
    """Score these weights on the examples, which may come in parts. `own` are the user's metrics."""
    parts = [examples] if isinstance(examples, Spikes) else examples
    count, is_finite = sum(map(len, parts)), True
    evidence: list[list[NDArray[np.floating]]] = [[] for _ in parts]
    losses, operations = [], []
    rasters: list[NDArray[np.uint8]] = []
    spikes: dict[str, float] = defaultdict(float)  # per neuron per step, summed over the examples
    layer_spikes: dict[str, float] = defaultdict(float)
    for part, batch, scores in scored_batches(engine, weights, parts, seeds, between_batches):
        is_finite &= bool(np.isfinite(scores.evidence).all())
        evidence[part].append(scores.evidence)
        losses.append(scores.loss)
        operations.append(scores.operations or ())
        if scores.hidden_rate is not None:
            spikes["hidden"] += scores.hidden_rate * len(batch)
        for layer, rate in scores.layer_rates.items():
            layer_spikes[layer] += rate * len(batch)
        if scores.output_spikes is not None:
            spikes["output"] += np.count_nonzero(scores.output_spikes) / scores.output_spikes[0].size
            if sum(map(len, rasters)) < RASTER_EXAMPLES:
                rasters.append(scores.output_spikes)
    rates = {name: float(total / count) for name, total in spikes.items()}
    answered = [(part, np.concatenate(each)) for part, each in zip(parts, evidence, strict=True) if each]
    outputs, targets = (np.concatenate(arrays) for arrays in zip(*starmap(scored, answered), strict=True))
    kind = parts[0].targets.kind if parts[0].targets else "classes"
    metrics, class_f1 = measured(kind, outputs, targets, own if is_finite else ())
    drawn_outputs, drawn_targets = _to_draw(*answered[0])
    return ModelScore(
        metrics=metrics,
        class_f1=class_f1,
        loss=float(np.concatenate(losses).mean(dtype=np.float64)) if is_finite else np.nan,
        predictions=outputs.argmax(1) if kind == "classes" else np.zeros(0, np.int64),
        hidden_rate=rates.get("hidden"),
        output_rate=rates.get("output"),
        layer_rates={layer: float(total / count) for layer, total in layer_spikes.items()},
        output_spikes=np.concatenate(rasters) if rasters else np.zeros((0, 0, 0), np.uint8),
        operations=np.sum(operations, axis=0) / count,
        outputs=drawn_outputs,
        targets=drawn_targets,
    )


def _to_draw(examples: Spikes, evidence: NDArray[np.floating]) -> list[NDArray[np.float32]]:
    if examples.targets is None:
        return [np.zeros((0, 0, 0), np.float32)] * 2
    first = np.arange(min(-(-DRAWN_STEPS // examples.targets.array.shape[1]), len(examples)))
    return [each.astype(np.float32) for each in in_own_units(examples.take(first), evidence[first])]


def scored_batches(
    engine: Engine,
    weights: Vector,
    parts: Sequence[Spikes],
    seeds: Seeds,
    between_batches: Callable[[], None] = lambda: None,
) -> Iterator[tuple[int, Spikes, Scores]]:
    """Each batch in turn, with the number of its part and its scores."""
    for number, part in enumerate(parts):
        generator = seeds.generator("evaluation")
        for examples in _batches(part, engine.carries_state):
            between_batches()
            batch = part.take(examples)
            with np.errstate(all="ignore"):  # a diverged model shows in its loss
                scores = engine.score(weights, batch, generator)
            yield number, batch, scores


def _batches(examples: Spikes, whole_recordings: bool) -> Iterator[range]:
    first, ends = 0, range(1, len(examples) + 1)
    for stop in [each.stop for each in examples.recordings()] if whole_recordings else ends:
        if stop - first >= BATCH or stop == len(examples):
            yield range(first, stop)
            first = stop


def mean_of(scores: Iterable[Mapping[str, float | None]]) -> dict[str, float]:
    """Each value's mean over those of several models or trials that have it."""
    values = defaultdict(list)
    for own in scores:
        for name, value in own.items():
            if value is not None:
                values[name].append(value)
    return {name: fmean(own) for name, own in values.items()}
