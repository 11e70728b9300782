import pytest

from tests.data.writers import nmnist_files, write_files


@pytest.fixture
def root(tmp_path):
    return tmp_path / "prepared"


@pytest.fixture
def nmnist(tmp_path):
    return write_files(tmp_path / "nmnist", nmnist_files())
