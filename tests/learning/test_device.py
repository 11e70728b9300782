"""The path that a GPU takes: on `meta`, where transfers are counted, and on "cpu:0", which has values."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

import fedsnn
from fedsnn.planning.memory import GROUP_SHARE, RESIDENT_SHARE, groups_in
from fedsnn.planning.plan import Plan
from fedsnn.planning.platform import computing_on
from fedsnn.planning.setup import Setup
from fedsnn.runtime.population import Population
from tests.learning.fake_gpu import Constructors, FakeGpu
from tests.learning.minibatch_cases import patterns, task_for
from tests.support import sha, tiny_arrays

pytestmark = pytest.mark.slow
STACK = "model=mlp model.init=normal model.layers=[{size:6,recurrent:true,dropout:0.1}] rule.batch=4"
MODULE = "model=module model.factory=tests.support.module_with_buffers rule.batch=4"
CASES = {
    "flsnn": "model.hidden=4 strategy=fedprox",
    "bptt": f"rule=bptt {STACK} strategy=scaffold augment.drop=0.1",
    "eprop": f"rule=eprop {STACK} rule.window=2 strategy=ditto objective=calibrated",
    "ottt": f"rule=ottt {STACK} strategy=fedproto rule.clip_norm=1",
    "glm": "rule=eprop model=glm model.hidden=4 rule.batch=4 strategy=moon",
    "module": f"rule=bptt {MODULE} strategy=fedlec partition=label",
    "stream": f"rule=ottt {STACK} stream=true deltas=1 strategy=feddyn",
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Examples of three steps, since a call on `meta` is slow."""
    (spikes, labels), root = tiny_arrays(68), tmp_path_factory.mktemp("short")
    return fedsnn.from_arrays(spikes[:60, :3], labels[:60], test=(spikes[60:, :3], labels[60:]), root=root)


@pytest.fixture
def train_on(data, tmp_path_factory, monkeypatch):
    def train(device, keys):
        monkeypatch.setattr("fedsnn.runtime.workers.rank_device", lambda *_: device)
        common = f"data=hdf5 data.source={data.source} workers=0 test_interval=0 client_losses=false rounds=2"
        where = "engine=torch" if device == "cpu" else "device=cuda checkpoint_seconds=inf"
        config = fedsnn.compose(*f"{common} partition=iid clients=3 {where} {keys}".split())
        return fedsnn.train(config, tmp_path_factory.mktemp("run"))

    monkeypatch.setattr("fedsnn.training.trial.WHOLE_ROUND_STRIDES", 10**9)  # no pause to show progress
    return train


@pytest.fixture
def rounds_on_meta(train_on, monkeypatch):
    """Train, and give the fake GPU and its counts for each round."""
    run, watched = Population.run, []

    def counted(population, orders):
        gpu, rounds = watched[-1]
        before = gpu.counts.copy()
        reports = list(run(population, orders))
        if any(order.sends for order in orders) or len(rounds) > orders[0].round:
            rounds.append(gpu.counts - before)
        else:
            assert not any(order.updates for order in orders), "the round was paused"
        return iter(reports)

    def train(keys):
        watched.append((gpu := FakeGpu(), []))
        with gpu, Constructors(gpu.counts):
            train_on("meta", keys)
        return watched[-1]

    monkeypatch.setattr(Population, "run", counted)
    monkeypatch.setattr("fedsnn.training.run.warm_up", lambda *_: None)
    return train


@pytest.mark.parametrize("case", CASES)
def test_a_rounds_transfers_and_waits_do_not_grow_with_its_local_updates(case, rounds_on_meta, monkeypatch):
    monkeypatch.setattr("fedsnn.federation.schedules.schedule.UPDATES_PER_INSPECTION", 1)
    short, long = (rounds_on_meta(f"{CASES[case]} clients=2 tau={tau}")[1][1] for tau in (1, 2))
    assert long["calls"] > 1.3 * short["calls"]
    assert (long["uploads"], long["waits"]) == (short["uploads"], short["waits"])


def test_a_dense_round_moves_the_weights_once_each_way_and_neither_moments_nor_shards(rounds_on_meta):
    keys = "rule=bptt model=lif model.hidden=200 model.init=normal rule.batch=4 tau=2"
    first, second = rounds_on_meta(keys)[1][:2]
    weights = 3 * 4 * (24 * 200 + 200 + 200 * 4 + 4)
    assert weights <= second["bytes_down"] < 1.01 * weights
    assert weights <= second["bytes_up"] < 1.02 * weights
    assert first["bytes_up"] - second["bytes_up"] > 3.9 * np.count_nonzero(tiny_arrays(60)[0][:, :3])


def test_uneven_clients_make_their_full_batches_together_and_then_their_short_ones(monkeypatch):
    task = task_for(patterns(), device="cpu:0", whole_epochs=True)
    engine, made = fedsnn.BPTT(batch=4).build(fedsnn.LIF(hidden=4), task), []
    monkeypatch.setattr(engine, "update", lambda batches, _: made.append([len(x.labels) for x in batches]))
    weights = np.zeros(engine.layout.size, np.float32)
    learners = [engine.learner(weights, patterns(size), task.seeds) for size in (6, 10, 14, 11)]
    engine.advance_each(learners, [np.ones(updates) for updates in (2, 3, 4, 3)])
    assert made == [[4, 4, 4, 4], [4, 4, 4], [4], [2, 2, 2], [3]]


