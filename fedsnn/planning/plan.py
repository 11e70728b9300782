"""What follows from a config and its data. Every rank works this out for itself, and gets the same."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedsnn.data import Spikes, Store
from fedsnn.data.poisson import poisson_of
from fedsnn.data.splits import (
    TrainedOwners,
    default_validation,
    scored_sample,
    trained_owners,
    training_and_validation,
)
from fedsnn.errors import UsageError
from fedsnn.federation.timetable import Timetable, updates_in_epochs
from fedsnn.learning.minibatch_rule import placed_stack
from fedsnn.learning.rule import Task
from fedsnn.planning.config import DEFAULT_CLIENTS, Config
from fedsnn.planning.description import timetable_of
from fedsnn.planning.private_data import DEFAULT_EXAMPLES, input_scale, weights_sample
from fedsnn.results.guarantee import Guarantee
from fedsnn.results.metrics import BUILT_IN, main_metric
from fedsnn.seeds import Seeds
from fedsnn.settings import to_plain
from fedsnn.snn.fusing import has_compiler, loop_work, repays_fusing
from fedsnn.snn.stack import Layered

EVALUATIONS = 10
MOST_CLIENT_LOSSES = 8  # clients, unless asked for


class Plan:
    """A run's data and timetable. `config` is the given one with nothing left to work out."""

    def __init__(
        self, config: Config, device: str | None = None, engine: Any = None, *, store: Store | None = None
    ) -> None:
        """`engine` is the one that a resumed run began on, and `store` its data, if that is open already."""
        self.store = store = config.data.prepare() if store is None else store
        config = replace(config, local_epochs=config.epochs_per_round)
        self._seeds = Seeds((config.seed,))
        self.metric = main_metric(config.metric, config.metrics, store.task, store.classes)
        validation = config.validation
        if validation is None:
            validation = default_validation(store) if config.needs_validation else 0.0
        if config.federation.is_remote and validation not in (0, "source"):
            raise UsageError("A server of sites needs a validation split in its own data, or none at all.")
        self.training, self.validation, self.validation_split = training_and_validation(
            store, validation, self._seeds.generator("validation"), config.data.dealing
        )
        self.left_out: dict[str, NDArray[np.int64]] = {}
        self.clients: int = (
            config.clients or config.partition.natural_clients(store, self.training) or DEFAULT_CLIENTS
        )
        self._shard_count = 1 if config.federation.shares_examples else self.clients
        self.model = config.model or config.rule.default_model()
        self.task = self._task(config, device or config.device, engine or config.engine)
        lr = config.rule.default_lr(self.model, self.task) if config.rule.lr is None else config.rule.lr
        examples = None if config.rounds else config.examples or self._default_examples(config)
        self.timetable = self._timetable(config, examples, lr)
        self.task = replace(self.task, fuse=self._fuses(config))
        self.test_interval = self._test_interval(config)
        few_clients = self.clients <= MOST_CLIENT_LOSSES and not config.federation.shares_examples
        self.config = replace(
            config,
            clients=self.clients,
            tau=config.updates_per_round,
            examples=examples,
            validation=validation,
            test_interval=self.test_interval if config.test_rounds is None else None,
            client_losses=few_clients if config.client_losses is None else config.client_losses,
            model=self.model,
            rule=replace(config.rule, lr=lr),
        )

    @property
    def metric_names(self) -> list[str]:
        """The metrics that a trial reports, with null for those that do not apply."""
        own = [metric.name for metric in self.config.metrics]
        return list(dict.fromkeys([*BUILT_IN, *own, self.metric.name]))

    def _default_examples(self, config: Config) -> int:
        if config.hides_shards:
            return DEFAULT_EXAMPLES
        return config.data.default_examples(self.store, self._shard_count)

    def _task(self, config: Config, device: str, engine: Any) -> Task:
        store, poisson = self.store, poisson_of(self.store.encoding)
        if poisson and not config.rule.takes_poisson:
            raise UsageError(
                f"{type(config.rule).__name__} cannot draw the spikes of data.coding=poisson. "
                "Use rule=eprop, ottt or bptt, or data.coding=rate."
            )
        if (store.has_values or store.still) and not config.rule.takes_values:
            raise UsageError(
                f"{type(config.rule).__name__} takes only spikes, and these inputs carry values. "
                "Use rule=eprop, ottt or bptt, or have the data coded as spikes."
            )
        if config.stream and store.still:
            raise UsageError("stream=true needs recordings that change in time, and these are pictures.")
        if store.target_coding:
            _require_targets_fit(config, store)
        if config.augment.active:
            config.augment.check_fits(store.shape, store.steps, store.still, store.kind)
        density, mean_square = input_scale(config.privacy, store, self.validation_split, self.validation)
        return Task(
            inputs=store.inputs,
            classes=len(store.classes),
            steps=store.steps,
            density=density,
            shape=store.shape,
            seeds=self._seeds,
            deltas=config.deltas,
            stream=config.stream,
            engine=engine,
            device=device,
            values=store.has_values,
            still=store.still,
            mean_square=mean_square,
            sample=weights_sample(config.privacy, store, self.training) if config.rule.takes_values else None,
            task=store.task,
            per_step=store.per_step,
            whole_epochs=config.local_epochs is not None,
            objective=config.objective,
            augment=config.augment,
        ).with_poisson(poisson)

    def _timetable(self, config: Config, examples: int | None, lr: float) -> Timetable:
        rule, task, tau = config.rule, self.task, config.updates_per_round
        steps_per_update, example_steps = rule.steps_per_update(task), rule.example_steps(task)
        if config.local_epochs is not None:
            # The run's clock shows in its files, so where sizes are hidden a shard counts as one example.
            mean_shard = 1 if config.hides_shards else -(-len(self.training) // self._shard_count)
            tau = updates_in_epochs(config.local_epochs, mean_shard, example_steps, steps_per_update)
        if examples is None or config.local_epochs is not None:
            assert isinstance(tau, int)
            rounds = config.rounds or -(-(examples or 0) * example_steps // (tau * steps_per_update))
            steps = rounds * tau * steps_per_update
        else:
            steps = int(examples * example_steps)
            if not (updates := steps // steps_per_update):
                raise UsageError(
                    f"examples={examples} is less than one local update of {steps_per_update} steps."
                )
            tau = min(tau, updates) if isinstance(tau, int) else updates
        return timetable_of(config, task, steps, tau, lr)

    def _fuses(self, config: Config) -> bool:
        """Whether to fuse. That may change the rounding, so it must not depend on the workers or groups."""
        if config.fuse is True and not has_compiler():
            raise UsageError(
                "fuse=true needs a C++ compiler. Install g++, or name yours in the variable CXX."
            )
        if config.fuse != "auto":
            return config.fuse
        task, layers, neurons = self.task, 1, self.task.inputs  # a guess, for a module
        if isinstance(self.model, Layered):
            sizes = placed_stack(self.model, task).neurons
            layers, neurons = len(sizes), sum(sizes.values())
        batch = getattr(config.rule, "batch", 1)
        in_turn = config.participation.cohort_size(self.clients) if task.device == "cpu" else 1
        steps = in_turn * self.timetable.steps / (1 if task.stream else batch)  # a stream counts one lane
        return repays_fusing(loop_work(steps, layers, batch * neurons, task.device))

    def _test_interval(self, config: Config) -> int:
        """The steps between evaluations. By default a tenth of the run, in whole rounds where those fit."""
        timetable = self.timetable
        if config.test_rounds is not None:
            return config.test_rounds * timetable.tau * timetable.steps_per_update
        if config.test_interval is not None:
            return config.test_interval
        updates = -(-timetable.updates // EVALUATIONS)
        if config.rounds or (config.federates and timetable.tau <= updates):
            updates += -updates % timetable.tau
        return updates * timetable.steps_per_update

    @property
    def example_bytes(self) -> float:
        """Roughly the memory that one example takes."""
        store = self.store
        rows, entry_bytes = 1 if store.still else store.steps, 8 if store.has_values else 4
        return rows * (entry_bytes * store.density * store.inputs + 8)

    @property
    def identity(self) -> dict[str, Any]:
        """What ranks and checkpoints must agree on about the data."""
        identity: dict[str, Any] = {"the data's fingerprint": self.store.fingerprint}
        if self.config.validation == "source":
            identity["the validation data's fingerprint"] = self.store.validation_fingerprint
        return identity

    @cached_property
    def guarantee(self) -> Guarantee | None:
        """What the run's ε means, if it is private."""
        return Guarantee.of(to_plain(self.config))

    @cached_property
    def people_scored(self) -> TrainedOwners | None:
        """How many people the reported accuracy is of, and how many of them the run trains on."""
        if not self.config.federation.is_remote:
            return trained_owners(self.store, self.training, *self.scored)
        split, examples = self.scored
        if (owners := self.store.owners(split)) is None or not len(examples):
            return None
        # The server knows its clients only by their names, so a match is all that it can be sure of.
        people = set(owners[examples].tolist())
        trained = len(people.intersection(self.client_names))
        return TrainedOwners(trained, len(people)) if trained else None

    @property
    def client_names(self) -> list[str]:
        """The people who are clients."""
        if self.config.federation.is_remote:
            return list(getattr(self.config.federation, "names", ()))
        owners = self.store.owners("train")
        return [] if owners is None else np.unique(owners[self.training]).tolist()

    @cached_property
    def scores_clients(self) -> bool:
        """Whether the scored examples may belong to people whom ε protects."""
        if not self.guarantee or self.guarantee.protects != "person":
            return False
        for split, examples in (self.scored, (self.validation_split, self.validation)):
            owners = self.store.owners(split)
            if owners is None and len(examples) and not self.config.federation.is_remote:
                return True
            if owners is not None and np.isin(owners[examples], self.client_names).any():
                return True
        return False

    def leave_out(self, examples: Mapping[str, ArrayLike]) -> None:
        """Never score these examples, by the store's split. This must come before any scoring."""
        self.left_out = {split: np.array(indices, np.int64) for split, indices in examples.items()}
        self.validation = self.scorable(self.validation_split, self.validation)

    def scorable(self, split: str, indices: NDArray[np.int64]) -> NDArray[np.int64]:
        """These examples of a split, without those that `leave_out` has named."""
        return indices[~np.isin(indices, self.left_out.get(split, indices[:0]))]

    @cached_property
    def scored(self) -> tuple[str, NDArray[np.int64]]:
        """Where in the store the examples are whose accuracy the run reports."""
        split, indices = self.validation_split, self.validation
        if self.config.split == "test":
            split, indices = "test", self.scorable("test", np.arange(len(self.store.labels("test"))))
        generator = self._seeds.generator("test")
        return split, scored_sample(self.store, split, indices, self.config.test_examples, generator)

    @cached_property
    def evaluation_sets(self) -> dict[str, Spikes]:
        """The examples to score, by split: the reported one, and the validation split if that is another."""
        has_whole_model = not (self.config.federation.is_remote and self.config.strategy.keeps_tensors)
        if not (len(self.scored[1]) and has_whole_model):
            return {}
        sets: dict[str, Spikes] = {self.config.split: self.store.read(*self.scored)}
        if len(self.validation) and "validation" not in sets:
            sets["validation"] = self.store.read(self.validation_split, self.validation)
        return sets


def _require_targets_fit(config: Config, store: Store) -> None:
    """Refuse what would mean nothing for targets other than one class an example."""
    rule, augment = type(config.rule).__name__, config.augment
    if store.task != "classes" and not config.rule.takes_objective:
        raise UsageError(
            f"{rule} learns only classes, and these targets are {store.task}. Use rule=eprop, ottt or bptt."
        )
    if store.per_step and not config.rule.takes_step_targets:
        raise UsageError(
            f"{rule} cannot learn a target at each step. For a signal, "
            "data.per_step=false takes that of a window's end."
        )
    if store.per_step and augment.shift_time:
        raise UsageError("augment.shift_time would move the inputs away from the targets of their steps.")
