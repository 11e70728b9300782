"""The engine of split learning. One learner runs both sides of the cut."""

import copy
from dataclasses import astuple, replace
from functools import cached_property
from typing import Any

import numpy as np

from fedsnn.errors import UsageError
from fedsnn.learning.eprop import EProp
from fedsnn.learning.layout import Layout
from fedsnn.learning.loop import MinibatchLearner
from fedsnn.learning.protocol import Activity, Learner
from fedsnn.learning.rule import Rule, Task
from fedsnn.learning.split.counts import Counts, CutCounts
from fedsnn.learning.split.layer import Owners
from fedsnn.learning.split.network import with_cut
from fedsnn.learning.stack_engine import StackEngine
from fedsnn.learning.stack_rule import StackRule
from fedsnn.snn.leak import Leaky
from fedsnn.snn.model import Model
from fedsnn.snn.stack import Layered
from fedsnn.snn.trainable import Trainable


class SplitEngine(StackEngine):
    """A stack whose first `cut` layers lie on one client, and whose others lie on the server."""

    def __init__(self, rule: Rule, model: Model, task: Task, cut: int) -> None:
        if not (isinstance(rule, StackRule) and isinstance(model, Layered)):
            raise UsageError("Only a stack of layers can be cut. Use rule=bptt, ottt or eprop on one.")
        _require_cuttable(rule, model, task)
        super().__init__(rule, rule.stack_of(model), replace(task, engine="compiled"))
        self.lower = self.stack.layers[: self._place_of(cut) + 1]
        self.owners = self._owners()
        self.clients = int(self.owners[0].max()) + 1
        self.count_size += CutCounts.size(self.clients, len(self.lower))

    def _place_of(self, cut: int) -> int:
        """Where a client's top layer lies among the placed ones, which include those of shortcuts."""
        layers, count = self.stack.layers, len(self.stack.settings.layers)
        if cut > count:
            raise UsageError(
                f"federation.cut={cut} lies above the model's last layer, which is layer {count}."
            )
        place = [layer.name for layer in layers].index(f"layer{cut}") if count > 1 else len(layers) - 1
        below = {None, *(layer.name for layer in layers[:place])}
        if layers[place].skip or any({each.source, each.skip or ""} & below for each in layers[place + 1 :]):
            raise UsageError(
                f"federation.cut={cut} meets a skip, so more than one layer's spikes would cross it. "
                "Cut at a layer that no skip passes over or ends in."
            )
        return place

    def _owners(self) -> list[Owners]:
        sizes = self.stack.inputs, *(layer.feature_map.units for layer in self.lower)
        return [np.zeros(size, np.int64) for size in sizes]

    @cached_property
    def server_entries(self) -> int:
        """How many of the weights lie on the server."""
        held = {name for layer in self.lower for name in layer.shapes()}
        present = self.layout.views(self.layout.roles != Layout.ABSENT)
        return sum(int(own.sum()) for name, own in present.items() if name not in held)

    def _network_for(self, task: Task) -> Trainable:
        network = super()._network_for(task)
        if not isinstance(network, Leaky):
            return self._with_cut(network)
        network.network = self._with_cut(network.network)
        return network

    def _with_cut(self, whole: Any) -> Trainable:
        stack = copy.copy(self.stack)
        stack.count_size = self.count_size
        kind: Any = type(whole)
        return with_cut(kind)(stack, whole.options, whole.chunk, self.owners)

    def client_costs(self, learner: Learner) -> Counts:
        """For each client of a learner: the bytes that it has sent and received, and then its `Activity`."""
        assert isinstance(learner, MinibatchLearner)
        counts, updates, examples = learner._totals()
        cut_counts, activity = self.cut_counts(counts), self.client_activity(counts, updates, examples)
        return np.column_stack([cut_counts.uplink_bytes, cut_counts.downlink_bytes, activity.sum(1)])

    def cut_counts(self, counts: list[int]) -> CutCounts:
        """The part of a learner's counts that is kept for each client."""
        return CutCounts.within(np.array(counts), self.clients, len(self.lower))

    def client_activity(self, counts: list[int], updates: int, examples: int) -> Counts:
        """What the clients have done, as clients × layers × the fields of an `Activity`."""
        layers = self.layer_activity(counts, updates, examples)
        return as_array([[layers[layer.name] for layer in self.lower]])


def _require_cuttable(rule: StackRule, model: Layered, task: Task) -> None:
    if task.engine == "torch" or task.device != "cpu":
        raise UsageError("A network that is cut runs on the compiled engine. Leave out engine and device.")
    if isinstance(rule, EProp) and rule.feedback != "backprop" and len(model.stack().layers) > 1:
        raise UsageError(
            "Under rule=eprop only a stack of one layer can be cut, since each further layer would need a "
            "learning signal of its own from across the cut. Use rule.feedback=backprop, or another rule."
        )
    if rule.clip_norm is not None:
        raise UsageError("rule.clip_norm needs the whole gradient in one place, and this network is cut.")
    if task.objective.needs_autograd:
        raise UsageError(
            f"The loss {type(task.objective).__name__} may read any layer or run other weights, so it needs "
            "the whole network in one place, and this one is cut."
        )


def as_array(activities: list[list[Activity]]) -> Counts:
    """Each client's layers' activities, with the fields along the last axis."""
    return np.array([[astuple(layer) for layer in layers] for layers in activities], np.int64)
