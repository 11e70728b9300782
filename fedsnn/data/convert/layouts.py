"""Which of a folder's files are recordings, and each one's class, split and owner."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from fedsnn.data.convert.recordings import Faults, faults_at
from fedsnn.data.convert.tree import Entry, Tree
from fedsnn.data.examples import VALIDATION, Recording, Segment, listed
from fedsnn.data.names import canonical
from fedsnn.data.raw_targets import RecordingTarget
from fedsnn.data.readers.files import ARRAYS, CAMERAS, PICTURES, RECORDS, SOUNDS, SUFFIXES, suffix_of
from fedsnn.data.readers.lists import names_files, read_manifest, read_segments
from fedsnn.data.readers.physiology import ANNOTATOR, BEAT_MS, beat_segments, edf_segments, wfdb_parts
from fedsnn.errors import DataError, TooFewRecordings, UsageError

Layout = Literal["folders", "manifest", "labels", "annotations", "tables"]

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), VALIDATION),
}
_SURE_FAMILIES = (CAMERAS, SOUNDS, RECORDS)  # files that can only be recordings
_OTHER_FAMILIES = (ARRAYS, ("mat",), ("csv", "tsv"), ("txt",), PICTURES)
_MANIFEST = re.compile(rf"(?:^|/)({'|'.join(SPLIT_NAMES)}|manifest)\.[ct]sv$", re.IGNORECASE)
_LABELS = re.compile(r"(.+)_labels\.csv$", re.IGNORECASE)
_ABOUT_THE_DATA = re.compile(r"readme|licen[cs]e", re.IGNORECASE)
_LAYOUTS = "<class>/<recording> or <split>/<class>/<recording>"


class Part(NamedTuple):
    """The handle of a recording: a whole file, or a labelled stretch of one."""

    file: Entry
    segment: Segment | None = None


class Listing(NamedTuple):
    """A source's recordings, with the layout that gave their classes and what to tell the user."""

    layout: Layout
    recordings: list[Recording]
    notes: list[str]


