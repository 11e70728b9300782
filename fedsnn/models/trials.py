"""The models that a run has left, one for each finished trial."""

from pathlib import Path

from fedsnn.models.saved_model import SavedModel, load_model
from fedsnn.results.run_folder import RunFolder


def finished_trials(path: str | Path) -> int:
    """How many trials of a run have finished. A model file counts as one."""
    return len(RunFolder(path).read_summary()["trials"]) if Path(path).expanduser().is_dir() else 1


def unfinished_notice(path: str | Path) -> str | None:
    """A sentence on how far a run got, or None if it finished."""
    if not Path(path).expanduser().is_dir():
        return None
    folder = RunFolder(path)
    summary = folder.read_summary()
    if summary["status"] == "finished":
        return None
    outcome = "failed" if summary["status"] == "failed" else "has not finished"
    return (
        f"{path} {outcome}, and has {len(summary['trials'])} of its {folder.read_config()['num_ite']} trials."
    )


def initial_model(source: str | Path, trial: int = 0) -> SavedModel:
    """The model that a trial starts from under `init_from=source`. A run's trials are taken in turn."""
    return load_model(source, trial % max(finished_trials(source), 1))
