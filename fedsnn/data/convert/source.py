"""The base of all data sets: find the source, convert it once, and vouch for the result."""

import copy
import dataclasses
import errno
import hashlib
import json
import logging
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from filelock import FileLock

from fedsnn.data.convert.division import tested_on, trained_on, with_one_spelling
from fedsnn.data.convert.download import Download, fetch
from fedsnn.data.convert.examples_of import encoded
from fedsnn.data.convert.screening import screen
from fedsnn.data.convert.tree import Tree, signature
from fedsnn.data.encoders.base import Encoder
from fedsnn.data.encoders.encoding import Encoding, encoding_differences
from fedsnn.data.examples import (
    Coded,
    Conversion,
    Dealing,
    Example,
    Grid,
    HoldOut,
    Recording,
    listed,
    natural_order,
    sized,
)
from fedsnn.data.names import matching, matching_class
from fedsnn.data.readers.contents import Content
from fedsnn.data.readers.reading import Reading
from fedsnn.data.spikes import Spikes
from fedsnn.data.store import Store
from fedsnn.data.store.copying import conversion_of, held_out_copies, notes_on_copies
from fedsnn.data.store.format import CURE, FORMAT
from fedsnn.data.store.health import concerns
from fedsnn.data.store.writing import write_store
from fedsnn.data.targets import TargetCoding, Targets
from fedsnn.errors import DataError, RunError, UsageError
from fedsnn.files import DISK_FULL, write_text
from fedsnn.formats.stores import key_of_format_2
from fedsnn.settings import Settings, to_plain

log = logging.getLogger("fedsnn")

SUFFIX = ".fedsnn.h5"
_LEAST_DEFAULT_EXAMPLES = 500
_SIGNAL_PASSES = 40


