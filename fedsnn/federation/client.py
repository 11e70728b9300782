"""A client, and its whole round."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fedsnn.data.spikes import Spikes
from fedsnn.federation import corrections, wire
from fedsnn.federation.accounts.costs import Counts, as_counts
from fedsnn.federation.context import ClientContext
from fedsnn.federation.guard import Fault
from fedsnn.federation.orders import ClientMetrics, Delivery, Order, Report, Survey
from fedsnn.federation.probing import bare_context, probe
from fedsnn.federation.replica import Replica
from fedsnn.federation.spec import ClientNetwork, FederationSpec
from fedsnn.federation.states import nest, unnest
from fedsnn.federation.update import Update, report_parts
from fedsnn.federation.wire import parts
from fedsnn.learning.layout import Vector
from fedsnn.learning.protocol import Activity, Engine, Learner, Rates, State

Scorer = Callable[[Engine, Vector, str, int], Any]  # scores these weights on this split, for this client


class Client:
    """One federated device: its shard, its model and its memory. It knows nothing of any other."""

    replica: Replica  # from its first model on

    def __init__(
        self,
        spec: FederationSpec,
        index: int,
        shard: Spikes,
        first_weights: Vector | None = None,
        score: Scorer | None = None,
    ) -> None:
        """`first_weights` are needed only for tensors that stay on the client, and `score` for surveys."""
        self.spec, self.index, self.network = spec, index, spec.network_of(index)
        self._pipeline, self._first_weights, self._score = spec.pipeline, first_weights, score
        if index in spec.attackers:
            shard, self._pipeline = spec.poisoned(index, shard), [("uplink", spec.attack), *spec.pipeline]
        shard = self.network.adapt(shard)
        self._shard, self._label_counts = shard, np.bincount(shard.labels, minlength=spec.classes)
        self.learners: list[Learner] = []  # of the federated model, and then of any personal one
        self.corrections: list[corrections.Correction | None] = []  # of each learner's gradients
        self.memory: dict[str, State] = defaultdict(State)  # of each component, and of the client itself
        self.scratch = State()  # what `Protocol` stages have noted in this round

    def run(self, order: Order) -> Report:
        """Take the downlink, train, and pass the update through the stages."""
        if order.probes:
            return probe(self.spec, order, self._shard)
        self.receive(order)
        (fault,) = train([self], [order])
        return self.report(order, fault)

    def receive(self, order: Order) -> None:
        """Take the downlink, and brief the learners."""
        spec, downlinks = self.spec, order.downlinks
        if order.delivery == Delivery.MODEL:
            self._take_model(order)
        elif order.delivery == Delivery.BROADCAST:
            assert downlinks is not None and self.replica.reference is not None
            self.replica.follow(*downlinks.change(self.replica.reference, spec), order.heard)
        elif order.delivery == Delivery.LOST:
            self.replica.miss()
        elif order.delivery == Delivery.GOSSIP:
            assert downlinks is not None and spec.mixing is not None
            weights = spec.mixing.neighbours[self.index]
            neighbours = {downlinks.message_of(other, spec): weights[other] for other in weights}
            gap = self.memory["client"].setdefault("gap", np.zeros_like(self.replica.reference))
            self.replica.mix(downlinks.message_of(self.index, spec), neighbours, spec.mixing.step, gap)
        if order.begins and spec.describes_training:
            self.memory["client"]["counts_at_start"] = self._counts()
        if spec.steers_learning:
            context = self._context("strategy", order, self.learners[0].peek)
            self.corrections = corrections.brief(self.learners, self.network.engine, spec.strategy, context)

    def _take_model(self, order: Order) -> None:
        if order.own_downlink is None:
            assert order.downlinks is not None
            model, reference = order.downlinks.model(self.index, self.spec)
        else:
            model = wire.opened(order.own_downlink, self.network.selector)
            reference = self.network.updated(self.memory["client"].get("copy"), model)
            self.memory["client"]["copy"] = reference  # which it keeps also while it is away
        if self.learners:
            return self.replica.join(model, reference, order.heard)
        weights = reference
        if len(personal := self.network.personal):
            assert self._first_weights is not None
            weights = reference.copy()
            weights[personal] = self._first_weights[personal]
        self._make_learners(weights, order.round)
        self.replica.reference, self.replica.received = reference, model.parts
        return None

    def _make_learners(self, weights: Vector, round_index: int) -> None:
        seeds = self.spec.seeds.child("client", self.index)
        if self.spec.stateless:  # or it would meet its examples in the same order in every round
            seeds = seeds.child("round", round_index)
        count = 2 if self.spec.strategy.trains_second_model else 1
        self.learners = [self.network.engine.learner(weights, self._shard, seeds) for _ in range(count)]
        self.replica = Replica(self.learners[0], self.network)

    def report(self, order: Order, fault: Fault | None) -> Report:
        """Be inspected and measured after the training, and send."""
        report = Report(self.index, fault or (self.inspect(order.step) if order.inspects else None))
        if report.fault and self.spec.guard.stops:  # it stays as it is, for `guard.panic` to save
            return report
        if order.survey:
            report.metrics = self._measure(order.survey)
        if order.catch_up is not None:
            self.replica.catch_up(wire.opened(order.catch_up, self.network.selector), order.heard)
        if order.counts:
            report.activity, report.layers = self._new_activity()
            if cut := self.spec.cut:
                report.cut_costs = self._new("cut_reported", cut.client_costs(self.replica.learner))
        if order.sends:
            report.update = self._send(order)
        return report

    def _send(self, order: Order) -> Update:
        spec, replica, selector = self.spec, self.replica, self.network.selector
        assert replica.reference is not None
        weights, training = replica.learner.parameters(), self._training(order)
        update = Update(selector.nothing, weights[:0], examples=len(self._shard))
        if spec.strategy.attaches_parts:
            update.parts |= spec.strategy.attach(self._context("strategy", order, weights.copy, **training))
        if spec.participation.reports:
            figures = spec.participation.report(
                self._context("participation", order, weights.copy, **training)
            )
            update.parts |= report_parts(figures)
        # Buffers travel as they are, so the stages see no difference in them.
        buffers, weights[selector.buffers] = weights[selector.buffers], replica.reference[selector.buffers]
        for name, stage in self._pipeline:
            stage.send(update, self._context(name, order, lambda: weights, **training))
            update.values = update.selection.checked(update.values)
        update.parts = parts.checked(update.parts)
        if len(buffers) and update.selection.size:
            update.values = update.values.copy()
            update.values[selector.buffer_slots] = buffers
        replica.unconfirmed, update.taken = update.taken, None
        replica.learner.set_parameters(weights)
        return update

    # What its components are told, and what it tells of itself.

    def _context(
        self, name: str, order: Order, weights: Callable[[], Vector], **training: Any
    ) -> ClientContext:
        assert self.replica.reference is not None
        return ClientContext(
            order.round,
            self.spec.seeds.child(name, self.index),
            self.memory[name],
            client=self.index,
            select=self.network.selector,
            public=self.spec.public,
            global_weights=self.replica.reference,
            label_counts=self._label_counts,
            received=self.replica.received,
            local_updates=order.round_updates,
            scratch=self.scratch,
            budget=self.network.uplink_entries,
            read_weights=weights,
            take_group_scores=self.replica.learner.take_group_scores,
            **training,
        )

    def _training(self, order: Order) -> dict[str, Any]:
        """What `ClientContext` says of this round's training."""
        if not self.spec.describes_training:
            return {}
        engine, timetable, firing_rate = self.network.engine, self.spec.timetable, None
        activity = Activity(*(self._counts() - self.memory["client"].get("counts_at_start", 0)).tolist())
        if engine.hidden_neurons and "hidden_spikes" not in engine.uncounted:
            steps = timetable.examples_in(order.round_updates, len(self._shard)) * self._shard.steps
            firing_rate = activity.hidden_spikes / (engine.hidden_neurons * steps)
        return {"activity": activity, "firing_rate": firing_rate, "signal": self.replica.learner.signal()}

    def _counts(self) -> Counts:
        return as_counts([self.replica.learner.activity() or Activity()])[0]

    def _new_activity(self) -> tuple[Counts | None, list[str]]:
        """What it has done since the last call: a row for the total, and then one for each named layer."""
        counts = np.zeros((), np.int64)
        for learner in self.learners:
            if (total := learner.activity()) is None:
                return None, []
            layers = learner.layer_activity()
            counts = counts + as_counts([total, *layers.values()])
        return self._new("counts_reported", counts), list(layers)

    def _new(self, name: str, counts: Counts) -> Counts:
        """What has been added to these counts since it last noted them under this name."""
        memory = self.memory["client"]
        new, memory[name] = counts - memory.get(name, 0), counts
        return new

    def _measure(self, survey: Survey) -> ClientMetrics:
        began, learner, selector = time.perf_counter(), self.replica.learner, self.network.selector
        weights, scores = learner.peek(), {}
        size, drift = selector.norm(weights), selector.norm(weights, self.replica.reference)
        for split in survey.splits:
            assert self._score is not None
            scores[split] = self._score(self.network.engine, weights, split, self.index)
        own = weights if survey.weights else None
        return ClientMetrics(learner.signal(), size, drift, scores, own, time.perf_counter() - began)

    def inspect(self, step: int) -> Fault | None:
        """The first thing that the guard finds wrong in its learners' state."""
        faults = (self.spec.guard.inspect(own.inspected(), self.index, step) for own in self.learners)
        return next(filter(None, faults), None)

    def leave_device(self) -> None:
        """Give back what its learners hold of a GPU's memory."""
        for learner in self.learners:
            learner.leave_device()

    def state(self) -> State:
        """Its state under the keys of a checkpoint, without the global weights that it knows."""
        state = self.replica.state()
        for personal in self.learners[1:]:
            state |= nest("personal", personal.state())
        for component, memory in self.memory.items():
            state |= nest(component, memory)
        return state

    def restore(self, state: State, reference: Vector | None) -> None:
        """Carry on from a `state`, and the global weights that it then knew."""
        self._make_learners(np.zeros(self.network.engine.layout.size, np.float32), 0)
        self.replica.restore(state, reference)
        for personal in self.learners[1:]:
            personal.restore(unnest("personal", state))
        components = {name.partition("/")[0] for name in state if "/" in name}
        for component in components - {"learner", "personal", "received"}:
            self.memory[component] = unnest(component, state)


