"""The default run's test accuracy and uplink bytes over three seeds: sparse, dense, and without federation.

python -m experiments.default_accuracy [--nmnist FOLDER]
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd

import fedsnn

RESULTS = Path(__file__).parent / "results" / "default_accuracy.csv"
SETTINGS = ("rate=0.5", "rate=null", "strategy=none")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nmnist", metavar="FOLDER", help="N-MNIST recordings in their official layout")
    nmnist = parser.parse_args().nmnist
    sources = {"digits": []} | ({"nmnist": [f"data.source={nmnist}"]} if nmnist else {})
    rows = []
    for data, source in sources.items():
        for setting in SETTINGS:
            for seed in range(3):
                keys = (f"data={data}", *source, setting, "tau=4", f"seed={seed}")
                config = fedsnn.compose(*keys, "workers=0", "test_interval=0", "client_losses=false")
                with tempfile.TemporaryDirectory() as folder:
                    (trial,) = fedsnn.train(config, folder).trials
                figures = {name: trial[name] for name in ("accuracy", "test_examples", "uplink_bytes")}
                rows.append({"data": data, "setting": setting, "seed": seed, **figures})
    table = pd.DataFrame(rows)
    table.to_csv(RESULTS, index=False)
    print(table.groupby(["data", "setting"])[["accuracy", "uplink_bytes"]].agg(["mean", "std"]))


if __name__ == "__main__":
    main()
