"""A run: its trials, one after another, and the summary of them."""

import contextlib
import os
import shlex
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from fedsnn.errors import Interrupted, RunError, UsageError
from fedsnn.federation.guard import Unresumable
from fedsnn.federation.privacy.settings import GaussianPrivacy
from fedsnn.models.history import HISTORY_FILE
from fedsnn.models.inheriting import following_init_from
from fedsnn.models.initial_weights import check_init_from, run_history
from fedsnn.models.saved_model import load_model
from fedsnn.monitoring.display import closing_summary
from fedsnn.monitoring.logs import HeldLines, held_back, public_log
from fedsnn.names import allow_flags, allowing, modules_named, require_allowed
from fedsnn.planning import memory
from fedsnn.planning.config import Config, placed
from fedsnn.planning.plan import Plan
from fedsnn.planning.platform import computing_on, one_thread, versions
from fedsnn.planning.private_data import require_fresh_data, require_small_delta
from fedsnn.planning.setup import Setup
from fedsnn.results.metrics import MainMetric
from fedsnn.results.ownership import require_free, require_outside_others
from fedsnn.results.private_folder import PrivateFolder
from fedsnn.results.run_folder import CURE, PRIVATE_FOLDER, RunFolder, new_run_path, scores_file
from fedsnn.runtime.calls import Open
from fedsnn.runtime.cluster import Cluster
from fedsnn.runtime.host import identity
from fedsnn.runtime.remote import RemoteClients, RemoteFederation
from fedsnn.runtime.signals import StopRequest
from fedsnn.runtime.warm_up import warm_up
from fedsnn.runtime.workers import Workers
from fedsnn.settings import from_plain, to_plain
from fedsnn.training.announcing import announce, choice_name, compare_rates
from fedsnn.training.checkpoints import Checkpoints
from fedsnn.training.releases import ReleaseLog
from fedsnn.training.trial import Trial

PRIVATE_LOG = "log.txt"
# The summary is written whole, which after each of very many short trials would take most of the time. So
# it may lack this share of the trials, for about so many seconds.
UNRECORDED_SHARE, SUMMARY_SECONDS = 0.05, 30


@dataclass(frozen=True)
class RunResult:
    """A finished run. `summary` is the content of its `summary.json`, or of a private run's whole one."""

    folder: Path
    summary: dict[str, Any]

    @property
    def accuracy(self) -> float:
        """The mean over the trials, from 0 to 1. It is None where the targets are real values."""
        return self.summary["accuracy"]

    @property
    def score(self) -> float:
        """The mean over the trials of the run's `metric`."""
        return self.summary[MainMetric.of(self.summary).name]

    @property
    def trials(self) -> list[dict[str, Any]]:
        return self.summary["trials"]

    @property
    def caveats(self) -> list[str]:
        """What a private run's ε takes for granted, or leaves out."""
        return (self.summary.get("privacy") or {}).get("caveats", [])

    def __repr__(self) -> str:
        return f"{closing_summary(self.summary)}\nResults are in {self.folder}"


def train(
    config: Config,
    folder: str | os.PathLike[str] | None = None,
    *,
    workers: Workers | None = None,
    allow: Iterable[str] = (),
) -> RunResult:
    """Carry out a run, and write its results into `folder`, where it overwrites nothing.

    The default folder is a new one under `outputs/`. Pass the same `workers` to several runs to start
    their processes only once. `allow` lists the modules of your own that `init_from` may name.
    """
    run_folder = RunFolder(Path(folder or new_run_path()))
    require_outside_others(run_folder.path, CURE)
    with contextlib.nullcontext(workers) if workers else Workers() as pool, allowing(allow):
        return begin(config, run_folder, pool)


def begin(config: Config, run_folder: RunFolder, workers: Workers) -> RunResult:
    """Carry out a new run, alone or as the job of a sweep."""
    run_folder.require_unused()
    with allowing(modules_named(to_plain(config))), _private_logging(config) as held:
        run = Run(config, run_folder, workers)
        with run_folder.claimed():
            run_folder.require_unused()
            run.folder.write_config(to_plain(run.plan.config))
            return run.carry_out([], held)


