"""Every pair of options either changes the result, or is refused before it starts."""

import functools
import itertools
import random
from dataclasses import replace

import pytest

import fedsnn
from tests.support import InterruptOnce, outcome, sha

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
        f"strategy={name}"
        for name in ("fedavgm", "fedadam", "fedprox", "median", "trimmed_mean strategy.trim=0.34", "none")
    ],
    "channel": ["channel=erasure channel.loss=0.3", "channel=air"],
    "participation": ["participation=sampled", "participation=stragglers", "participation=faulty"],
    "partition": ["partition=dirichlet", "partition=iid"],
}
BASE = ("clients=6", "examples=24", "tau=4", "test_interval=0", "client_losses=false", "test_examples=4")
PAIRS = [
    pair for groups in itertools.combinations(OPTIONS.values(), 2) for pair in itertools.product(*groups)
]
# The only engine of bptt is torch, so naming it changes nothing.
SAME_BY_DESIGN = {("rule=bptt rule.batch=2 tau=2", "engine=torch")}
RESUMED_SHARE = 0.2  # of the pairs, also interrupted and resumed over gloo; 1 takes minutes
REFUSED = [
    ("rule=", "uplink=paper"),
    *[(sparse, robust) for sparse in ("rate=0.25", "rate=0.02") for robust in ("median", "trimmed_mean")],
    *[(robust, "channel=air") for robust in ("median", "trimmed_mean")],
    ("uplink.bits", "channel=air"),
    *[("uplink=paper", other) for other in ("channel=air", "fedavgm", "fedadam", "downlink")],
    *[(other, "strategy=none") for other in ("rate", "uplink")],
    *[("strategy=none", other) for other in ("channel", "participation")],
]


@pytest.fixture(scope="module")
def train(tiny_data, tmp_path_factory):
    """Composes each option once, since that takes longer than these runs do."""
    data = ("data=hdf5", f"data.source={tiny_data.source}", "model.hidden=4", "workers=0")
    base = fedsnn.compose(*data, *BASE)

    @functools.cache
    def changes(option):
        config = fedsnn.compose(*data, *BASE, *option.split())
        return {key: value for key, value in vars(config).items() if value != getattr(base, key)}

    @functools.cache
    def run(*options, folder=None, **more):
        for option in options:
            more |= changes(option)
        return fedsnn.train(replace(base, **more), folder or tmp_path_factory.mktemp("run"))

    return run


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_a_pair_works_or_is_refused(train, pool, tmp_path, first, second):
    folder, flag = tmp_path / "run", tmp_path / "flag"
    if any(one in first and other in second for one, other in REFUSED):
        with pytest.raises(fedsnn.UsageError):
            train(first, second, folder=folder)
        assert not folder.exists()
        return
    result = train(first, second)
    assert sha(result) not in (sha(train(first)), sha(train(second))) or (first, second) in SAME_BY_DESIGN
    if random.Random(first + second).random() < RESUMED_SHARE:
        flag.touch()
        monitor = fedsnn.Monitoring(custom=[InterruptOnce(flag=flag, step=100)])
        with pytest.raises(fedsnn.Interrupted):
            train(first, second, folder=folder, monitor=monitor)
        assert outcome(fedsnn.resume(folder, {"workers": 2}, workers=pool)) == outcome(result)
