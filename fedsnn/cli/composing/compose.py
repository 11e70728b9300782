"""From overrides and the YAML in `conf/` to a typed `Config`."""

import argparse
import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.types import RunMode
from omegaconf import DictConfig

from fedsnn.cli.composing.alternatives import IMPLIED, displace
from fedsnn.cli.composing.experiments import drop_foreign_keys, experiment_keys
from fedsnn.cli.composing.hydra_api import config_loader, current, task_of
from fedsnn.cli.composing.mistakes import NO_HEADER, explained
from fedsnn.cli.composing.overrides import is_hydras, key_of, parse, quoted
from fedsnn.errors import UsageError
from fedsnn.names import allowing
from fedsnn.results.choices import CONF
from fedsnn.settings import from_plain

if TYPE_CHECKING:
    from fedsnn.planning.config import Config

GENERAL_RULE = "rule=bptt"  # it trains every model


def compose(*overrides: str, allow: Iterable[str] = ()) -> "Config":
    """The config that `train` would use with these overrides, tuned settings included.

    `allow` lists the modules of your own whose model or rule may be taken over from `init_from`.
    """
    own_files = any(key_of(override) == "hydra.searchpath" for override in overrides)
    edits = tuple(path.stat().st_mtime_ns for path in CONF.rglob("*.yaml"))
    composer = Composer() if own_files else _shared_composer(edits)
    with allowing(allow):
        return to_config(composer.fields([quoted(override) for override in overrides]))


@lru_cache(maxsize=1)
def _shared_composer(_edits: tuple[int, ...]) -> "Composer":
    return Composer()


def to_config(fields: dict[str, Any]) -> "Config":
    """The typed and checked config of these plain fields."""
    from fedsnn.planning.config import Config  # slow to load, so not before it is needed

    return from_plain(fields, Config)


@dataclass(frozen=True)
class _Base:
    """What the chosen files add up to."""

    composed: DictConfig
    task: dict[str, Any]
    experiment: list[set[str]]  # the keys that each of its files sets


class Composer:
    """Hydra's composition, under these flags.

    Hydra takes a fifth of a second to compose. So it does that once for each choice of files, and plain
    values, such as a seed, are put into a copy of the result.
    """

    def __init__(self, flags: Sequence[str] = ()) -> None:
        options = _config_options(flags)
        self._name, self._folders = options.config_name, [CONF / options.config_path]
        if options.config_dir:
            if not Path(options.config_dir).is_dir():
                raise UsageError(f"--config-dir {options.config_dir} is not a folder.")
            self._folders.append(Path(options.config_dir).absolute())
        self.loader = config_loader(*self._folders)
        self._values: dict[str, bool] = {}
        self._bases: dict[tuple[str, ...], _Base | UsageError] = {}

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        """The composed config, with Hydra's own settings."""
        composed = self._load(overrides)
        return self._load([*overrides, GENERAL_RULE]) if _lacks_a_rule(composed, overrides) else composed

    def completed(self, overrides: Sequence[str]) -> list[str]:
        """The overrides with the rule that `compose` would add, for Hydra's own program."""
        return [*overrides, *[GENERAL_RULE] * _lacks_a_rule(self._load(overrides), overrides)]

    def _load(self, overrides: Sequence[str]) -> DictConfig:
        with explained(overrides):
            return self.loader.load_configuration(self._name, list(overrides), RunMode.RUN)

    def hydra_settings(self, overrides: Sequence[str]) -> DictConfig:
        """A config, not to be changed, composed from these overrides without their plain values."""
        return self._base(overrides).composed

    def fields(self, overrides: Sequence[str]) -> dict[str, Any]:
        """The plain config that `to_fields` would give."""
        base = self._base(overrides)
        plain, values = copy.deepcopy(base.task), [item for item in overrides if self._is_value(item)]
        changed = [key_of(item) for item in overrides if item not in values and not self._is_choice(item)]
        in_order = not any(key_of(item).startswith(tuple(changed)) for item in values)
        if in_order and all(_put(plain, item) for item in values) and not _needs_resolving(plain):
            return _settled(plain, overrides, base.experiment)
        composed = self.compose(overrides)
        with explained(overrides), current(composed):
            return to_fields(composed, composed.hydra, overrides)

    def absent(self, overrides: Sequence[str]) -> list[str]:
        """The overrides whose keys the chosen components do not have."""
        base = self._base(overrides)
        if not base.experiment and all(
            _holder(base.task, key_of(item)) for item in filter(self._is_value, overrides)
        ):
            return []
        plain, groups = copy.deepcopy(base.task), base.composed.hydra.runtime.choices
        values = [item for item in overrides if self._is_value(item) and key_of(item) not in groups]
        drop_foreign_keys(plain, {key_of(item) for item in overrides if item not in values}, base.experiment)
        return [item for item in values if not _put(plain, item) and _holder(plain, key_of(item)) is None]

    def options(self, group: str, overrides: Sequence[str]) -> list[str]:
        """The names of a group's choices."""
        hydras = [item for item in overrides if key_of(item) == "hydra.searchpath"]
        return self.loader.get_group_options(group, config_name=self._name, overrides=hydras)

    def _base(self, overrides: Sequence[str]) -> _Base:
        deciding = tuple(item for item in overrides if not self._is_value(item))
        if deciding not in self._bases:
            try:
                composed = self.compose(deciding)
                self._bases[deciding] = _Base(
                    composed, task_of(composed, resolve=False), experiment_keys(composed.hydra)
                )
            except UsageError as mistake:
                self._bases[deciding] = mistake
        if isinstance(base := self._bases[deciding], UsageError):
            raise base.with_traceback(None)
        return base

    def _is_choice(self, override: str) -> bool:
        group = key_of(override).partition("@")[0]
        return any((folder / group).is_dir() for folder in self._folders)

    def _is_value(self, override: str) -> bool:
        if override not in self._values:
            self._values[override] = self._sets_a_plain_value(override)
        return self._values[override]

    def _sets_a_plain_value(self, override: str) -> bool:
        parsed = parse(override)
        if override.startswith(("+", "~", "rule._target_=")) or parsed.package or is_hydras(override):
            return False
        return not (
            parsed.is_sweep_override() or isinstance(parsed.value(), dict) or self._is_choice(override)
        )


