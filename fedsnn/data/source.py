"""The base of all data sets: find the source, convert it once, and vouch for the result."""

import errno
import hashlib
import json
import logging
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from filelock import FileLock

from fedsnn.data.download import Download, fetch
from fedsnn.data.examples import Conversion, listed, natural_order
from fedsnn.data.health import concerns
from fedsnn.data.recordings import Recording
from fedsnn.data.screening import screen
from fedsnn.data.store import CURE, FORMAT, Store
from fedsnn.data.tree import Tree, signature
from fedsnn.data.writer import write_store
from fedsnn.errors import DataError, RunError, UsageError
from fedsnn.settings import Settings, to_plain

log = logging.getLogger("fedsnn")

SUFFIX = ".fedsnn.h5"
_LEAST_DEFAULT_EXAMPLES = 500


@dataclass(frozen=True, kw_only=True)
class DataSource(Settings):
    """A data set and its encoding. A subclass names itself and implements `convert`."""

    section = "data"
    name: ClassVar[str] = "data"  # begins the names of its prepared files
    revision: ClassVar[int] = 1  # raise it when the same settings come to give other spikes
    downloads: ClassVar[tuple[Download, ...]] = ()
    homepage: ClassVar[str] = ""

    source: str | None = None
    root: str = "data"
    classes: tuple[str, ...] | None = None

    def check(self) -> None:
        if self.classes is not None and not 0 < len(self.classes) == len(set(self.classes)):
            raise UsageError(f"data.classes=[{listed(self.classes)}] must name each class to keep once.")
        if self.source == "":
            raise UsageError("data.source is empty: give the path of a file, folder or archive.")

    def convert(self, tree: Tree) -> Conversion:
        """The examples of the chosen classes, made one at a time from the source's files."""
        raise UsageError(f"{type(self).__name__} is not a data set: choose one, such as data=digits.")

    def prepare(self) -> Store:
        """The store for these settings, downloaded and converted first if there is none yet."""
        with usable_files(self._root):
            key = self._key()
            path = self._root / f"{self.name}-{key}{SUFFIX}"
            if not path.exists():
                if ready := self.ready_store():
                    return self.open_checked(ready)
                self._root.mkdir(parents=True, exist_ok=True)
                with FileLock(path.with_name(f".{path.name}.lock")):
                    if not path.exists():  # another job may have made it while this one waited
                        self._write(path, key)
                        return self.open_checked(path, fresh=True)
            return self.open_checked(path)

    def default_examples(self, store: Store, clients: int) -> int:
        """Training examples per client: three passes over an even share, and 500 at least."""
        return max(_LEAST_DEFAULT_EXAMPLES, -(-3 * len(store.labels("train")) // clients))

    def kept_classes(self, found: Iterable[str]) -> set[str]:
        """Those of the source's classes that `classes` asks for."""
        present = set(found)
        if missing := [name for name in self.classes or () if name not in present]:
            raise UsageError(
                f"data.classes names {listed(missing)}, which the data lacks: "
                f"choose from {listed(sorted(present, key=natural_order))}."
            )
        return set(self.classes or present)

    def kept(self, recordings: Sequence[Recording]) -> list[Recording]:
        """The recordings of the classes that `classes` asks for."""
        kept = self.kept_classes(recording.label for recording in recordings)
        return [recording for recording in recordings if recording.label in kept]

    def wanted_downloads(self) -> tuple[Download, ...]:
        return self.downloads

    def default_source(self) -> Path:
        """Where the files are when the user gives no `source`."""
        if not (downloads := self.wanted_downloads()):
            raise UsageError(f"data={self.name} needs data.source: give the path of your data.")
        return fetch(downloads, self._root / "downloads" / self.name, self.homepage)

    def ready_store(self) -> Path | None:
        """A store that can be used as it is, so that nothing needs converting."""
        return None

    def open_checked(self, path: Path, fresh: bool = False) -> Store:
        """Read a store in full once for each version of the file. A stamp spares later jobs and workers."""
        stamp = self._stamp(path)
        if stamp.exists():
            return Store(path)
        if not fresh:
            screen(path)
        store = Store(path)
        if faults := store.faults():
            raise DataError(f"{path} is damaged: {faults[0]} {CURE}")
        for choice in store.choices:
            log.info(choice)
        for concern in concerns(store):
            log.warning(concern)
        with suppress(OSError):  # under a read-only root, the check is simply repeated
            stamp.parent.mkdir(parents=True, exist_ok=True)
            stamp.touch()
        return store

    @property
    def source_path(self) -> Path | None:
        return None if self.source is None else Path(self.source).expanduser()

    @property
    def _root(self) -> Path:
        return Path(self.root).expanduser()

    def is_checked(self, path: Path) -> bool:
        return self._stamp(path).exists()

    def _stamp(self, path: Path) -> Path:
        return self._root / ".checked" / signature(path)[:32]

    def _key(self) -> str:
        source = self.source_path and signature(self.source_path)
        settings = to_plain(self) | {"root": None, "source": source, "classes": sorted(self.classes or ())}
        return hashlib.sha256(json.dumps([FORMAT, self.revision, settings]).encode()).hexdigest()[:16]

    def _write(self, path: Path, key: str) -> None:
        source = self.source_path or self.default_source()
        log.info("Preparing %s into %s", self.source or self.name, path)
        for leftover in path.parent.glob(f"..{path.name}.*"):  # of a job that was killed: we hold the lock
            shutil.rmtree(leftover, ignore_errors=True)
        with ExitStack() as held:
            scratch = Path(
                held.enter_context(tempfile.TemporaryDirectory(None, f"..{path.name}.", self._root))
            )
            conversion = self.convert(Tree(source, scratch, held))
            write_store(scratch / path.name, conversion, str(source))
            if self._key() != key:
                raise DataError(f"{source} changed while it was being converted: try again.")
            (scratch / path.name).replace(path)


@contextmanager
def usable_files(root: Path) -> Iterator[None]:
    """Report a file or folder that cannot be read or written as the user's to fix."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise RunError(f"Cannot write in {root}: the disk is full.") from error
        place, cause = error.filename or root, error.strerror or error
        raise DataError(f"Cannot use {place}: {cause}. Check data.source and data.root.") from error
