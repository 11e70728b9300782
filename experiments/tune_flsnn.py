"""Choose FL-SNN's learning rate and length of training for a data set, on its validation split.

python -m experiments.tune_flsnn digits 700,1400 1e-4,2e-4,4e-4 [overrides]

Each setting is run with two seeds, and the rows for that data set in `results/flsnn_tuning.csv` are replaced.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import pandas as pd

import fedsnn

RESULTS = Path(__file__).parent / "results" / "flsnn_tuning.csv"
FIXED = ("split=validation", "num_ite=2", "workers=0", "test_interval=0", "client_losses=false")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "examples", "rates"):
        parser.add_argument(name)
    parser.add_argument("overrides", nargs="*")
    options = parser.parse_args()
    rows = []
    for examples, lr in itertools.product(options.examples.split(","), options.rates.split(",")):
        keys = (f"data={options.data}", f"examples={examples}", f"rule.lr={lr}", *FIXED, *options.overrides)
        with tempfile.TemporaryDirectory() as folder:
            accuracy = fedsnn.train(fedsnn.compose(*keys), folder).accuracy
        rows.append(
            {
                "data": options.data,
                "examples": examples,
                "lr": float(lr),
                "validation_accuracy": round(accuracy, 4),
            }
        )
        print(rows[-1], flush=True)
    earlier = [pd.read_csv(RESULTS).loc[lambda table: table.data != options.data]] if RESULTS.exists() else []
    pd.concat([*earlier, pd.DataFrame(rows)]).to_csv(RESULTS, index=False)


if __name__ == "__main__":
    main()
