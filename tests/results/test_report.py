import base64
import os
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest

import fedsnn
from tests.results.sweeping import call
from tests.support import tiny_arrays

pytestmark = pytest.mark.slow

NAME = "<b>x</b>"
OF_A_TRIAL = {"confusion_matrix", "spike_rasters", "learned_filters", "class_holdings", "layer_activity"}
BY_COST = {"learning_curves_by_round", "learning_curves_by_bytes"}
CURVES = {"learning_curves", "loss_curves", "client_losses", "client_accuracies", *BY_COST}


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def figures(folder, kind="png"):
    return {path.stem for path in (folder / "figures").glob(f"*.{kind}")}


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """A reported run whose name and classes look like HTML and formulas."""
    folder, (spikes, labels) = tmp_path_factory.mktemp("hostile"), tiny_arrays(40)
    data = fedsnn.from_arrays(spikes, np.array(["<script>", r"$\oops$"])[labels % 2], root=folder)
    fedsnn.train(fedsnn.Config(data=data, name=NAME, examples=10, workers=0), folder / "run")
    assert call("report", folder / "run") == 0
    return folder / "run"


def test_a_runs_report_is_self_contained_and_keeps_text_as_text(hostile):
    page = Page((hostile / "report.html").read_text())
    assert figures(hostile) == figures(hostile, "pdf") == OF_A_TRIAL | CURVES
    assert page.texts.count(NAME) >= 2
    assert "rule.kappa" in page.texts
    assert not {tag for tag, _ in page.tags} & {"b", "script", "link", "a", "iframe"}
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    embedded = {base64.b64decode(source.removeprefix("data:image/png;base64,")) for source in sources}
    assert embedded == {path.read_bytes() for path in (hostile / "figures").glob("*.png")}


def test_a_browser_shows_the_name_as_text(hostile, tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("needs chromium")
    quiet = ["background-networking", "component-update", "sync", "gpu", "quic"]
    flags = ["--headless", "--no-first-run", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += [f"--disable-{name}" for name in quiet] + ["--no-sandbox"] * (os.geteuid() == 0)
    command = [
        browser,
        *flags,
        f"--user-data-dir={tmp_path}",
        "--dump-dom",
        (hostile / "report.html").as_uri(),
    ]
    document = subprocess.run(command, capture_output=True, text=True, timeout=240).stdout
    assert "<h1>&lt;b&gt;x&lt;/b&gt;</h1>" in document


def test_a_sweeps_report_gives_its_means_and_failures(swept, tmp_path, rough_reports):
    copy = shutil.copytree(swept, tmp_path / "copy")
    shutil.rmtree(copy / "0/trial_0")  # so that only the sweep's own figures are drawn
    page = fedsnn.report(copy).read_text()
    texts, opening = Page(page).texts, Page(page.partition("<details>")[0]).tags
    assert [tag for tag, _ in opening if tag in ("table", "img")] == ["table"] * 2 + ["img"] * 3
    assert [attributes["alt"] for tag, attributes in opening if tag == "img"] == [
        "Accuracy over time",
        "Accuracy against the bytes sent so far",
        "Final accuracy against tau",
    ]
    accuracies = 100 * np.load(swept / "5/test_accuracies.npy")
    assert f"{accuracies.mean():.2f} ± {accuracies.std(ddof=1):.2f}" in texts
    assert any("less than one basis" in text for text in texts)
    assert figures(copy) == CURVES | {f"accuracy_against_{key}" for key in ("rate", "tau", "bytes")}


def test_a_failed_run_is_reported_without_an_accuracy(run, tmp_path, rough_reports):
    with pytest.raises(fedsnn.RunError):
        run("rule.lr=1e38", folder=tmp_path)
    texts = Page(fedsnn.report(tmp_path).read_text()).texts
    assert {"Failures", "0 of 1"} <= set(texts)
    assert not figures(tmp_path) & OF_A_TRIAL


def test_outputs_that_do_not_spike_have_no_raster(run, rough_reports):
    folder = run("rule=eprop", "strategy=none", "split=validation", "test_interval=0").folder
    text = fedsnn.report(folder).read_text()
    assert figures(folder) == (OF_A_TRIAL | CURVES) - {"spike_rasters", *BY_COST}
    assert "Validation accuracy (%)" in text
    assert "Test accuracy" not in text