def answer(
    spec: FederationSpec, client: int, stage: str, round_index: int, topic: str, asked: State, scratch: State
) -> State:
    """A client's answer to a `Protocol` stage. It may have no model yet, and has only its `scratch`."""
    context = bare_context(spec, client, stage, round_index, scratch=scratch)
    return parts.checked(spec.protocols[stage].answer(topic, asked, context))


def train(clients: Sequence[Client], orders: Sequence[Order]) -> list[Fault | None]:
    """Make the local updates of each client's order. A GPU makes them side by side."""
    spec, faults = clients[0].spec, list[Fault | None]([None] * len(clients))
    rates = [spec.timetable.rates(order.first, order.updates, order.lr_factor) for order in orders]
    if not spec.guard.panic:
        _advance(clients, rates)
        return faults
    for update in range(max(map(len, rates))):
        _advance(clients, [own[update : update + 1] for own in rates])
        for place, (client, order) in enumerate(zip(clients, orders, strict=True)):
            step = min((order.first + update + 1) * spec.timetable.steps_per_update, order.step)
            faults[place] = client.inspect(step) if update < order.updates else None
        if any(faults):
            break
    return faults


def _advance(clients: Sequence[Client], rates: Sequence[Rates]) -> None:
    by_network: dict[ClientNetwork, list[tuple[Learner, Rates]]] = defaultdict(list)
    for client, own in zip(clients, rates, strict=True):
        engine = client.network.engine
        if not len(own):
            continue
        if engine.corrects_gradients or not client.spec.steers_learning:
            by_network[client.network] += [(learner, own) for learner in client.learners]
        else:
            for learner, correct in zip(client.learners, client.corrections, strict=True):
                corrections.advance(learner, own, correct)
    for network, pairs in by_network.items():
        network.engine.advance_each(*zip(*pairs, strict=True))
