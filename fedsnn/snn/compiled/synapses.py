"""One path's weights in the kernels' order, and the way between that and the model's tensors."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from fedsnn.kernels.memory import PACK, Floats, aligned_zeros
from fedsnn.snn.compiled import packing
from fedsnn.snn.compiled.events import NOTHING, Events, count_events
from fedsnn.snn.compiled.patches import Patches
from fedsnn.snn.compiled.placement import (
    PaddedMap,
    buckets_for,
    convolution_placement,
    dense_placement,
    patches_for,
)
from fedsnn.snn.compiled.scatter import (
    Connectivity,
    add_bucketed_gradient,
    add_gradient,
)
from fedsnn.snn.compiled.wide import TiledProducts, is_wide
from fedsnn.snn.compiled.winograd import WinogradProducts
from fedsnn.snn.network import Synapses

Tensors = Mapping[str, Floats]
CACHED_GRADIENT = 32_768  # entries of the gradient by the currents that a convolution's buckets may span


class CompiledSynapses:
    """One path's weights and their gradient, in the kernels' order.

    `load` before a pass, and `unload` after it. Where they can, kernels use the model's tensors themselves.
    """

    def __init__(self, synapses: Synapses, source: PaddedMap, tiled: bool = False) -> None:
        self.synapses, self.source = synapses, source
        kernel, pool = synapses.kernel, synapses.pool
        placement = dense_placement(synapses) if kernel is None else convolution_placement(synapses, kernel)
        self.target = placement.target
        self.fan_out = placement.taps**2 * self.target.width

        y, x, channel = np.indices(synapses.source).reshape(3, -1)
        self.reach = source.spread(synapses.reach[y, x].astype(np.int32))
        heard = (y // pool < synapses.pooled.rows) & (x // pool < synapses.pooled.columns)
        place = np.where(heard, y // pool, 0), np.where(heard, x // pool, 0)
        # The sources that pooling leaves out get a last block of zeros.
        blocks = np.where(heard, placement.blocks[place] + channel, placement.block_count)
        self.connectivity = Connectivity(
            blocks=source.spread((blocks * self.fan_out).astype(np.int64)),
            places=source.spread(placement.places[place].astype(np.uint32)),
            runs=placement.taps,
            run=placement.taps * self.target.width,
            pitch=self.target.pitch,
            dense=kernel is None,
        )
        self.buckets = buckets_for(self.connectivity.places, source, 1) if kernel else None
        self.is_tiled = tiled or is_wide(synapses)
        self._bucketed_steps, self._is_transposed = 0, False
        averaged = pool**2 if synapses.pooling == "mean" else 1
        boost = (1 if synapses.gain else synapses.boost) / averaged
        self._packing = packing.new_packing(placement.rows * self.target.width, synapses.size, boost)
        self._rounded = packing.new_packing(self._packing.rows, synapses.size, 1 / averaged)
        is_plain = kernel is None and boost == 1 and pool == 1 and not synapses.gain and not synapses.bits
        self.in_place = is_plain and synapses.size == self.target.width
        self.weights, self.gradient = aligned_zeros(
            2, 0 if self.in_place else (placement.block_count + 1) * self.fan_out
        )

    def load(self, tensors: Tensors, gradients: Tensors) -> None:
        """Take the effective weights from the model's tensors."""
        name, gain, self._is_transposed = self.synapses.name, self.synapses.gain, False
        if self.in_place:
            self.weights, self.gradient = tensors[name].ravel(), gradients[name].ravel()
            return
        packing.pack(self._packing, tensors[name].ravel(), tensors[gain] if gain else NOTHING, self.weights)
        if self.synapses.bits:  # `unload` still needs what the first packing has measured
            packing.pack(self._rounded, self.synapses.effective(tensors).ravel(), NOTHING, self.weights)

    def unload(self, tensors: Tensors, gradients: Tensors) -> None:
        """Move the gradient to the tensors that the effective weights came from."""
        if self.in_place:
            return
        name, gain = self.synapses.name, self.synapses.gain
        gains, gain_gradient = (tensors[gain], gradients[gain]) if gain else (NOTHING, NOTHING)
        weights, gradient = tensors[name].ravel(), gradients[name].ravel()
        packing.unpack(self._packing, weights, gains, self.gradient, gradient, gain_gradient)

    def add_gradient(self, events: Events, current_gradient: Floats, steps: int) -> None:
        """Add to the weights' gradient, given the gradient by the currents that these events caused."""
        if self.is_tiled:
            products = self._quicker_for(events, len(current_gradient), steps)
            return products.add_gradient(events, self.gradient, current_gradient, steps)
        if self.connectivity.dense and (steps == 1 or self.connectivity.run < 4 * PACK):
            return add_gradient(self.connectivity, self.gradient, events, current_gradient, steps)
        together = (
            steps if self.connectivity.dense else min(steps, max(CACHED_GRADIENT // self.target.size, 1))
        )
        if self._bucketed_steps < together:
            self._bucketed_steps, self._by_block = (
                together,
                buckets_for(self.connectivity.blocks, self.source, together),
            )
        return add_bucketed_gradient(
            self.connectivity, self._by_block, self.gradient, events, current_gradient, steps, together
        )

    def pull(self, wanted: Events, current_gradient: Floats, steps: int) -> None:
        """Add to each `wanted` event's value the gradient by its unit of the source."""
        products = self._quicker_for(wanted, len(current_gradient), steps)
        products.pull(wanted, self.weights, current_gradient, steps)

    def _quicker_for(self, events: Events, examples: int, steps: int) -> TiledProducts | WinogradProducts:
        if (dense := self._winograd) and dense.pays(count_events(events, examples, steps), examples * steps):
            return dense
        return self.tiled

    @cached_property
    def _winograd(self) -> WinogradProducts | None:
        own = self.synapses
        suits = is_wide(own) and (own.kernel, own.stride) == (3, 1)
        return WinogradProducts(self.target, self.connectivity, own.source.channels) if suits else None

    @cached_property
    def tiled(self) -> TiledProducts:
        """Its products by tiles. A path of any width can use them, but only a wide one gains by that."""
        return TiledProducts(self.source, self.target, self.connectivity)

    def patches(self) -> Patches:
        """The way back, for a source that is a convolution, with the weights that were last loaded."""
        patches, rows = self._patches
        if not self._is_transposed:
            packing.transpose(self.weights, rows, self.synapses.size, patches.weights)
            self._is_transposed = True
        return patches

    @cached_property
    def _patches(self) -> tuple[Patches, np.ndarray]:
        """The patches, and where each of their entries has its weights. Any will do for padding."""
        rows = self._packing.rows.reshape(-1, self.synapses.source.channels)
        rows = np.pad(rows, ((0, 0), (0, self.source.width - rows.shape[1])), "edge")
        return patches_for(self.synapses, self.source, self.target), rows.ravel()