@dataclass
class Lister:
    """Lists the recordings of a source. Its fields are the keys of `data=folder` of the same names."""

    tree: Tree
    owner_pattern: str | None = None
    layout: Layout | None = None
    suffixes: Sequence[str] | None = None
    time_unit: str | None = None  # of a labels file whose header states none
    declared: bool = False
    annotator: str = ANNOTATOR
    beat_ms: float = BEAT_MS
    least_classes: int = 2
    target: Sequence[str] | None = None
    notes: list[str] = field(default_factory=list)

    def listing(self) -> Listing:
        """The recordings that manifests name, or else labels files, or else annotations, or else folders."""
        suffixes = {suffix.lstrip(".").lower() for suffix in self.suffixes or SUFFIXES}
        sought = "|".join(map(re.escape, {*SUFFIXES, *suffixes, self.annotator}))
        files = self.tree.search(rf"[^/]+\.({sought})", _could_be_data)
        manifests, labels = _manifests(files), _labels_files(files)
        described = {*manifests, *labels.values()}
        if "hea" in suffixes:
            described |= _parts_of_records(files, self.annotator)
        others = [file for file in files if file not in described and suffix_of(file.relative) in suffixes]
        layout = self.layout or ("manifest" if manifests else "labels" if labels else self._layout_of(others))
        if layout == "manifest":
            recordings = self.from_manifests(manifests, others)
        elif layout == "labels":
            recordings = self._from_labels(labels, others)
        elif layout == "tables":
            recordings = self._from_tables(self._recording_files(others))
        elif layout == "annotations":
            recordings = self._from_annotations(others)
        else:
            recordings = self._from_folders(self._recording_files(others))
        if self.layout is None and layout not in ("folders", "tables"):
            followed = [*manifests, *labels.values(), recordings[0].handle.file][0]
            self.notes.append(f"Chose data.layout={layout}, to follow {followed.name}.")
        used = {recording.handle.file for recording in recordings} | described
        self._note_left_out([*self.tree.passed_over, *(file.name for file in files if file not in used)])
        return Listing(layout, recordings, self.notes)

    def from_manifests(self, manifests: list[Entry], files: list[Entry]) -> list[Recording]:
        """The recordings that these manifests list among the files."""
        if not manifests:
            raise DataError(f"{self.tree.source} holds no train.csv or manifest.csv. Check data.source.")
        if not files:
            raise DataError(
                f"{self.tree.source} holds no recordings: give the folder with manifest and files."
            )
        by_place = {canonical(file.relative): file for file in files}
        seen: dict[Entry, str] = {}
        recordings, faults = [], Faults()
        for manifest in manifests:
            with faults_at(manifest.name):
                rows = read_manifest(manifest.path, self.target)
            own_split = SPLIT_NAMES.get(manifest.parts[-1].rpartition(".")[0].lower())
            for row in rows:
                place, file = f"{manifest.name}, line {row.line}", _named_file(row.file, manifest, by_place)
                split = own_split or SPLIT_NAMES.get((row.split or "train").lower())
                if file is None:
                    faults.add(place, f"{row.file} is no recording inside the source.")
                elif file in seen:
                    faults.add(place, f"{row.file} is listed already, in {seen[file]}.")
                elif split is None:
                    faults.add(place, f"its split is {row.split}, and must be train, val or test.")
                else:
                    seen[file] = place
                    owner = row.owner if self.owner_pattern is None else self._owner(file)[0]
                    recordings.append(
                        Recording(split, row.label, Part(file), file.name, owner, target=_whole(row.cells))
                    )
        faults.refuse()
        if not recordings:
            raise DataError(f"{manifests[0].name} lists no recordings.")
        return recordings

    def _annotated(self, files: list[Entry]) -> list[Entry]:
        """The records that can have annotations."""
        records = [file for file in files if suffix_of(file.relative) in RECORDS]
        return [
            file
            for file in records
            if suffix_of(file.relative) != "hea" or Path(file.path).with_suffix(f".{self.annotator}").exists()
        ]

    def _layout_of(self, files: list[Entry]) -> Layout:
        """The layout of a source in which no table lists the recordings."""
        if self.target:
            return "tables"
        if not (annotated := self._annotated(files)):
            return "folders"
        names = {self._owner(file)[1][-1].lower() for file in annotated if len(file.parts) > 1}
        if len(names - set(SPLIT_NAMES)) < 2:
            return "annotations"
        if all(suffix_of(file.relative) != "hea" for file in annotated):
            return "folders"
        raise DataError(
            f"The classes of {self.tree.source} could be its folders or its annotated beats. Set "
            "data.layout=folders or data.layout=annotations."
        )

    def _from_tables(self, files: list[Entry]) -> list[Recording]:
        """Recordings that hold their own targets."""
        if not self.target:
            raise UsageError(
                "data.layout=tables needs data.target, to name the columns that hold the targets."
            )
        places = zip(files, map(self._owner, files), strict=True)
        return [
            Recording(_split_among(folders), "", Part(file), file.name, owner)
            for file, (owner, folders) in places
        ]

    def _from_annotations(self, files: list[Entry]) -> list[Recording]:
        recordings = []
        for file in self._annotated(files):
            owner, folders = self._owner(file)
            with faults_at(file.name):
                is_wfdb = suffix_of(file.relative) == "hea"
                segments = (
                    beat_segments(file.path, self.annotator, self.beat_ms)
                    if is_wfdb
                    else edf_segments(file.path)
                )
            owner, split = owner or file.parts[-1].rpartition(".")[0], _split_among(folders)
            recordings += [
                Recording(split, each.label, Part(file, each), file.name, owner) for each in segments
            ]
        if any(each.handle.segment.is_centred for each in recordings[:1]):
            self.notes.append(f"Each beat is an example of {self.beat_ms:g} ms around it (data.duration_ms).")
        if not recordings:
            raise DataError(
                f"{self.tree.source} holds no beats in .{self.annotator} files, and no EDF+ annotations "
                f"with a duration. Set data.annotator, or use {_LAYOUTS}."
            )
        return recordings

    def _recording_files(self, files: list[Entry]) -> list[Entry]:
        """The files that are recordings. They have one type, and notes or pictures may lie beside them."""
        files = [file for file in files if not _ABOUT_THE_DATA.match(file.parts[-1])]
        if not files:
            wanted = ", .".join(self.suffixes or SUFFIXES)
            raise DataError(f"{self.tree.source} holds no recordings (.{wanted}). Check data.source.")
        if self.suffixes is None:
            families = [
                [file for file in files if suffix_of(file.relative) in family]
                for family in (*_SURE_FAMILIES, *_OTHER_FAMILIES)
            ]
            spread = [family for family in families if len({file.folder for file in family}) > 1]
            sure = [family for family in families[: len(_SURE_FAMILIES)] if family in spread]
            if (
                self.least_classes > 1
                and not self.target
                and not spread
                and all(suffix_of(file.relative) == "txt" for file in files)
            ):
                raise DataError(
                    f"{self.tree.source} holds no recordings in folders: use {_LAYOUTS}, or a manifest."
                )
            files, *rivals = sorted((not self.declared and sure) or spread or families, key=len, reverse=True)
            if spread and rivals and (self.declared or 2 * len(rivals[0]) >= len(files)):
                one, other = (suffix_of(family[0].relative) for family in (files, rivals[0]))
                raise DataError(
                    f"{self.tree.source} holds both .{one} and .{other} files. Say which are the recordings, "
                    f"such as data.suffixes=[{one}]."
                )
        # A table or a picture above all class folders describes the data.
        depth = Counter(len(file.parts) for file in files).most_common(1)[0][0]
        above = {
            "/".join(file.parts[:end])
            for file in files
            if len(file.parts) == depth
            for end in range(depth - 1)
        }
        return [
            file
            for file in files
            if file.folder not in above or suffix_of(file.relative) in (*CAMERAS, *SOUNDS, *RECORDS)
        ]

    def _from_folders(self, files: list[Entry]) -> list[Recording]:
        owners, folders = zip(*map(self._owner, files), strict=True)
        splits = _splits(files, folders, self.tree.source, self.least_classes)
        return [
            Recording(split, canonical(above[-1]), Part(file), file.name, owner and canonical(owner))
            for file, split, above, owner in zip(files, splits, folders, owners, strict=True)
        ]

    def _from_labels(self, labels: dict[str, Entry], files: list[Entry]) -> list[Recording]:
        labelled = [file for file in files if file.relative.rpartition(".")[0] in labels]
        if not labelled:
            raise DataError(f"{self.tree.source} holds no recording NAME.* with a NAME_labels.csv beside it.")
        kind = Counter(
            suffix_of(file.relative) for file in labelled if suffix_of(file.relative) not in PICTURES
        )
        suffix = max(
            kind, key=lambda found: (kind[found], found in (*CAMERAS, *SOUNDS, *RECORDS)), default=""
        )
        recordings = []
        for file in labelled:
            if suffix_of(file.relative) == suffix:
                owner, folders = self._owner(file)
                split = _split_among(folders)
                unit = self.time_unit or ("us" if suffix in CAMERAS else None)
                recordings += segments_of(
                    file, labels[file.relative.rpartition(".")[0]], split, owner, unit, self.target
                )
        if not recordings:
            raise DataError(f"The labels files of {self.tree.source} list nothing.")
        return recordings

    def _owner_in(self, text: str) -> re.Match[str] | None:
        match = None if self.owner_pattern is None else re.search(self.owner_pattern, text)
        return match if match and match[1] else None

    def _owner(self, file: Entry) -> tuple[str | None, list[str]]:
        """The file's owner, and its folders without the one that stands for the owner."""
        folders = file.parts[:-1]
        if self.owner_pattern is None:
            return None, folders
        if match := self._owner_in(file.parts[-1]):
            return match[1], [name for name in folders if name != match[1]]
        inside = "/".join(file.parts[1:])
        for path, depth in (inside, 1), (f"/{inside}", 0):
            if match := self._owner_in(path):
                place = depth + path.count("/", 0, match.start(1))
                return match[1], folders[:place] + folders[place + 1 :]
        raise UsageError(f"data.owner_pattern={self.owner_pattern} finds no owner in {file.name}.")

    def _note_left_out(self, names: list[str]) -> None:
        if others := [name for name in names if not _ABOUT_THE_DATA.search(Path(name).name)]:
            readable = any(suffix_of(name) in SUFFIXES for name in others) and self.suffixes is None
            cure = " data.suffixes says which types are recordings." if readable else ""
            self.notes.append(f"Files left out: {len(others):,} ({listed(others, 3)}).{cure}")


