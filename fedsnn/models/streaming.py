"""A trained model on a live signal, from which it can go on learning."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedsnn.data import Spikes
from fedsnn.data.encoders.encoding import Encoding
from fedsnn.data.live import LiveEncoder
from fedsnn.data.targets import TargetCoding, Targets
from fedsnn.errors import RunError, UsageError
from fedsnn.learning.layout import Vector
from fedsnn.learning.loop import StreamLearner
from fedsnn.learning.rule import Task
from fedsnn.learning.stack_engine import StackEngine
from fedsnn.learning.stack_rule import StackRule
from fedsnn.settings import NonNegative, PositiveCount, Settings
from fedsnn.snn.stack import Layered
from fedsnn.snn.trainable import Floats, Inputs


@dataclass(frozen=True, kw_only=True)
class Streaming(Settings):
    """The arguments of `SavedModel.stream`, checked."""

    lr: NonNegative | None
    deltas: PositiveCount | None


class LiveLearner(StreamLearner):
    """A learner with a batch of one, which is handed each piece and has no shard of its own."""

    def at_rest(self) -> dict[str, Floats]:
        return self.engine.network.at_rest(1)

    def next_pieces(self) -> tuple[Spikes, list[int]]:
        return self.shard, []

    def learn(self, piece: Spikes, rate: float) -> None:
        """Make a local update. On a piece without a target, only the neurons and the traces move on."""
        assert piece.targets
        memory, self.shard = self.memory, piece
        before = memory.weights.copy(), memory.moments.copy(), memory.updates
        self.advance(np.array([rate]))
        is_finite = np.isfinite(memory.weights).all() and np.isfinite(memory.moments).all()
        if not (is_finite and piece.targets.known_share):
            memory.weights[:], memory.moments[:], memory.updates = before
        if not is_finite:
            self.carried = self.at_rest()
            raise RunError(f"Learning with lr={rate:g} would make the weights infinite or NaN. Lower lr.")


class Stream:
    """A model that takes a signal's samples as they come. `SavedModel.stream` makes one.

    How the samples are divided among the calls of `push` changes no output.
    """

    def __init__(
        self,
        settings: Streaming,
        rule: StackRule,
        network: Layered,
        task: Task,
        weights: Vector,
        data: Mapping[str, Any],
        with_weights: Callable[[Vector], Any],
    ) -> None:
        self.names: tuple[str, ...] = tuple(data["classes"])  # of the outputs
        rule = _for_one_lane(rule, network, task)
        self.lr = (rule.lr or 0.0) if settings.lr is None else settings.lr
        encoding = Encoding.from_plain(data["encoding"])
        self._coding = replace(
            encoding.targets or TargetCoding(task="classes", names=self.names), per_step=True
        )
        self._encoding, self._with_weights = replace(encoding, targets=self._coding).plain(), with_weights
        self._horizon = (self._coding.horizon_ms or 0) / data["dt_ms"]  # in steps
        deltas = settings.deltas or (task.deltas if task.stream else task.steps)
        task = replace(task, stream=True, per_step=True, deltas=deltas)
        self._engine = StackEngine(rule, network, task)
        self._learner = LiveLearner(
            self._engine, weights, self._spikes(np.zeros((1, task.inputs))), task.seeds
        )
        self.reset()

    def reset(self) -> None:
        """Begin a new recording, as after a gap. What has been learnt stays."""
        task = self._engine.task
        self._encoder = LiveEncoder(self._encoding)
        self._state, self._learner.carried = self._learner.at_rest(), self._learner.at_rest()
        # The steps that are not yet learnt from. A piece waits for the targets that lie a horizon ahead.
        self._inputs = np.zeros((task.deltas + round(self._horizon), task.inputs), np.float32)
        self._targets = np.zeros((len(self._inputs), self._coding.width), np.float32)
        self._filled, self._is_learning = 0, False

    def push(self, samples: ArrayLike, targets: ArrayLike | None = None) -> NDArray[np.float64]:
        """The outputs for the steps that these samples complete, as steps × outputs.

        They are the chances of classes or labels, or values in their own units. With `targets`, one for each
        sample, the model also learns. No output depends on its own step's target. A forecaster takes each
        sample's present value, and pairs it with the output of a horizon earlier.
        """
        if targets is not None and not math.isclose(self._horizon, round(self._horizon)):
            raise UsageError(
                "To learn in a stream, the model's data.horizon_ms must be a whole number of steps."
            )
        inputs, wanted = self._encoder.push(samples, targets)
        outputs, start = [np.zeros((0, len(self.names)), np.float32)], 0
        while start < len(inputs):
            stop = min(start + len(self._inputs) - self._filled, len(inputs))
            outputs.append(self._answer(inputs[start:stop]))
            rows = slice(self._filled, self._filled + stop - start)
            self._inputs[rows], self._targets[rows] = inputs[start:stop], wanted[start:stop]
            self._filled, start = rows.stop, stop
            if self._filled == len(self._inputs):
                self._learn()
        return self._coding.answers(np.concatenate(outputs))

    def model(self) -> Any:
        """A new `SavedModel` with all that has been learnt so far."""
        return self._with_weights(self._learner.parameters().copy())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write that model to a new file."""
        self.model().save(path)

    def _answer(self, inputs: Floats) -> Floats:
        steps = Inputs.all_of(self._spikes(inputs))._replace(carried=self._state)
        return self._engine.infer(self._learner.parameters(), steps)[0][0]

    def _learn(self) -> None:
        """Learn from the oldest buffered piece. Pieces before the first target are skipped, to save time."""
        deltas = self._engine.task.deltas
        targets = Targets(self._coding, self._targets[None, -deltas:].copy())
        piece = replace(self._spikes(self._inputs[:deltas]), targets=targets)
        self._filled -= deltas
        for waiting in self._inputs, self._targets:
            waiting[: self._filled] = waiting[deltas:]
        self._is_learning = self._is_learning or targets.known_share > 0
        if self._is_learning:
            self._learner.learn(piece, self.lr)

    def _spikes(self, inputs: NDArray[Any]) -> Spikes:
        return Spikes.from_dense(inputs[None], [0], values=self._engine.task.values)


def _for_one_lane(rule: StackRule, network: Layered, task: Task) -> StackRule:
    """The rule for a batch of one, with a lower rate. It uses Adam: under SGD one outlier undoes much."""
    if rule.optimizer != "adam":
        rule = replace(rule, optimizer="adam", momentum=0.5, batch=StackRule.batch, lr=None)
    lr = rule.default_lr(network, task) if rule.lr is None else rule.lr
    return replace(rule, batch=1, lr=lr / math.sqrt(rule.batch))
