"""Metrics: the numbers that say how well a model's outputs meet their targets.

The built-in ones are defined as in scikit-learn, with an equal weight for each class or output.
"""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedsnn.errors import UsageError
from fedsnn.settings import Settings

Goal = Literal["maximize", "minimize"]
# By the kind of target. The first of each is its default.
OF_TASK = {"classes": ("accuracy", "f1"), "labels": ("f1", "accuracy"), "values": ("rmse", "mae", "r2")}
BUILT_IN = {"accuracy": "accuracy", "f1": "F1", "rmse": "RMSE", "mae": "MAE", "r2": "R²"}  # with their titles
MINIMIZED = ("rmse", "mae", "loss")
CLASS_F1 = "f1_"  # before the name of a class


@dataclass(frozen=True, kw_only=True)
class Metric(Settings, ABC):
    """A metric of your own, which is measured at every evaluation and appears in the results as `name`."""

    section: ClassVar[str] = "metrics"
    name: ClassVar[str]
    higher_is_better: ClassVar[bool] = True

    @abstractmethod
    def measure(self, outputs: NDArray[np.floating], targets: NDArray[Any]) -> float:
        """The metric of all that was scored, with a row for each example or step that has a target.

        For classes, `outputs` has a logit for each class and `targets` the number of the right one. For
        labels, both have a column for each label: logits, and 0 or 1. For values, both have a column for each
        target, in its own unit, and a target that is missing is NaN.
        """


class MainMetric(NamedTuple):
    """The metric that monitors, searches and tables go by."""

    name: str = "accuracy"
    goal: Goal = "maximize"

    @classmethod
    def of(cls, summary: Mapping[str, Any]) -> "MainMetric":
        """The metric that a run's summary names. Before version 3, that was always the accuracy."""
        return cls(summary["metric"], summary["metric_goal"]) if summary.get("metric") else cls()

    @property
    def sign(self) -> int:
        """The factor that makes better values larger."""
        return 1 if self.goal == "maximize" else -1

    @property
    def columns(self) -> dict[str, str]:
        """What names this metric in a table of results."""
        return {"metric_name": self.name, "metric_goal": self.goal}


def main_metric(chosen: str | None, own: Sequence[Metric], task: str, classes: Sequence[str]) -> MainMetric:
    """The `chosen` metric, or the default for this kind of target. Refuses one that does not apply to it."""
    name, goals = chosen or OF_TASK[task][0], {metric.name: metric.higher_is_better for metric in own}
    by_class = [] if task == "values" else [CLASS_F1 + label for label in classes]
    if name not in (*OF_TASK[task], "loss", *goals, *by_class):
        choices = ", ".join([*OF_TASK[task], *by_class[:1], "loss", *goals])
        raise UsageError(f"metric={name} does not apply to targets that are {task}. Choose from: {choices}.")
    return MainMetric(name, "maximize" if goals.get(name, name not in MINIMIZED) else "minimize")


def require_own_names(own: Sequence[Metric], taken: Sequence[str]) -> None:
    """Refuse a user's metric that has no name, or the name of another result."""
    names = [getattr(metric, "name", None) for metric in own]
    for metric, name in zip(own, names, strict=True):
        if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
            raise UsageError(f"{type(metric).__name__} needs a `name` of small letters, digits and _.")
        is_derived = name.startswith((CLASS_F1, "validation_", "own_", "personal_", "rate_"))
        if is_derived or name in (*BUILT_IN, *taken) or names.count(name) > 1:
            raise UsageError(f"The name {name} of {type(metric).__name__} is taken. Choose another.")


def measured(
    task: str, outputs: NDArray[np.floating], targets: NDArray[Any], own: Sequence[Metric] = ()
) -> tuple[dict[str, float], NDArray[np.float64]]:
    """The metrics that have a value here, and each class's F1, which is NaN for one that never occurs."""
    by_class = np.zeros(0)
    if not len(targets):
        return {}, by_class
    with np.errstate(all="ignore"):
        if task == "values":
            values = _of_values(outputs.astype(np.float64), targets.astype(np.float64))
        else:
            accuracy, by_class = (_of_classes if task == "classes" else _of_labels)(outputs, targets)
            values = {"accuracy": accuracy, "f1": _mean(by_class)}
    values |= {metric.name: float(metric.measure(outputs, targets)) for metric in own}
    return {name: value for name, value in values.items() if math.isfinite(value)}, by_class


def _of_classes(outputs: NDArray[Any], targets: NDArray[Any]) -> tuple[float, NDArray[np.float64]]:
    predicted, classes = outputs.argmax(1), outputs.shape[1]
    right = predicted == targets
    hits, said, there = (np.bincount(own, minlength=classes) for own in (targets[right], predicted, targets))
    return float(right.mean()), 2 * hits / (said + there)


def _of_labels(outputs: NDArray[Any], targets: NDArray[Any]) -> tuple[float, NDArray[np.float64]]:
    """A row counts as accurate only if all its labels are right. A label that is missing counts nowhere."""
    known = ~np.isnan(targets)
    said, there = (outputs > 0) & known, targets == 1
    return float((said == there).all(1).mean()), 2 * (said & there).sum(0) / (said.sum(0) + there.sum(0))


def _of_values(outputs: NDArray[np.float64], targets: NDArray[np.float64]) -> dict[str, float]:
    known = ~np.isnan(targets)

    def by_column(values: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.where(known, values, 0).sum(0) / known.sum(0)

    squared, variance = by_column((outputs - targets) ** 2), by_column((targets - by_column(targets)) ** 2)
    varies = np.fmax.reduce(targets) > np.fmin.reduce(targets)  # rounding gives a constant some variance
    return {
        "rmse": _mean(np.sqrt(squared)),
        "mae": _mean(by_column(np.abs(outputs - targets))),
        "r2": _mean(np.where(varies, 1 - squared / variance, np.nan)),
    }


def _mean(values: NDArray[np.float64]) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else math.nan


def title(name: str) -> str:
    """A metric's name for readers, such as "RMSE" or "F1 of V"."""
    return f"F1 of {name.removeprefix(CLASS_F1)}" if name.startswith(CLASS_F1) else BUILT_IN.get(name, name)


def metric_text(name: str, value: float, decimals: int = 2) -> str:
    """A metric's value for readers: an accuracy in percent, and any other to four figures."""
    return f"{value:.{decimals}%}" if name == "accuracy" else f"{value:#.4g}".rstrip(".")


def mean_text(name: str, values: Sequence[float]) -> str:
    """The mean of some trials, with their standard deviation if there are several."""
    mean = metric_text(name, float(np.mean(values)))
    if len(values) == 1:
        return mean
    spread = float(np.std(values, ddof=1))
    return f"{mean} ± {spread:.2%}" if name == "accuracy" else f"{mean} ± {spread:.2g}"


def file_word(name: str) -> str:
    """What stands for a metric in the names of saved arrays."""
    return "accuracies" if name == "accuracy" else re.sub(r"[^a-z0-9_]+", "_", name.lower())
