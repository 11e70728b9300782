"""FedDyn, MOON, FedLEC, FedProto and FedBN, each held to its definition through the real loop."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import fedsnn
from fedsnn.federation.server import Server
from fedsnn.learning.loop import MinibatchLearner
from tests.federation.bench import Bench
from tests.support import interrupting, outcome, sha

pytestmark = pytest.mark.slow

STACK = (
    "rule=bptt",
    "model=lif",
    "model.hidden=12",
    "rule.batch=8",
    "tau=2",
    "examples=64",
    "test_interval=0",
)
SGD = ("rule.optimizer=sgd", "rule.momentum=0", "rule.schedule=constant", "rule.lr=0.5", "rule.alpha=0")
PLAIN_STEPS = (*STACK, *SGD, "rule.readout_lr_ratio=1", "tau=1", "examples=24")
NORM = ("model=mlp", "model.layers=[{size:6,norm:batch},{size:5}]")


@pytest.mark.parametrize("inside", [True, False])
@pytest.mark.parametrize("count", [3, 2])
def test_feddyn_reaches_the_joint_minimum_that_fedavg_misses(inside, count):
    curvatures, minima = np.array([[1, 4], [4, 0.5], [2, 1]]), np.array([[0, 1], [3, -2], [-1, 5]])
    joint = (curvatures * minima).sum(0) / curvatures.sum(0)

    def last_model(strategy):
        keys = {"tau": 20, "lr": 0.1, "inside": inside, "participation": fedsnn.Participation(count=count)}
        bench = Bench(
            examples=(1, 1, 1),
            gradient=lambda i, w: curvatures[i] * (w - minima[i]),
            strategy=strategy,
            **keys,
        )
        return [bench.round() for _ in range(80)][-1]

    assert last_model(fedsnn.FedDyn(alpha=1)) == pytest.approx(joint, abs=1e-3)
    assert np.abs(last_model(fedsnn.FedAvg()) - joint).max() > 0.3


@pytest.fixture
def local_updates(monkeypatch):
    """Each local update of the trial: its briefing, its batch, and the weights before and after it."""
    updates, advance, next_batch = [], MinibatchLearner.advance, MinibatchLearner.next_batch

    def noted_batch(learner):
        batch = next_batch(learner)
        examples = batch.inputs.shard.take(batch.inputs.examples)
        updates[-1] |= {
            "inputs": torch.tensor(examples.dense()).float(),
            "labels": torch.tensor(examples.labels),
        }
        return batch

    def noted_advance(learner, rates):
        state = {name: array.copy() for name, array in learner.briefing.state.items()}
        updates.append(
            {"learner": learner, "briefing": learner.briefing, "state": state, "before": learner.peek()}
        )
        advance(learner, rates)
        updates[-1]["after"] = learner.peek()

    monkeypatch.setattr(MinibatchLearner, "advance", noted_advance)
    monkeypatch.setattr(MinibatchLearner, "next_batch", noted_batch)
    return updates


def answer(update, weights):
    module = update["learner"].engine.as_module(weights)
    module.engine = "torch"
    return module, module.run(update["inputs"])


def assert_follows(update, loss_of):
    """The compiled engine's step of SGD must be autograd's gradient of this loss, on the torch network."""
    engine = update["learner"].engine
    assert engine.name == "compiled"
    steps = engine.layout.views((update["before"] - update["after"]) / 0.5)

    def misses(loss_of):
        module, own = answer(update, update["before"])
        loss_of(own).backward()
        return max(
            np.abs(steps[name] - tensor.grad.numpy()).max() for name, tensor in module.named_parameters()
        )

    assert misses(loss_of) < 1e-5
    assert misses(lambda own: functional.cross_entropy(own.logits, update["labels"])) > 1e-3


def test_feddyn_follows_its_equations_on_the_compiled_engine(run, local_updates):
    run(*PLAIN_STEPS, "tau=2", "examples=48", "guard.panic=true", "strategy=feddyn", "strategy.alpha=0.3")
    rounds = np.array(local_updates[-12:]).reshape(3, 2, 2)  # by round, client and local update
    own_h, server_h, model = [0, 0], 0, rounds[0, 0, 0]["before"]
    for clients in rounds:
        for client, updates in enumerate(clients):
            assert updates[0]["before"] == pytest.approx(model, abs=1e-5)
            for update in updates:
                module, own = answer(update, update["before"])
                functional.cross_entropy(own.logits, update["labels"]).backward()
                slopes = {name: tensor.grad for name, tensor in module.named_parameters()}
                gradient = update["learner"].engine.layout.flatten(slopes)
                gradient += 0.3 * (update["before"] - model) - own_h[client]
                assert update["after"] == pytest.approx(update["before"] - 0.5 * gradient, abs=1e-5)
            own_h[client] -= 0.3 * (update["after"] - model)
        mean = np.mean([updates[-1]["after"] for updates in clients], axis=0)
        server_h -= 0.3 * (mean - model)
        model = mean - server_h / 0.3
    assert update["learner"].engine.name == "compiled"


def test_moon_without_mu_is_fedavg(run):
    assert sha(run(*STACK, "strategy=moon", "strategy.mu=0")) == sha(run(*STACK))


def test_moons_gradient_is_autograds(run, local_updates):
    run(*PLAIN_STEPS, "strategy=moon", "strategy.mu=2")
    earlier, _, last = local_updates[-3:]
    assert earlier["briefing"].client == last["briefing"].client
    with torch.no_grad():
        others = [answer(last, weights)[1].rates[-1] for weights in (last["before"], earlier["after"])]

    def loss(own):
        similarities = torch.stack(
            [functional.cosine_similarity(own.rates[-1], other) for other in others], 1
        )
        contrast = functional.cross_entropy(similarities / 0.5, torch.zeros(8, dtype=torch.long))
        return functional.cross_entropy(own.logits, last["labels"]) + 2 * contrast

    assert_follows(last, loss)


def test_fedlecs_loss_is_its_authors_formula(run, local_updates):
    run(*PLAIN_STEPS, "tau=3", "guard.panic=true", "strategy=fedlec", "strategy.lam=30", "strategy.theta=0.1")
    last = local_updates[-1]
    counts, labels = torch.tensor(last["briefing"].label_counts), last["labels"]
    prior, absent = counts / counts.sum(), counts == 0
    with torch.no_grad():
        teacher = answer(last, last["briefing"].global_weights)[1].logits

    def loss(own):
        penalty = 0
        for label in range(4):
            balanced = own.logits[:, label] - torch.log(prior[label] + 1e-9) + np.log(1 / 4)
            penalty += prior[label] * torch.where(labels == label, 0, balanced).exp().mean().log()
        student = own.logits[:, absent].log_softmax(1)
        divergence = functional.kl_div(student, teacher[:, absent].softmax(1), reduction="batchmean")
        assert divergence > 1e-6
        return (
            functional.cross_entropy(own.logits + torch.log(prior + 1e-9), labels)
            + 0.1 * penalty
            + 30 * divergence
        )

    assert_follows(last, loss)


def test_fedproto_draws_rates_to_the_mean_of_the_clients_class_means(run, local_updates):
    run(*PLAIN_STEPS, "strategy=fedproto", "strategy.lam=2", "partition=iid", "rule.batch=24", "examples=48")
    *firsts, _, last = local_updates[-4:]
    with torch.no_grad():
        rates = [answer(first, first["before"])[1].rates[-1] for first in firsts]
    means = [
        [own[first["labels"] == label].mean(0) for own, first in zip(rates, firsts, strict=True)]
        for label in range(4)
    ]
    prototypes = torch.stack([sum(pair) / 2 for pair in means])

    def loss(own):
        distance = (own.rates[-1] - prototypes[last["labels"]]).square().sum(1).mean()
        return functional.cross_entropy(own.logits, last["labels"]) + 2 * distance

    assert_follows(last, loss)


def test_fedprotos_bytes_are_those_of_classes_times_neurons(run):
    narrow, wide = (run(*STACK, "strategy=fedproto", f"model.hidden={hidden}") for hidden in (12, 22))
    ((small,), (large,)), messages = (narrow.trials, wide.trials), 2 * narrow.trials[0]["rounds"]
    assert large["uplink_bytes"] - small["uplink_bytes"] == messages * 2 * 10 * 4  # two classes each
    assert small["uplink_bytes"] < messages * (2 * 12 * 4 + 64)
    assert small["downlink_bytes"] < (messages + 2) * (4 * 12 * 4 + 64)
    models = fedsnn.load_model(narrow.folder)  # there is no global model, so the clients' own are scored
    assert models.clients == [1, 2]
    assert fedsnn.evaluate(models)[0].accuracy == pytest.approx(narrow.accuracy)


@pytest.mark.parametrize(
    ("model", "kept"),
    [
        (NORM, {f"layer1.{name}" for name in ("scale", "bias", "mean", "variance")}),
        (
            ("model=module", "model.factory=tests.released.components.RateNet"),
            {
                f"norm.{name}"
                for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked")
            },
        ),
    ],
)
def test_fedbn_never_sends_the_normalisation(tiny, tmp_path, monkeypatch, model, kept):
    sent, hear = [], Server.hear
    monkeypatch.setattr(
        Server, "hear", lambda server, update: sent.append(update.selection.size) or hear(server, update)
    )
    keys = [item for item in (*tiny, *STACK) if not item.startswith("model")]
    result = fedsnn.train(fedsnn.compose(*keys, *model, "strategy=fedbn"), tmp_path / "run")
    tensors = fedsnn.load_model(result.folder, which="personal").tensors
    assert set(sent) == {sum(own[0].size for name, own in tensors.items() if name not in kept)}
    differing = {name for name, (first, second) in tensors.items() if not np.array_equal(first, second)}
    assert differing == kept - {"norm.num_batches_tracked"}


def test_fedproto_has_no_weights_to_round(run):
    with pytest.raises(fedsnn.UsageError, match="needs clients that send their weights"):
        run(*STACK, "strategy=fedproto", "uplink.bits=4")


@pytest.mark.parametrize("targets", [{"per_step": True}, {"task": "labels"}, {"task": "values"}])
def test_fedproto_needs_one_class_for_each_example(targets):
    sizes = {"inputs": 4, "classes": 2, "steps": 5, "density": 0.2, "seeds": fedsnn.Seeds((0,))}
    task = fedsnn.Task(**sizes, **targets, objective=fedsnn.FedProto().objective())
    with pytest.raises(fedsnn.UsageError, match="must have one class"):
        fedsnn.BPTT().build(fedsnn.LIF(), task)


def test_fedbn_says_what_a_model_lacks(run):
    with pytest.raises(fedsnn.UsageError, match="needs a model with batch normalisation"):
        run(*STACK, "strategy=fedbn")


def test_fedlec_resumes_exactly_on_workers(tiny, tmp_path, pool):
    """`tests/pairs` shows that for the other methods."""
    keys = [
        *(item for item in (*tiny, *STACK) if not item.startswith("model")),
        *NORM,
        "strategy=fedlec",
    ]
    keys += ["clients=4", "participation.count=3", "partition=dirichlet", "test_interval=240"]
    whole = fedsnn.train(fedsnn.compose(*keys), tmp_path / "whole")
    with pytest.raises(fedsnn.Interrupted):
        fedsnn.train(fedsnn.compose(*keys, interrupting(tmp_path / "flag", 200)), tmp_path / "cut")
    assert outcome(fedsnn.resume(tmp_path / "cut", {"workers": 2}, workers=pool)) == outcome(whole)
