"""FL-SNN in dense torch operations, one step at a time. Every tensor has a leading axis of clients.

Over a window of `deltas` steps, with the outputs clamped to their target:

    G = Σ_t (s − p) · (x, y or 1)
    L = Σ_t [ Σ_outputs ln P(s | p) − alpha · Σ_hidden (ln P(s | p) − ln P(s | r)) ]

and at its end:

    e ← kappa·e + (1−kappa)·G            ℓ ← kappa·ℓ + (1−kappa)·L
    outputs: w ← w + lr·e                hidden: w ← w + lr·(ℓ − baseline)·e
    baseline ← (1−beta)·baseline + beta·ℓ
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import hardshrink, logsigmoid

from fedsnn.data.spikes import Spikes
from fedsnn.learning.flsnn.engine import FLSNNEngine
from fedsnn.learning.flsnn.rule import FLSNNRule
from fedsnn.learning.flsnn.stream import StepSource
from fedsnn.learning.layout import Layout, Vector
from fedsnn.learning.protocol import Activity, Briefing, Learner, Rates, State
from fedsnn.learning.rule import Task
from fedsnn.learning.torch.corrections import TensorCorrection, corrections_on
from fedsnn.learning.torch.residence import Resident, leave_on_device, stacked, staged_bytes
from fedsnn.seeds import Seeds
from fedsnn.snn.glm import GLM
from fedsnn.snn.torch.shards import Entries, ResidentShard
from fedsnn.snn.torch.transfers import upload

DENSE_STEPS = 64  # whose inputs are made dense at a time
SMALLEST_TRACE = 1e-25  # arithmetic on denormal numbers is very slow
Held = TypeVar("Held", Tensor, Resident)
Corrections = Sequence[TensorCorrection | None]


class Tensors(NamedTuple, Generic[Held]):
    """The state of some learners, or without the first axis of one. The names are a checkpoint's keys."""

    weights: Held  # clients × parameters
    trace: Held  # e: clients × parameters
    signal: Held  # ℓ: clients
    baseline: Held  # clients
    history: Held  # clients × 1 × neurons × length, the latest step first
    basis_scores: Held  # clients × bases
    spike_counts: Held  # clients × neurons


class Step(NamedTuple):
    """One step of some learners' streams. Each tensor is clients × 1 × neurons."""

    time: int  # within the example; negative in the refractory period before it
    inputs: Tensor
    targets: Tensor
    noise: Tensor


def log_probability(spikes: Tensor, potential: Tensor) -> Tensor:
    """ln P(s | sigmoid(u))."""
    return logsigmoid((2 * spikes - 1) * potential)


def remember(history: Tensor, spikes: Tensor) -> Tensor:
    """The history one step later, with these spikes in front."""
    return torch.cat([spikes[..., None], history[..., :-1]], -1)


