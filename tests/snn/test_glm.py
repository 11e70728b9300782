import numpy as np
import pytest

from fedsnn import GLM, UsageError
from fedsnn.snn.bases import make_bases
from tests.support import REFERENCE


@pytest.mark.parametrize("key", [key for key in REFERENCE if key.startswith("basis/")])
def test_bases_match_the_authors(key):
    _, name, setting = key.split("/")
    length, count, mu = (float(part.split("=")[1]) for part in setting.split(","))
    np.testing.assert_allclose(make_bases(name, int(count), int(length), mu), REFERENCE[key], atol=1e-5)


def sources(**settings):
    """For 2 inputs (0, 1), 2 hidden neurons (2, 3) and an output (4): what feeds each learner."""
    mask = GLM(**{"hidden": 2} | settings).network(2, 1, np.random.default_rng(0)).mask
    return [np.flatnonzero(column).tolist() for column in mask.T]


def test_topologies():
    assert sources(from_outputs=True) == [[0, 1, 3, 4], [0, 1, 2, 4], [0, 1, 2, 3]]
    assert sources() == [[0, 1, 3], [0, 1, 2], [0, 1, 2, 3]]
    assert sources(topology="feedforward") == [[0, 1], [0, 1], [0, 1, 2, 3]]
    assert sources(topology="layered") == [[0, 1], [0, 1], [2, 3]]
    assert sources(topology="layered", layers=2) == [[0, 1], [2], [3]]
    assert sources(topology="layered", hidden=0) == sources(topology="feedforward", hidden=0) == [[0, 1]]


def test_sparse_topology_has_its_share_and_no_self_synapse():
    model = GLM(hidden=50, topology="sparse", connectivity=0.3, from_outputs=True)
    mask = model.network(200, 10, np.random.default_rng(0)).mask
    assert mask.mean() == pytest.approx(0.3, abs=0.015)
    assert not mask[200:].diagonal().any()


def test_the_users_matrix_as_a_list_or_a_file(tmp_path):
    matrix = [[1, 0, 0, 0, 0], [0, 1, 1, 0, 0], [0, 0, 0, 1, 0]]
    np.save(tmp_path / "m.npy", matrix)
    for given in (matrix, tmp_path / "m.npy"):
        assert sources(topology="matrix", matrix=given) == [[0], [1, 2], [3]]


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        ([[1, 0]], "shaped"),
        ([[2] * 5] * 3, "zeros and ones"),
        ([[1] * 5] * 3, "onto itself"),
        ([[0, 0, 0, 0, 1], [0] * 5, [1, 0, 0, 0, 0]], "from_outputs"),
        ([[0] * 5] * 3, "no synapse"),
        ("missing.npy", "cannot be read"),
    ],
)
def test_bad_matrices_are_refused(matrix, cause):
    with pytest.raises(UsageError, match=cause):
        sources(topology="matrix", matrix=matrix)
