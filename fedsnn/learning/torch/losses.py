"""An objective's loss and slopes by autograd, for a network in torch or a compiled one."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from fedsnn.data.targets import TargetKind
from fedsnn.errors import UsageError
from fedsnn.learning.batches import Batch
from fedsnn.learning.layout import Vector
from fedsnn.learning.objectives import Objective
from fedsnn.learning.protocol import Briefing
from fedsnn.learning.torch.usual_losses import usual_losses
from fedsnn.snn.torch.inputs import whole_examples
from fedsnn.snn.torch.staging import on_device
from fedsnn.snn.torch.transfers import add_later, constant
from fedsnn.snn.trainable import Array, Floats, Inputs, Run, Slopes

Infer = Callable[[Vector, Inputs], Run]  # runs other weights, without learning


class Answer(NamedTuple):
    """What some weights make of a batch."""

    logits: Tensor  # examples × classes
    rates: list[Tensor]  # for each hidden layer, examples × neurons


class BatchViews:
    """What a loss may ask about one client's batch. Each is worked out when it is first needed."""

    def __init__(self, batch: Batch, infer: Infer, device: str, is_reused: bool) -> None:
        self.batch, self.infer, self.device, self.is_reused = batch, infer, device, is_reused
        self._answers: list[tuple[Vector, Answer]] = []

    @cached_property
    def inputs(self) -> Tensor:
        """Examples × steps × inputs."""
        return whole_examples(self.batch.inputs, self.device)

    def answer(self, weights: Any) -> Answer:
        """Run these weights, unless an earlier call of the loss on this batch has."""
        vector = np.asarray(weights.detach().cpu() if isinstance(weights, Tensor) else weights)
        size = len(self.batch.briefing.global_weights)
        if vector.shape != (size,) or vector.dtype.kind != "f":
            raise UsageError(
                f"briefing.run takes all {size:,} weights as one vector of floats, as in "
                f"briefing.global_weights. It got {vector.dtype} values of the shape {vector.shape}."
            )
        for known, answer in self._answers:
            if np.array_equal(known, vector):
                return answer
        run = self.infer(vector, self.batch.inputs._replace(dropout={}, training=False))
        add_later(self.batch.other_counts, run.counts[0])
        answer = Answer(run.outputs[0][0, 0], [rates[0] for rates in run.rates])
        if self.is_reused:
            self._answers.append((vector.copy(), answer))
        return answer


class BatchBriefing(Briefing):
    """A briefing with the batch that a loss is asked about. Its tensors have a row for each row of logits."""

    _views: BatchViews
    _rates: Sequence[Tensor]  # of all the clients that train together
    _row: int  # this client's among them
    _steps: int  # the logits hold so many steps, one after another, so each row is repeated as often

    def __init__(self, views: BatchViews, rates: Sequence[Tensor], row: int, steps: int) -> None:
        vars(self).update(vars(views.batch.briefing), _views=views, _rates=rates, _row=row, _steps=steps)

    @property
    def task(self) -> TargetKind:
        """What the targets are."""
        targets = self._views.batch.inputs.shard.targets
        return targets.kind if targets else "classes"

    @cached_property
    def inputs(self) -> Tensor:
        """The batch, as examples × steps × inputs."""
        return self._rows(self._views.inputs)

    @cached_property
    def rates(self) -> list[Tensor]:
        """Each hidden layer's firing rates, as examples × neurons, with gradients."""
        if not self._rates:
            raise UsageError(
                "briefing.rates needs the firing rates of whole examples. Under rule=ottt, leave out "
                "rule.window. In a module of your own, make the spiking layers from fedsnn.nn."
            )
        return [self._rows(rates[self._row]) for rates in self._rates]

    def run(self, weights: Vector) -> Answer:
        """The logits and rates of other weights on this batch, without dropout and without gradients."""
        logits, rates = self._views.answer(weights)
        return Answer(self._rows(logits), [self._rows(each) for each in rates])

    def tensor(self, array: ArrayLike) -> Tensor:
        """An array on the batch's device, with floats as float32. It is copied once, so do not change it."""
        own = np.array(array)
        return constant(own.astype(np.float32) if own.dtype.kind == "f" else own, self._views.device)

    def accumulate(self, name: str, tensor: Tensor) -> None:
        """Add to an array of `state`, without waiting for a GPU. The sum is there when the training ends."""
        if name not in self.state:
            self.state[name] = torch.zeros(tensor.shape, dtype=tensor.dtype).numpy()
        add_later(self.state[name], tensor.detach())

    def _rows(self, tensor: Tensor) -> Tensor:
        """The tensor's rows, repeated for each step. It is a copy, so a loss may change it in place."""
        return torch.cat([tensor] * self._steps)


