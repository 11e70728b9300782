"""From recordings to shards: readers, encoders, the HDF5 store and partitions."""

from fedsnn.data.partitions import (
    DirichletPartition,
    IIDPartition,
    LabelPartition,
    NaturalPartition,
    Partition,
)
from fedsnn.data.sets.digits import Digits
from fedsnn.data.sets.fashion_mnist import FashionMNIST
from fedsnn.data.sets.fsdd import FSDD
from fedsnn.data.sets.nmnist import NMNIST
from fedsnn.data.source import DataSource
from fedsnn.data.spikes import Spikes
from fedsnn.data.store import Store

__all__ = [
    "FSDD",
    "NMNIST",
    "DataSource",
    "Digits",
    "DirichletPartition",
    "FashionMNIST",
    "IIDPartition",
    "LabelPartition",
    "NaturalPartition",
    "Partition",
    "Spikes",
    "Store",
]
