"""The runs that a folder holds, each with its settings, completed so that several folders can be compared."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from fedsnn.results.choices import CONF
from fedsnn.results.comparing import all_settings, common_settings, components, differing_keys
from fedsnn.results.rows import columns, value_text
from fedsnn.results.run_folder import RunFolder
from fedsnn.results.sweep_folder import Job, Outcome, SweepFolder, outcome_of

# These say where a run is carried out and how closely it is watched. They do not make it another experiment.
INCIDENTAL_KEYS = (
    *("workers", "backend", "timeout", "group", "checkpoint_seconds", "data.root", "num_ite"),
    *("test_interval", "test_rounds", "client_losses", "monitor.tensorboard"),
)


@dataclass(frozen=True)
class ListedRun:
    """A lone run, or a job of a sweep."""

    run: RunFolder
    settings: dict[str, Any]
    trials: int
    outcome: Outcome
    config: dict[str, Any]  # empty for an invalid job
    job: Job | None = None
    notes: dict[str, Any] = field(default_factory=dict)  # its last columns

    def saved_config(self) -> dict[str, Any]:
        """The plain config, with the values that the run worked out if it has begun."""
        return self.run.read_config() if self.has_begun else self.config

    def typed_choices(self) -> dict[str, str]:
        """The choices of components in a job's overrides, by their groups."""
        typed = dict(override.partition("=")[::2] for override in self.job.overrides) if self.job else {}
        return {key: value for key, value in typed.items() if (CONF / key).is_dir()}

    @property
    def has_begun(self) -> bool:
        """Whether the run has read its data and written its config."""
        return self.outcome.data is not None and self.run.config_path.exists()


def entries_of(path: Path) -> list[ListedRun] | None:
    """The run in a folder, or the jobs of its sweep. None if it holds neither."""
    if (folder := SweepFolder(path)).holds_sweep:
        jobs = folder.read().jobs
        unset = dict.fromkeys(columns(job.settings for job in jobs))
        return [_of_job(folder, job, unset) for job in jobs]
    if not (run := RunFolder(path)).holds_run:
        return None
    config, outcome = run.read_config(), outcome_of(run)
    named = {} if config["name"] is None else {"name": config["name"]}
    settings = named | {"seed": config["seed"]} | common_settings(config)
    return [ListedRun(run, settings, config["num_ite"], outcome, config, notes={"error": outcome.error})]


def _of_job(folder: SweepFolder, job: Job, unset: dict[str, None]) -> ListedRun:
    outcome = folder.outcome(job)
    notes = {"folder": job.folder, "error": outcome.error}
    settings = {"job": job.number} | unset | job.settings
    return ListedRun(folder.run(job), settings, job.trials, outcome, job.config or {}, job, notes)


def _every_setting(sources: Sequence[list[ListedRun]]) -> list[list[dict[str, Any]]]:
    """All settings of each run. A lone run saves no preset names, so it borrows those of equal jobs."""
    configs = [[(entry, entry.saved_config()) for entry in entries] for entries in sources]
    names = {
        (group, value_text(keys)): typed[group]
        for entry, config in chain.from_iterable(configs)
        for typed in [entry.typed_choices()]
        for group, keys in components(config).items()
        if group in typed
    }

    def every_setting(entry: ListedRun, config: dict[str, Any]) -> dict[str, Any]:
        own = [(group, value_text(keys)) for group, keys in components(config).items()]
        borrowed = {group: names[group, text] for group, text in own if (group, text) in names}
        return all_settings(config) | borrowed | entry.typed_choices() | entry.settings

    return [[every_setting(*pair) for pair in pairs] for pairs in configs]


def completed(sources: Sequence[list[ListedRun]], wanted: Sequence[str]) -> list[list[ListedRun]]:
    """Give each entry the `wanted` settings, those of the other sources, and those in which they differ."""
    known = _every_setting(sources)
    begun = [
        [own for entry, own in zip(entries, settings, strict=True) if entry.has_begun]
        for entries, settings in zip(sources, known, strict=True)
    ]
    ignored = {*INCIDENTAL_KEYS, "job"}
    if len({entry.outcome.data for entries in sources for entry in entries} - {None}) == 1:
        ignored.add("data.source")  # copies of the same data
    differing = [
        key
        for key in differing_keys([own for source in begun for own in source])
        if key not in ignored
        and len({frozenset(value_text(own.get(key)) for own in source) for source in begun if source}) > 1
    ]
    shared = columns(entry.settings for entries in sources for entry in entries)
    keys = [key for key in dict.fromkeys([*shared, *differing, *wanted]) if key != "job"]
    return [
        [
            replace(entry, settings=entry.settings | {key: own.get(key) for key in keys})
            for entry, own in zip(entries, settings, strict=True)
        ]
        for entries, settings in zip(sources, known, strict=True)
    ]
