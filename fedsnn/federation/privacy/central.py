"""Central privacy: clip each update, add them up, add noise, and divide by the expected number of clients."""

import math
from dataclasses import dataclass

import numpy as np

from fedsnn.federation.context import ClientContext, ServerContext
from fedsnn.federation.privacy.accountant import Accountant
from fedsnn.federation.privacy.clipping import clipped, keep_only_values
from fedsnn.federation.privacy.public_mask import support
from fedsnn.federation.privacy.randomness import Reals, Secret, gaussian
from fedsnn.federation.privacy.settings import CentralPrivacy
from fedsnn.federation.stages.stage import Stage
from fedsnn.federation.update import Sum, Update
from fedsnn.learning.protocol import State

CLIP, WITHIN = "privacy/clip", "privacy/within"  # the names of parts
CLIP_SPAN = 1e6  # an adaptive norm stays within this factor of the first one


@dataclass(frozen=True, kw_only=True)
class NoisySum(Stage):
    """The stage of central privacy, but for the way in which the updates are added up.

    Under adaptive clipping each client also casts a vote: +1 if its update was within the norm, or else −1.
    """

    privacy: CentralPrivacy
    secret: Secret | None
    accountant: Accountant
    expected_clients: float
    mask_entries: int | None

    def announce(self, server: ServerContext) -> State:
        return {CLIP: np.array(self.clip(server))} if self.privacy.adaptive else {}

    def clip(self, server: ServerContext) -> float:
        """This round's clipping norm."""
        return float(server.state.get("clip", self.privacy.clip))

    def announced_clip(self, client: ClientContext) -> float:
        """This round's clipping norm, as a client knows it."""
        return float(client.received[CLIP]) if self.privacy.adaptive else self.privacy.clip

    def multiplier(self, server: ServerContext) -> float:
        """The noise multiplier. Checkpoints keep it, so that no other accountant changes it in mid-run."""
        if "multiplier" not in server.state:
            server.state["multiplier"] = np.array(self.privacy.multiplier(self.accountant))
        return float(server.state["multiplier"])

    def noise(self, count: int, server: ServerContext) -> Reals:
        """So many draws of this round's noise, in units of the sensitivity."""
        return self.multiplier(server) * gaussian(count, self.secret, server)

    def release(self, total: Sum, values: Reals | float, votes: float, server: ServerContext) -> None:
        """Put the noisy sum into `total`, where nothing else may depend on who was heard."""
        privacy, clip, selection = self.privacy, self.clip(server), support(server, self.mask_entries)
        # Scaled by √(1 − share) / clip and by √share, an update and its vote are one vector of norm 1.
        share = privacy.count_share if privacy.adaptive else 0.0
        noise = self.noise(selection.size + 1, server)
        total.values = (values + clip / math.sqrt(1 - share) * noise[:-1]).astype(np.float32)
        total.selection, total.weight, total.clients = selection, self.expected_clients, []
        if privacy.adaptive:
            mean_vote = (votes + noise[-1] / math.sqrt(share)) / self.expected_clients
            within = np.clip((1 + mean_vote) / 2, 0, 1)
            clip *= math.exp(privacy.clip_lr * (privacy.quantile - within))
            server.state["clip"] = np.array(np.clip(clip, privacy.clip / CLIP_SPAN, privacy.clip * CLIP_SPAN))

    def figures(self, server: ServerContext) -> dict[str, float | None]:
        spent = self.privacy.spent(self.accountant, self.multiplier(server), server.round)
        return spent | {"clip": self.clip(server)} if self.privacy.adaptive else spent


@dataclass(frozen=True, kw_only=True)
class PlainNoisySum(NoisySum):
    """Central privacy in which the server sees each clipped update."""

    def send(self, update: Update, client: ClientContext) -> None:
        keep_only_values(update)
        update.values, is_within = clipped(update.values, self.announced_clip(client))
        if self.privacy.adaptive:
            update.parts[WITHIN] = np.array(is_within)

    def receive(self, update: Update, server: ServerContext) -> None:
        """Add the update in float64. In float32, one client would change how all the later ones round."""
        selection, state = support(server, self.mask_entries), server.state
        # Again, since `uplink.bits` has rounded the values after the client clipped them.
        update.values, _ = clipped(update.values, self.clip(server))
        if "sum" not in state:
            state["sum"], state["votes"] = np.zeros(selection.size), np.zeros(())
        is_sparser = update.selection.size < selection.size
        state["sum"] += selection.take(update.dense()) if is_sparser else update.values
        state["votes"] += 1 if update.parts.get(WITHIN) else -1
        update.selection, update.values = server.select.nothing, update.values[:0]

    def combine(self, total: Sum, server: ServerContext) -> None:
        self.release(total, server.state.pop("sum", 0.0), float(server.state.pop("votes", 0)), server)
