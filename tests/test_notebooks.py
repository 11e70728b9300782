"""The notebooks run, and so do the studies whose tables they show."""

import json
import subprocess
import sys

import pytest

import fedsnn
from experiments.studies import designs
from experiments.studies.bench import Bench
from tests.results.sweeping import sweep
from tests.support import ENVIRONMENT, ROOT, sha

pytestmark = pytest.mark.slow

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def outputs(notebook):
    return [output for cell in notebook["cells"] for output in cell.get("outputs", [])]


def pictures(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


@pytest.fixture(scope="module")
def execute():
    """Run a notebook with these environment variables, in a shared kernel that is first reset."""
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    kernel = pytest.importorskip("jupyter_client").KernelManager()
    kernel.start_kernel(cwd=str(ROOT / "notebooks"), env=ENVIRONMENT)

    def run(path, **variables):
        notebook = nbformat.read(path, as_version=4)
        opening = [f"%env {name}={value}" for name, value in variables.items()]
        closing = [f"__import__('os').environ.pop({name!r})" for name in variables]
        first, last = (
            nbformat.v4.new_code_cell("\n".join(lines)) for lines in (["%reset -f", *opening], closing)
        )
        notebook.cells = [first, *notebook.cells, last]
        client = nbclient.NotebookClient(notebook, kernel, timeout=400)
        try:
            client.execute()
        finally:
            client.kc.stop_channels()
        return {"cells": notebook.cells[1:-1]}

    yield run
    kernel.shutdown_kernel(now=True)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_shows_its_figures_and_draws_them_again(execute, path, request):
    committed, variables = json.loads(path.read_text(encoding="utf-8")), {}
    if path.stem == "air_forecast":
        variables["FEDSNN_AIR"] = str(request.getfixturevalue("recordings") / "beijing_air.zip")
    assert pictures(execute(path, **variables)) == pictures(committed) > 0


def test_the_arrays_notebook_reads_the_users_own_sweep(execute, tiny, tmp_path):
    assert sweep(tmp_path, *tiny, "rate=null,1/4", "tau=2,inf", "seed=3,4", "split=validation") == 2
    text = json.dumps(outputs(execute(ROOT / "notebooks/accuracy_arrays.ipynb", FEDSNN_SWEEP=str(tmp_path))))
    assert all(part in text for part in ("seed=4", "validation", "0.25"))


def test_a_study_keeps_what_lone_runs_give_and_repeats_no_work(tiny, run, tmp_path):
    overrides = [*tiny, "num_ite=2"]
    command = [sys.executable, "-m", "experiments.studies", "compression", *overrides]
    command += [f"--work={tmp_path / 'work'}", f"--results={tmp_path}"]
    subprocess.run(command, cwd=tmp_path, env=ENVIRONMENT, check=True)
    sparse = run("num_ite=2", "uplink=topk", "uplink.bits=8", "rate=0.02")
    assert list(fedsnn.load(tmp_path / "compression_hdf5")["weights_sha256"]) == sha(run("num_ite=2")) + sha(
        sparse
    )
    assert "data.source=PATH" in (tmp_path / "compression_hdf5/commands.txt").read_text()

    written = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("summary.json")}
    designs.compression(Bench(tmp_path / "work", tmp_path / "again", overrides))
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("summary.json")} == written


def test_tuning_chooses_by_validation_whatever_the_command_line_says(tiny, tmp_path):
    bench = Bench(tmp_path, tmp_path, [*tiny, "split=test"])
    assert bench.tuned("method", "", "rule.lr=1e38,1e-9,0.02") == "rule.lr=0.02"
    assert set(bench.tuning["method"]["split"]) == {"validation"}