def segments_of(
    file: Entry,
    labels: Entry,
    split: str,
    owner: str | None,
    unit: str | None,
    target: Sequence[str] | None = None,
) -> list[Recording]:
    """A recording for each row of a file's labels."""
    with faults_at(labels.name):
        segments = read_segments(labels.path, unit, target)
    return [
        Recording(split, segment.label, Part(file, segment), file.name, owner, target=_whole(segment.cells))
        for segment in segments
    ]


def _whole(cells: tuple[str, ...]) -> RecordingTarget | None:
    return RecordingTarget(np.array([cells])) if cells else None


def without_notes(files: list[Entry]) -> list[Entry]:
    """The files that can be recordings. Beside a device's own files, a table is none."""
    for family in CAMERAS, RECORDS:
        if found := [file for file in files if suffix_of(file.relative) in family]:
            return found
    notes = _MANIFEST, _LABELS, _ABOUT_THE_DATA
    return [file for file in files if not any(pattern.search(file.parts[-1]) for pattern in notes)]


def _split_among(folders: list[str]) -> str:
    """The split that the innermost of these folders names, but for the source itself."""
    return next(
        (SPLIT_NAMES[name.lower()] for name in folders[:0:-1] if name.lower() in SPLIT_NAMES), "train"
    )


def _parts_of_records(files: list[Entry], annotator: str) -> set[Entry]:
    """The files that belong to WFDB records, whose headers stand for them."""
    headers = [file for file in files if suffix_of(file.relative) == "hea"]
    folders, joined = {header.folder for header in headers}, set()
    for header in headers:
        with faults_at(header.name):
            joined |= {f"{header.folder}/{name}.hea" for name in wfdb_parts(header.path)}
    return {
        file
        for file in files
        if file.relative in joined
        or (file.folder in folders and suffix_of(file.relative) in ("dat", "mat", annotator.lower()))
    }


