"""A network's answers to recordings that have no labels."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedsnn.data import Spikes, spike_digests
from fedsnn.data.targets import TargetCoding
from fedsnn.errors import RunError
from fedsnn.learning.layout import Vector
from fedsnn.learning.protocol import Engine, LayerTrace
from fedsnn.models.history import Digests
from fedsnn.models.scoring import BATCH, scored_batches
from fedsnn.seeds import Seeds


@dataclass(frozen=True)
class Prediction:
    """A model's answer to one recording, or to one window of a long one."""

    name: str  # the file as it was given, or the recording's position; a window of it adds "#0", "#1", …
    label: str  # the class
    output: int  # the class's place among the model's classes, as in `predictions.h5`
    confidence: float  # the largest of `shares`
    shares: tuple[float, ...]  # of each class in the network's answer; they add up to 1


@dataclass(frozen=True)
class Estimate:
    """The answer of a model whose targets are values, labels, or one for each step."""

    name: str  # as in a `Prediction`
    values: dict[str, float]  # by output: a value in its own units, or the chance of a label or a class
    time_ms: float | None = None  # at each step: the end of the step, from the start of the recording


@dataclass(frozen=True, eq=False)
class Trace:
    """What a network did during one recording. The first axis of every array is the step."""

    inputs: np.ndarray
    layers: dict[str, LayerTrace]  # in order, with the readout last
    dt_ms: float
    classes: tuple[str, ...]
    prediction: str | None  # None unless an example has one class


class _Batch(NamedTuple):
    """Examples that are answered together, with the random numbers that they draw."""

    spikes: Spikes
    generator: np.random.Generator
    rows: NDArray[np.int64]  # where in the batch the examples are that were asked about
    examples: NDArray[np.int64]  # which ones they are


def _finite(evidence: NDArray[np.floating]) -> NDArray[np.float64]:
    if not np.isfinite(evidence).all():
        raise RunError("The network's answer is not finite: its weights or these inputs are too large.")
    return evidence.astype(np.float64)


@dataclass(frozen=True, eq=False)
class Predictor:
    """Runs a network on some examples, with the random numbers that its run would have used.

    Some neurons fire at random, and a run gave each scored example the draws that belong to its place among
    them. So an example that the run scored goes back to its place, between silent stand-ins. Any other has
    draws of its own, keyed by its spikes. Either way, its answer does not depend on the other examples.
    """

    engine: Engine
    weights: Vector
    seeds: Seeds
    scored: Digests  # of the examples that the run scored, in order
    examples: Spikes

    def evidence(self) -> NDArray[np.float64]:
        """The network's outputs for each example."""
        batches = [(batch.examples, self._evidence(batch)[batch.rows]) for batch in self._batches()]
        examples, evidence = map(np.concatenate, zip(*batches, strict=True))
        return _finite(evidence[np.argsort(examples)])

    def estimates(self, names: Sequence[str], coding: TargetCoding) -> list[Estimate]:
        """An estimate for each example."""
        rows = coding.answers(self.evidence()).tolist()
        return [
            Estimate(name, dict(zip(coding.names, row, strict=True)))
            for name, row in zip(names, rows, strict=True)
        ]

    def estimates_over_time(
        self, names: Sequence[str], ends_ms: NDArray[np.float64], coding: TargetCoding
    ) -> list[Estimate]:
        """An estimate for each step that has an end. The examples are run as a run scores them."""
        batches = scored_batches(self.engine, self.weights, [self.examples], self.seeds)
        evidence = _finite(np.concatenate([scores.evidence for *_, scores in batches]))
        outputs = self._shares_of(evidence) if coding.task == "classes" else coding.answers(evidence)
        return [
            Estimate(name, dict(zip(coding.names, row, strict=True)), end)
            for name, rows, ends in zip(names, outputs.tolist(), ends_ms.tolist(), strict=True)
            for row, end in zip(rows, ends, strict=True)
            if not math.isnan(end)
        ]

    def shares(self) -> NDArray[np.float64]:
        """Examples × classes: the softmax of a readout, or each output neuron's part of the votes."""
        return self._shares_of(self.evidence())

    def _shares_of(self, evidence: NDArray[np.float64]) -> NDArray[np.float64]:
        votes = evidence
        if self.engine.decoding not in ("probability", "count"):
            votes = np.exp(evidence - evidence.max(-1, keepdims=True))
        votes[votes.sum(-1) == 0] = 1  # where no output has fired, all are alike
        return votes / votes.sum(-1, keepdims=True)

    def layers(self) -> dict[str, LayerTrace]:
        """The trace of the only example."""
        if self._draws:
            ((spikes, generator, (row,), _),) = self._batches()
        else:
            spikes, generator, row = self.examples, self.seeds.generator("prediction"), 0
        return {
            name: LayerTrace(
                None if layer.spikes is None else layer.spikes[row].copy(), layer.potentials[row].copy()
            )
            for name, layer in self.engine.trace(self.weights, spikes, generator).items()
        }

    def _batches(self) -> Iterator[_Batch]:
        """The examples in batches. Run each before asking for the next, since they may share a generator."""
        digests = spike_digests(self.examples)
        places = self._places(digests)
        yield from self._at_their_places(places)
        new, size = np.flatnonzero(places < 0), 1 if self._draws else BATCH
        for first in range(0, len(new), size):
            examples = new[first : first + size]
            generator = self.seeds.generator("prediction", str(digests[examples[0]]))
            yield _Batch(self.examples.take(examples), generator, np.arange(len(examples)), examples)

    def _places(self, digests: Digests) -> NDArray[np.int64]:
        """Each example's place among the scored ones, or -1. Equal examples take their places in turn."""
        found = defaultdict(list)
        for place, digest in enumerate(self.scored.tolist()):
            found[digest].append(place)
        turns = {digest: cycle(places) for digest, places in found.items()}
        return np.array([next(turns[digest]) if digest in turns else -1 for digest in digests.tolist()])

    def _at_their_places(self, places: NDArray[np.int64]) -> Iterator[_Batch]:
        generator, silent = self.seeds.generator("evaluation"), len(self.examples)
        for first in range(0, places.max() + 1, BATCH):
            members = np.full(min(BATCH, len(self.scored) - first), silent)
            examples = np.flatnonzero((first <= places) & (places < first + BATCH))
            members[places[examples] - first] = examples
            batch = _Batch(self._with_silence.take(members), generator, places[examples] - first, examples)
            if len(examples):
                yield batch
            elif self._draws:
                self._evidence(batch)  # only to move the generator on

    def _evidence(self, batch: _Batch) -> NDArray[np.floating]:
        with np.errstate(all="ignore"):
            return self.engine.score(self.weights, batch.spikes, batch.generator).evidence

    @cached_property
    def _with_silence(self) -> Spikes:
        """The examples, and then an empty one."""
        examples = self.examples
        offsets = np.pad(examples.offsets, (0, examples.rows_per_example), mode="edge")
        return replace(
            examples, offsets=offsets, labels=np.append(examples.labels, 0), targets=None, continues=None
        )

    @cached_property
    def _draws(self) -> bool:
        """Whether the engine uses random numbers when it answers."""
        generator = self.seeds.generator("prediction")
        before = generator.bit_generator.state
        self.engine.score(self.weights, self._with_silence.take([len(self.examples)]), generator)
        return generator.bit_generator.state != before
