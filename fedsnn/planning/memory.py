"""Refusing a run that cannot fit in memory, before it starts, and fitting its clients into a GPU's."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from fedsnn.errors import TooLarge
from fedsnn.federation.spec import FederationSpec
from fedsnn.federation.strategies.strategy import RobustStrategy
from fedsnn.learning.minibatch_rule import MinibatchRule
from fedsnn.monitoring.display import byte_size
from fedsnn.planning.plan import Plan
from fedsnn.planning.setup import Setup
from fedsnn.snn.glm import GLM
from fedsnn.snn.module import TorchModule

PROCESS_BYTES = 350e6  # Python with torch and numba
COPIES_PER_RANK = 8  # of the model: the layout, the global weights, sums and messages
GROUP_SHARE, RESIDENT_SHARE = 0.4, 0.3  # of a GPU's room. The rest is for staged examples, and for safety.
COPIES_IN_TRAINING = 4  # of a client's state: its own, its group's, and its gradient and temporaries
OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By the controller's name, which version 2 leaves empty: the files with a group's limit and its use, and
# how the names in `memory.stat` begin that also count the groups below it.
CGROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def available_bytes() -> float:
    """The memory that is free, within the limits of a container or a SLURM job."""
    return min([psutil.virtual_memory().available, *_room_in_cgroups()])


def _room_in_cgroups() -> Iterator[int]:
    """What is left in each control group around this process that has a limit."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller in CGROUP_FILES:
            limit, usage, prefix = CGROUP_FILES[controller]
            own = Path(path.lstrip("/"))
            for group in (CGROUP_ROOT / controller / level for level in (own, *own.parents)):
                with suppress(OSError, ValueError):  # it is hidden from us, or its limit is "max"
                    room = int((group / limit).read_text()) - int((group / usage).read_text())
                    yield max(room + _cached_bytes(group, prefix), 0)


def _cached_bytes(group: Path, prefix: str) -> int:
    """Cached files count as used, but the system gives their memory back when it is needed."""
    path = group / "memory.stat"
    figures = dict(line.split() for line in path.read_text().splitlines()) if path.exists() else {}
    return sum(int(figures.get(f"{prefix}{state}_file", 0)) for state in ("active", "inactive"))


def estimate(plan: Plan, setup: Setup | None, workers: int, share: float) -> dict[str, float]:
    """Bytes on this machine, which has so many workers and this share of the clients, by the keys to lower.

    Without a `setup` the model's own estimate stands in, since building a huge model is already too much.
    """
    config, store = plan.config, plan.store
    model = 4 * (setup.layout.size if setup else plan.model.size_estimate(store.inputs, len(store.classes)))
    client = config.rule.client_bytes(setup.engine) if setup else model
    if config.channel.may_lose or config.federation.holds_messages:
        client += 2 * model  # a reference of its own, and a message
    cohort = config.participation.cohort_size(plan.clients)
    in_memory = max(workers, 1) if config.stateless and config.device == "cpu" else share * cohort
    is_robust = any(isinstance(own, RobustStrategy) for own in (config.strategy, config.server_step))
    on_rank_0 = 3 * cohort if is_robust else 0
    if not config.federates or (setup and setup.spec.has_personal_models):
        on_rank_0 += 2 * plan.clients  # to save them all
    if config.downlink.step and not config.stateless:
        on_rank_0 += plan.clients  # the copy that each holds
    scorers = 1 + workers if config.client_losses or not config.has_global_model else 1
    return {
        "clients, model.hidden or model.bases": in_memory * client
        + model * (on_rank_0 + COPIES_PER_RANK * (workers + 1)),
        "data.classes, data.duration_ms or data.dt_ms": plan.example_bytes
        * len(plan.training)
        * in_memory
        / plan.clients,
        "test_examples": plan.example_bytes * (len(plan.scored[1]) + len(plan.validation)) * scorers,
        "rule.batch or data.dt_ms": config.rule.working_bytes(plan.model, plan.task) * max(workers, 1),
        "workers": PROCESS_BYTES * workers,
    }


def require_memory(needs: dict[str, float]) -> None:
    """Refuse a run whose `estimate` is more than is free."""
    total, available = sum(needs.values()), available_bytes()
    if total > available:
        raise TooLarge(
            f"This run needs about {byte_size(total)} of memory, and {byte_size(available)} is free. "
            f"Shrink it with {max(needs, key=needs.__getitem__)}."
        )


class Groups(NamedTuple):
    """How many clients a GPU holds for one worker."""

    size: int  # those that train at once
    residents: int  # those whose state stays on it in between


def device_room(device: str, local_ranks: int) -> float:
    """One rank's share of a GPU's free bytes."""
    if not device.startswith("cuda"):
        return available_bytes() / local_ranks
    import torch

    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0] / math.ceil(local_ranks / torch.cuda.device_count())


def groups_in(room: float, plan: Plan, spec: FederationSpec, largest_shard: int) -> Groups:
    """The groups that fit into so many bytes.

    Their size is a power of two, so that a small change in the free memory seldom changes the rounding.
    """
    rule, learners = plan.config.rule, 1 + spec.strategy.trains_second_model
    state, shard = rule.client_bytes(spec.whole.engine), plan.example_bytes * largest_shard
    working = rule.working_bytes(plan.model, plan.task)
    if isinstance(plan.model, GLM) and isinstance(rule, MinibatchRule):  # a trace for each basis and example
        working = plan.model.bases * working + rule.batch * state
    training = learners * (COPIES_IN_TRAINING * state + 2 * shard + working)
    size = 2 ** int(math.log2(max(GROUP_SHARE * room / training, 1)))
    if isinstance(plan.model, TorchModule):  # it runs for one client at a time, in memory that is not known
        size = 1
    if plan.guarantee:  # in a group, a client's rounding depends on the others, which ε does not cover
        size = 1
    return Groups(plan.config.group or size, int(RESIDENT_SHARE * room / (learners * (state + shard))))
