"""Scoring saved models, on their own test set or on other data."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedsnn.data import DataSource, Spikes, Store
from fedsnn.data.splits import scored_sample
from fedsnn.errors import TooFewRecordings, UsageError
from fedsnn.models.compatibility import encoded_for, mismatches, refuse_trained_part, warn_of_other_steps
from fedsnn.models.history import History, is_among, leave_out_trained
from fedsnn.models.own_data import plan_on
from fedsnn.models.saved_model import SavedModel, Which, load_model
from fedsnn.models.scoring import mean_of, score
from fedsnn.models.trials import finished_trials, unfinished_notice
from fedsnn.names import allowed, allowing, modules_named
from fedsnn.planning.config import Config
from fedsnn.planning.platform import computing_on, one_thread, rank_device
from fedsnn.seeds import Seeds
from fedsnn.settings import to_plain

log = logging.getLogger("fedsnn")
CHANGEABLE = ("split", "test_examples", "engine", "device")
Places = list[tuple[str, NDArray[np.int64]]]  # examples of a store, by its splits


@dataclass(frozen=True)
class Score:
    """The score of one trial's model, on so many `examples` of a split."""

    trial: int
    accuracy: float | None  # from 0 to 1; None where the targets are real values
    loss: float
    examples: int
    split: str
    metrics: dict[str, float] = field(default_factory=dict)  # all that apply, and each class's F1, as f1_NAME


def require_changeable(keys: Iterable[str]) -> None:
    """Refuse keys that an evaluation cannot set."""
    if unknown := [key for key in keys if key not in CHANGEABLE]:
        raise UsageError(
            f"Evaluation cannot set {', '.join(unknown)}. It takes data, {', '.join(CHANGEABLE)}."
        )


def evaluate(
    run: str | Path | SavedModel,
    data: DataSource | None = None,
    *,
    which: Which = "final",
    allow: Iterable[str] = (),
    **changes: Any,
) -> list[Score]:
    """Score each finished trial of a run, or one model, on its own test set or on that of `data`.

    Recordings that the model was trained on are left out. `changes` may set `split`, `test_examples`,
    `engine` and `device`. `split="all"` scores every recording of other data. `allow` lists the modules of
    your own that the run's network or data may come from.
    """
    require_changeable(changes)
    with allowing(allow), allowing(modules_named(to_plain(data))):
        models = _models(run, which)
    model, own = models[0], models[0].stored.for_network
    split = changes.pop("split", own.split)
    if split == "validation" and not own.validation:
        raise UsageError("This run held out no validation split, so it has trained on those examples.")
    if split == "all" and changes.get("test_examples"):
        raise UsageError("split=all scores every recording: leave out test_examples.")
    config = replace(own, backend="gloo", split="test" if split == "all" else split, **changes)
    device = rank_device(config, 0, 1)
    if data is None and model.data["fingerprint"] is None:
        raise UsageError(
            f"{model.path} is a private model, which does not name its data. Give data to score."
        )
    if data is None:
        store = model.stored.data.reopened(model.data["fingerprint"])
    else:
        store = _prepared(encoded_for(model, data), split)
    is_own = store.fingerprint == model.data["fingerprint"]
    if split == "validation" and own.validation == "source":
        is_own &= store.validation_fingerprint == model.data["validation_fingerprint"]
    if data is None and not is_own:
        raise UsageError(
            f"The data has changed since {model.path} was trained. To score it anyway, set data.source."
        )
    if found := mismatches(model, store):
        raise UsageError(f"This data does not fit the model: {'; '.join(found)}.")
    try:
        outputs = model.outputs_of(store.classes)
    except UsageError as error:
        raise UsageError(f"{error} Set data.classes.") from None
    warn_of_other_steps(model, store)
    if data is not None and not is_own:
        refuse_trained_part(model, data)

    history = model.history(store if is_own else None)
    places = (_own_examples if is_own else _other_examples)(store, config, split, history)
    if not history.complete:
        log.warning(
            "It cannot be checked whether the model was trained on some of these recordings, which would "
            "flatter its accuracy: the list of its recordings is missing, and so is the data to work it out."
        )
    parts = [replace(part, labels=outputs[part.labels]) for part in (store.read(*place) for place in places)]
    return [_score(model, parts, split, config.engine, device) for model in models]


def _prepared(data: DataSource, split: str) -> Store:
    try:
        return data.prepare()
    except TooFewRecordings:
        if split != "all":
            raise
    return replace(data, for_server=True).prepare()  # which needs only a test split, and only one class


def _models(run: str | Path | SavedModel, which: Which) -> list[SavedModel]:
    if isinstance(run, SavedModel):
        return [replace(run, stored=replace(run.stored, allow=run.stored.allow | allowed()))]
    models = [load_model(run, trial, which) for trial in range(max(finished_trials(run), 1))]
    if notice := unfinished_notice(run):
        log.warning(f"{notice} Their mean is no result of the run, since the others may have done worse.")
    return models


def _own_examples(store: Store, config: Config, split: str, history: History) -> Places:
    """The examples that the run scored, or would have scored with these keys."""
    if split == "all":
        raise UsageError("split=all would score the examples that this run trained on. Give other data.")
    plan = plan_on(store, config)
    if counts := leave_out_trained(plan, history.other).get(split):
        _report_left_out(*counts)
    return [plan.scored]


def _other_examples(store: Store, config: Config, split: str, history: History) -> Places:
    if split == "validation":
        raise UsageError(
            "The validation split belongs to the run's own data. For other data, set split=test."
        )
    names = store.splits if split == "all" else ("test",)
    seen = {name: is_among(store, name, history.trained) for name in names}
    flags = np.concatenate(list(seen.values()))
    if flags.any():
        _report_left_out(int(flags.sum()), len(flags))
    if split == "all":
        return [(name, np.flatnonzero(~seen[name])) for name in names if not seen[name].all()]
    log.info(
        "Scoring the test split of this data. split=all scores every recording that is new to the model."
    )
    new = np.flatnonzero(~seen["test"])
    generator = Seeds((config.seed,)).generator("test")
    return [("test", scored_sample(store, "test", new, config.test_examples, generator))]


def _report_left_out(seen: int, examples: int) -> None:
    if seen == examples:
        raise UsageError(f"The model was trained on all {examples:,} of these examples. Give other data.")
    log.warning(
        f"The model was trained on {seen:,} of these {examples:,} examples. "
        f"Only the other {examples - seen:,} are scored."
    )


def _score(model: SavedModel, parts: list[Spikes], split: str, engine_name: str, device: str) -> Score:
    task = model.task(steps=parts[0].steps, engine=engine_name, device=device)
    engine = model.rule.build(model.network, task)
    healthy = model.weights(engine.layout)
    if model.clients:
        healthy = [
            own for client, own in zip(model.clients, healthy, strict=True) if client not in model.faulty
        ]
    if not healthy:
        raise UsageError(f"The guard found this client at fault, so its model in {model.path} has no score.")
    own = model.stored.for_network.metrics
    with one_thread(), computing_on(device):
        scores = [score(engine, weights, parts, task.seeds, own=own) for weights in healthy]
    metrics = mean_of(each.named(model.classes) for each in scores)
    return Score(
        model.trial, metrics.get("accuracy"), metrics.pop("loss"), sum(map(len, parts)), split, metrics
    )
