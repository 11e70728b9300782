"""Figures of the final score, against a setting or against its cost."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullLocator

from fedsnn.errors import UsageError
from fedsnn.results.loading import Place, load, settings_of
from fedsnn.results.plots import style
from fedsnn.results.plots.style import Band, NothingToDraw
from fedsnn.results.quantities import epsilon_meaning, main_metrics, with_bytes
from fedsnn.results.rows import shown, value_text
from fedsnn.results.series import groups, repetitions, require_column, series_of, spread

KEY_LABELS = {
    "tau": "tau (local updates between rounds)",
    "rate": "rate (values per synapse per local update)",
    "budget": "budget (values per synapse per round)",
    "local_epochs": "local_epochs (passes over a shard in a round)",
    "examples": "examples (per client)",
    "model.hidden": "model.hidden (neurons)",
    "uplink.bits": "uplink.bits (bits per value)",
    "partition.eta": "eta (share of examples from a client's own classes)",
    "channel.loss": "channel.loss (share of messages lost)",
    "channel.snr_db": "Signal-to-noise ratio (dB)",
    "method": "",
}
SPECIAL_TICKS = {("tau", "inf"): "never", ("rate", "null"): "dense", ("partition.eta", "null"): "no split"}
MOST_VALUE_TICKS = 9


def accuracy_against(
    results: Place | pd.DataFrame,
    key: str,
    value: str | None = None,
    *,
    lines: bool = True,
    band: Band = "ci95",
    axes: Axes | None = None,
) -> Figure:
    """The final metric, or another result, against one setting. `band` chooses what the bars span.

    With `lines=False` each combination of the settings is a lone point, as suits a search.
    """
    style.require_band(band)
    table, value = _finished(results, value)
    if key not in settings_of(table):
        raise UsageError(f"{key} is not a setting of this table. It has: {', '.join(settings_of(table))}.")
    target = axes or style.panels()[1][0]
    along = _tied(table, key) if lines else [name for name in settings_of(table) if name != "split"]
    series, note = style.limited(series_of(table, along))
    places = _lay_out(target, key, table[key])
    label, factor = style.result_label(table, value)
    handles, trials = [], []
    for index, (_, rows) in enumerate(series):
        points = _points(rows, value, pool_seeds=key != "seed")
        x = np.array([places[value_text(setting)] for setting in points[key]])
        on_scale = np.array([_is_finite(setting) for setting in points[key]])
        if not any(map(_is_finite, table[key])):  # side by side, above each name
            x = x + 0.5 * ((index + 0.5) / len(series) - 0.5)
        handles.append(_draw(target, x, points, on_scale & lines, index, band, factor))
        trials += list(points["trials"])
    axis = f"{key} {epsilon_meaning(table)}".strip() if key == "privacy.epsilon" else KEY_LABELS.get(key, key)
    style.label_panel(target, axis, label, style.spread_note(trials, "bars", band) + note)
    style.add_legend(target, handles, [line.label for line in series], beside=axes is None)
    return style.finished(axes or style.figure_of(target))


def accuracy_against_tau(
    results: Place | pd.DataFrame, *, band: Band = "ci95", axes: Axes | None = None
) -> Figure:
    """The final metric against tau, with a line for each rate.

    `tau=inf`, which leaves only the last round, stands apart as "never".
    """
    return accuracy_against(results, "tau", band=band, axes=axes)


def accuracy_against_bytes(
    results: Place | pd.DataFrame,
    value: str | None = None,
    *,
    along: Sequence[str] | None = None,
    both_ways: bool = False,
    band: Band = "ci95",
    axes: Axes | None = None,
) -> Figure:
    """The final metric against the uplink bytes of a trial, over all its clients and rounds.

    `along` names the settings that vary along a line: by default the rate, or tau if there is only one rate.
    `both_ways` adds the downlink.
    """
    style.require_band(band)
    (table, value), traffic = _finished(results, value), "bytes" if both_ways else "uplink_bytes"
    require_column(table, traffic)
    table = table[table[traffic] > 0]
    if table.empty:
        raise NothingToDraw("No finished trial has sent any bytes.")
    if along is None:
        along = _tied(table, "rate" if table["rate"].nunique(dropna=False) > 1 else _work_key(table))
    target = axes or style.panels()[1][0]
    series, note = style.limited(series_of(table, along))
    label, factor = style.result_label(table, value)
    handles, trials = [], []
    for index, (_, rows) in enumerate(series):
        points = _points(rows, value)
        sent = points[traffic].to_numpy(float)
        handles.append(_draw(target, sent, points, np.ones(len(sent), bool), index, band, factor))
        trials += list(points["trials"])
    target.set(xscale="log", xlim=(table[traffic].min() / 1.6, table[traffic].max() * 1.6))
    style.plain_log_ticks(target.xaxis, EngFormatter("B", useMathText=False))
    note = style.spread_note(trials, "bars", band) + note
    name = "Traffic both ways," if both_ways else "Uplink traffic"
    style.label_panel(target, f"{name} of all clients (bytes, log scale)", label, note)
    style.add_legend(target, handles, [line.label for line in series], beside=axes is None)
    return style.finished(axes or style.figure_of(target))


def _finished(results: Place | pd.DataFrame, value: str | None) -> tuple[pd.DataFrame, str]:
    """The trials that have the result, and its name, which by default is that of their metric."""
    table = with_bytes(results if isinstance(results, pd.DataFrame) else load(results))
    value = value or main_metrics(table)[0]
    require_column(table, value)
    if table[value].isna().all():
        raise NothingToDraw(f"No trial has finished with a value of {value}.")
    return table.dropna(subset=value), value


def _work_key(table: pd.DataFrame) -> str:
    return "local_epochs" if "local_epochs" in table and table["tau"].isna().all() else "tau"


def _tied(table: pd.DataFrame, key: str) -> list[str]:
    """The keys that vary together with this one: where a budget was given, tau = budget / rate."""
    by_budget = "budget" in table and table["budget"].notna().all()
    if by_budget and key in ("tau", "budget", "rate"):
        return [key, "budget" if key == "tau" else "tau"]
    return [key]


def _points(rows: pd.DataFrame, value: str, *, pool_seeds: bool = True) -> pd.DataFrame:
    """A point, with its mean and spread, for each combination of the settings."""
    keys, points = settings_of(rows), []
    for group in groups(rows, [key for key in keys if key != "seed" or not pool_seeds]):
        group = repetitions(group, value)
        sent = {name: group[name].mean() for name in ("uplink_bytes", "bytes") if name in group}
        points.append({key: group[key].iloc[0] for key in keys} | sent | spread(group[value]))
    return pd.DataFrame(points)


def _draw(
    axes: Axes, x: np.ndarray, points: pd.DataFrame, joined: np.ndarray, index: int, band: Band, factor: float
) -> Artist:
    look, order = style.line_style(index), np.argsort(x, kind="stable")
    mean = factor * points["mean"].to_numpy(float)
    unjoined: dict[str, Any] = {**look, "linestyle": "none"}
    low, high = style.interval(points, band, factor)
    axes.errorbar(x, mean, np.abs([mean - low, high - mean]), capsize=2.5, elinewidth=1, **unjoined)
    order = order[joined[order]]
    return axes.plot(x[order], mean[order], **(look if len(order) > 1 else unjoined))[0]


def _is_finite(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _lay_out(axes: Axes, key: str, column: pd.Series) -> dict[str, float]:
    """Set the axis up, and give each value its place: numbers to scale, and all others after them."""
    values = {value_text(value): value for value in column}
    numbers = sorted(float(value) for value in values.values() if _is_finite(value))
    others = [text for text, value in values.items() if not _is_finite(value)]
    low, high = (numbers[0], numbers[-1]) if numbers else (0, 0)
    logarithmic = low > 0 and high / low >= 8 and np.median(numbers) < 0.45 * (low + high)
    if logarithmic:
        axes.set_xscale("log")
        style.plain_log_ticks(axes.xaxis)
        axes.xaxis.set_minor_locator(NullLocator())
    steps = np.arange(1, len(others) + 1)
    beyond = high * (high / low) ** (steps / 4) if logarithmic else high + ((high - low) / 4 or 1) * steps
    places = {value_text(number): number for number in numbers} | dict(
        zip(others, beyond.tolist(), strict=True)
    )
    if len(numbers) <= MOST_VALUE_TICKS or others:
        ticks = numbers if len(numbers) <= MOST_VALUE_TICKS else [low, numbers[len(numbers) // 2], high]
        names = [SPECIAL_TICKS.get((key, text), style.shortened(text, 24)) for text in others]
        texts = [f"{tick:.3g}" if len(shown(key, tick)) > 7 else shown(key, tick) for tick in ticks] + names
        slanted: dict[str, Any] = {"rotation": 30, "ha": "right"} if sum(map(len, texts)) > 42 else {}
        axes.set_xticks([*ticks, *beyond], texts, parse_math=False, **slanted)
    if not numbers:
        axes.set_xlim(0.5, len(others) + 0.5)
    return places
