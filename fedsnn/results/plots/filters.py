"""What a saved model has learned to listen for."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedsnn.results.arrays import Arrays
from fedsnn.results.loading import Place
from fedsnn.results.plots import style
from fedsnn.results.plots.predictions import read_trial
from fedsnn.results.plots.style import NothingToDraw
from fedsnn.snn.bases import make_bases

MOST_NEURONS = 10
ACROSS = 5
STRONGEST = 3
SIDES: dict[str | None, tuple[str, str]] = {
    "signal": ("Channel", "Its input"),
    "audio": ("Band", "Its input"),
}


def learned_filters(run: Place, trial: int = 0) -> Figure:
    """How a spike at each input moves a neuron's potential, for up to ten neurons.

    Those are the outputs if the inputs reach them directly, and otherwise the first layer's neurons or
    kernels. A map sums each filter over its delays; the plot below it shows the neuron's strongest filters
    over time. Without rounds, the model is the first client's.
    """
    header, tensors = read_trial(run, trial, "final.h5", "model")
    filters, names, shape = _filters(header, tensors)
    filters, names = filters[:MOST_NEURONS], names[:MOST_NEURONS]
    maps, (across_label, down_label) = _maps(filters.sum(-1), shape)
    if len(shape) == 2 and shape == header["data"]["shape"]:
        kind = (header["data"].get("encoding") or {}).get("kind")
        across_label, down_label = SIDES.get(kind, (across_label, down_label))
    kinds, across = 1 + (filters.shape[-1] > 1), min(len(names), ACROSS)
    figure, flat = style.panels(kinds * -(-len(names) // across), across, (2.0 + 1.2 / across, 2.0))
    grid = np.array(flat, object).reshape(-1, kinds, across).transpose(0, 2, 1).reshape(-1, kinds)
    limit, peak = np.abs(maps).max() or 1, np.abs(filters).max() or 1
    for index, (name, panels) in enumerate(zip(names, grid, strict=False)):
        image = panels[0].imshow(maps[index], cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
        panels[0].set_title(name, fontsize=10)
        panels[0].set(xlabel=across_label, ylabel="" if index % across else down_label)
        panels[0].yaxis.set_major_locator(MaxNLocator(4, integer=True) if down_label else MaxNLocator(1))
        panels[0].yaxis.set_visible(bool(down_label))
        if kinds > 1:
            _draw_strongest(panels[1], filters[index], header["data"]["dt_ms"])
            panels[1].set(
                ylim=(-1.1 * peak, 1.1 * peak), ylabel="" if index % across else "Potential per spike"
            )
    for spare in grid[len(names) :].flat:
        spare.remove()
    label = "Potential per spike, summed over delays" if kinds > 1 else "Potential per spike"
    figure.colorbar(image, ax=list(grid[: len(names)].flat), label=label, aspect=15 * len(flat) / across)
    return style.finished(figure)


def _filters(header: dict[str, Any], tensors: Arrays) -> tuple[np.ndarray, list[str], list[int]]:
    """Neurons × inputs × delays, the neurons' names, and the shape of their inputs."""
    model, data = header["config"]["model"], header["data"]
    weights = tensors.get("synaptic", tensors.get("input", tensors.get("layer1.input")))
    if weights is None or model["_target_"] not in (
        "fedsnn.GLM",
        "fedsnn.LIF",
        "fedsnn.ALIF",
        "fedsnn.Stack",
    ):
        raise NothingToDraw("Filters are drawn for the built-in models.")
    if model["_target_"] == "fedsnn.Stack" and weights.ndim == 5:
        *shape, channels = weights.shape[1:]  # from models × side × side × channels in × channels out
        kernels = weights[0].reshape(-1, channels).T[:, :, None]
        return (
            kernels,
            [f"Channel {index}" for index in range(channels)],
            shape[:2] if shape[2] == 1 else shape,
        )
    weights, classes = weights[0, : data["inputs"]], data["classes"]
    names = [f"Hidden neuron {index}" for index in range(weights.shape[-1])]
    if "synaptic" in tensors and weights[..., -len(classes) :].any():
        weights = weights[..., -len(classes) :]
        names = [f"Output {style.shortened(name, 14)}" for name in classes]
    if weights.ndim == 2:
        return weights.T[:, :, None], names, data["shape"]
    bases = make_bases(model["basis"], model["bases"], model["length"], model["mu"])
    return np.einsum("jki,kd->ijd", weights[..., :MOST_NEURONS], bases), names, data["shape"]


def _maps(sums: np.ndarray, shape: list[int]) -> tuple[np.ndarray, tuple[str, str]]:
    """Each neuron's inputs as a picture. The first axis of the data is x, and polarities lie side by side."""
    if len(shape) == 2:
        return sums.reshape(-1, *shape).transpose(0, 2, 1), ("Input x", "Input y")
    if len(shape) == 3:
        side_by_side = sums.reshape(-1, *shape).transpose(0, 2, 3, 1).reshape(len(sums), shape[1], -1)
        return side_by_side, ("Input x, by polarity", "Input y")
    return sums[:, None], ("Input", "")


def _draw_strongest(axes: Any, filters: np.ndarray, dt_ms: float) -> None:
    delays = dt_ms * np.arange(1, filters.shape[1] + 1)
    for rank, source in enumerate(np.argsort(-np.square(filters).sum(1), kind="stable")[:STRONGEST]):
        axes.plot(delays, filters[source], label=str(source), **style.line_style(rank) | {"markersize": 3})
    axes.axhline(0, color="0.7", linewidth=0.8)
    axes.legend(title="input", fontsize=7, title_fontsize=7, frameon=False, handlelength=1, labelspacing=0.1)
    axes.set_xlabel("Delay (ms)")
    axes.spines[["top", "right"]].set_visible(False)
