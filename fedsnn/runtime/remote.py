"""The interface to clients that hold their own data, on machines that the server does not control."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from fedsnn.federation.orders import Order, Report
from fedsnn.federation.schedules.sync import Sync
from fedsnn.learning.layout import Vector
from fedsnn.learning.protocol import State
from fedsnn.planning.config import Config
from fedsnn.planning.setup import Setup
from fedsnn.runtime.records import Entry, Records
from fedsnn.runtime.signals import StopRequest


class RemoteClients(ABC):
    """What a trial needs of a `Cluster`, from clients that keep their state to themselves."""

    hosts, has_spare_core = 1, False

    @abstractmethod
    def start(self, setup: Setup, weights: Vector, records: Records) -> None:
        """Begin a trial."""

    @abstractmethod
    def talk(self, stage: str, round_index: int, topic: str, parts: Mapping[int, State]) -> dict[int, State]:
        """The answers to a `Protocol` stage that come in time."""

    @abstractmethod
    def finish(self, setup: Setup, weights: Vector) -> None:
        """Tell the clients that the run has ended with these weights."""

    @abstractmethod
    def close(self) -> None:
        """Let go of the clients, whether the run has finished or not."""

    def check(self) -> None:  # noqa: B027
        """Raise if the run cannot go on. The server calls this during long work of its own."""

    def save(self, known: set[str]) -> list[Entry]:
        """No records: each client stores its own state."""
        return []

    def restore(self, entries: Sequence[Entry]) -> None:  # noqa: B027
        """Nothing: each client restores its own state."""

    def run(self, orders: Sequence[Order]) -> Iterator[Report]:
        """Refused, since an `Order` can ask for a client's weights and scores."""
        raise PermissionError("A remote client takes orders only from its own kind of schedule.")

    def own_weights(self, clients: Sequence[int]) -> Iterator[tuple[int, Vector | None]]:
        """Refused."""
        raise PermissionError("A remote client does not tell its weights.")

    def state_of(self, client: int) -> State:
        """Refused."""
        raise PermissionError("A remote client does not tell its state.")


@dataclass(frozen=True, kw_only=True)
class RemoteFederation(Sync, ABC):
    """A kind of federation whose server has no shards, and reaches its clients in its own way."""

    is_remote: ClassVar[bool] = True

    names: tuple[str, ...] = ()  # of the clients, which a new run fills in

    @abstractmethod
    def completed(self, config: Config) -> Config:
        """A new run's config with its clients filled in, or a `UsageError` if they cannot follow it."""

    @abstractmethod
    def connect(self, setup: Setup, stop: StopRequest) -> RemoteClients:
        """Open the run to its clients."""
