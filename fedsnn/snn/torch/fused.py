"""The loop over time, compiled by `torch.compile` for a few steps at a time."""

import logging
import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from fedsnn.snn.surrogates import shape_named
from fedsnn.snn.torch.steps import Dynamics, State, run_steps

log = logging.getLogger("fedsnn")
BLOCK_STEPS = 16  # at most; more would take longer to compile, and gain little
Block = Callable[[Tensor, State, Mapping[str, Tensor], Tensor | None], tuple[Tensor, State]]

unfusable: list[Dynamics] = []  # those on which the compiler has failed


def run_fused(
    dynamics: Dynamics,
    currents: Tensor,
    state: State,
    learned: Mapping[str, Tensor],
    recurrent: Tensor | None,
) -> tuple[list[Tensor], State]:
    """Run as many equal blocks of steps as there are in the currents, whose first axis is the step.

    It gives their spikes, and the state after them. For a neuron that cannot be compiled, it runs none.
    """
    if dynamics in unfusable:
        return [], state
    steps = len(currents) // math.ceil(len(currents) / BLOCK_STEPS)  # of a block, so that few are left over
    form = FixedForm(state[0], recurrent is not None)
    blocks = form.packed(currents, len(currents)).split(steps)[: len(currents) // steps]
    carried = tuple(form.packed(part) for part in state)
    constants = {name: form.as_argument(form.packed(values)) for name, values in learned.items()}
    weights, trains = None if recurrent is None else form.weights(recurrent), []
    try:
        block = _block(dynamics, steps, None if recurrent is None else recurrent.shape[-1])
        # e-prop goes back through one graph several times, which donated buffers would forbid.
        with torch._functorch.config.patch(donated_buffer=False):
            for some in map(form.as_argument, blocks):
                spikes, carried = block(some, tuple(map(form.as_argument, carried)), constants, weights)
                trains.append(form.unpacked(spikes, steps))
    except Exception as error:  # a fault of the neuron itself will show again in the plain loop
        if isinstance(error, torch.OutOfMemoryError):
            raise
        unfusable.append(dynamics)
        reason = str(error).strip().partition("\n")[0]
        log.warning(f"{type(dynamics.neuron).__name__} runs unfused, since torch.compile failed: {reason}")
        return [], state
    return trains, tuple(map(form.unpacked, carried))


class FixedForm:
    """The one form in which the compiler meets a layer's tensors, so that it never compiles twice.

    Without recurrence, all the neurons of all clients and examples lie along one axis. With it, they are
    clients × examples × units. An axis whose size may change is never 1 long, which torch would single out.
    """

    def __init__(self, like: Tensor, is_recurrent: bool) -> None:
        self.shape = like.shape
        self.sizes = tuple(like.shape) if is_recurrent else (like.numel(),)
        self.changing = [-1] if not is_recurrent else [-2] if len(like) == 1 and like.is_cpu else [-3, -2]

    def packed(self, tensor: Tensor, *steps: int) -> Tensor:
        """A tensor in this form, after any axis of steps."""
        tensor = tensor.expand(*steps, *self.shape).reshape(*steps, *self.sizes)
        for axis in self.changing:
            tensor = torch.cat([tensor, tensor], axis) if self.sizes[axis] == 1 else tensor
        return tensor

    def unpacked(self, tensor: Tensor, *steps: int) -> Tensor:
        """The inverse of `packed`."""
        for axis in self.changing:
            tensor = tensor.narrow(axis, 0, 1) if self.sizes[axis] == 1 else tensor
        return tensor.reshape(*steps, *self.shape)

    def as_argument(self, tensor: Tensor) -> Tensor:
        """A packed tensor as an argument. A state at rest needs no gradient, but would be a second form."""
        tensor = _fresh(tensor).requires_grad_()
        for axis in self.changing:
            torch._dynamo.maybe_mark_dynamic(tensor, tensor.ndim + axis)
        return tensor

    def weights(self, recurrent: Tensor) -> Tensor:
        """The recurrent weights as an argument."""
        if -3 not in self.changing:
            return _fresh(recurrent)
        weights = _fresh(recurrent.expand(max(len(recurrent), 2), -1, -1))
        torch._dynamo.maybe_mark_dynamic(weights, 0)
        return weights


def _fresh(tensor: Tensor) -> Tensor:
    """A copy, since torch compiles anew for a view that lies elsewhere in its memory."""
    return tensor.clone(memory_format=torch.contiguous_format)


@lru_cache(maxsize=64)
def _block(dynamics: Dynamics, steps: int, recurrent_units: int | None) -> Block:
    shape: Any = shape_named(dynamics.surrogate.shape)  # the compiler cannot follow an import
    resolved = dynamics._replace(surrogate=dynamics.surrogate._replace(shape=shape))

    def block(
        currents: Tensor, state: State, learned: Mapping[str, Tensor], recurrent: Tensor | None
    ) -> tuple[Tensor, State]:
        states = run_steps(resolved, currents.unbind(), state, learned, recurrent)
        return torch.stack([each[0] for each in states]), states[-1]

    # Torch keeps only a few compiled forms of one piece of code, so each block gets a copy of its own.
    own = FunctionType(block.__code__.replace(), globals(), closure=block.__closure__)
    return torch.compile(own, fullgraph=True, dynamic=False)