@pytest.mark.parametrize("rule", ["eprop", "flsnn"])
def test_groups_keep_within_the_devices_memory(rule, rounds_on_meta, monkeypatch):
    keys = f"rule={rule} model.hidden=100 clients=20 tau=1 rounds=1 " + "model.init=normal" * (
        rule != "flsnn"
    )
    unbounded = rounds_on_meta(keys)[0].peak_bytes
    monkeypatch.setattr("fedsnn.runtime.host.device_room", lambda *_: unbounded / 2)
    assert rounds_on_meta(keys)[0].peak_bytes < (GROUP_SHARE + RESIDENT_SHARE) * unbounded / 2


def weights_of(result):
    return np.concatenate([each.ravel() for each in fedsnn.load_model(result.folder).tensors.values()])


@pytest.mark.parametrize("case", ["flsnn", "bptt", "eprop", "glm", "stream"])
def test_groups_agree_with_the_cpu_and_a_group_of_one_is_exact(case, train_on, monkeypatch):
    keys = f"{CASES[case]} partition=unequal " + (
        "tau=3" if case in ("flsnn", "stream") else "local_epochs=2"
    )
    in_turn = train_on("cpu", keys)
    np.testing.assert_allclose(weights_of(train_on("cpu:0", keys)), weights_of(in_turn), atol=1e-4)
    monkeypatch.setattr("fedsnn.runtime.host.device_room", lambda *_: 1)  # every client must leave it
    monkeypatch.setattr("fedsnn.learning.torch.residence.STAGED_BYTES", 1)
    assert sha(train_on("cpu:0", keys)) == sha(in_turn)


@pytest.mark.parametrize("privacy", ["central", "local"])
def test_private_clients_train_alone_unless_a_group_is_asked_for(privacy, data):
    def size_and_notice(*keys):
        private = f"privacy={privacy} privacy.noise=1 privacy.public_outline=true device=cuda"
        plan = Plan(
            fedsnn.compose("data=hdf5", f"data.source={data.source}", *private.split(), *keys), "cpu:0"
        )
        setup = Setup(plan, 0)
        return groups_in(1e12, plan, setup.spec, 10).size, "ε does not cover that" in " ".join(setup.notices)

    assert (size_and_notice(), size_and_notice("group=4")) == ((1, False), (4, True))


@dataclass(frozen=True, kw_only=True)
class ScaffoldInNumPy(fedsnn.Scaffold):
    def correct(self, gradient, weights, client):
        assert isinstance(gradient, np.ndarray)
        super().correct(gradient, weights, client)


@pytest.mark.parametrize("rule", ["rule=bptt model.hidden=4", "model.hidden=4"], ids=["bptt", "flsnn"])
def test_a_portable_correction_does_on_tensors_what_it_does_in_numpy(rule, train_on):
    keys = f"{rule} tau=3 rounds=3 strategy=scaffold"
    portable = train_on("cpu:0", keys)
    assert sha(portable) == sha(train_on("cpu:0", f"{keys} strategy._target_={__name__}.ScaffoldInNumPy"))
    compiled, plain = (
        weights_of(train_on("cpu", f"{keys} {own}")) for own in ("engine=compiled", "strategy=fedavg")
    )
    np.testing.assert_allclose(weights_of(portable), compiled, atol=1e-4)
    assert np.abs(compiled - plain).max() > 1e-3


def test_what_a_loss_accumulates_on_the_device_is_what_it_does_on_the_host(train_on):
    keys = "rule=bptt model.hidden=4 strategy=fedproto tau=3 rounds=3"
    runs = train_on("cpu:0", keys), train_on("cpu", f"{keys} engine=compiled")
    found, expected = (fedsnn.load_model(run.folder).of_client(1).tensors["readout"] for run in runs)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_full_gpu_is_an_error_that_names_the_cure(train_on, monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr("fedsnn.runtime.population.train", fail)
    with pytest.raises(fedsnn.RunError, match=r"Set group below 3\. Torch says: CUDA out of memory"):
        train_on("cpu:0", "model.hidden=4 tau=1")


def arithmetic():
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    return cudnn.allow_tf32, matmul.allow_tf32, cudnn.benchmark, torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize(
    ("exact", "expected"), [(True, (False, False, False, True)), (False, (True, True, False, False))]
)
def test_a_run_sets_the_gpus_arithmetic_and_puts_the_users_back(exact, expected, train_on, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    before, seen, run = arithmetic(), set(), Population.run
    monkeypatch.setattr(Population, "run", lambda *given: seen.add(arithmetic()) or run(*given))
    train_on("cpu:0", f"model.hidden=4 tau=1 exact={exact}")
    assert (seen, arithmetic()) == ({expected}, before)


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="torch lacks the newer switch")
def test_tf32_is_off_also_if_the_user_has_turned_it_on_in_the_newer_way(monkeypatch):
    monkeypatch.setattr(torch.backends, "fp32_precision", "tf32")
    with computing_on("meta"):
        assert torch.backends.cudnn.conv.fp32_precision == torch.backends.cuda.matmul.fp32_precision == "ieee"
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"


@pytest.mark.parametrize("key", ["group=4", "exact=false"])
def test_a_gpus_keys_are_refused_on_the_cpu(key):
    with pytest.raises(fedsnn.UsageError, match="needs device=cuda"):
        fedsnn.compose(key)
