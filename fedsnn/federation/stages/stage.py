"""The base class that changes what is sent. Clients apply the stages in order, and the server in reverse."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar

from fedsnn.federation.context import ClientContext, ServerContext
from fedsnn.federation.needs import Component, Need, declares
from fedsnn.federation.update import Sum, Update
from fedsnn.learning.protocol import State

# Sends each of these clients its parts under a topic, and returns the answers of those that were reached.
Ask = Callable[[str, Mapping[int, State]], dict[int, State]]


@dataclass(frozen=True, kw_only=True)
class Stage(Component):
    """A change to each update on its way. It sees the selected values, with zeros in place of any buffers."""

    section: ClassVar[str] = "stages"
    keeps_error: ClassVar[bool] = False  # whether what `send` changes joins the client's residual
    reads_updates = changes_sum = announces = False  # defining a method below sets its flag

    def send(self, update: Update, client: ClientContext) -> None:
        """On a client: change `update.values`, or add to `update.parts`."""

    @declares("reads_updates")
    def receive(self, update: Update, server: ServerContext) -> None:
        """On the server, for each update that arrives."""

    @declares("changes_sum")
    def combine(self, total: Sum, server: ServerContext) -> None:
        """On the server, once a round, even if nobody was heard."""

    @declares("announces")
    def announce(self, server: ServerContext) -> State:
        """Parts that go to the clients with the model, where they are `client.received`."""
        return {}

    def figures(self, server: ServerContext) -> dict[str, float | None]:
        """Columns for `metrics.csv` and the summary, as they stand after `server.round` rounds."""
        return {}

    def needs(self) -> set[Need]:
        needs = {Need.ROUNDS, Need.DIFFERENCES}
        if self.reads_updates:
            needs.add(Need.EACH_MESSAGE)
        if self.changes_sum:
            needs.add(Need.ONE_SHAPE)
        if self.reads_updates or self.changes_sum or self.announces:
            needs.add(Need.SERVER)
        return needs


@dataclass(frozen=True, kw_only=True)
class Protocol(Stage):
    """A stage whose halves also talk to each other before and after the training. Those bytes count."""

    may_void = False  # whether a message that arrives may yet go unused

    def before_training(self, cohort: list[int], ask: Ask, server: ServerContext) -> None:
        """On the server, once the round's clients are known."""

    @declares("may_void")
    def after_sending(self, heard: list[int], ask: Ask, server: ServerContext) -> None:
        """On the server, just before `combine`. A client that is removed from `heard` counts as unheard."""

    def answer(self, topic: str, parts: State, client: ClientContext) -> State:
        """On a client, which has only `client.scratch` to remember things in, and no model."""
        return {}

    def needs(self) -> set[Need]:
        return super().needs() | {Need.SERVER, Need.COHORT}
