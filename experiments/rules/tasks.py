"""The four federated tasks, which every method trains on for the same examples and rounds."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import fedsnn

HIDDEN = 128
TAU = 4
RESULTS = Path(__file__).resolve().parents[1] / "results"


@dataclass(frozen=True)
class Problem:
    source: str  # the name of the data source's class
    partition: str
    clients: int
    examples: int  # for each client
    batch: int
    search_examples: int  # for each client, in a trial of the search
    search_splits: int  # more where a validation split is small

    @property
    def examples_per_round(self) -> int:
        return TAU * self.batch


PROBLEMS = {
    "digits": Problem("Digits", "label", 2, examples=5120, batch=16, search_examples=2560, search_splits=2),
    "nmnist": Problem("NMNIST", "label", 2, examples=6400, batch=16, search_examples=6400, search_splits=3),
    "fsdd": Problem("FSDD", "natural", 6, examples=9600, batch=8, search_examples=4800, search_splits=2),
    "fashion_mnist": Problem(
        "FashionMNIST", "label", 2, examples=48000, batch=16, search_examples=24000, search_splits=1
    ),
}


@dataclass(frozen=True)
class Files:
    """Where the data is."""

    root: str
    recordings: str | None  # a folder that holds nmnist/ and fsdd/; without it they are downloaded

    def source(self, data: str) -> str | None:
        return str(Path(self.recordings, data)) if self.recordings and data in ("nmnist", "fsdd") else None

    def store(self, data: str) -> "fedsnn.Store":
        return getattr(fedsnn, PROBLEMS[data].source)(root=self.root, source=self.source(data)).prepare()


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--root", default="data", help="the folder of prepared data sets")
    arguments.add_argument("--recordings", help="a folder that holds nmnist/ and fsdd/")
    arguments.add_argument("--data", nargs="+", choices=list(PROBLEMS), default=list(PROBLEMS))
    return arguments
