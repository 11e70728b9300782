"""`train`: one run, or a sweep."""

import contextlib
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import configure_log, run_job
from hydra.types import RunMode
from omegaconf import DictConfig

from fedsnn.cli import ranks
from fedsnn.cli.composing.compose import Composer, to_config, to_fields
from fedsnn.cli.composing.hydra_api import context_without_callbacks, run_as_program
from fedsnn.cli.composing.keys import describe_keys
from fedsnn.cli.composing.mistakes import explained
from fedsnn.cli.composing.overrides import FLAGS_WITH_VALUES, key_of, quoted, split_flags
from fedsnn.errors import UsageError

log = logging.getLogger("fedsnn")
SWEEP_FLAGS = ("-m", "--multirun")


def main(arguments: Sequence[str]) -> int:
    """Carry out a run or a sweep, or print its keys. A worker rank of `torchrun` serves it instead."""
    flags, overrides = split_flags(["-m" if item == "hydra.mode=MULTIRUN" else item for item in arguments])
    if {"-h", "--help"} & set(flags):
        print(describe_keys(overrides))
        return 0
    sweeping = any(flag in SWEEP_FLAGS for flag in flags)
    overrides = [quoted(override, sweeping=sweeping) for override in overrides]
    if ranks.is_torchrun_worker():
        ranks.serve_training(flags, overrides)
    flags = [flag for flag in flags if flag not in SWEEP_FLAGS]
    only_shows = any(flag[0] == "-" and flag.partition("=")[0] not in FLAGS_WITH_VALUES for flag in flags)
    with ranks.released():
        if sweeping and not only_shows:
            from fedsnn.cli.sweeping import sweep

            sweep.start(flags, overrides)
        else:
            _run(flags, overrides, only_shows)
    return 0


def _run(flags: Sequence[str], overrides: Sequence[str], only_shows: bool) -> None:
    errors: list[Exception] = []

    def job(composed: DictConfig) -> None:
        try:
            _train(composed)
        except Exception as error:  # raised outside Hydra, which would print a line of its own first
            errors.append(error)

    with explained(overrides):
        composer = Composer(flags)
        if only_shows or not _ran_directly(job, composer, overrides):
            run_as_program(job, [*composer.completed(overrides), *flags])
    if errors:
        raise errors[0]


def _ran_directly(job: Callable[[DictConfig], None], composer: Composer, overrides: Sequence[str]) -> bool:
    """Run the job without `hydra.main`, which would compose again. Return False if callbacks need that."""
    composed = composer.compose(overrides)
    if composed.hydra.callbacks:
        return False
    composed.hydra.mode = composed.hydra.mode or RunMode.RUN
    configure_log(composed.hydra.hydra_logging, composed.hydra.verbose)
    run_job(job, composed, "hydra.run.dir", None, context_without_callbacks(composer.loader))
    return True


def _train(composed: DictConfig) -> None:
    settings = HydraConfig.get()
    folder, overrides = Path(settings.runtime.output_dir), list(settings.overrides.task)
    try:
        if settings.mode == RunMode.MULTIRUN or "sampler" in settings.sweeper:
            raise UsageError("This config asks for a sweep or a search. Add -m.")
        with explained(overrides):
            fields = to_fields(composed, settings, overrides)
        config = to_config(fields)
        given = set(map(key_of, overrides))
        if lists := [
            f"{key}={value}" for key, value in (settings.sweeper.params or {}).items() if key not in given
        ]:
            log.info(f"This is a single run. With -m, it would sweep {' '.join(lists)}.")
        from fedsnn.training.run import train

        train(config, folder, workers=ranks.workers(overrides))
    finally:
        with contextlib.suppress(OSError):
            folder.rmdir()  # Hydra makes it before a mistake can be found
