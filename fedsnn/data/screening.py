"""A trial read of an HDF5 file in another process. Damage can crash or hang the HDF5 library itself."""

from pathlib import Path

from fedsnn.hdf5 import read_hdf5


def is_store(path: Path) -> bool:
    with read_hdf5(path) as file:
        return "/header" in file


def screen(path: Path, name: str | None = None) -> None:
    pass
