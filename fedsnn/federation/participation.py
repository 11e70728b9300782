"""Who takes part in a round, and how well."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedsnn.errors import UsageError
from fedsnn.federation.context import Context
from fedsnn.settings import Count, Positive, Range, Settings, Share

Portion = Annotated[Fraction, Range(above=0, at_most=1)]


class Attendance(NamedTuple):
    """One entry for each client."""

    updates: NDArray[np.int64]  # local updates before this round; 0 for a client that is away
    noise: NDArray[np.float64]  # above 0: the client sends Gaussian noise of this deviation as its difference


@dataclass(frozen=True, kw_only=True)
class Participation(Settings):
    """The four kinds of unreliability combine. With the defaults, every client does all of its work."""

    section: ClassVar[str] = "participation"

    fraction: Portion = Fraction(1)
    dropout: Share = 0.0
    rejoin: Share = 0.5
    stragglers: Share = 0.0
    straggler_work: Portion = Fraction(1, 2)
    faulty: Count = 0
    noise: Positive = 1.0

    def check(self) -> None:
        for detail, kind in (("rejoin", "dropout"), ("straggler_work", "stragglers"), ("noise", "faulty")):
            if getattr(self, detail) != getattr(Participation, detail) and not getattr(self, kind):
                raise UsageError(
                    f"participation.{detail} has no effect unless participation.{kind} is above 0."
                )

    def attendance(self, clients: int, updates: int, context: Context) -> Attendance:
        """The plan for a round that follows `updates` local updates."""
        work, noise = np.full(clients, updates), np.zeros(clients)
        if self.stragglers:
            slow = context.generator("stragglers").random(clients) < self.stragglers
            work[slow] = max(int(updates * self.straggler_work), 1)
        if self.dropout:
            draws, online = context.generator("dropout").random(clients), context.state.get("online", True)
            context.state["online"] = np.where(online, draws >= self.dropout, draws < self.rejoin)
            work[~context.state["online"]] = 0
        if self.fraction < 1:
            available = context.generator("sample").permutation(np.flatnonzero(work))
            work[available[max(int(clients * self.fraction), 1) :]] = 0
        if self.faulty:
            noise[context.seeds.generator("faulty").permutation(clients)[: self.faulty]] = self.noise
        return Attendance(work, noise)
