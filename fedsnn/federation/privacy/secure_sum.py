"""SecAgg+ (Bell and others, 2020), against a server that follows the protocol. It has not been audited.

1. Each client makes two key pairs, and its neighbours get the public keys.
2. It splits its mask key and the seed of its own mask into shares, and sends each neighbour one of each.
3. It sends its update, as whole numbers modulo 2³², plus its own mask, plus or minus one for each neighbour.
4. The clients that were heard hand over shares: of the seeds of those heard, and of the others' mask keys.

Keys come from the system's entropy. The masks cancel exactly, so a run repeats all the same.
"""

import math
import secrets
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedsnn.federation.context import ClientContext, ServerContext
from fedsnn.federation.privacy import ciphers, shamir
from fedsnn.federation.privacy.clipping import keep_only_values
from fedsnn.federation.privacy.public_mask import support
from fedsnn.federation.stages.stage import Ask, Protocol
from fedsnn.federation.update import Sum, Update
from fedsnn.learning.layout import Vector
from fedsnn.learning.protocol import State

LARGEST_SUM = 2**31 - 1
MASKED, OVERFLOW = "masked", "overflow of the secure sum"  # the names of parts
Levels = NDArray[np.int64]


def rounded(values: Vector, step: float, generator: np.random.Generator) -> Levels:
    """The values in steps, rounded up or down without bias. Each is off by less than one step."""
    return np.floor(values.astype(np.float64) / step + generator.random(len(values))).astype(np.int64)


def seal(update: Update, levels: Levels, client: ClientContext) -> None:
    """Put these numbers, masked, in place of the update's values."""
    own = client.scratch
    masked = levels.astype(np.uint32) + ciphers.mask(own["seed"].tobytes(), len(levels))
    publics = dict(zip(own["neighbours"].tolist(), own["mask_keys"], strict=True))
    partners = {other: publics[other] for other in own["senders"].tolist()}
    _add_pair_masks(masked, client.client, own["mask_key"].tobytes(), partners)
    update.selection, update.values = client.select.nothing, update.values[:0]
    update.parts[MASKED] = masked