def resume(
    folder: str | os.PathLike[str],
    changes: Mapping[str, Any] | None = None,
    *,
    workers: Workers | None = None,
    allow: Iterable[str] = (),
) -> RunResult:
    """Carry a run on from its last good checkpoint, to the result that it would have had undisturbed.

    `changes` may set `workers`, `backend`, `timeout`, `group`, `checkpoint_seconds`, `data.source` and
    `data.root`. `allow` lists the modules of your own that the run's config may name.
    """
    run_folder = RunFolder(Path(folder))
    plain = placed(run_folder.read_config(), changes or {})
    if run_folder.summary_path.exists() and (summary := run_folder.read_summary())["status"] == "finished":
        public_log.info(f"{run_folder.path} has already finished.")
        return RunResult(run_folder.path, summary)
    with allowing(allow):
        require_allowed(plain, run_folder.config_path)
    with run_folder.claimed(), contextlib.nullcontext(workers) if workers else Workers() as pool:
        summary = run_folder.read_summary() if run_folder.summary_path.exists() else {"trials": []}
        config, is_outside = from_plain(plain, Config), run_folder.contents == run_folder.path
        if isinstance(config.privacy, GaussianPrivacy) and is_outside and not summary.get("data_fingerprint"):
            raise UsageError(f"{run_folder.path} cannot be resumed without its subfolder {PRIVATE_FOLDER}.")
        with _private_logging(config) as held:
            return Run(config, run_folder, pool, begun=summary).carry_out(summary["trials"], held)


def _mean(trials: list[dict[str, Any]], name: str) -> float | None:
    """The mean of a result, if every trial has it."""
    values: list[Any] = [trial.get(name) for trial in trials]
    return None if None in values else fmean(values)


@contextlib.contextmanager
def _private_logging(config: Config) -> Iterator[HeldLines | None]:
    """Keep what a private run logs about its data off the screen."""
    with held_back() if isinstance(config.privacy, GaussianPrivacy) else contextlib.nullcontext() as held:
        yield held


