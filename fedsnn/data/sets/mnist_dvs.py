"""MNIST-DVS: digits moving in front of a DVS128 (Serrano-Gotarredona and Linares-Barranco, 2015)."""

from dataclasses import dataclass, replace
from typing import Literal

from fedsnn.data.convert.camera import CameraSource
from fedsnn.data.convert.download import Download
from fedsnn.data.convert.tree import Tree
from fedsnn.data.encoders.encoding import Encoding
from fedsnn.data.encoders.events import Crop, window_of
from fedsnn.data.examples import Conversion, Recording
from fedsnn.data.readers.aedat import DVS128, read_aedat

_LAST_TRAINING_RECORDING = 900


@dataclass(frozen=True, kw_only=True)
class MNISTDVS(CameraSource):
    """MNIST-DVS, by default in the setting of the FL-SNN paper. As there, `crop` counts y from the bottom."""

    name = "mnist_dvs"
    homepage = "http://www2.imse-cnm.csic.es/caviar/MNIST_DVS"

    classes: tuple[str, ...] | None = ("1", "7")
    crop: Crop | None = (48, 48, 26, 26)
    scale: Literal[4, 8, 16] = 4

    def wanted_downloads(self) -> tuple[Download, ...]:
        """The archives of the chosen digits."""
        digits = sorted(self.kept_classes("0123456789"))
        return tuple(
            Download(f"grabbed_data{digit}.zip", f"{self.homepage}/grabbed_data{digit}.zip", None)
            for digit in digits
        )

    def convert(self, tree: Tree) -> Conversion:
        legacy = self.legacy
        if self.encoded_as is not None:
            legacy = Encoding.from_plain(self._model_encoding).reading.legacy
        encoding = self._binning(legacy)
        digits = "".join(self.kept_classes("0123456789"))
        files = tree.find(
            rf"mnist_[{digits}]_scale{self.scale:02}_[0-9]+\.aedat",
            f"files like mnist_<digit>_scale{self.scale:02}_0001.aedat for the digits of data.classes "
            f"({', '.join(sorted(digits))})",
        )
        recordings = []
        for file in files:
            _, digit, _, number = file.parts[-1].partition(".")[0].split("_")
            split = "train" if int(number) <= _LAST_TRAINING_RECORDING else "test"
            recordings.append(Recording(split, digit, file.path, file.name))
        return self.conversion(self.kept(recordings), lambda path: read_aedat(path, True, legacy), encoding)

    def _binning(self, legacy: bool) -> Encoding:
        """The binning of upright events, which keeps the pixels that `crop` names."""
        if legacy or self.crop is None:
            return self.binning(DVS128, "first_event", from_jaer=not legacy)
        left, bottom, width, height = window_of(self.crop, DVS128)
        crop = left, DVS128[1] - bottom - height, width, height
        if self.encoded_as is not None and "crop" not in self._given():
            return self.binning(DVS128, "first_event")
        return replace(self, crop=crop).binning(DVS128, "first_event", from_jaer=True)
