"""The user's own recordings, one file each, in a folder for each class."""

import dataclasses
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from fedsnn.data.audio import BANDS, Bands
from fedsnn.data.events import Events
from fedsnn.data.examples import SPLITS, Conversion, listed
from fedsnn.data.own import OwnData, Sensor, Start
from fedsnn.data.readers.aedat import read_aedat
from fedsnn.data.readers.arrays import as_events, as_raster, field_names, read_numpy
from fedsnn.data.readers.cameras import import_faery, read_with_faery
from fedsnn.data.readers.nmnist import read_nmnist
from fedsnn.data.readers.wav import Sound, read_wav
from fedsnn.data.recordings import Recording, TestShare, faults_at, placed, with_test_split
from fedsnn.data.screening import damage
from fedsnn.data.tree import Entry, Tree
from fedsnn.errors import DataError, UsageError

_SUFFIXES = ("aedat", "aedat2", "aedat4", "bin", "npy", "npz", "raw", "wav")
_SPLIT_FOLDERS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
}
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
        recordings = [
            Recording(split, file.parts[-2], file, file.name, self._owner(file))
            for file, split in zip(files, _splits(files, tree.source), strict=True)
            if split in SPLITS
        ]
        if unused := len(files) - len(recordings):
            notes.append(f"Recordings left out, as they are for validation: {unused:,}.")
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
        _screen_for_faery(recordings)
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
        if file_type := _faery_type(file):
            return read_with_faery(file.path, file_type)
        match _suffix(file):
            case "bin":
                return read_nmnist(file.path)
            case "wav":
                return read_wav(file.path)
            case "npy" | "npz":
                content: Any = read_numpy(file.path)
                if isinstance(content, dict) or field_names(content):
                    return as_events(content, self.time_unit)
                return as_raster(content)
        return read_aedat(file.path, upright=True)


def _faery_type(file: Entry) -> Literal["aedat", "evt"] | None:
    if _suffix(file) == "aedat":  # both versions go by this name
        with Path(file.path).open("rb") as opened:
            return "aedat" if opened.read(10) == b"#!AER-DAT4" else None
    return "evt" if _suffix(file) == "raw" else "aedat" if _suffix(file) == "aedat4" else None


def _screen_for_faery(recordings: Sequence[Recording]) -> None:
    files = {
        place: (file_type, Path(recording.handle.path))
        for place, recording in placed(recordings)
        if (file_type := _faery_type(recording.handle))
    }
    if files:
        import_faery()
        for place, cause in zip(files, damage(list(files.values())), strict=True):
            if cause:
                raise DataError(f"{place}: it is damaged or cut off ({cause}).")


def _suffix(file: Entry) -> str:
    return file.relative.rpartition(".")[2].lower()


def _splits(files: list[Entry], source: Path) -> list[str]:
    """Each file's split. A misread layout would give wrong labels, so any other layout is an error."""
    layouts = "<class>/<recording> or <split>/<class>/<recording>"
    classes = {file.parts[-2].lower() for file in files if len(file.parts) > 1}
    if len(classes) < 2 or {"train", "test"} <= classes:
        raise DataError(f"{source} needs a folder for each of two or more classes: use {layouts}.")
    if len({tuple(file.parts[:-2]) for file in files}) == 1:
        return ["train"] * len(files)
    splits = [_SPLIT_FOLDERS.get("".join(file.parts[-3:-2]).lower(), "") for file in files]
    if not all(splits):
        depths = [len(file.parts) for file in files]
        odd = splits.index("") if any(splits) else depths.index(min(depths, key=Counter(depths).__getitem__))
        raise DataError(f"{files[odd].name} does not fit the layouts {layouts}.")
    return splits
