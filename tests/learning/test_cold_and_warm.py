import json
import os
import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.slow


def test_every_kernel_gives_the_same_freshly_compiled_as_from_the_cache(tmp_path):
    command, environment = (
        [sys.executable, "-m", "tests.learning.every_kernel"],
        {"NUMBA_CACHE_DIR": str(tmp_path)},
    )
    cold, warm = (
        json.loads(subprocess.check_output(command, cwd=ROOT, env=os.environ | environment)) for _ in "ab"
    )
    assert cold["results"] == warm["results"]
    assert not [name for name, kernel in cold["kernels"].items() if kernel["fastmath"]]
    cached = [name for name, kernel in cold["kernels"].items() if kernel["cached"]]
    assert len(cached) > 30
    assert not [name for name in cached if not cold["kernels"][name]["compiled"]], (
        "every_kernel.py must run these"
    )
    assert not [name for name in cached if warm["kernels"][name]["compiled"]], "these miss the cache"
    assert [run["loaded the compiler"] for run in (cold, warm)] == [True, False]
