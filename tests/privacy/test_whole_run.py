"""One person reaches a run's weights only through their clipped update, and its other files not at all."""

import functools
import logging
import shutil

import numpy as np
import pytest

import fedsnn
from fedsnn.federation.participation import Participation

pytestmark = pytest.mark.slow

PEOPLE, EACH, CLIP = 12, 12, 0.05
KEYS = (
    *("workers=0", "partition=natural", "stateless=true", "model.hidden=4", "rounds=1"),
    *("privacy.noise=1", f"privacy.clip={CLIP}", "privacy.randomness=seed"),
)
EPROP = "rule=eprop rule.batch=4"


def source(root, *, changed, public_test=True):
    """In the changed world the first person has three times the recordings, all dense and of one class."""
    generator = np.random.default_rng(0)
    labels, owners = generator.integers(0, 4, PEOPLE * EACH), np.arange(PEOPLE * EACH) // EACH
    spikes = generator.random((len(labels), 10, 24)) < np.where(
        np.arange(24) % 4 == labels[:, None, None], 0.3, 0.05
    )
    test = {"test": (generator.random((20, 10, 24)) < 0.1, np.arange(20) % 4), "test_owners": [99] * 20}
    if changed:
        spikes = np.concatenate([generator.random((3 * EACH, 10, 24)) < 0.6, spikes[EACH:]])
        labels, owners = (np.r_[np.zeros(3 * EACH, int), each[EACH:]] for each in (labels, owners))
    data = fedsnn.from_arrays(
        spikes, labels, owners=owners, root=root, **(test if public_test else {"declared": True})
    )
    return "data=hdf5", f"data.source={data.source}", f"data.root={root}"


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """`source`, which makes each data set once."""
    return functools.cache(functools.partial(source, tmp_path_factory.mktemp("worlds")))


def weights(result):
    return np.concatenate([tensor.ravel() for tensor in fedsnn.load_model(result.folder).tensors.values()])


@pytest.mark.parametrize("choice", ["privacy=central", "privacy=local"])
@pytest.mark.parametrize(
    "keys",
    [
        "tau=4",
        f"{EPROP} tau=4",
        f"{EPROP} local_epochs=1",
        f"{EPROP} tau=4 validation=0.2",
        f"{EPROP} tau=4 local_test=0.25",
        f"{EPROP} tau=2 rate=1/8 uplink=public",
        f"{EPROP} tau=4 rounds=null examples=16",
    ],
)
@pytest.mark.parametrize("public_test", [True, False])
def test_one_person_moves_the_weights_by_at_most_their_clipped_update(
    world, tmp_path, choice, keys, public_test
):
    results = [
        fedsnn.train(
            fedsnn.compose(*world(changed=changed, public_test=public_test), choice, *KEYS, *keys.split()),
            tmp_path / str(changed),
        )
        for changed in (False, True)
    ]
    clients = len(results[0].trials[0]["clients"])
    assert np.linalg.norm(weights(results[0]) - weights(results[1])) * clients <= 2.001 * CLIP


def shared_files(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "do_not_share" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.mark.parametrize(
    "keys", ["rounds=3", "rounds=null", "rounds=3 validation=0.2 num_ite=2 clock.spread=5"]
)
def test_shared_files_and_the_log_tell_nothing_of_the_data_or_the_cohorts(
    tmp_path, monkeypatch, caplog, keys
):
    """Nothing is learnt, so both worlds have the same weights, and must share the same bytes."""
    choose, seen = Participation.choose, []
    common = (
        *KEYS,
        *EPROP.split(),
        "rule.lr=0",
        "privacy=central",
        "participation.fraction=0.5",
        *keys.split(),
    )
    for changed in (False, True):
        if changed:
            monkeypatch.setattr(Participation, "choose", lambda *given: np.union1d(choose(*given)[2:], [0]))
        caplog.clear()
        with caplog.at_level(logging.INFO, "fedsnn"):
            result = fedsnn.train(
                fedsnn.compose(*source(tmp_path, changed=changed), *common), tmp_path / "run"
            )
        lines = [line for line in caplog.messages if "ompil" not in line]  # that notice goes by the clock
        seen.append((shared_files(result.folder), lines, result.trials[0]["uplink_bytes"]))
        shutil.rmtree(result.folder)
    (files, lines, sent), (other_files, other_lines, other_sent) = seen
    assert {"config.json", "summary.json", "metrics.csv", "trial_0/final.h5"} <= files.keys()
    assert files == other_files
    assert lines == other_lines
    assert any("accuracy" in line for line in lines)
    assert sent != other_sent


def test_scores_on_the_clients_own_recordings_are_not_shared(run, caplog):
    with caplog.at_level(logging.INFO, "fedsnn"):
        result = run("privacy=central", "privacy.noise=1", "partition=natural")
    assert result.accuracy > 0
    assert "%" not in caplog.text + repr(result)
    shutil.rmtree(result.folder / "do_not_share")
    assert fedsnn.load(result.folder)["accuracy"].isna().all()
    assert fedsnn.load_metrics(result.folder)[["accuracy", "loss", "hidden_rate"]].isna().all(axis=None)
    assert not [*result.folder.glob("*.npy"), *result.folder.rglob("best.h5")]


def test_costs_are_shown_to_whoever_has_the_subfolder_and_the_model_works_without_it(
    run, tiny_data, tmp_path
):
    result = run("privacy=central", "privacy.noise=1")
    assert fedsnn.load(result.folder)["uplink_bytes"].item() == result.trials[0]["uplink_bytes"] > 0
    assert fedsnn.evaluate(result.folder)[0].accuracy == result.accuracy
    fedsnn.load_model(result.folder).save(tmp_path / "saved.h5")
    assert fedsnn.load_model(tmp_path / "saved.h5").data["fingerprint"] is None
    assert {path.name for path in tmp_path.iterdir()} == {"saved.h5", "saved.do_not_share.recordings.h5"}
    shutil.rmtree(result.folder / "do_not_share")
    table = fedsnn.load(result.folder)
    assert (table["accuracy"].item(), table["uplink_bytes"].isna().item()) == (result.accuracy, True)
    assert fedsnn.evaluate(result.folder, tiny_data)[0].accuracy == result.accuracy
    with pytest.raises(fedsnn.UsageError, match="does not name its data"):
        fedsnn.evaluate(result.folder)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("partition=natural", ": ε = 8 for each person,"),
        ("partition=iid", "protects a shard"),
        ("partition=natural privacy.randomness=seed", "simulated ε = 8 for each person"),
    ],
)
def test_an_epsilon_says_what_it_means(run, keys, words):
    result = run("privacy=central", *keys.split())
    assert words in repr(result).replace(f"{np.ceil(result.trials[0]['epsilon'] * 1000) / 1000:g}", "8")
    assert bool(result.caveats) == (keys != "partition=natural")
    for table in (fedsnn.load(result.folder), fedsnn.load_metrics(result.folder)):
        assert set(table["epsilon_protects"]) == {"shard" if "iid" in keys else "person"}
        assert set(table["epsilon_simulated"]) == {"seed" in keys}
