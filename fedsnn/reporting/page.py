"""One HTML file with a run's or a sweep's results, figures and config. It loads nothing and runs nothing."""

import base64
import io
import logging
import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from html import escape
from pathlib import Path
from typing import Any

import matplotlib as mpl
import pandas as pd

from fedsnn.errors import DataError
from fedsnn.files import atomic_path, write_text
from fedsnn.names import allowing
from fedsnn.reporting import pictures
from fedsnn.reporting.pictures import ReportFigure
from fedsnn.reporting.replacing import MAKER, POLICY, earlier_report, may_replace
from fedsnn.results.loading import Place, load, settings_of
from fedsnn.results.metrics import BUILT_IN
from fedsnn.results.plots.style import NothingToDraw
from fedsnn.results.quantities import main_metrics
from fedsnn.results.rows import label, value_text
from fedsnn.results.run_folder import PRIVATE_FOLDER, RunFolder
from fedsnn.results.sweep_folder import SweepFolder
from fedsnn.results.tabulation import formats, summarised
from fedsnn.results.tabulation.layout import TableLayout, choose_keys
from fedsnn.settings import flatten

log = logging.getLogger("fedsnn")
DPI = 150
FORMATS = {"png": "Software", "pdf": "Creator"}  # each with the metadata field that names its maker
WIDEST_HALF = 750  # pixels. In half of the page, a wider figure's labels would be too small.
VALUES = (
    *("personal_accuracy", "uplink_bytes", "downlink_bytes"),
    *("rounds", "rounds_done", "simulated_seconds", "epsilon"),
)
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1a1a1a; background: white;
       max-width: 78rem; margin: 1.5rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem; margin: 0 0 .8rem }
h2 { font-size: 1.2rem; margin-top: 2rem; border-bottom: 1px solid #ddd }
summary { cursor: pointer; font-weight: 600; margin: .6rem 0 }
.table { overflow: auto; max-height: 26rem } details .table { max-height: none }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: .15rem 1.4rem .15rem 0; overflow-wrap: break-word }
th { position: sticky; top: 0; background: white; box-shadow: 0 1px #888 }
td { border-bottom: 1px solid #eee; max-width: 44rem }
.number { text-align: right } td.number { white-space: nowrap }
.figures { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 32rem), 1fr));
           gap: 1.2rem 2rem; margin: 1.2rem 0 }
