"""The user's own recordings, as files in a folder or an archive."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedsnn.data.convert.copies import FileCopies
from fedsnn.data.convert.layouts import Layout, Lister
from fedsnn.data.convert.loading import Loader
from fedsnn.data.convert.long_recordings import rows_divided_in_time, with_spans
from fedsnn.data.convert.parsed import ParsedFiles
from fedsnn.data.convert.recordings import faults_at, visited
from fedsnn.data.convert.tree import Tree
from fedsnn.data.convert.with_targets import TargetedData
from fedsnn.data.examples import SPLITS, VALIDATION, Conversion, Recording, listed
from fedsnn.data.names import name_key
from fedsnn.data.readers.files import ARRAYS, CAMERAS, RECORDS, TABLES, is_from_jaer, suffix_of
from fedsnn.data.readers.physiology import ANNOTATOR, BEAT_MS, channel_names
from fedsnn.errors import DataError, UsageError
from fedsnn.formats.stores import was_plain_folder

_WITHOUT_A_UNIT = (*TABLES, "mat")


@dataclass(frozen=True, kw_only=True)
class Folder(TargetedData):
    """Recordings in a folder for each class, listed in manifests, or cut from long ones by labels files."""

    name = "folder"
    revision = 2

    owner_pattern: str | None = None
    layout: Layout | None = None
    suffixes: tuple[str, ...] | None = None
    annotator: str | None = None

    def check(self) -> None:
        super().check()
        try:
            if self.owner_pattern is not None and not re.compile(self.owner_pattern).groups:
                raise re.error("it needs a group, as in '_([a-z]+)_'")
        except re.error as error:
            raise UsageError(f"data.owner_pattern={self.owner_pattern} is not valid: {error}.") from error

    def convert(self, tree: Tree) -> Conversion:
        model = self._model_encoding
        if self.source is None:
            return self._without_recordings(model)
        layout, recordings, notes = self._lister(tree, model).listing()
        segment = recordings[0].handle.segment
        are_beats, copies = bool(segment and segment.is_centred), FileCopies()
        if not are_beats:
            self.refuse("data without WFDB annotations", "annotator")
        recordings = self._grouped(self._with_the_channels(recordings, notes), layout, copies)
        measured = self.measured_by_division(recordings)
        recordings, split_notes = self.divided(
            recordings, "a folder", copies.identify, exact_labels=are_beats
        )
        if not recordings:
            raise DataError(f"{self.source} has no training recordings of the chosen classes.")
        suffixes = {suffix_of(recording.handle.file.relative) for recording in recordings}
        self._refuse_reading_keys(suffixes, has_labels=layout == "labels")
        load = self._loader(recordings, model, ParsedFiles(tree.scratch_file()))
        assert load.kind
        # A server's only recordings are its test set, from which the encoding is worked out all the same.
        is_all_test = (
            self.for_server and not self.test_from and not {*SPLITS} <= {each.split for each in recordings}
        )
        was_plain = self.legacy and was_plain_folder(vars(self), layout, suffixes)
        surveyed = [each for each in recordings if each.split != VALIDATION] if was_plain else None
        if is_all_test:
            recordings = [each._replace(split="train") for each in recordings if each.split != VALIDATION]
        conversion = self.converted_from(load.kind, recordings, load, "zero" if segment else None, surveyed)
        if is_all_test:
            conversion = dataclasses.replace(
                conversion, examples=(each._replace(split="test") for each in conversion.examples)
            )
        if self.legacy and not was_plain and _tests_only_other_owners(recordings):
            conversion = dataclasses.replace(conversion, hold_out="owner")
        conversion = dataclasses.replace(
            conversion,
            choices=[*notes, *split_notes, *conversion.choices],
            measured=[*measured, *conversion.measured],
            validates_itself=not was_plain,
        )
        return (
            self._with_notes_on_events(conversion, recordings[0], suffixes)
            if load.kind == "events"
            else conversion
        )

    def _lister(self, tree: Tree, model: dict[str, Any]) -> Lister:
        return Lister(
            tree,
            self.owner_pattern,
            self.layout,
            self.suffixes,
            self.time_unit,
            self.declared,
            annotator=self.annotator or ANNOTATOR,
            beat_ms=self.duration_ms or model.get("duration_ms") or BEAT_MS,
            least_classes=1 if self.for_site or self.for_server else 2,
            target=self.target_columns,
        )

    def _grouped(self, recordings: list[Recording], layout: Layout, copies: FileCopies) -> list[Recording]:
        """The listed recordings with their targets, and with the groups that must stay in one split."""
        if self.test_from and any(each.split != "train" for each in recordings):
            raise UsageError("data.test_from does not apply to a folder with its own splits: leave it out.")
        if recordings[0].handle.segment is None:
            return self.with_whole_targets(recordings)
        if self.wants_each_step:
            return with_spans(recordings)
        if self.test_from:
            recordings = rows_divided_in_time(recordings, self.test_from)
        if layout == "annotations" and not self.test_from:
            return self.with_whole_targets(copies.by_file(recordings))
        return self.with_whole_targets(copies.with_overlaps(recordings, by_owner=self.declared))

    def _with_notes_on_events(
        self, conversion: Conversion, first: Recording, suffixes: set[str]
    ) -> Conversion:
        encoding, notes = dict(conversion.encoding or {}), list(conversion.choices)
        if encoding["reading"]["time_unit"] is None and suffixes - {*CAMERAS}:
            notes.append("Times with no stated unit are taken as microseconds. data.time_unit sets another.")
        if not (self.encoded_as or self.legacy or self.declared):
            encoding["from_jaer"] = is_from_jaer(first.handle.file.path)
        return dataclasses.replace(conversion, encoding=encoding, choices=notes)

    def default_source(self) -> Path:
        return Path("no recordings") if self.for_server else super().default_source()

    def _without_recordings(self, model: dict[str, Any]) -> Conversion:
        """The empty data set of a server, whose encoding follows from its keys."""
        declared = dataclasses.replace(self, declared=True)
        load = Loader((), self.reading)
        encoding, notes, _ = declared.choose(model.get("kind") or self.declared_kind(), [], load)
        if not encoding.targets and (self.target or self.per_step or self.task not in (None, "classes")):
            raise UsageError(
                "For targets other than one class each, the server needs some recordings of its own."
            )
        return self.conversion([], load, encoding, notes)

    def _refuse_reading_keys(self, suffixes: set[str], has_labels: bool) -> None:
        if suffixes.isdisjoint((*_WITHOUT_A_UNIT, *ARRAYS)):
            fields = () if suffixes <= {*RECORDS} else ("columns",)
            self.refuse("files that have their own unit of time and fields", *fields, "variable", "time_axis")
            if not has_labels:
                self.refuse("files that have their own unit of time", "time_unit")

    def _with_the_channels(self, recordings: list[Recording], notes: list[str]) -> list[Recording]:
        """The recordings without the records that lack a chosen channel, as leads differ between patients."""
        files = [
            file
            for file in dict.fromkeys(each.handle.file for each in recordings)
            if suffix_of(file.relative) in RECORDS
        ]
        wanted, lacking = set(map(name_key, self.columns or ())), []
        for file in files if wanted else ():
            with faults_at(file.name):
                if not wanted <= set(map(name_key, channel_names(file.path, suffix_of(file.relative)))):
                    lacking.append(file)
        if not 0 < len(lacking) < len(files):
            return recordings
        names = listed((file.parts[-1] for file in lacking), 5)
        notes.append(f"Records left out, as they lack a channel of data.columns: {len(lacking):,} ({names}).")
        return [each for each in recordings if each.handle.file not in lacking]

    def _loader(self, recordings: Sequence[Recording], model: dict[str, Any], parsed: ParsedFiles) -> Loader:
        """A loader that knows what kind the recordings are."""
        kind, reading, rate_hz = (
            "signal" if self.rate_hz or self.window_ms else None,
            self.reading,
            self.rate_hz,
        )
        model_kind = model.get("kind")
        if model_kind == "spikes" and self.time_axis is None:
            reading = dataclasses.replace(reading, time_axis=model["reading"]["time_axis"])
        if model_kind == "signal" or suffix_of(recordings[0].handle.file.relative) in _WITHOUT_A_UNIT:
            kind = model_kind or kind
        if model_kind in ("events", "signal") and (imposed := self.imposed(model_kind)):
            reading, rate_hz = imposed.reading, getattr(imposed.encoder, "rate_hz", rate_hz)
        load = Loader(dict.fromkeys(each.handle.file for each in recordings), reading, kind, rate_hz, parsed)
        if load.kind is None:
            next(visited(recordings, load))
        return load


def _tests_only_other_owners(recordings: Sequence[Recording]) -> bool:
    train, test = ({each.owner for each in recordings if each.split == split} for split in SPLITS)
    return None not in train | test and train.isdisjoint(test)
