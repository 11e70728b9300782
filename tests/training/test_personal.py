"""Personal models, narrow clients and faulty labels, in whole runs."""

import numpy as np
import pytest

import fedsnn
from tests.support import sha

pytestmark = pytest.mark.slow

STACK = ("rule=eprop", "rule.batch=2", "tau=2", "clients=4")


def tensors(result, which="final"):
    return fedsnn.load_model(result.folder, which=which).tensors


@pytest.mark.parametrize(
    "neutral",
    ["strategy=fedper strategy.personal=[]", "strategy=heterofl strategy.widths=[1]", "strategy=ditto"],
)
def test_these_leave_the_global_model_to_fedavg(run, neutral):
    assert sha(run(*STACK, *neutral.split())) == sha(run(*STACK))


def test_personal_tensors_cost_no_bytes_and_stay_apart(run):
    result, plain = run(*STACK, "strategy=fedper"), run(*STACK)
    for direction in ("uplink_bytes", "downlink_bytes"):
        assert plain.trials[0][direction] - result.trials[0][direction] == 10 * 4 * 4 * (4 * 4 + 4)
    own = tensors(result, "personal")
    assert (own["input"] == tensors(result)["input"]).all()
    assert own["readout_bias"].argmax(1).tolist() == [0, 1, 2, 3]  # each client holds one class
    assert result.trials[0]["personal_accuracy"] == 1
    assert plain.trials[0]["personal_accuracy"] is None


class NobodyAtTheEnd(fedsnn.Participation):
    def choose(self, available, count, server):
        return available[: 0 if server.round == 10 else None]


def test_a_last_round_that_draws_nobody_leaves_the_personal_tensors_trained(run):
    settings = (
        *STACK,
        "strategy=fedper",
        "rule.schedule=constant",
        f"participation._target_={__name__}.NobodyAtTheEnd",
    )
    empty, full = tensors(run(*settings, "examples=44")), tensors(run(*settings))
    np.testing.assert_allclose(empty["readout"], full["readout"], atol=1e-6)


@pytest.mark.parametrize("rule", [STACK, ("clients=4", "engine=torch")])
def test_ditto_without_a_pull_is_separate_training(run, rule):
    alone = run(*(item for item in rule if item != "tau=2"), "strategy=none")
    free, drawn = (run(*rule, "strategy=ditto", f"strategy.lam={lam}") for lam in (0, 1))
    personal = tensors(free, "personal")
    for name, tensor in tensors(alone).items():
        np.testing.assert_allclose(personal[name], tensor, atol=1e-4)

    def distance(result):
        shared = tensors(result)
        return sum(np.square(own - shared[name]).sum() for name, own in tensors(result, "personal").items())

    assert distance(drawn) < 0.8 * distance(free)


def test_personal_accuracy_is_on_examples_that_the_client_held_out(run, tiny_data, monkeypatch):
    reads, read = [], fedsnn.Store.read
    monkeypatch.setattr(fedsnn.Store, "read", lambda self, *where: reads.append(where) or read(self, *where))
    result = run(*STACK, "partition=iid", "strategy=fedper", "local_test=0.25", "examples=8")
    parts = [own for split, own in reads if split == "train"]
    shards, held = [own for own in parts if 20 < len(own) < 30], [own for own in parts if len(own) < 10][-4:]
    assert not set(np.concatenate(held)) & set(np.concatenate(shards))
    trial, store = result.trials[0], tiny_data.prepare()
    model = fedsnn.load_model(result.folder, which="personal")
    engine = model.config.rule.build(model.config.model, model.task())
    for client, weights, own in zip(trial["clients"], model.weights(engine.layout), held, strict=True):
        examples = read(store, "train", own)
        evidence = engine.score(weights, examples, np.random.default_rng(0)).evidence
        assert client["personal_accuracy"] == np.mean(evidence.argmax(1) == examples.labels)
        assert client["examples"] + len(own) == 30
    assert trial["personal_accuracy"] == pytest.approx(
        np.mean([own["personal_accuracy"] for own in trial["clients"]])
    )


def test_a_narrow_client_sends_less_and_moves_only_what_it_holds(run):
    settings = (*STACK, "clients=2", "partition=iid", "model.hidden=8", "examples=4")
    start, narrowed = (
        tensors(run(*settings, "rule.lr=0")),
        run(*settings, "strategy=heterofl", "strategy.widths=[1,0.5]"),
    )
    wide, narrow = narrowed.trials[0]["clients"]
    assert (wide["uplink_bytes"], narrow["uplink_bytes"]) == tuple(
        16 + 4 * (hidden * 29 + 4) for hidden in (8, 4)
    )
    assert narrow["downlink_bytes"] == narrow["uplink_bytes"] + 4
    assert narrow["synops"] < 0.6 * wide["synops"]
    # The wide client's own model is that of separate training, and only it holds the last four neurons.
    own = tensors(run(*(item for item in settings if item != "tau=2"), "strategy=none"))["input"][0]
    np.testing.assert_allclose(tensors(narrowed)["input"][0, :, 4:], own[:, 4:], atol=1e-6)
    assert np.abs(tensors(narrowed)["input"][0, :, :4] - own[:, :4]).max() > 1e-3
    assert np.abs(own - start["input"][0]).max() > 1e-3


def test_clients_that_flip_labels_teach_the_mirrored_classes(run):
    result = run("partition=iid", "participation.faulty=2", "participation.attack=flip_labels")
    assert result.accuracy < 0.05
    matrix = fedsnn.plots.confusion_matrix(result.folder).axes[0].images[0].get_array()
    assert np.asarray(matrix).argmax(1).tolist() == [3, 2, 1, 0]
