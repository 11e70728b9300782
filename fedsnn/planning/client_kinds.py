"""Clients of several kinds, which differ in their steps or their neurons and share one set of weights."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np

from fedsnn.data import Spikes
from fedsnn.errors import UsageError
from fedsnn.federation.selection import Selector
from fedsnn.federation.spec import ClientNetwork
from fedsnn.learning.layout import Layout
from fedsnn.learning.minibatch_rule import MinibatchRule
from fedsnn.learning.rule import Rule, Task
from fedsnn.settings import Positive, PositiveCount, Settings
from fedsnn.snn.leak import leak_decay
from fedsnn.snn.model import Model
from fedsnn.snn.neurons import Constant, LIFNeuron, Neuron, ReLUNeuron
from fedsnn.snn.stack import Layered, Stack

DECAYS = ("decay", "adaptation_decay", "synaptic_decay")  # of LIF and the neurons that derive from it


@dataclass(frozen=True, kw_only=True)
class ClientKind(Settings):
    """One entry of `client_kinds`. What it leaves open is as in the run."""

    section: ClassVar[str] = "client_kinds"

    steps: PositiveCount | None = None  # that a picture is shown for, or the first so many of a recording
    dt_ms: Positive | None = None  # a whole multiple of the data's
    neuron: Literal["relu", "lif"] | Neuron | None = None

    def network(
        self, whole: ClientNetwork, rule: Rule, model: Model, task: Task, dt_ms: float | None
    ) -> ClientNetwork:
        """The network that clients of this kind hold, given the global one and the data's step."""
        if not (isinstance(model, Layered) and isinstance(rule, MinibatchRule)):
            raise UsageError("client_kinds needs a stack of layers. Use rule=eprop, ottt or bptt on one.")
        factor, is_still = self._factor(dt_ms), task.still or task.poisson is not None
        most = -(-task.steps // factor)
        if (steps := self.steps or most) > most and not is_still:
            raise UsageError(f"client_kinds asks for {steps} steps, and a recording has {most} that long.")
        if task.per_step and (factor, steps) != (1, task.steps):
            raise UsageError(
                "This data has a target at each step, so client_kinds cannot change steps or dt_ms: the "
                "inputs would no longer line up with their targets."
            )
        rule = replace(rule, readout_lr_ratio=rule.readout_ratio(model, task))  # as on every other client
        stack = self._stack(model.stack(), factor, task.by_step)
        engine = rule.build(stack, replace(task, steps=steps, sample=None))
        entries = whole.uplink_entries
        adapt = partial(_resampled, steps=steps, factor=factor)
        return ClientNetwork(
            engine, Selector(engine.layout), entries, _positions(engine.layout, whole.engine.layout), adapt
        )

    def _factor(self, dt_ms: float | None) -> int:
        if self.dt_ms is None:
            return 1
        if (
            not dt_ms
            or (factor := round(self.dt_ms / dt_ms)) < 1
            or not np.isclose(factor * dt_ms, self.dt_ms)
        ):
            raise UsageError(
                f"client_kinds has dt_ms={self.dt_ms:g}, which must be a whole multiple of the data's step. "
                f"That is {f'{dt_ms:g} ms' if dt_ms else 'not known'}."
            )
        return factor

    def _stack(self, stack: Stack, factor: int, by_step: bool) -> Stack:
        def own(neuron: Neuron) -> Neuron:
            if isinstance(self.neuron, str):
                neuron = (ReLUNeuron if self.neuron == "relu" else LIFNeuron)(threshold=neuron.threshold)
            return _slower(self.neuron if isinstance(self.neuron, Neuron) else neuron, factor)

        layers = tuple(replace(layer, neuron=own(layer.neuron or stack.neuron)) for layer in stack.layers)
        decay = leak_decay(stack.readout_decay) if by_step else stack.readout_decay
        return replace(stack, layers=layers, readout_decay=decay**factor)


def _slower(neuron: Neuron, factor: int) -> Neuron:
    """The neuron at steps that are `factor` times as long, so that each decay λ becomes λ to that power."""
    if factor == 1 or isinstance(neuron, ReLUNeuron):
        return neuron
    if not isinstance(neuron, LIFNeuron):
        raise UsageError(
            f"client_kinds can give lif, alif, cuba and relu another dt_ms, and not {type(neuron).__name__}."
        )
    fixed = replace(
        neuron, **{name: getattr(neuron, name) ** factor for name in DECAYS if hasattr(neuron, name)}
    )
    return (
        LongSteps(threshold=neuron.threshold, short=neuron, long=fixed, factor=factor)
        if neuron.learn
        else fixed
    )


@dataclass(frozen=True, kw_only=True)
class LongSteps(Neuron):
    """A neuron at longer steps. Its learned decays stay those of the data's step, as on all other clients."""

    short: Neuron
    long: Neuron
    factor: int

    @property
    def variables(self) -> int:  # type: ignore[override]
        """The number of state variables, which is that of the wrapped neuron."""
        return self.long.variables

    @property
    def typical_decay(self) -> float:
        return self.long.typical_decay

    def step(self, state: Any, spiked: Any, current: Any, learned: Mapping[str, Any]) -> tuple[Any, Any]:
        longer = {name: own**self.factor if name in DECAYS else own for name, own in learned.items()}
        return self.long.step(state, spiked, current, longer)

    def learned(self) -> dict[str, Constant]:
        return self.short.learned()


def _positions(own: Layout, whole: Layout) -> np.ndarray | None:
    """Where a kind's entries lie in the global model, unless it has them all."""
    if own.shapes == whole.shapes:
        return None
    if strange := [name for name, shape in own.shapes.items() if whole.shapes.get(name) != shape]:
        raise UsageError(
            f"A kind in client_kinds has a tensor {strange[0]} that the model lacks in that shape."
        )
    places = whole.views(np.arange(whole.size))
    return np.concatenate([places[name].ravel() for name in own.shapes])


def _resampled(examples: Spikes, steps: int, factor: int) -> Spikes:
    """The first `steps` long steps. One has a spike if any of its short ones has, or their mean value."""
    if examples.still or (factor, steps) == (1, examples.steps):
        return replace(examples, steps=steps)
    rows = np.repeat(np.arange(len(examples.offsets) - 1), np.diff(examples.offsets))
    example, step = np.divmod(rows, examples.steps)
    kept, width = step // factor < steps, examples.inputs
    cells, merged = np.unique(
        ((example * steps + step // factor) * width + examples.active)[kept], return_inverse=True
    )
    values = None
    if examples.values is not None:
        values = (np.bincount(merged, examples.values[kept], len(cells)) / factor).astype(np.float32)
    offsets = np.searchsorted(cells, np.arange(len(examples) * steps + 1) * width)
    return replace(
        examples, offsets=offsets, active=(cells % width).astype(np.int32), steps=steps, values=values
    )
