"""Encoding other data as a model's own was encoded, and checking that it fits the model."""

import logging
from dataclasses import replace
from pathlib import Path

from fedsnn.data import DataSource, Folder, Store, encoding_differences
from fedsnn.data.examples import CUT, sized
from fedsnn.data.targets import TargetCoding
from fedsnn.errors import UsageError
from fedsnn.models.saved_model import SavedModel
from fedsnn.settings import to_plain

log = logging.getLogger("fedsnn")


def encoded_for(model: SavedModel, data: DataSource) -> DataSource:
    """The source with the model's encoding, except for the keys that it sets itself."""
    data = replace(data, legacy=model.stored.plain["data"]["legacy"])
    if model.encoding:
        return data.encoded_like(model.encoding)
    if not isinstance(data, Folder):
        return data
    # The model's encoding is lost but for its steps and the keys that its run set. Left alone, a folder would
    # work out others from its own recordings.
    own = model.stored.for_network.data
    keys = ("polarity", "crop", "downsample", "sensor", "start", "bands") if isinstance(own, Folder) else ()
    unset = {key: getattr(own, key) for key in keys if getattr(data, key) is None}
    if not (data.dt_ms or data.duration_ms):
        unset |= {"dt_ms": model.data["dt_ms"], "duration_ms": model.data["dt_ms"] * model.data["steps"]}
    log.warning(
        f"{model.path} does not hold its encoding, and its own data cannot tell it. This folder gets the "
        "run's data keys and steps, but what the run worked out for itself cannot be checked."
    )
    return replace(data, **unset)


def mismatches(model: SavedModel, store: Store) -> list[str]:
    """The ways in which the store's inputs mean something else than the model's did."""
    ours, theirs = tuple(model.data["shape"]), store.shape
    if store.inputs != model.data["inputs"]:
        return [f"the model has {model.data['inputs']} inputs and this data has {store.inputs}"]
    if len(_axes(ours)) > 1 and len(_axes(theirs)) > 1 and _axes(ours) != _axes(theirs):
        return [f"the model's inputs are shaped {sized(ours)}, and this data's {sized(theirs)}"]
    if store.has_values and not model.data["values"]:
        return ["the model was trained on spikes, and this data's inputs carry values"]
    if TargetCoding.of(model.encoding) != store.target_coding:
        return ["its targets differ from the model's in their kind, names, horizon or scale"]
    # Ready spikes say nothing about how they were made.
    if model.encoding and store.encoding and "spikes" not in (model.encoding["kind"], store.kind):
        return encoding_differences(model.encoding, store.encoding, timing=False)
    return []


def warn_of_other_steps(model: SavedModel, store: Store) -> None:
    """Warn if the store's steps differ from the model's, or if its recordings were cut short."""
    if cut := store.counts.get(CUT):
        say = log.info if store.fingerprint == model.data["fingerprint"] else log.warning
        say(
            f"Recordings of which only the first {store.steps * store.dt_ms:g} ms are scored: {cut:,}. "
            "data.duration_ms scores more of each, and predict answers for every window."
        )
    if (store.dt_ms, store.steps) != (model.data["dt_ms"], model.data["steps"]):
        log.warning(
            f"The model was trained on {model.data['steps']} steps of {model.data['dt_ms']:g} ms, and this "
            f"data has {store.steps} of {store.dt_ms:g} ms. data.dt_ms and data.duration_ms set those."
        )


def refuse_trained_part(model: SavedModel, data: DataSource) -> None:
    """Refuse `data` that cuts the same signals so that a part that the model was trained on is scored.

    The model's history cannot tell, since it knows each part of a signal only as it was cut then.
    """
    trained, scored = model.stored.plain["data"], to_plain(data)
    sources = {
        (each["_target_"], each["source"] and Path(each["source"]).expanduser().resolve())
        for each in (trained, scored)
    }
    until, start = trained.get("test_from"), scored.get("test_from")
    if len(sources) == 1 and (until or start) and (start or 0) < (until or 1):
        cure = f"Keep data.test_from at {until:g} or above." if until else "Leave data.test_from out."
        raise UsageError(
            "The model was trained on these signals with another split in time, so it would be scored on "
            f"samples that it has learnt from. {cure}"
        )


def _axes(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size > 1]
