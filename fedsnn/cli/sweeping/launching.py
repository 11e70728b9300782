"""Handing a sweep's jobs to one of Hydra's launchers, such as joblib's or submitit's."""

import copy
import logging
import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import psutil
from filelock import FileLock, Timeout
from hydra.core.config_loader import ConfigLoader
from hydra.core.plugins import Plugins
from omegaconf import DictConfig

from fedsnn.cli import ranks
from fedsnn.cli.composing.hydra_api import context_without_callbacks
from fedsnn.cli.console import ignoring_lost_output, show_log
from fedsnn.errors import Interrupted, RunError
from fedsnn.files import LOCK
from fedsnn.processes import end_with
from fedsnn.results.sweep_files import SweepFiles
from fedsnn.results.sweep_folder import Job, Sweep, SweepFolder
from fedsnn.runtime.signals import heeded_signals
from fedsnn.sweeps.jobs import Runner, title
from fedsnn.sweeps.stopping import CHECKPOINT_SECONDS, stopping

log = logging.getLogger("fedsnn")
_stop_requested = threading.Event()  # in a process of joblib's


class HydraLauncher:
    """A `Launcher` that hands the jobs to the one that `hydra/launcher` has chosen."""

    def __init__(self, common: DictConfig, loader: ConfigLoader) -> None:
        self._common, self._loader = common, loader
        self._kind = common.hydra.launcher._target_.rpartition(".")[2]

    def launch(self, runner: Runner, sweep: Sweep, jobs: Sequence[Job]) -> Iterator[Job]:
        """Hand the jobs over, and yield them when all have ended."""
        with stopping(before=partial(_stop_processes, runner.folder, jobs)):
            self._hand_over(runner, jobs)
        yield from jobs

    def close(self) -> None:
        """Do nothing, since `launch` leaves nothing running."""

    def _hand_over(self, runner: Runner, jobs: Sequence[Job]) -> None:
        """The launcher passes on only a job's number, since its config is in the sweep's folder."""
        config, path = copy.deepcopy(self._common), runner.folder.path.absolute()
        config.hydra.sweep.dir = str(path)
        config.hydra.overrides.hydra += ["hydra.sweep.dir=.", "hydra.sweep.subdir=.", "hydra.job.chdir=false"]
        parent = os.getpid() if self._kind == "JoblibLauncher" else None
        launcher = Plugins.instance().instantiate_launcher(
            context_without_callbacks(self._loader),
            partial(_launched, replace(runner, folder=SweepFolder(path)), parent),
            config,
        )
        logging.getLogger("hydra_plugins").setLevel(logging.WARNING)
        log.info(f"{self._kind} takes {len(jobs)} jobs.")
        try:
            for result in launcher.launch([[f"+job={job.number}"] for job in jobs], 0):
                _ = result.return_value  # raises what went wrong outside the job itself, such as a full disk
        except Exception as error:
            cause = " ".join(str(error).strip().split("\n\n")[0].split())
            raise RunError(f"{self._kind} failed: {type(error).__name__}: {cause}") from error


def _launched(runner: Runner, parent: int | None, composed: DictConfig) -> None:
    show_log()
    is_joblibs = parent not in (None, os.getpid())
    if is_joblibs:
        _follow(parent)
        log.setLevel(logging.WARNING)  # the progress lines of several jobs would mingle
    if _stop_requested.is_set():
        return
    sweep = runner.folder.read()
    job = sweep.jobs[composed.job]
    with ignoring_lost_output():
        try:
            with stopping():
                try:
                    runner.carry_out(job, ranks.workers())
                finally:
                    SweepFiles(runner.folder, sweep).refresh(job)
        except KeyboardInterrupt as interrupt:
            if not is_joblibs:
                _pass_on_time_limit(interrupt)
                raise
            _stop_requested.set()  # raising would make joblib kill the other jobs before their checkpoints
        print(f"{title(sweep, job)}: {runner.folder.outcome(job).status}", flush=True)


def _pass_on_time_limit(interrupt: KeyboardInterrupt) -> None:
    """Now that the checkpoint is written, submitit's own handler may requeue the job."""
    is_time_limit = isinstance(interrupt, Interrupted) and interrupt.signal == signal.SIGUSR2
    if is_time_limit and callable(handler := signal.getsignal(signal.SIGUSR2)):
        handler(signal.SIGUSR2, None)


@cache
def _follow(parent: int) -> None:
    """A process of joblib's takes no new job after a signal, and never outlives the sweep."""
    end_with(parent)
    for number in heeded_signals():
        signal.signal(number, lambda *_: _stop_requested.set())


def _stop_processes(folder: SweepFolder, jobs: Sequence[Job]) -> None:
    """Have the jobs on this machine write their checkpoints, then end their processes."""
    processes, deadline = psutil.Process().children(recursive=True), time.monotonic() + CHECKPOINT_SECONDS
    for process in processes:
        with suppress(psutil.Error):
            process.terminate()
    try:
        for lock in (folder.run(job).path / LOCK for job in jobs):
            if processes and lock.exists():
                with suppress(Timeout), FileLock(lock, timeout=max(deadline - time.monotonic(), 0)):
                    pass
    finally:
        for process in processes:
            with suppress(psutil.Error):
                if "resource_tracker" not in " ".join(process.cmdline()):  # it tidies up, then ends by itself
                    process.kill()
