import json

import numpy as np
import pytest

import fedsnn
from fedsnn.federation.client import Client
from fedsnn.federation.guard import Fault
from fedsnn.results.arrays import open_arrays
from tests.support import ENGINES, outcome, sha


@pytest.mark.parametrize(
    "settings",
    [
        "",
        "engine=torch",
        "rate=0.25 uplink=paper",
        "rate=0.1 uplink=topk uplink.bits=2",
        "strategy=none",
        "tau=inf",
        "rule=eprop rule.batch=2",
        "rule=bptt rule.batch=2",
        pytest.param("workers=2", marks=pytest.mark.slow),
    ],
)
def test_divergence_fails_the_run_and_says_where(run, tmp_path, settings):
    with pytest.raises(fedsnn.RunError, match=r"Trial 0, client 1, step \d+: `\w+"):
        run("rule.lr=1e38", *settings.split(), folder=tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["status"], summary["accuracy"], summary["trials"]) == ("failed", None, [])
    assert not (tmp_path / "test_accuracies.npy").exists()


@pytest.mark.parametrize("settings", ["guard.enabled=false", "guard.on_fault=warn", "guard.on_fault=drop"])
def test_no_policy_gets_an_accuracy_out_of_a_run_that_diverged(run, settings):
    with pytest.raises(fedsnn.RunError, match=r"not finite|every client"):
        run("rule.lr=1e38", settings)


def test_the_servers_own_overflow_is_caught(run):
    with pytest.raises(fedsnn.RunError, match="the server, step 20"):
        run("strategy=fedavgm", "strategy.lr=1e30")


@pytest.fixture
def poisoned(monkeypatch):
    """The second client has a NaN in its weights in round 5, and only then."""

    send = Client._send

    def poison(client, order):
        if (client.index, order.round) == (1, 5):
            client.replica.learner.parameters()[3] = np.nan
        return send(client, order)

    monkeypatch.setattr(Client, "_send", poison)
    monkeypatch.setattr("fedsnn.federation.schedules.sync.is_steady", lambda spec: False)


def test_a_stop_leaves_the_last_good_checkpoint(run, poisoned, tmp_path, monkeypatch):
    with pytest.raises(fedsnn.RunError, match="client 2, step 120: `synaptic` in its message holds NaN"):
        run("checkpoint_seconds=0", folder=tmp_path)
    monkeypatch.undo()
    assert sha(fedsnn.resume(tmp_path)) == sha(run())


@pytest.mark.parametrize(("policy", "messages"), [("warn", 20), ("drop", 6)])
def test_a_bad_message_never_reaches_the_global_model(run, poisoned, policy, messages, caplog):
    result = run(f"guard.on_fault={policy}", "partition=iid")
    first, second = (client["uplink_bytes"] for client in result.trials[0]["clients"])
    assert second == first * messages // 20
    assert result.accuracy > 0.9
    assert result.trials[0]["faults"] == ["client 2, step 120: `synaptic` in its message holds NaN"]
    assert "client 2" in caplog.text


@pytest.mark.parametrize("engine", ENGINES)
def test_panic_finds_the_first_bad_update_and_saves_it(run, tmp_path, engine):
    with pytest.raises(fedsnn.RunError, match="client 1, step 5: "):
        run("rule.lr=1e38", "guard.panic=true", f"engine={engine}", folder=tmp_path)
    with open_arrays(tmp_path / "trial_0" / "panic_client_1.h5", "panic") as file:
        assert file.header["step"] == 5
        assert not np.abs(file.read("learner")["weights"]).max() < 1e12


@pytest.mark.parametrize("engine", ENGINES)
def test_saturated_neurons_raise_no_alarm(run, engine):
    assert run("model.weight_scale=500", "guard.panic=true", f"engine={engine}").trials[0]["faults"] == []


@pytest.fixture
def second_is_faulty(monkeypatch):
    """The guard finds fault with the second client's state, although its messages and loss are finite."""
    monkeypatch.setattr(
        fedsnn.Guard,
        "inspect",
        lambda _, state, client, step: Fault(1, step, "x", "") if client == 1 else None,
    )


def test_when_a_client_is_dropped_does_not_depend_on_evaluations(run, second_is_faulty):
    quiet, watched = (run("guard.on_fault=drop", f"test_interval={steps}") for steps in (0, 20))
    assert outcome(quiet)[0] == outcome(watched)[0]


def test_evaluate_leaves_out_the_clients_that_the_run_left_out(run, second_is_faulty):
    result = run("guard.on_fault=drop", "strategy=none")
    assert fedsnn.evaluate(result.folder)[0].loss == result.trials[0]["loss"]
