"""Kill a worker or rank 0 with SIGKILL at random moments, resume, and compare with an undisturbed run.

python -m experiments.kill_and_resume [--kills 30] [--seed 0] [--on-disk]

Every other kill waits for a checkpoint to be half written. The exit status is 1 if any result differs or any
process is left running.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil

import fedsnn

SETTINGS = (
    *("clients=4", "examples=60", "num_ite=2", "test_examples=40", "checkpoint_seconds=0.1"),
    *("rate=0.1", "uplink=topk", "uplink.bits=8", "strategy=fedavgm", "strategy.momentum=0.5"),
    *("channel=erasure", "participation.dropout=0.1", "model.hidden=4", "tau=8"),
)
# So many clients of this size that those out of use leave memory.
ON_DISK = (
    *("clients=400", "participation.count=10", "partition=iid", "rounds=30", "num_ite=2", "test_examples=40"),
    *("rule=eprop", "rule.batch=2", "tau=2", "model.hidden=128", "rate=0.05", "uplink.bits=8"),
    *("channel=erasure", "checkpoint_seconds=0.3"),
)
HALF_WRITTEN = "trial_*/.*checkpoint*.partial"


def fingerprint(result: fedsnn.RunResult) -> tuple[list[str], str]:
    return [trial["weights_sha256"] for trial in result.trials], (result.folder / "metrics.csv").read_text()


def rows_written(folder: Path) -> int:
    metrics = folder / "metrics.csv"
    return metrics.read_text().count("\n") - 1 if metrics.exists() else -1


def wait(process: subprocess.Popen[bytes], condition: Callable[[], object]) -> None:
    while not condition() and process.poll() is None:
        time.sleep(0.001)


def kill(folder: Path, settings: list[str], rank: int, row: int, delay: float | None) -> tuple[bool, int]:
    """Start a run, and kill a rank `delay` after that metrics row, or else within the next checkpoint.

    Returns whether a checkpoint was being written, and how many processes were left running.
    """
    command = [sys.executable, "-m", "fedsnn", "train", *settings, f"hydra.run.dir={folder}"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    wait(process, lambda: rows_written(folder) >= row)
    parent = psutil.Process(process.pid)
    ranks = [parent, *sorted(parent.children(), key=lambda child: child.pid)]
    if delay is None:
        wait(process, lambda: any(folder.glob(HALF_WRITTEN)))
    else:
        time.sleep(delay)
    in_checkpoint = any(folder.glob(HALF_WRITTEN))
    ranks[rank].kill()
    if process.wait(10) == 0:
        raise SystemExit("The run finished before it was killed.")
    _, left = psutil.wait_procs(ranks[1:], timeout=3)
    running = [worker for worker in left if worker.status() != psutil.STATUS_ZOMBIE]
    for worker in running:
        worker.kill()
    return in_checkpoint, len(running)


def harms(
    settings: list[str], kills: int, seed: int, root: Path, workers: fedsnn.Workers, resuming: int = 3
) -> int:
    """How many kills change the result or leave a process. A run resumes on 0 or `resuming` workers."""
    chance, failures = random.Random(seed), 0
    undisturbed = fedsnn.train(fedsnn.compose(*settings, "workers=0"), root / "undisturbed")
    expected, rows = fingerprint(undisturbed), rows_written(undisturbed.folder)
    for attempt in range(kills):
        folder, rank = root / str(attempt), attempt // 2 % 3
        row = chance.randrange(rows - 4)
        in_checkpoint, left = kill(
            folder, settings, rank, row, chance.uniform(0, 0.1) if attempt % 2 else None
        )
        count = chance.choice([0, resuming])
        resumed = fedsnn.resume(folder, {"workers": count, "checkpoint_seconds": 60}, workers=workers)
        same = fingerprint(resumed) == expected
        failures += not same or left > 0
        moment = f"after row {row}" + ", during a checkpoint" * in_checkpoint
        verdict = "identical" if same else "DIFFERENT"
        print(
            f"rank {rank} killed {moment}; {left} left running; resumed on {count} workers: {verdict}",
            flush=True,
        )
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--on-disk", action="store_true", help="with many clients, whose states go to disk")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as root, fedsnn.Workers() as workers:
        settings = [*(ON_DISK if options.on_disk else SETTINGS), f"data.root={root}"]
        failures = harms(settings, options.kills, options.seed, Path(root), workers)
    print(f"{options.kills - failures} of {options.kills} kills did no harm")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
