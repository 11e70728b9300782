"""Sharing the training examples out among clients."""

import heapq
import itertools
import logging
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from fedsnn.data.examples import listed, natural_order
from fedsnn.data.names import matching_class
from fedsnn.data.splits import Indices, by_class
from fedsnn.data.store import Store
from fedsnn.errors import UsageError
from fedsnn.settings import PositiveCount, Range, Settings, Share

log = logging.getLogger("fedsnn")

_FITTING_ROUNDS = 500
_MOST_FITTED_CLIENTS = 2000
_MIXING_ROUNDS = 10


@dataclass(frozen=True, kw_only=True)
class Partition(Settings):
    """A way to share examples out. A subclass implements `deal`."""

    section = "partition"

    @property
    def needs_classes(self) -> bool:
        """Whether it means nothing unless each example has one class."""
        return False

    def assign(
        self, store: Store, examples: Indices, clients: int, generator: np.random.Generator
    ) -> list[Indices]:
        """Each client's sorted, non-empty share of `examples`, which index the training split."""
        examples = np.asarray(examples, np.int64)
        if store.target_coding and self.needs_classes:
            raise UsageError(
                "This partition deals examples by their class, and these have other targets. "
                "Use partition=iid, unequal or natural."
            )
        if store.task == "classes" and len(store.classes) < 2:
            raise UsageError(
                f"The data has only the class {store.classes[0]}, so any network would score 100%: "
                "give two or more, in data.source and data.classes."
            )
        # The pieces of one stretch stay with one client, so only the first of each is dealt.
        begins = ~(store.continues("train")[examples] & (np.diff(examples, prepend=-2) == 1))
        if not 1 <= clients <= (count := int(begins.sum())):
            what = "training examples" if begins.all() else "stretches of recordings"
            raise UsageError(
                f"clients={clients} cannot share {count:,} {what}: set clients between 1 and {count}."
            )
        client_of = self.deal(store, examples[begins], clients, generator)[begins.cumsum() - 1]
        order = np.lexsort((examples, client_of))
        bounds = np.append(np.searchsorted(client_of[order], np.arange(clients)), len(examples))
        if empty := np.flatnonzero(np.diff(bounds) == 0).tolist():
            raise UsageError(f"The partition leaves clients {listed(empty)} without examples: use fewer.")
        in_order = examples[order]
        return [in_order[start:stop] for start, stop in itertools.pairwise(bounds.tolist())]

    def natural_clients(self, store: Store, examples: Indices) -> int | None:
        """The number of clients, where the data decides it."""
        return None

    def deal(self, store: Store, examples: Indices, clients: int, generator: np.random.Generator) -> Indices:
        """The client of each example, or -1 for none."""
        raise UsageError(f"{type(self).__name__} is not a partition: choose one, such as partition=iid.")


@dataclass(frozen=True, kw_only=True)
class IIDPartition(Partition):
    """Equal shards, each with the class balance of the whole."""

    def deal(self, store: Store, examples: Indices, clients: int, generator: np.random.Generator) -> Indices:
        client_of = np.empty(len(examples), np.int64)
        order = np.concatenate(by_class(store.labels("train")[examples], generator))
        client_of[order] = generator.permutation(clients)[np.arange(len(examples)) % clients]
        return client_of


