"""Which figures a report draws, and which of them suit its results well enough to open with."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from fedsnn.errors import RunError, UsageError
from fedsnn.results import plots
from fedsnn.results.loading import client_names, load_clients, load_metrics, settings_of
from fedsnn.results.metrics import title
from fedsnn.results.plots.style import Band, NothingToDraw
from fedsnn.results.quantities import main_metrics, with_bytes
from fedsnn.results.run_folder import RunFolder
from fedsnn.results.series import distinguishing_keys, series_of
from fedsnn.results.sweep_folder import SweepFolder

FEWEST_FOR_CONFIDENCE = 5  # trials. With fewer, Student's interval is so wide that it hides the curves.
MOST_LEADING_CURVES = 8


class ReportFigure(NamedTuple):
    """One figure that a report may draw, under the `name` of its files."""

    name: str
    caption: str
    draw: Callable[[], Figure]
    leads: bool = True  # the others are folded away
    wide: bool = False


def of_results(path: Path, trials: pd.DataFrame) -> Iterator[ReportFigure]:
    """The figures of all the trials of a run or a sweep."""
    folder, is_run = SweepFolder(path), RunFolder(path).holds_run
    is_search, has_runs = folder.holds_sweep and folder.read().is_search, folder.holds_sweep or is_run
    metric = main_metrics(trials)[0]
    finished, final = with_bytes(trials.dropna(subset=metric)), f"Final {title(metric)}"
    lines = series_of(finished)
    is_sure = lines and min(len(line.rows) for line in lines) >= FEWEST_FOR_CONFIDENCE
    band: Band = "ci95" if is_sure else "range"
    varying = [key for key in settings_of(trials) if key != "seed" and trials[key].nunique(dropna=False) > 1]
    traffic_varies = "bytes" in finished and finished["bytes"].max() > 1.5 * finished["bytes"].min()
    has_curves = has_runs or (path / "metrics.csv").exists()
    curves_lead = has_curves and not is_search and len(lines) <= MOST_LEADING_CURVES
    clients = load_clients(path) if has_runs else pd.DataFrame()
    if has_curves:
        metrics, owners = load_metrics(path), client_names(clients)
        yield from _curves(metrics, band, curves_lead, traffic_varies, "rule" in varying, owners)
    # The curves' ends already compare a few choices. A scale of values needs a figure of its own.
    counts = {key: trials[key].nunique(dropna=False) for key in distinguishing_keys(trials, varying)}
    scales = [
        key for key, count in counts.items() if count > 2 and pd.api.types.is_numeric_dtype(trials[key])
    ]
    candidates = list(counts) if is_search or not (scales or curves_lead) else scales
    main = sorted(candidates, key=lambda key: -counts[key])[: 4 if is_search else 1]
    for key in varying:
        name = "accuracy_against_" + "".join(letter if letter.isalnum() else "_" for letter in key)
        draw = partial(plots.accuracy_against, trials, key, lines=not is_search, band=band)
        yield ReportFigure(name, f"{final} against {key}", draw, key in main)
    if not is_run and not is_search:
        draw = partial(plots.accuracy_against_bytes, trials, both_ways="bytes" in finished, band=band)
        leads = traffic_varies and not curves_lead
        yield ReportFigure("accuracy_against_bytes", f"{final} against the bytes sent", draw, leads)
    if has_runs:
        draw = partial(plots.client_accuracies, clients)
        leads = clients["client"].nunique() > 2 and not is_search
        yield ReportFigure(
            "client_accuracies",
            f"Final {title(main_metrics(clients)[0])} on data like each client's",
            draw,
            leads,
        )


def _curves(
    metrics: pd.DataFrame,
    band: Band,
    few: bool,
    traffic_varies: bool,
    mixes_rules: bool,
    owners: dict[int, str],
) -> Iterator[ReportFigure]:
    def curves(value: str | None = None, against: str = "step") -> Callable[[], Figure]:
        return partial(plots.learning_curves, metrics, value, against=against, band=band)

    def measured(name: str) -> bool:
        return name in metrics and (metrics[name] > 0).any()

    ends = [line.rows["round"].max() for line in series_of(metrics)] if measured("round") else []
    by_round = bool(ends) and 1 < max(ends) <= 4 * min(ends)  # or some lines would shrink to a point
    name = title(main_metrics(metrics)[0])
    name = name[0].upper() + name[1:]
    yield ReportFigure("learning_curves", f"{name} over time", curves(), few and not by_round)
    for against, caption, leads in (
        ("round", f"{name} against rounds", by_round),
        ("bytes", f"{name} against the bytes sent so far", traffic_varies),
        ("simulated_seconds", f"{name} against simulated time", True),
        ("epsilon", f"{name} against the privacy spent", True),
    ):
        if measured("downlink_bytes" if against == "bytes" else against):
            yield ReportFigure(
                f"learning_curves_by_{against}", caption, curves(against=against), few and leads
            )
    note = ". Each rule has its own loss, so compare only within a rule" if mixes_rules else ""
    yield ReportFigure(
        "loss_curves",
        f"Loss over time{note}",
        curves("loss", "round" if by_round else "step"),
        len(series_of(metrics)) == 1,
    )
    draw = partial(plots.client_losses, metrics, band=band, owners=owners)
    yield ReportFigure("client_losses", f"Each client's own loss{note}", draw, leads=False, wide=True)


def of_model(run: RunFolder) -> Iterator[ReportFigure]:
    """The figures of a run's first trial."""
    draw = partial(plots.outputs_over_time, run.path)
    yield ReportFigure("outputs_over_time", "Outputs over their targets", draw, wide=True)
    yield ReportFigure("confusion_matrix", "The confusion matrix", partial(plots.confusion_matrix, run.path))
    yield ReportFigure("class_holdings", "Who holds which classes", partial(plots.class_holdings, run.path))
    caption = "Spikes and potentials during one recording"
    yield ReportFigure("layer_activity", caption, partial(_activity, run), wide=True)
    yield ReportFigure(
        "firing_rates", "Each layer's firing rate", partial(plots.firing_rates, run.path, band="range"), False
    )
    for plot, caption in (
        (plots.spike_rasters, "Output spikes, with the true class shaded"),
        (plots.learned_filters, "The learned filters"),
    ):
        yield ReportFigure(plot.__name__, caption, partial(plot, run.path), leads=False, wide=True)


def _activity(run: RunFolder) -> Figure:
    """The only figure that needs the data. A report never starts a download for it."""
    from fedsnn.models.saved_model import load_model  # slow to load

    if not (run.trial(0) / "final.h5").exists():
        raise NothingToDraw("Trial 0 has not finished.")
    try:
        model = load_model(run.path)
        model = model if model.clients is None else model.of_client(model.clients[0])
        if model.data["fingerprint"] is None:
            raise UsageError("A private model does not name its data.")
        data = model.stored.data
        if data.source is None and data.downloads and not any(Path(data.root).glob(f"{data.name}-*.h5")):
            raise UsageError(f"The data is no longer in {data.root}.")
        store = data.reopened(model.data["fingerprint"])
        if store.fingerprint != run.read_summary()["data_fingerprint"]:
            raise UsageError("The data has changed since the run.")
        trace = model.trace(store.read("test" if model.stored.plain["split"] == "test" else "train", [0]))
    except (UsageError, RunError) as reason:
        raise NothingToDraw(str(reason)) from reason
    return plots.layer_activity(trace)
