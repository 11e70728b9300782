"""How well a model serves each client, on held-out data like that client's own."""

import math

import numpy as np
from numpy.typing import NDArray

from fedsnn.data import NaturalPartition, Spikes
from fedsnn.learning.layout import Vector
from fedsnn.models.scoring import score
from fedsnn.planning.setup import Setup

Measured = dict[str, float]  # by metric; empty for a client that has nothing to be scored on


class ClientScores:
    """The scores of a model for each client.

    A client is scored on what `local_test` held out of its shard. Without that, it is scored on its owner's
    test examples, or else on the test examples of its classes.
    """

    def __init__(self, setup: Setup, class_counts: NDArray[np.int64]) -> None:
        plan = setup.plan
        self._setup, self._class_counts, (split, indices) = setup, class_counts, plan.scored
        self._examples = plan.evaluation_sets[plan.config.split]
        self._class_sizes = np.bincount(self._examples.labels, minlength=class_counts.shape[1])
        owners, self._train_owners = plan.store.owners(split), plan.store.owners("train")
        self._by_owner: dict[str, list[int]] = {}
        for place, owner in enumerate([] if owners is None else owners[indices].tolist()):
            self._by_owner.setdefault(owner, []).append(place)
        # A real owner is more than a mix of classes. Without their own examples, nothing is measured.
        is_natural = isinstance(plan.config.partition, NaturalPartition)
        self._classes_will_do = not (is_natural or self._examples.targets)

    def _owners_places(self, client: int) -> list[int] | None:
        return self._by_owner.get(self.owner(client) or "") if self._by_owner else None

    def owner(self, client: int) -> str | None:
        """The person whose examples a client holds, if they are all of one."""
        if self._train_owners is None:
            return None
        owners = set(self._train_owners[self._setup.shards[client]].tolist())
        return owners.pop() if len(owners) == 1 else None

    def of_predictions(
        self, clients: list[int], weights: Vector, predictions: NDArray[np.int64]
    ) -> list[Measured]:
        """These clients' scores of one model, whose predictions on the run's scored examples are known."""
        if self._setup.held_out or self._examples.targets:
            return [self.of_model(client, weights) for client in clients]
        correct = predictions == self._examples.labels
        by_class = np.bincount(self._examples.labels, correct, len(self._class_sizes))
        shares = self._class_counts[clients] * (self._class_sizes > 0)
        with np.errstate(invalid="ignore"):
            mixed = (shares * (by_class / np.maximum(self._class_sizes, 1))).sum(1) / shares.sum(1)
        accuracies: list[Measured] = []
        for client, of_mix in zip(clients, mixed.tolist(), strict=True):
            if places := self._owners_places(client):
                accuracies.append({"accuracy": float(correct[places].mean())})
            else:
                is_known = self._classes_will_do and not math.isnan(of_mix)
                accuracies.append({"accuracy": of_mix} if is_known else {})
        return accuracies

    def of_model(self, client: int, weights: Vector) -> Measured:
        """One client's scores of any model, which is run here."""
        setup = self._setup
        if setup.held_out:
            held = setup.held_out[client]
            return self._measured(weights, setup.plan.store.read("train", held)) if len(held) else {}
        places = self._owners_places(client)
        if places is None:
            is_held = self._class_counts[client, self._examples.labels] > 0
            places = np.flatnonzero(is_held & self._classes_will_do).tolist()
        if not places:
            return {}
        examples = self._examples.take(places)
        if examples.targets:
            return self._measured(weights, examples)
        predictions = np.full(len(self._examples), -1)
        predictions[places] = score(setup.engine, weights, examples, setup.seeds).predictions
        return self.of_predictions([client], weights, predictions)[0]

    def _measured(self, weights: Vector, examples: Spikes) -> Measured:
        setup, plan = self._setup, self._setup.plan
        result = score(setup.engine, weights, examples, setup.seeds, own=plan.config.metrics)
        return result.named(plan.store.classes)
