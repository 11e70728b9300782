"""`train`: one run, or a sweep."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from fedsnn.cli import ranks
from fedsnn.cli.compose import to_config
from fedsnn.cli.hydra_app import run_hydra
from fedsnn.cli.overrides import quoted, split_flags


def main(arguments: Sequence[str]) -> int:
    flags, overrides = split_flags(arguments)
    sweeping = bool({"-m", "--multirun"} & set(flags))
    overrides = [quoted(override, sweeping=sweeping) for override in overrides]
    if ranks.is_torchrun_worker():
        ranks.serve_training(flags, overrides)
    with ranks.released():
        run_hydra(_job, flags, overrides)
    return 0


def _job(composed: DictConfig) -> float:
    job = HydraConfig.get()
    folder, overrides = Path(job.runtime.output_dir), list(job.overrides.task)
    try:
        config = to_config(composed, overrides)
        from fedsnn.training.run import train

        return train(config, folder, workers=ranks.workers(overrides)).accuracy
    finally:
        with contextlib.suppress(OSError):
            folder.rmdir()  # Hydra makes it before a mistake can be found
