"""Recordings that are listed first and read one at a time."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, NamedTuple

from fedsnn.data.examples import Cells, Example
from fedsnn.data.splits import hold_out
from fedsnn.errors import DataError
from fedsnn.seeds import Seeds
from fedsnn.settings import Range

TestShare = Annotated[float, Range(above=0, below=1)]
_TEST_SHARE = 0.2


class Recording(NamedTuple):
    split: str
    label: str
    handle: Any  # whatever its source needs to read it
    name: str  # the file that holds it, or the argument
    owner: str | None = None
    number: int | None = None  # its position in the source's split, if not its position in the list
    given_split: bool = (
        True  # false where we chose the split, so that its name would mean nothing to the user
    )


def with_test_split(recordings: Sequence[Recording], share: float | None) -> tuple[list[Recording], str]:
    """Move a share of each class to the test split, the same for every seed, and say so."""
    share = share or _TEST_SHARE
    labels = [recording.label for recording in recordings]
    held = set(hold_out(labels, share, Seeds(("test split",)).generator())[1].tolist())
    split = [
        recording._replace(split="test" if number in held else "train", number=number, given_split=False)
        for number, recording in enumerate(recordings)
    ]
    return split, f"Chose data.test_share={share:g}: {len(held):,} recordings are held out for testing."


def placed(recordings: Iterable[Recording]) -> Iterator[tuple[str, Recording]]:
    """Each recording with the words that say where it is."""
    seen: Counter[str] = Counter()
    for recording in recordings:
        number = seen[recording.split] if recording.number is None else recording.number
        seen[recording.split] += 1
        split = f"{recording.split} " if recording.given_split else ""
        yield f"{recording.name}: {split}recording {number}", recording


@contextmanager
def faults_at(place: str) -> Iterator[None]:
    """Readers and encoders say what is wrong; this adds where."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{place}: {error}") from error


def encoded(recordings: Sequence[Recording], encode: Callable[[Any], Cells]) -> Iterator[Example]:
    """The examples that `encode` makes from each recording's handle."""
    for place, recording in _with_progress(placed(recordings), len(recordings)):
        with faults_at(place):
            cells = encode(recording.handle)
        yield Example(recording.split, recording.label, cells, recording.owner)


def _with_progress(items: Iterable[Any], total: int) -> Iterable[Any]:
    if not sys.stderr.isatty():
        return items
    from tqdm import tqdm

    return tqdm(items, "Converting", total, delay=1, leave=False)
