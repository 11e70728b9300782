"""From the lists on a sweep's command line to the overrides of each job."""

import itertools
import math
import random
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from hydra.core.override_parser.types import Glob, RangeSweep
from omegaconf import DictConfig

from fedsnn.cli.composing.alternatives import rivals
from fedsnn.cli.composing.compose import Composer
from fedsnn.cli.composing.overrides import is_hydras, key_of, parse
from fedsnn.errors import UsageError
from fedsnn.results.comparing import setting
from fedsnn.results.rows import value_text
from fedsnn.sweeps.driver import require_few_enough


class CommandLine:
    """A sweep's overrides, of which some are lists."""

    def __init__(self, composer: Composer, overrides: Sequence[str]) -> None:
        self.composer, self.overrides = composer, list(overrides)
        self.hydras = list(filter(is_hydras, overrides))

    @property
    def common(self) -> DictConfig:
        """The config with only what decides Hydra's own settings: its keys, and the first experiment."""
        experiments = [self.choices(item)[0] for item in self.overrides if key_of(item) == "experiment"]
        return self.composer.hydra_settings([*self.hydras, *experiments])

    @property
    def is_search(self) -> bool:
        """Whether `hydra/sweeper` asks for a search, and not for every combination."""
        sweeper = self.common.hydra.sweeper
        if "_target_" in sweeper and not sweeper._target_.endswith(".BasicSweeper"):
            raise UsageError(f"{sweeper._target_} is not supported. Use hydra/sweeper=basic or optuna.")
        return "_target_" not in sweeper

    def choices(self, override: str) -> list[str]:
        """One override for each value of a list, a range or a glob."""
        parsed = parse(override)
        if not parsed.is_sweep_override():
            return [override]
        if not parsed.is_discrete_sweep():
            raise UsageError(f"{override} is no list of values. To search it, add hydra/sweeper=optuna.")
        values: Sequence[Any]
        if isinstance(sweep := parsed.value(), RangeSweep):
            values = _range(sweep)
        elif isinstance(sweep, Glob):
            values = sweep.filter(self.composer.options(parsed.key_or_group, self.hydras))
        else:
            values = list(parsed.sweep_string_iterator())
        if not values:
            raise UsageError(f"{override} has no values.")
        return [f"{parsed.get_key_element()}={value}" for value in values]

    def with_presets(self) -> list[str]:
        """The lists in `hydra.sweeper.params`, then the jobs' overrides. The last word on a key wins."""
        own = [item for item in self.overrides if not is_hydras(item)]
        given = set(map(key_of, own))
        params = self.common.hydra.sweeper.get("params") or {}
        presets = [f"{key}={value}" for key, value in params.items() if not rivals(key) & given]
        return list({key_of(item): item for item in [*presets, *own]}.values())

    def grid(self) -> tuple[list[str], list[list[str]]]:
        """The swept keys, and the overrides of each combination. Each experiment brings its own lists."""
        experiments = [self.choices(item) for item in self.overrides if key_of(item) == "experiment"]
        keys = ["experiment"] if experiments and len(experiments[-1]) > 1 else []
        combinations: list[list[str]] = []
        for experiment in experiments[-1] if experiments else [""]:
            own = [experiment if key_of(item) == "experiment" else item for item in self.overrides]
            lists = CommandLine(self.composer, own).with_presets()
            keys += [key for key in swept_keys(lists) if key not in keys]
            choices = list(map(self.choices, lists))
            require_few_enough(len(combinations) + math.prod(map(len, choices)))
            combinations += map(list, itertools.product(*choices))
        optional = self.optional_keys(combinations)
        distinct: dict[str, list[str]] = {}
        for combination in combinations:
            applied = self.applicable(combination, optional)
            given = {key: value_text(value) for key, value in given_settings(applied).items()}
            distinct.setdefault(repr(given), applied)  # 1/8 and 0.125 are one job
        return keys, list(distinct.values())

    def optional_keys(self, combinations: Sequence[Sequence[str]]) -> set[str]:
        """The keys that some combination has. Any other is a mistake, and stays in to be refused."""
        keys: set[str] = set()
        for combination in combinations:
            if (absent := self._absent(combination)) is not None:
                keys |= {key_of(item) for item in combination if item not in absent}
        return keys

    def applicable(self, combination: Sequence[str], optional: set[str]) -> list[str]:
        """The overrides without the keys of other jobs' components, such as `strategy.mu` for FedAvg."""
        absent = self._absent(combination) or []
        return [item for item in combination if item not in absent or key_of(item) not in optional]

    def _absent(self, combination: Sequence[str]) -> list[str] | None:
        try:
            return self.composer.absent([*self.hydras, *combination])
        except UsageError:  # the job will be invalid, for that reason
            return None


def swept_keys(overrides: Sequence[str]) -> list[str]:
    """The keys that have a list or a range of values."""
    return [key_of(item) for item in overrides if parse(item).is_sweep_override()]


def given_settings(overrides: Sequence[str]) -> dict[str, Any]:
    """The values of some overrides, as a table has them."""
    return {key_of(item): setting(key_of(item), parse(item).value()) for item in overrides}


def as_typed(number: float) -> Fraction:
    """A number without the rounding error of a sum or two in binary."""
    return Fraction(number if isinstance(number, int) else f"{number:.15g}")


def _range(sweep: RangeSweep) -> list[int | float]:
    """A range's values, in decimal arithmetic. Hydra's 0.19999999999999998 for 0.2 can halve a budget."""
    bounds: list[Any] = [sweep.start, sweep.stop, sweep.step]
    if not sweep.step or not all(map(math.isfinite, bounds)):
        raise UsageError("A range needs a finite start and stop, and a finite step other than 0.")
    start, stop, step = map(as_typed, bounds)
    count = math.ceil((stop - start) / step)
    require_few_enough(count)
    kind = int if all(isinstance(bound, int) for bound in bounds) else float
    values = [kind(start + index * step) for index in range(count)]
    return random.sample(values, len(values)) if sweep.shuffle else values