@dataclass(frozen=True, kw_only=True)
class MaskedSum(Protocol):
    """The protocol, which adds up whatever whole numbers its clients `seal`."""

    neighbours: int = 80  # even; a cohort of up to one more is a complete graph
    most_shares: int = 28  # that a secret needs; in a small cohort, a majority of its holders is enough
    least_clients: int = 2  # the sum of one would be its update

    def threshold(self, cohort: int) -> int:
        """How many shares give a secret back, in a cohort of this size."""
        return min(min(cohort, self.neighbours + 1) // 2 + 1, self.most_shares)

    # On the server.

    def before_training(self, cohort: list[int], ask: Ask, server: ServerContext) -> None:
        keys = ask("keys", {client: {} for client in cohort})
        ring = server.generator("graph").permutation(list(keys)).astype(np.int32)
        graph = self._graph(ring)
        sizes = {"threshold": np.array(self.threshold(len(ring))), "cohort": np.array(len(ring))}
        introductions: dict[int, State] = {
            client: {
                "neighbours": np.array(others, np.int32),
                "mask_keys": _rows(keys[other]["mask_key"].tobytes() for other in others),
                "cipher_keys": _rows(keys[other]["cipher_key"].tobytes() for other in others),
                **sizes,
            }
            for client, others in graph.items()
        }
        inboxes: dict[int, dict[int, bytes]] = defaultdict(dict)
        for sender, answer in (written := ask("share", introductions)).items():
            for receiver, ciphertext in zip(graph[sender], answer["payload"], strict=True):
                inboxes[receiver][sender] = ciphertext.tobytes()
        deliveries: dict[int, State] = {
            client: {
                "senders": np.array(list(inboxes[client]), np.int32),
                "payload": _rows(inboxes[client].values()),
            }
            for client in written
        }
        ask("deliver", deliveries)
        server.state.update(
            cohort=ring,
            sharers=np.array(list(written), np.int32),
            mask_keys=_rows(keys[client]["mask_key"].tobytes() for client in ring.tolist()),
            heard=np.zeros(server.clients, bool),
        )

    def _graph(self, ring: NDArray[np.int32]) -> dict[int, list[int]]:
        """Harary's: each client's neighbours are those nearest to it on a ring."""
        reach = np.arange(1, min(self.neighbours, len(ring)) // 2 + 1)
        offsets = np.unique(np.concatenate([reach, len(ring) - reach]))
        return {
            client: ring[(place + offsets) % len(ring)].tolist() for place, client in enumerate(ring.tolist())
        }

    def receive(self, update: Update, server: ServerContext) -> None:
        if MASKED in update.parts:
            server.state["masked"] = server.state.get("masked", np.uint32(0)) + update.parts[MASKED]
            server.state["heard"][update.client] = True

    def after_sending(self, heard: list[int], ask: Ask, server: ServerContext) -> None:
        """Unmask the sum. `heard` keeps only the clients in it, so that the others keep their residuals."""
        state = server.state
        heard[:] = np.flatnonzero(state["heard"]).tolist()
        is_enough = len(heard) >= max(len(state["cohort"]) // 2 + 1, self.least_clients)
        if not (is_enough and self._unmask(set(heard), ask, state)):
            heard.clear()
            state["heard"][:] = False

    def _unmask(self, heard: set[int], ask: Ask, state: State) -> bool:
        """Take every mask off the sum. Returns False if some secret has too few shares left."""
        graph, threshold = self._graph(state["cohort"]), self.threshold(len(state["cohort"]))
        questions: dict[int, State] = {
            client: {"heard": np.array([other for other in graph[client] if other in heard], np.int32)}
            for client in sorted(heard)
        }
        shares: dict[int, dict[int, bytes]] = defaultdict(dict)
        for holder, answer in ask("unmask", questions).items():
            for owner, share in zip(answer["owners"].tolist(), answer["shares"], strict=True):
                if len(shares[owner]) < threshold:
                    shares[owner][holder + 1] = share.tobytes()
        publics = dict(zip(state["cohort"].tolist(), state["mask_keys"], strict=True))
        for owner in state["sharers"].tolist():
            if len(shares[owner]) < threshold:
                return False
            secret = shamir.join(shares[owner])
            if owner in heard:
                state["masked"] -= ciphers.mask(secret, len(state["masked"]))
            else:  # the masks that it would have sent cancel those of its neighbours
                partners = {other: publics[other] for other in graph[owner] if other in heard}
                _add_pair_masks(state["masked"], owner, secret, partners)
        return True

    def take_sum(self, server: ServerContext) -> tuple[Levels | None, int]:
        """The sum, or None if the round is void, and how many clients it holds."""
        state = server.state
        masked, heard = state.pop("masked", None), int(state.pop("heard").sum())
        del state["cohort"], state["sharers"], state["mask_keys"]
        return (masked.view(np.int32).astype(np.int64) if masked is not None and heard else None), heard

    # On a client.

    def answer(self, topic: str, parts: State, client: ClientContext) -> State:
        if topic == "keys":
            return _make_keys(client.scratch)
        if topic == "unmask":
            return _hand_over_shares(set(parts["heard"].tolist()), client)
        client.scratch.update(parts)
        return _share_secrets(client) if topic == "share" else {}


@dataclass(frozen=True, kw_only=True)
class SecureMean(MaskedSum):
    """The plain mean of the updates heard, each rounded to a grid."""

    mask_entries: int | None = None
    limit: float = 16.0  # the largest magnitude that a client can send

    def step(self, cohort: int) -> float:
        """The finest power of two at which the cohort's sum cannot overflow."""
        return 2.0 ** math.ceil(math.log2(self.limit / (LARGEST_SUM // cohort)))

    def send(self, update: Update, client: ClientContext) -> None:
        keep_only_values(update)
        if np.abs(update.values).max() <= self.limit:
            step = self.step(int(client.scratch["cohort"]))
            seal(update, rounded(update.values, step, client.generator("rounding")), client)
        else:  # it drops out, with a part that tells the guard why
            update.selection, update.values = client.select.nothing, update.values[:0]
            update.parts[OVERFLOW] = np.array(np.inf, np.float32)

    def combine(self, total: Sum, server: ServerContext) -> None:
        cohort, (levels, heard) = len(server.state["cohort"]), self.take_sum(server)
        total.weight = float(heard)
        if levels is None:
            server.state["void_rounds"] = np.array(server.state.get("void_rounds", 0) + 1)
        else:
            total.selection = support(server, self.mask_entries)
            total.values = (levels * self.step(cohort)).astype(np.float32)

    def figures(self, server: ServerContext) -> dict[str, float | None]:
        return {"void_rounds": int(server.state.get("void_rounds", 0))}


def _make_keys(own: State) -> State:
    for name in ("mask_key", "cipher_key", "seed"):
        own[name] = np.frombuffer(secrets.token_bytes(shamir.SECRET_BYTES), np.uint8)
    publics = {name: ciphers.public_key(own[name].tobytes()) for name in ("mask_key", "cipher_key")}
    return {name: np.frombuffer(key, np.uint8) for name, key in publics.items()}


def _share_secrets(client: ClientContext) -> State:
    """An encrypted text for each neighbour, which holds a share of the seed and then one of the mask key."""
    own = client.scratch
    points = [holder + 1 for holder in (client.client, *own["neighbours"].tolist())]
    seeds, keys = (
        shamir.split(own[name].tobytes(), points, int(own["threshold"])) for name in ("seed", "mask_key")
    )
    kept, *texts = (seeds[point] + keys[point] for point in points)
    agreed = ciphers.agreed_keys(own["cipher_key"].tobytes(), map(bytes, own["cipher_keys"]))
    own["own_shares"], own["agreed"] = np.frombuffer(kept, np.uint8), _rows(agreed)
    encrypted = (ciphers.encrypt(key, client.client, text) for key, text in zip(agreed, texts, strict=True))
    return {"payload": _rows(encrypted)}


def _hand_over_shares(heard: set[int], client: ClientContext) -> State:
    """One share for each neighbour. Both would unmask that neighbour, so a client answers only once."""
    own = client.scratch
    keys = dict(zip(own["neighbours"].tolist(), own.pop("agreed"), strict=True))
    shares = {client.client: own["own_shares"][: shamir.SHARE_BYTES].tobytes()}
    for sender, ciphertext in zip(own["senders"].tolist(), own["payload"], strict=True):
        text = ciphers.decrypt(keys[sender].tobytes(), sender, ciphertext.tobytes())
        shares[sender] = text[: shamir.SHARE_BYTES] if sender in heard else text[shamir.SHARE_BYTES :]
    return {"owners": np.array(list(shares), np.int32), "shares": _rows(shares.values())}


def _add_pair_masks(
    words: NDArray[np.uint32], client: int, private: bytes, publics: dict[int, NDArray[np.uint8]]
) -> None:
    """Apply the mask of each pair of clients: the lower one adds it, and the higher one subtracts it."""
    keys = ciphers.agreed_keys(private, map(bytes, publics.values()))
    for other, key in zip(publics, keys, strict=True):
        if client < other:
            words += ciphers.mask(key, len(words))
        else:
            words -= ciphers.mask(key, len(words))


def _rows(texts: Iterable[bytes]) -> NDArray[np.uint8]:
    return np.array([np.frombuffer(text, np.uint8) for text in texts], np.uint8)
