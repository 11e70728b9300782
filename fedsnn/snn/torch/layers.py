"""A stack's layers in torch. Signals are clients × steps × examples × units, and weights are by client."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from fedsnn.snn.fusing import is_fused
from fedsnn.snn.network import NORM_EPSILON, Norm, PlacedLayer, Synapses
from fedsnn.snn.torch.fused import run_fused
from fedsnn.snn.torch.products import product
from fedsnn.snn.torch.steps import Dynamics, State, run_steps

Tensors = Mapping[str, Tensor]


def images(synapses: Synapses, signal: Tensor) -> Tensor:
    """The pooled signal as torch's images, with the clients side by side in the channels."""
    maps = signal.reshape(len(signal), -1, *synapses.source).permute(1, 2, 3, 0, 4)
    stacked = maps.flatten(3).permute(0, 3, 1, 2)
    return stacked if synapses.pool == 1 else functional.avg_pool2d(stacked, synapses.pool)


def from_images(stacked: Tensor, like: Tensor) -> Tensor:
    """The signal that `images` made these from, with the leading axes of `like`."""
    return stacked.unflatten(1, (len(like), -1)).permute(1, 0, 3, 4, 2).reshape(*like.shape[:-1], -1)


def pooled(synapses: Synapses, signal: Tensor) -> Tensor:
    """The signal as these synapses hear it."""
    return signal if synapses.pool == 1 else from_images(images(synapses, signal), signal)


def transmit(synapses: Synapses, weights: Tensor, signal: Tensor) -> Tensor:
    """The currents that a signal causes, given the effective weights."""
    if synapses.kernel is None:
        currents = product(pooled(synapses, signal).flatten(1, -2), weights)
        return currents.reshape(*signal.shape[:-1], -1)
    kernels = weights.reshape(-1, *synapses.shape).permute(0, 4, 3, 1, 2).flatten(0, 1)
    kernels = kernels.clone(memory_format=torch.contiguous_format)  # torch trips on a permuted 1 × 1 kernel
    stacked, stride = images(synapses, signal), synapses.stride
    if synapses.kernel == 1:  # with a stride, torch's way back through such a kernel writes past its buffer
        stacked, stride = stacked[..., ::stride, ::stride], 1
    currents = functional.conv2d(stacked, kernels, None, stride, synapses.padding, groups=len(signal))
    return from_images(currents, signal)


def patches(synapses: Synapses, signal: Tensor) -> Tensor:
    """What the weights multiply at each place of the target: the last axis becomes places × fan-in."""
    if synapses.kernel is None:
        return pooled(synapses, signal)[..., None, :]
    columns = functional.unfold(
        images(synapses, signal), synapses.kernel, 1, synapses.padding, synapses.stride
    )
    taps = columns.unflatten(1, (len(signal), synapses.source.channels, -1)).permute(1, 0, 4, 3, 2)
    return taps.reshape(*signal.shape[:-1], -1, synapses.fan_in)


def for_each_neuron(layer: PlacedLayer, by_channel: Tensor) -> Tensor:
    """From clients × channels to clients × 1 × units."""
    return by_channel.repeat(1, layer.feature_map.places)[:, None]


def learned_constants(layer: PlacedLayer, tensors: Tensors) -> dict[str, Tensor]:
    """The values of each learned constant, for each neuron."""
    return {name: for_each_neuron(layer, values) for name, values in layer.constants(tensors).items()}


def max_pooled(synapses: Synapses, signal: Tensor) -> Tensor:
    """The signal that the synapses' `linear_part` hears."""
    if synapses.pooling != "max":
        return signal
    return from_images(
        functional.max_pool2d(images(replace(synapses, pool=1), signal), synapses.pool), signal
    )


def delayed(layer: PlacedLayer, tensors: Tensors, signal: Tensor, training: bool) -> Tensor:
    """Whole examples' signal after each channel's delay. In training, that is shared among two steps."""
    longest, positions = layer.settings.delays, tensors[str(layer.delay)]
    delays = (longest * positions)[:, None, None, None]
    whole = delays.detach().floor() if training else delays.detach().round()
    by_channel = signal.unflatten(-1, (-1, positions.shape[1]))
    padded = functional.pad(by_channel, (0, 0, 0, 0, 0, 0, longest + 1, 0))
    times = torch.arange(signal.shape[1], device=signal.device)[:, None, None, None]
    rows = (times + longest + 1 - whole.long().clamp(0, longest)).expand_as(by_channel)
    arrived = padded.gather(1, rows)
    if training:
        arrived = arrived + (delays - whole) * (padded.gather(1, rows - 1) - arrived)
    return arrived.flatten(-2)


