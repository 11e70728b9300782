"""Trials as the rows of a table, and values as text. The settings always stand left of `trial`."""

import csv
import io
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any

from fedsnn.results.guarantee import Guarantee
from fedsnn.results.metrics import CLASS_F1
from fedsnn.results.run_folder import Row
from fedsnn.results.sweep_folder import Job, Outcome

# These columns exist even before any trial has finished.
RESULTS = ("accuracy", "loss", "uplink_bytes", "downlink_bytes", "bytes", "rounds", "weights_sha256")
FRACTION_KEYS = ("rate", "budget", "downlink.rate")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def trial_rows(
    settings: Mapping[str, Any], trials: int, outcome: Outcome, config: Mapping[str, Any]
) -> list[Row]:
    """One row for each trial, finished or not, of a run with this plain config."""
    rows, guarantee = [], Guarantee.of(config)
    privacy = guarantee.columns | {"privacy_caveats": "\n".join(guarantee.caveats)} if guarantee else {}
    for trial in range(trials):
        finished = trial < len(outcome.trials)
        results = dict.fromkeys(RESULTS) | (_numbers_of(outcome.trials[trial]) if finished else {})
        results["bytes"] = bytes_sent(results, config)
        row = {**settings, "trial": trial, "status": "finished" if finished else outcome.status}
        if "rounds" in settings:  # a run may stop short of those that it was given
            results["rounds_done"] = results.pop("rounds")
        results |= outcome.metric.columns if outcome.data or finished else {}
        results |= privacy | {"data_fingerprint": outcome.data}
        rows.append(row | {name: value for name, value in results.items() if name not in row})
    return rows


def job_rows(jobs: Sequence[Job], outcomes: Sequence[Outcome]) -> list[Row]:
    """The rows of a sweep's `results.csv`."""
    keys = columns(job.settings for job in jobs)
    return [
        row | {"folder": job.folder, "error": outcome.error}
        for job, outcome in zip(jobs, outcomes, strict=True)
        for settings in [{"job": job.number} | dict.fromkeys(keys) | job.settings]
        for row in trial_rows(settings, job.trials, outcome, job.config or {})
    ]


def bytes_sent(row: Mapping[str, Any], config: Mapping[str, Any]) -> int | None:
    """All that crossed the links. Under gossip, what the clients receive is what their neighbours sent."""
    up, down = row.get("uplink_bytes"), row.get("downlink_bytes")
    if up is None or down is None:
        return None
    return up if config.get("federation", {}).get("_target_") == "fedsnn.Gossip" else up + down


def _numbers_of(trial: Mapping[str, Any]) -> Row:
    scalars = {name: value for name, value in trial.items() if not isinstance(value, list | dict)}
    for name in ("best", "f1_by_class"):  # dicts, wherever they are not None
        scalars.pop(name, None)
    scalars |= {CLASS_F1 + name: f1 for name, f1 in (trial.get("f1_by_class") or {}).items()}
    return scalars | {"faults": None if trial["faults"] is None else len(trial["faults"])}


def columns(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    """All the names in these rows, in order, with the wordy ones last."""
    names = dict.fromkeys(name for row in rows for name in row)
    return sorted(
        names,
        key=lambda name: name in ("privacy_caveats", "weights_sha256", "data_fingerprint", "folder", "error"),
    )


def csv_text(rows: Sequence[Mapping[str, Any]]) -> str:
    """Rows as CSV that is safe to open in a spreadsheet."""
    text, names = io.StringIO(), columns(rows)
    writer = csv.writer(text)
    writer.writerow(map(spreadsheet_safe, names))
    writer.writerows([spreadsheet_safe(row.get(name)) for name in names] for row in rows)
    return text.getvalue()


def spreadsheet_safe(value: Any) -> Any:
    """A value for a CSV cell. Text that a spreadsheet would take for a formula gets an apostrophe."""
    if isinstance(value, float) and math.isnan(value):
        return None
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value


def value_text(value: Any) -> str:
    """A value as it would be typed in an override. Equal numbers give equal text."""
    if hasattr(value, "item"):  # a NumPy scalar
        value = value.item()
    if isinstance(value, float):
        return "null" if math.isnan(value) else repr(value).removesuffix(".0")
    return value if isinstance(value, str) else json.dumps(value)


def shown(key: str, value: Any) -> str:
    """A setting's value for readers: 1/3 for a rate of 0.333…, and no more digits than a label can bear."""
    text = value_text(value)
    if not isinstance(value, float) or len(text) <= 8:
        return text
    fraction = Fraction(value).limit_denominator(1000)
    return str(fraction) if key in FRACTION_KEYS and float(fraction) == value else f"{value:.6g}"


def label(settings: Mapping[str, Any]) -> str:
    """Settings as "key=value, key=value"."""
    return ", ".join(f"{key}={shown(key, value)}" for key, value in settings.items())
