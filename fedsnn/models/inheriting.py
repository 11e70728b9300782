"""The settings that a run takes over from its `init_from`: the model, the rule and the encoding."""

import logging
from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from fedsnn.data import DataSource
from fedsnn.errors import UsageError
from fedsnn.learning.flsnn import FLSNN
from fedsnn.models.compatibility import encoded_for
from fedsnn.models.saved_model import SavedModel
from fedsnn.models.stored_config import StoredConfig
from fedsnn.models.trials import initial_model
from fedsnn.names import allowing, modules_named, require_allowed
from fedsnn.planning.config import Config

log = logging.getLogger("fedsnn")


def inherit_settings(plain: dict[str, Any], given: Collection[str]) -> dict[str, Any]:
    """A composed config with the model and rule of its `init_from`, but for the keys that the user gave."""
    source = Path(str(plain["init_from"])).expanduser().absolute()
    if "experiment" in given or not source.exists():  # the run reports a missing one
        return plain
    stored, plain = _config_of(source, source.stat().st_mtime_ns), dict(plain)
    earlier = stored.plain
    for group in ("model", "rule"):
        is_chosen = group in given or f"{group}._target_" in given
        if is_chosen or plain[group]["_target_"] == earlier[group]["_target_"] == "fedsnn.FLSNN":
            continue
        with allowing(modules_named(plain)):
            require_allowed({group: earlier[group]}, stored.path)
        named = {key.split(".")[1] for key in given if key.startswith(f"{group}.")}
        own = {key: value for key, value in plain[group].items() if key in named}
        plain[group] = earlier[group] | own
        if group == "rule" and "examples" not in given:
            plain["examples"] = None  # a tuned number belongs to the rule that has just been replaced
    return plain


def following_init_from(config: Config) -> Config:
    """The config with the model, rule and encoding of its `init_from`, where it has none of its own."""
    if not config.init_from:
        return config
    model = initial_model(config.init_from)
    if config.model is None:
        is_default = config.rule == FLSNN() and type(model.rule) is not FLSNN
        config = replace(config, model=model.network, rule=model.rule if is_default else config.rule)
    return replace(config, data=_encoded_if_possible(model, config.data))


def _encoded_if_possible(model: SavedModel, data: DataSource) -> DataSource:
    """The data with the model's encoding, or with its own if that fails, since training can adapt to it."""
    is_same = model.stored.allows("data") and data == model.stored.data
    if is_same and data.prepare().fingerprint == model.data["fingerprint"]:
        return data
    try:
        alike = replace(encoded_for(model, data), legacy=data.legacy)
        alike.prepare()
    except UsageError as error:
        data.prepare()  # if the fault lies in the data itself, this reports it
        log.warning(f"This data keeps its own encoding, and not that of init_from. {error}")
        return data
    return alike


@lru_cache(maxsize=16)
def _config_of(source: Path, _changed: int) -> StoredConfig:
    """The stored config of `init_from`. It is cached, since every job of a sweep asks for it."""
    return initial_model(source).stored
