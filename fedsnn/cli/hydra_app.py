"""Running a function as a Hydra program, with all of Hydra's flags."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import hydra
from omegaconf import DictConfig

from fedsnn.cli.compose import CONF, explained


def run_hydra(job: Callable[[DictConfig], Any], flags: Sequence[str], overrides: Sequence[str]) -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors reach us, and do not end the process inside Hydra
    original, sys.argv = sys.argv, ["fedsnn train", *overrides, *flags]
    try:
        with explained(overrides):
            hydra.main(str(CONF), "config", version_base="1.3")(job)()
    finally:
        sys.argv = original
