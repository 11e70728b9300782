"""One trial from its start, or its last checkpoint, to its end."""

import logging
import math
import time
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from fedsnn.errors import Interrupted
from fedsnn.federation.guard import ClientDiverged, Fault
from fedsnn.federation.orders import Survey
from fedsnn.federation.privacy.central import NoisySum
from fedsnn.federation.schedules.separate import SeparateSchedule
from fedsnn.federation.states import nest, unnest
from fedsnn.learning.layout import Vector
from fedsnn.models.initial_weights import initial_weights
from fedsnn.monitoring.display import ProgressDisplay
from fedsnn.monitoring.logs import public_log
from fedsnn.monitoring.monitors import Monitoring, Progress
from fedsnn.planning.setup import Setup
from fedsnn.results.arrays import write_arrays
from fedsnn.results.run_folder import RunFolder
from fedsnn.runtime.cluster import Cluster
from fedsnn.runtime.remote import RemoteClients
from fedsnn.runtime.signals import StopRequest
from fedsnn.training.checkpoints import Checkpoint, Checkpoints
from fedsnn.training.evaluation import Evaluation, survey_for
from fedsnn.training.outcome import outcome, warn_of_common_class
from fedsnn.training.overlap import PendingEvaluation
from fedsnn.training.record import record_trial
from fedsnn.training.releases import ReleaseLog

log = logging.getLogger("fedsnn")
STRIDE_SECONDS = 1.0  # clients report back about this often, so that progress shows and Ctrl-C is heard
WHOLE_ROUND_STRIDES = 4  # a round this near is not paused, as that takes each client through the cache again


class Due(NamedTuple):
    """What happens at a step, once the clients have got there."""

    at_round: bool
    ends: bool
    evaluates: bool


