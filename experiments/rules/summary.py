"""The study's tables, from its ledger.

python -m experiments.rules.summary
"""

import numpy as np
import pandas as pd

from experiments.rules.tasks import RESULTS

RESAMPLES = 2000


def table(trials: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "seeds": ("seed", "size"),
        "accuracy": ("accuracy", lambda values: 100 * values.mean()),
        "sd": ("accuracy", lambda values: 100 * values.std()),
        "cpu_seconds": ("seconds", "median"),
        "peak_mb": ("peak_mb", "median"),
        "rounds": ("rounds", "median"),
        "uplink_mb": ("uplink_bytes", lambda values: values.median() / 1e6),
    }
    return trials.groupby(["data", "method"], sort=False).agg(**columns).round(1)


def correct(trials: pd.DataFrame) -> np.ndarray:
    """Seeds × test examples."""
    packed = np.array([list(bytes.fromhex(text)) for text in trials["correct"]], np.uint8)
    return np.unpackbits(packed, axis=1, count=trials["test_examples"].iloc[0]).astype(float)


def paired_interval(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """A 95% bootstrap interval for the difference in accuracy. Both get the same draw of test examples."""
    generator, differences = np.random.default_rng(0), []
    for _ in range(RESAMPLES):
        first, second = (
            each[generator.integers(len(each), size=len(each))].mean(0) for each in (ours, theirs)
        )
        differences.append(generator.choice(first - second, len(first)).mean())
    return np.quantile(differences, [0.025, 0.975])


def seconds_to(target: float, trials: pd.DataFrame) -> float:
    """The median time at the first evaluation whose mean accuracy over the seeds reaches the target."""
    accuracy, seconds = (
        np.array([text.split() for text in trials[name]], float)
        for name in ("curve_accuracy", "curve_seconds")
    )
    reached = np.flatnonzero(accuracy.mean(0) >= target - 1e-9)
    return float(np.median(seconds[:, reached[0]])) if len(reached) else np.inf


if __name__ == "__main__":
    study = pd.read_csv(
        RESULTS / "rules_study.csv", dtype={"correct": str, "curve_accuracy": str, "curve_seconds": str}
    )
    print(table(study).to_string())
    for data, rows in study.groupby("data", sort=False):
        eprop, peer = (rows[rows["method"] == method] for method in ("eprop", "peer"))
        low, high = 100 * paired_interval(correct(eprop), correct(peer))
        gap = 100 * (eprop["accuracy"].mean() - peer["accuracy"].mean())
        print(f"{data}: eprop − peer = {gap:+.1f} points, 95% interval {low:+.1f} to {high:+.1f}")
        if " " in peer["curve_seconds"].iloc[0]:
            targets = [peer["accuracy"].mean()]
            if gap < 0:  # e-prop's own final accuracy is then a level that both reach
                targets.append(eprop["accuracy"].mean())
            for target in targets:
                ours, theirs = seconds_to(target, eprop), seconds_to(target, peer)
                print(
                    f"  to {target:.1%}: eprop {ours:.2f} s, peer {theirs:.2f} s, ratio {theirs / ours:.1f}"
                )
