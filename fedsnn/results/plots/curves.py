"""Figures over the time of training."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, Formatter, FuncFormatter, MaxNLocator

from fedsnn.errors import UsageError
from fedsnn.results.loading import Place, client_names, load_clients, load_metrics
from fedsnn.results.plots import style
from fedsnn.results.plots.style import Band, NothingToDraw
from fedsnn.results.quantities import main_metrics, split_name, with_bytes
from fedsnn.results.series import Series, groups, repetitions, require_column, series_of, spread, trial_keys

AXES = ("step", "round", "bytes", "uplink_bytes", "downlink_bytes", "simulated_seconds", "epsilon")
MOST_CLIENTS = 8


def learning_curves(
    results: Place | pd.DataFrame,
    value: str | None = None,
    *,
    against: str = "step",
    band: Band = "ci95",
    axes: Axes | None = None,
) -> Figure:
    """A column of `metrics.csv` as training goes on: its mean over the trials, inside a band.

    `value` is by default the runs' `metric`.
    `against` is step, round, bytes (both ways), uplink_bytes, downlink_bytes, simulated_seconds or epsilon.
    Where trials differ in that at an evaluation, the point lies at their mean, or at the largest ε.
    """
    style.require_band(band)
    against = {"steps": "step", "rounds": "round"}.get(against, against)
    if against not in AXES:
        raise UsageError(f"against={against!r} is not valid. Choose from: {', '.join(AXES)}.")
    table = _metrics(results)
    value = value or main_metrics(table)[0]
    require_column(table, value)
    lines, note = _lines(table.dropna(subset=[value, against]) if against in table else table[:0])
    if not lines:
        raise NothingToDraw(
            f"No evaluation has recorded {value}{'' if against == 'step' else f' and {against}'}."
        )
    target = axes or style.panels()[1][0]
    label, factor = style.result_label(table, value)
    curves = [_curve(line.rows, value, against) for line in lines]
    x_label = style.result_label(table, against)[0]
    ends = [curve["x"].max() for curve in curves if curve["x"].max() > 0]
    if against.endswith("bytes") and ends and max(ends) > 8 * min(ends):
        curves, x_label = [curve[curve["x"] > 0] for curve in curves], x_label.replace(")", ", log scale)")
        target.set_xscale("log")
    handles = _draw(target, curves, band, factor)
    if against.endswith("bytes") and target.get_xscale() == "log":
        style.plain_log_ticks(target.xaxis, EngFormatter("B", useMathText=False))
    elif against != "epsilon":
        target.xaxis.set_major_formatter(_short_numbers("B" if against.endswith("bytes") else ""))
        target.xaxis.set_major_locator(
            MaxNLocator(6, integer=against in ("step", "round"), steps=[1, 2, 5, 10])
        )
    style.label_panel(target, x_label, label, _note(curves, band) + note)
    style.add_legend(target, handles, [line.label for line in lines], beside=axes is None)
    return style.finished(axes or style.figure_of(target))


def firing_rates(results: Place | pd.DataFrame, *, band: Band = "ci95", axes: Axes | None = None) -> Figure:
    """The firing rate of each layer of one run, as training goes on."""
    style.require_band(band)
    table = _metrics(results)
    layers = [name for name in table if name.startswith("rate_") and table[name].notna().any()]
    if not layers:
        raise NothingToDraw("No evaluation has recorded the firing rates of layers.")
    lines, _ = _lines(table)
    if len(lines) > 1:
        raise UsageError("These results have several settings. Name one run, or one job of the sweep.")
    target = axes or style.panels()[1][0]
    curves = [_curve(lines[0].rows, name) for name in layers]
    handles = _draw(target, curves, band, 1)
    target.xaxis.set_major_formatter(_short_numbers())
    step_label = style.result_label(table, "step")[0]
    style.label_panel(target, step_label, "Firing rate (spikes per step)", _note(curves, band))
    style.add_legend(target, handles, [name.removeprefix("rate_") for name in layers], beside=axes is None)
    return style.finished(axes or style.figure_of(target))


def client_losses(
    results: Place | pd.DataFrame, *, band: Band = "ci95", owners: Mapping[int, str] | None = None
) -> Figure:
    """The loss of each client's own model on all classes, just before its rounds. Shows up to 8 clients.

    `owners` names the clients by their numbers. For a folder, they are by default those of `load_clients`.
    """
    style.require_band(band)
    table = _metrics(results)
    clients = [name for name in table if re.fullmatch(r"loss_w\d+", str(name)) and table[name].notna().any()]
    if not clients:
        raise NothingToDraw("No finished trial has scored the clients' own models: set client_losses=true.")
    if owners is None:
        owners = {}
        if not isinstance(results, pd.DataFrame):
            with suppress(UsageError):  # a study's folder may keep only its curves
                owners = client_names(load_clients(results))
    numbers = {name: int(name.removeprefix("loss_w")) for name in clients[:MOST_CLIENTS]}
    names = {name: owners.get(number, f"Client {number}") for name, number in numbers.items()}
    lines, note = _lines(table.dropna(subset=clients, how="all"))
    if len(clients) > len(names):
        note += f"; {len(names)} of {len(clients)} clients"
    if len(lines) == 1:
        drawn, labels = {"": [_curve(lines[0].rows, name) for name in names]}, list(names.values())
    else:
        drawn = {title: [_curve(line.rows, name) for line in lines] for name, title in names.items()}
        labels = [line.label for line in lines]
    across = min(len(drawn), 2)
    figure, panels = style.panels(-(-len(drawn) // across), across, sharey=True)
    means = pd.concat(curve["mean"] for curves in drawn.values() for curve in curves).astype(float)
    for panel, (title, curves) in zip(panels, drawn.items(), strict=False):
        handles = _draw(panel, curves, band, 1)
        panel.xaxis.set_major_formatter(_short_numbers())
        loss_label = f"{split_name(table)} loss of the own model"
        style.label_panel(panel, style.result_label(table, "step")[0], loss_label, _note(curves, band) + note)
        panel.set_title(title, loc="left")
    if 0 < 20 * means.min() < means.max():
        panels[0].set(yscale="log", ylim=(means.min() / 2, means.max() * 2))
        style.plain_log_ticks(panels[0].yaxis)
    for spare in panels[len(drawn) :]:
        spare.remove()
    style.add_legend(panels[0], handles, labels, beside=True)
    return style.finished(figure)


def _metrics(results: Place | pd.DataFrame) -> pd.DataFrame:
    table = results if isinstance(results, pd.DataFrame) else load_metrics(results)
    require_column(table, "step")
    return with_bytes(table)


def _lines(table: pd.DataFrame) -> tuple[list[Series], str]:
    """A line shows its finished trials. Only one that has none shows the others, and says so."""
    lines = []
    for label, rows in series_of(table):
        done = rows[rows["status"] == "finished"]
        state = "failed" if (rows["status"] == "failed").any() else "unfinished"
        lines.append(Series(label, done) if len(done) else Series(f"{label} ({state})".strip(), rows))
    return style.limited(lines)


def _curve(rows: pd.DataFrame, value: str, against: str = "step") -> pd.DataFrame:
    """Only the evaluations that all trials have: a mean must not jump because one of them stopped early."""

    def points(shared: str) -> pd.DataFrame:
        found = []
        for together in groups(rows.dropna(subset=value).sort_values(shared), [shared]):
            together = repetitions(together, value)
            found.append(
                {
                    "x": together[against].agg("max" if against == "epsilon" else "mean"),
                    **spread(together[value]),
                }
            )
        curve = pd.DataFrame(found, columns=["x", "trials", "mean", "std", "sem", "ci95", "min", "max"])
        return curve[curve["trials"] == curve["trials"].max()]

    # Where clients work unequally, trials may share their rounds and not their steps.
    by_round = "round" in rows and rows["round"].nunique() < rows["step"].nunique()
    by_round = by_round and (rows.groupby([*trial_keys(rows), "round"])["step"].nunique() == 1).all()
    return points("round" if by_round else "step")


def _draw(axes: Axes, curves: Sequence[pd.DataFrame], band: Band, factor: float) -> list[Artist]:
    handles: list[Artist] = []
    for index, curve in enumerate(curves):
        look = style.line_style(index)
        x, mean = (curve[name].to_numpy(float) for name in ("x", "mean"))
        handles += axes.plot(x, factor * mean, markevery=max(len(x) // 10, 1), **look)
        low, high = style.interval(curve, band, factor)
        axes.fill_between(x, low, high, color=look["color"], alpha=0.15, linewidth=0)
        if len(x) == 1:  # a band needs two points
            axes.vlines(x, low, high, color=look["color"], alpha=0.5)
    return handles


def _short_numbers(unit: str = "") -> Formatter:
    """A formatter that writes 20,000 as 20k, and numbers below 1 without a prefix."""
    large = EngFormatter(unit, sep=" " if unit else "", useMathText=False)
    return FuncFormatter(lambda value, _: large.format_data(value) if abs(value) >= 1 else f"{value:g}")


def _note(curves: Sequence[pd.DataFrame], band: Band) -> str:
    return style.spread_note([count for curve in curves for count in curve["trials"]], "bands", band)
