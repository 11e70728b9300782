"""What each study runs. Keys that are not named here have their defaults."""

import pandas as pd

import fedsnn
from experiments.studies.bench import FINAL_ONLY, Bench, study

TOPK = "uplink=topk uplink.bits=8"
NO_HIDDEN = "model.hidden=0"  # a third of the cost, for the studies with many runs


@study("digits")
def paper_tau(bench: Bench) -> pd.DataFrame:
    """The paper's first experiment: accuracy and each client's loss over time, as tau grows to never."""
    sweep = bench.sweep("experiment=paper_tau data=digits")
    bench.keep_curves_and_arrays(sweep)
    return fedsnn.load(sweep)


@study("digits")
def paper_rate(bench: Bench) -> pd.DataFrame:
    """The paper's second experiment: a fixed rate, spent on frequent small messages or rare large ones."""
    sweep = bench.sweep(f"experiment=paper_rate data=digits {FINAL_ONLY}")
    bench.keep_curves_and_arrays(sweep)
    return fedsnn.load(sweep)


@study("digits")
def eta(bench: Bench) -> pd.DataFrame:
    """Federated against separate and centralised training, as the clients' classes grow apart."""
    alone = f"{NO_HIDDEN} strategy=none"
    methods = {
        "federated": (NO_HIDDEN, True),
        "separate": (alone, True),
        "centralised": (f"{alone} clients=1 examples=1400", False),  # as many as two clients see together
    }
    sweeps = {}
    for method, (own, is_split) in methods.items():
        lr = bench.tuned(method, own + " partition.eta=0.9" * is_split, "rule.lr=1e-4,3e-4,1e-3")
        sweeps[method] = f"{own} {lr}" + " partition.eta=0.5,0.8,0.95,1" * is_split
    table = bench.methods(sweeps)
    return table.assign(**{"partition.eta": table["partition.eta"].mask(table["method"] == "centralised")})


@study("nmnist")
def compression(bench: Bench) -> pd.DataFrame:
    """The largest 1% of the differences, in 8 bits, against dense rounds at the same tau."""
    return bench.methods({"dense": "", "topk, 8 bits": f"{TOPK} rate=0.02"})


@study("digits")
def frontier(bench: Bench) -> pd.DataFrame:
    """Accuracy against bytes: each uplink with a fixed message size, at tau = 4, 32 and 256."""
    one_basis = "budget=1 rate=1/4,1/32,1/256"
    one_percent = "budget=0.08 rate=1/400,1/3200"
    table = bench.methods(
        {
            "dense": ["", "tau=32,256,inf"],
            "basis, 1 of 8": f"uplink=basis {one_basis}",
            "paper, 1 of 8": f"uplink=paper {one_basis}",
            "topk, 1%, 8 bits": [f"{TOPK} rate=0.02", f"{TOPK} {one_percent}"],
            "random, 1%, 8 bits": f"uplink=random uplink.bits=8 {one_percent},1/50",
        }
    )
    return table.drop(columns="budget").sort_values("tau", kind="stable")


@study("digits")
def packet_loss(bench: Bench) -> pd.DataFrame:
    """Accuracy as more of the messages are lost, both ways."""
    table = bench.methods({"erasure": ["", "channel=erasure channel.loss=0.3,0.6,0.9"]})
    return table.fillna({"channel.loss": 0}).drop(columns="channel")  # one line, which starts at no loss


@study("digits")
def noise(bench: Bench) -> pd.DataFrame:
    """Accuracy against the signal-to-noise ratio of analogue summation over the air."""
    sweeps = [f"channel=air channel.snr_db={ratios}" for ratios in ("-50,-40", "-30,-20,-10,0,inf")]
    return bench.methods({"over the air": sweeps}, NO_HIDDEN)


@study("digits")
def faulty(bench: Bench) -> pd.DataFrame:
    """The median against FedAvg, when two of ten clients send noise."""
    # At tau=4 a round is a quarter of one example, and at 320 it is twenty, which show most classes.
    sweeps = {
        name: [f"strategy={name} participation.faulty=0,2 {tau}" for tau in ("", "tau=320")]
        for name in ("fedavg", "median")
    }
    return bench.methods(sweeps, f"{NO_HIDDEN} clients=10 partition=iid examples=140")


@study("daily_sports")
def signal_defaults(bench: Bench) -> pd.DataFrame:
    """What one layer reaches on motion sensors, with the defaults for signals and nothing tuned."""
    people = r"data.owner_pattern='/(p\d)/' data.test_owners=[p7,p8] partition=natural"
    return bench.methods({"eprop": f"data=folder data.rate_hz=25 {people} rule=eprop num_ite=3"})
