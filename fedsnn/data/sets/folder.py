"""The user's own recordings, one file each, in a folder for each class."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from fedsnn.data.audio import BANDS, Bands
from fedsnn.data.events import Events
from fedsnn.data.examples import Conversion, listed
from fedsnn.data.own import OwnData, Sensor, Start
from fedsnn.data.readers.aedat import read_aedat
from fedsnn.data.readers.arrays import as_events, as_raster, field_names, read_numpy
from fedsnn.data.readers.cameras import read_with_faery
from fedsnn.data.readers.nmnist import read_nmnist
from fedsnn.data.readers.wav import Sound, read_wav
from fedsnn.data.recordings import Recording, TestShare, faults_at, placed, with_test_split
from fedsnn.data.tree import Entry, Tree
from fedsnn.errors import DataError, UsageError

_SUFFIXES = ("aedat", "aedat2", "aedat4", "bin", "npy", "npz", "raw", "wav")
_SPLIT_FOLDERS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_VALIDATION_FOLDERS = ("val", "valid", "validation", "dev")
_KINDS = {Events: "events", Sound: "audio", np.ndarray: "dense spikes"}


@dataclass(frozen=True, kw_only=True)
class Folder(OwnData):
    """Recordings at `<class>/<recording>` or `<split>/<class>/<recording>`, in a folder or an archive."""

    name = "folder"

    sensor: Sensor | None = None
    start: Start | None = None
    time_unit: Literal["s", "ms", "us"] | None = None
    bands: Bands | None = None
    test_share: TestShare | None = None
    owner_pattern: str | None = None

    def check(self) -> None:
        super().check()
        try:
            if self.owner_pattern is not None and not re.compile(self.owner_pattern).groups:
                raise re.error("it needs a group, as in '_([a-z]+)_'")
        except re.error as error:
            raise UsageError(f"data.owner_pattern={self.owner_pattern} is not valid: {error}.") from error

    def convert(self, tree: Tree) -> Conversion:
        files = tree.find(rf"[^/]+\.({'|'.join(_SUFFIXES)})", f"recordings (.{', .'.join(_SUFFIXES)})")
        recordings, notes = self._listed(files, tree)
        if not any(_suffix(file) in ("npy", "npz") for file in files):
            self.refuse("files that have their own unit of time", "time_unit")
        conversion = self._convert(self.kept(recordings))
        return dataclasses.replace(conversion, choices=(*notes, *conversion.choices))

    def _listed(self, files: list[Entry], tree: Tree) -> tuple[list[Recording], list[str]]:
        notes = []
        if others := [name for name in tree.passed_over if not re.search(r"readme|licen[cs]e", name, re.I)]:
            notes.append(
                f"Files left out, as they are of no known type: {len(others):,} ({listed(others, 3)})."
            )
        used = [file for file in files if _folder_above_class(file) not in _VALIDATION_FOLDERS]
        if len(used) < len(files):
            notes.append(f"Recordings left out, as they are for validation: {len(files) - len(used):,}.")
        _refuse_other_layouts(used, tree.source)
        recordings = [
            Recording(_split(file) or "train", file.parts[-2], file, file.name, self._owner(file))
            for file in used
        ]
        if any(recording.split == "test" for recording in recordings):
            self.refuse("a folder with its own test split", "test_share")
            return recordings, notes
        recordings, note = with_test_split(recordings, self.test_share)
        return recordings, [*notes, note]

    def _owner(self, file: Entry) -> str | None:
        if self.owner_pattern is None:
            return None
        match = re.search(self.owner_pattern, file.parts[-1])
        if not (match and match[1]):
            raise UsageError(f"data.owner_pattern={self.owner_pattern} finds no owner in {file.name}.")
        return match[1]

    def _convert(self, recordings: Sequence[Recording]) -> Conversion:
        place, first = next(placed(recordings))
        with faults_at(place):
            kind = _KINDS[type(self._read(first.handle))]

        def load(file: Entry) -> Any:
            content = self._read(file)
            if _KINDS[type(content)] != kind:
                raise DataError(f"it holds {_KINDS[type(content)]}, and {first.name} holds {kind}.")
            return content

        if kind != "audio":
            self.refuse(kind, "bands")
        if kind == "events":
            return self.convert_events(recordings, load, self.sensor, self.start)
        self.refuse(kind, "sensor", "start", "time_unit")
        if kind == "audio":
            return self.convert_sounds(recordings, load, self.bands or BANDS)
        return self.convert_rasters(recordings, load)

    def _read(self, file: Entry) -> Events | Sound | np.ndarray:
        match _suffix(file):
            case "bin":
                return read_nmnist(file.path)
            case "wav":
                return read_wav(file.path)
            case "raw":
                return read_with_faery(file.path, "evt")
            case "npy" | "npz":
                content = read_numpy(file.path)
                return as_events(content, self.time_unit) if field_names(content) else as_raster(content)  # type: ignore[arg-type]
        with Path(file.path).open("rb") as opened:  # both versions go by .aedat
            is_version_4 = opened.read(10) == b"#!AER-DAT4"
        return read_with_faery(file.path, "aedat") if is_version_4 else read_aedat(file.path, upright=True)


def _suffix(file: Entry) -> str:
    return file.relative.rpartition(".")[2].lower()


def _folder_above_class(file: Entry) -> str:
    return file.parts[-3].lower() if len(file.parts) > 2 else ""


def _split(file: Entry) -> str | None:
    return _SPLIT_FOLDERS.get(_folder_above_class(file))


def _refuse_other_layouts(files: list[Entry], source: Path) -> None:
    """A misread layout would give wrong labels, so anything but the two known ones is an error."""
    layouts = "<class>/<recording> or <split>/<class>/<recording>"
    if any(map(_split, files)):
        misplaced = [file for file in files if not _split(file)]
    else:
        misplaced = [file for file in files if file.parts[:-2] != files[0].parts[:-2]]
    if misplaced:
        raise DataError(f"{misplaced[0].name} does not lie like the other recordings: use {layouts}.")
    classes = {file.parts[-2].lower() for file in files if len(file.parts) > 1}
    if len(classes) < 2 or {"train", "test"} <= classes:
        raise DataError(f"{source} needs a folder for each of two or more classes: use {layouts}.")
