"""Hyperparameter search: Optuna proposes the jobs, and only ever hears their validation accuracy."""

import copy
import logging
from collections.abc import Callable, Sequence
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.core.override_parser.types import IntervalSweep
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.types import HydraContext
from omegaconf import open_dict

from fedsnn.cli.compose import explained
from fedsnn.cli.overrides import key_of, parse, quoted
from fedsnn.cli.planning import Composer, swept_keys, with_presets
from fedsnn.errors import UsageError

# Takes the overrides of some jobs and the first one's number. A job without a result gives None.
Objective = Callable[[Sequence[Sequence[str]], int], list[float | None]]


def is_search(composer: Composer, overrides: Sequence[str]) -> bool:
    kind = composer.common(overrides).hydra.sweeper._target_.rpartition(".")[2]
    if kind not in ("BasicSweeper", "OptunaSweeper"):
        raise UsageError(f"{kind} is not supported. Use hydra/sweeper=basic or hydra/sweeper=optuna.")
    return kind == "OptunaSweeper"


class Search:
    """With the same seed and the same accuracies, Optuna proposes the same jobs: that is how it resumes."""

    def __init__(self, composer: Composer, overrides: Sequence[str]) -> None:
        self._loader, self._config = composer.loader, copy.deepcopy(composer.common(overrides))
        sweeper, space = self._config.hydra.sweeper, with_presets(composer, overrides)
        given = {key_of(item): item.partition("=")[2] for item in [*overrides, *space]}
        if given.get("split", "validation") != "validation":
            raise UsageError(
                f"split={given['split']} would let the search see the test set. Leave it out, then train "
                "the best settings without hydra/sweeper=optuna."
            )
        if given.get("hydra.sweeper.direction", "maximize") != "maximize":
            raise UsageError("A search maximises the validation accuracy. Leave out hydra.sweeper.direction.")
        if sweeper.get("search_space") or sweeper.get("custom_search_space"):
            raise UsageError("Give the search space on the command line, or in hydra.sweeper.params.")
        self.keys = swept_keys(space)
        if not self.keys:
            raise UsageError(
                "There is nothing to search. Add a range, such as 'rule.lr=interval(1e-4,1e-2)'."
            )
        self._space = [item for item in space if key_of(item) in self.keys]
        self._fixed = [item for item in space if key_of(item) not in (*self.keys, "split")]
        self._fixed.append("split=validation")
        self.has_storage = sweeper.storage is not None
        sweeper.direction, sweeper.params = "maximize", None
        with open_dict(sweeper):
            sweeper.max_failure_rate = 1.0
        if "seed" in sweeper.sampler and sweeper.sampler.seed is None:
            sweeper.sampler.seed = 0

    def examples(self) -> list[list[str]]:
        """Jobs from both ends of the space. If neither is valid, the mistake is in the command."""
        return [[*(_example(item, end) for item in self._space), *self._fixed] for end in (0, -1)]

    def run(self, objective: Objective, folder: str) -> None:
        import optuna

        optuna.logging.set_verbosity(logging.WARNING)
        logging.getLogger("hydra_plugins").setLevel(logging.ERROR)  # the sweep reports its failures itself
        self._config.hydra.sweep.dir, self._objective, self._succeeded = folder, objective, False
        with explained([]):
            sweeper: Any = Plugins.instance().instantiate_sweeper(
                hydra_context=HydraContext(self._loader, Callbacks()),
                task_function=lambda _: None,
                config=self._config,
            )
        sweeper.sweeper.launcher = self
        try:
            sweeper.sweep(self._space)
        except ValueError as error:  # it ends by asking for the best job, and there may be none
            if isinstance(error, UsageError) or self._succeeded or "No trials" not in str(error):
                raise

    def launch(self, proposals: Sequence[Sequence[str]], initial_job_idx: int) -> list[JobReturn]:
        """As a launcher of Hydra's does."""
        batch = [[*map(_as_override, proposal), *self._fixed] for proposal in proposals]
        accuracies = self._objective(batch, initial_job_idx)
        self._succeeded |= any(accuracy is not None for accuracy in accuracies)
        return [JobReturn(status=JobStatus.COMPLETED, _return_value=accuracy) for accuracy in accuracies]


def _example(override: str, end: int) -> str:
    parsed = parse(override)
    if isinstance(interval := parsed.value(), IntervalSweep):
        middle = ((interval.start or 0) + (interval.end or 0)) / 2
        return f"{parsed.get_key_element()}={int(middle) if isinstance(interval.start, int) else middle}"
    return f"{parsed.get_key_element()}={list(parsed.sweep_string_iterator())[end]}"


def _as_override(proposal: str) -> str:
    """Optuna writes Python's None, and leaves the quotes off text."""
    key, _, value = proposal.partition("=")
    return f"{key}=null" if value == "None" else quoted(proposal)
