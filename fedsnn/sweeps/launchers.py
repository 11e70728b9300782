"""Where a sweep's jobs run, unless one of Hydra's launchers takes them: here, or on all of these cores."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

from fedsnn.names import modules_named
from fedsnn.results.sweep_folder import Job, Sweep
from fedsnn.sweeps.jobs import Runner, title
from fedsnn.sweeps.pool import Pool
from fedsnn.sweeps.stopping import stopping

if TYPE_CHECKING:
    from fedsnn.runtime.workers import Workers

log = logging.getLogger("fedsnn")
JOB_BYTES = 1e9  # of free memory, for each job that runs beside others


class Launcher(Protocol):
    """Decides in which processes a sweep's jobs run."""

    def launch(self, runner: Runner, sweep: Sweep, jobs: Sequence[Job]) -> Iterator[Job]:
        """Carry the jobs out, and yield each when it has ended."""

    def close(self) -> None:
        """End whatever is still running, after its checkpoint."""


class LocalLauncher:
    """Runs jobs side by side on up to `processes` cores, or all. With one, they run in this process."""

    def __init__(self, workers: Callable[[Sweep, Job], "Workers"], processes: int | None = None) -> None:
        self._workers, self._processes, self._pool = workers, processes, Pool()

    def launch(self, runner: Runner, sweep: Sweep, jobs: Sequence[Job]) -> Iterator[Job]:
        """Carry the jobs out, and yield each when it has ended."""
        width, may_have_workers = self._width(runner, jobs)
        if width > 1:
            yield from self._side_by_side(runner, sweep, jobs, width, may_have_workers)
            return
        for job in jobs:
            log.info(f"\n{title(sweep, job)}")
            with stopping():
                runner.carry_out(job, self._workers(sweep, job))
            yield job

    def close(self) -> None:
        """End the pool's processes."""
        self._pool.close()

    def _side_by_side(
        self, runner: Runner, sweep: Sweep, jobs: Sequence[Job], width: int, may_have_workers: bool
    ) -> Iterator[Job]:
        if not may_have_workers:  # which changes no result
            runner = replace(runner, changes={**runner.changes, "workers": 0})
        log.info(f"{width} jobs run at a time.")
        for count, job in enumerate(self._with_second_chances(runner, jobs, width), 1):
            log.info(
                f"[{count}/{len(jobs)}] {title(sweep, job)}: {runner.folder.public_outcome(job).brief()}"
            )
            yield job

    def _with_second_chances(self, runner: Runner, jobs: Sequence[Job], width: int) -> Iterator[Job]:
        """Run the jobs side by side, then run again, alone, each one that may have lacked memory."""
        crowded = []
        for job in self._pool.carry_out(runner, jobs, width):
            if (failure := runner.folder.failure(job)) and failure.may_lack_memory:
                crowded.append(job)
            else:
                yield job
        if crowded:
            self._pool.close()
            yield from self._pool.carry_out(runner, crowded, 1)

    def _width(self, runner: Runner, jobs: Sequence[Job]) -> tuple[int, bool]:
        """How many jobs run at a time, and whether they keep their worker ranks."""
        if self._processes == 1 or len(jobs) < 2 or any(map(_needs_this_process, jobs)):
            return 1, True
        from joblib import cpu_count  # which heeds affinity and a container's quota

        from fedsnn.planning.memory import available_bytes
        from fedsnn.runtime.workers import DEFAULT_WORKERS

        asked = {runner.changes.get("workers", (job.config or {})["workers"]) for job in jobs}
        cores = self._processes or cpu_count()
        for_each = 1 + max(DEFAULT_WORKERS if count is None else count for count in asked)
        may_have_workers = any(asked) or cores >= for_each * len(jobs)
        fitting = cores // for_each if may_have_workers else cores
        return min(fitting, len(jobs), int(available_bytes() // JOB_BYTES)), may_have_workers


def _needs_this_process(job: Job) -> bool:
    """Whether a job must run here: it uses a GPU, or a class in the user's script, which others lack."""
    in_script = any(module.partition(".")[0] == "__main__" for module in modules_named(job.config))
    return in_script or (job.config or {})["device"] != "cpu"
