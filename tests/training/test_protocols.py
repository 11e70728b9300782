"""Published protocols, typed as they stand, against plain loops in PyTorch."""

import copy
import math

import numpy as np
import pytest
import torch
from torch import nn

import fedsnn
from fedsnn.federation.client import Client
from tests.support import sha, tiny_arrays

pytestmark = pytest.mark.slow

MODULE = ("rule=bptt", "model=module", "model.factory=tests.training.test_protocols.Net")
CONSTANT_SGD = ("rule.optimizer=sgd", "rule.momentum=0", "rule.schedule=constant", "rule.lr=0.3")
SHARDS = np.split(np.arange(120), [7, 30, 70])


class Net(nn.Module):
    def __init__(self, task=None):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(24, 6), nn.Tanh(), nn.Linear(6, 4))

    def forward(self, spikes):
        return self.layers(spikes.mean(1))


class Unequal(fedsnn.Partition):
    def assign(self, store, examples, clients, generator):
        return list(SHARDS)


@pytest.fixture
def module_run(tiny_data, tmp_path_factory):
    def train(*overrides):
        data = ("data=hdf5", f"data.source={tiny_data.source}", "workers=0", "test_rounds=0", "clients=4")
        config = fedsnn.compose(*data, *MODULE, f"partition._target_={__name__}.Unequal", *overrides)
        result = fedsnn.train(config, tmp_path_factory.mktemp("run"))
        tensors = fedsnn.load_model(result.folder).tensors
        return result, {name: torch.tensor(tensor[0]) for name, tensor in tensors.items()}

    return train


def plain_fedavg(start, rounds, epochs, batch, cohorts, optimiser, mu=0.0):
    """Only the random choices, of each cohort and of each pass's order, are taken from fedsnn."""
    spikes, labels = (torch.tensor(array) for array in tiny_arrays(120))
    server, seen = Net(), 0
    server.load_state_dict(start)
    for round_index in range(rounds):
        models, sizes = [], []
        for client in cohorts[round_index]:
            model, shard = copy.deepcopy(server), SHARDS[client]
            descent = optimiser(model.parameters())
            order = fedsnn.ExampleOrder(
                len(shard), fedsnn.Seeds((0, 0, "client", client, "round", round_index))
            )
            passes = (order.examples(epoch * len(shard), len(shard)) for epoch in range(math.ceil(epochs)))
            batches = [own for one in passes for own in torch.tensor(shard[one]).split(batch)]
            for examples in batches[: math.ceil(epochs * math.ceil(len(shard) / batch))]:
                loss = nn.functional.cross_entropy(model(spikes[examples].float()), labels[examples])
                pairs = zip(model.parameters(), server.parameters(), strict=True)
                loss = loss + mu / 2 * sum((own - known.detach()).square().sum() for own, known in pairs)
                descent.zero_grad()
                loss.backward()
                descent.step()
                seen += len(examples)
            models.append(model.state_dict())
            sizes.append(len(shard))
        weighted = list(zip(models, np.array(sizes) / sum(sizes), strict=True))
        server.load_state_dict({name: sum(own[name] * share for own, share in weighted) for name in start})
    return server.state_dict(), seen


def cohorts(rounds, count):
    seeds = fedsnn.Seeds((0, 0, "participation"))
    return [
        sorted(seeds.generator(index, "sample").permutation(np.arange(4))[:count].tolist())
        for index in range(rounds)
    ]


@pytest.mark.parametrize("epochs", [2, 0.5])
def test_rounds_and_local_epochs_on_unequal_shards_are_a_plain_fedavg_loop(module_run, epochs):
    _, start = module_run("rounds=1", "rule.lr=0")
    protocol = (
        "rounds=5",
        f"local_epochs={epochs}",
        "rule.batch=10",
        "participation.fraction=0.5",
        "stateless=true",
    )
    result, ours = module_run(*protocol, *CONSTANT_SGD, "strategy.weighted=true")
    theirs, seen = plain_fedavg(start, 5, epochs, 10, cohorts(5, 2), lambda own: torch.optim.SGD(own, 0.3))
    torch.testing.assert_close(ours, dict(theirs), atol=1e-6, rtol=1e-5)
    trial = result.trials[0]
    assert (trial["rounds"], trial["examples_seen"]) == (5, seen)
    assert trial["downlink_bytes"] == pytest.approx(trial["uplink_bytes"], rel=0.02)


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.Adam])
def test_fedprox_is_autograd_on_the_proximal_loss(module_run, kind):
    _, start = module_run("rounds=1", "rule.lr=0")
    rule = CONSTANT_SGD if kind is torch.optim.SGD else ("rule.schedule=constant", "rule.lr=0.03")
    protocol = ("rounds=2", "local_epochs=1", "rule.batch=10", "stateless=true", *rule)
    _, ours = module_run(*protocol, "strategy=fedprox", "strategy.mu=0.5", "strategy.weighted=true")
    lr = 0.3 if kind is torch.optim.SGD else 0.03
    theirs, plain = (
        plain_fedavg(start, 2, 1, 10, cohorts(2, 4), lambda own: kind(own, lr), mu)[0] for mu in (0.5, 0)
    )
    torch.testing.assert_close(ours, dict(theirs), atol=1e-5, rtol=1e-4)
    assert max((ours[name] - plain[name]).abs().max() for name in ours) > 1e-2


