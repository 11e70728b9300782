"""Trained models: saving, opening, scoring and exporting them."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fedsnn.data import DataSource
from fedsnn.errors import UsageError
from fedsnn.learning.layout import Layout, Vector
from fedsnn.learning.rule import Task
from fedsnn.results.arrays import open_arrays, write_arrays
from fedsnn.results.run_folder import RunFolder
from fedsnn.seeds import Seeds
from fedsnn.settings import differences, from_plain, to_plain
from fedsnn.training.config import Config
from fedsnn.training.evaluation import score
from fedsnn.training.plan import Plan, Setup, layout_identity
from fedsnn.training.platform import one_thread, rank_device

log = logging.getLogger("fedsnn")
CHANGEABLE = ("split", "test_examples", "engine", "device")  # when a model is evaluated
Which = Literal["final", "best"]


def save_model(
    path: Path, setup: Setup, models: NDArray[np.float32], step: int, faulty: Sequence[int] = ()
) -> None:
    """`models` has one row: or without rounds, one for each client, the `faulty` ones included."""
    store = setup.plan.store
    header = {
        "config": to_plain(setup.plan.config),
        "trial": setup.trial,
        "step": step,
        "faulty": list(faulty),
        "layout": setup.shape,
        "tensors": list(setup.layout.shapes),
        "data": {
            name: getattr(store, name)
            for name in ("inputs", "steps", "shape", "density", "classes", "dt_ms", "fingerprint")
        },
    }
    write_arrays(path, "model", header, [setup.layout.views(models)])


@dataclass(frozen=True, eq=False)
class SavedModel:
    config: Config
    trial: int
    step: int
    tensors: dict[str, NDArray[np.float32]]  # each with a first axis of models: one, or one for each client
    data: dict[str, Any]  # the sizes, classes and fingerprint of the data that it was trained on
    layout: dict[str, str]
    path: Path
    faulty: list[int]  # models of clients that the guard found at fault, which no accuracy counts

    def weights(self, layout: Layout) -> list[Vector]:
        if found := differences(self.layout, layout_identity(layout)):
            raise UsageError(f"The model in {self.path} does not fit these settings: {'; '.join(found)}.")
        count = len(next(iter(self.tensors.values())))
        return [
            layout.flatten({name: tensor[index] for name, tensor in self.tensors.items()})
            for index in range(count)
        ]

    def task(self, **changes: Any) -> Task:
        sizes = {name: self.data[name] for name in ("inputs", "steps", "density")}
        seeds, classes = Seeds((self.config.seed, self.trial)), len(self.data["classes"])
        task = Task(
            **sizes, classes=classes, shape=tuple(self.data["shape"]), seeds=seeds, deltas=self.config.deltas
        )
        return replace(task, **changes)

    def export_nir(self, path: str | Path) -> None:
        """Write a LIF network in the Neuromorphic Intermediate Representation."""
        from fedsnn.results.nir import export_model

        if not self.config.federates:
            raise UsageError("strategy=none leaves no global model to export.")
        model, task = self.config.model or self.config.rule.default_model(), self.task()
        (weights,) = self.weights(self.config.rule.build(model, task).layout)
        export_model(model, task, weights, self.data["dt_ms"], Path(path))


def load_model(path: str | Path, trial: int = 0, which: Which = "final") -> SavedModel:
    """Open a model file, or the final or best model of a trial in a run's folder."""
    path = Path(path).expanduser()
    if path.is_dir():
        path = RunFolder(path).trial(trial) / f"{which}.h5"
        if not path.exists():
            needs = "a finished trial" + (
                " of a run with rounds and with validation above 0" if which == "best" else ""
            )
            raise UsageError(f"{path} does not exist: a {which} model needs {needs}.")
    with open_arrays(path, "model") as file:
        header, tensors = file.header, file.read()
    config, tensors = (
        from_plain(header["config"], Config),
        {name: tensors[name] for name in header["tensors"]},
    )
    return SavedModel(
        config,
        header["trial"],
        header["step"],
        tensors,
        header["data"],
        header["layout"],
        path,
        header["faulty"],
    )


@dataclass(frozen=True)
class Score:
    trial: int
    accuracy: float
    loss: float
    examples: int
    split: str


def require_changeable(keys: Iterable[str]) -> None:
    if unknown := [key for key in keys if key not in CHANGEABLE]:
        raise UsageError(
            f"Evaluation cannot set {', '.join(unknown)}. It takes data, {', '.join(CHANGEABLE)}."
        )


def evaluate(
    run: str | Path, data: DataSource | None = None, *, which: Which = "final", **changes: Any
) -> list[Score]:
    """Score each finished trial of a run, or one model file, on its own test set or on that of `data`.

    `changes` may set `split`, `test_examples`, `engine` and `device`.
    """
    require_changeable(changes)
    trials = len(RunFolder(run).read_summary()["trials"]) if Path(run).expanduser().is_dir() else 1
    models = [load_model(run, trial, which) for trial in range(max(trials, 1))]
    own = models[0].config
    if changes.get("split") == "validation" and not own.validation:
        raise UsageError("This run held out no validation split, so it has trained on those examples.")
    config = replace(own, data=data or own.data, backend="gloo", **changes)
    plan = Plan(config, rank_device(config, 0, 1))
    trained_on, store = models[0].data, plan.store
    if store.fingerprint != trained_on["fingerprint"]:
        if data is None:
            raise UsageError(
                f"The data has changed since {run} was trained. To score it anyway, set data.source."
            )
        if config.split == "validation":
            raise UsageError(
                "The validation split belongs to the run's own data. For other data, set split=test."
            )
    if (store.dt_ms, store.steps) != (trained_on["dt_ms"], trained_on["steps"]):
        log.warning(
            f"The model was trained on {trained_on['steps']} steps of {trained_on['dt_ms']:g} ms, and this "
            f"data has {store.steps} of {store.dt_ms:g} ms. data.dt_ms and data.duration_ms set those."
        )
    return [_score(model, plan) for model in models]


def _score(model: SavedModel, plan: Plan) -> Score:
    store, classes = plan.store, model.data["classes"]
    if store.inputs != model.data["inputs"]:
        raise UsageError(f"The model has {model.data['inputs']} inputs and this data has {store.inputs}.")
    if unknown := set(store.classes) - set(classes):
        raise UsageError(
            f"The model has no output for the classes {', '.join(sorted(unknown))}. Set data.classes."
        )
    examples = store.read(*plan.scored)
    examples = replace(
        examples, labels=np.array([classes.index(name) for name in store.classes])[examples.labels]
    )
    task = model.task(steps=store.steps, engine=plan.task.engine, device=plan.task.device)
    engine = plan.config.rule.build(plan.model, task)
    healthy = [own for index, own in enumerate(model.weights(engine.layout)) if index not in model.faulty]
    with one_thread():
        results = [score(engine, weights, examples, task.seeds) for weights in healthy]
    return Score(
        model.trial,
        fmean(result.accuracy for result in results),
        fmean(result.loss for result in results),
        len(examples),
        plan.config.split,
    )
