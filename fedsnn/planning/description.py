"""All that a client must be told in order to take part in a trial, in a form that can be sent."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from fractions import Fraction
from functools import cached_property, partial
from typing import Any, Self

from fedsnn.errors import UsageError
from fedsnn.federation.needs import Need
from fedsnn.federation.privacy.protection import protected
from fedsnn.federation.privacy.randomness import Secret
from fedsnn.federation.schedules.split import Split, Vertical
from fedsnn.federation.selection import Selector
from fedsnn.federation.spec import ClientNetwork, Cut, FederationSpec
from fedsnn.federation.stages.select import BasisUplink, TopKUplink, Uplink
from fedsnn.federation.timetable import Timetable
from fedsnn.learning.layout import Layout
from fedsnn.learning.objectives import Objective
from fedsnn.learning.protocol import Engine
from fedsnn.learning.rule import Task
from fedsnn.planning.claims import claims_of
from fedsnn.planning.config import Config
from fedsnn.seeds import Seeds
from fedsnn.settings import from_plain, to_plain

# The fields of a `Task` that are not sent. The receiver fills them in, or has no use for them.
LOCAL_FIELDS = ("seeds", "objective", "augment", "device", "sample")


@dataclass(frozen=True)
class Description:
    """A trial without its data. `Client(description.spec, index, shard)` builds one of its clients."""

    config: Config  # with nothing left to work out, as a `Plan` has it
    task: Task
    steps: int  # of the whole trial
    tau: int  # local updates in a round
    trial: int
    secret: Secret | None = None  # of a private trial
    dt_ms: float | None = None  # the length of the data's step
    notices: list[str] = field(default_factory=list, init=False)  # for the user, once `spec` is made

    def to_plain(self) -> dict[str, Any]:
        """The description as JSON can hold it, without the monitors."""
        names = [own.name for own in fields(self.task) if own.name not in LOCAL_FIELDS]
        return {
            "config": self.config.for_hosts(),
            "task": {name: to_plain(getattr(self.task, name)) for name in names},
            "steps": self.steps,
            "tau": self.tau,
            "trial": self.trial,
            "dt_ms": self.dt_ms,
            "secret": self.secret.key.hex() if self.secret else None,
        }

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any], device: str = "cpu") -> Self:
        """The inverse of `to_plain`. It imports what the config names, so check that first."""
        config = from_plain(plain["config"], Config)
        known: Any = {key: tuple(own) if isinstance(own, list) else own for key, own in plain["task"].items()}
        seeds = Seeds((config.seed,))
        task = Task(**known, seeds=seeds, objective=config.objective, augment=config.augment, device=device)
        secret = Secret(bytes.fromhex(plain["secret"])) if plain["secret"] else None
        return cls(config, task, plain["steps"], plain["tau"], plain["trial"], secret, plain["dt_ms"])

    @cached_property
    def spec(self) -> FederationSpec:
        """The trial's engines and components, or a `UsageError` if they do not fit together."""
        config, seeds = self.config, Seeds((self.config.seed, self.trial))
        assert config.clients and config.model and config.rule.lr is not None
        objective = config.strategy.objective() or config.objective
        if config.objective.class_weights:
            objective = replace(objective, class_weights=config.objective.class_weights)
        scores_groups = config.rate is not None and config.tau != "inf" and config.uplink.needs_group_scores
        task = replace(self.task, seeds=seeds, group_scores=scores_groups, objective=objective)
        engine, cut = self._engine(task)
        config.participation.check_engine(engine)
        shared = self._shared_layout(engine)
        if not shared.synapses and config.downlink.rate:
            raise UsageError("downlink.rate limits the weights sent, and this strategy sends none.")
        uplink = self._uplink(shared)
        budget = config.rate and self._budget("rate", config.rate, uplink.least_budget(shared), shared)
        if budget is None and scores_groups:
            engine = config.rule.build(config.model, replace(task, group_scores=False))
        least = Fraction(1, shared.synapses or 1)
        downlink = self._budget("downlink.rate", config.downlink.rate, least, shared)
        widths = sorted({1.0, *map(config.strategy.width, range(config.clients))}, reverse=True)
        networks: dict[float | str, ClientNetwork] = {
            own: _network(engine, own, shared, budget) for own in widths
        }
        for number, kind in enumerate(config.client_kinds):
            networks[f"kind {number}"] = kind.network(
                networks[1.0], config.rule, config.model, task, self.dt_ms
            )
        is_papers = uplink.sends_weights and budget is not None
        may_weight = config.federation.weights_by_size and not (self.hides_sizes or is_papers)
        spec = FederationSpec(
            clients=config.clients,
            networks=networks,
            kinds=len(config.client_kinds),
            timetable=timetable_of(config, task, self.steps, self.tau, config.rule.lr),
            seeds=seeds,
            trial=self.trial,
            classes=task.classes,
            input_shape=task.shape,
            uplink=uplink,
            stages=config.stages,
            downlink_entries=None if downlink is None else int(downlink * shared.synapses),
            downlink_bits=config.downlink.bits,
            downlink_step=config.downlink.step,
            strategy=config.strategy.settled(may_weight=may_weight),
            server_step=config.server_step,
            channel=config.channel,
            participation=config.participation,
            clock=config.federation.clock(config.clock),
            guard=config.guard,
            stateless=config.stateless,
            cut=cut,
            is_remote=config.federation.is_remote,
            has_objective=objective != Objective(),
            mixing=config.federation.mixing(
                config.clients, float(budget / shared.groups if budget else 1), seeds
            ),
        )
        return protected(spec, config.privacy, config.secure_sum, self.secret)

    @property
    def hides_sizes(self) -> bool:
        """Whether some part of the run keeps the server from using the sizes of the shards."""
        return any(Need.SIZES in claims.rules_out for claims in claims_of(self.config).values())

    @property
    def identity(self) -> dict[str, str]:
        """What ranks and checkpoints must agree on before a client's state can pass between them."""
        engine = self.spec.whole.engine
        return layout_identity(engine.layout) | {"the engine": engine.name}

    def _engine(self, task: Task) -> tuple[Engine, Cut | None]:
        """The trial's engine, and its cut if it has one."""
        config, federation = self.config, self.config.federation
        assert config.model and config.clients
        if not isinstance(federation, Split):
            return config.rule.build(config.model, task), None
        from fedsnn.learning.split.engine import SplitEngine
        from fedsnn.learning.split.vertical import VerticalEngine

        if isinstance(federation, Vertical):
            parts = federation.parts_of(task.shape or (task.inputs,), config.clients)
            engine: SplitEngine = VerticalEngine(config.rule, config.model, task, federation.cut, parts)
        else:
            engine = SplitEngine(config.rule, config.model, task, federation.cut)
        return engine, engine

    def _shared_layout(self, engine: Engine) -> Layout:
        """The layout as the rounds see it, without the tensors that stay on the clients."""
        layout, personal = engine.layout, self.config.strategy.personal_tensors(engine)
        if not personal:
            return layout
        if unknown := [name for name in personal if name not in layout.shapes]:
            raise UsageError(f"The model has no tensor {unknown[0]}. It has: {', '.join(layout.shapes)}.")
        roles = layout.views(layout.roles.copy())
        for name in personal:
            roles[name][...] = Layout.ABSENT
        if self.config.strategy.shares_weights and not any((own >= 0).any() for own in roles.values()):
            raise UsageError("With these personal tensors, no synapse is left to share. Use strategy=none.")
        return Layout(roles)

    def _uplink(self, layout: Layout) -> Uplink:
        uplink, rate = self.config.uplink, self.config.rate
        if type(uplink) is BasisUplink and layout.groups == 1 and rate is not None:
            uplink = TopKUplink(**vars(uplink))
            self.notices.append(
                "The model has one basis, so the rate selects single weights, as uplink=topk."
            )
        if rate is None and type(uplink) is not BasisUplink:
            self.notices.append("Without a rate there is nothing for the uplink to choose: rounds are dense.")
        return uplink

    def _budget(self, key: str, rate: Fraction | None, least: Fraction, layout: Layout) -> Fraction | None:
        """The values for each synapse that a rate allows in a round, or None if that is all of them."""
        if rate is None:
            return None
        tau = self.config.updates_per_round or self.tau
        setting = f"{key}={float(rate):g} tau={tau}"
        if self.config.local_epochs is not None:
            setting = f"{key}={float(rate):g} over the {tau} local updates of a mean shard"
        if tau == "inf" or tau * rate >= layout.groups:
            self.notices.append(f"The budget of {setting} covers all the weights, so those rounds are dense.")
            return None
        if tau * rate < least:
            unit, cure = ("basis", ", or use uplink=topk") if least == 1 else ("weight", "")
            raise UsageError(
                f"{setting} is a budget of {float(tau * rate):g} values per synapse, less than one {unit}. "
                f"Raise {key} to {least / tau} or tau to {-(-least // rate)}{cure}."
            )
        return tau * rate


