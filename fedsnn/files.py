"""Our own files, of which no reader, crash, full disk or second writer may leave half."""

import errno
import json
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fedsnn.errors import DataError, RunError, UsageError

LOCK = ".lock"
DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
PARTIAL_SUFFIX = ".partial"
PARTIAL_PATTERN = f".{'[0-9a-f]' * 8}{PARTIAL_SUFFIX}"  # how the temporary names of `atomic_path` end
_OPENINGS = {
    "sweep": ("sweep.json", re.compile(rb'\s*"format": \d+,\s*"directory":')),
    "run": ("config.json", re.compile(rb'\s*"format": \d+,\s*"config":')),
}


@contextmanager
def full_disk_reported(path: Path) -> Iterator[None]:
    """Turn a write that fails for lack of room into a `RunError` that says so."""
    try:
        yield
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise
        raise RunError(
            f"Cannot write in {path.parent}: the disk is full. Earlier files are intact."
        ) from error


@contextmanager
def atomic_path(path: Path, *, durably: bool = True) -> Iterator[Path]:
    """Yield a temporary name to write to. It replaces `path` only if the block succeeds.

    A file that is written `durably` is on the disk by then, and outlasts a power cut.
    """
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    try:
        with full_disk_reported(path):
            yield partial
            if durably:
                with partial.open("rb+") as file:
                    os.fsync(file.fileno())
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def kind_of(folder: Path) -> str | None:
    """Whether a folder holds a "run" or a "sweep". A user's own `config.json` makes it neither."""
    for kind, (name, opening) in _OPENINGS.items():
        with suppress(OSError), (folder / name).open("rb") as file:
            if opening.search(file.read(64)):
                return kind
    return None


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 file, which appears only once it is whole."""
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, content: Any, *, compact: bool = False) -> None:
    """Write a JSON file. Indenting is many times slower, so a long one is better `compact`."""
    indent = None if compact else 2
    write_text(path, json.dumps(content, indent=indent, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path, version: int, *required: str) -> dict[str, Any]:
    """One of our own files, if it has these keys and its `format` is no newer than `version`."""
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
        found = int(content["format"])
        if missing := [key for key in required if key not in content]:
            raise KeyError(missing[0])
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DataError(f"{path} is damaged: {error}.") from error
    if found > version:
        raise DataError(f"{path} has format {found}: upgrade fedsnn to open it.")
    return content


@contextmanager
def only_writer(folder: Path, if_taken: str, cure: str) -> Iterator[None]:
    """Make the folder and hold its lock, which goes with the process, however that ends."""
    lock = FileLock(folder / LOCK, timeout=0)
    try:
        with full_disk_reported(folder):
            folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
    except Timeout:
        raise UsageError(if_taken) from None
    except OSError as error:
        raise UsageError(f"Cannot write to {folder} ({error.strerror}). {cure}.") from error
    try:
        yield
    finally:
        lock.release()
