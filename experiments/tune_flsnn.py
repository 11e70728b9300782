"""Choose FL-SNN's learning rate and length of training for a data set, on its validation split.

python -m experiments.tune_flsnn digits 700,1400 1e-4,2e-4,4e-4 [overrides]

Each setting is run with two seeds, unless `results/flsnn_tuning.csv` already has it. Overrides, such as
`data.source`, are not part of a row's key, so delete a data set's rows before you run it with different ones.
"""

import argparse
import itertools
import tempfile
from functools import partial
from pathlib import Path

import fedsnn
from experiments.ledger import Ledger, Row

LEDGER = Ledger(Path(__file__).parent / "results" / "flsnn_tuning.csv")
FIXED = ("split=validation", "num_ite=2", "workers=0", "test_interval=0", "client_losses=false")


def validate(*overrides: str) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        accuracy = fedsnn.train(fedsnn.compose(*FIXED, *overrides), folder).accuracy
    return {"validation_accuracy": round(accuracy, 4)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "examples", "rates"):
        parser.add_argument(name)
    parser.add_argument("overrides", nargs="*")
    options = parser.parse_args()
    for examples, lr in itertools.product(options.examples.split(","), options.rates.split(",")):
        keys = f"data={options.data}", f"examples={examples}", f"rule.lr={lr}", *options.overrides
        LEDGER.once({"data": options.data, "examples": examples, "lr": float(lr)}, partial(validate, *keys))


if __name__ == "__main__":
    main()
