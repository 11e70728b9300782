"""WFDB, EDF, MATLAB 7.3, deep pictures and unusual sound files."""

import io
import struct
import sys
import zipfile
import zlib
from dataclasses import replace

import h5py
import numpy as np
import pytest
from PIL import Image

import fedsnn
from fedsnn import DataError, Folder, UsageError
from fedsnn.data.names import matching
from fedsnn.data.readers.files import read_recording
from fedsnn.data.readers.matlab import read_matlab
from fedsnn.data.readers.physiology import read_annotations
from fedsnn.data.readers.pictures import read_picture
from fedsnn.data.readers.reading import Reading
from fedsnn.data.readers.sound import read_sound
from tests.data.writers import dense, in_classes, matlab_bytes, sound_bytes, tone, zipped

AS_THEY_ARE = {"encoding": "direct", "mean": 0, "spread": 1}
SAMPLES = np.random.default_rng(0).integers(1, 900, (5, 600, 2))


@pytest.fixture
def records(tmp_path):
    """Record 3 has its leads the other way round, and record 4 lacks one."""
    wfdb, folder = pytest.importorskip("wfdb"), tmp_path / "ecg [1]"
    folder.mkdir()
    for number, leads in enumerate([["II", "V1"]] * 3 + [["V1", "II"], ["V5", "V1"]]):
        scale = {"fmt": ["16"] * 2, "adc_gain": [1] * 2, "baseline": [0] * 2}
        wfdb.wrsamp(
            f"r{number}", 100, ["mV"] * 2, leads, d_signal=SAMPLES[number], write_dir=str(folder), **scale
        )
        wfdb.wrann(
            f"r{number}", "atr", np.array([2, 90, 200, 300, 599]), list("N+aAN"), write_dir=str(folder)
        )
    return folder


@pytest.mark.parametrize("packed", [False, True])
def test_each_annotated_beat_is_an_example(records, root, packed):
    if packed:
        records.with_suffix(".zip").write_bytes(
            zipped({f"db/{f.name}": f.read_bytes() for f in records.iterdir()})
        )
    source = records.with_suffix(".zip") if packed else records
    store = Folder(
        source=source, root=root, columns=["ii"], duration_ms=100, test_owners="r3", **AS_THEY_ARE
    ).prepare()
    assert (store.classes, store.labels("test").tolist()) == (("A", "N", "a"), [1, 2, 0, 1])
    lead = SAMPLES[3, :, 1].tolist()
    assert dense(store, "test")[..., 0].tolist() == [
        lead[:1] * 3 + lead[:7],
        lead[195:205],
        lead[295:305],
        lead[594:] + [0] * 4,
    ]
    assert "lack a channel of data.columns: 1 (r4.hea)" in " ".join(store.choices)


def test_a_model_without_the_beat_a_does_not_score_it_as_its_capital(records, root, tmp_path):
    data = Folder(source=records, root=root, columns=["ii"], duration_ms=100, test_owners="r3")
    config = fedsnn.Config(data=replace(data, classes=["A", "N"]), examples=4, workers=0)
    run = fedsnn.train(config, tmp_path / "run").folder
    assert fedsnn.evaluate(run)[0].examples == 3
    with pytest.raises(UsageError, match="no output for the classes a"):
        fedsnn.evaluate(run, data)


@pytest.mark.parametrize("known", [["A", "a"], ["a", "A"]])
def test_the_nearest_spelling_wins_in_any_order(known):
    assert [matching(name, known) for name in ("a", "A", "Ａ", " a")] == ["a", "A", "A", "a"]


def test_a_site_does_not_lose_a_class_that_it_has_in_another_case(records, root):
    data = Folder(source=records, root=root, columns=["ii"], duration_ms=100)
    with pytest.raises(UsageError, match=r"data\.classes names n, which the data lacks"):
        replace(data, classes=["A", "n"]).site_shard(None, ["A", "n"])
    shard = replace(data, classes=["Ａ", "N", "V"]).site_shard(None, ["A", "N", "V"])
    assert np.bincount(shard.labels).tolist() == [4, 8]


def test_records_that_differ_or_are_damaged_are_named(records, root, monkeypatch):
    with pytest.raises(DataError, match=r"r4\.hea.*should be ii, v1\. data\.columns"):
        Folder(source=records, root=root).prepare()
    (records / "r1.dat").write_bytes((records / "r1.dat").read_bytes()[:1000])
    with pytest.raises(DataError, match=r"r1\.hea.*damaged, cut off"):
        Folder(source=records, root=root, columns=["V1"]).prepare()
    monkeypatch.setitem(sys.modules, "wfdb", None)
    with pytest.raises(UsageError, match=r"\[wfdb\]"):
        Folder(source=records, root=root).prepare()


def test_a_real_record_matches_the_checksums_in_its_header(recordings, tmp_path):
    pytest.importorskip("wfdb")
    with zipfile.ZipFile(recordings / "mitbih.zip") as archive:
        archive.extractall(tmp_path, [f"mitdb/100.{suffix}" for suffix in ("hea", "dat", "atr")])
    header = tmp_path / "mitdb/100.hea"
    signal = read_recording(str(header), "hea", Reading())
    sums = np.rint(signal.samples * 200 + 1024).astype(int).sum(axis=0).astype(np.int16)
    assert sums.tolist() == [int(line.split()[6]) for line in header.read_text().splitlines()[1:3]]
    assert (signal.channels, signal.rate_hz, len(read_annotations(str(header))[0])) == (
        ("mlii", "v5"),
        360,
        2274,
    )


