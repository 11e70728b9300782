"""Working out the kind, the names and the scale of a source's targets."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fedsnn.data.convert.recordings import visited
from fedsnn.data.encoders.moments import Moments
from fedsnn.data.examples import Recording, listed, natural_order
from fedsnn.data.names import one_spelling
from fedsnn.data.raw_targets import NO_CLASS, TargetCells, class_names, label_names, numbers_of
from fedsnn.data.targets import TargetKind
from fedsnn.errors import DataError, UsageError

_MOST_CLASSES = 10_000


class TargetSurvey(NamedTuple):
    """The kind, the names and the scale of a source's targets."""

    task: TargetKind
    names: tuple[str, ...]
    moments: Moments  # of the training split's values


def survey_targets(
    recordings: Sequence[Recording],
    cells_of: Callable[[Recording], TargetCells],
    task: TargetKind | None,
    columns: Sequence[str] | None,
    exact: bool,
) -> TargetSurvey:
    """The kind and the names of the targets. `columns` names them, and `exact` keeps a and A apart."""
    moments, words, widths = Moments(), set[str](), set[int]()
    is_text = is_fraction = is_float = is_several = False
    for _, recording, cells in visited(recordings, cells_of, whole=True):
        widths.add(cells.shape[1])
        numbers = numbers_of(cells)
        is_text |= numbers is None
        if numbers is not None:
            is_fraction |= bool((abs(numbers - np.rint(numbers)) > 0).any())
            is_float |= cells.dtype.kind not in "biu"
            is_several |= bool(((numbers == 1).sum(axis=1) > 1).any())
            if recording.split == "train" and len(widths) == 1:
                moments.add(numbers)
        if task != "values" and not is_fraction and len(words) <= _MOST_CLASSES:
            words.update(class_names(np.unique(cells)))
    if len(widths) > 1:
        raise DataError(
            f"Some targets have {min(widths)} numbers and others {max(widths)}: give all as many."
        )
    (width,), words = widths, words - {NO_CLASS}
    are_flags = width > 1 and words <= {"0", "1"}
    if (
        task is None
        and not (is_text or is_fraction or (are_flags and is_several))
        and (is_float or width > 1)
    ):
        raise UsageError(
            "The targets are whole numbers, which leaves open what they are. Set data.task=classes, "
            f"data.task=values{', or data.task=labels for several classes at once' * are_flags}."
        )
    if task is None and is_text and not is_fraction:
        _refuse_words_among_numbers(words)
    task = task or ("values" if is_fraction else "labels" if are_flags else "classes")
    if (task == "values" and is_text) or (
        task != "values" and (is_fraction or (width > 1 and not are_flags))
    ):
        held = "words" if is_text else "fractions" if is_fraction else "several numbers other than 0 and 1"
        raise UsageError(f"data.task={task} does not fit the targets, which hold {held}.")
    if task == "labels" and width > 1 and "0" not in words:
        raise UsageError(
            "No label is ever 0, so a network that always says yes would score 100%. Write 0 where a label "
            "does not apply: −1 and an empty cell stand for no target."
        )
    if task == "values" or width > 1:
        names = columns or (["value"] if width == 1 else map(str, range(width)))
        return TargetSurvey(task, tuple(names), moments)
    if len(words) > _MOST_CLASSES:
        raise UsageError(
            f"The targets have over {_MOST_CLASSES:,} classes. For numbers, set data.task=values."
        )
    if task == "labels":
        words = {name for word in words for name in label_names(word)}
    spellings = {} if exact else one_spelling(words)
    return TargetSurvey(
        task, tuple(sorted({spellings.get(name, name) for name in words}, key=natural_order)), moments
    )


def _refuse_words_among_numbers(words: set[str]) -> None:
    """Refuse to guess at mostly numeric targets, since one stray word would make each number a class."""
    others = sorted(word for word in words if numbers_of(np.array([word])) is None)
    if 2 * len(others) < len(words):
        raise UsageError(
            f"The targets are numbers, except for {listed(others, 3)}. Leave those cells empty, or set "
            "data.task=classes."
        )
