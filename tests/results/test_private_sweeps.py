"""Outside `do_not_share`, a sweep with private jobs shows no more than those jobs do."""

import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import fedsnn
from tests.results.sweeping import call, monitor, rows, sweep, trials

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not find_spec("dp_accounting"), reason="needs the extra privacy"),
]
KEYS = ["privacy=central", "privacy.noise=1,2", "privacy.accountant=rdp", "partition=natural", "examples=8"]


def test_costs_withheld_scores_and_paths_stay_in_the_subfolder(
    tiny, tiny_data, tmp_path, capsys, rough_reports
):
    folder, flag = tmp_path / "s", tmp_path / "flag"
    flag.touch()
    assert sweep(folder, *tiny, *KEYS, "num_ite=2", monitor("CrashOnce", flag=flag)) == 1
    assert "a bug in" in (folder / "do_not_share/failure_0.json").read_text()
    assert not any(
        "a bug in" in path.read_text() for path in (folder / "0/failure.json", folder / "results.csv")
    )
    assert call("resume", folder) == 0
    printed, (own, _) = capsys.readouterr().out, trials(folder / "1/do_not_share")
    assert "for each person" in printed
    assert "Each job spends its own ε" in printed
    assert "%" not in printed  # the scored people are clients too

    assert rows(folder / "do_not_share")[2]["uplink_bytes"] == str(own["uplink_bytes"])
    assert {row[name] for row in rows(folder) for name in ("accuracy", "bytes", "examples_seen")} == {""}
    assert np.isnan(np.load(folder / "privacy.noise=2/test_accuracies_r_none.npy")).all()
    assert fedsnn.load(folder)["accuracy"][2] == own["accuracy"]
    table = fedsnn.table(folder, value=["epsilon", "bytes"])
    assert "Largest ε for each person" in table
    assert "Each trial spends its own ε" in table
    assert fedsnn.report(folder) == folder / "do_not_share/report.html"

    secrets = [fedsnn.load(folder)["data_fingerprint"][0], Path(tiny_data.source).name]
    for private in list(folder.rglob("do_not_share")):
        shutil.rmtree(private)
    for path in filter(Path.is_file, folder.rglob("*")):
        assert not any(secret.encode() in path.read_bytes() for secret in secrets), path
    assert "for each person" in fedsnn.report(folder).read_text()
    assert "for each person" in fedsnn.report(folder / "1").read_text()
