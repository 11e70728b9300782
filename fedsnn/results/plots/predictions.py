"""Figures from a trial's `predictions.h5`: what the model answered, and what each client trained on."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from fedsnn.errors import UsageError
from fedsnn.results.arrays import Arrays, open_arrays
from fedsnn.results.loading import Place, client_names, load_clients
from fedsnn.results.plots import style
from fedsnn.results.plots.style import NothingToDraw
from fedsnn.results.run_folder import RunFolder
from fedsnn.results.sweep_folder import SweepFolder

MOST_WRITTEN_CELLS = 20  # a side


def read_trial(run: Place, trial: int, name: str, kind: str) -> tuple[dict[str, Any], Arrays]:
    """The header and the arrays of one of a trial's files."""
    if SweepFolder(Path(run)).holds_sweep:
        raise UsageError(f"{run} is a sweep. Name one job's folder, as in the column `folder` of its table.")
    path = RunFolder(Path(run)).trial(trial) / name
    if not path.exists():
        raise NothingToDraw(f"Trial {trial} has no {name}: it has not finished, or this is no run's folder.")
    with open_arrays(path, kind) as file:
        return file.header, file.read()


def confusion_matrix(run: Place, trial: int = 0, *, axes: Axes | None = None) -> Figure:
    """Draw how each class was answered. Without rounds, this counts all the clients' models."""
    header, arrays = read_trial(run, trial, "predictions.h5", "predictions")
    if header.get("task", "classes") != "classes":
        raise NothingToDraw(f"The targets are {header['task']}, and not classes.")
    classes = header["classes"]
    counts = np.zeros((len(classes), len(classes)))
    for predictions in arrays["predictions"]:
        np.add.at(counts, (arrays["labels"], predictions), 1)
    with np.errstate(invalid="ignore"):  # a class without examples stays blank
        shares = 100 * counts / counts.sum(1, keepdims=True)
    target = axes or style.panels(size=_size(classes, classes, 4.4))[1][0]
    counted = "targets" if header.get("per_step") else "examples"
    _heat_map(target, shares, 100, classes, classes, f"Share of the class's {header['split']} {counted} (%)")
    target.set(xlabel="Predicted class", ylabel="True class")
    return style.finished(axes or style.figure_of(target))


def class_holdings(run: Place, trial: int = 0, *, axes: Axes | None = None) -> Figure:
    """Draw how many training examples of each class each client holds."""
    header, arrays = read_trial(run, trial, "predictions.h5", "predictions")
    if "task" in header:
        raise NothingToDraw("These examples do not have one class each.")
    if not len(holdings := arrays["holdings"]):
        raise NothingToDraw("Real sites do not tell which classes they hold.")
    names = client_names(load_clients(run).query("trial == @trial"))
    clients = [names.get(client, str(client)) for client in range(1, len(holdings) + 1)]
    target = (
        axes
        or style.panels(size=_size(header["classes"], clients, min(1.5 + 0.22 * len(clients), 4.4)))[1][0]
    )
    _heat_map(target, holdings, holdings.max(), header["classes"], clients, "Training examples")
    target.set(xlabel="Class", ylabel="Client")
    return style.finished(axes or style.figure_of(target))


def _size(across: list[str], down: list[str], least_height: float) -> tuple[float, float]:
    """In inches, with room for every name that is shown."""

    def side(names: list[str], others: list[str]) -> float:
        margin = style.LETTER_INCHES * min(max(map(len, others)), style.LONGEST_TICK)
        return style.TICK_INCHES * min(len(names), style.MOST_TICKS) + margin

    return max(5.4, 1.8 + side(across, down)), max(2.4, least_height, 0.9 + side(down, across))


def _heat_map(
    axes: Axes, cells: np.ndarray, top: float, across: list[str], down: list[str], label: str
) -> None:
    image = axes.imshow(cells, cmap="Blues", vmin=0, vmax=top, aspect="auto", interpolation="nearest")
    axes.figure.colorbar(image, ax=axes, label=label, ticks=MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
    style.name_ticks(axes.xaxis, across)
    style.name_ticks(axes.yaxis, down)
    if max(cells.shape) <= MOST_WRITTEN_CELLS:
        for row, column in np.argwhere(cells > 0):
            cell, size = cells[row, column], 8 if cells.shape[1] <= 12 else 6
            text, colour = f"{cell:.0f}" if cell >= 1 else "<1", "white" if cell > 0.6 * top else "black"
            axes.text(column, row, text, ha="center", va="center", fontsize=size, color=colour)


def spike_rasters(source: Place | ArrayLike, trial: int = 0, *, examples: int = 6) -> Figure:
    """A run's output spikes, for one example each of its first classes, with the true class shaded.

    `source` may also be any array of spikes, shaped examples × steps × neurons.
    """
    if not isinstance(source, str | os.PathLike):
        spikes = np.asarray(source)[:examples]
        if spikes.ndim < 3 or not spikes.size:
            raise UsageError(f"Spikes must be shaped examples × steps × neurons, not {np.shape(source)}.")
        titles = [f"Example {index}" for index in range(len(spikes))]
        figure, _ = _rasters(spikes.reshape(*spikes.shape[:2], -1), titles, 1, "Time (steps)", "Neuron")
        return style.finished(figure)

    header, arrays = read_trial(source, trial, "predictions.h5", "predictions")
    if "task" in header:
        raise NothingToDraw("These examples do not have one class each.")
    spikes, classes = arrays["output_spikes"], header["classes"]
    if not spikes.size:
        raise NothingToDraw("This model's outputs do not spike.")
    labels, predictions = arrays["labels"][: len(spikes)], arrays["predictions"][0]
    firsts = np.unique(labels, return_index=True)[1][:examples]
    short = [style.shortened(name, 12) for name in classes]
    titles = [f"Class {short[labels[index]]},\npredicted {short[predictions[index]]}" for index in firsts]
    height = max(2.5, 0.7 + style.TICK_INCHES * min(len(classes), style.MOST_TICKS))
    figure, panels = _rasters(spikes[firsts], titles, header["dt_ms"], "Time (ms)", "Output neuron", height)
    for panel in panels:
        style.name_ticks(panel.yaxis, classes)
    for panel, label in zip(panels, labels[firsts], strict=True):
        panel.axhspan(label - 0.5, label + 0.5, color=style.COLOURS[5], alpha=0.3, linewidth=0)
    return style.finished(figure)


def _rasters(
    spikes: np.ndarray, titles: list[str], dt: float, x: str, y: str, height: float = 2.5
) -> tuple[Figure, list[Axes]]:
    count, steps, neurons = spikes.shape
    across, reach = min(count, 3), max(0.4, neurons / 200)  # a mark stays visible among many neurons
    figure, panels = style.panels(-(-count // across), across, (3.1, height), sharex=True, sharey=True)
    for panel, example, title in zip(panels, spikes, titles, strict=False):
        when, who = np.nonzero(example)
        panel.vlines(dt * (when + 0.5), who - reach, who + reach, color="black", linewidth=1)
        panel.set(xlim=(0, dt * steps), ylim=(neurons - 0.5, -0.5))
        panel.set_title(title, fontsize=10)
        panel.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    for spare in panels[count:]:
        spare.remove()
    figure.supxlabel(x, fontsize=10)
    figure.supylabel(y, fontsize=10)
    return figure, panels[:count]
