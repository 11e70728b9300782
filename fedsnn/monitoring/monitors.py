"""Observers of a trial on rank 0, which may also steer it."""

import math
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np

from fedsnn.errors import UsageError
from fedsnn.learning.layout import Vector
from fedsnn.learning.protocol import State
from fedsnn.results.metrics import MainMetric
from fedsnn.results.run_folder import Row
from fedsnn.settings import NonNegative, PositiveCount, Range, Settings


@dataclass
class Progress:
    """A trial as monitors see it. They may set `lr_factor` and `stopping`, and keep arrays in `state`."""

    trial: int
    steps: int  # planned, for each client
    folder: Path  # the trial's own
    weights: Vector  # the global model, live
    step: int = 0
    rows: list[Row] = field(default_factory=list)  # of metrics.csv, so far
    lr_factor: float = 1.0
    stopping: bool = False  # ends the trial at the next round, or at once from a round's evaluation
    state: State = field(default_factory=State)  # saved in checkpoints
    round: int = 0  # how many have passed
    scored_weights: Vector | None = None  # the model that the last of the `rows` describes
    metric: MainMetric = field(default_factory=MainMetric)  # its `name`, and its `goal`: maximize or minimize


@dataclass(frozen=True, kw_only=True)
class Monitor(Settings):
    """An observer of each trial, on rank 0. A subclass overrides the hooks that it needs."""

    section: ClassVar[str] = "monitor.custom"

    def on_start(self, progress: Progress) -> None:
        """Called when a trial begins or resumes."""

    def on_round(self, progress: Progress) -> None:
        """Called when the global model has just changed."""

    def on_steps(self, progress: Progress) -> None:
        """Called as time moves on. How often depends on the machine's speed."""

    def on_evaluation(self, progress: Progress) -> None:
        """Called after each evaluation, whose results are `progress.rows[-1]`."""

    def on_end(self, progress: Progress) -> None:
        """Called when the trial ends, finished or not."""


def evaluations_since_best(progress: Progress, min_delta: float) -> int:
    """How many evaluations have passed since the validation metric last improved by more than `min_delta`."""
    best, since, metric = -math.inf, 0, progress.metric
    for row in progress.rows:
        value = row[f"validation_{metric.name}"]
        improved = value is not None and metric.sign * value > best + min_delta
        best, since = (metric.sign * value, 0) if improved else (best, since + 1)
    return since


class KeepBest(Monitor):
    """The monitor that keeps the model with the best validation metric."""

    def on_evaluation(self, progress: Progress) -> None:
        if evaluations_since_best(progress, 0) == 0:
            assert progress.scored_weights is not None
            progress.state |= {
                "best_weights": progress.scored_weights,
                "best_row": np.array(len(progress.rows) - 1),
            }


class TensorBoard(Monitor):
    """The monitor that logs each evaluation for TensorBoard."""

    _writer: Any

    def on_start(self, progress: Progress) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # After a resume, the curves are drawn again from the checkpoint on.
        purge_step = progress.step + 1 if progress.rows else 0
        self._writer = SummaryWriter(str(progress.folder / "tensorboard"), purge_step=purge_step)

    def on_evaluation(self, progress: Progress) -> None:
        for name, value in progress.rows[-1].items():
            if isinstance(value, int | float) and name not in ("trial", "step"):
                self._writer.add_scalar(name, value, progress.rows[-1]["step"])
        self._writer.flush()

    def on_end(self, progress: Progress) -> None:
        self._writer.close()


@dataclass(frozen=True, kw_only=True)
class Monitoring(Monitor):
    """The `monitor` keys. Early stopping and the plateau rule go by the validation metric alone."""

    section: ClassVar[str] = "monitor"

    patience: PositiveCount | None = None
    plateau: PositiveCount | None = None
    plateau_factor: Annotated[float, Range(above=0, below=1)] = 0.5
    min_delta: NonNegative = 0.0
    tensorboard: bool = False
    custom: tuple[Monitor, ...] = ()

    def check(self) -> None:
        if self.plateau_factor != Monitoring.plateau_factor and not self.plateau:
            raise UsageError("monitor.plateau_factor has no effect without monitor.plateau.")
        if self.min_delta and not self.needs_validation:
            raise UsageError("monitor.min_delta has no effect without monitor.patience or monitor.plateau.")

    @property
    def needs_validation(self) -> bool:
        """Whether early stopping or the plateau rule is on."""
        return bool(self.patience or self.plateau)

    @property
    def may_steer(self) -> bool:
        """Whether any monitor could stop a trial or change its learning rate."""
        return self.needs_validation or bool(self.custom) or type(self) is not Monitoring

    def monitors(self, *, keep_best: bool) -> list[Monitor]:
        """All the monitors of a trial: this one, the built-in ones that are wanted, and the user's."""
        if self.tensorboard and not find_spec("tensorboard"):
            raise UsageError('monitor.tensorboard needs its extra: pip install ".[tensorboard]".')
        built_in = {KeepBest: keep_best, TensorBoard: self.tensorboard}
        return [self, *(kind() for kind, wanted in built_in.items() if wanted), *self.custom]

    def on_evaluation(self, progress: Progress) -> None:
        since = evaluations_since_best(progress, self.min_delta) if self.needs_validation else 0
        if self.plateau and since and since % self.plateau == 0:
            progress.lr_factor *= self.plateau_factor
        if self.patience and since >= self.patience:
            progress.stopping = True
