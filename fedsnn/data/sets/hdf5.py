"""An HDF5 file that the user already has."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedsnn.data.examples import SPLITS, Conversion, Example, Grid
from fedsnn.data.own import OwnData
from fedsnn.data.readers.flsnn import DenseLayout, EventLayout, open_layout
from fedsnn.data.recordings import faults_at
from fedsnn.data.screening import screen
from fedsnn.data.store import Store, is_store
from fedsnn.data.tree import Tree
from fedsnn.errors import DataError
from fedsnn.hdf5 import read_hdf5

_BATCH_EXAMPLES = 64


@dataclass(frozen=True, kw_only=True)
class HDF5(OwnData):
    """A fedsnn store, or a file in either layout of the FL-SNN authors. The file is never changed."""

    name = "hdf5"

    def ready_store(self) -> Path | None:
        path = self.source_path
        if not (path and path.is_file() and self == type(self)(source=self.source, root=self.root)):
            return None
        if not self.is_checked(path):
            screen(path)
        return path if is_store(path) else None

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
                more = f" `fedsnn check` lists all {len(layout.faults)} faults." * (len(layout.faults) > 1)
                raise DataError(layout.faults[0] + more)
        return self.convert_layout(layout, str(path))

    def convert_layout(self, layout: EventLayout | DenseLayout, name: str) -> Conversion:
        recordings = self.kept([recording._replace(name=name) for recording in layout.recordings])
        if isinstance(layout, DenseLayout):
            return self.convert_rasters(recordings, layout.load)
        return self.convert_events(recordings, layout.load, layout.sensor, "first_event")

    def _convert_store(self, store: Store) -> Conversion:
        grid, transform = self.regrid(Grid(store.steps, store.shape, store.dt_ms))
        kept = np.isin(store.classes, list(self.kept_classes(store.classes)))

        def examples(split: str) -> Iterator[Example]:
            chosen, owners = np.flatnonzero(kept[store.labels(split)]), store.owners(split)
            for batch in np.split(chosen, range(_BATCH_EXAMPLES, len(chosen), _BATCH_EXAMPLES)):
                spikes = store.read(split, batch)
                for place, example in enumerate(batch):
                    owner = None if owners is None else str(owners[example])
                    yield Example(
                        split, store.classes[spikes.labels[place]], transform(spikes.cells(place)), owner
                    )

        return Conversion(grid, (example for split in SPLITS for example in examples(split)))
