"""How much longer a sweep of eight tiny jobs takes than a sweep of one, each from a fresh process."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TINY = ("examples=4", "test_examples=20", "test_interval=0", "rate=0.5")


def seconds(jobs: int, workers: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        overrides = [*TINY, f"workers={workers}", f"seed=range({jobs})", f"hydra.sweep.dir={Path(folder)}"]
        began = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "fedsnn", "train", "-m", *overrides], check=True, stdout=subprocess.DEVNULL
        )
        return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    seconds(1, options.workers)  # prepares the data and fills numba's cache
    ratios = []
    for _ in range(options.repeats):  # in turns, so that both meet the same load
        one, eight = seconds(1, options.workers), seconds(8, options.workers)
        ratios.append(eight / one)
        print(f"one job {one:.1f} s, eight jobs {eight:.1f} s: {eight / one:.2f} times", flush=True)
    print(f"Median: {statistics.median(ratios):.2f} times, with workers={options.workers}")


if __name__ == "__main__":
    main()
