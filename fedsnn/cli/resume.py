"""Carry an interrupted run or sweep on, from its saved config and last checkpoint."""

from collections.abc import Sequence
from pathlib import Path

from fedsnn.cli import ranks
from fedsnn.cli.console import Parser
from fedsnn.cli.overrides import values


def main(arguments: Sequence[str]) -> int:
    parser = Parser("resume", __doc__)
    parser.add_argument("run", type=Path, metavar="RUN", help="the folder of a run or a sweep")
    parser.add_argument(
        "overrides", nargs="*", help="workers, backend, timeout, checkpoint_seconds, data.source, data.root"
    )
    options = parser.parse_args(arguments)
    changes = values(options.overrides)
    if ranks.is_torchrun_worker():
        ranks.serve_resuming(changes)
    from fedsnn.training.run import resume

    with ranks.released():
        resume(options.run, changes, workers=ranks.workers())
    return 0
