"""The look that all figures share."""

import io
import textwrap
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from fedsnn.errors import UsageError
from fedsnn.results.quantities import quantity, titled
from fedsnn.results.series import Series

# Okabe and Ito's colours, less the yellow that fades on white. Markers tell lines apart without colour.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
DASHES = ("-", "--", ":", "-.")
MOST_LINES = 14
MOST_TICKS, LONGEST_TICK = 60, 20  # names along an axis, and letters in one
TICK_INCHES = 0.14  # the height of a tick label in the small font
LETTER_INCHES = 0.065  # the width of one of its letters
BANDS = {
    "ci95": "95% confidence",
    "std": "one standard deviation",
    "sem": "one standard error",
    "range": "lowest to highest",
}
Band = Literal["ci95", "std", "sem", "range"] | None


class NothingToDraw(UsageError):
    """These results lack what a figure shows. The report leaves that figure out, and says why."""


class NotebookFigure(Figure):
    """A figure that a notebook can show without pyplot."""

    def _repr_png_(self) -> bytes:
        """Notebooks show other figures only once pyplot has been loaded."""
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def panels(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (5.0, 3.8), **options: Any
) -> tuple[Figure, list[Axes]]:
    """A figure and its axes, row by row. `size` is that of one, in inches; `options` go to `subplots`."""
    figure = NotebookFigure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False, **options).flat)


def line_style(index: int) -> dict[str, Any]:
    """The colour, marker and dashes of a figure's line with this number."""
    return {
        "color": COLOURS[index % len(COLOURS)],
        "marker": MARKERS[index % len(MARKERS)],
        "linestyle": DASHES[index // len(COLOURS) % len(DASHES)],
        "markersize": 5,
    }


def result_label(table: pd.DataFrame, value: str) -> tuple[str, float]:
    """The label of a result's axis, and the factor to its unit."""
    name, unit, _ = quantity(table, value)
    return titled(name, unit), 100 if unit == "%" else 1


def limited(series: list[Series]) -> tuple[list[Series], str]:
    """As many lines as a figure can tell apart, and a note if those are not all."""
    note = f"; the first {MOST_LINES} of {len(series)}" if len(series) > MOST_LINES else ""
    return series[:MOST_LINES], note


def interval(points: pd.DataFrame, band: Band, factor: float = 1) -> tuple[np.ndarray, np.ndarray]:
    """The lower and upper ends of each point's band, cut off at what is possible."""
    mean = points["mean"].to_numpy(float)
    if band == "range":
        return factor * points["min"].to_numpy(float), factor * points["max"].to_numpy(float)
    half = points[band].to_numpy(float) if band else np.full_like(mean, np.nan)
    floor, ceiling = 0 if (mean >= 0).all() else -np.inf, 1 if factor == 100 else np.inf
    return factor * np.maximum(mean - half, floor), factor * np.minimum(mean + half, ceiling)


def require_band(band: Band) -> None:
    """Refuse a kind of band that does not exist."""
    if band is not None and band not in BANDS:
        raise UsageError(f"band={band!r} is not valid. Choose from: {', '.join(BANDS)}, or None.")


def spread_note(trials: Sequence[float], marks: str, band: Band) -> str:
    """A figure's note on how many trials it averages, and on what its bands or bars span."""
    fewest, most = int(min(trials)), int(max(trials))
    if most == 1:
        return "One trial"
    mean = f"Mean of {fewest if fewest == most else f'{fewest} to {most}'} trials"
    return f"{mean}; {marks}: {BANDS[band]}" if band else mean


def plain_log_ticks(axis: Axis, formatter: Any = None) -> None:
    """Label a logarithmic axis with plain numbers, and not with powers of ten."""
    low, high = axis.get_view_interval()
    steps = (1,) if high / low > 300 else (1, 2, 5) if high / low > 5 else (1, 1.5, 2, 3, 4, 5, 6, 8)
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_major_formatter(formatter or FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def name_ticks(axis: Axis, names: Sequence[str]) -> None:
    """Name the classes or clients along an axis of an image: all that have room, or an even choice."""
    axes: Any = axis.axes
    is_across = axis is axes.xaxis
    inches = axes.get_position().size * figure_of(axes).get_size_inches()
    room = max(int(inches[0 if is_across else 1] / (0.7 * TICK_INCHES)), 1)  # laying out will add some
    places = range(0, len(names), -(-len(names) // min(room, MOST_TICKS)))
    texts = [shortened(names[place], LONGEST_TICK) for place in places]
    upright = is_across and sum(len(text) + 1 for text in texts) > 8 * inches[0]
    axis.set_ticks(places, texts, rotation=90 if upright else 0, parse_math=False)
    if len(places) > 12:
        axis.set_tick_params(labelsize=8)


def shortened(text: str, width: int) -> str:
    """The text with its middle left out, if it is longer than `width`."""
    return text if len(text) <= width else f"{text[: width // 2]}…{text[-((width - 1) // 2) :]}"


def wrapped(text: str, width: int) -> str:
    """A label, broken into lines."""
    return textwrap.fill(shortened(text, 130), width)


def label_panel(axes: Axes, x: str, y: str, note: str = "") -> None:
    """Give a panel its axis labels, its grid and a note above it."""
    axes.set(xlabel=x, ylabel=y)
    axes.annotate(
        note, (1, 1.01), xycoords="axes fraction", ha="right", va="bottom", fontsize=8, color="0.35"
    )
    axes.grid(color="0.9")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


def add_legend(axes: Axes, handles: Sequence[Artist], labels: Sequence[str], *, beside: bool) -> None:
    """Add a legend: beside the plot, in a figure that grows to hold it, or inside the user's panel."""
    if not any(labels):
        return
    texts = [wrapped(label, 46) for label in labels]
    if not beside:
        axes.legend(handles, texts, fontsize=9, framealpha=0.85, edgecolor="none")
        return
    figure, lines = figure_of(axes), [line for text in texts for line in text.splitlines()]
    figure.legend(handles, texts, loc="outside right center", fontsize=9, frameon=False)
    width, height = figure.get_size_inches()
    figure.set_size_inches(width + 0.7 + 0.07 * max(map(len, lines)), max(height, 0.2 * len(lines)))


def figure_of(axes: Axes) -> Figure:
    """The whole figure that a panel belongs to."""
    return axes.figure.figure  # through a subfigure, if there is one


def finished(artist: Figure | Axes) -> Figure:
    """The figure, with all its text taken literally: a name with two dollar signs is no formula."""
    for text in artist.findobj(Text):
        if "mathdefault" not in text.get_text():  # as matplotlib's own tick labels may have
            text.set_parse_math(False)
    return artist if isinstance(artist, Figure) else figure_of(artist)
