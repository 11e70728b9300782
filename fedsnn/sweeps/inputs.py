"""Holding all of a sweep's jobs to the data and the files that it began with."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING

from fedsnn.errors import UsageError
from fedsnn.formats.sweeps import data_name
from fedsnn.monitoring.logs import held_back
from fedsnn.results.choices import FILE_SETTINGS
from fedsnn.results.sweep_folder import Job, SweepFolder
from fedsnn.settings import flatten

if TYPE_CHECKING:
    from fedsnn.planning.config import Config

NOTHING_THERE = hashlib.sha256().hexdigest()  # the run will say so, unless an earlier job makes the file


def note_inputs(folder: SweepFolder, jobs: Sequence[Job], config_of: Callable[[Job], "Config"]) -> None:
    """Record the digest of each input that has none yet, which prepares its data."""
    valid = [job for job in jobs if job.config]
    begun = {_names(job)["data"]: data for job in reversed(valid) if (data := folder.outcome(job).data)}
    noted = set(folder.note_inputs(begun))  # a sweep of release 0.1.0 has no record but its jobs' own
    for job in valid:
        if (names := set(_names(job).values())) - noted:
            noted |= names
            with suppress(Exception):  # the job will meet the same error, and put it on record
                require_unchanged(folder, job, config_of(job))


def require_unchanged(folder: SweepFolder, job: Job, config: "Config") -> None:
    """Refuse a job whose data or files are not those that the sweep has on record."""
    names = _names(job)
    with held_back() if job.guarantee else nullcontext():
        known = folder.note_inputs({}).get(names["data"])
        store = config.data.reopened(known) if known else config.data.prepare()
    files = {key: digest for key, digest in config.input_digests().items() if digest != NOTHING_THERE}
    digests = {"data": store.fingerprint} | files
    noted = folder.note_inputs({names[key]: digest for key, digest in digests.items()})
    if noted[names["data"]] != digests["data"]:
        raise UsageError(
            f"The data in {config.data.source or store.path} has changed since the sweep began. "
            "Resume with data.source pointing at the original, or start a new sweep."
        )
    for key, digest in digests.items():
        if noted[names[key]] != digest:
            raise UsageError(
                f"{names[key]} has changed since the sweep began. Restore it, or start a new sweep."
            )


def _names(job: Job) -> dict[str, str]:
    """The names of a job's inputs, from its first config, so that they hold if the files are moved."""
    config = job.config or {}
    flat = flatten(config)
    files = {key: f"{key}={flat[key]}" for key in FILE_SETTINGS if isinstance(flat.get(key), str)}
    return {"data": data_name(config["data"])} | files
