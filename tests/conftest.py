import gc
import logging
import os
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import pytest

from fedsnn.names import allowing

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side, and idle threads spin
os.environ.setdefault("LOKY_MAX_CPU_COUNT", "1")  # sweeps stay in the test's process
SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def pytest_collection_modifyitems(items):
    """Files with slow tests go first, so that no core is left alone with one at the end."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow)
    # Otherwise the collector would walk through all of torch, numba and pandas again and again.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def recordings():
    """The folder of real recordings beside the repository, which is not ours to distribute."""
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the real recordings in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory):
    from tests.support import tiny_source

    return tiny_source(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def tiny(tiny_data):
    """Overrides for a run of a fraction of a second, in one process."""
    return ["data=hdf5", f"data.source={tiny_data.source}", "examples=40", "model.hidden=4", "workers=0"]


@pytest.fixture
def run(tiny, tmp_path_factory, pools):
    """Train on the tiny data with these further overrides."""
    import fedsnn

    def train(*overrides, folder=None):
        config = fedsnn.compose(*tiny, *overrides)
        return fedsnn.train(config, folder or tmp_path_factory.mktemp("run"), workers=pools[config.workers])

    return train


@pytest.fixture(scope="session")
def importable(tmp_path_factory):
    """A folder on the import path, which the shared workers start with too."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder := tmp_path_factory.mktemp("modules"))
        yield folder


@pytest.fixture(scope="session")
def pools(importable):
    """Workers for each count of them. They take seconds to start, so all tests share them."""
    import fedsnn

    with ExitStack() as stack:
        yield defaultdict(lambda: stack.enter_context(fedsnn.Workers()))


@pytest.fixture(scope="session")
def pool(pools):
    """Two workers."""
    return pools[2]


@pytest.fixture
def rough_reports(monkeypatch):
    """Reports draw all their figures, but only as small PNGs. `results/test_report.py` has them in full."""
    monkeypatch.setattr("fedsnn.reporting.page.FORMATS", {"png": "Software"})
    monkeypatch.setattr("fedsnn.reporting.page.DPI", 30)


@pytest.fixture(autouse=True)
def own_components():
    """Runs that the tests have stored may name the tests' own classes. A subprocess needs `--allow tests`."""
    with allowing(["tests"]):
        yield


@pytest.fixture(autouse=True)
def own_logging():
    """The command line and Hydra set logging up for the process, which would reach into later tests."""
    loggers = [logging.getLogger(), logging.getLogger("fedsnn")]
    before = [(logger.handlers[:], logger.level, logger.propagate) for logger in loggers]
    yield
    for logger, (handlers, level, propagate) in zip(loggers, before, strict=True):
        logger.handlers, logger.propagate = handlers, propagate
        logger.setLevel(level)
