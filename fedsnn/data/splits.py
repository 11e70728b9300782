"""Choosing examples: a validation split, and samples in which the classes keep their balance."""

import hashlib
import math
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedsnn.data.digests import connected
from fedsnn.data.examples import VALIDATION, Dealing
from fedsnn.data.names import name_key
from fedsnn.data.store import Store
from fedsnn.errors import UsageError

Indices = NDArray[np.int64]
Validation = float | Literal["source"]  # a share of the training split, or the source's own split

DEFAULT_VALIDATION = 0.2


class Division(NamedTuple):
    """The examples that a run trains on, and those that it validates on."""

    training: Indices  # into the store's training split
    validation: Indices  # into `validation_split`
    validation_split: str


class TrainedOwners(NamedTuple):
    """How many of the people whose examples are scored also have examples that were trained on."""

    trained: int
    scored: int

    @property
    def sentence(self) -> str:
        """The counts in words, for a run's result."""
        if self.scored == 1:
            return f"The one person scored was {'also' if self.trained else 'not'} trained on."
        if not self.trained:
            return f"None of the {self.scored:,} people scored was trained on."
        some = "All" if self.trained == self.scored else f"{self.trained:,} of the"
        return (
            f"{some} {self.scored:,} people scored {'was' if self.trained == 1 else 'were'} also trained on."
        )


def trained_owners(store: Store, training: Indices, split: str, scored: Indices) -> TrainedOwners | None:
    """Whether the owners of the `scored` examples of a split were trained on. None without owners."""
    trained, tested = store.owners("train"), store.owners(split)
    if trained is None or tested is None:
        return None
    people = set(tested[scored].tolist())
    return TrainedOwners(len(people.intersection(trained[training].tolist())), len(people))


def default_validation(store: Store) -> Validation:
    """What a run validates on, if it needs to and was not told."""
    return "source" if store.validates_itself else DEFAULT_VALIDATION


def training_and_validation(
    store: Store, choice: Validation, generator: np.random.Generator, dealing: Dealing = "balanced"
) -> Division:
    """A run's division of the data. A share is held out as the test set was: by owner, or from each class."""
    labels = store.labels("train")
    if store.tests_only_copies and dealing != "legacy":
        raise UsageError(
            "Every test recording equals or overlaps a training recording, so an accuracy would mean "
            "nothing. Give recordings that differ, or rows of a labels file that lie apart."
        )
    if choice == "source":
        if VALIDATION not in store.splits:
            raise UsageError(
                "validation=source needs data with a validation split: give a share, such as 0.2."
            )
        return Division(np.arange(len(labels)), np.arange(len(store.labels(VALIDATION))), VALIDATION)
    if not choice:
        return Division(np.arange(len(labels)), np.arange(0), "train")
    if store.hold_out == "time":
        held, spared = held_in_time(store, np.arange(len(labels)), choice)
    else:
        held = spared = _held_for_validation(store, choice, generator, dealing)
    if not held.any():
        raise UsageError("There are too few different training recordings to hold out a validation split.")
    return Division(np.flatnonzero(~spared), np.flatnonzero(held), "train")