class Run:
    """A run that is about to start or resume. The constructor finds all the mistakes that it can."""

    def __init__(
        self, config: Config, folder: RunFolder, workers: Workers, begun: dict[str, Any] | None = None
    ) -> None:
        """`begun` is the summary of a run that is being resumed."""
        if isinstance(config.federation, RemoteFederation) and begun is None:
            config = config.federation.completed(config)
        self.requested, self.folder, self.workers = config, folder, workers
        device, config = workers.device(config), config.with_absolute_paths()
        workers.start(config)
        self._digests = config.input_digests()
        self._unrecorded: list[Checkpoints] = []  # of the finished trials that the summary lacks
        self._recorded_at = time.monotonic()
        # What engine=auto chooses may differ between releases, and a checkpoint fits only its own engine.
        engine = (begun or {}).get("engine")
        self._engine = engine if engine in ("compiled", "torch") else None
        config = following_init_from(config) if begun is None else config
        store = config.data.reopened((begun or {}).get("data_fingerprint"))
        self.plan = plan = Plan(config, device, self._engine, store=store)
        if begun:
            self._require_same_inputs(begun)
        self._history = history = run_history(plan, folder)
        if isinstance(config.privacy, GaussianPrivacy) and begun is None:
            require_small_delta(config.privacy, plan.clients)
            if config.init_from:
                require_fresh_data(history.own, history.other, history.complete)
        # A private run that an earlier release began has no subfolder, and goes on without one.
        if plan.guarantee and (begun is None or folder.contents != folder.path):
            self.folder = PrivateFolder(
                folder.path, shares_scores=not plan.scores_clients, metrics=plan.metric_names
            )
        memory.require_memory(memory.estimate(plan, None, *workers.local_load(plan.config)))
        self.first = Setup(plan, 0)
        memory.require_memory(memory.estimate(plan, self.first, *workers.local_load(plan.config)))
        config.monitor.monitors(keep_best=False)
        if begun is None:
            require_free(folder.path, [scores_file(plan.metric.name)], CURE)
            self.first.check_new_run()
            check_init_from(self.first)

    def _require_same_inputs(self, summary: dict[str, Any]) -> None:
        plan = self.plan
        fingerprints = summary.get(
            "data_identity", {"the data's fingerprint": summary.get("data_fingerprint")}
        )
        if any(known not in (None, plan.identity.get(name)) for name, known in fingerprints.items()):
            raise UsageError(
                f"The data in {plan.config.data.source or plan.store.path} has changed since the run began. "
                "Point data.source at the original."
            )
        self._require_same_files(summary.get("input_digests", {}))

    def _require_same_files(self, digests: dict[str, str]) -> None:
        config = self.plan.config
        for key, digest in config.input_digests().items():
            if digests.get(key, digest) != digest:
                raise UsageError(
                    f"{key}={config.files()[key]} has changed since the run began. Put the original back."
                )

    def carry_out(self, trials: list[dict[str, Any]], held: HeldLines | None) -> RunResult:
        """Do the trials that are not yet among these. `held` has a private run's log so far."""
        if held:
            held.write_to(path := self.folder.contents / PRIVATE_LOG)
            public_log.info(
                f"This run is private. Share nothing in {path.parent}, where {path.name} tells of its data."
            )
        announce(self.first, self.workers.count(self.plan.config))
        self._history.write(self.folder.contents / HISTORY_FILE)
        self._write_summary("interrupted", trials)  # which is what a killed run leaves behind
        stop = StopRequest()
        flags = allow_flags(to_plain(self.plan.config))
        hint = f"Carry on with: python -m fedsnn resume {shlex.quote(str(self.folder.path))}{flags}"
        try:
            on_device = computing_on(self.plan.task.device, self.plan.config.exact)
            with stop.listening(), one_thread(), on_device, self._clients(stop) as clients:
                self._run_trials(trials, clients, stop)
            for name in dict.fromkeys(["accuracy", self.plan.metric.name]):
                if _mean(trials, name) is not None:
                    self.folder.write_scores(name, [trial[name] for trial in trials])
            self._record(trials, "finished")
        except Interrupted as error:
            self._record(trials)
            raise Interrupted(f"{error}\n{hint}", error.signal) from None
        except Exception as error:
            with contextlib.suppress(RunError):  # the disk may be full
                self._write_summary("failed", trials, str(error))
            if isinstance(error, RunError) and not isinstance(error, Unresumable):
                raise RunError(f"{error}\n{hint}") from error
            raise
        result = RunResult(self.folder.path, self.folder.read_summary())
        public_log.info(repr(result))
        compare_rates(self.plan.config, trials)
        if stop.signal:  # too late for this run, but not for a sweep around it
            raise Interrupted("The run had just finished.", stop.signal)
        return result

    @contextlib.contextmanager
    def _clients(self, stop: StopRequest) -> Iterator[Cluster | RemoteClients]:
        """Connect to the clients for the block, and tell them if it ends well."""
        config = self.plan.config
        if isinstance(config.federation, RemoteFederation):
            with contextlib.closing(config.federation.connect(self.first, stop)) as sites:
                yield sites
                last = Setup(self.plan, config.num_ite - 1)
                sites.finish(last, load_model(self.folder.path, last.trial).weights(last.layout)[0])
            return
        # Compiling here, while the workers start, fills the cache that they then read.
        example = self.plan.store.read("train", self.first.shards[0][:1])
        cluster = Cluster(self.workers.connect(config, partial(warm_up, self.first.spec, example)), stop)
        left_out = {split: examples.tolist() for split, examples in self.plan.left_out.items()}
        opening = Open(config.for_hosts(), self._engine, left_out, self.workers.greeting)
        cluster.open(opening, identity(self.plan, self.requested))
        yield cluster
        cluster.close()

    def _run_trials(
        self, trials: list[dict[str, Any]], cluster: Cluster | RemoteClients, stop: StopRequest
    ) -> None:
        config = self.plan.config
        for index in range(len(trials), config.num_ite):
            self._require_same_files(self._digests)
            releases = ReleaseLog(self.folder.trial(index)) if config.privacy.is_secret else None
            secret = releases.secret if releases else None
            setup = Setup(self.plan, index, secret) if index or secret else self.first
            trial = Trial(setup, cluster, self.folder, stop, releases)
            outcome = trial.run()
            if isinstance(self.folder, PrivateFolder):
                self.folder.publish_models(index)
            trials.append(outcome)
            self._unrecorded.append(trial.checkpoints)
            is_overdue = time.monotonic() - self._recorded_at > SUMMARY_SECONDS
            if releases or is_overdue or len(self._unrecorded) >= UNRECORDED_SHARE * len(trials):
                self._record(trials)
            if releases:
                releases.destroy()

    def _record(self, trials: list[dict[str, Any]], status: str = "interrupted") -> None:
        """Write the summary, and only then remove the checkpoints of the trials that it now holds."""
        self._write_summary(status, trials)
        self._recorded_at = time.monotonic()
        while self._unrecorded:
            self._unrecorded.pop().remove()

    def _write_summary(self, status: str, trials: list[dict[str, Any]], error: str | None = None) -> None:
        config, spec, finished = self.plan.config, self.first.spec, status == "finished"
        uplink = choice_name(spec.uplink, "Uplink") if spec.whole.uplink_entries else "dense"
        guarantee, people = self.plan.guarantee, self.plan.people_scored
        summary = {
            "status": status,
            "error": error,
            "name": config.name,
            **{name: _mean(trials, name) if finished else None for name in self.plan.metric_names},
            "metrics": self.plan.metric_names,
            "metric": self.plan.metric.name,
            "metric_goal": self.plan.metric.goal,
            "split": config.split,
            "engine": self.first.engine.name,
            "rule": choice_name(config.rule),
            "uplink": uplink if config.has_global_model else None,
            "decoding": self.first.engine.decoding,
            "classes": self.plan.store.classes,
            "people": people and people._asdict(),
            "privacy": guarantee and asdict(guarantee) | {"shares_scores": not self.plan.scores_clients},
            "data_fingerprint": self.plan.store.fingerprint,
            "data_identity": self.plan.identity,
            "input_digests": self._digests,
            "versions": versions(),
            "trials": trials,
        }
        self.folder.write_summary(summary)
