"""The manual's commands and examples run, at small size, and its links, lists and figures are true."""

import re
import shlex
import sys
from pathlib import Path

import pytest
import yaml

import fedsnn
from experiments import measured
from fedsnn.cli import COMMANDS, main
from tests.support import ROOT, interrupting, outcome, sha

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("[de]*/README.md")), *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"(?:as\s`([\w/]+\.\w+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)
LINK = re.compile(r"(?<!\w)\[[^\]]*\]\((?!http)([^)#\s]*)#?([^)\s]*)\)")
SMALL = ["test_examples=10", "test_interval=640", "workers=0"]
RUNNABLE = [
    *("tutorial/first-run", "explanation/rounds", "explanation/methods"),
    *("how-to/long-runs", "how-to/use-a-model", "how-to/train-further", "how-to/torch-module"),
    *("how-to/new-loss", "how-to/new-participation", "how-to/new-strategy", "how-to/new-uplink"),
    *(
        "reference/metrics",
        "how-to/new-stage",
        "how-to/new-neuron",
        "how-to/smaller-seams",
        "how-to/own-loop",
        "how-to/streams",
    ),
]
OWN_METHODS = {
    "balanced.py": "objective._target_=balanced.Balanced",
    "neediest.py": "participation._target_=neediest.Neediest participation.count=2",
    "moon.py": "strategy._target_=moon.Moon",
    "steered.py": "strategy._target_=steered.Steered",
}


@pytest.mark.slow
@pytest.mark.parametrize("page", RUNNABLE)
def test_a_page_runs_from_top_to_bottom(page, tmp_path, tmp_path_factory, monkeypatch, rough_reports):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    shared_data, variables, commands = f"data.root={tmp_path_factory.getbasetemp() / 'digits'}", {}, 0
    for name, language, code in BLOCK.findall((ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")):
        if name:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(code, encoding="utf-8")
        elif language == "python":
            exec(code, variables)
            commands += 1
        else:
            for line in code.splitlines():
                if line.startswith("#"):
                    continue
                arguments = shlex.split(line.removeprefix("python -m fedsnn"))
                if arguments[0] == "train":
                    arguments += [*SMALL, shared_data, "rounds=2" if "rounds=" in line else "examples=16"]
                assert main(arguments) == 0, line
                commands += 1
    assert commands


@pytest.fixture(scope="module")
def own_modules(importable):
    """The folder into which the pages' methods are written."""
    pages = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    for name, _, code in BLOCK.findall(pages):
        if name in OWN_METHODS:
            (importable / name).write_text(code, encoding="utf-8")
    return importable


@pytest.mark.slow
@pytest.mark.parametrize(("file", "keys"), OWN_METHODS.items())
def test_a_method_of_ones_own_is_short_compiled_and_resumes_exactly_on_workers(
    file, keys, tiny, tmp_path, own_modules, pool
):
    assert len((own_modules / file).read_text(encoding="utf-8").splitlines()) <= 25
    common = (*tiny, "rule=eprop", "rule.batch=2", "tau=2", "clients=4")
    whole = fedsnn.train(fedsnn.compose(*common, *keys.split()), tmp_path / "whole")
    assert whole.summary["engine"] == "compiled"
    assert sha(whole) != sha(fedsnn.train(fedsnn.compose(*common, *keys.split()[1:]), tmp_path / "plain"))
    with pytest.raises(fedsnn.Interrupted):
        fedsnn.train(
            fedsnn.compose(*common, *keys.split(), interrupting(tmp_path / "flag", 130)), tmp_path / "cut"
        )
    resumed = fedsnn.resume(tmp_path / "cut", {"workers": 2}, workers=pool, allow=[Path(file).stem, "tests"])
    assert outcome(resumed) == outcome(whole)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in LINK.findall(page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or anchor in anchors(path), f"{target}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_measured_figures_are_those_of_the_result_files(page):
    text = page.read_text(encoding="utf-8")
    assert text == measured.filled(text), "python -m experiments.measured brings the page up to date"


def test_the_readme_repeats_the_measured_figures_in_plain_text():
    text = " ".join((ROOT / "README.md").read_text(encoding="utf-8").split())
    assert [figure for figure in measured.headlines().values() if figure not in text] == []
    assert "<!--" not in text


def test_a_stale_figure_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(measured, "RESULTS", tmp_path)
    (tmp_path / "studies/toy").mkdir(parents=True)
    rows = ["method,split,trial,status,accuracy", "a,test,0,finished,0.5", "a,test,1,finished,0.7"]
    (tmp_path / "studies/toy/results.csv").write_text("\n".join([*rows, "b,test,0,finished,0.1"]))
    page = """It reaches <!--= accuracy("toy", "method == 'a'") -->{}<!--/-->%."""
    assert measured.filled(page.format("99.0 ± 0.1")) == page.format("60.0 ± 14.1")
    with pytest.raises(ValueError, match="2 combinations"):
        measured.accuracy("toy")


def test_every_page_is_linked_to():
    links = [(page, LINK.findall(page.read_text(encoding="utf-8"))) for page in PAGES]
    linked = {(page.parent / target).resolve() for page, found in links for target, _ in found}
    assert [page for page in PAGES[1:] if page.resolve() not in linked] == []


def test_the_code_names_only_pages_that_exist():
    files = [*ROOT.glob("conf/**/*.yaml"), *ROOT.glob("fedsnn/**/*.py"), *ROOT.glob("notebooks/*.ipynb")]
    text = "".join(file.read_text(encoding="utf-8") for file in files)
    assert [name for name in re.findall(r"docs/[\w/-]+\.md", text) if not (ROOT / name).exists()] == []


def missing_from(page, names):
    text = (ROOT / "docs" / "reference" / page).read_text(encoding="utf-8")
    return set(names) - set(re.findall(r"`(\w+)", text))


def test_the_reference_lists_every_command_key_and_choice():
    assert not missing_from("commands.md", COMMANDS)
    keys = yaml.safe_load((ROOT / "conf/config.yaml").read_text(encoding="utf-8")).keys() - {"defaults"}
    choices = [file for file in ROOT.glob("conf/*/*.yaml") if file.parent.name != "tuned"]
    assert not missing_from(
        "keys.md", [*keys, *(name for file in choices for name in (file.parent.name, file.stem))]
    )


def test_the_reference_lists_every_result(run):
    result = run(
        "privacy=central",
        "privacy.noise=1",
        "privacy.adaptive=true",
        "privacy.accountant=rdp",
        "secure_sum=true",
    )
    (trial,) = result.trials
    columns = (result.folder / "metrics.csv").read_text(encoding="utf-8").splitlines()[0].split(",")
    assert not missing_from("results.md", [*result.summary, *trial, *trial["clients"][0], *columns])
