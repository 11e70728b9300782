"""The terms of a federation, which its server and its clients hold alike."""

from dataclasses import dataclass

from fedsnn.federation.channels import Channel
from fedsnn.federation.participation import Participation
from fedsnn.federation.selection import Selector
from fedsnn.federation.strategies import Strategy
from fedsnn.federation.uplinks import Uplink
from fedsnn.seeds import Seeds


@dataclass(frozen=True, kw_only=True)
class Agreement:
    clients: int
    selector: Selector
    uplink: Uplink
    uplink_entries: int | None  # synaptic values a round; None for all of them
    downlink_entries: int | None
    downlink_bits: int | None
    strategy: Strategy
    channel: Channel
    participation: Participation
    seeds: Seeds

    @property
    def sends_weights(self) -> bool:
        """Whether rounds are the paper's. With a budget that covers everything they are ordinary means."""
        return self.uplink.sends_weights and self.uplink_entries is not None