def _network(whole: Engine, width: float, shared: Layout, budget: Fraction | None) -> ClientNetwork:
    engine, layout, positions = whole, shared, None
    if width != 1:
        engine, positions = whole.narrowed(width)
        layout = engine.layout
        if (shared.roles != whole.layout.roles).any():
            raise UsageError("A model with personal tensors cannot also be narrowed.")
    entries = None if budget is None else max(int(budget * layout.synapses), 1)
    return ClientNetwork(engine, Selector(layout), entries, positions)


def timetable_of(config: Config, task: Task, steps: int, tau: int, lr: float) -> Timetable:
    """The timetable of a trial of so many steps, under the config's rule."""
    return Timetable(
        steps=steps,
        steps_per_update=config.rule.steps_per_update(task),
        example_steps=config.rule.example_steps(task),
        tau=tau,
        local_epochs=config.local_epochs,
        lr=lr,
        schedule_factors=partial(config.rule.schedule_factors, per_round=tau),
        examples_in=lambda updates, shard: config.rule.examples_seen(updates, shard, task),
    )


def layout_identity(layout: Layout) -> dict[str, str]:
    """What must be equal before weights can pass from one network to another."""
    return {
        "the shape": str(layout.shapes),
        "the topology": hashlib.sha256(layout.roles.data).hexdigest()[:16],
    }
