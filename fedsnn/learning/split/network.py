"""A compiled network in which all that crosses the cut is encoded, counted and decoded."""

from functools import cache

import numpy as np

from fedsnn.learning.split.counts import Counts, CutCounts
from fedsnn.learning.split.layer import CutLayer, Owners
from fedsnn.snn.compiled.eprop import CompiledEProp
from fedsnn.snn.compiled.events import NOTHING, Events, count_reached
from fedsnn.snn.compiled.layers import CompiledLayer
from fedsnn.snn.compiled.network import CompiledNetwork, events_in
from fedsnn.snn.compiled.placement import PaddedMap
from fedsnn.snn.network import PlacedLayer, PlacedStack
from fedsnn.snn.trainable import Floats, GradientOptions, Inputs


class CutNetwork(CompiledNetwork):
    """The base of a cut network under any rule. The counts of its runs end in the `CutCounts`.

    `owners` says which client holds each unit: first for the inputs, then for each layer up to the cut.
    """

    def __init__(
        self, stack: PlacedStack, options: GradientOptions, chunk: int, owners: list[Owners]
    ) -> None:
        self._owners, self._clients = owners, int(owners[0].max()) + 1
        super().__init__(stack, options, chunk)
        self._lower = self.layers[: len(owners) - 1]
        padded = [layer.map.spread(own) for layer, own in zip(self._lower, owners[1:], strict=True)]
        # For the inputs and each layer, whether each client holds each unit.
        self._holds = [
            (own == np.arange(self._clients)[:, None]).astype(np.int32) for own in (owners[0], *padded)
        ]

    def new_layer(self, placed: PlacedLayer, source: PaddedMap, skipped: PaddedMap | None) -> CompiledLayer:
        if placed is not self.stack.layers[len(self._owners) - 2]:
            return super().new_layer(placed, source, skipped)
        from_rates = isinstance(self, CompiledEProp)
        self._cut = CutLayer(self._owners[-1], from_rates, placed, source, self.chunk, self.options, skipped)
        return self._cut

    def _run_window(self, inputs: Inputs, window: range, counts: Counts) -> Floats:
        self._cut.cut_counts = cut_counts = CutCounts.within(counts, self._clients, len(self._lower))
        step_weights = super()._run_window(inputs, window, counts)
        if inputs.training and self._clients > 1:
            self._count_each_client(inputs, window, cut_counts)
        elif inputs.training and window.start == 0:
            cut_counts.uplink_bytes[0] += self._answer_bytes(inputs)
        return step_weights

    def _answer_bytes(self, inputs: Inputs) -> int:
        """The bytes of a batch's labels or targets, which a split client must send to the server."""
        if (targets := inputs.shard.targets) is not None:
            return targets.array[inputs.examples].nbytes
        return len(inputs.examples) * np.min_scalar_type(self.stack.classes - 1).itemsize

    def _count_each_client(self, inputs: Inputs, window: range, cut_counts: CutCounts) -> None:
        def held(events: Events, place: int) -> list[int]:
            marks = events._replace(values=NOTHING)
            return [
                count_reached(marks, len(inputs.examples), len(window), own) for own in self._holds[place]
            ]

        if not (inputs.shard.still and window.start):
            cut_counts.inputs[:] += held(events_in(inputs, window), 0)
        for number, layer in enumerate(self._lower):
            cut_counts.spikes[:, number] += held(layer.spikes, 1 + number)
            if layer is not self._cut:
                cut_counts.passed_on[:, number] += held(layer.output, 1 + number)


@cache
def with_cut(kind: type[CompiledNetwork]) -> type[CutNetwork]:
    """The kind of network that finds its gradient as this one does, and is cut."""
    return type(f"Cut{kind.__name__}", (CutNetwork, kind), {})
