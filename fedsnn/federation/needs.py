"""Components say what they need and what they rule out, and one check matches the two."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar, NamedTuple, TypeVar

from fedsnn.errors import UsageError
from fedsnn.settings import Settings

Hook = TypeVar("Hook", bound=Callable[..., Any])


class Need(Enum):
    """Something that one component relies on, and that another may rule out."""

    ROUNDS = "rounds"
    SERVER = "a server that makes the global model"
    COHORT = "one cohort of clients for each round"
    MEMORY = "clients that remember things between rounds"
    DELIVERY = "every message to arrive"
    EACH_MESSAGE = "each client's message"
    DIGITAL = "digital messages"
    DENSE = "whole updates"
    EXACT_SUM = "a channel that leaves the messages as they are"
    DIFFERENCES = "differences from the global weights"
    ONE_SHAPE = "the same network on every client"
    SHARED_WEIGHTS = "clients that send their weights"
    WHOLE_NETWORK = "clients that hold the whole network"
    OWN_EXAMPLES = "clients that each train on examples of their own"
    CLIPS = "examples that start from rest"
    WHOLE_MODEL = "the same whole model in every downlink"
    SIZES = "the shards' sizes"
    MEAN_SIZE = "the size of a mean shard"
    PARTS = "to read more than a client's difference"
    GROUP_SCORES = "the gradients of each basis"
    OBJECTIVE = "a rule that takes an objective"
    # What the guarantees of privacy and of the secure sum rest on.
    BLIND_DRAW = "clients that are drawn whatever their data"
    POISSON = "each client to be drawn independently"
    ISOLATION = "a client's data to act only through its own update"
    BLIND_LENGTH = "messages whose length tells nothing of the data"
    BLIND_ARRIVAL = "messages whose arrival tells nothing of the data"
    BLIND_POSITIONS = "positions that tell nothing of the data"
    SAME_POSITIONS = "all clients to send the same positions"
    UNROUNDED = "exact values, which it rounds to a grid of its own"
    COMPANY = "at least two clients in a round"


CURES = {
    Need.SIZES: "Leave the mean unweighted.",
    Need.MEAN_SIZE: "Give rounds, and beside a rate give tau in place of local_epochs.",
    Need.GROUP_SCORES: "Use uplink=topk.",
    Need.OBJECTIVE: "Use rule=eprop, ottt or bptt.",
    Need.BLIND_DRAW: "Use participation=sampled.",
    Need.POISSON: "Set participation.sampling=poisson.",
    Need.BLIND_LENGTH: "Use uplink.bits.",
    Need.BLIND_POSITIONS: "Use uplink=public or uplink=random.",
    Need.SAME_POSITIONS: "Use uplink=public.",
}


class Claims(NamedTuple):
    """What one part of a run needs, and what it rules out."""

    needs: set[Need]
    rules_out: dict[Need, str]  # each with a clause that says why, such as "it has no rounds"


def declares(flag: str) -> Callable[[Hook], Hook]:
    """Mark a method. A subclass that defines it thereby sets this flag, unless it gives the flag too."""

    def mark(hook: Any) -> Any:
        hook.declares = flag
        return hook

    return mark


@dataclass(frozen=True, kw_only=True)
class Component(Settings):
    """A part of the federation. Its flags say what it does, and its needs follow from them."""

    removed: ClassVar[Mapping[str, str]] = {}  # methods that nothing calls, each with what to do instead

    def __init_subclass__(cls) -> None:
        for base in cls.__mro__[1:]:
            for name, hook in vars(base).items():
                if flag := getattr(hook, "declares", None):
                    nearest = next(vars(kind) for kind in cls.__mro__ if {name, flag} & vars(kind).keys())
                    if flag not in nearest:
                        setattr(cls, flag, True)

    def __post_init__(self) -> None:
        for name, cure in self.removed.items():
            if hasattr(self, name):
                raise UsageError(f"{type(self).__name__} defines `{name}`, which fedsnn never calls. {cure}")
        super().__post_init__()

    def needs(self) -> set[Need]:
        """What it cannot work without."""
        return set()

    def rules_out(self) -> dict[Need, str]:
        """What it makes impossible, each with a clause that says why."""
        return {}

    @property
    def claims(self) -> Claims:
        """Its needs, and what it rules out."""
        return Claims(self.needs(), self.rules_out())

    @property
    def label(self) -> str:
        """Its name in an error message."""
        name = type(self).__name__
        return f"the {self.section}" if name.lower() == self.section else f"the {self.section} {name}"


def require_compatible(claims: Mapping[str, Claims]) -> None:
    """Refuse a run in which one part needs what another rules out. The keys are the names that users know."""
    for need in Need:
        for needer in (name for name, own in claims.items() if need in own.needs):
            for other, theirs in claims.items():
                if other != needer and need in theirs.rules_out:
                    raise UsageError(
                        f"These do not go together: {needer} needs {need.value}, and {other} rules that out, "
                        f"as {theirs.rules_out[need]}. {CURES.get(need, 'Leave one of the two out.')}"
                    )
