"""Dividing a source's recordings into splits, with copies and overlapping rows on one side."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Annotated, TypeVar

import numpy as np

from fedsnn.data.digests import connected
from fedsnn.data.examples import VALIDATION, Dealing, Example, Recording, listed, natural_order
from fedsnn.data.names import name_key, one_spelling
from fedsnn.data.splits import held_by_hash, held_groups
from fedsnn.errors import UsageError
from fedsnn.seeds import Seeds
from fedsnn.settings import Range

TestShare = Annotated[float, Range(above=0, below=1)]
Owned = TypeVar("Owned", Recording, Example)

_TEST_SHARE = 0.2


def with_test_split(
    recordings: Sequence[Recording],
    share: float | None,
    dealing: Dealing,
    identify: Callable[[Sequence[Recording]], list[int]],
) -> tuple[list[Recording], str]:
    """The recordings with a share of them moved to the test split, the same for every seed, and a note.

    `identify` gives each recording a number that its copies and the rows that overlap it share.
    """
    share = share or _TEST_SHARE
    training = [recording for recording in recordings if recording.split != VALIDATION]
    owners = {recording.owner for recording in training}
    if dealing == "hashed" and None not in owners and len(owners) > 1:
        held = held_by_hash(np.array([recording.owner for recording in training]), share, "test split")
    elif dealing == "hashed":
        held = held_by_hash(np.array(identify(training), np.uint64), share, "test split")
    else:
        labels, alone = np.array([recording.label for recording in training]), np.arange(len(training))
        groups = alone if dealing == "legacy" else connected(np.array(identify(training), np.uint64))
        held = held_groups(groups, labels, share, Seeds(("test split",)).generator())
        if not held.any():  # the store will mark such a test split as one of copies
            held = held_groups(alone, labels, share, Seeds(("test split",)).generator())
    split = [
        recording._replace(split="test" if held[number] else "train", number=number, given_split=False)
        for number, recording in enumerate(training)
    ]
    split += [recording for recording in recordings if recording.split == VALIDATION]
    return split, f"Chose data.test_share={share:g}: {held.sum():,} recordings are held out for testing."


def with_one_spelling(items: Sequence[Recording], exact_labels: bool = False) -> Sequence[Recording]:
    """The recordings with one spelling for each owner and, unless `exact_labels`, for each class."""
    labels = {} if exact_labels else one_spelling({item.label for item in items})
    owners = one_spelling({item.owner for item in items if item.owner})
    return list(respelt(items, labels, owners)) if labels or owners else items


def respelt(items: Iterable[Owned], labels: dict[str, str], owners: dict[str, str]) -> Iterator[Owned]:
    """The items, with the labels and owners that these tables name replaced."""
    for item in items:
        yield item._replace(
            label=labels.get(item.label, item.label), owner=owners.get(item.owner or "", item.owner)
        )


def trained_on(owners: Sequence[str] | str | None, items: Iterable[Owned]) -> Iterator[Owned]:
    """The items without the training ones of other owners than these."""
    if owners is None:
        yield from items
        return
    wanted = _by_key(owners)
    keys: dict[str | None, str | None] = {None: None}  # of the owners who have training items
    for item in items:
        if item.split == "train" and item.owner not in keys:
            keys[item.owner] = name_key(item.owner or "")
        if item.split != "train" or keys[item.owner] in wanted:
            yield item
    if missing := [name for key, name in wanted.items() if key not in keys.values()]:
        known = listed(sorted((name for name in keys if name), key=natural_order))
        cure = f"choose some of {known}" if known else "for a folder, set data.owner_pattern"
        raise UsageError(f"data.owners names {listed(missing)}, who has no training recording: {cure}.")


def tested_on(owners: Sequence[str] | str | None, items: Iterable[Owned]) -> Iterator[Owned]:
    """The items with these owners as the test set. Other owners' test recordings join the training split."""
    if owners is None:
        yield from items
        return
    wanted = _by_key(owners)
    keys: dict[str, str] = {}  # of the owners that were seen
    for item in items:
        if item.owner is None:
            raise UsageError(
                "data.test_owners needs an owner for every recording. For a folder, set data.owner_pattern."
            )
        key = keys.get(item.owner) or keys.setdefault(item.owner, name_key(item.owner))
        yield item._replace(
            split="test" if key in wanted else "train" if item.split == "test" else item.split
        )
    missing = [name for key, name in wanted.items() if key not in keys.values()]
    if missing or set(wanted) == set(keys.values()):
        cause = f"names {listed(sorted(missing))}, whom the data lacks" if missing else "names all"
        raise UsageError(
            f"data.test_owners {cause}: choose some of {listed(sorted(keys, key=natural_order))}."
        )


def _by_key(owners: Sequence[str] | str) -> dict[str, str]:
    return {name_key(name): name for name in ([owners] if isinstance(owners, str) else owners)}
