"""A search: a sweep whose jobs Optuna proposes, from the validation scores of those before."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import optuna
import yaml
from omegaconf import OmegaConf
from optuna.trial import TrialState

from fedsnn.cli.composing.overrides import key_of
from fedsnn.cli.sweeping.grid import CommandLine, given_settings, swept_keys
from fedsnn.cli.sweeping.planning import Planner
from fedsnn.cli.sweeping.search_space import SearchSpace
from fedsnn.errors import UsageError
from fedsnn.files import write_text
from fedsnn.monitoring.logs import held_back
from fedsnn.results.metrics import MainMetric, main_metric
from fedsnn.results.sweep_folder import Job
from fedsnn.sweeps.driver import SweepDriver, require_few_enough
from fedsnn.sweeps.jobs import Runner

SAMPLERS = {"TPESampler": optuna.samplers.TPESampler, "RandomSampler": optuna.samplers.RandomSampler}


class Search:
    """The proposals of a search. They follow from its seed and its earlier jobs, so it can be resumed."""

    def __init__(self, line: CommandLine) -> None:
        self._line, listed = line, line.with_presets()
        self._settings: Any = OmegaConf.to_container(line.common.hydra.sweeper, resolve=True)
        self.keys = swept_keys(listed)
        self._check({key_of(item): item.partition("=")[2] for item in listed})
        self._space = SearchSpace(line, [item for item in listed if key_of(item) in self.keys])
        self._fixed = [item for item in listed if key_of(item) not in (*self.keys, "split")]
        self._fixed.append("split=validation")
        # If none of these is valid, the mistake is in the command.
        examples = [[*example, *self._fixed] for example in self._space.examples()]
        self._optional = line.optional_keys(examples)
        self.examples = [line.applicable(example, self._optional) for example in examples]
        self._sampler(0)

    def _check(self, given: dict[str, str]) -> None:
        if given.get("split", "validation") != "validation":
            raise UsageError(
                f"split={given['split']} would let the search see the test set. Leave it out, then train "
                "the best settings without hydra/sweeper=optuna."
            )
        if "metric" in self.keys:
            raise UsageError("A search compares its jobs by one metric. Give only one.")
        if not self.keys:
            raise UsageError(
                "There is nothing to search. Add a range, such as 'rule.lr=interval(1e-4,1e-2)'."
            )
        for key in ("n_trials", "n_jobs"):
            if type(count := self._settings[key]) is not int or count < 1:
                raise UsageError(f"hydra.sweeper.{key}={count} is not valid: set it to 1 or more.")
        require_few_enough(self._settings["n_trials"])

    @property
    def has_storage(self) -> bool:
        """Whether Optuna keeps the trials in a database of the user's."""
        return self._settings["storage"] is not None

    def open_study(self, example: Job, runner: Runner, earlier: Sequence[Job] = ()) -> optuna.Study:
        """A new study of the metric of a valid job, or the one of that name in the user's storage."""
        begun = (own.metric for own in map(runner.folder.outcome, earlier) if own.data)
        metric = next(begun, None) or _metric_of(example, runner)
        if self._settings["direction"] not in (None, metric.goal):
            raise UsageError(f"A search must {metric.goal} {metric.name}. Leave out hydra.sweeper.direction.")
        optuna.logging.set_verbosity(logging.WARNING)
        keys = {name: self._settings[name] for name in ("storage", "study_name")}
        try:
            return optuna.create_study(**keys, direction=metric.goal, load_if_exists=True)
        except Exception as error:  # each database's driver has its own
            cause = str(error).strip().partition("\n")[0]
            raise UsageError(f"Cannot open hydra.sweeper.storage: {cause}") from error

    def run(self, study: optuna.Study, driver: SweepDriver, planner: Planner) -> None:
        """Finish the jobs that the sweep has, then propose and carry out the rest, a few at a time."""
        folder, jobs = driver.folder, driver.sweep.jobs
        driver.carry_out(jobs)
        study.add_trials([self._past_trial(job, folder.outcome(job).score) for job in jobs])
        while (count := min(self._settings["n_trials"] - len(jobs), self._settings["n_jobs"])) > 0:
            study.sampler = self._sampler(len(study.get_trials(deepcopy=False)))
            trials = [study.ask(self._space.distributions) for _ in range(count)]
            batch = [self._job(planner, number, trial) for number, trial in enumerate(trials, len(jobs))]
            folder.require_room(jobs, batch)
            jobs += batch
            folder.write(driver.sweep)
            driver.carry_out(batch)
            for trial, job in zip(trials, batch, strict=True):
                score = folder.outcome(job).score
                study.tell(trial, score, _state(score))
        if best := folder.best(driver.sweep):
            values = {key: value for key, value in given_settings(best.overrides).items() if key in self.keys}
            result = {"name": "optuna", "best_params": values, "best_value": folder.outcome(best).score}
            write_text(folder.contents / "optimization_results.yaml", yaml.safe_dump(result, sort_keys=False))

    def _sampler(self, trials_so_far: int) -> optuna.samplers.BaseSampler:
        keys = dict(self._settings["sampler"])
        try:
            keys["seed"] = int(
                np.random.SeedSequence([keys["seed"] or 0, trials_so_far]).generate_state(1)[0]
            )
            return SAMPLERS[keys.pop("name")](**keys)
        except (KeyError, TypeError, ValueError) as error:
            raise UsageError(f"hydra.sweeper.sampler is not valid: {error}.") from error

    def _job(self, planner: Planner, number: int, trial: optuna.Trial) -> Job:
        proposal = self._space.overrides(trial.params)
        overrides = self._line.applicable([*proposal, *self._fixed], self._optional)
        return replace(planner.job(number, overrides), proposal=proposal)

    def _past_trial(self, job: Job, score: float | None) -> optuna.trial.FrozenTrial:
        values = self._space.values(job.proposal or job.overrides)
        distributions = {key: self._space.distributions[key] for key in values}
        try:
            return optuna.trial.create_trial(
                state=_state(score), value=score, params=values, distributions=distributions
            )
        except ValueError as error:
            raise UsageError(f"Job {job.number} no longer lies in the search's ranges: {error}") from error


def _metric_of(job: Job, runner: Runner) -> MainMetric:
    """A job's main metric. This prepares its data, since the default depends on the kind of target."""
    config = runner.config(job)
    with held_back() if job.guarantee else nullcontext():
        store = config.data.prepare()
    return main_metric(config.metric, config.metrics, store.task, store.classes)


def _state(score: float | None) -> TrialState:
    return TrialState.FAIL if score is None else TrialState.COMPLETE
