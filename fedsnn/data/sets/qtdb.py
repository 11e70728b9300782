"""The QT Database (Laguna and others, 1997) as spikes, as Yin, Corradi and Bohté (2021) prepared it."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedsnn.data.convert.download import Download
from fedsnn.data.convert.recordings import faults_at
from fedsnn.data.convert.screening import damage
from fedsnn.data.convert.source import DataSource
from fedsnn.data.convert.tree import Entry, Tree
from fedsnn.data.encoders.rasters import RasterCoding
from fedsnn.data.examples import SPLITS, Conversion, Recording
from fedsnn.data.raw_targets import RowTargets
from fedsnn.data.readers.contents import Raster
from fedsnn.data.readers.matlab import read_matlab
from fedsnn.data.targets import TargetCoding
from fedsnn.errors import DataError, UsageError

_FILES = "https://raw.githubusercontent.com/byin-cwi/Efficient-spiking-networks/1331f6c052e73d48eb71a1dc62239948e874ecb2"
_CHECKSUMS = {"train": "39790ebc28587c94a2245fae7475e6f2", "test": "4deb6d02f9dae171ad99f2b372926cc0"}
_STEPS, _INPUTS, _CLASSES = 1301, 4, 6
_DT_MS = 4
_UNSCORED_STEPS = 10


@dataclass(frozen=True, kw_only=True)
class QTDB(DataSource):
    """ECGs in which each step is one of six parts of a heartbeat. Its accuracy is the authors' score.

    So the first ten steps have no target, and a step without a class counts as the first class.
    """

    name = "qtdb"
    homepage = "https://github.com/byin-cwi/Efficient-spiking-networks"
    downloads = tuple(
        Download(f"QTDB_{split}.mat", f"{_FILES}/data/QTDB_{split}.mat", md5)
        for split, md5 in _CHECKSUMS.items()
    )
    default_passes = 20

    def check(self) -> None:
        super().check()
        if self.classes is not None:
            raise UsageError("data.classes does not apply to data=qtdb, whose recordings hold all six.")

    def convert(self, tree: Tree) -> Conversion:
        files = {split: tree.find(rf"QTDB_{split}\.mat", f"QTDB_{split}.mat")[0] for split in SPLITS}
        recordings = [recording for split, file in files.items() for recording in _listed(file, split)]
        targets = TargetCoding(task="classes", names=tuple(map(str, range(_CLASSES))), per_step=True)
        encoding = self.encoding_by(RasterCoding(steps=_STEPS, shape=(_INPUTS,), dt_ms=_DT_MS))
        return self.conversion(recordings, Raster, replace(encoding, targets=targets))


def _listed(file: Entry, split: str) -> list[Recording]:
    with faults_at(file.name):
        if cause := damage([("matlab", Path(file.path))])[0]:
            raise DataError(f"it is damaged or cut off ({cause}).")
        variables = read_matlab(file.path)
        x, y = (np.asarray(variables.get(name, ())) for name in "xy")
        if (x.shape[1:], y.shape) != ((_STEPS, _INPUTS), (*x.shape[:2], _CLASSES)):
            raise DataError(f"it needs x and y, shaped recordings × {_STEPS} × {_INPUTS}, and × {_CLASSES}.")
    classes = y.argmax(axis=2)[..., None]
    classes[:, :_UNSCORED_STEPS] = -1
    # The files mark the last step of each recording with −1, which is no spike.
    return [
        Recording(split, "", spikes > 0, file.name, target=RowTargets(own))
        for spikes, own in zip(x, classes, strict=True)
    ]