def normalised(
    norm: Norm, tensors: Tensors, currents: Tensor, window: range, training: bool
) -> tuple[Tensor, dict[str, Tensor]]:
    """The currents after batch normalisation, and in training the new running statistics."""

    def aligned(tensor: Tensor) -> Tensor:
        return (tensor[:, window.start : window.stop] if norm.by_step else tensor[:, None])[:, :, None]

    # Clients × steps × samples × channels.
    samples = currents.reshape(*currents.shape[:2], -1, norm.shape[-1])
    mean, variance, statistics = aligned(tensors[norm.mean]), aligned(tensors[norm.variance]), {}
    if training:
        count = samples.shape[2] * (1 if norm.by_step else len(window))
        variance, mean = torch.var_mean(samples, 2 if norm.by_step else (1, 2), correction=0, keepdim=True)
        batch_mean, batch_variance = (
            each.detach()[:, :, 0] if norm.by_step else each.detach()[:, 0, 0] for each in (mean, variance)
        )
        statistics = norm.updated(
            {name: tensors[name].detach() for name in norm[3:]}, batch_mean, batch_variance, count
        )
    factor = aligned(tensors[norm.scale]) * (variance + NORM_EPSILON).rsqrt()
    scaled = torch.addcmul(-mean * factor, samples, factor)
    return scaled.reshape(*scaled.shape[:2], *currents.shape[2:]), statistics


def with_bias(layer: PlacedLayer, tensors: Tensors, currents: Tensor) -> Tensor:
    """The currents, and each neuron's bias."""
    return currents + for_each_neuron(layer, tensors[layer.bias])[:, None]


def synaptic_currents(layer: PlacedLayer, tensors: Tensors, signal: Tensor) -> Tensor:
    """The currents from the layer's source, whose signal has been through any max-pool."""
    return transmit(layer.input.linear_part, layer.input.effective(tensors), signal)


def recurrence(layer: PlacedLayer, tensors: Tensors) -> Tensor | None:
    """The weights that turn the layer's last spikes into currents, if it has any."""
    return layer.recurrent.effective(tensors) if layer.recurrent else None


def at_rest(layer: PlacedLayer, like: Tensor) -> State:
    """The state before an example, for the clients and examples of a signal."""
    return tuple(
        like.new_zeros(1 + layer.neuron.variables, len(like), like.shape[2], layer.feature_map.units)
    )


class LayerRun(NamedTuple):
    """What a layer did in a window of steps."""

    spikes: Tensor
    potentials: list[Tensor]  # for each step, unless the run was fused
    state: State


def run_neurons(
    dynamics: Dynamics, learned: Tensors, currents: Tensor, state: State, recurrent: Tensor | None
) -> LayerRun:
    """Run neurons on their currents, whose second axis is the step. Only a run that learns is fused."""
    blocks, left = list[Tensor](), currents
    learns = torch.is_grad_enabled() and any(each.requires_grad for each in (currents, *learned.values()))
    if learns and not torch.compiler.is_compiling() and is_fused():
        blocks, state = run_fused(dynamics, currents.movedim(1, 0), state, learned, recurrent)
        blocks, left = [each.movedim(0, 1) for each in blocks], currents[:, sum(map(len, blocks)) :]
    states = run_steps(dynamics, left.unbind(1), state, learned, recurrent)
    if states:
        blocks.append(torch.stack([each[0] for each in states], 1))
    spikes = torch.cat(blocks, 1) if len(blocks) > 1 else blocks[0].contiguous()
    return LayerRun(spikes, [each[1].detach() for each in states], states[-1] if states else state)


def read_out(readout: Synapses, tensors: Tensors, signal: Tensor) -> Tensor:
    """Logits from rates, or from the spikes of each step."""
    logits = transmit(readout, readout.effective(tensors), signal)
    return (logits.movedim(0, -2) + tensors[f"{readout.name}_bias"]).movedim(-2, 0)


def weighted_rates(spikes: Tensor, step_weights: Tensor) -> Tensor:
    """The firing rates, as clients × examples × neurons."""
    return (spikes * step_weights[:, None, None]).sum(1)


def flat_reach(synapses: Synapses) -> NDArray[np.int64]:
    """How many neurons each place reaches. The places are those at which crossings are counted."""
    return (synapses.pooled_reach if synapses.is_counted_pooled else synapses.reach).flatten()


def synapses_crossed(synapses: Synapses, reach: Tensor, events: Tensor) -> Tensor:
    """For each client, the synapses that are crossed, given their `flat_reach` and each unit's events."""
    if synapses.is_counted_pooled and synapses.pool > 1:
        events = max_pooled(replace(synapses, pooling="max"), events.float())
    by_place = events.sum((1, 2)).long().unflatten(1, (-1, synapses.source.channels)).sum(2)
    return (by_place * reach).sum(1)
