"""Where a sweep's jobs run: in this process, or wherever one of Hydra's launchers puts them."""

import copy
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from typing import Any

import psutil
from filelock import FileLock, Timeout
from hydra._internal.callbacks import Callbacks
from hydra.core.config_loader import ConfigLoader
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig

from fedsnn.cli import ranks
from fedsnn.cli.console import show_log
from fedsnn.cli.jobs import Runner, title
from fedsnn.errors import Interrupted, RunError, UsageError
from fedsnn.results.sweep_folder import FAILURES, Job, Sweep, SweepFolder

log = logging.getLogger("fedsnn")
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
CHECKPOINT_SECONDS = 60  # that stopped jobs get to write theirs
_stop_requested = threading.Event()  # in a process of joblib's


class Launcher:
    """Hydra's basic launcher is this very process, which keeps its libraries and workers from job to job."""

    def __init__(self, common: DictConfig, loader: ConfigLoader) -> None:
        self._common, self._loader = common, loader
        self._kind = common.hydra.launcher._target_.rpartition(".")[2]
        if common.hydra.callbacks:
            raise UsageError("Sweeps do not call hydra.callbacks. Use monitor.custom to watch each job.")
        if self._kind != "BasicLauncher" and ranks.under_torchrun():
            raise UsageError("Under torchrun, all ranks work on one job at a time. Leave out hydra/launcher.")

    def launch(self, runner: Runner, sweep: Sweep, jobs: Sequence[Job]) -> None:
        """Carry out those of the jobs that are valid and have not finished."""
        folder = runner.folder
        _report_failures(folder, sweep, [job for job in jobs if job.config is None])
        due = [job for job in jobs if job.config and folder.outcome(job).status != "finished"]
        if self._kind == "BasicLauncher" and not self._common.hydra.job.env_set:
            for job in due:
                log.info(f"\n{title(sweep, job)}")
                with stopping():
                    runner.carry_out(sweep, job)
                _report_failures(folder, sweep, [job])
        elif due:
            with stopping(before=partial(_stop_processes, folder, due)):
                self._hand_over(runner, due)
            _report_failures(folder, sweep, due)

    def _hand_over(self, runner: Runner, jobs: Sequence[Job]) -> None:
        """The launcher passes on only a job's number, since its config is in the sweep's folder."""
        config, path = copy.deepcopy(self._common), runner.folder.path.absolute()
        config.hydra.sweep.dir = str(path)
        config.hydra.overrides.hydra += ["hydra.sweep.dir=.", "hydra.sweep.subdir=.", "hydra.job.chdir=false"]
        parent = os.getpid() if self._kind == "JoblibLauncher" else None
        launcher = Plugins.instance().instantiate_launcher(
            HydraContext(self._loader, Callbacks()),
            partial(_launched, Runner(SweepFolder(path), runner.changes), parent),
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


def _report_failures(folder: SweepFolder, sweep: Sweep, jobs: Sequence[Job]) -> None:
    for job in jobs:
        status, error, _ = folder.outcome(job)
        if status in FAILURES:
            verb = "is invalid" if status == "invalid" else status
            print(f"{title(sweep, job)} {verb}: {error}", file=sys.stderr, flush=True)


def _launched(runner: Runner, parent: int | None, composed: DictConfig) -> None:
    show_log()
    if parent not in (None, os.getpid()):
        _follow(parent)
        log.setLevel(logging.WARNING)  # the progress lines of several jobs would mingle
    if _stop_requested.is_set():
        return
    sweep = runner.folder.read()
    job = sweep.jobs[composed.job]
    try:
        with stopping():
            runner.carry_out(sweep, job)
    except KeyboardInterrupt:
        if parent in (None, os.getpid()):
            raise
        _stop_requested.set()  # raising would make joblib kill the other jobs before their checkpoints
    print(f"{title(sweep, job)}: {runner.folder.outcome(job).status}", flush=True)


@cache
def _follow(parent: int) -> None:
    """A process of joblib's takes no new job after a signal, and never outlives the sweep."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: _stop_requested.set())


def _stop_processes(folder: SweepFolder, jobs: Sequence[Job]) -> None:
    """Have the jobs on this machine write their checkpoints, then end their processes."""
    processes, deadline = psutil.Process().children(recursive=True), time.monotonic() + CHECKPOINT_SECONDS
    for process in processes:
        with suppress(psutil.Error):
            process.terminate()
    try:
        for lock in (folder.run(job).path / ".lock" for job in jobs):
            if processes and lock.exists():
                with suppress(Timeout), FileLock(lock, timeout=max(deadline - time.monotonic(), 0)):
                    pass
    finally:
        for process in processes:
            with suppress(psutil.Error):
                if "resource_tracker" not in " ".join(process.cmdline()):  # it tidies up, then ends by itself
                    process.kill()


@contextmanager
def stopping(before: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Raise `Interrupted` on Ctrl-C or SIGTERM, even one that a run took note of and then finished anyway."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def handle(number: int, _: Any) -> None:
        if number == signal.SIGINT:
            signal.signal(number, signal.default_int_handler)  # a second Ctrl-C does not wait
        before()
        raise Interrupted("Stopped.", number)

    with ExitStack() as stack:
        heard, wakeup = os.pipe()  # Python writes each signal here, whichever handler is in force
        for end in (heard, wakeup):
            os.set_blocking(end, False)
            stack.callback(os.close, end)
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(wakeup))
        for number in STOP_SIGNALS:
            stack.callback(signal.signal, number, signal.signal(number, handle) or signal.SIG_DFL)
        yield
        with suppress(BlockingIOError):
            for received in set(os.read(heard, 4096)) & set(STOP_SIGNALS):
                raise Interrupted("Stopped.", received)
