"""The three benchmarks on streams, beside truncated BPTT and beside centralised training.

    python -m experiments.studies heartbeats data.source=PATH

The centralised learner makes as many updates as a round's clients each do, on as many steps as they have
together. It uses BPTT, whose own settings were chosen on validation data.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import fedsnn
from experiments.studies.bench import Bench, study
from experiments.studies.deep import CENTRALISED

FIVE_MINUTES = 5 * 60 * 360  # samples


def compare(bench: Bench, name: str, lanes: int, for_bptt: str) -> pd.DataFrame:
    methods = {
        "online": "",
        "bptt": f"rule=bptt {for_bptt}",
        "centralised": f"{CENTRALISED} rule.batch={lanes} {for_bptt}",
    }
    return bench.methods(methods, f"experiment={name} num_ite=3")


@study("qtdb")
def qtdb(bench: Bench) -> pd.DataFrame:
    """What do online learning and federation cost, in finding the parts of a heartbeat?"""
    own = "rule.surrogate_width=0.35 rule.clip_norm=1 rule.lr=0.005 rule.readout_lr_ratio=6"
    return compare(bench, "qtdb", lanes=16, for_bptt=own)


@study("beijing_air")
def air(bench: Bench) -> pd.DataFrame:
    """The same for a forecast of air pollution, by station."""
    return compare(bench, "air", lanes=64, for_bptt="rule.surrogate_width=0.5")


@study("mitbih")
def heartbeats(bench: Bench) -> pd.DataFrame:
    """The same for ventricular beats, by patient, and after five minutes of learning from each new one."""
    table = compare(bench, "heartbeats", lanes=36, for_bptt="rule.surrogate_width=0.5")
    rows = [
        {"method": method, **row}
        for method, sweep in zip(table["method"].unique(), bench.sweeps, strict=True)
        for row in adapted_scores(sweep / "0")
    ]
    bench.results.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(rows).to_csv(bench.results / "adaptation.csv", index=False, lineterminator="\n")
    return table


def adapted_scores(run: Path) -> Iterator[dict[str, float]]:
    """Each trial's F1 of V on all but each patient's first five minutes, before and after it learns those."""
    from experiments.heartbeats import answered_beats, read_patients  # which needs wfdb

    config = fedsnn.load_model(run).config
    patients = list(read_patients(config.data.source, np.unique(config.data.prepare().owners("test"))))
    for trial in range(config.num_ite):
        model = fedsnn.load_model(run, trial)
        beats: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {"before": [], "after": []}
        for patient in patients:
            stream = model.stream()
            stream.push(patient.signal[:FIVE_MINUTES], patient.targets[:FIVE_MINUTES])
            for when, own in ("before", model), ("after", stream.model()):
                beats[when].append(answered_beats(patient, own.stream().push(patient.signal), FIVE_MINUTES))
        scores = {}
        for when, pairs in beats.items():
            classes, outputs = map(np.concatenate, zip(*pairs, strict=True))
            there, said = classes == "V", outputs == model.classes.index("V")
            scores[when] = 2 * (there & said).sum() / (there.sum() + said.sum())
        yield {"trial": trial, **scores}