@pytest.mark.parametrize("kind", ["Edf", "Bdf"])
def test_edf_and_bdf_give_their_signals_and_annotations(tmp_path, root, kind):
    edfio = pytest.importorskip("edfio")
    (tmp_path / "eeg").mkdir()
    for number in range(3):
        make = getattr(edfio, f"{kind}Signal")
        signals = [
            make(SAMPLES[number, :, 0] * 1.0, 100, label="Cz"),
            make(SAMPLES[number, ::2, 1] * 1.0, 50, label="EOG"),
        ]
        marks = [
            edfio.EdfAnnotation(1, 0.5, "rest"),
            edfio.EdfAnnotation(3, 0.5, "move"),
            edfio.EdfAnnotation(4, None, "x"),
        ]
        path = tmp_path / "eeg" / f"p{number}.{kind.lower()}"
        getattr(edfio, kind)(signals, annotations=marks).write(path)
    store = Folder(source=path.parent, root=root, test_owners="p2", **AS_THEY_ARE).prepare()
    assert (store.classes, store.encoding["channels"], store.dt_ms) == (("move", "rest"), ["cz", "eog"], 10)
    np.testing.assert_allclose(dense(store, "test")[1, :, 0], SAMPLES[2, 300:350, 0], atol=0.02)
    np.testing.assert_allclose(dense(store, "test")[1, ::2, 1], SAMPLES[2, 300:350:2, 1], atol=0.02)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(DataError, match="damaged, cut off"):
        Folder(source=path.parent, root=root).prepare()


def test_matlab_7_3_gives_its_arrays_as_matlab_shows_them(tmp_path):
    with h5py.File(tmp_path / "a", "w", userblock_size=512) as file:
        for name, value, kind in (
            ("s/emg", SAMPLES[0].T, "double"),
            ("when", np.ones((6, 1), "u4"), "datetime"),
            ("who", [[65], [66]], "char"),
        ):
            file.create_dataset(name, data=value).attrs["MATLAB_class"] = np.bytes_(kind)
        file["#refs#/a"], file["elsewhere"] = np.ones(9), h5py.ExternalLink("other.h5", "/x")
    with (tmp_path / "a").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    np.testing.assert_array_equal(
        read_recording(tmp_path / "a", "mat", Reading(), "signal", 10).samples, SAMPLES[0]
    )


def test_a_matlab_array_loads_beside_objects(tmp_path):
    def element(kind, content):
        return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)

    inner = matlab_bytes(x=np.ones((6, 1), "u4"))[128:]
    flags = element(6, struct.pack("<II", 17, 0))
    objects = [
        element(14, flags + b"".join(element(1, text) for text in (name, b"MCOS", b"string")) + inner)
        for name in (b"a", b"b")
    ]
    (tmp_path / "a").write_bytes(
        matlab_bytes(emg=SAMPLES[0], notes=np.array(["x", 1], object)) + b"".join(objects)
    )
    assert {name: value.tolist() for name, value in read_matlab(tmp_path / "a").items()} == {
        "emg": SAMPLES[0].tolist()
    }


def test_sixteen_bit_pictures_keep_their_range(tmp_path, root):
    pixels = np.arange(0, 1024, 16, dtype=np.uint16).reshape(8, 8)

    def png(label, number):
        Image.fromarray(pixels + np.uint16(3 * label + number)).save(buffer := io.BytesIO(), "png")
        return buffer.getvalue()

    store = Folder(source=in_classes(tmp_path / "own", "png", png), root=root, coding="direct").prepare()
    values = dense(store)[0, 0]
    np.testing.assert_allclose(values - values[0], pixels.T.ravel() / 1023, atol=1e-6)
    assert (
        Folder(source=tmp_path / "own", root=root, size=(4, 4), colours=3, coding="latency").prepare().density
        > 0.08
    )


def test_sixteen_bits_of_each_colour_are_read(tmp_path):
    def chunk(kind, content):
        return (
            struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
        )

    pixels = SAMPLES[0, :9].reshape(2, 3, 3)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    chunks = chunk(b"IHDR", struct.pack(">IIBBBBB", 3, 2, 16, 2, 0, 0, 0)) + chunk(
        b"IDAT", zlib.compress(rows)
    )
    (tmp_path / "a").write_bytes(b"\x89PNG\r\n\x1a\n" + chunks + chunk(b"IEND", b""))
    np.testing.assert_array_equal(read_picture(tmp_path / "a").pixels, pixels)


def test_a_piped_24_bit_wav_and_a_chained_ogg_load_whole(tmp_path):
    samples = tone(440).round()
    wav = sound_bytes(samples, format="WAV", subtype="PCM_24")
    size = wav.index(b"data") + 4
    (tmp_path / "a").write_bytes(wav[:size] + struct.pack("<I", 0x7FFFF000 // 3 * 3) + wav[size + 4 :])
    np.testing.assert_allclose(read_sound(tmp_path / "a").samples, samples / 2**15, atol=1e-6)
    (tmp_path / "b").write_bytes(
        sound_bytes(samples, format="OGG") + sound_bytes(samples[:900], format="OGG")
    )
    assert len(read_sound(tmp_path / "b").samples) == len(samples) + 900
