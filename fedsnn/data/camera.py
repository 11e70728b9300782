"""The settings that data sets from an event camera share."""

from dataclasses import dataclass

from fedsnn.data.binning import Binning, Crop
from fedsnn.data.source import DataSource
from fedsnn.settings import Positive, PositiveCount


@dataclass(frozen=True, kw_only=True)
class CameraSource(DataSource):
    dt_ms: Positive = 25
    duration_ms: Positive = 2000
    polarity: bool = False
    crop: Crop | None = None
    downsample: PositiveCount = 1

    def binning(self, sensor: tuple[int, int]) -> Binning:
        return Binning(
            sensor=sensor,
            dt_ms=self.dt_ms,
            duration_ms=self.duration_ms,
            polarity=self.polarity,
            crop=self.crop,
            downsample=self.downsample,
        )
