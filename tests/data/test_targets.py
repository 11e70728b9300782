"""Targets of every kind, from tables, labels files, manifests and arrays."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fedsnn import (
    HDF5,
    DataError,
    DirichletPartition,
    Folder,
    IIDPartition,
    UsageError,
    from_arrays,
    from_events,
    from_signals,
)
from fedsnn.data import encode
from fedsnn.data.answers import scored
from fedsnn.data.check import check_file
from fedsnn.data.live import LiveEncoder
from fedsnn.data.raw_targets import coded_targets
from fedsnn.data.splits import training_and_validation
from fedsnn.data.targets import TargetCoding
from tests.data.writers import dense, npy_bytes, write_files

GENERATOR = np.random.default_rng(0)
SPIKES = GENERATOR.random((10, 6, 30)) < 0.3
NAN = np.nan


def table(offset=0, rows=100):
    """`y` tells each row's place, and `state` changes every ten rows."""
    generator, row = np.random.default_rng(offset), np.arange(rows)
    y, state = offset + row + 0.5, np.array(["rest", "walk"])[row // 10 % 2]
    return pd.DataFrame({"time_s": row / 10, "ax": generator.normal(size=rows), "y": y, "state": state})


@pytest.fixture
def folder(tmp_path, root):
    files = {
        f"{name}.csv": table(offset).to_csv(index=False).encode() for name, offset in (("a", 0), ("b", 1000))
    }
    return Folder(source=write_files(tmp_path / "own", files), root=root, test_from=0.7, window_ms=1000)


def test_a_column_gives_a_value_at_each_step_and_is_no_input(folder):
    store = replace(folder, target="y").prepare()
    assert (store.task, store.per_step, store.classes, store.encoding["channels"]) == (
        "values",
        True,
        ("y",),
        ["ax"],
    )
    trained = np.r_[0:70, 1000:1070] + 0.5
    assert store.targets("train").ravel().tolist() == trained.tolist()
    assert store.targets("test").ravel().tolist() == (np.r_[70:100, 1070:1100] + 0.5).tolist()
    examples = store.read("train")
    np.testing.assert_allclose(
        examples.targets.array.ravel(), (trained - trained.mean()) / trained.std(), atol=1e-6
    )
    assert examples.continues.tolist() == [False, *[True] * 6] * 2
    assert examples.take([1, 2, 4]).continues.tolist() == [False, True, False]
    assert not check_file(store.path).faults
    assert HDF5(source=store.path, root=folder.root, downsample=1).prepare().fingerprint == store.fingerprint


def test_a_forecast_has_its_column_as_an_input_and_a_margin_before_the_test_part(folder):
    store = replace(folder, target="y", horizon_ms=500, per_step=False, stride_ms=100).prepare()
    assert store.encoding["channels"] == ["ax", "y"]
    train, test = (store.targets(split).ravel() for split in ("train", "test"))
    assert train[train < 1000].tolist() == (np.arange(14, 70) + 0.5).tolist()
    assert test[test < 1000].tolist() == (np.arange(84, 100) + 0.5).tolist()
    training, validation, _ = training_and_validation(store, 0.25, GENERATOR)
    last_target, first_input = train[training][train[training] < 1000].max(), train[validation].min() - 14
    assert (len(validation), first_input - last_target) == (28, 1)


def test_a_class_comes_from_words_and_whole_numbers_need_the_task(folder, root):
    store = replace(folder, target="state", per_step=False, columns=["ax"]).prepare()
    assert (store.classes, store.labels("test").tolist(), store.target_coding) == (
        ("rest", "walk"),
        [1, 0, 1] * 2,
        None,
    )
    signals = [table(n).assign(y=np.arange(100) // 10 % 3).drop(columns="state") for n in range(5)]
    with pytest.raises(UsageError, match=r"data\.task=classes, data\.task=values"):
        from_signals(signals, target="y", root=root)
    assert from_signals(signals, target="y", task="classes", root=root).prepare().classes == ("0", "1", "2")


def test_a_missing_target_stays_missing_and_a_gap_ends_a_stretch(root):
    signal = table().drop(columns="state")
    signal.loc[[3, 4], "y"] = NAN
    store = from_signals(
        [signal.drop(range(25, 50))], target="y", horizon_ms=100, test_from=0.8, window_ms=1000, root=root
    ).prepare()
    expected = np.r_[1:3, [NAN] * 2, 5:25, [NAN] * 6, 51:80, NAN] + 0.5
    np.testing.assert_array_equal(store.targets("train").ravel(), expected)
    assert store.continues("train").tolist() == [False, True, True, False, True, True]


def test_pieces_are_encoded_as_one_signal_and_only_from_its_past(folder):
    keys = {"target": "y", "mean": 0, "spread": 1, "columns": ["ax"], "dt_ms": 100}
    short, long = (replace(folder, window_ms=window, **keys).prepare() for window in (1000, 7000))
    np.testing.assert_array_equal(dense(short).reshape(140, -1), dense(long).reshape(140, -1))
    changed = table().assign(ax=lambda frame: frame.ax.where(frame.index < 43, 9))
    before, after = (
        encode([frame], short.encoding)[0].dense().reshape(100, -1) for frame in (table(), changed)
    )
    assert np.flatnonzero((before != after).any(axis=1))[0] == 43


def test_a_stretch_stays_with_one_client(folder):
    store = replace(folder, target="y").prepare()
    shards = IIDPartition().assign(store, np.arange(14), 2, GENERATOR)
    assert sorted(shard.tolist() for shard in shards) == [[*range(7)], [*range(7, 14)]]
    for partition, clients, message in (
        (IIDPartition(), 3, "2 stretches"),
        (DirichletPartition(), 2, "by their class"),
    ):
        with pytest.raises(UsageError, match=message):
            partition.assign(store, np.arange(14), clients, GENERATOR)


@pytest.mark.parametrize(
    ("labels", "keys", "task", "names", "first"),
    [
        (np.arange(10) / 4, {}, "values", ("value",), [[0]]),
        (np.arange(10), {"task": "values"}, "values", ("value",), [[0]]),
        (np.arange(20).reshape(10, 2) / 4, {}, "values", ("0", "1"), [[0, 0.25]]),
        ([[1, 1], [0, 1]] * 5, {}, "labels", ("0", "1"), [[1, 1]]),
        ([{"rain", "wind"}, {"sun"}] * 5, {"task": "labels"}, "labels", ("rain", "sun", "wind"), [[1, 0, 1]]),
        ([[-1, 3, 3, 5, 5, -1]] * 10, {}, "classes", ("3", "5"), [[NAN], [0], [0], [1], [1], [NAN]]),
        (
            np.eye(3)[[[2, 0, 0, 1, 1, 1]] * 10],
            {"task": "classes"},
            "classes",
            ("0", "1", "2"),
            [[2], [0], [0], [1], [1], [1]],
        ),
        ([[0.5, NAN, 1, 2, 3, 4]] * 10, {}, "values", ("value",), [[0.5], [NAN], [1], [2], [3], [4]]),
    ],
)
def test_arrays_take_every_kind_of_target(root, labels, keys, task, names, first):
    store = from_arrays(SPIKES[:8], labels[:8], test=(SPIKES[8:], labels[8:]), root=root, **keys).prepare()
    assert (store.task, store.classes) == (task, names)
    np.testing.assert_array_equal(store.targets("train")[0], first)


def test_events_and_signals_take_a_target_for_each_step_or_sample(root):
    events = [{"t": np.arange(0, 6000, 100), "x": GENERATOR.integers(9, size=60)} for _ in range(5)]
    store = from_events(events, [[0, 0, 1, 1, -1, 0]] * 5, dt_ms=1, duration_ms=6, root=root).prepare()
    np.testing.assert_array_equal(store.targets("test").ravel(), [0, 0, 1, 1, NAN, 0])
    signals = GENERATOR.normal(size=(5, 8, 2))
    store = from_signals(
        signals, [np.arange(8) / 2] * 5, rate_hz=10, dt_ms=200, window_ms=400, root=root
    ).prepare()
    assert store.targets("test")[..., 0].tolist() == [[0.5, 1.5], [2.5, 3.5]]


def test_targets_that_do_not_fit_or_give_the_answer_away_are_refused(folder, root):
    signals = GENERATOR.normal(size=(5, 8, 2))
    for convert, message in [
        (lambda: from_arrays(SPIKES, np.full((10, 5), 0.5), root=root), "5 targets for its 6 steps"),
        (
            lambda: from_signals(signals, np.full((5, 7), 0.5), rate_hz=10, root=root),
            "7 targets for its 8 samples",
        ),
        (
            lambda: from_signals(signals, signals[..., 1], rate_hz=10, root=root),
            "channel number 2 equals its target",
        ),
        (replace(folder, target="y", columns=["ax", "y"]).prepare, "both the target and an input"),
        (replace(folder, target="speed").prepare, "no column speed"),
    ]:
        with pytest.raises(DataError, match=message):
            convert()
    with pytest.raises(UsageError, match=r"data\.target_mean, data\.target_spread"):
        replace(
            folder, target="y", task="values", declared=True, rate_hz=10, columns=["ax"], mean=0, spread=1
        ).prepare()


def test_a_manifest_and_a_labels_file_give_values_or_steps(tmp_path, root):
    files = {f"{n}.npy": npy_bytes(SPIKES[n]) for n in range(3)}
    files["manifest.csv"] = b"file;age;split\n0.npy;31,5;train\n1.npy;40;train\n2.npy;7;test\n"
    store = Folder(source=write_files(tmp_path / "ages", files), root=root, target="age").prepare()
    assert (store.classes, store.targets("train").ravel().tolist()) == (("age",), [31.5, 40])
    labels = b"class,start_s,end_s\nup,0.1,0.3\ndown,0.5,0.6\nup,0.9,1\n"
    files = {"day.npy": npy_bytes(GENERATOR.normal(size=(10, 2))), "day_labels.csv": labels}
    data = Folder(
        source=write_files(tmp_path / "long", files), root=root, rate_hz=10, test_from=0.8, encoding="direct"
    )
    assert data.prepare().labels("test").tolist() == [1]
    steps = replace(data, per_step=True, window_ms=800).prepare().targets("train")
    np.testing.assert_array_equal(steps.ravel(), [NAN, 1, 1, NAN, NAN, 0, NAN, NAN])


def test_a_pooled_run_of_steps_is_scored_once_across_pieces(root):
    classes = [[-1, 0, 0, -1, 1, 1] * 2] * 5
    store = from_arrays(SPIKES.reshape(5, 12, 30), classes, steps=5, shape=[30], root=root).prepare()
    examples = store.read("test")
    pooled = replace(
        examples, targets=replace(examples.targets, coding=replace(store.target_coding, pooled=True))
    )
    evidence = np.arange(15.0).reshape(3, 5, 1).repeat(2, axis=2)
    assert scored(examples, evidence)[0][:, 0].tolist() == [1, 2, 4, 5, 7, 8, 10, 11]
    outputs, truth = scored(pooled, evidence)
    assert (outputs[:, 0].tolist(), truth.tolist()) == ([1.5, 4.5, 7.5, 10.5], [0, 1, 0, 1])


def test_a_horizon_that_does_not_reach_the_next_sample_is_refused(folder):
    with pytest.raises(DataError, match=r"100 ms apart, so data\.horizon_ms=5 does not reach"):
        replace(folder, target="y", horizon_ms=5).prepare()


def test_a_copy_of_the_target_is_refused_even_with_missing_cells(root):
    signal = table().assign(y=GENERATOR.normal(size=100))
    signal = signal.assign(twin=signal.y.where(signal.index != 7))
    with pytest.raises(DataError, match="channel twin equals its target"):
        from_signals([signal], target="y", test_from=0.8, root=root)


@pytest.mark.parametrize("absent", [-1, NAN])
def test_labels_that_are_never_0_are_refused(root, absent):
    with pytest.raises(UsageError, match="No label is ever 0"):
        from_arrays(SPIKES, [[1, 1], [absent, 1]] * 5, root=root)


def test_a_stray_word_does_not_turn_values_into_classes(root):
    signal = table().astype({"y": object})
    signal.loc[::10, "y"] = "ERR"
    with pytest.raises(UsageError, match="numbers, except for ERR"):
        from_signals([signal], target="y", test_from=0.8, root=root)


@pytest.mark.parametrize("missing", [None, pd.NA])
def test_a_missing_object_is_no_target(root, missing):
    for row, names in ([0.5, missing, 1, 2, 3, 4], ("value",)), (["a", missing, *"bbaa"], ("a", "b")):
        store = from_arrays(SPIKES, [row] * 10, root=root).prepare()
        assert store.classes == names
        assert np.isnan(store.targets("train")[:, 1]).all()


def test_true_and_false_are_the_same_classes_in_a_file_with_empty_cells(tmp_path, root):
    whole, gappy = (table(n).assign(y=np.arange(100) % 7 < 3).astype({"y": object}) for n in range(2))
    gappy.loc[3, "y"] = None
    files = {"a.csv": whole.to_csv(index=False).encode(), "b.csv": gappy.to_csv(index=False).encode()}
    source = write_files(tmp_path / "flags", files)
    assert Folder(source=source, root=root, target="y", task="classes").prepare().classes == ("0", "1")


def test_events_with_a_target_for_each_step_need_the_length_of_a_step(root):
    events = [{"t": np.arange(0, 100_000, 500), "x": GENERATOR.integers(9, size=200)} for _ in range(5)]
    with pytest.raises(UsageError, match=r"need data\.dt_ms"):
        from_events(events, [np.arange(100) // 50] * 5, per_step=True, root=root)


def test_a_label_beyond_the_end_of_its_signal_is_refused(tmp_path, root):
    labels = b"class,start_s,end_s\nup,0,5000\ndown,5000,10000\n"  # in truth milliseconds
    files = {"day.npy": npy_bytes(GENERATOR.normal(size=(100, 2))), "day_labels.csv": labels}
    source = write_files(tmp_path / "long", files)
    with pytest.raises(DataError, match="label at 5000 s does not fit its 10 s"):
        Folder(source=source, root=root, rate_hz=10, test_from=0.8, per_step=True).prepare()


def test_a_beat_is_not_taken_for_the_class_of_its_capital_letter():
    coding = TargetCoding(task="classes", names=("F", "N"), per_step=True, pooled=True)
    coded = coded_targets(np.array([["F"], ["f"], ["N"]]), coding, skips_unknown=True)
    np.testing.assert_array_equal(coded.ravel(), [0, NAN, 1])


def test_a_live_encoder_takes_targets_by_name_and_nan_for_none(root):
    keys = {"test_from": 0.8, "columns": ["ax"], "root": root}
    signal = table().assign(z=GENERATOR.normal(size=100))
    store = from_signals([signal], target=["y", "z"], **keys).prepare()
    straight, swapped = (
        LiveEncoder(store.encoding).push(signal, signal[order]).targets for order in (["y", "z"], ["z", "y"])
    )
    np.testing.assert_array_equal(swapped, straight)
    store = from_signals([signal], target="state", task="labels", **keys).prepare()
    targets = LiveEncoder(store.encoding).push(signal[:4], ["walk", "", NAN, None]).targets
    np.testing.assert_array_equal(targets, [[0, 1], [0, 0], [NAN, NAN], [NAN, NAN]])


def test_channels_without_the_skipped_column_are_not_taken_for_encoded_inputs(root):
    signal = np.column_stack([np.arange(100), GENERATOR.normal(50, 5, (100, 2))])
    keys = {"rate_hz": 10, "test_from": 0.8, "encoding": "direct", "root": root}
    encoding = from_signals([signal], [GENERATOR.normal(size=100)], **keys).prepare().encoding
    with pytest.raises(DataError, match="2 columns, and should have 3"):
        encode([signal[:, 1:]], encoding)
    whole, channels = (LiveEncoder(encoding).push(each).inputs for each in (signal, signal[:, 1:]))
    np.testing.assert_array_equal(channels, whole)
