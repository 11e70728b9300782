"""Running the server of a federation of sites."""

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from fedsnn.errors import UsageError
from fedsnn.federation.schedules.sync import Sync
from fedsnn.files import only_writer, read_json, write_json
from fedsnn.formats import VERSIONS
from fedsnn.monitoring.logs import public_log
from fedsnn.names import modules_named
from fedsnn.planning.config import Config
from fedsnn.results.run_folder import RunFolder, new_run_path
from fedsnn.settings import flatten, to_plain
from fedsnn.sites import require_extra
from fedsnn.sites.settings import Sites
from fedsnn.training.run import RunResult, resume, train


def serve(
    folder: str | os.PathLike[str],
    config: Config,
    run: str | os.PathLike[str] | None = None,
    *,
    allow: Iterable[str] = (),
) -> RunResult:
    """Carry out a run on the sites that are invited in `folder`, and write its results into `run`.

    If the folder's last run had the same config and has not finished, that run goes on. Its data
    may have moved, but must be the same.
    """
    require_extra()
    from fedsnn.sites.invitations import ServerFolder

    server = ServerFolder(folder)
    server.sites()  # which refuses a folder that `invite` has not made
    if type(config.federation) not in (Sync, Sites):
        raise UsageError(f"Sites hold synchronous rounds. Leave out {config.federation.label}.")
    sites = config.federation if isinstance(config.federation, Sites) else Sites()
    config = replace(config, federation=replace(sites, folder=str(server.path)))
    asked = hashlib.sha256(json.dumps(config.identity(), sort_keys=True).encode()).hexdigest()
    note, path = server.path / "last_run.json", Path(run).expanduser().absolute() if run else None
    with only_writer(server.path, f"Another server is using {server.path}.", "Choose another folder"):
        last = read_json(note, VERSIONS["site"], "folder", "config") if note.exists() else None
        earlier = RunFolder(last["folder"]) if last and last["config"] == asked else None
        if earlier and earlier.holds_run and (path == earlier.path if path else not _has_finished(earlier)):
            return _continued(earlier, config, allow)
        path = path or new_run_path().absolute()
        RunFolder(path).require_unused()
        write_json(note, {"format": VERSIONS["site"], "folder": str(path), "config": asked})
        return train(config, path, allow=allow)


def _continued(run: RunFolder, config: Config, allow: Iterable[str]) -> RunResult:
    """Resume the run on the data that `config` names. A config's identity leaves out where its data is."""
    asked = flatten(to_plain(config.with_absolute_paths()))
    changes = {key: asked[key] for key in ("data.source", "data.root", "timeout", "checkpoint_seconds")}
    if not _has_finished(run):
        public_log.info(
            f"Continuing the unfinished run in {run.path}. For a new run, give it a folder: hydra.run.dir=…"
        )
    elif flatten(run.read_config())["data.source"] != changes["data.source"]:
        run.require_unused()  # or its result would pass for that of the other data
    return resume(run.path, changes, allow=[*allow, *modules_named(to_plain(config))])


def _has_finished(run: RunFolder) -> bool:
    return run.summary_path.exists() and run.read_summary()["status"] == "finished"