@pytest.mark.parametrize("rule", ["eprop", "ottt", "bptt"])
def test_fedprox_pulls_the_readout_of_a_compiled_network_at_its_own_rate(run, rule):
    """The second of two SGD steps moves a further lr · mu · (the first step) back."""
    sgd = (
        f"rule={rule}",
        "clients=1",
        "partition=iid",
        "rule.batch=4",
        *CONSTANT_SGD,
        "rule.readout_lr_ratio=3",
    )

    def tensors(*settings):
        result = run(*sgd, *settings)
        assert result.summary["engine"] == "compiled"
        return fedsnn.load_model(result.folder).tensors

    start, first, second = tensors("examples=4", "rule.lr=0"), tensors("examples=4"), tensors("examples=8")
    pulled = tensors("examples=8", "strategy=fedprox", "strategy.mu=0.5")
    for name in start:
        lr = 0.9 if name.startswith("readout") else 0.3
        np.testing.assert_allclose(
            pulled[name], second[name] - lr * 0.5 * (first[name] - start[name]), atol=1e-6
        )
    assert np.abs(pulled["readout"] - second["readout"]).max() > 1e-3


def test_rounds_and_test_rounds_are_other_words_for_examples_and_test_interval(tiny, run, tmp_path, caplog):
    without_examples = [item for item in tiny if not item.startswith("examples")]
    with caplog.at_level("INFO", "fedsnn"):
        result = fedsnn.train(
            fedsnn.compose(*without_examples, "rounds=20", "tau=4", "test_rounds=8"), tmp_path
        )
    assert fedsnn.load_metrics(tmp_path)["round"].tolist() == [0, 8, 16, 20]
    assert "round 16 of 20" in caplog.text
    assert sha(result) == sha(run())
    assert result.trials[0]["examples_seen"] == 2 * 40


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("rounds=3", "rounds"),
        ("local_epochs=1 tau=2", "local_epochs"),
        ("participation.count=3", "more than clients=2"),
        ("num_ite=1000000000", "at most 10000"),
        ("stateless=true strategy=scaffold", "Scaffold needs clients that remember"),
        ("stateless=true strategy=fedper rule=eprop", "FedPer needs clients that remember"),
        ("stateless=true downlink.rate=0.1", "the downlink needs clients that remember"),
        ("strategy=scaffold channel=erasure", "every message to arrive"),
        ("federation=gossip strategy=fedadam", "needs a server"),
        ("federation=gossip participation.fraction=0.5", "needs a server"),
        ("federation=fedbuff federation.buffer=2 channel=erasure", "one cohort"),
        ("federation=fedbuff", "federation.buffer=10 is more than clients=2"),
        ("strategy=heterofl", "cannot be narrowed"),
        ("strategy=fedper strategy.personal=[nose]", "no tensor nose"),
    ],
)
def test_what_cannot_work_is_refused_with_its_reason(run, tmp_path, settings, cause):
    with pytest.raises(fedsnn.UsageError, match=cause):
        run(*settings.split(), folder=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_client_that_is_never_drawn_is_never_built(run, monkeypatch):
    built, build = [], Client.__init__
    monkeypatch.setattr(
        Client, "__init__", lambda self, *own, **keys: built.append(own[1]) or build(self, *own, **keys)
    )
    trial = run("clients=120", "partition=iid", "participation.count=2", "checkpoint_seconds=0").trials[0]
    took_part = [client["client"] - 1 for client in trial["clients"] if client["uplink_bytes"]]
    assert sorted(built[1:]) == took_part  # the first is the warm-up's


def test_without_rounds_the_clock_is_that_of_the_client_with_the_most_to_do(run):
    (trial,) = run("strategy=none", "clock.operations_per_second=1000").trials
    kinds = ("inference_acs", "inference_macs", "learning_acs", "learning_macs")
    most = max(sum(client[kind] for kind in kinds) for client in trial["clients"])
    assert trial["simulated_seconds"] == pytest.approx(most / 1000)


def test_a_stateless_round_that_is_shorter_than_an_example_is_pointed_out(run, caplog):
    with caplog.at_level("INFO", "fedsnn"):
        run("stateless=true", "tau=2")
        assert "never sees the end" not in caplog.text
        run("stateless=true", "tau=1")
        assert "never sees the end" in caplog.text
