"""This process's libraries, threads and devices."""

import os
import platform
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, lru_cache
from importlib import metadata

from threadpoolctl import ThreadpoolController

import fedsnn
from fedsnn.errors import UsageError
from fedsnn.planning.config import Config

LIBRARIES = ("torch", "numpy", "numba", "tables", "hydra-core")


@cache
def versions() -> dict[str, str]:
    """The versions of fedsnn, Python and the main libraries."""
    libraries = {name: metadata.version(name) for name in LIBRARIES}
    return {"fedsnn": fedsnn.__version__, "python": platform.python_version(), **libraries}


@contextmanager
def one_thread() -> Iterator[None]:
    """Compute on one thread within the block, since sums that are split over threads round differently."""
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        stack.enter_context(_thread_pools(len(sys.modules)).limit(limits=1))
        yield


@lru_cache(maxsize=1)
def _thread_pools(_modules: int) -> ThreadpoolController:
    """The pools of the native libraries. Finding them is slow, and a new one comes only with a new module."""
    return ThreadpoolController()


@contextmanager
def computing_on(device: str, exact: bool = True) -> Iterator[None]:
    """Make a GPU the current one within the block. If `exact`, it uses no TF32 and repeats its results."""
    if device == "cpu":
        yield
        return
    import torch

    with ExitStack() as undo:
        if device.startswith("cuda:"):  # or pinning memory would make a context on the first GPU
            undo.enter_context(torch.cuda.device(device))
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # which a repeatable cuBLAS needs
        undo.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
        # Only a warning, since some layers that a user's module may have lack a repeatable algorithm.
        torch.set_deterministic_debug_mode("warn" if exact else "default")
        switches = _switches(exact)
        for owner, name, _ in reversed(switches):
            with suppress(RuntimeError):  # torch hides an old switch once the user has set its new form
                undo.callback(setattr, owner, name, getattr(owner, name))
        for switch in switches:
            setattr(*switch)
        yield


def _switches(exact: bool) -> list[tuple[object, str, object]]:
    """Torch's settings for a GPU's arithmetic, in the order in which they must be set."""
    import torch.utils.deterministic

    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    newer = [matmul, cudnn.conv, cudnn.rnn] if hasattr(cudnn, "conv") else []
    return [
        (torch.utils.deterministic, "fill_uninitialized_memory", False),
        (cudnn, "benchmark", False),
        (cudnn, "deterministic", exact),
        *((owner, "allow_tf32", not exact) for owner in (cudnn, matmul)),
        *((owner, "fp32_precision", "ieee" if exact else "tf32") for owner in newer),
    ]


def rank_device(config: Config, local_rank: int, local_ranks: int) -> str:
    """The torch device of one of this machine's ranks."""
    if config.device == "cpu":
        return "cpu"
    import torch

    gpus = torch.cuda.device_count()
    if not gpus:
        raise UsageError(
            "device=cuda needs a GPU and a CUDA build of torch, and there is none. Use device=cpu."
        )
    if config.backend == "nccl" and local_ranks > gpus:
        raise UsageError(
            f"backend=nccl needs a GPU for each of this machine's {local_ranks} ranks, rank 0 included, "
            f"and it has {gpus}. Lower workers, or use backend=gloo, where ranks share GPUs."
        )
    return f"cuda:{local_rank % gpus}"


def torchrun_device(config: Config) -> str:
    """The torch device of this rank under `torchrun`."""
    return rank_device(
        config, int(os.environ.get("LOCAL_RANK", 0)), int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    )
