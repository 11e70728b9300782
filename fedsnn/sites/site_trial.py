"""One trial at a site. Its state is on the disk before any answer leaves."""

import hashlib
from collections.abc import Callable

import numpy as np
from cryptography.exceptions import InvalidTag

from fedsnn.data import Spikes
from fedsnn.federation import wire
from fedsnn.federation.client import Client, answer
from fedsnn.federation.downlinks import Downlinks
from fedsnn.federation.orders import Delivery, Order
from fedsnn.federation.privacy.secure_sum import MaskedSum
from fedsnn.federation.states import nest, unnest
from fedsnn.learning.layout import Vector
from fedsnn.learning.protocol import State
from fedsnn.monitoring.logs import log
from fedsnn.sites import messages
from fedsnn.sites.disclosure import Disclosure
from fedsnn.sites.requests import Cannot, Talk, Train, refusal
from fedsnn.sites.storage import TrialFiles


class SiteTrial:
    """A site's client in one trial, which gives a request that is repeated the answer that it gave before."""

    def __init__(self, disclosure: Disclosure, index: int, shard: Spikes, files: TrialFiles) -> None:
        self.spec, self.files = disclosure.description.spec, files
        self._disclosure, self._index, self._shard = disclosure, index, shard
        self._is_masked = disclosure.is_masked
        self._held: tuple[int, Client] | None = None  # the client in memory, after its round
        self._notes = files.read(None)
        self._first_weights = np.zeros(self.spec.whole.engine.layout.size, np.float32)

    def train(self, request: Train, arrays: State, data: bytes, may_send: Callable[[bool], bool]) -> bytes:
        """The answer to an order to train. `data` is the whole request."""
        downlink = arrays["downlink"]
        if request.round >= self.spec.timetable.rounds or downlink.dtype != np.uint8 or downlink.ndim != 1:
            raise wire.MalformedMessage("it is no order of this run")
        scratch, is_noisy = State(), self._disclosure.local_noise is not None
        digest = _digest(data if is_noisy or self._is_masked else b"")
        if self._is_masked:
            # One set of masks hides one update. A second one would show the server their difference.
            is_sealed_otherwise = not np.array_equal(self._notes.get("sealed", digest), digest)
            scratch = unnest("scratch", self._notes)
            if self._notes.get("round") != request.round or "senders" not in scratch or is_sealed_otherwise:
                return refusal(Cannot.AGREE)
            digest_of_round = _digest(data + scratch["seed"].tobytes())
        else:
            digest_of_round = digest
        if is_noisy:  # noise is never drawn twice for one request
            stored = self.files.read(request.round)
            if "answer" in stored and np.array_equal(stored["request"], digest_of_round):
                return stored["answer"].tobytes()
        if request.is_model:
            self._first_weights[self.spec.whole.personal] = arrays["personal"]
        since, client = self._client_before(request.round)
        if not request.is_model and (since is None or since != request.since):
            return refusal(Cannot.FOLLOW)
        if not may_send(len(scratch.get("senders", ())) > 0):
            return refusal(Cannot.AGREE)
        if self._is_masked:
            self._note(self._notes | {"sealed": digest})
        client.scratch = scratch
        reply = self._reply(client, self._order(request, downlink, client, since))
        state = {} if self.spec.stateless else nest("client", client.state())
        if not self.spec.stateless and client.replica.reference is not None:
            state["reference"] = client.replica.reference
        if is_noisy:
            state |= {"request": digest_of_round, "answer": np.frombuffer(reply, np.uint8)}
        if state:
            self.files.write(request.round, state, durably=is_noisy)
        self._held = None if self.spec.stateless else (request.round, client)
        return reply

    def _client_before(self, round_index: int) -> tuple[int | None, Client]:
        """The client as its last round before this one left it, and that round."""
        held, self._held = self._held, None
        if held and held[0] < round_index:
            return held
        client = Client(self.spec, self._index, self._shard, self._first_weights)
        for since in reversed([] if self.spec.stateless else self.files.rounds()):
            if since < round_index and (state := self.files.read(since)):
                client.restore(unnest("client", state), state["reference"])
                return since, client
        return None, client

    def _order(self, request: Train, downlink: wire.Bytes, client: Client, since: int | None) -> Order:
        """The site works out for itself how much it trains, and reports nothing but its update."""
        spec, timetable = self.spec, self.spec.timetable
        planned = timetable.round_updates(request.round)
        updates = timetable.updates_in_round(request.round, len(self._shard))
        order = Order(self._index, updates, updates, begins=True, heard=since == request.heard, sends=True)
        order.round, order.first, order.lr_factor = request.round, planned.start, request.lr_factor
        order.step, order.delivery = timetable.round_step(request.round), Delivery.MODEL
        if spec.downlink_step:
            order.own_downlink = downlink
            if request.is_model:
                client.memory["client"].pop("copy", None)
        elif request.is_model:
            order.downlinks = Downlinks([self._index], models=[downlink] * len(spec.networks))
        else:
            order.delivery, order.downlinks = Delivery.BROADCAST, Downlinks([self._index], broadcast=downlink)
        return order

    def _reply(self, client: Client, order: Order) -> bytes:
        with np.errstate(all="ignore"):  # the server's guard reports an overflow
            packet = client.run(order).update
        assert packet is not None
        update = wire.opened(packet, client.network.selector)
        if not self._disclosure.tells_size:
            update.examples = 1
        rounds = self.spec.timetable.rounds
        if (order.round + 1) % max(rounds // 10, 1) == 0:
            log.info(f"Trial {self.spec.trial}: trained for round {order.round + 1:,} of {rounds:,}.")
        return messages.packed({"update": wire.encode(update)})

    def talk(self, request: Talk, question: State, data: bytes) -> bytes:
        """The answer to a question of the secure sum. Each is answered once for a set of keys."""
        if not isinstance(self.spec.protocols.get(request.stage), MaskedSum):
            raise wire.MalformedMessage("the run has no such secure sum")
        digest, notes = _digest(data), self._notes
        if np.array_equal(notes.get("request", ()), digest):
            return notes["answer"].tobytes()
        topics = ("keys", "share", "deliver", "unmask")
        if request.topic == topics[0]:
            notes = {"round": np.array(request.round)}
        elif notes.get("round") != request.round or topics[int(notes["topic"]) + 1 :][:1] != (request.topic,):
            return refusal(Cannot.AGREE)
        scratch = unnest("scratch", notes)
        try:
            _require_question(request.topic, question)
            parts = answer(
                self.spec, self._index, request.stage, request.round, request.topic, question, scratch
            )
        except (InvalidTag, LookupError, TypeError, ValueError):
            log.warning("This site leaves the round: the keys or shares that it was passed are not sound.")
            return refusal(Cannot.AGREE)
        reply = messages.packed(nest("parts", parts))
        kept = {name: notes[name] for name in ("round", "sealed") if name in notes}
        said = {"request": digest, "answer": np.frombuffer(reply, np.uint8)}
        self._note(kept | said | {"topic": np.array(topics.index(request.topic))} | nest("scratch", scratch))
        return reply

    def _note(self, notes: State) -> None:
        self.files.write(None, notes, durably=True)
        self._notes = notes

    def own_model(self, global_weights: Vector) -> Vector:
        """The last global model or, where the strategy gives this site one, its personal model."""
        since, client = self._client_before(self.spec.timetable.rounds)
        if since is None or not self.spec.has_personal_models:
            return global_weights
        own, personal = client.learners[-1].peek(), self.spec.whole.personal
        if self.spec.strategy.trains_second_model:
            return own
        global_weights[personal] = own[personal]
        return global_weights


def _require_question(topic: str, question: State) -> None:
    """A question's parts join the site's notes, so one of another name could replace its secret keys."""
    names = {
        "share": {"neighbours", "mask_keys", "cipher_keys", "threshold", "cohort"},
        "deliver": {"senders", "payload"},
        "unmask": {"heard"},
    }
    if question.keys() != names.get(topic, set()):
        raise ValueError
    # With a lower threshold, a few of the neighbours could open this site's secrets.
    if topic == "share" and question["threshold"] < MaskedSum().threshold(len(question["neighbours"]) + 1):
        raise ValueError


def _digest(data: bytes) -> np.ndarray:
    return np.frombuffer(hashlib.sha256(data).digest(), np.uint8)
