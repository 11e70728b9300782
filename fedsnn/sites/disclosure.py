"""All that a site may send in a run. The site announces it, and the server holds each message to it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedsnn.data import Spikes
from fedsnn.data.targets import TargetCoding, Targets
from fedsnn.federation import wire
from fedsnn.federation.client import Client
from fedsnn.federation.downlinks import Downlinks
from fedsnn.federation.orders import Delivery, Order
from fedsnn.federation.privacy import shamir
from fedsnn.federation.privacy.central import WITHIN, NoisySum
from fedsnn.federation.privacy.ciphers import KEY_BYTES
from fedsnn.federation.privacy.local import OwnNoise
from fedsnn.federation.privacy.secure_sum import MASKED, OVERFLOW, MaskedSum
from fedsnn.federation.server import Server
from fedsnn.federation.update import Update
from fedsnn.federation.wire import MalformedMessage
from fedsnn.learning.protocol import State
from fedsnn.learning.rule import Task
from fedsnn.planning.description import Description

Schema = dict[str, tuple[np.dtype, tuple[int, ...]]]  # the type and shape of each named array
BYTE, TAG_BYTES = np.dtype(np.uint8), 16
SLACK_BYTES = 1 << 16  # for headers, and for the secure sum's keys and shares


@dataclass(frozen=True)
class Disclosure:
    """What the sites of a described run send."""

    description: Description

    @cached_property
    def tells_size(self) -> bool:
        """Whether a site's update says how many examples it has."""
        strategy = self.description.spec.strategy
        counts_updates = strategy.reads_updates and self.description.config.local_epochs is not None
        return not self.description.hides_sizes and bool(strategy.weights_clients or counts_updates)

    @cached_property
    def is_masked(self) -> bool:
        """Whether a site's update is masked for the secure sum."""
        return any(isinstance(stage, MaskedSum) for stage in self.description.spec.stages)

    @cached_property
    def local_noise(self) -> OwnNoise | None:
        """The stage by which a site adds noise of its own."""
        return next((stage for stage in self.description.spec.stages if isinstance(stage, OwnNoise)), None)

    def lines(self, examples: int) -> list[str]:
        """What a site with so many examples will send, in words."""
        config, spec = self.description.config, self.description.spec
        values = spec.whole.uplink_entries or spec.whole.selector.everything.synaptic
        update = f"its update in each round: the change of up to {values:,} weights, and of the biases"
        if self.local_noise:
            update += f", clipped, with its own noise of {self.local_noise.multiplier:g} times the clip"
        lines = [f"{update}, masked" if config.secure_sum else update]
        if len(spec.whole.selector.buffers):
            lines.append("with each update, the model's buffers, such as batch-norm statistics of its data")
        if config.secure_sum:
            lines.append("the secure sum's public keys, and shares of its masks")
        if further := sorted(self._own_parts):
            lines.append(f"with each update, what the method attaches: {', '.join(further)}")
        if getattr(config.privacy, "adaptive", False):
            lines.append("with each update, whether it was within the clipping norm")
        return [*lines, f"its number of examples, {examples:,}"] if self.tells_size else lines

    @cached_property
    def largest_answer(self) -> int:
        """The most bytes that an answer may have. A position or a poor code at most doubles a value's."""
        parts = sum(dtype.itemsize * int(np.prod(shape)) for dtype, shape in self._own_parts.values())
        return 8 * self.description.spec.whole.selector.layout.size + parts + SLACK_BYTES

    def check_update(self, update: Update) -> None:
        """Raise `MalformedMessage` unless an update has just the parts that this run's have."""
        spec, wanted = self.description.spec, dict(self._own_parts)
        votes = any(isinstance(stage, NoisySum) and stage.privacy.adaptive for stage in spec.stages)
        if self.is_masked:
            if OVERFLOW in update.parts:
                raise MalformedMessage("its values are too large for the secure sum")
            selector = spec.whole.selector
            count = selector.always_sent + (spec.whole.uplink_entries or selector.everything.synaptic)
            wanted[MASKED] = np.dtype(np.uint32), (count + votes,)
        elif votes:
            wanted[WITHIN] = np.dtype(bool), ()
        if bool(update.selection.size) == (MASKED in wanted):
            raise MalformedMessage("its values are not where this run has them")
        _require(update.parts, wanted)

    def check_answer(self, topic: str, question: State, answer: State, clients: int) -> None:
        """Raise `MalformedMessage` unless this is an answer to that question of the secure sum."""
        wanted: Schema = {}
        if topic == "keys":
            wanted = dict.fromkeys(("mask_key", "cipher_key"), (BYTE, (KEY_BYTES,)))
        elif topic == "share":
            neighbours, length = len(question["neighbours"]), 2 * shamir.SHARE_BYTES + TAG_BYTES
            wanted = {"payload": (BYTE, (neighbours, length) if neighbours else (0,))}
        elif topic == "unmask":
            count = min(answer["owners"].size, clients) if "owners" in answer else 0
            wanted = {"owners": (np.dtype(np.int32), (count,)), "shares": (BYTE, (count, shamir.SHARE_BYTES))}
        _require(answer, wanted)

    @cached_property
    def _own_parts(self) -> Schema:
        """The parts that the strategy and the user's stages attach, as a trial update shows."""
        task, spec = self.description.task, self.description.spec
        spec = replace(spec, stages=self.description.config.stages)
        if not (spec.stages or spec.strategy.attaches_parts):
            return {}
        weights = spec.whole.engine.initial_parameters(spec.seeds.generator("weights"))
        server = Server(spec, weights, np.ones(spec.clients, np.int64), broadcasts=False)
        downlinks = Downlinks([0], models=[server.model(own, None) for own in spec.networks.values()])
        order = Order(0, 1, 1, begins=True, delivery=Delivery.MODEL, downlinks=downlinks, sends=True)
        report = Client(spec, 0, _blank_example(task), weights).run(order)
        assert report.update is not None
        update = wire.opened(report.update, spec.network_of(0).selector)
        return {name: (part.dtype, part.shape) for name, part in update.parts.items()}


def _blank_example(task: Task) -> Spikes:
    """One silent example, with targets of the task's kind that are all 0."""
    blank = Spikes.from_dense(np.zeros((1, task.steps, task.inputs), bool), np.zeros(1, np.int64))
    coding = TargetCoding(task=task.task, names=tuple(map(str, range(task.classes))), per_step=task.per_step)
    if coding.is_one_class:
        return blank
    shape = 1, task.steps if task.per_step else 1, coding.width
    return replace(blank, targets=Targets(coding, np.zeros(shape, np.float32)))


def _require(parts: State, wanted: Schema) -> None:
    if {name: (part.dtype, part.shape) for name, part in parts.items()} != wanted:
        expected = ", ".join(f"{name} of {dtype} {list(shape)}" for name, (dtype, shape) in wanted.items())
        raise MalformedMessage(f"its parts are not those of this run, which are: {expected or 'none'}")
