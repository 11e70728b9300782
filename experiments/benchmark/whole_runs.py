"""Time and memory of whole commands."""

import subprocess
import sys
import time
from functools import partial

from experiments.benchmark.measuring import TRAINING_ONLY, Figures, command, medians

MOST_REPEATS = 3  # these runs are long


def thousand_clients(repeats: int) -> Figures:
    figures, examples = {}, {10: 100, 1000: 3}
    for workers in (0, 2):
        runs = {
            str(clients): partial(
                command, *TRAINING_ONLY, f"workers={workers}", f"clients={clients}", f"examples={count}"
            )
            for clients, count in examples.items()
        }
        few, many = medians(runs, min(repeats, MOST_REPEATS)).values()
        per_step = [
            run["train_seconds"] / run["steps"] / clients for run, clients in ((few, 10), (many, 1000))
        ]
        figures[f"GB in all, workers={workers}"] = many["total_gb"]
        figures[f"time a client step over that of 10 clients, workers={workers}"] = per_step[1] / per_step[0]
    return figures


def tenfold_examples(repeats: int) -> Figures:
    runs = {
        str(count): partial(command, *TRAINING_ONLY, "workers=0", "rate=0.5", f"examples={count}")
        for count in (200, 2000)
    }
    short, long = medians(runs, min(repeats, MOST_REPEATS)).values()
    return {
        "training time": long["train_seconds"] / short["train_seconds"],
        "memory": long["total_gb"] / short["total_gb"],
    }


def default_run(repeats: int) -> Figures:
    run = medians({"run": partial(command, "rate=0.5", "tau=4")}, min(repeats, MOST_REPEATS))["run"]
    return {
        "seconds": run["seconds"],
        "GB of the largest process": run["largest_gb"],
        "evaluation's share of the wall time": run["evaluation_seconds"] / run["seconds"],
    }


def start_up(repeats: int) -> Figures:
    def seconds(*arguments: str) -> float:
        began = time.perf_counter()
        subprocess.run([sys.executable, *arguments], capture_output=True, check=False)
        return time.perf_counter() - began

    commands = {
        "torch": ("-c", "import torch"),
        "--help": ("-m", "fedsnn", "--help"),
        "a mistyped key": ("-m", "fedsnn", "train", "taw=4"),
    }
    times = medians({name: partial(seconds, *arguments) for name, arguments in commands.items()}, repeats)
    return {
        f"{name} over importing torch": times[name] / times["torch"] for name in ("--help", "a mistyped key")
    }
