import pytest

from tests.results.sweeping import sweep


@pytest.fixture(scope="package")
def swept(tiny_data, tmp_path_factory):
    """A finished sweep with one invalid job. Tests that change it work on a copy."""
    folder = tmp_path_factory.mktemp("swept") / "sweep"
    fixed = ["data=hdf5", f"data.source={tiny_data.source}", "examples=20", "model.hidden=4", "workers=0"]
    assert sweep(folder, *fixed, "rate=null,1/4", "tau=inf,2,8", "num_ite=3", "test_interval=50") == 2
    return folder
