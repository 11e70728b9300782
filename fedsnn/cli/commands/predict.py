"""Answer recordings with a trained model, and print CSV: file, class and confidence, or file and outputs."""

import csv
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

from fedsnn.cli.commands.model_options import add_choice_of_one, add_run, chosen_model
from fedsnn.cli.composing.overrides import values
from fedsnn.cli.console import Parser
from fedsnn.models.prediction import Estimate
from fedsnn.results.rows import spreadsheet_safe


def main(arguments: Sequence[str]) -> None:
    """Carry out the command with these arguments."""
    parser = Parser("predict", __doc__)
    add_run(parser)
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="a recording, a folder of them, or a key for reading them, such as data.time_unit=ms",
    )
    add_choice_of_one(parser)
    options = parser.parse_intermixed_args(arguments)
    settings = [item for item in options.files if re.match(r"data\.\w+=", item)]
    keys = {key.removeprefix("data."): value for key, value in values(settings).items()}
    files = [item for item in options.files if item not in settings]
    with redirect_stdout(sys.stderr):  # so that standard output holds nothing but the table
        predictions = chosen_model(options).predict(files, **keys)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    if isinstance(first := predictions[0], Estimate):
        timed = first.time_ms is not None
        writer.writerow(["file", *["time_ms"] * timed, *map(spreadsheet_safe, first.values)])
        for estimate in predictions:
            time = [f"{estimate.time_ms:.15g}"] if timed else []
            writer.writerow(
                [
                    spreadsheet_safe(estimate.name),
                    *time,
                    *(f"{each:.7g}" for each in estimate.values.values()),
                ]
            )
        return
    writer.writerow(["file", "class", "confidence"])
    writer.writerows(
        [
            spreadsheet_safe(prediction.name),
            spreadsheet_safe(prediction.label),
            f"{prediction.confidence:.4f}",
        ]
        for prediction in predictions
    )