class Trial:
    """The loop of one trial. It moves the schedule on, and evaluates, monitors and saves on the way."""

    def __init__(
        self,
        setup: Setup,
        cluster: Cluster | RemoteClients,
        folder: RunFolder,
        stop: StopRequest,
        releases: ReleaseLog | None,
    ) -> None:
        self._releases = releases
        self.setup, self.cluster, self.folder, self.stop = setup, cluster, folder, stop
        self.plan, self.config, self.timetable = setup.plan, setup.plan.config, setup.plan.timetable
        self.checkpoints = Checkpoints(folder.trial(setup.trial), setup)
        keep_best = bool(self.config.validation) and self.config.has_global_model
        display = ProgressDisplay(
            self.config.num_ite,
            self.config.split,
            self.config.rounds,
            shows_scores=not self.plan.scores_clients,
        )
        self.monitors = [*self.config.monitor.monitors(keep_best=keep_best), display]
        # Whether a monitor of the user's may look at every round.
        self._is_watched = bool(self.config.monitor.custom) or type(self.config.monitor) is not Monitoring
        self._client_losses: list[list[float]] = []
        self._train_seconds = self._evaluation_seconds = 0.0
        self._due: Due | None = None  # at the present step, if a checkpoint may come first
        self._stride = 2  # local updates
        # Rank 0 can score while its workers are busy, unless a monitor may act on the result.
        may_wait = not self.config.monitor.may_steer
        self._scores_beside_training = may_wait and cluster.has_spare_core
        self._scores_beside_survey = may_wait and cluster.hosts > 1 and bool(self.config.client_losses)
        self._scoring = PendingEvaluation(cluster.check)

    def run(self) -> dict[str, Any]:
        """Train, write the trial's files, and return its entry for the summary."""
        if checkpoint := self.checkpoints.latest_good():
            self._restore(checkpoint)
        else:
            self._create(initial_weights(self.setup))
            for stage in self.setup.spec.stages:
                if isinstance(stage, NoisySum):  # this search takes seconds, which are no part of training
                    stage.privacy.multiplier(stage.accountant)
        if self._releases:
            self._releases.begin(self.progress.round, self.folder.last_round(self.setup.trial))
        self.folder.restart_metrics(self.setup.trial, self.progress.rows)
        with ExitStack() as stack:
            stack.callback(self._scoring.close)
            for monitor in self.monitors:
                monitor.on_start(self.progress)
                stack.callback(monitor.on_end, self.progress)
            if not checkpoint and self.plan.test_interval:
                self._evaluate(wait=False)
            with np.errstate(all="ignore"):  # the guard reports an overflow, and says where
                final = self._train()
        if self.config.client_losses:
            steps = [row["step"] for row in self.progress.rows]
            self.folder.write_client_losses(
                self.setup.trial, self.config.num_ite, steps, np.array(self._client_losses)
            )
        fields = outcome(self.setup, self.schedule.ledger, final.row["loss"])
        warn_of_common_class(self.plan, final.row.get("accuracy"))
        fields |= {"train_seconds": self._train_seconds, "evaluation_seconds": self._evaluation_seconds}
        return record_trial(self.setup, self.schedule, self.cluster, self.progress, final, fields)

    def _create(self, weights: Vector) -> None:
        setup, config = self.setup, self.config
        self.cluster.start(setup, weights, self.checkpoints.records)
        make = config.federation.schedule if config.federates else SeparateSchedule
        self.schedule = make(setup.spec, self.cluster, weights, setup.sizes)
        folder = self.folder.trial(setup.trial)
        self.progress = Progress(setup.trial, self.timetable.steps, folder, self.schedule.server.weights)
        self.progress.metric = setup.plan.metric

    def _train(self) -> Evaluation:
        try:
            while not (final := self._conclude(self._due or self._advance())):
                if self.stop.signal or self.checkpoints.seconds_left <= 0:
                    self._save()
                    if self.stop.signal:
                        place = f"step {self.progress.step} of trial {self.setup.trial}"
                        raise Interrupted(f"Stopped with a checkpoint at {place}.", self.stop.signal)
        except ClientDiverged as error:
            if self.config.guard.panic:
                self._save_panic(error.fault)
            raise
        return final

    def _advance(self) -> Due:
        """Go on to the next step at which something happens."""
        progress, schedule, interval = self.progress, self.schedule, self.plan.test_interval
        next_evaluation = (progress.step // interval + 1) * interval if interval else self.timetable.steps
        if not (self._is_watched or progress.stopping):
            self._hurry(next_evaluation)
        step = round_step = schedule.next_round_step
        if schedule.can_pause:
            per_update = self.timetable.steps_per_update
            next_report = (progress.step // per_update + self._stride) * per_update
            if step - progress.step <= WHOLE_ROUND_STRIDES * self._stride * per_update:
                next_report = step
            step = min(step, schedule.next_inspection_step, next_evaluation, next_report)
        at_round = step == round_step and self.config.federates
        can_end = at_round or not self.config.federates
        ends = step == self.timetable.steps or (progress.stopping and can_end)
        self._due = due = Due(at_round, ends, evaluates=step >= next_evaluation or ends)
        self._train_until(step, surveys=due.evaluates)
        if schedule.stores_rounds:
            self._save()
        return due

    def _conclude(self, due: Due) -> Evaluation | None:
        """Let the monitors and the evaluation see this step. At the trial's end, returns its evaluation."""
        progress, (at_round, ends, evaluates), self._due = self.progress, due, None
        can_end = at_round or not self.config.federates
        if self._releases:  # before any monitor or score sees these weights
            self._releases.release(progress.round, self.schedule.server.weights)
        for monitor in self.monitors:
            monitor.on_steps(progress)
            if at_round:
                monitor.on_round(progress)
        if self._scoring.is_due:
            self._record_evaluation()
        if evaluates:
            # A stop asked for just now waits for the next round, as it would without this evaluation.
            postponed, evaluation = progress.stopping, self._evaluate(wait=ends)
            if ends or (progress.stopping and can_end and not postponed):
                return evaluation
        return None

    def _hurry(self, step: int) -> None:
        """Let the schedule pass rounds on its way to this step, for as long as nothing else is due."""
        began = time.perf_counter()
        pause = began + min(STRIDE_SECONDS, self.checkpoints.seconds_left)
        if pause > began and not self.stop.signal:
            self.schedule.lr_factor = self.progress.lr_factor
            self.schedule.hurry(step, lambda: time.perf_counter() > pause)
            self.progress.step = self.schedule.step
        self._train_seconds += time.perf_counter() - began

    def _train_until(self, step: int, *, surveys: bool) -> None:
        schedule, progress, began = self.schedule, self.progress, time.perf_counter()
        schedule.lr_factor = progress.lr_factor
        survey = survey_for(self.setup, schedule) if surveys else None
        if not survey and self.setup.spec.mixing and self._is_watched:
            survey = Survey([], weights=True)  # under gossip, the model that monitors see is their mean
        if surveys:
            self._scoring.begin()
        schedule.advance(step, survey)
        seconds = time.perf_counter() - began
        if surveys:
            measuring = [own.seconds for own in schedule.metrics.values()]
            share = min(sum(measuring) / max(min(self.cluster.hosts, len(measuring)), 1), seconds)
            self._evaluation_seconds, seconds = self._evaluation_seconds + share, seconds - share
        self._train_seconds += seconds
        if updates := (step - progress.step) // self.timetable.steps_per_update:
            self._stride = max(int(STRIDE_SECONDS * updates / max(seconds, 1e-6)), 1)
        progress.step, progress.round = step, schedule.server.rounds

    def _evaluate(self, *, wait: bool) -> Evaluation:
        self._record_evaluation()
        self.schedule.inspect_global()
        self._scoring.put(evaluation := Evaluation(self.setup, self.schedule))
        if self._scores_beside_training and not wait:
            self._scoring.begin()
        elif wait or not self._scores_beside_survey:
            self._record_evaluation()
        return evaluation

    def _record_evaluation(self) -> None:
        """Finish the evaluation that is under way, if there is one."""
        began = time.perf_counter()
        if evaluation := self._scoring.take():
            self._evaluation_seconds += time.perf_counter() - began
            self._note(evaluation)

    def _note(self, evaluation: Evaluation) -> None:
        self.progress.rows.append(evaluation.row)
        self.progress.scored_weights = evaluation.weights
        if self.config.client_losses:
            own, clients = evaluation.own, range(self.plan.clients)
            self._client_losses.append(
                [own[client].loss if client in own else math.nan for client in clients]
            )
        self.folder.append_metrics(evaluation.row)
        for monitor in self.monitors:
            monitor.on_evaluation(self.progress)

    def _save(self) -> None:
        """Write a checkpoint. The header's keys are part of its format."""
        self._record_evaluation()
        self.schedule.inspect()
        progress = self.progress
        header = {
            "step": progress.step,
            "rows": progress.rows,
            "lr_factor": progress.lr_factor,
            "stopping": progress.stopping,
            "due": self._due,
            "client_losses": self._client_losses,
            "seconds": {"train_seconds": self._train_seconds, "evaluation_seconds": self._evaluation_seconds},
            "faults": [
                [own.client, own.step, own.tensor, own.problem]
                for own in self.schedule.fault_log.faults.values()
            ],
        }
        state = self.schedule.state() | nest("monitors", progress.state)
        self.checkpoints.write(
            progress.step, Checkpoint(header, state, self.cluster.save(self.checkpoints.known))
        )

    def _restore(self, checkpoint: Checkpoint) -> None:
        header, state = checkpoint.header, checkpoint.state
        self._create(state["server/weights"])
        schedule, progress = self.schedule, self.progress
        self.cluster.restore(checkpoint.entries)
        schedule.restore(state, header["step"])
        schedule.fault_log.faults = {
            fault.client: fault for fault in (Fault(*own) for own in header["faults"])
        }
        if header["format"] == 1:
            schedule.recount()
        progress.step, progress.round, progress.rows = header["step"], schedule.server.rounds, header["rows"]
        progress.lr_factor, progress.stopping = header["lr_factor"], header["stopping"]
        progress.state, self._client_losses = unnest("monitors", state), header["client_losses"]
        self._due = Due(*header["due"]) if header.get("due") else None
        self._train_seconds = header["seconds"]["train_seconds"]
        self._evaluation_seconds = header["seconds"]["evaluation_seconds"]
        public_log.info(f"Resuming trial {self.setup.trial} from step {progress.step:,}.")

    def _save_panic(self, fault: Fault) -> None:
        path = self.progress.folder / f"panic_client_{fault.client + 1}.h5"
        header = {
            "client": fault.client + 1,
            "step": fault.step,
            "tensor": fault.tensor,
            "problem": fault.problem,
        }
        write_arrays(path, "panic", header, [self.cluster.state_of(fault.client)])
        log.warning(f"That client's state is saved in {path}.")
