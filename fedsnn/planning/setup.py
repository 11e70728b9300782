"""One trial as rank 0 sets it up: its description, and each client's shard."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from fedsnn.data import Spikes
from fedsnn.errors import UsageError
from fedsnn.federation.privacy.randomness import Secret
from fedsnn.federation.probing import probed
from fedsnn.planning.description import Description
from fedsnn.planning.plan import Plan
from fedsnn.planning.shards import share_out


class Setup:
    """A trial's `description`, the `spec` that follows from it, and who holds which examples."""

    def __init__(self, plan: Plan, trial: int, secret: Secret | None = None) -> None:
        config, timetable, self.plan, self.trial = plan.config, plan.timetable, plan, trial
        self.description = Description(
            config, plan.task, timetable.steps, timetable.tau, trial, secret, plan.store.dt_ms
        )
        self.spec = spec = self.description.spec
        self.seeds, self.engine, self.layout = spec.seeds, spec.whole.engine, spec.whole.engine.layout
        self.task = replace(plan.task, seeds=spec.seeds)
        is_remote = config.federation.is_remote  # then the server has no shards, and learns sizes as it may
        self.shards, held_out = ([], []) if is_remote else share_out(plan, trial)
        self.sizes = np.array([len(shard) for shard in self.shards] or [1] * plan.clients)
        self.held_out = [plan.scorable("train", examples) for examples in held_out]  # for `local_test`
        self.notices = config.notices() + self.description.notices + [*filter(None, [self.engine.notice])]
        if is_remote and config.strategy.keeps_tensors:
            self.notices.append("Part of the model stays at each site, so only the sites have whole models.")
        if plan.guarantee and (config.group or 1) > 1:
            self.notices.append(
                f"With group={config.group}, a client's rounding depends on who trains beside it. ε does not "
                "cover that, and the run may fail to resume. Leave out group for a run that you publish."
            )
        round_steps = timetable.tau * timetable.steps_per_update
        if config.stateless and round_steps < plan.store.steps and not config.stream:
            self.notices.append(
                "A round is shorter than one example, and a stateless client begins each round afresh. "
                "So it never sees the end of an example: raise tau."
            )

    @cached_property
    def attack_goal(self) -> Spikes | None:
        """The scored examples as an attacker would show and label them, if the attack has a goal."""
        if not self.spec.attack.has_goal:
            return None
        return self.spec.attack.goal(self.plan.evaluation_sets[self.plan.config.split], self.task.shape)

    def check_new_run(self) -> None:
        """Refuse settings that too few clients make empty, and an attack or a probe that cannot work."""
        config, clients, spec = self.plan.config, self.plan.clients, self.spec
        if spec.attackers:
            spec.poisoned(min(spec.attackers), self._example())
        if self.attack_goal is not None and not len(self.attack_goal):
            raise UsageError("The attack's success cannot be measured: its goal has no examples.")
        if spec.participation.probes:
            generator = self.seeds.generator("trial probe")
            probed(self.engine, self.engine.initial_parameters(generator), self._example(), generator)
        if len(config.client_kinds) > clients:
            raise UsageError(
                f"client_kinds has {len(config.client_kinds)} kinds for clients={clients}. Give fewer."
            )
        cohort = config.federation.updates_per_step(config.participation.cohort_size(clients))
        for strategy in (config.strategy, config.server_step):
            strategy.check_clients(clients, cohort)

    def _example(self) -> Spikes:
        return self.plan.store.read("train", self.shards[0][:1])
