"""Draw the studies' figures from their kept tables."""

import argparse
from collections.abc import Callable
from pathlib import Path

from matplotlib.figure import Figure

import fedsnn
from experiments.studies import traffic
from fedsnn import plots

ROOT = Path(__file__).resolve().parents[2]
RESULTS = ROOT / "experiments" / "results" / "studies"
DATA = {"digits": "Digits, simulated camera", "nmnist": "N-MNIST subset"}


def _with_one_legend(figure: Figure) -> Figure:
    for legend in [axes.get_legend() for axes in figure.axes]:
        legend.remove()
    labels = [text.get_text() for text in legend.get_texts()]
    figure.legend(legend.legend_handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)
    return figure


def _side_by_side(study: str, results: Path, draw: Callable[..., Figure]) -> Figure:
    names = [name for name in DATA if (results / f"{study}_{name}").is_dir()]
    figure, panels = plots.panels(1, len(names), sharey=True)
    for name, panel in zip(names, panels, strict=True):
        draw(results / f"{study}_{name}", axes=panel)
        panel.set_title(f"{DATA[name]}: 1 against 7", fontsize=11, pad=16)
    return _with_one_legend(figure)


def frontier(results: Path) -> Figure:
    table = fedsnn.load(results / "frontier_digits")
    figure, panels = plots.panels(1, 2, (5, 4.2))
    for panel, title in zip(panels, (f"{DATA['digits']}: ten classes", "The top, enlarged"), strict=True):
        plots.accuracy_against_bytes(table, along=["rate", "tau"], axes=panel)
        panel.set_title(title, fontsize=11, pad=16)
    best = 100 * fedsnn.summarise(table)["mean"].max()
    panels[1].set_ylim(best - 7.5, best + 1)
    return _with_one_legend(figure)


def channels(results: Path) -> Figure:
    _, (left, right) = plots.panels(1, 2, sharey=True)
    plots.accuracy_against(results / "packet_loss_digits", "channel.loss", axes=left)
    return plots.accuracy_against(results / "noise_digits", "channel.snr_db", axes=right)


def eta(results: Path) -> Figure:
    return plots.accuracy_against(results / "eta_digits", "partition.eta")


def privacy(results: Path) -> Figure:
    table = fedsnn.load(results / "privacy_mnist")
    table = table[["method", "privacy.epsilon", "split", "trial", "accuracy"]]
    return plots.accuracy_against(table, "privacy.epsilon", band="range")


def skewed_labels(results: Path) -> Figure:
    metrics = fedsnn.load_metrics(results / "skewed_labels_mnist")
    figure, panels = plots.panels(1, 2, (5, 4.2), sharey=True)
    groups = {
        "Other steps and weights": ["fedavg", "scaffold", "fednova", "fedavgm", "fedyogi", "feddyn"],
        "Other losses and draws": ["fedavg", "fedprox", "calibrated", "moon", "fedlec", "probe"],
    }
    for panel, (title, methods) in zip(panels, groups.items(), strict=True):
        own = metrics[metrics["method"].isin(methods)]
        curves = own[["method", "split", "trial", "status", "step", "round", "accuracy"]]
        plots.learning_curves(curves, against="round", band=None, axes=panel)
        panel.set_title(title, fontsize=11, pad=16)
        panel.set_ylim(60, 93)
    return figure


def slow_clients(results: Path) -> Figure:
    figure = plots.learning_curves(results / "slow_clients_mnist", against="simulated_seconds", band="range")
    figure.axes[0].set_ylim(70, 96)
    return figure


def bytes_at_equal_accuracy(results: Path) -> Figure:
    trials = fedsnn.load(results / "bytes_arabic_commands")
    runs, (figure, (axes,)) = traffic.runs(trials), plots.panels(size=(8, 4.6))
    best = 100 * runs.query("method == 'dense'")["accuracy"].max()
    axes.axhspan(best - 1, best, color="0.93", label="Within one point of the best dense run")
    lines = {"dense": ("Dense float32", "#0072B2", "o"), "coded": ("Entropy-coded", "#D55E00", "s")}
    for method, (label, colour, marker) in lines.items():
        own = runs[runs["method"] == method]
        points = own["megabytes"], 100 * own["accuracy"], 100 * own["std"]
        axes.errorbar(*points, color=colour, marker=marker, capsize=3, label=label)
    small = traffic.savings(trials).query("below_best <= 0.01").iloc[0]
    start = small["megabytes"], 100 * small["accuracy"]
    end = small["megabytes"] * small["interpolated_saving"], start[1]
    axes.annotate("", start, end, arrowprops={"arrowstyle": "->", "shrinkA": 2, "shrinkB": 5})
    note = f"{small['interpolated_saving']:.0f}× fewer bytes"
    axes.annotate(note, end, (-23, -13), textcoords="offset points", ha="right", weight="bold")
    axes.set(xscale="log", xlabel="Megabytes sent, up and down together", ylabel="Test accuracy (%)")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set_title("40 spoken words, learnt by 18 speakers with e-prop", loc="left")
    axes.set_title("Mean of 3 seeds; bars: one standard deviation", loc="right", fontsize=8, color="0.35")
    axes.grid(color="0.85", linewidth=0.5)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    return figure


FIGURES: dict[str, Callable[[Path], Figure]] = {
    "bytes": bytes_at_equal_accuracy,
    "frontier": frontier,
    "paper_tau": lambda results: _side_by_side("paper_tau", results, plots.learning_curves),
    "paper_tau_losses": lambda results: plots.client_losses(results / "paper_tau_digits"),
    "paper_rate": lambda results: _side_by_side("paper_rate", results, plots.accuracy_against_tau),
    "eta": eta,
    "channels": channels,
    "privacy": privacy,
    "skewed_labels": skewed_labels,
    "slow_clients": slow_clients,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.studies.figures", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(FIGURES)}; none means all")
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--into", type=Path, default=ROOT / "docs" / "figures")
    options = parser.parse_args()
    if set(options.names) - set(FIGURES):
        parser.error(f"choose from {', '.join(FIGURES)}")
    options.into.mkdir(parents=True, exist_ok=True)
    for name in options.names or FIGURES:
        FIGURES[name](options.results).savefig(options.into / f"{name}.png", dpi=110)


if __name__ == "__main__":
    main()
