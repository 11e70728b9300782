"""One HTML file with a run's or a sweep's results, figures and config. It loads nothing and runs nothing."""

import base64
import logging
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from fedsnn.errors import DataError
from fedsnn.files import atomic_path, write_text
from fedsnn.results import plots
from fedsnn.results.loading import Place, load, load_metrics, settings_of
from fedsnn.results.plots.style import NothingToDraw, split_name
from fedsnn.results.rows import label, shown, value_text
from fedsnn.results.run_folder import RunFolder
from fedsnn.results.series import groups, spread
from fedsnn.results.sweep_folder import SweepFolder
from fedsnn.settings import flatten

log = logging.getLogger("fedsnn")
DPI = 150
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1a1a1a; background: white;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ddd }
.table { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: .2rem 1.2rem .2rem 0; overflow-wrap: break-word }
th { border-bottom: 1px solid #888 } td { border-bottom: 1px solid #eee; max-width: 28rem }
figure { margin: 2rem 0 } figcaption, .note { color: #555 } img { max-width: 100% }
"""


class Picture(NamedTuple):
    name: str
    caption: str
    draw: Callable[[], Figure]


def report(folder: Place) -> Path:
    """Write `report.html` into the folder of a run or a sweep, and its figures as PNG and PDF beside it."""
    path = Path(folder).expanduser()
    trials = load(path)
    if not path.is_dir():
        raise DataError(f"{path} is a file. Name the folder of a run or a sweep.")
    run, about = _featured_run(path, trials)
    config = flatten(run.read_config()) if run else {}
    is_run = run is not None and run.path == path
    title = (config.get("name") if "name" not in trials or is_run else None) or path.resolve().name
    parts = [f"<h1>{escape(title)}</h1>", *_results(trials), "<h2>Figures</h2>"]
    parts += _figures(path, _overall_pictures(path, trials, is_run))
    if run:
        parts += [f"<h2>{escape(about)}</h2>", *_figures(path, _run_pictures(run))]
        parts += ["<h2>Config</h2>", *_notes([] if is_run else ["Of that job. The swept keys are above."])]
        parts.append(_table(["Key", "Value"], [(key, value_text(value)) for key, value in config.items()]))
        if run.summary_path.exists():
            summary = run.read_summary()
            facts = {key: summary.get(key) for key in ("engine", "uplink", "decoding", "data_fingerprint")}
            facts |= summary.get("versions", {})
            rows = [(key, value_text(value)) for key, value in facts.items()]
            parts += ["<h2>Provenance</h2>", _table(["What", "Value"], rows)]
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
        f"<title>{escape(title)}</title><style>{STYLE}</style>"
    )
    body = "\n".join(parts)
    write_text(
        path / "report.html",
        f'<!doctype html>\n<html lang="en"><head>{head}</head><body>\n{body}\n</body></html>\n',
    )
    return path / "report.html"


def _featured_run(path: Path, trials: pd.DataFrame) -> tuple[RunFolder | None, str]:
    """The run whose model is shown. Only a search picks its best: test accuracy must choose nothing."""
    folder = SweepFolder(path)
    if not folder.holds_sweep:
        return (RunFolder(path) if RunFolder(path).holds_run else None), "The first trial"
    sweep = folder.read()
    finished = [job for job in sweep.jobs if folder.outcome(job).status == "finished"]
    jobs = finished or [job for job in sweep.jobs if folder.run(job).holds_run]
    if not jobs:
        return None, ""
    job, role = jobs[0], ""
    if sweep.is_search and finished:
        means = trials.groupby("job")["accuracy"].mean()
        job, role = max(finished, key=lambda job: means[job.number]), ", the best by validation"
    swept = label({key: job.settings[key] for key in sweep.keys})
    return folder.run(job), f"The first trial of job {job.number}{role}" + f" ({swept})" * bool(swept)


def _results(trials: pd.DataFrame) -> Iterator[str]:
    keys = [key for key in settings_of(trials) if key != "seed"]
    keys = [key for key in keys if key != "split" or trials["split"].nunique() > 1]
    rows = []
    for group in groups(trials, keys):
        accuracy, done = spread(100 * group["accuracy"]), group[group["status"] == "finished"]
        result = f"{accuracy['mean']:.2f}" + f" ± {accuracy['std']:.2f}" * (accuracy["trials"] > 1)
        traffic = [
            f"{done[name].mean():,.0f}" if len(done) and name in done else "–"
            for name in ("uplink_bytes", "downlink_bytes", "rounds")
        ]
        settings = [shown(key, group[key].iloc[0]) for key in keys]
        count, status = f"{len(done)} of {len(group)}", ", ".join(group["status"].unique())
        if "dense" in done and done["dense"].any() and done["rate"].notna().any():
            status += ", dense"
        rows.append([*settings, result if len(done) else "–", *traffic, count, status])
    names = [f"{split_name(trials)} accuracy (%)", "Uplink (bytes)", "Downlink (bytes)", "Rounds"]
    yield _table([*keys, *names, "Trials", "Status"], rows)
    yield from _notes(["Means over the finished trials, ± one standard deviation. Bytes are of all clients."])
    if "error" in trials and len(failures := trials.dropna(subset="error")):
        causes = failures[[name for name in ("job", "status", "error") if name in failures]].drop_duplicates()
        yield "<h2>Failures</h2>"
        yield _table([str(name).capitalize() for name in causes], causes.to_numpy().tolist())


def _overall_pictures(path: Path, trials: pd.DataFrame, is_run: bool) -> Iterator[Picture]:
    is_search = SweepFolder(path).holds_sweep and SweepFolder(path).read().is_search
    varying = [key for key in settings_of(trials) if key != "seed" and trials[key].nunique(dropna=False) > 1]
    for key in varying:
        name = "accuracy_against_" + "".join(letter if letter.isalnum() else "_" for letter in key)
        draw = partial(plots.accuracy_against, trials, key, lines=not is_search)
        yield Picture(name, f"Final accuracy against {key}", draw)
    if not is_run and not is_search:
        draw = partial(plots.accuracy_against_bytes, trials)
        yield Picture("accuracy_against_bytes", "Final accuracy against the bytes sent", draw)
    if SweepFolder(path).holds_sweep or is_run or (path / "metrics.csv").exists():
        metrics = load_metrics(path)
        yield Picture("learning_curves", "Accuracy over time", partial(plots.learning_curves, metrics))
        note = ". Each rule has its own loss, so compare only within a rule" * ("rule" in varying)
        yield Picture("loss_curves", f"Loss over time{note}", partial(plots.learning_curves, metrics, "loss"))
        yield Picture("client_losses", f"Each client's own loss{note}", partial(plots.client_losses, metrics))


def _run_pictures(run: RunFolder) -> Iterator[Picture]:
    for draw, caption in (
        (plots.confusion_matrix, "The confusion matrix"),
        (plots.spike_rasters, "Output spikes, with the true class shaded"),
        (plots.learned_filters, "The learned filters"),
        (plots.class_holdings, "Who holds which classes"),
    ):
        yield Picture(draw.__name__, caption, partial(draw, run.path))


def _figures(path: Path, pictures: Iterable[Picture]) -> Iterator[str]:
    (path / "figures").mkdir(exist_ok=True)
    for name, caption, draw in pictures:
        try:
            figure = draw()
        except (NothingToDraw, DataError) as reason:
            if isinstance(reason, DataError):
                log.warning(str(reason))
            yield from _notes([f"{caption}: not drawn. {reason}"])
            continue
        with warnings.catch_warnings(), mpl.rc_context({"pdf.fonttype": 42}):  # journals refuse Type 3 fonts
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables show such names in full
            for kind in ("png", "pdf"):
                with atomic_path(path / "figures" / f"{name}.{kind}") as partial_path:
                    figure.savefig(partial_path, format=kind, dpi=DPI)
                figure.set_layout_engine("none")  # laid out once
        image = base64.b64encode((path / "figures" / f"{name}.png").read_bytes()).decode()
        size, text = round(100 * figure.get_figwidth()), escape(caption)
        yield (
            f'<figure><img src="data:image/png;base64,{image}" width="{size}" alt="{text}">'
            f"<figcaption>{text}</figcaption></figure>"
        )


def _notes(texts: Iterable[str]) -> list[str]:
    return [f'<p class="note">{escape(text)}</p>' for text in texts]


def _table(names: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def row(tag: str, cells: Sequence[Any]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    lines = "\n".join([row("th", names), *(row("td", cells) for cells in rows)])
    return f'<div class="table"><table>\n{lines}\n</table></div>'
