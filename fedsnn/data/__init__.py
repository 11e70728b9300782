"""From recordings to shards: readers, encoders, the HDF5 store and partitions."""

from fedsnn.data.memory import from_arrays, from_events, from_tonic
from fedsnn.data.partitions import (
    DirichletPartition,
    IIDPartition,
    LabelPartition,
    NaturalPartition,
    Partition,
)
from fedsnn.data.sets.digits import Digits
from fedsnn.data.sets.fashion_mnist import FashionMNIST
from fedsnn.data.sets.folder import Folder
from fedsnn.data.sets.fsdd import FSDD
from fedsnn.data.sets.hdf5 import HDF5
from fedsnn.data.sets.mnist_dvs import MNISTDVS
from fedsnn.data.sets.nmnist import NMNIST
from fedsnn.data.sets.shd import SHD
from fedsnn.data.source import DataSource
from fedsnn.data.spikes import Spikes
from fedsnn.data.store import Store

__all__ = [
    "FSDD",
    "HDF5",
    "MNISTDVS",
    "NMNIST",
    "SHD",
    "DataSource",
    "Digits",
    "DirichletPartition",
    "FashionMNIST",
    "Folder",
    "IIDPartition",
    "LabelPartition",
    "NaturalPartition",
    "Partition",
    "Spikes",
    "Store",
    "from_arrays",
    "from_events",
    "from_tonic",
]