@dataclass(frozen=True, kw_only=True)
class LabelPartition(Partition):
    """A partition in which each client has its own classes, as the share `eta` of its examples.

    Unless `classes` lists them, the sorted classes are cut into contiguous blocks. With more clients
    than classes, each client has one class, and larger classes have more clients.
    """

    eta: Share = 1
    classes: tuple[tuple[str, ...], ...] | None = None

    @property
    def needs_classes(self) -> bool:
        """With its defaults, it shares examples that have no class equally."""
        return self != LabelPartition()

    def deal(self, store: Store, examples: Indices, clients: int, generator: np.random.Generator) -> Indices:
        labels = store.labels("train")[examples]
        present, sizes = np.unique(labels, return_counts=True)
        names = [store.classes[label] for label in present]
        own = _blocks(sizes, clients) if self.classes is None else self._listed(names, clients)
        amounts = self._amounts(own, sizes)
        if unused := [name for name, amount in zip(names, amounts.sum(axis=0), strict=True) if not amount]:
            log.warning("No client trains on class %s, which the test set still holds.", listed(unused))
        client_of = _deal_amounts(labels, amounts, generator)
        if self.eta < 1:
            _fill_empty(client_of, clients, generator)
        return client_of

    def _listed(self, names: list[str], clients: int) -> NDArray[np.bool_]:
        assert self.classes is not None
        if len(self.classes) != clients or not all(self.classes):
            raise UsageError(f"partition.classes needs one non-empty list for each of the {clients} clients.")
        if unknown := [name for own in self.classes for name in own if not matching_class(name, names)]:
            raise UsageError(f"partition.classes names {listed(unknown)}: choose from {listed(names)}.")
        return np.array(
            [np.isin(names, [str(matching_class(name, names)) for name in own]) for own in self.classes]
        )

    def _amounts(self, own: NDArray[np.bool_], sizes: Indices) -> NDArray[np.float64]:
        """Examples by client and class, fitted in turn to the share `eta` and to the class sizes."""
        if self.eta == 1:
            return sizes * _shares(own.astype(float), 0)
        if len(own) > _MOST_FITTED_CLIENTS:  # most are alike, so each kind is fitted once, with its weight
            kinds, kind_of, counts = np.unique(own, axis=0, return_inverse=True, return_counts=True)
            return (self._fitted(kinds, sizes, counts) / counts[:, None])[kind_of]
        return self._fitted(own, sizes, np.ones(len(own), np.int64))

    def _fitted(self, own: NDArray[np.bool_], sizes: Indices, weights: Indices) -> NDArray[np.float64]:
        amounts = np.ones(own.shape) * weights[:, None]
        for _ in range(_FITTING_ROUNDS):
            mix = self.eta * _shares(amounts * own, 1) + (1 - self.eta) * _shares(amounts * ~own, 1)
            amounts = sizes * _shares(mix * amounts.sum(axis=1, keepdims=True), 0)
        reached = (_shares(amounts, 1) * own).sum(axis=1)
        if abs(reached - self.eta).max() > 0.01:
            worst = reached[abs(reached - self.eta).argmax()]
            raise UsageError(
                f"partition.eta={self.eta:g} cannot be met with these classes: a client would get "
                f"{worst:.2f}. Bring it nearer to 1, or change clients or partition.classes."
            )
        return amounts


@dataclass(frozen=True, kw_only=True)
class DirichletPartition(Partition):
    """A partition that shares each class out in proportions drawn from Dirichlet(`alpha`).

    The smaller `alpha`, the more uneven. A client left with nothing takes one example from the largest.
    """

    alpha: Annotated[float, Range(at_least=1e-6, at_most=1e9)] = 0.5
    needs_classes = True

    def deal(self, store: Store, examples: Indices, clients: int, generator: np.random.Generator) -> Indices:
        labels = store.labels("train")[examples]
        sizes = np.unique(labels, return_counts=True)[1]
        proportions = generator.dirichlet(np.full(clients, self.alpha), len(sizes)).T
        client_of = _deal_amounts(labels, proportions * sizes, generator)
        _fill_empty(client_of, clients, generator)
        return client_of


@dataclass(frozen=True, kw_only=True)
class NaturalPartition(Partition):
    """One client for each owner (a speaker, a writer, a device), in the order of their names."""

    def natural_clients(self, store: Store, examples: Indices) -> int:
        return len(np.unique(_owners(store)[examples]))

    def deal(self, store: Store, examples: Indices, clients: int, generator: np.random.Generator) -> Indices:
        found, owner_of = np.unique(_owners(store)[examples], return_inverse=True)
        names = sorted(found.tolist(), key=natural_order)
        if len(names) != clients:
            raise UsageError(
                f"partition=natural makes one client for each owner ({listed(names)}): "
                f"set clients={len(names)}, not {clients}, or leave it out."
            )
        client_of = {name: client for client, name in enumerate(names)}
        return np.array([client_of[name] for name in found.tolist()])[owner_of]


@dataclass(frozen=True, kw_only=True)
class ShardPartition(Partition):
    """A partition that gives each client `per_client` random classes, each shared equally by its clients."""

    per_client: PositiveCount = 2
    needs_classes = True

    def deal(self, store: Store, examples: Indices, clients: int, generator: np.random.Generator) -> Indices:
        classes = by_class(store.labels("train")[examples], generator)
        sizes, each = np.array(list(map(len, classes))), self.per_client
        most = np.minimum(sizes, clients)
        if not (each <= len(sizes) <= clients * each <= most.sum()):
            raise UsageError(
                f"clients={clients} cannot each have partition.per_client={each} of these {len(sizes)} "
                "classes, with every class used and an example in every share. Change one of the two."
            )
        seats = np.repeat(np.arange(len(sizes)), _seats(sizes, clients * each, most))
        # No class has more seats than there are clients, so no column of this table holds one twice.
        own = seats.reshape(each, clients).T[generator.permutation(clients)]
        _mix(own, generator)
        client_of = np.empty(len(examples), np.int64)
        for label, members in enumerate(classes):
            takers = generator.permutation(np.flatnonzero((own == label).any(axis=1)))
            client_of[members] = takers[np.arange(len(members)) % len(takers)]
        return client_of