@torch.enable_grad()
def autograd_loss(
    objective: Objective, infer: Infer, run: Run, batches: Sequence[Batch]
) -> tuple[Tensor, Slopes]:
    """The `Loss` of any objective, for a network in torch."""
    outputs = [logits.detach().requires_grad_() for logits in run.outputs]
    rates = [each.detach().requires_grad_() for each in run.rates if objective.needs_autograd]
    device, share = str(outputs[0].device), batches[0].share
    class_weights = objective.weights_of(outputs[0].shape[-1])
    kind, labels, factors = _targets(run, [batch.inputs for batch in batches], class_weights, device)
    if objective.needs_autograd:
        is_reused = len(outputs) > 1 or (objective.whole_batch and len(run.step_weights) > 1)
        views = [BatchViews(batch, infer, device, is_reused) for batch in batches]
        # Only the first readout's loss sends a gradient to the rates, so that a term on them counts once.
        seen = [rates, *[[each.detach() for each in rates]] * (len(outputs) - 1)]
        losses = [own_losses(objective, views, *each, labels) for each in zip(outputs, seen, strict=True)]
    else:
        shifts = constant(np.stack([objective.shifts(batch.briefing) for batch in batches]), device)
        by_output = constant(class_weights, device)
        losses = [usual_losses(kind, logits + shifts[:, None, None], labels, by_output) for logits in outputs]
    if not losses[0].requires_grad:
        name = type(objective).__name__
        raise UsageError(f"{name}.loss has no gradient: it must depend on the logits or on briefing.rates.")
    examples = labels.shape[2]
    step_weights = run.step_weights * np.float32(share * examples) / np.float32(examples)
    weights = constant(step_weights[:, None], device) * factors  # of each loss
    used = [each for each in losses if each.requires_grad]
    found = torch.autograd.grad(used, [*outputs, *rates], [weights] * len(used), allow_unused=True)
    by_outputs = [torch.zeros_like(a) if b is None else b for a, b in zip(outputs, found, strict=False)]
    return (weights * losses[0].detach()).sum((1, 2)), Slopes(by_outputs, found[len(outputs) :], share)


def _targets(
    run: Run, inputs: Sequence[Inputs], class_weights: Floats, device: str
) -> tuple[TargetKind, Tensor, Tensor]:
    """The targets' kind, the targets as clients × (steps or 1) × examples (× outputs), and their weights."""
    given = inputs[0].shard.targets
    span = run.span if given and given.per_step else range(1)
    assert span is not None
    targets = on_device(inputs, "targets", lambda own: _whole_targets(own, class_weights)[0], device)
    factors = on_device(inputs, "factors", lambda own: _whole_targets(own, class_weights)[1], device)
    steps = slice(span.start, span.stop)
    return given.kind if given else "classes", targets[:, steps], factors[:, steps]


def _whole_targets(inputs: Inputs, class_weights: Floats) -> tuple[Array, Floats]:
    """One client's targets, and their weights in the loss. A missing target becomes 0, with the weight 0."""
    if (given := inputs.shard.targets) is None:
        classes = inputs.shard.labels[inputs.examples].astype(np.int64)[None]
        return classes, class_weights[classes]
    targets = given.array[inputs.examples].swapaxes(0, 1)
    is_known = ~np.isnan(targets).all(-1)
    targets[~is_known] = 0
    if given.kind != "classes":
        return targets, np.asarray(is_known, np.float32)
    classes = targets[..., 0].astype(np.int64)
    return classes, is_known * class_weights[classes]


def compiled_autograd_loss(
    objective: Objective, infer: Infer, run: Run, batches: Sequence[Batch]
) -> tuple[float, Slopes]:
    """The `Loss` of any objective, for a compiled network."""

    def in_torch(run: Run) -> Run:
        outputs, rates, (counts,) = (
            [torch.from_numpy(array[None]) for array in arrays]
            for arrays in (run.outputs, run.rates, [run.counts])
        )
        return run._replace(outputs=outputs, rates=rates, counts=counts)

    loss, slopes = autograd_loss(objective, lambda *given: in_torch(infer(*given)), in_torch(run), batches)
    by_rates = [None if slope is None else slope.numpy()[0] for slope in slopes.rates]
    return float(loss), Slopes([slope.numpy()[0] for slope in slopes.outputs], by_rates, slopes.share)


def own_losses(
    objective: Objective, views: Sequence[BatchViews], logits: Tensor, rates: Sequence[Tensor], labels: Tensor
) -> Tensor:
    """What `objective.loss` gives, as clients × steps × examples."""
    steps = 1 if objective.whole_batch else logits.shape[1]  # those that it is shown at a time
    calls, losses = logits.shape[1] // steps, []
    rows = logits.reshape(len(views) * calls, -1, logits.shape[-1]).unbind()
    for client, own in enumerate(views):
        briefing = BatchBriefing(own, rates, client, steps)
        own_labels = labels[client].expand(logits.shape[1], *labels.shape[2:])
        for some, wanted in zip(
            rows[client * calls : (client + 1) * calls], own_labels.split(steps), strict=True
        ):
            found = objective.loss(some.clone(), wanted.flatten(0, 1).clone(), briefing)
            losses.append(checked(objective, found, some))
    return torch.cat(losses).reshape(logits.shape[:-1]).to(logits.dtype)


def checked(objective: Objective, losses: Any, logits: Tensor) -> Tensor:
    """The result of `objective.loss`, if it keeps the contract."""
    if not isinstance(losses, Tensor) or losses.shape != logits.shape[:1]:
        raise UsageError(
            f"{type(objective).__name__}.loss must return a tensor with one loss for each example. "
            'Give torch\'s own losses reduction="none".'
        )
    return losses