def held_in_time(
    store: Store, examples: Indices, share: float
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which of these examples lie in the last share of their recording, and which must not be trained on.

    The second array also marks the examples just before, whose samples or targets reach into that share.
    """
    encoding = store.encoding or {}
    window_ms, horizon_ms = store.steps * store.dt_ms, (encoding.get("targets") or {}).get("horizon_ms") or 0
    margin = math.ceil((window_ms + horizon_ms) / (encoding.get("stride_ms") or window_ms) - 1e-3) - 1
    recordings = store.digests("train").recordings[examples]
    firsts = np.flatnonzero(np.append(True, recordings[1:] != recordings[:-1]))
    sizes = np.diff(firsts, append=len(examples))
    later = (firsts + sizes).repeat(sizes) - np.arange(len(examples))  # 1 for a recording's last example
    held = np.minimum(np.ceil(share * sizes - 0.5).clip(1), sizes - margin - 1).clip(0).repeat(sizes)
    return later <= held, (held > 0) & (later <= held + margin)


def _held_for_validation(
    store: Store, share: float, generator: np.random.Generator, dealing: Dealing
) -> NDArray[np.bool_]:
    groups: NDArray[Any]
    labels, owners = store.labels("train"), store.owners("train")
    if owners is not None and (owners == owners[0]).all():
        owners = None
    if dealing == "hashed":
        salt = f"validation {generator.integers(1 << 62)}"
        return held_by_hash(store.groups("train") if owners is None else owners, share, salt)
    if owners is not None and store.hold_out == "owner":
        groups = owners if dealing == "legacy" else _joined_owners(owners, store.groups("train"))
        return held_groups(groups, np.zeros(len(labels)), share, generator)
    if store.hold_out == "example":
        groups = np.arange(len(labels)) if dealing == "legacy" else first_members(store.groups("train"))
    else:
        groups = store.digests("train").recordings if dealing == "legacy" else store.groups("train")
    return held_groups(
        groups, labels[first_members(groups)] if dealing == "legacy" else labels, share, generator
    )


def _joined_owners(owners: NDArray[np.str_], groups: NDArray[np.uint64]) -> Indices:
    """A number for each example's owner, which is the same for owners who share a recording."""
    numbers = np.unique(owners, return_inverse=True)[1]
    return numbers[connected(numbers + 1, groups)]


def first_members(groups: NDArray[Any]) -> Indices:
    """For each item, the position of the first item of its group."""
    _, firsts, group_of = np.unique(groups, return_index=True, return_inverse=True)
    return firsts[group_of]


def held_groups(
    groups: NDArray[Any], labels: NDArray[Any], share: float, generator: np.random.Generator
) -> NDArray[np.bool_]:
    """Which items are held out, if `share` of each class's groups is, and every class keeps one.

    Groups that hold several classes are dealt as one more class.
    """
    _, firsts, group_of = np.unique(groups, return_index=True, return_inverse=True)
    classes = np.unique(labels, return_inverse=True)[1]
    strata = classes[firsts]
    strata[group_of[classes != strata[group_of]]] = -1
    held = np.isin(group_of, hold_out(strata, share, generator)[1])
    while len(lost := np.setdiff1d(classes, classes[~held])):
        held[group_of == group_of[np.argmax(classes == lost[0])]] = False
    return held


def held_by_hash(groups: NDArray[Any], share: float, salt: str) -> NDArray[np.bool_]:
    """Which items are held out, if each group's own name decides that, with the chance `share`.

    Only where chance would leave one side empty do the groups at the ends change sides.
    """
    names, group_of = np.unique(groups, return_inverse=True)
    hashes = (hashlib.sha256(ascii((salt, name_key(str(name)))).encode()).digest() for name in names.tolist())
    draws = np.array([int.from_bytes(digest[:8]) / 2**64 for digest in hashes])
    held = draws < share
    held[draws.argmin()] = True
    held[draws.argmax()] = False
    return held[group_of]


def by_class(labels: ArrayLike, generator: np.random.Generator) -> list[Indices]:
    """The positions of each class that is present, shuffled."""
    labels = np.asarray(labels)
    shuffled = generator.permutation(len(labels))
    order = shuffled[np.argsort(labels[shuffled], kind="stable")]
    return np.split(order, np.flatnonzero(labels[order][1:] != labels[order][:-1]) + 1)


def hold_out(labels: ArrayLike, share: float, generator: np.random.Generator) -> tuple[Indices, Indices]:
    """Sorted positions (kept, held), with `share` of each class held.

    Every class keeps at least one example. Unless `share` is 0, it also gives one if it has two.
    """
    if not 0 <= share < 1:
        raise UsageError(f"The share to hold out must be at least 0 and below 1, not {share}.")
    held = np.zeros(len(np.asarray(labels)), bool)
    for members in by_class(labels, generator):
        count = max(int(share * len(members) + 0.5), int(share > 0))
        held[members[: min(count, len(members) - 1)]] = True
    return np.flatnonzero(~held), np.flatnonzero(held)


def even_sample(labels: ArrayLike, count: int, generator: np.random.Generator) -> Indices:
    """Sorted positions of `count` examples (or all), taken from the classes in turn."""
    if count < 0:
        raise UsageError(f"Cannot sample {count} examples.")
    classes = by_class(labels, generator)
    turn = np.empty(len(np.asarray(labels)))
    for members, precedence in zip(classes, generator.permutation(len(classes)), strict=True):
        turn[members] = np.arange(len(members)) * len(classes) + precedence
    return np.sort(np.argsort(turn)[:count])


def scored_sample(
    store: Store, split: str, examples: Indices, count: int | None, generator: np.random.Generator
) -> Indices:
    """At most `count` of these examples. Pieces that follow on come from the start of each recording."""
    if not (continues := store.continues(split)[examples]).any():
        return examples[even_sample(store.labels(split)[examples], count or len(examples), generator)]
    places = np.arange(len(examples))
    turn = places - np.maximum.accumulate(np.where(continues, 0, places))
    return examples[np.sort(np.lexsort((generator.random(len(turn)), turn))[:count])]