figure { margin: 0 } figure.wide { grid-column: 1 / -1 } figcaption { font-weight: 600 }
.note { color: #555; font-size: .9rem; margin: .4rem 0 } img { max-width: 100% }
"""


def report(folder: Place, *, allow: Iterable[str] = ()) -> Path:
    """Write `report.html` into the folder of a run or a sweep, and its figures as PNG and PDF beside it.

    The report of a private run goes into its subfolder `do_not_share`, since it shows what is there.
    One figure runs the network. If that is made of your own classes, it needs their modules in `allow`.
    """
    with allowing(allow):
        return _report(Path(folder).expanduser())


def _report(path: Path) -> Path:
    trials = load(path)
    if not path.is_dir():
        raise DataError(f"{path} is a file. Name the folder of a run or a sweep.")
    run, about = _featured_run(path)
    place = (SweepFolder(path) if SweepFolder(path).holds_sweep else RunFolder(path)).contents
    if place == path and any(path.glob(f"*/{PRIVATE_FOLDER}")):  # only its jobs have such a subfolder
        (place := path / PRIVATE_FOLDER).mkdir(mode=0o700, exist_ok=True)
    figures = partial(_figures, place / "figures", earlier_report(place))
    config = flatten(run.read_config()) if run else {}
    is_run = run is not None and run.path == path
    title = (config.get("name") if "name" not in trials or is_run else None) or path.resolve().name
    parts = [f"<h1>{escape(title)}</h1>", *_results(trials)]
    parts += figures(pictures.of_results(path, trials), "More figures")
    if run:
        parts += [f"<h2>{escape(about)}</h2>", *figures(pictures.of_model(run), "More of this model")]
        settings = [(key, value_text(value)) for key, value in config.items()]
        parts += _folded("Config" if is_run else "Config of this job", [_table(["Key", "Value"], settings)])
        if run.summary_path.exists():
            summary = run.read_summary()
            facts = {key: summary.get(key) for key in ("engine", "uplink", "decoding", "data_fingerprint")}
            rows = [(key, value_text(value)) for key, value in (facts | summary.get("versions", {})).items()]
            parts += _folded("Provenance", [_table(["What", "Value"], rows)])
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" '
        f'content="{POLICY}">'
        f"<title>{escape(title)}</title><style>{STYLE}</style>"
    )
    body = "\n".join(parts)
    write_text(
        place / "report.html",
        f'<!doctype html>\n<html lang="en"><head>{head}</head><body>\n{body}\n</body></html>\n',
    )
    return place / "report.html"


def _featured_run(path: Path) -> tuple[RunFolder | None, str]:
    """The run whose model is shown. Only a search picks its best: a test score must choose nothing."""
    folder = SweepFolder(path)
    if not folder.holds_sweep:
        return (RunFolder(path) if RunFolder(path).holds_run else None), "The first trial"
    sweep = folder.read()
    finished = [job for job in sweep.jobs if folder.outcome(job).status == "finished"]
    jobs = finished or [job for job in sweep.jobs if folder.run(job).holds_run]
    if not jobs:
        return None, ""
    best = folder.best(sweep) if sweep.is_search else None
    job = best or jobs[0]
    about = f"The first trial of job {job.number}" + (", the best by validation" if best else "")
    swept = label({key: job.settings[key] for key in sweep.keys if job.settings[key] is not None})
    return folder.run(job), f"{about} ({swept})" if swept else about


def _results(trials: pd.DataFrame) -> Iterator[str]:
    if trials.empty:
        yield _note("No job has been proposed yet.")
        return
    results = trials.columns.difference(settings_of(trials))
    metrics = main_metrics(trials)
    others = [
        name for name in (*BUILT_IN, *(f"personal_{name}" for name in metrics), *VALUES) if name in results
    ]
    values = list(dict.fromkeys([*metrics, *(name for name in others if trials[name].notna().any())]))
    keys = choose_keys(trials)
    layout = TableLayout(summarised(trials, keys, values), keys)
    yield formats.html(layout)
    yield _note(" ".join([*layout.notes, "Bytes are those of all clients."]))
    if "dense" in trials and len(covered := trials[trials["dense"].eq(True) & trials["rate"].notna()]):
        cases = dict.fromkeys(
            label(row) for row in covered[["rate", "tau"]].dropna(axis=1).to_dict("records")
        )
        yield _note(f"The budget covers everything, so the rounds are dense, with {'; '.join(cases)}.")
    if "error" in trials and len(failures := trials.dropna(subset="error")):
        causes = failures[[name for name in ("job", "status", "error") if name in failures]].drop_duplicates()
        yield "<h2>Failures</h2>"
        yield _table([str(name).capitalize() for name in causes], causes.to_numpy().tolist())


def _figures(folder: Path, earlier: str, offered: Iterable[ReportFigure], more: str) -> list[str]:
    """The leading figures, then the others folded away under the title `more`."""
    folder.mkdir(exist_ok=True)
    leading: list[str] = []
    others: list[str] = []
    notes = []
    for picture in offered:
        try:
            (leading if picture.leads else others).append(_figure(folder, earlier, picture))
        except (NothingToDraw, DataError) as reason:
            if isinstance(reason, DataError):
                log.warning(str(reason))
            notes.append(_note(f"{picture.caption}: not drawn. {reason}"))
    folded = _folded(more, [*_side_by_side(others), *notes]) if others or notes else []
    return [*_side_by_side(leading), *folded]


def _figure(folder: Path, earlier: str, picture: ReportFigure) -> str:
    figure, drawn = picture.draw(), {}
    with warnings.catch_warnings(), mpl.rc_context({"pdf.fonttype": 42}):  # journals refuse Type 3 fonts
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables show such names in full
        for kind, field in FORMATS.items():
            figure.savefig(content := io.BytesIO(), format=kind, dpi=DPI, metadata={field: MAKER})
            figure.set_layout_engine("none")  # laid out once
            drawn[folder / f"{picture.name}.{kind}"] = content.getvalue()
    for path, data in reversed(drawn.items()):  # a PDF is judged by the PNG that was beside it
        if may_replace(path, earlier):
            with atomic_path(path) as partial_path:
                partial_path.write_bytes(data)
        else:
            log.warning(f"{path} was not written by a report, so it stays as it is.")
    image = base64.b64encode(drawn[folder / f"{picture.name}.png"]).decode()
    size, text = round(100 * figure.get_figwidth()), escape(picture.caption)
    width = "wide" if picture.wide or size > WIDEST_HALF else "half"
    return (
        f'<figure class="{width}"><figcaption>{text}</figcaption>'
        f'<img src="data:image/png;base64,{image}" width="{size}" alt="{text}"></figure>'
    )


def _side_by_side(figures: Sequence[str]) -> list[str]:
    return ['<div class="figures">', *figures, "</div>"] if figures else []


def _folded(title: str, parts: Sequence[str]) -> list[str]:
    return [f"<details><summary>{escape(title)}</summary>", *parts, "</details>"]


def _note(text: str) -> str:
    return f'<p class="note">{escape(text)}</p>'


def _table(names: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def row(tag: str, cells: Sequence[Any]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    lines = "\n".join([row("th", names), *(row("td", cells) for cells in rows)])
    return f'<div class="table"><table>\n{lines}\n</table></div>'
