"""The leaky readout, for a network that answers at each step."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fedsnn.kernels.compiler import lean_kernel
from fedsnn.snn.trainable import Array, Floats, Inputs, Run, Slopes, Tensors, Trainable

USUAL_DECAY = 0.8  # it stands in for readout_decay=1, since a stream has no mean over all its steps


def leak_decay(readout_decay: float) -> float:
    """The decay that `model.readout_decay` stands for in a network that answers at each step."""
    return readout_decay if readout_decay < 1 else USUAL_DECAY


class Leaky(Trainable):
    """A network whose outputs u(t) pass through y(t) = decay · y(t−1) + (1 − decay) · u(t).

    The filter carries on through a stream. Its gradient goes back as far as the start of the piece.
    """

    def __init__(self, network: Trainable, decay: float, readouts: int, outputs: int) -> None:
        self.network, self.chunk, self.shape = network, network.chunk, (readouts, outputs)
        self.decay = np.float32(leak_decay(decay))

    def at_rest(self, examples: int) -> dict[str, Floats]:
        return self.network.at_rest(examples) | {"leak": np.zeros((examples, *self.shape), np.float32)}

    def spans(self, steps: int) -> Iterator[range]:
        return self.network.spans(steps)

    def load(self, weights: Tensors, gradients: Tensors) -> None:
        self.network.load(weights, gradients)

    def forward(self, *inputs: Inputs, span: range | None = None, state: Any = None) -> Run:
        return self._filtered(self.network.forward(*inputs, span=span, state=state), inputs)

    def backward(self, run: Run, slopes: Slopes) -> None:
        by_outputs = []
        for slope in slopes.outputs:
            reversed_steps = by_client(slope)[:, ::-1].copy()
            for own in reversed_steps:
                leak(own, self.decay, np.zeros_like(own[0]))
            by_outputs.append(like(slope, reversed_steps[:, ::-1].copy()))
        self.network.backward(run.tape, slopes._replace(outputs=by_outputs))

    def unload(self) -> None:
        self.network.unload()

    def infer(self, weights: Tensors, inputs: Inputs) -> Run:
        return self._filtered(self.network.infer(weights, inputs), [inputs])

    def record(self, weights: Tensors, inputs: Inputs) -> Any:
        """Each hidden layer's spikes and potentials."""
        return self.network.record(weights, inputs)  # type: ignore[attr-defined]

    def _filtered(self, run: Run, inputs: Sequence[Inputs]) -> Run:
        outputs = []
        for readout, raw in enumerate(run.outputs):
            filtered = by_client(raw)
            for own, values in zip(inputs, filtered, strict=True):
                last = own.carried["leak"][:, readout].copy() if own.carried else np.zeros_like(values[0])
                leak(values, self.decay, last)
                if own.carried:
                    own.carried["leak"][:, readout] = last
            outputs.append(like(raw, filtered))
        return self._answered(run, outputs, filtered.shape[1])

    def _answered(self, run: Run, outputs: Sequence[Array], steps: int) -> Run:
        return run._replace(
            outputs=outputs, step_weights=np.full(steps, 1 / steps, np.float32), span=range(steps), tape=run
        )


def by_client(outputs: Array) -> Floats:
    """A copy in NumPy, as clients × steps × examples × outputs."""
    return np.array(
        outputs[None] if isinstance(outputs, np.ndarray) else outputs.detach().cpu().numpy(), order="C"
    )


def like(original: Array, values: Floats) -> Array:
    """The inverse of `by_client`."""
    return values[0] if isinstance(original, np.ndarray) else original.new_tensor(values)


@lean_kernel
def leak(values: Any, decay: np.float32, last: Any) -> None:
    """Filter steps × examples × outputs in place, from the `last` values, which follow."""
    for step in range(values.shape[0]):
        for example in range(values.shape[1]):
            for output in range(values.shape[2]):
                value = (
                    decay * last[example, output] + (np.float32(1) - decay) * values[step, example, output]
                )
                # A value that only decays would become a slow denormal number.
                last[example, output] = values[step, example, output] = 0 if abs(value) < 1e-30 else value
