"""How fast recordings convert, and how time and memory grow with their number.

    python experiments/conversion_benchmark.py [--source NMNIST_FOLDER]

The recordings are those of the N-MNIST folder, or else simulated ones of the same format and size.
The larger set links to each ten times. Every measurement is one whole `prepare()`, with its listing,
checksums and final read-back, in a new process on one thread.
"""

import argparse
import json
import os
import platform
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from fedsnn import NMNIST

RESULT = Path(__file__).parent / "results" / "conversion_benchmark.json"
EVENT_BYTES = 5
COPIES = (1, 10)


def simulate(folder: Path, recordings: int = 900, events: int = 4200) -> None:
    generator = np.random.default_rng(0)
    for number in range(recordings):
        records = np.empty(events, [("x", "u1"), ("rest", ">u4")])
        records["x"], y = generator.integers(34, size=(2, events))
        times = np.sort(generator.integers(300_000, size=events))
        records["rest"] = y << 24 | generator.integers(2, size=events) << 23 | times
        path = folder / ("Train" if number % 9 else "Test") / str(number % 10) / f"{number}.bin"
        path.parent.mkdir(parents=True, exist_ok=True)
        records.tofile(path)


def link_copies(source: Path, folder: Path, copies: int) -> list[Path]:
    links = []
    for recording in source.resolve().glob("*/*/*.bin"):
        place = folder.joinpath(*recording.parts[-3:-1])
        place.mkdir(parents=True, exist_ok=True)
        for copy in range(copies):
            links.append(place / f"{copy}_{recording.name}")
            links[-1].symlink_to(recording)
    return links


def measure_here(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as root:
        start = time.process_time()
        NMNIST(source=str(folder), root=root).prepare()
        seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(json.dumps([seconds, peak]))


def measure(source: Path, scratch: Path, copies: int, repeats: int) -> dict[str, float]:
    folder = scratch / f"times{copies}"
    links = link_copies(source, folder, copies)
    events = sum(link.stat().st_size for link in links) // EVENT_BYTES
    command = [sys.executable, __file__, "--measure", str(folder)]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    runs = [json.loads(subprocess.check_output(command, env=one_thread)) for _ in range(repeats)]
    seconds, peak = (statistics.median(column) for column in zip(*runs, strict=True))
    return {
        "recordings": len(links),
        "events": events,
        "cpu_seconds": round(seconds, 3),
        "million_events_per_second": round(events / seconds / 1e6, 1),
        "peak_megabytes": round(peak, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--source", type=Path, help="a folder that holds N-MNIST's Train and Test")
    parser.add_argument("--repeats", type=int, default=5, help="the median of this many runs is reported")
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        return measure_here(arguments.measure)
    with tempfile.TemporaryDirectory() as scratch:
        source = arguments.source or Path(scratch) / "simulated"
        if not arguments.source:
            simulate(source)
        small, large = (measure(source, Path(scratch), copies, arguments.repeats) for copies in COPIES)
    result = {
        "recordings": "N-MNIST" if arguments.source else "simulated",
        "machine": f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}",
        "repeats": arguments.repeats,
        "sizes": [small, large],
        "time_ratio": round(large["cpu_seconds"] / small["cpu_seconds"], 2),
        "memory_ratio": round(large["peak_megabytes"] / small["peak_megabytes"], 2),
    }
    RESULT.parent.mkdir(exist_ok=True)
    RESULT.write_text(json.dumps(result, indent=2) + "\n")
    print(RESULT.read_text())


if __name__ == "__main__":
    main()
