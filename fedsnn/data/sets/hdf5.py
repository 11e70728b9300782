"""An HDF5 file that the user already has."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedsnn.data.convert.division import respelt
from fedsnn.data.convert.own import Choice, OwnData
from fedsnn.data.convert.recordings import faults_at
from fedsnn.data.convert.screening import screen
from fedsnn.data.convert.tree import Tree
from fedsnn.data.encoders.encoding import Encoding
from fedsnn.data.encoders.rasters import RasterCoding, Rebinning
from fedsnn.data.examples import Coded, Conversion, Example
from fedsnn.data.names import one_spelling
from fedsnn.data.readers.flsnn import DenseLayout, EventLayout, open_layout
from fedsnn.data.store import Store, is_store
from fedsnn.data.store.copying import conversion_of
from fedsnn.data.store.format import FORMAT
from fedsnn.errors import DataError, UsageError
from fedsnn.hdf5 import read_hdf5


@dataclass(frozen=True, kw_only=True)
class HDF5(OwnData):
    """A fedsnn store, or a file in either layout of the FL-SNN authors. The file is never changed."""

    name = "hdf5"

    def ready_store(self) -> Path | None:
        path = self.source_path
        untouched = type(self)(source=self.source, root=self.root, encoded_as=self.encoded_as)
        if not (
            path
            and path.is_file()
            and replace(self, declared=False, legacy=False, for_server=False) == untouched
        ):
            return None
        if self.is_checked(path):
            store = self.open_checked(path)
        else:
            screen(path)
            if not is_store(path):
                return None
            store = Store(path)
        is_current = self.legacy or store.format == FORMAT
        return path if is_current and not (self.encoded_as and self._rebinnings(store)) else None

    def convert(self, tree: Tree) -> Conversion:
        path = tree.source
        if not path.is_file():
            raise DataError(f"data.source={path} is a folder: name the HDF5 file, or use data=folder.")
        screen(path)
        if is_store(path):
            return self._convert_store(Store(path))
        file = tree.held.enter_context(read_hdf5(path))
        with faults_at(str(path)):
            layout = open_layout(file)
            if layout.faults:
                first, *others = layout.faults
                more = f" `fedsnn check` lists all {len(layout.faults)} faults." if others else ""
                raise DataError(first + more)
        return self.convert_layout(layout, str(path))

    def convert_layout(self, layout: EventLayout | DenseLayout, name: str) -> Conversion:
        """The examples of a file in one of the FL-SNN authors' layouts."""
        recordings = self.kept([recording._replace(name=name) for recording in layout.recordings])
        if isinstance(layout, DenseLayout):  # whose one array states the shape of every recording
            imposed = self.imposed("spikes")
            chosen = Choice(imposed) if imposed else self.choose_for_rasters(recordings, layout.load)
            chosen = chosen._replace(measured=())
        elif imposed := self.imposed("events", start="first_event"):
            chosen = Choice(imposed)
        else:
            chosen = self.choose_for_events(recordings, layout.load, layout.sensor, "first_event")
        return self.conversion(recordings, layout.load, *chosen)

    def _rebinnings(self, store: Store) -> tuple[Rebinning, ...]:
        """The user's transforms, or else those that the model's data had and this store has not."""
        if self.rebinning != Rebinning() or self.encoded_as is None:
            return (self.rebinning,)
        wanted, done = Encoding.from_plain(self._model_encoding), _encoding_of(store).rebinnings
        so_far = replace(wanted, rebinnings=wanted.rebinnings[: len(done)])
        is_on_the_way = so_far.rebinnings == done and so_far.grid.shape == store.shape
        return wanted.rebinnings[len(done) :] if is_on_the_way else ()

    def _convert_store(self, store: Store) -> Conversion:
        self.refuse("a prepared data set", "values")
        encoding, grid, transforms = _encoding_of(store), store.grid, []
        for rebinning in self._rebinnings(store):
            grid, transform = rebinning.applied(grid)
            transforms.append(transform)
            encoding = encoding.then(rebinning)
        if store.target_coding:
            self.refuse("a prepared data set whose targets are not one class each", "classes")
        if store.per_step and (grid.steps, grid.dt_ms) != (store.steps, store.dt_ms):
            raise UsageError(
                "Targets at each step cannot be binned again: prepare them anew from their source."
            )
        labels, owners = ({}, {}) if self.legacy else _spellings(store)
        names = [labels.get(name, name) for name in store.classes]
        kept = np.isin(names, list(self.kept_classes(names)))
        conversion = conversion_of(store, {split: kept[store.labels(split)] for split in store.splits})

        def examples() -> Iterator[Example]:
            for example in respelt(conversion.examples, labels, owners):
                coded = Coded(example.cells, example.values)
                for transform in filter(None, transforms):
                    coded = transform(coded)
                yield example._replace(cells=coded.cells, values=coded.values)

        return replace(conversion, grid=grid, examples=examples(), encoding=encoding.plain())


def _spellings(store: Store) -> tuple[dict[str, str], dict[str, str]]:
    """The classes and the owners that an older store has in several spellings, each with the one to use."""
    if store.format == FORMAT:
        return {}, {}
    owners = (names.tolist() for names in map(store.owners, store.splits) if names is not None)
    return one_spelling(store.classes), one_spelling({name for names in owners for name in names})


def _encoding_of(store: Store) -> Encoding:
    """A store that does not know its encoding is taken as ready spikes."""
    if plain := store.encoding:
        return Encoding.from_plain(plain)
    return Encoding(
        RasterCoding(steps=store.steps, shape=store.shape, dt_ms=store.dt_ms, values=store.has_values)
    )
