"""Where a run starts: from random weights, or from a saved model and the recordings behind it."""

import logging
from pathlib import Path

from fedsnn.errors import UsageError
from fedsnn.learning.layout import Vector
from fedsnn.models.compatibility import mismatches, refuse_trained_part, warn_of_other_steps
from fedsnn.models.history import HISTORY_FILE, History, leave_out_trained
from fedsnn.models.trials import initial_model, unfinished_notice
from fedsnn.planning.description import layout_identity
from fedsnn.planning.plan import Plan
from fedsnn.planning.setup import Setup
from fedsnn.planning.shards import share_out
from fedsnn.results.run_folder import RunFolder
from fedsnn.settings import differences, flatten, from_plain, to_plain
from fedsnn.snn.model import Model

log = logging.getLogger("fedsnn")
_SAME_VALIDATION = "Give both runs the same data, seed and validation."


def initial_weights(setup: Setup) -> Vector:
    """A trial's initial weights: those of `init_from`, or random ones."""
    if source := setup.plan.config.init_from:
        return initial_model(source, setup.trial).weights(setup.layout)[0]
    return setup.engine.initial_parameters(setup.seeds.generator("weights"))


def run_history(plan: Plan, folder: RunFolder) -> History:
    """The recordings behind a run's model. Keeps the plan from scoring those that `init_from` knows."""
    is_resumed, source = folder.holds_run, plan.config.init_from
    if is_resumed and (folder.contents / HISTORY_FILE).exists():
        history = History.read(folder.contents / HISTORY_FILE)
        leave_out_trained(plan, history.other)
        return history
    if not source:
        return History.of_run(plan, History())
    if is_resumed and not Path(source).exists():  # a checkpoint of release 0.1.0 does not need it
        earlier = History(complete=False)
    else:
        model = initial_model(source)
        earlier = model.history(plan.store if plan.store.fingerprint == model.data["fingerprint"] else None)
    if not earlier.complete:
        log.warning(
            "It cannot be checked whether init_from was trained on recordings that this run scores, which "
            "would flatter its accuracy: the list of its recordings is missing, and so is its data."
        )
    for split, (seen, examples) in leave_out_trained(plan, earlier.trained).items():
        cure = _SAME_VALIDATION if split == "validation" else "Give this run other test recordings."
        if seen < examples:
            log.warning(
                f"init_from was trained on {seen:,} of this run's {examples:,} {split} examples. "
                f"Only the other {examples - seen:,} are scored{' from here on' if is_resumed else ''}."
            )
        elif split == plan.config.split:
            raise UsageError(f"init_from was trained on all of this run's {split} examples. {cure}")
        else:
            log.warning(
                "init_from was trained on all of this run's validation examples, which flatters the "
                f"validation accuracy that monitors go by. The test accuracy is sound. {cure}"
            )
    return History.of_run(plan, earlier)


def check_init_from(first: Setup) -> None:
    """Refuse a model that does not fit, and warn of one that fits but would mislead."""
    plan, config = first.plan, first.plan.config
    if not config.init_from:
        return
    model = initial_model(config.init_from)
    if len(model.clients or ()) > 1:
        raise UsageError(
            f"init_from={config.init_from} has no global model, but one for each client, as strategy=none "
            "gives. To start from one of them, save it with load_model(…).of_client(N).save(…)."
        )
    stored, ours = flatten(model.stored.plain["model"], "model."), flatten(to_plain(plan.model), "model.")
    if model.stored.allows("model"):  # built, it gains the keys that were added since it was stored
        model.stored.require("model")
        stored = flatten(to_plain(from_plain(model.stored.plain["model"], Model)), "model.")
    other_model = differences(stored, ours)
    other_inputs = mismatches(model, plan.store)
    if model.layout["the shape"] != layout_identity(first.layout)["the shape"]:
        causes = [*other_inputs, *_briefly(other_model)]
        if len(model.classes) != len(plan.store.classes):
            causes.append(f"it has {len(model.classes)} classes and this data has {len(plan.store.classes)}")
        if causes:
            raise UsageError(f"init_from={config.init_from} does not fit this run: {'; '.join(causes)}.")
    for setup in (first, Setup(plan, config.num_ite - 1)):  # a random topology differs from trial to trial
        initial_weights(setup)
    if notice := unfinished_notice(config.init_from):
        log.warning(f"{notice} This run starts from those.")
    if model.classes != plan.store.classes:
        log.warning(f"init_from was trained on other classes: {', '.join(model.classes)}.")
    if other_model:
        log.warning(f"The model is not the one that init_from trained: {'; '.join(_briefly(other_model))}.")
    if other_inputs:
        log.warning(f"The inputs are not those that init_from was trained on: {'; '.join(other_inputs)}.")
    warn_of_other_steps(model, plan.store)
    refuse_trained_part(model, config.data)
    _warn_of_known_local_tests(first)


def _warn_of_known_local_tests(first: Setup) -> None:
    if not first.held_out:
        return
    held, new = (sum(map(len, each)) for each in (share_out(first.plan, 0).held_out, first.held_out))
    if new < held:
        log.warning(
            f"init_from was trained on {held - new:,} of the {held:,} examples that local_test holds out. "
            "Those are not scored. Give both runs one trial, and the same partition, seed and local_test."
        )


def _briefly(found: list[str]) -> list[str]:
    """The differences to report. For another kind of model, that alone, since nearly every key differs."""
    return [difference for difference in found if difference.startswith("model._target_")] or found