def _manifests(files: list[Entry]) -> list[Entry]:
    """The manifests among the files. A recording in a class folder may be called train.csv too."""
    deepest = max((len(file.parts) for file in files), default=0)
    named = [file for file in files if _MANIFEST.search(file.relative)]
    return [file for file in named if len(file.parts) < deepest or names_files(file.path)]


def _labels_files(files: list[Entry]) -> dict[str, Entry]:
    """The labels files, keyed by their recording's path without its suffix."""
    stems = {file.relative.rpartition(".")[0] for file in files}
    return {match[1]: file for file in files if (match := _LABELS.match(file.relative)) and match[1] in stems}


def _named_file(name: str, manifest: Entry, by_place: dict[str, Entry]) -> Entry | None:
    """The file that a manifest names, relative to its own folder or to the one above."""
    for folder in manifest.folder, posixpath.dirname(manifest.folder):
        place = canonical(posixpath.normpath(posixpath.join(folder, name.replace("\\", "/"))))
        if found := by_place.get(place) or by_place.get(f"{place.removesuffix('.dat')}.hea"):
            return found
    return None


def _could_be_data(files: list[Entry]) -> bool:
    """Whether these files are more than the notes and pictures beside an archive."""
    recordings = [file for file in files if not _MANIFEST.search(file.relative)]
    is_described = len(recordings) < len(files) or any(_LABELS.match(file.relative) for file in files)
    is_described |= any(suffix_of(file.relative) in RECORDS for file in files)
    return len({file.folder for file in recordings}) > 1 or (is_described and len(recordings) > 1)


def _splits(files: list[Entry], folders: Sequence[list[str]], source: Path, least_classes: int) -> list[str]:
    """Each file's split. A misread layout would give wrong labels, so any other layout is an error."""
    classes = {above[-1].lower() for above in folders if above}
    if len(classes) < least_classes or {"train", "test"} <= classes:
        raise (TooFewRecordings if len(classes) == 1 else DataError)(
            f"{source} needs a folder for each of two or more classes: use {_LAYOUTS}, or a manifest."
        )
    if len({tuple(above[:-1]) for above in folders}) == 1:
        return ["train"] * len(files)
    splits = [SPLIT_NAMES.get("".join(above[-2:-1]).lower(), "") for above in folders]
    if not all(splits):
        depths = list(map(len, folders))
        odd = splits.index("") if any(splits) else depths.index(min(depths, key=Counter(depths).__getitem__))
        raise DataError(
            f"{files[odd].name} does not fit the layouts {_LAYOUTS}. If a level of folders stands for the "
            "owners, set data.owner_pattern to match it, such as '/(p\\d+)/'."
        )
    return splits
