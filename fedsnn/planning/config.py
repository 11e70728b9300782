"""All the settings of a run."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal

from fedsnn.data import DataSource, Digits, LabelPartition, NaturalPartition, Partition
from fedsnn.data.augmentation import Augmentation
from fedsnn.errors import UsageError
from fedsnn.federation.accounts.clock import Clock
from fedsnn.federation.accounts.costs import Energy
from fedsnn.federation.channels import Channel
from fedsnn.federation.guard import Guard
from fedsnn.federation.needs import require_compatible
from fedsnn.federation.participation import Participation
from fedsnn.federation.privacy.settings import CentralPrivacy, Privacy
from fedsnn.federation.schedules.schedule import Federation
from fedsnn.federation.schedules.sync import Sync
from fedsnn.federation.stages.select import BasisUplink, Downlink, Uplink
from fedsnn.federation.stages.stage import Stage
from fedsnn.federation.strategies.fedavg import FedAvg
from fedsnn.federation.strategies.strategy import RobustStrategy, Separate, Strategy
from fedsnn.learning.bptt import BPTT
from fedsnn.learning.flsnn import FLSNN
from fedsnn.learning.objectives import Objective
from fedsnn.learning.rule import Rule
from fedsnn.monitoring.monitors import Monitoring
from fedsnn.planning.claims import claims_of
from fedsnn.planning.client_kinds import ClientKind
from fedsnn.results.choices import DEFAULT_TAU
from fedsnn.results.metrics import Metric, require_own_names
from fedsnn.results.run_folder import METRICS
from fedsnn.settings import Count, Decay, NonNegative, PositiveCount, Range, Settings, flatten, to_plain
from fedsnn.snn.glm import GLM
from fedsnn.snn.model import Model

DEFAULT_CLIENTS = 2
DEFAULT_RULE = FLSNN()  # known by its identity, so that a rule which the user chose is never replaced
MOST_TRIALS = 10_000
# Keys that say where and how a run is carried out. They never change its result, but for a GPU's rounding.
PLACEMENT_KEYS = ("workers", "backend", "timeout", "group", "checkpoint_seconds", "data.source", "data.root")
# Each of these stands in place of others.
ALTERNATIVES = {"rounds": ("examples",), "local_epochs": ("tau", "budget"), "test_rounds": ("test_interval",)}
Amount = Annotated[Fraction, Range(above=0)]


@dataclass(frozen=True, kw_only=True)
class Config(Settings):
    """`conf/config.yaml` explains each field. None means that the value is worked out from the others."""

    rate: Amount | None = None
    tau: PositiveCount | Literal["inf"] | None = None
    budget: Amount | None = None
    local_epochs: Annotated[Fraction, Range(above=0, at_most=1e6)] | None = None
    deltas: PositiveCount = 5
    stream: bool = False
    num_ite: Annotated[int, Range(at_least=1, at_most=MOST_TRIALS)] = 1
    seed: Count = 0
    clients: PositiveCount | None = None  # 2, unless the partition knows the number
    examples: PositiveCount | None = None
    rounds: PositiveCount | None = None
    stateless: bool = False
    client_kinds: tuple[ClientKind, ...] = ()
    init_from: str | None = None
    name: str | None = None

    split: Literal["test", "validation"] = "test"
    metric: str | None = None
    metrics: tuple[Metric, ...] = ()
    validation: Decay | Literal["source"] | None = None
    local_test: Decay = 0.0
    test_interval: Count | None = None
    test_rounds: Count | None = None
    test_examples: PositiveCount | None = None
    client_losses: bool | None = None

    workers: Count | None = None
    engine: Literal["auto", "compiled", "torch"] = "auto"
    fuse: bool | Literal["auto"] = "auto"
    device: Literal["cpu", "cuda"] = "cpu"
    group: PositiveCount | None = None
    exact: bool = True
    backend: Literal["gloo", "nccl"] = "gloo"
    timeout: Annotated[float, Range(at_least=1, at_most=1e7)] = 300.0
    checkpoint_seconds: NonNegative | Literal["inf"] = 60.0

    data: DataSource = field(default_factory=Digits)
    partition: Partition = field(default_factory=LabelPartition)
    augment: Augmentation = field(default_factory=Augmentation)
    model: Model | None = None
    rule: Rule = DEFAULT_RULE  # BPTT, for a model that FL-SNN cannot train
    objective: Objective = field(default_factory=Objective)
    federation: Federation = field(default_factory=Sync)
    participation: Participation = field(default_factory=Participation)
    uplink: Uplink = field(default_factory=BasisUplink)
    stages: tuple[Stage, ...] = ()
    privacy: Privacy = field(default_factory=Privacy)
    secure_sum: bool = False
    channel: Channel = field(default_factory=Channel)
    strategy: Strategy = field(default_factory=FedAvg)
    server_step: Strategy = field(default_factory=Strategy)
    downlink: Downlink = field(default_factory=Downlink)
    clock: Clock = field(default_factory=Clock)
    guard: Guard = field(default_factory=Guard)
    monitor: Monitoring = field(default_factory=Monitoring)
    energy: Energy = field(default_factory=Energy)

    def __post_init__(self) -> None:
        if self.rule is DEFAULT_RULE and isinstance(self.model, Model) and not isinstance(self.model, GLM):
            object.__setattr__(self, "rule", BPTT())
        super().__post_init__()
        if self.privacy.hides_outline:
            object.__setattr__(self, "data", replace(self.data, declared=True))
        if self.client_count:
            self._check_clients(self.client_count)

    @property
    def client_count(self) -> int | None:
        """The number of clients, or None where only the data or the list of sites can tell it."""
        is_open = isinstance(self.partition, NaturalPartition) or self.federation.is_remote
        return self.clients or (None if is_open else DEFAULT_CLIENTS)

    @property
    def epochs_per_round(self) -> Fraction | None:
        """`local_epochs`, which is 1 if the run has `rounds` and nothing else says how long a round is."""
        if self.rounds and not (self.tau or self.rate or self.budget or self.local_epochs or self.stream):
            return Fraction(1)
        return self.local_epochs

    @property
    def updates_per_round(self) -> int | Literal["inf"] | None:
        """`tau`, whether it is given as that, through `budget`, or not at all. None under `local_epochs`."""
        if self.epochs_per_round:
            return None
        if self.budget is None:
            return self.tau or DEFAULT_TAU
        if self.rate is None:
            raise UsageError("budget needs a rate, since tau = budget / rate. Set rate, or use tau.")
        tau = self.budget / self.rate
        if tau.denominator != 1:
            raise UsageError(
                f"budget / rate is {tau}, and tau must be a whole number. Change budget or rate."
            )
        if self.tau not in (None, tau):
            raise UsageError(
                f"tau={self.tau} contradicts budget / rate = {tau}. Give only one of tau and budget."
            )
        return int(tau)

    @property
    def needs_validation(self) -> bool:
        return self.split == "validation" or self.monitor.needs_validation

    @property
    def hides_shards(self) -> bool:
        """Whether the run's length and clock must not follow from the sizes of the shards."""
        return self.privacy.hides_outline or self.federation.is_remote

    @property
    def has_global_model(self) -> bool:
        """Whether the rounds make one. Without, the clients' own models are scored and saved."""
        return self.federates and self.strategy.shares_weights

    @property
    def federates(self) -> bool:
        return not isinstance(self.strategy, Separate)

    def check(self) -> None:
        require_own_names(self.metrics, [*METRICS, *vars(self)])
        for key, others in ALTERNATIVES.items():
            for other in others:
                if getattr(self, key) is not None and getattr(self, other) is not None:
                    raise UsageError(f"{key} stands in place of {other}. Give only one of the two.")
        require_compatible(claims_of(self))
        for refused, reason in self._refusals():
            if refused:
                raise UsageError(reason)

    def _refusals(self) -> list[tuple[Any, str]]:
        rule, step = type(self.rule).__name__, self.server_step
        return [
            (
                self.updates_per_round == "inf" and (self.rounds or self.test_rounds),
                "tau=inf makes one round of the whole run, so give its length as examples.",
            ),
            (
                self.needs_validation and self.validation == 0,
                "split=validation and the monitors need a validation split: set validation above 0.",
            ),
            (
                step.acts_on_clients or step.weights_clients or isinstance(step, Separate),
                f"{type(step).__name__} is more than a step of the server. Give it as the strategy.",
            ),
            (
                isinstance(step, RobustStrategy) and isinstance(self.strategy, RobustStrategy),
                "The strategy and the server_step would each combine the updates. Leave one of the two out.",
            ),
            (
                self.strategy.has_objective and type(self.objective) is not Objective,
                f"{type(self.strategy).__name__} brings an objective of its own. Leave out objective.",
            ),
            (
                self.augment.active and not self.rule.takes_augmentation,
                f"{rule} does not augment its examples. Leave out the augment keys.",
            ),
            (
                self.deltas != Config.deltas and not (self.rule.uses_deltas or self.stream),
                f"deltas does not apply to {rule}, which learns from whole examples. Use rule.batch, or "
                "stream=true.",
            ),
            (
                self.stream and self.augment.active,
                "The augment keys change whole examples, so they cannot go with stream=true.",
            ),
            (
                self.stream and not self.rule.takes_stream,
                f"{rule} cannot learn under stream=true. Use rule=eprop, ottt, bptt or flsnn.",
            ),
            (
                self.rule.halve_every != Rule.halve_every and self.rule.schedule != "halving",
                "rule.halve_every has no effect without rule.schedule=halving.",
            ),
            (
                self.rule.lr_floor and self.rule.schedule == "constant",
                "rule.lr_floor has no effect with rule.schedule=constant.",
            ),
            (
                self.monitor.needs_validation and 0 in (self.test_interval, self.test_rounds),
                "monitor.patience and monitor.plateau act at evaluations: set test_interval above 0.",
            ),
            (self.group and self.device == "cpu", "group needs device=cuda. The CPU trains clients in turn."),
            (
                not self.exact and self.device == "cpu",
                "exact=false needs device=cuda. The CPU is always exact.",
            ),
            (
                self.federation.shares_examples and not self.client_count,
                "A vertical federation shares out the inputs, and not the owners. Give clients.",
            ),
            (self.backend == "nccl" and self.device != "cuda", "backend=nccl needs device=cuda."),
            (
                self.backend == "nccl" and self.workers == 0,
                "backend=nccl has no use with workers=0. Leave it out.",
            ),
        ]

    def _check_clients(self, clients: int) -> None:
        for key in ("faulty", "count"):
            if (getattr(self.participation, key) or 0) > clients:
                raise UsageError(
                    f"participation.{key}={getattr(self.participation, key)} is more than clients={clients}."
                )
        self.federation.check_clients(clients)

    def notices(self) -> list[str]:
        """Settings that change nothing here. They are allowed, since a sweep may well pass through them."""
        tau, samples = self.updates_per_round, self.participation.chance(self.clients or DEFAULT_CLIENTS) < 1
        notices = {
            "strategy=none has no rounds, so tau has no effect.": (
                not self.federates and not self.rounds and tau not in (None, DEFAULT_TAU)
            ),
            "Clients keep state between rounds, so ε claims no gain from sampling. "
            "Set stateless=true for that gain.": (
                isinstance(self.privacy, CentralPrivacy) and samples and not self.stateless
            ),
            "Vertical clients all hold the same examples, so the partition has no effect.": (
                self.federation.shares_examples and self.partition != LabelPartition()
            ),
            "With tau=1, a straggler makes its one local update as the others do.": (
                tau == 1 and self.participation.stragglers
            ),
            "A stateless client has no residual: what it does not send is lost.": (
                self.stateless and (self.rate or self.uplink.rounds_values)
            ),
        }
        return [notice for notice, applies in notices.items() if applies]

    def files(self) -> dict[str, str]:
        """The paths beside the data whose content decides the result, by their keys."""
        named = {
            "model.matrix": getattr(self.model, "matrix", None),
            "init_from": self.init_from,
            "federation.graph": getattr(self.federation, "graph_file", None),
        }
        return {key: path for key, path in named.items() if isinstance(path, str)}

    def with_absolute_paths(self) -> "Config":
        """So that the saved config means the same from any folder."""

        def absolute(path: Any) -> Any:
            return str(Path(path).expanduser().absolute()) if isinstance(path, str) else path

        changes: dict[str, Any] = {
            "data": replace(self.data, source=absolute(self.data.source), root=absolute(self.data.root))
        }
        for key, path in self.files().items():
            group, _, name = key.partition(".")
            changes[group] = (
                replace(getattr(self, group), **{name: absolute(path)}) if name else absolute(path)
            )
        return replace(self, **changes)

    def input_digests(self) -> dict[str, str]:
        """Of the `files`. A missing one is reported where it is read."""
        digests = {}
        for key, name in self.files().items():
            path, digest = Path(name).expanduser(), hashlib.sha256()
            for file in [path] if path.is_file() else sorted(path.glob("trial_*/final.h5")):
                digest.update(file.read_bytes())
            digests[key] = digest.hexdigest()
        return digests

    def for_hosts(self) -> dict[str, Any]:
        """The plain config without the monitors, which only rank 0 need be able to import."""
        return to_plain(replace(self, monitor=Monitoring()))

    def identity(self) -> dict[str, Any]:
        """The keys that decide the result, flat, to compare ranks or a checkpoint by."""
        return {key: value for key, value in flatten(to_plain(self)).items() if key not in PLACEMENT_KEYS}


def placed(plain: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A plain config with other values for some of the `PLACEMENT_KEYS`."""
    changed = {**plain, "data": dict(plain["data"])}
    for key, value in changes.items():
        if key not in PLACEMENT_KEYS:
            raise UsageError(
                f"{key} would change the result. A resumed run can set only {', '.join(PLACEMENT_KEYS)}."
            )
        section = changed["data"] if key.startswith("data.") else changed
        section[key.removeprefix("data.")] = value
    return changed