@dataclass(frozen=True, kw_only=True)
class UnequalPartition(Partition):
    """Random examples, in shards whose sizes follow a log-normal distribution with the spread `sigma`."""

    sigma: Annotated[float, Range(at_least=0, at_most=10)] = 1.0

    def deal(self, store: Store, examples: Indices, clients: int, generator: np.random.Generator) -> Indices:
        weights = generator.lognormal(0, self.sigma, clients).cumsum()
        beyond_the_first = np.rint(weights / weights[-1] * (len(examples) - clients)).astype(np.int64)
        return generator.permutation(np.repeat(np.arange(clients), 1 + np.diff(beyond_the_first, prepend=0)))


def _owners(store: Store) -> NDArray[np.str_]:
    owners = store.owners("train")
    if owners is None:
        raise UsageError(
            "partition=natural needs data with owners, such as data=fsdd or a folder with data.owner_pattern."
        )
    return owners


def _seats(sizes: Indices, total: int, most: Indices | None = None) -> Indices:
    """One seat for each class, and each further one for the class that keeps the most examples a seat."""
    seats, limits = [1] * len(sizes), [total] * len(sizes) if most is None else most.tolist()
    counts = sizes.tolist()
    claims = [(-count / 2, label) for label, count in enumerate(counts) if limits[label] > 1]
    heapq.heapify(claims)
    for _ in range(total - len(sizes)):
        _, label = heapq.heappop(claims)
        seats[label] += 1
        if seats[label] < limits[label]:
            heapq.heappush(claims, (-counts[label] / (seats[label] + 1), label))
    return np.array(seats)


def _mix(own: Indices, generator: np.random.Generator) -> None:
    """Let random pairs of clients swap one of their classes, where neither then has one twice."""
    clients, each = own.shape
    for _ in range(_MIXING_ROUNDS * each):
        ones, others = generator.permutation(clients)[: clients // 2 * 2].reshape(2, -1)
        here, there = generator.integers(each, size=(2, len(ones)))
        given, taken = own[ones, here], own[others, there]
        fits = (own[others] != given[:, None]).all(axis=1) & (own[ones] != taken[:, None]).all(axis=1)
        own[ones[fits], here[fits]], own[others[fits], there[fits]] = taken[fits], given[fits]


def _blocks(sizes: Indices, clients: int) -> NDArray[np.bool_]:
    """Which classes are each client's own, shaped clients × classes."""
    classes = np.arange(len(sizes))
    if clients <= len(sizes):
        return np.array([np.isin(classes, block) for block in np.array_split(classes, clients)])
    return np.repeat(classes, _seats(sizes, clients))[:, None] == classes


def _shares(amounts: NDArray[np.float64], axis: int) -> NDArray[np.float64]:
    totals = amounts.sum(axis=axis, keepdims=True)
    return np.divide(amounts, totals, out=np.zeros(amounts.shape), where=totals > 0)


def _deal_amounts(labels: Indices, amounts: NDArray[np.float64], generator: np.random.Generator) -> Indices:
    """Give each client its amount of each class, rounded up or down without bias."""
    client_of = np.full(len(labels), -1)
    for members, wanted in zip(by_class(labels, generator), amounts.T, strict=True):
        takers = generator.permutation(np.flatnonzero(wanted))
        if len(takers):
            points = np.arange(len(members)) + generator.uniform(1e-6, 1 - 1e-6)
            client_of[members] = takers[np.searchsorted(np.cumsum(wanted[takers])[:-1], points)]
    return client_of


def _fill_empty(client_of: Indices, clients: int, generator: np.random.Generator) -> None:
    """Each empty client in turn takes a random example from the largest."""
    sizes = np.bincount(client_of[client_of >= 0], minlength=clients)
    order = np.argsort(client_of, kind="stable")
    starts = np.searchsorted(client_of[order], np.arange(clients))
    largest = [(-int(sizes[client]), client) for client in np.flatnonzero(sizes > 1).tolist()]
    heapq.heapify(largest)
    held: dict[int, list[int]] = {}
    for client in np.flatnonzero(sizes == 0).tolist():
        if not largest or largest[0][0] == -1:
            return
        donor = largest[0][1]
        if donor not in held:
            held[donor] = order[starts[donor] : starts[donor] + sizes[donor]].tolist()
        client_of[held[donor].pop(generator.integers(len(held[donor])))] = client
        heapq.heapreplace(largest, (-len(held[donor]), donor))
