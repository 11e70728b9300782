"""What happens to messages between the clients and the server."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from fedsnn.federation.context import Context
from fedsnn.learning.layout import Vector
from fedsnn.settings import Range, Settings, Share

Direction = Literal["uplink", "downlink", "catch_up"]


@dataclass(frozen=True, kw_only=True)
class Channel(Settings):
    """By itself, the ideal channel."""

    section: ClassVar[str] = "channel"
    delivers_only_the_sum: ClassVar[bool] = False

    def arrives(self, direction: Direction, clients: int, context: Context) -> NDArray[np.bool_]:
        """For each client, whether its message of this round gets through."""
        return np.ones(clients, bool)

    def disturb(self, total: Vector, context: Context) -> Vector:
        """What the server receives in place of the sum of the values that were sent."""
        return total

    @property
    def may_lose(self) -> bool:
        return type(self).arrives is not Channel.arrives

    @property
    def may_disturb(self) -> bool:
        return type(self).disturb is not Channel.disturb


@dataclass(frozen=True, kw_only=True)
class Erasure(Channel):
    """Each message is one packet, lost independently of the others."""

    loss: Share = 0.1
    downlink_loss: Share | None = None  # None: as `loss`

    def arrives(self, direction: Direction, clients: int, context: Context) -> NDArray[np.bool_]:
        loss = self.loss if direction == "uplink" or self.downlink_loss is None else self.downlink_loss
        return context.generator(direction).random(clients) >= loss


@dataclass(frozen=True, kw_only=True)
class OverTheAir(Channel):
    """Analogue uplinks that add up in the air, with Gaussian noise relative to the power of their sum."""

    delivers_only_the_sum: ClassVar[bool] = True

    snr_db: Annotated[float, Range(at_least=-100, at_most=300)] | Literal["inf"] = 10.0

    def disturb(self, total: Vector, context: Context) -> Vector:
        if self.snr_db == "inf" or not len(total):
            return total
        deviation = np.sqrt(np.square(total, dtype=np.float64).mean() / 10 ** (self.snr_db / 10))
        return total + np.float32(deviation) * context.generator("noise").standard_normal(
            len(total), np.float32
        )