def _lacks_a_rule(composed: DictConfig, overrides: Sequence[str]) -> bool:
    """Whether nobody has chosen a rule, and the default one cannot train the model."""
    choices, model = composed.hydra.runtime.choices, composed.get("model") or {}
    is_chosen = {"rule", "rule._target_"} & set(map(key_of, overrides)) or choices.get("experiment")
    return (
        not is_chosen and choices.get("rule") == "flsnn" and model.get("_target_") not in (None, "fedsnn.GLM")
    )


def _config_options(flags: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m fedsnn train", add_help=False)
    parser.add_argument("--config-path", "-cp", default=".")
    parser.add_argument("--config-name", "-cn", default="config")
    parser.add_argument("--config-dir", "-cd")
    parser.add_argument("--cfg", "-c")  # so that it is not taken for the start of those
    return parser.parse_known_args(flags)[0]


def _holder(plain: dict[str, Any], key: str) -> tuple[Any, str | int] | None:
    """The dict or list that holds a key such as `model.layers.0.size`, and the place in it."""
    found, node = None, plain
    for name in key.split("."):
        if isinstance(node, dict) and name in node:
            found = node, name
        elif isinstance(node, list) and name.isdecimal() and int(name) < len(node):
            found = node, int(name)
        else:
            return None
        node = node[found[1]]
    return found


def _put(plain: dict[str, Any], override: str) -> bool:
    """Set a plain value in place, and return whether that worked. Anything else is left to Hydra."""
    if (found := _holder(plain, key_of(override))) is None:
        return False
    holder, place = found
    if isinstance(holder[place], dict):
        return False
    holder[place] = parse(override).value()
    return True


def _needs_resolving(plain: dict[str, Any]) -> bool:
    text = repr(plain)
    return "${" in text or "???" in text


def to_fields(composed: DictConfig, hydra_settings: Any, overrides: Sequence[str]) -> dict[str, Any]:
    """The plain config, in which whatever the command line gives wins over what the YAML implies."""
    return _settled(task_of(composed, resolve=True), overrides, experiment_keys(hydra_settings))


def _settled(plain: dict[str, Any], overrides: Sequence[str], experiment: list[set[str]]) -> dict[str, Any]:
    if "experiment" in plain:
        raise UsageError(NO_HEADER)
    given = set(map(key_of, overrides))
    drop_foreign_keys(plain, given, experiment)
    displace(plain, [given, {IMPLIED[item] for item in overrides if item in IMPLIED}, *experiment])
    for group in plain:
        if f"{group}._target_" in given:  # the user's own class has its own defaults
            plain[group] = {key: value for key, value in plain[group].items() if f"{group}.{key}" in given}
    if plain.get("init_from"):
        from fedsnn.models.inheriting import inherit_settings

        return inherit_settings(plain, given)
    return plain