@dataclass(frozen=True, kw_only=True)
class DataSource(Settings):
    """A data set and its encoding. A subclass names itself and implements `convert`."""

    section = "data"
    name: ClassVar[str] = "data"  # begins the names of its prepared files
    revision: ClassVar[int] = 1  # raise it when the same settings come to give other spikes
    downloads: ClassVar[tuple[Download, ...]] = ()
    homepage: ClassVar[str] = ""
    default_passes: ClassVar[int] = 3  # over the training data, in a run whose length is not given

    source: str | None = None
    root: str = "data"
    classes: tuple[str, ...] | None = None
    test_owners: tuple[str, ...] | str | None = None
    encoded_as: str | None = None  # a model's encoding as JSON text, which `encoded_like` sets
    declared: bool = False  # whether nothing may be worked out from the recordings, as under privacy
    legacy: bool = False  # whether these are the settings of a run that began on a store of format 1 or 2
    owners: tuple[str, ...] | str | None = None
    for_server: bool = False  # whether it may lack training recordings, since sites hold those
    for_site: bool = False  # whether it is one site's, which `site_shard` sets

    def check(self) -> None:
        if self.test_owners == ():
            raise UsageError("data.test_owners is empty: name one or more owners, or leave it out.")
        if self.owners == ():
            raise UsageError("data.owners is empty: name one or more owners, or leave it out.")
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
            own = self._older_store(None) if self.legacy else None
            store = self.open_checked(own) if own else self.converted()
        if self.declared:
            self.require_declared(store.measured, store.path)
        if self.encoded_as is not None:
            _refuse_unlike(store.grid, store.encoding, self._model_encoding)
        return store

    def reopened(self, fingerprint: str | None) -> Store:
        """The store of a stored run. One of an earlier release is found by its fingerprint, if need be."""
        with usable_files(self._root):
            if self.legacy and (own := self._older_store(fingerprint)):
                return self.open_checked(own)
        return self.prepare()

    def site_shard(self, encoding: Mapping[str, Any] | None, classes: Sequence[str]) -> Spikes:
        """All training examples, under a server's encoding and with its classes. No test split is made."""
        source = dataclasses.replace(self.encoded_like(encoding), for_site=True)
        with usable_files(self._root), source._conversion("..site.") as conversion:
            if encoding is not None:
                _refuse_unlike(conversion.grid, conversion.encoding, dict(encoding))
            examples = source._divided(conversion.examples)
            own = [example for example in examples if example.split == "train"]
        if not own:
            raise DataError(f"{self.source or self.name} has no training recordings.")
        coded = [Coded(each.cells, each.values) for each in own]
        if coding := TargetCoding.of(conversion.encoding):
            targets = Targets(coding, coding.standardised(np.array([each.target for each in own])))
            shard = Spikes.from_coded(coded, np.zeros(len(own)), conversion.grid)
            continues = np.array([each.continues for each in own]) if coding.per_step else None
            return dataclasses.replace(shard, targets=targets, continues=continues)
        known = {label: matching_class(label, classes) for label in {example.label for example in own}}
        if unknown := sorted(label for label, name in known.items() if name is None):
            raise DataError(
                f"The run has no class {listed(unknown)}. Its classes are {listed(classes)}: rename yours, "
                "or choose among them with data.classes."
            )
        labels = [list(classes).index(str(known[example.label])) for example in own]
        return Spikes.from_coded(coded, labels, conversion.grid)

    @property
    def dealing(self) -> Dealing:
        """How shares of this data are held out."""
        return "legacy" if self.legacy else "hashed" if self.declared else "balanced"

    def require_declared(self, measured: Sequence[str], store: Path | None = None) -> None:
        """Refuse these keys, whose values come from the recordings, if all must be declared."""
        if not (self.declared and measured):
            return
        rule = "In a private run, nothing that shapes the model may be worked out from the recordings."
        if self.for_server and self.source is None and not self.downloads:
            rule = "The server has no recordings from which to work out their encoding."
        if store is None:
            raise UsageError(f"{rule} Give {', '.join(f'data.{key}' for key in measured)}.")
        keys = ", ".join(key for key in measured if key != "declared")
        raise UsageError(
            f"{rule} That was done for {store}. Make it again with declared=True (for prepare, "
            f"data.declared=true){keys and ', and give '}{keys}."
        )

    def encoded_like(self, encoding: Mapping[str, Any] | None) -> Self:
        """This source, to be converted as the data that has this `Store.encoding` was.

        Keys for timing and for reading the files can still be set. Recordings that do not fit are refused.
        """
        text = None if encoding is None else json.dumps(Encoding.from_plain(encoding).plain())
        return dataclasses.replace(self, encoded_as=text)

    def converted(self) -> Store:
        """The store that this release makes of the source, even where a stored run has an older one."""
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

    def _older_store(self, fingerprint: str | None) -> Path | None:
        """The store that a run of an earlier release began on, if it is still there.

        One that only its fingerprint leads to is noted, so that the run's workers find it too.
        """
        key = key_of_format_2(self._identity(may_be_gone=True), self.revision)
        path, note = self._root / f"{self.name}-{key}{SUFFIX}", self._root / ".checked" / f"{key}.txt"
        if path.exists():
            return path
        if fingerprint is None:
            noted = self._root / note.read_text(encoding="utf-8") if note.exists() else path
            return noted if noted.exists() else None
        for path in sorted(self._root.glob(f"{self.name}-*{SUFFIX}")):
            with suppress(DataError):
                if not self.is_checked(path):
                    screen(path)
                if (store := Store(path)).format < FORMAT and store.fingerprint == fingerprint:
                    with suppress(OSError):
                        note.parent.mkdir(exist_ok=True)
                        write_text(note, path.name)
                    return path
        return None

    def default_examples(self, store: Store, clients: int) -> int:
        """Training examples per client: a few passes over an even share, and 500 at least."""
        passes = _SIGNAL_PASSES if store.kind == "signal" and not store.per_step else self.default_passes
        return max(_LEAST_DEFAULT_EXAMPLES, -(-passes * len(store.labels("train")) // clients))

    def kept_classes(self, found: Iterable[str]) -> set[str]:
        """The source's classes that `classes` asks for."""
        present = set(found)
        if not self.classes:
            return present
        missing = [name for name in self.classes if matching_class(name, present) is None]
        if self.for_server or self.for_site:  # which may lack a class, but not just spell it in another case
            missing = [name for name in missing if matching(name, present.difference(self.classes))]
        if missing:
            raise UsageError(
                f"data.classes names {listed(missing)}, which the data lacks: "
                f"choose from {listed(sorted(present, key=natural_order))}."
            )
        return present.intersection(matching_class(name, present) for name in self.classes)

    def kept(self, recordings: Sequence[Recording], exact_labels: bool = False) -> list[Recording]:
        """The recordings of the chosen `classes`, in the splits that `test_owners` asks for."""
        recordings = with_one_spelling(recordings, exact_labels)
        kept = self.kept_classes(recording.label for recording in recordings)
        chosen = tested_on(self.test_owners, (each for each in recordings if each.label in kept))
        if self.for_site and self.test_owners is None:  # which spares encoding the others
            chosen = (each for each in chosen if each.split == "train")
        return list(trained_on(self.owners, chosen))

    def imposed(self, kind: str, **fixed: Any) -> Encoding | None:
        """The encoding that `encoded_like` asks for, if it is for this kind of recording.

        Ready spikes can stand for any kind. Then only their shape is compared, in the end.
        """
        if self.encoded_as is None:
            return None
        encoding = Encoding.from_plain(self._model_encoding)
        if encoding.encoder.kind == kind:
            return encoding.adjusted(self._given() | fixed)
        if "spikes" in (kind, encoding.encoder.kind):
            return None
        raise UsageError(f"The model was trained on {encoding.encoder.kind} data, and this is {kind} data.")

    def encoding_by(self, encoder: Encoder, **fixed: Any) -> Encoding:
        """The model's encoding if one is imposed, and otherwise that of this encoder."""
        return self.imposed(encoder.kind, **fixed) or Encoding(encoder, Reading(legacy=self.legacy))

    def conversion(
        self,
        recordings: Sequence[Recording],
        load: Callable[[Any], Content],
        encoding: Encoding,
        choices: Sequence[str] = (),
        measured: Sequence[str] = (),
    ) -> Conversion:
        """The examples that `encoding` makes of what `load` reads from each recording's handle."""
        examples = encoded(
            recordings, load, encoding, self.encoded_as is not None, skips_unknown=bool(self.classes)
        )
        hold_out: HoldOut = "recording" if getattr(encoding.encoder, "window_ms", None) else "example"
        return Conversion(encoding.grid, examples, choices, encoding.plain(), hold_out, measured=measured)

    def write(self, path: Path, conversion: Conversion, origin: str) -> Store:
        """Write a store without held-out copies of training recordings, and read all of it back."""
        if self.test_owners is not None:
            owners = [self.test_owners] if isinstance(self.test_owners, str) else self.test_owners
            choices = [
                *conversion.choices,
                f"The test set is all recordings of {listed(owners)}, and no others.",
            ]
            conversion = dataclasses.replace(conversion, choices=choices, hold_out="owner")
        conversion = dataclasses.replace(
            conversion,
            examples=self._divided(conversion.examples),
            for_server=self.for_server,
            classes=(self.classes or ()) if self.for_server else (),
        )
        write_store(path, conversion, origin, self.dealing)
        store = _read_back(path)
        copies = {} if self.legacy else held_out_copies(store)
        if not (notes := notes_on_copies(copies)):
            return store
        kept = conversion_of(store, {split: ~marks for split, marks in copies.items()})
        write_store(path, dataclasses.replace(kept, choices=[*store.choices, *notes]), origin, self.dealing)
        return _read_back(path)

    def _divided(self, examples: Iterable[Example]) -> Iterator[Example]:
        return trained_on(self.owners, tested_on(self.test_owners, examples))

    def wanted_downloads(self) -> tuple[Download, ...]:
        """The `downloads` that these settings need."""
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
            return copy.copy(_last_checked(path.absolute(), stamp.name))  # which alone holds the file open
        if not fresh:
            screen(path)
        store = Store(path)
        if not fresh and (faults := store.faults()):
            raise DataError(f"{path} is damaged: {faults[0]} {CURE}")
        if not self.declared:  # these tell of single people, and a private run's log must not
            report(store)
        with suppress(OSError):  # under a read-only root, the check is simply repeated
            stamp.parent.mkdir(parents=True, exist_ok=True)
            stamp.touch()
        return store

    @property
    def source_path(self) -> Path | None:
        """`source` as a path."""
        return None if self.source is None else Path(self.source).expanduser()

    @property
    def _model_encoding(self) -> dict[str, Any]:
        """The plain encoding that `encoded_as` holds, or an empty one."""
        return json.loads(self.encoded_as or "{}")

    @property
    def _root(self) -> Path:
        return Path(self.root).expanduser()

    def is_checked(self, path: Path) -> bool:
        """Whether this version of a store has been read in full."""
        return self._stamp(path).exists()

    def _stamp(self, path: Path) -> Path:
        return self._root / ".checked" / signature(path)[:32]

    def _given(self) -> dict[str, Any]:
        """The keys that the user has set."""
        values = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        return {
            field.name: value for field, value in values if value != field.default and field.name != "legacy"
        }

    def _identity(self, may_be_gone: bool = False) -> dict[str, Any]:
        """All that decides the store."""
        path = self.source_path
        source = self.source if path is None or (may_be_gone and not path.exists()) else signature(path)
        return to_plain(self) | {"root": None, "source": source, "classes": sorted(self.classes or ())}

    def _key(self) -> str:
        return hashlib.sha256(json.dumps([FORMAT, self.revision, self._identity()]).encode()).hexdigest()[:16]

    def _write(self, path: Path, key: str) -> None:
        log.info("Preparing %s into %s", self.source or self.name, path)
        for leftover in path.parent.glob(f"..{path.name}.*"):  # of a job that was killed: we hold the lock
            shutil.rmtree(leftover, ignore_errors=True)
        draft = path.with_name(f"..{path.name}.draft") / path.name
        draft.parent.mkdir()
        try:
            with self._conversion(f"..{path.name}.") as conversion:
                self.write(draft, conversion, self.source or self.name)
            if self._key() != key:
                raise DataError(f"{self.source} changed while it was being converted: try again.")
            draft.replace(path)
        finally:
            shutil.rmtree(draft.parent, ignore_errors=True)

    @contextmanager
    def _conversion(self, prefix: str) -> Iterator[Conversion]:
        """The source's examples. What it unpacks lies in a folder in `root`, whose name begins so."""
        source = self.source_path or self.default_source()
        self._root.mkdir(parents=True, exist_ok=True)
        with ExitStack() as held:
            scratch = held.enter_context(tempfile.TemporaryDirectory(None, prefix, self._root))
            yield self.convert(Tree(source, Path(scratch), held))


def report(store: Store) -> None:
    """Log what the conversion chose and counted, and what is odd about the data."""
    for choice in store.choices:
        log.info(choice)
    for concern in concerns(store):
        log.warning(concern)


def _read_back(path: Path) -> Store:
    """A store that was just written. HDF5 does not report every write that a full disk made it drop."""
    try:
        store = Store(path)
        for split in store.splits:
            store.digests(split)
        if not store.faults():
            return store
    except DataError:
        pass
    raise OSError(errno.ENOSPC, "No space left on device")


def _refuse_unlike(found: Grid, encoding: dict[str, Any] | None, wanted: dict[str, Any]) -> None:
    grid = Encoding.from_plain(wanted).grid
    is_flat = len(grid.shape) == 1 or len(found.shape) == 1
    if found.shape != grid.shape and not (is_flat and found.inputs == grid.inputs):
        raise UsageError(f"The model has {sized(grid.shape)} inputs and this data has {sized(found.shape)}.")
    if found.values and not grid.values:
        raise UsageError("The model was trained on spikes, and this data has values.")
    if TargetCoding.of(encoding) != TargetCoding.of(wanted):
        raise UsageError(
            "This data's targets are not of the model's kind, names and scale. Give its recordings in place "
            "of the prepared file, or in Python pass like= with the model's encoding."
        )
    if encoding is None or "spikes" in (encoding["kind"], wanted["kind"]):
        return
    if differences := encoding_differences(wanted, encoding, timing=False):
        raise UsageError(
            f"This data was not encoded as the model's was: {'; '.join(differences)}. Give its recordings "
            "in place of the prepared file, or in Python pass like= with the model's encoding."
        )


@contextmanager
def usable_files(root: Path) -> Iterator[None]:
    """Report a file or folder that cannot be read or written as the user's to fix."""
    try:
        yield
    except OSError as error:
        if error.errno in DISK_FULL:
            raise RunError(f"Cannot write in {root}: the disk is full.") from error
        place, cause = error.filename or root, error.strerror or error
        raise DataError(f"Cannot use {place}: {cause}. Check data.source and data.root.") from error


@lru_cache(maxsize=1)
def _last_checked(path: Path, _signature: str) -> Store:
    """This version of a store. Each job of a sweep asks for it, and would read its index again."""
    return Store(path)
