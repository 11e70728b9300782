"""Every pair of options either changes the result, and resumes exactly, or is refused before it starts."""

import itertools
import random

import pytest

import fedsnn
from tests.support import interrupting, outcome, sha

OPTIONS = {
    "rule": ["rule=eprop rule.batch=2 tau=2", "rule=bptt rule.batch=2 tau=2"],
    "engine": ["engine=torch"],
    "uplink": [
        "rate=0.25",
        "rate=0.02 uplink=topk",
        "rate=0.02 uplink=random",
        "rate=0.25 uplink=paper",
        "uplink.bits=4",
    ],
    "downlink": ["downlink.rate=0.01"],
    "strategy": [
        f"strategy={name}" for name in ("fedavgm", "fedadam", "fedprox", "median", "trimmed_mean", "none")
    ],
    "channel": ["channel=erasure channel.loss=0.3", "channel=air"],
    "participation": ["participation=sampled", "participation=stragglers", "participation=faulty"],
    "partition": ["partition=dirichlet", "partition=iid"],
}
BASE = ("clients=5", "examples=24", "tau=4", "test_interval=0", "client_losses=false", "test_examples=4")
PAIRS = [
    pair for groups in itertools.combinations(OPTIONS.values(), 2) for pair in itertools.product(*groups)
]
# The only engine of bptt is torch, so naming it changes nothing.
SAME_BY_DESIGN = {("rule=bptt rule.batch=2 tau=2", "engine=torch")}
REFUSED = [
    ("rule=", "uplink=paper"),
    *[(sparse, robust) for sparse in ("rate=0.25", "rate=0.02") for robust in ("median", "trimmed_mean")],
    *[(robust, "channel=air") for robust in ("median", "trimmed_mean")],
    ("uplink.bits", "channel=air"),
    *[("uplink=paper", other) for other in ("channel=air", "fedavgm", "fedadam", "downlink")],
    *[(other, "strategy=none") for other in ("rate", "uplink")],
    *[("strategy=none", other) for other in ("channel", "participation")],
]
_alone = {}


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_a_pair_works_or_is_refused(run, pool, tmp_path, first, second):
    both = (*BASE, *first.split(), *second.split())
    if any(one in first and other in second for one, other in REFUSED):
        with pytest.raises(fedsnn.UsageError):
            run(*both, folder=tmp_path / "run")
        assert not (tmp_path / "run").exists()
        return
    result = run(*both)
    for option in (first, second):
        if option not in _alone:
            _alone[option] = sha(run(*BASE, *option.split()))
        assert sha(result) != _alone[option] or (first, second) in SAME_BY_DESIGN
    if random.Random(first + second).random() < 0.2:  # a sample, to keep the suite quick
        with pytest.raises(fedsnn.Interrupted):
            run(*both, interrupting(tmp_path / "flag", 100), folder=tmp_path / "run")
        assert outcome(fedsnn.resume(tmp_path / "run", {"workers": 2}, workers=pool)) == outcome(result)
