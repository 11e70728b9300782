from .convert.loose import encode
from .convert.source import DataSource
from .digests import spike_digests
from .encoders.encoding import encoding_differences
from .partitions import (
    DirichletPartition,
    IIDPartition,
    LabelPartition,
    NaturalPartition,
    Partition,
    ShardPartition,
    UnequalPartition,
)
from .sets.arabic_commands import ArabicCommands
from .sets.beijing_air import BeijingAir
from .sets.cifar import CIFAR10, CIFAR100
from .sets.cifar10_dvs import CIFAR10DVS
from .sets.digits import Digits
from .sets.dvs_gesture import DVSGesture
from .sets.fashion_mnist import FashionMNIST
from .sets.folder import Folder
from .sets.fsdd import FSDD
from .sets.hdf5 import HDF5
from .sets.memory import from_arrays, from_events, from_signals, from_tonic
from .sets.mitbih import MITBIH
from .sets.mnist import MNIST
from .sets.mnist_dvs import MNISTDVS
from .sets.nmnist import NMNIST
from .sets.qtdb import QTDB
from .sets.shd import SHD
from .spikes import Spikes
from .store import Store

__all__ = [
    "CIFAR10",
    "CIFAR10DVS",
    "CIFAR100",
    "FSDD",
    "HDF5",
    "MITBIH",
    "MNIST",
    "MNISTDVS",
    "NMNIST",
    "QTDB",
    "SHD",
    "ArabicCommands",
    "BeijingAir",
    "DVSGesture",
    "DataSource",
    "Digits",
    "DirichletPartition",
    "FashionMNIST",
    "Folder",
    "IIDPartition",
    "LabelPartition",
    "NaturalPartition",
    "Partition",
    "ShardPartition",
    "Spikes",
    "Store",
    "UnequalPartition",
    "encode",
    "encoding_differences",
    "from_arrays",
    "from_events",
    "from_signals",
    "from_tonic",
    "spike_digests",
]