class TorchFLSNN(FLSNNEngine):
    """FL-SNN's engine in torch."""

    name, corrects_gradients = "torch", True

    def __init__(self, rule: FLSNNRule, model: GLM, task: Task) -> None:
        super().__init__(rule, model, task)
        self.on_device = task.device != "cpu"
        self.bases = self.tensor(self.network.bases)
        self.feedback_bases = self.tensor(self.network.feedback_bases)
        self.mask = self.tensor(self.network.mask)
        self.exists = self.tensor(self.layout.roles != Layout.ABSENT)
        self.target_potential = self.tensor(np.array(math.log(rule.target_rate / (1 - rule.target_rate))))

    def tensor(self, array: np.ndarray) -> Tensor:
        """An array as float32 on the engine's device."""
        return torch.tensor(array, device=self.task.device).float()

    def forward(self, weights: Tensor, history: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """u, x and y, from a history shaped clients × examples × neurons × length."""
        views = self.layout.views(weights)
        x = history @ self.bases.T
        y = (history[:, :, self.network.inputs :] @ self.feedback_bases.T).mT
        synaptic = x.flatten(2) @ views["synaptic"].flatten(1, 2)
        return synaptic + (views["feedback"][:, None] * y).sum(2) + views["bias"][:, None], x, y

    def learn(
        self, state: Tensors[Tensor], steps: Iterator[Step], rates: Rates, corrections: Corrections
    ) -> Tensors[Tensor]:
        """Run whole windows, one for each rate."""
        rule, hidden = self.rule, self.network.hidden
        gradient, window_signal, taught = torch.zeros_like(state.weights), torch.zeros_like(state.signal), 0
        gradients, history = self.layout.views(gradient), state.history
        for time, inputs, targets, noise in steps:
            if time == 0 and not self.network.refractory_steps:
                history = torch.zeros_like(history)
            potential, x, y = self.forward(state.weights, history)
            probability = potential.sigmoid()
            spikes = torch.cat([(noise < probability[..., :hidden]).float(), targets], -1)
            history = remember(history, torch.cat([inputs, spikes], -1))
            state.spike_counts.add_(history[:, 0, :, 0].long())
            if time < 0:
                continue

            error = spikes - probability
            gradients["synaptic"].flatten(1, 2).baddbmm_(x.flatten(2).mT, error)
            gradients["feedback"] += error * y[:, 0]
            gradients["bias"] += error[:, 0]
            likelihood = log_probability(spikes, potential)
            divergence = likelihood[..., :hidden] - log_probability(
                spikes[..., :hidden], self.target_potential
            )
            window_signal += likelihood[..., hidden:].sum((1, 2)) - rule.alpha * divergence.sum((1, 2))
            if self.task.group_scores:
                state.basis_scores.add_((error.abs() @ self.mask.T @ x[:, 0])[:, 0])

            taught += 1
            if taught % self.task.deltas == 0:
                lr = float(rates[taught // self.task.deltas - 1])
                before = state.weights.clone() if any(corrections) else None
                self.update(state, gradient, window_signal, lr)
                if before is not None:
                    self.correct(state.weights, before, lr, corrections)
                gradient.zero_()
                window_signal.zero_()
        return state._replace(history=history)

    def update(self, state: Tensors[Tensor], gradient: Tensor, window_signal: Tensor, lr: float) -> None:
        """Make a local update from one window's gradient and learning signal."""
        rule = self.rule
        state.trace.copy_(
            hardshrink(state.trace.lerp(gradient * self.exists, 1 - rule.kappa), SMALLEST_TRACE)
        )
        state.signal.lerp_(window_signal, 1 - rule.kappa)
        gain = torch.ones(len(gradient), 1, self.network.learners, device=gradient.device)
        gain[..., : self.network.hidden] = ((state.signal - state.baseline) * rule.learning_signal)[
            :, None, None
        ]
        # The last axis of every parameter tensor is the learning neuron.
        by_neuron = (len(gradient), -1, self.network.learners)
        state.weights.view(by_neuron).addcmul_(state.trace.view(by_neuron), lr * gain)
        state.baseline.lerp_(state.signal, rule.beta)

    def correct(self, weights: Tensor, before: Tensor, lr: float, corrections: Corrections) -> None:
        """Apply a strategy's corrections. The update's own step, over the rate, stands for a gradient."""
        gradient = (before - weights) / lr if lr else torch.zeros_like(weights)
        corrected = gradient.clone()
        for correct, own_gradient, own_weights in zip(corrections, corrected, before, strict=True):
            if correct:
                correct(own_gradient, own_weights)
        weights -= lr * (corrected * self.exists - gradient)

    def advance(self, learners: Sequence[Learner], learning_rates: Rates) -> None:
        # One by one, so that no result depends on which clients share a rank. Streams rest at unlike times.
        if not self.on_device or self.task.stream:
            return super().advance(learners, learning_rates)
        self.advance_together(cast(Sequence[TorchFLSNNLearner], learners), learning_rates)

    def advance_together(self, learners: Sequence["TorchFLSNNLearner"], rates: Rates) -> None:
        """Batch the learners that are at the same place within an example: all but stragglers."""
        in_step, device = defaultdict(list), self.task.device
        for learner in learners:
            in_step[learner.stream.taught % self.task.steps].append(learner)
        for group in in_step.values():
            residents = list(zip(*(learner.residents for learner in group), strict=True))
            state = Tensors(*(stacked(each, device) for each in residents))
            at_once = max(staged_bytes(device) // (len(group) * self._update_bytes), 1)
            with corrections_on(device, [learner.briefing for learner in group]) as corrections:
                for first in range(0, len(rates), at_once):
                    some_rates = rates[first : first + at_once]
                    state = self.learn(state, self._steps(group, len(some_rates)), some_rates, corrections)
            for each, tensor in zip(residents, state, strict=True):
                leave_on_device(each, tensor)

    @property
    def _update_bytes(self) -> int:
        """What `_steps` copies to the device for one window of one client."""
        task, network = self.task, self.network
        augmented = task.density * task.inputs if task.augment.active else 0
        return math.ceil(task.deltas * 4 * (4 + network.learners + augmented))

    def _steps(self, group: Sequence["TorchFLSNNLearner"], updates: int) -> Iterator[Step]:
        """The steps of so many windows. They go to the device at once, and are made dense a few at a time."""
        device, streams = self.task.device, [learner.stream for learner in group]
        taken = [stream.take(updates * self.task.deltas) for stream in streams]
        entries = Entries((stream.inputs for stream in streams), (own.shard for own in group), device)
        rows = [np.stack([own.row, own.row + (own.time >= 0)]) for own in taken]  # none while refractory
        bounds = np.stack([entries.bounds(a.inputs, b) for a, b in zip(streams, rows, strict=True)], -1)
        totals, (starts, stops) = (bounds[1] - bounds[0]).sum(1), upload(bounds[..., None], device)
        targets = upload(np.stack([own.target for own in taken], 1)[:, :, None], device).float()
        noise = upload(np.stack([own.noise for own in taken], 1)[:, :, None], device)
        for first in range(0, len(totals), DENSE_STEPS):
            some = slice(first, first + DENSE_STEPS)
            inputs = entries.dense(starts[some], stops[some], int(totals[some].sum()))
            yield from map(Step, taken[0].time[some].tolist(), inputs, targets[some], noise[some])

    def run_free(
        self, parameters: Vector, examples: Spikes, noise: NDArray[np.float32]
    ) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
        network, rest = self.network, self.network.refractory_steps
        weights, thresholds = self.tensor(parameters)[None], self.tensor(noise)[None]
        inputs = self.tensor(np.pad(examples.dense(), ((0, 0), (rest, 0), (0, 0))))[None]
        history = weights.new_zeros(1, len(examples), network.neurons, network.length)
        potentials, trains = [], []
        for step in range(rest + examples.steps):
            potential, _, _ = self.forward(weights, history)
            spikes = (thresholds[:, :, step] < potential.sigmoid()).float()
            if step < rest:
                spikes[..., network.hidden :] = 0
            history = remember(history, torch.cat([inputs[:, :, step], spikes], -1))
            potentials.append(potential[0])
            trains.append(spikes[0].byte())
        return torch.stack(potentials[rest:], 1).cpu().numpy(), torch.stack(trains[rest:], 1).cpu().numpy()

    def learner(self, parameters: Vector, shard: Spikes, seeds: Seeds) -> "TorchFLSNNLearner":
        return TorchFLSNNLearner(self, parameters, self.stream(shard, seeds))


class TorchFLSNNLearner(Learner):
    """One client's state on FL-SNN's torch engine."""

    def __init__(self, engine: TorchFLSNN, parameters: Vector, stream: StepSource) -> None:
        self.engine, self.stream, self.shard = engine, stream, ResidentShard(stream.shard)
        self.briefing = Briefing(0, 0, np.zeros(0, np.int64), parameters)  # only its correction is used
        network = engine.network
        self.residents = Tensors(
            weights=Resident(np.array(parameters, np.float32)),
            trace=Resident(np.zeros(len(parameters), np.float32)),
            signal=Resident(np.zeros((), np.float32)),
            baseline=Resident(np.zeros((), np.float32)),
            history=Resident(np.zeros((1, network.neurons, network.length), np.float32)),
            basis_scores=Resident(np.zeros(len(network.bases))),
            spike_counts=Resident(np.zeros(network.neurons, np.int64)),
        )

    def brief(self, briefing: Briefing) -> None:
        self.briefing = briefing

    def advance(self, learning_rates: Rates) -> None:
        self.engine.advance_together([self], learning_rates)

    def parameters(self) -> Vector:
        return self.residents.weights.fetch()

    def set_parameters(self, parameters: Vector) -> None:
        self.residents.weights.fetch()[:] = parameters

    def take_group_scores(self) -> NDArray[np.floating]:
        scores = self.residents.basis_scores.fetch()
        self.residents.basis_scores.value = np.zeros_like(scores)
        return scores

    def signal(self) -> float:
        return float(self.residents.signal.fetch())

    def activity(self) -> Activity:
        return self.engine.activity(self.residents.spike_counts.fetch(), self.stream.taught)

    def leave_device(self) -> None:
        self.shard.tensors = ()
        for resident in self.residents:
            resident.fetch()

    def inspected(self) -> State:
        return {key: resident.extreme() for key, resident in self.residents._asdict().items()}

    def state(self) -> State:
        arrays = {key: resident.fetch()[None].copy() for key, resident in self.residents._asdict().items()}
        return arrays | self.stream.state()

    def restore(self, state: State) -> None:
        for key, resident in self.residents._asdict().items():
            resident.fetch()[...] = state[key][0]
        self.stream.restore(state)
