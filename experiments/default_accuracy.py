"""The default run's test accuracy and uplink bytes over seeds: sparse, dense, and without federation.

python -m experiments.default_accuracy [--nmnist FOLDER]

It carries on from `results/default_accuracy.csv`, so delete that file to measure afresh.
"""

import argparse
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import pandas as pd

import fedsnn
from experiments.ledger import Ledger, Row

LEDGER = Ledger(Path(__file__).parent / "results" / "default_accuracy.csv")
SETTINGS = ("rate=0.5", "rate=null", "strategy=none")
SEEDS = {"digits": 3, "nmnist": 10}  # more where one test recording is a whole point
FIXED = ("tau=4", "workers=0", "test_interval=0", "client_losses=false")


def measure(*overrides: str) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        (trial,) = fedsnn.train(fedsnn.compose(*FIXED, *overrides), folder).trials
    return {name: trial[name] for name in ("accuracy", "test_examples", "uplink_bytes")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nmnist", metavar="FOLDER", help="N-MNIST recordings in their official layout")
    nmnist = parser.parse_args().nmnist
    sources = {"digits": []} | ({"nmnist": [f"data.source={nmnist}"]} if nmnist else {})
    for data, source in sources.items():
        for setting, seed in product(SETTINGS, range(SEEDS[data])):
            keys = f"data={data}", *source, setting, f"seed={seed}"
            LEDGER.once({"data": data, "setting": setting, "seed": seed}, partial(measure, *keys))
    table = pd.read_csv(LEDGER.path)
    print(table.groupby(["data", "setting"])[["accuracy", "uplink_bytes"]].agg(["mean", "std"]))


if __name__ == "__main__":
    main()
