"""The command line: one module for each command, loaded only when it is called."""

import atexit
import contextlib
import difflib
import gc
import importlib
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import fedsnn
from fedsnn.cli.console import Parser, exit_status, ignoring_lost_output, reopen_closed_streams, show_log
from fedsnn.errors import UsageError
from fedsnn.names import allowing

COMMANDS = {
    "train": ("[overrides]", "One run, or a sweep with -m"),
    "resume": ("RUN", "Carry an interrupted run or sweep on"),
    "evaluate": ("RUN [overrides]", "Score a saved model on its own test set or on another"),
    "predict": ("RUN FILE…", "Print a saved model's answers to recordings, as CSV"),
    "prepare": ("data=… [overrides]", "Download or convert a data set into HDF5"),
    "check": ("FILE", "Describe an HDF5 data set and list its faults"),
    "table": ("RUN_OR_SWEEP…", "Print means and spreads as Markdown, LaTeX or CSV"),
    "report": ("RUN_OR_SWEEP", "Write the figures and report.html into that folder"),
    "export": ("RUN FILE.nir", "Write a LIF network in the Neuromorphic Intermediate Representation"),
    "invite": ("FOLDER NAME…", "Write an invitation for each real site, or revoke one"),
    "serve": ("FOLDER [overrides]", "Run the server for the invited sites"),
    "join": ("INVITATION data=…", "Take part in a server's run as a site"),
    "doctor": ("[device=cuda]", "Test this machine and print versions"),
}
# The results of these are files, so they go on when nobody reads their output.
LEAVE_FILES = ("train", "resume", "prepare", "report", "export", "serve", "join")
COMPOSING = ("train", "prepare", "serve")  # the user's own config files may name their code


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, by default this process's own, and return its exit status."""
    if arguments is None:  # this is a process of its own
        reopen_closed_streams()
        _spare_the_collector()
        # PyTables loads numexpr, whose idle threads would make it unsafe to fork the workers.
        os.environ.setdefault("NUMEXPR_NUM_THREADS", "1")
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help"):
        print("Federated learning in spiking neural networks.\n\nUsage: python -m fedsnn COMMAND\n")
        for name, (usage, purpose) in COMMANDS.items():
            print(f"  {f'{name} {usage}':<28}{purpose}")
        print("\nFor example: python -m fedsnn train rate=0.5 tau=4\n`train --help` lists every key.")
        print("A stored run that names your own classes needs --allow MODULE.")
        return 0
    if command == "--version":
        print(f"fedsnn {fedsnn.__version__}")
        return 0
    show_log()
    with ignoring_lost_output() if command in LEAVE_FILES else contextlib.nullcontext():
        return exit_status(lambda: _run(command, rest))


def _spare_the_collector() -> None:
    """The objects of libraries stay for good. Searching them for cycles slows the start and the exit."""
    gc.set_threshold(20_000, 10, 10)
    atexit.register(gc.freeze)


def _run(command: str, arguments: list[str]) -> int:
    if command not in COMMANDS:
        close = difflib.get_close_matches(command, COMMANDS, n=1) or COMMANDS
        raise UsageError(f"There is no command {command!r}. Use {' or '.join(close)}.")
    parser = Parser(command, None, add_help=False, allow_abbrev=False)
    options, arguments = parser.parse_known_args(arguments)
    modules = [module for given in options.allow for module in given.split(",")]
    has_own_code = bool(modules) or command in COMPOSING or any("_target_" in item for item in arguments)
    with allowing(modules), _importing_from_here(has_own_code):
        return importlib.import_module(f"fedsnn.cli.commands.{command}").main(arguments) or 0


@contextlib.contextmanager
def _importing_from_here(wanted: bool) -> Iterator[None]:
    """Have the working folder on the import path only for the user's own code.

    It may be a stranger's run, whose files must not pass for the libraries that we import.
    """
    here, before = str(Path.cwd()), sys.path[:]
    if wanted:
        sys.path.append(here)
    elif Path(__file__).parents[2] != Path(here):
        sys.path[:] = [entry for entry in sys.path if entry not in ("", here)]
    try:
        yield
    finally:
        sys.path[:] = before
