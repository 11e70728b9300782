"""Fashion-MNIST: pictures of clothes, coded as spike rates or latencies (Xiao, Rasul and Vollgraf, 2017)."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray

from fedsnn.data.download import Download
from fedsnn.data.examples import SPLITS, Conversion, Example, Grid
from fedsnn.data.readers.idx import read_idx
from fedsnn.data.recordings import faults_at
from fedsnn.data.source import DataSource
from fedsnn.data.tree import Entry, Tree
from fedsnn.errors import DataError, UsageError
from fedsnn.settings import Range

DEBIAN_COPY = Path("/usr/share/datasets/fashion-mnist")
_SIDE = 28
_CLASSES = 10
_MAX_RATE = 0.4
_PREFIXES = {"train": "train", "test": "t10k"}
_CHECKSUMS = {
    "train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
    "train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
    "t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
    "t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
}


@dataclass(frozen=True, kw_only=True)
class FashionMNIST(DataSource):
    """Fashion-MNIST, from its four IDX files. A step counts as 1 ms."""

    name = "fashion_mnist"
    homepage = "https://github.com/zalandoresearch/fashion-mnist"
    downloads = tuple(
        Download(file, f"http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/{file}", md5)
        for file, md5 in _CHECKSUMS.items()
    )

    coding: Literal["rate", "latency"] = "rate"
    steps: Annotated[int, Range(at_least=1, at_most=255)] = 12
    max_rate: Annotated[float, Range(above=0, at_most=1)] | None = None

    def check(self) -> None:
        super().check()
        if self.coding == "latency" and self.max_rate is not None:
            raise UsageError("data.max_rate applies only to data.coding=rate: leave it out.")

    def default_source(self) -> Path:
        return DEBIAN_COPY if DEBIAN_COPY.is_dir() else super().default_source()

    def convert(self, tree: Tree) -> Conversion:
        return Conversion(Grid(self.steps, (_SIDE, _SIDE), 1), self._examples(tree))

    def _examples(self, tree: Tree) -> Iterator[Example]:
        labels = {split: _labels(_file(tree, split, "labels"), split) for split in SPLITS}
        kept = self.kept_classes(labels["train"])
        code, pixel = self._code(), np.arange(_SIDE * _SIDE)
        for split in SPLITS:
            file, count = _file(tree, split, "images"), 0
            with faults_at(file.name):
                for count, image in enumerate(read_idx(file.path, (_SIDE, _SIDE)), start=1):
                    if count <= len(labels[split]) and (label := labels[split][count - 1]) in kept:
                        brightness = image.reshape(_SIDE, _SIDE).T.ravel()  # x first, like a camera's inputs
                        yield Example(split, label, np.flatnonzero(code[pixel, brightness].T))
                if count != len(labels[split]):
                    raise DataError(f"it has {count:,} images for {len(labels[split]):,} labels.")

    def _code(self) -> NDArray[np.bool_]:
        """Whether a pixel spikes, shaped pixels × brightnesses × steps."""
        brightness = np.arange(256)[:, None]
        if self.coding == "latency":
            spikes = ((255 - brightness) * self.steps // 255 == np.arange(self.steps)) & (brightness > 0)
            return np.broadcast_to(spikes, (_SIDE * _SIDE, *spikes.shape))
        # Regular trains carry far more in a few steps than Poisson ones. The golden ratio staggers them.
        phases = np.arange(_SIDE * _SIDE) * (5**0.5 - 1) / 2 % 1
        charge = brightness / 255 * (self.max_rate or _MAX_RATE) * np.arange(self.steps + 1)
        return np.array([np.diff(np.floor(charge + phase)) > 0 for phase in phases])


def _file(tree: Tree, split: str, content: str) -> Entry:
    """The first match: where a plain file lies beside its gzipped self, either will do."""
    stem = f"{_PREFIXES[split]}-{content}"
    return tree.find(rf"{stem}[-.]idx[13]-ubyte(\.gz)?", f"file like {stem}-idx…-ubyte.gz")[0]


def _labels(file: Entry, split: str) -> list[str]:
    labels = []
    with faults_at(file.name):
        for recording, (label,) in enumerate(read_idx(file.path, ())):
            if label >= _CLASSES:
                raise DataError(f"{split} recording {recording} has the unknown label {label}.")
            labels.append(str(label))
    return labels
