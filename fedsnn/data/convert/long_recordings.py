"""The labelled parts of long recordings: as targets at each step, or divided in time."""

from collections import defaultdict
from collections.abc import Sequence

from fedsnn.data.convert.layouts import Part
from fedsnn.data.convert.tree import Entry
from fedsnn.data.examples import Recording, Segment
from fedsnn.data.raw_targets import SegmentTargets

# A beat is the target from 300 to 400 ms after its annotation, by when the network has seen all of it.
BEAT_SPAN_MS = (300, 400)


def with_spans(rows: Sequence[Recording]) -> list[Recording]:
    """One recording for each file, whose targets are the segments of its rows."""
    recordings = []
    for file, own in _by_file(rows).items():
        spans = SegmentTargets([_target_span(row.handle.segment) for row in own])
        recordings.append(own[0]._replace(label="", handle=Part(file), target=spans))
    return recordings


def rows_divided_in_time(rows: Sequence[Recording], test_from: float) -> list[Recording]:
    """The rows with their splits: the test set begins at the share `test_from` of a file's labelled time.

    A row that spans that moment is left out.
    """
    divided = []
    for own in _by_file(rows).values():
        spans = [(row.handle.segment.start_us, row.handle.segment.stop_us) for row in own]
        first, last = min(spans)[0], max(stop for _, stop in spans)
        moment = first + test_from * (last - first)
        for row, (start, stop) in zip(own, spans, strict=True):
            if stop <= moment or start >= moment:
                divided.append(row._replace(split="train" if stop <= moment else "test"))
    return divided


def _by_file(rows: Sequence[Recording]) -> dict[Entry, list[Recording]]:
    files = defaultdict(list)
    for row in rows:
        files[row.handle.file].append(row)
    return files


def _target_span(segment: Segment) -> Segment:
    if not segment.is_centred:
        return segment
    start, stop = ((segment.start_us + segment.stop_us) // 2 + 1000 * after for after in BEAT_SPAN_MS)
    return segment._replace(start_us=start, stop_us=stop)
