"""What all commands share: how they print, parse their arguments and exit."""

import argparse
import logging
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from fedsnn.errors import Interrupted, RunError, UsageError


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            print(f"Warning: {record.getMessage()}", file=sys.stderr, flush=True)
        else:
            print(record.getMessage(), flush=True)


def show_log() -> None:
    log = logging.getLogger("fedsnn")
    log.handlers, log.propagate = [_Console()], False
    log.setLevel(logging.INFO)
    logging.getLogger("numexpr").setLevel(logging.WARNING)  # PyTables loads it, and it reports its threads


def exit_status(command: Callable[[], int]) -> int:
    """Run a command. The errors that are meant for users are printed without a traceback."""
    try:
        return command()
    except (UsageError, RunError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt as interrupt:
        print(str(interrupt) or "Interrupted.", file=sys.stderr)
        return 128 + (interrupt.signal if isinstance(interrupt, Interrupted) else signal.SIGINT)


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(prog=f"python -m fedsnn {command}", description=description)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. {' '.join(self.format_usage().split())}")
