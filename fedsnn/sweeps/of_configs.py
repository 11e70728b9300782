"""A sweep from Python, over configs that the caller has made."""

import itertools
import json
import os
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pandas as pd

from fedsnn.errors import UsageError
from fedsnn.names import allow_flags, allowed, allowing, modules_named
from fedsnn.planning.config import PLACEMENT_KEYS, Config
from fedsnn.results.comparing import all_settings, common_settings, differing_keys
from fedsnn.results.loading import load
from fedsnn.results.sweep_folder import Job, Sweep, SweepFolder
from fedsnn.runtime.workers import Workers
from fedsnn.settings import flatten, from_plain, to_plain
from fedsnn.sweeps.driver import SweepDriver, begun, reopened, require_few_enough
from fedsnn.sweeps.jobs import Runner, planned
from fedsnn.sweeps.launchers import LocalLauncher


def sweep(
    configs: Iterable[Config] | Mapping[str, Config],
    folder: str | os.PathLike[str] | None = None,
    *,
    processes: int | None = None,
    allow_failures: bool = False,
    allow: Iterable[str] = (),
) -> pd.DataFrame:
    """Carry out a run for each config, as `train -m` does, and return their trials as `load` would.

    A mapping gives each config its key as `name`. The keys in which the configs differ become the table's
    settings. If `folder` holds a sweep of the same configs, that is carried on. The jobs use up to
    `processes` cores, by default all; 1 keeps them in this process. A job that fails costs no other, but
    raises at the end unless `allow_failures` is set. `allow` is as for `train`.
    """
    if processes is not None and (not isinstance(processes, int) or processes < 1):
        raise UsageError(
            f"processes={processes!r} is not valid: set it to a whole number that is at least 1."
        )
    asked = _sweep_of(configs)
    place = SweepFolder(Path(folder or datetime.now().strftime("multirun/%Y-%m-%d/%H-%M-%S-%f")))
    plain = [job.config for job in asked.jobs]
    command = f"python -m fedsnn resume {shlex.quote(str(place.path.absolute()))}"
    with allowing(allow):
        runner = Runner(place, asked.directory, allow=sorted(allowed()))
    if place.holds_sweep and not _is_same(place.read(), asked):
        raise UsageError(
            f"{place.path} already holds a sweep of other configs. Choose another folder, or carry that "
            f"one on with: {command}"
        )
    opening = reopened if place.holds_sweep else begun
    with opening(place, asked), Workers() as workers:
        launcher = LocalLauncher(lambda *_: workers, processes)
        driver = SweepDriver(asked, runner, launcher, command + allow_flags(plain))
        with driver.under_way():
            driver.carry_out(asked.jobs)
    driver.show_results()
    if not allow_failures:
        driver.require_results()
    return load(place.path)


def _sweep_of(configs: Iterable[Config] | Mapping[str, Config]) -> Sweep:
    named = configs.items() if isinstance(configs, Mapping) else zip(itertools.repeat(None), configs)
    distinct: dict[str, Config] = {}  # equal configs are one job
    for count, (name, config) in enumerate(named, 1):
        require_few_enough(count)
        if not isinstance(config, Config):
            raise UsageError(f"A sweep takes configs, such as fedsnn.compose() makes, and not {config!r}.")
        config = config if name is None else replace(config, name=name)
        distinct.setdefault(json.dumps(to_plain(config)), config)
    if not distinct:
        raise UsageError("There are no configs to sweep.")
    settings = [all_settings(planned(config)) for config in distinct.values()]
    keys = differing_keys(settings)
    jobs = [
        Job(
            number=number,
            folder=str(number),
            overrides=[],
            settings={key: own.get(key) for key in keys} | common_settings(own),
            trials=config.num_ite,
            config=to_plain(config),
        )
        for number, (config, own) in enumerate(zip(distinct.values(), settings, strict=True))
    ]
    return Sweep(str(Path.cwd()), [], [], keys, jobs=jobs)


def _is_same(stored: Sweep, asked: Sweep) -> bool:
    """Whether two sweeps have the same jobs. Modules come first, so as not to import the stored ones."""
    theirs, ours = (modules_named([job.config for job in sweep.jobs]) for sweep in (stored, asked))
    return theirs == ours and _identities(stored) == _identities(asked)


def _identities(sweep: Sweep) -> list[dict[str, object] | None]:
    """What decides each job's result. Saved configs pass through `Config`, to gain the keys added since."""
    ignored = set(PLACEMENT_KEYS) - {"data.source"}
    flat = [job.config and flatten(to_plain(from_plain(job.config, Config))) for job in sweep.jobs]
    return [config and {key: value for key, value in config.items() if key not in ignored} for config in flat]
