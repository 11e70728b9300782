"""Recordings that are listed first and read one at a time."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from fedsnn.data.examples import Cells, Example
from fedsnn.errors import DataError


class Recording(NamedTuple):
    split: str
    label: str
    handle: Any  # whatever its source needs to read it
    name: str  # the file that holds it, or the argument
    owner: str | None = None
    number: int | None = None  # its position in the source's split, if not its position in the list


def placed(recordings: Iterable[Recording]) -> Iterator[tuple[str, Recording]]:
    """Each recording with the words that say where it is."""
    seen: Counter[str] = Counter()
    for recording in recordings:
        number = seen[recording.split] if recording.number is None else recording.number
        seen[recording.split] += 1
        yield f"{recording.name}: {recording.split} recording {number}", recording


@contextmanager
def faults_at(place: str) -> Iterator[None]:
    """Readers and encoders say what is wrong; this adds where."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{place}: {error}") from error


def encoded(recordings: Sequence[Recording], encode: Callable[[Any], Cells]) -> Iterator[Example]:
    """The examples that `encode` makes from each recording's handle."""
    from tqdm import tqdm

    hidden = not sys.stderr.isatty()
    with tqdm(total=len(recordings), desc="Converting", delay=1, leave=False, disable=hidden) as progress:
        for place, recording in placed(recordings):
            with faults_at(place):
                cells = encode(recording.handle)
            yield Example(recording.split, recording.label, cells, recording.owner)
            progress.update()
