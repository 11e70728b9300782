"""The loops of one kind of neuron, forwards and backwards, all derived from a trace of its `step`.

For each step the *record* holds the neuron's variables, each in a row of its own. If the margin does not
follow from those, it gets a row too, and so does the current if a derivative needs it. All else is computed
again on the way back. The *carry* is the gradient by the variables and the spike that later steps send back.

The loops name these arrays:

    before, now      the record of the last step and of this one
    constants        the bias, which lanes are neurons, the learned constants, and costly functions of those
    currents         what arrives in this step
    outputs          what neurons that do not spike pass on
    spike_gradient   the gradient by this step's spikes, without the carry
    rate_gradient    the gradient by the rates
    weight           what this step counts towards a rate
    penalty          the strength and the target rate of a penalty on single spikes
    current_gradient the gradient by this step's currents
    sums             the gradient by the constants, in their rows

The loop for e-prop's traces makes several passes at once, as `traces.py` explains. Each has its own rows of
`current_gradient`, `sums` and `carry`.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from fedsnn.kernels.derivatives import gradients
from fedsnn.kernels.expressions import (
    ONE,
    ZERO,
    Expression,
    Place,
    apply,
    arrays_read,
    in_order,
    load,
    places_read,
    rewritten,
    scalar,
    substituted,
    where,
)
from fedsnn.kernels.loops import MARKS, Loop, Stores, compile_loop
from fedsnn.kernels.tracing import Untraceable, trace
from fedsnn.snn.neurons import Neuron
from fedsnn.snn.surrogates import SHAPES, Surrogate

BIAS, FIRST_LEARNED = 0, 1  # rows of the constants
FORWARD_ARRAYS = "before", "now", "constants", "currents", "outputs", MARKS
SEEDING_ARRAYS = "now", "constants", "rate_gradient", "weight", "penalty", "spike_gradient", MARKS
BACKWARD_ARRAYS = "before", "now", "constants", "spike_gradient", "current_gradient", "sums", "carry"
CHEAP = {"number", "load", "add", "sub", "mul", "neg", "abs", "detach"}  # no slower than loading the result
SPIKED, CURRENT, MARGIN = load("spiked"), load("currents"), load("margin")
SPIKE_GRADIENT = load("spike_gradient")


def obstacle(neuron: Neuron, surrogate: Surrogate) -> str | None:
    """Why a layer of these neurons cannot be compiled, or None if it can."""
    try:
        trace_step(neuron)
        trace_slope(surrogate, neuron)
    except Untraceable as error:
        return str(error)
    return None


def trace_step(neuron: Neuron) -> tuple[list[Expression], list[Expression]]:
    """What a step is given (variables, spike, current, constants), and its new variables and margin."""
    names, count = list(neuron.learned()), neuron.variables

    def step(*given: Any) -> list[Any]:
        learned = dict(zip(names, given[count + 2 :], strict=True))
        state, margin = neuron.step(given[:count], given[count], given[count + 1], learned)
        if len(state) != count:
            raise Untraceable(f"a state of {len(state)} variables, where `variables` is {count}")
        return [*state, margin]

    inputs = [load("before", row) for row in range(count)] + [SPIKED, CURRENT]
    inputs += [load("constants", FIRST_LEARNED + row) for row in range(len(names))]
    try:
        return inputs, trace(step, inputs, may_use_torch=not type(neuron).__module__.startswith("fedsnn."))
    except Untraceable as error:
        raise Untraceable(f"{type(neuron).__name__}.step uses {error}, which cannot be compiled") from error


def trace_slope(surrogate: Surrogate, neuron: Neuron) -> Expression:
    """The slope of a neuron's output, as an expression of `MARGIN`."""
    if not neuron.spiking:
        return MARGIN > 0
    is_own, threshold = surrogate.shape not in SHAPES, neuron.threshold
    try:
        return trace(lambda margin: [surrogate.slope(margin, threshold)], [MARGIN], may_use_torch=is_own)[0]
    except Untraceable as error:
        raise Untraceable(
            f"the surrogate {surrogate.shape} uses {error}, which cannot be compiled"
        ) from error


def in_rows(array: str, values: Sequence[Expression]) -> dict[Place, Expression]:
    """The stores that put these values in an array's rows."""
    return {Place(array, row): value for row, value in enumerate(values)}


def equations_of(neuron: Neuron, surrogate: Surrogate, padded: bool, carries: bool) -> "Equations":
    """A layer's equations. The neuron is traced anew, and layers whose traces are equal share the result."""
    inputs, results = map(tuple, trace_step(neuron))
    slope = trace_slope(surrogate, neuron)
    return _recent_equations(inputs, results, slope, neuron.spiking, padded, carries)


class Equations:
    """A neuron's loops, each compiled when it is first needed.

    In a `padded` layer some lanes are no neurons. Whatever the equations make of them, they neither spike
    nor have a gradient. If the state `carries` on while the constants learn, the margin is recorded wherever
    it depends on them.
    """

    def __init__(
        self,
        inputs: Sequence[Expression],
        results: Sequence[Expression],
        slope: Expression,
        spiking: bool,
        padded: bool,
        carries: bool,
    ) -> None:
        current = inputs.index(CURRENT)
        self._earlier, self._learned = list(inputs[:current]), list(inputs[current + 1 :])
        variables = set(results[:-1])
        *self._state, self._margin = rewritten(
            results, lambda old, new: apply("flush", new) if old in variables else new
        )
        self._spiking = spiking
        # A slope with edges may be 0 beyond them. A smooth one only gets tiny.
        self._has_edges = any(each.operation in ("where", "above", "reaches") for each in in_order([slope]))
        self._slope = slope if self._has_edges else apply("flush", slope)
        self.is_neuron_row = FIRST_LEARNED + len(self._learned)
        self._is_neuron = load("constants", self.is_neuron_row) > 0 if padded else ONE

        self._recorded = list(self._state)
        if not self._margin_follows_from_state({"now"} if carries else {"now", "constants"}):
            self._recorded.append(self._margin)
        self._recorded_margin = self._margin_in("now")
        self._spiked = self._output(self._margin_in("before"))
        self.state_rows = len(self._recorded)
        self._carried = self._find_carried()
        if "currents" in arrays_read(*self._from_record(self._adjoint(through_time=True)).values()):
            self._recorded.append(CURRENT)
        self.record_rows, self.carry_rows = len(self._recorded), len(self._carried)
        self._spike_by_carried = self._find_spike_by_carried()
        # The first so many rows of the carry need traces of their own.
        self.traced_rows = self.carry_rows - bool(self._spike_by_carried)

        self._programs = {
            "start": (FORWARD_ARRAYS, self._begin(from_rest=True)),
            "resume": (FORWARD_ARRAYS, self._begin(from_rest=False)),
            "step": (FORWARD_ARRAYS, self._step() | {Place("currents"): load("constants", BIAS)}),
            "step_keeping_currents": (FORWARD_ARRAYS, self._step()),
            "near": (FORWARD_ARRAYS, self._near()),
            "seed": (SEEDING_ARRAYS, self._seed(penalised=False)),
            "seed_with_penalty": (SEEDING_ARRAYS, self._seed(penalised=True)),
            "back_through_time": (BACKWARD_ARRAYS, self._from_record(self._adjoint(through_time=True))),
            "back_within_step": (BACKWARD_ARRAYS, self._from_record(self._adjoint(through_time=False))),
            "back_with_traces": (BACKWARD_ARRAYS, self._from_record(self._with_traces())),
            "spike_slopes": (("now", "slopes"), in_rows("slopes", self._spike_by_carried)),
        }
        costly = self._costly_constants()
        self._derived = {each: load("constants", self.is_neuron_row + n) for n, each in enumerate(costly, 1)}
        self.constant_rows = self.is_neuron_row + 1 + len(costly)
        self._loops: dict[str, Loop] = {}

    def address(self, name: str) -> int:
        """Where a loop's code is, for as long as this object lasts."""
        if name not in self._loops:
            arrays, stores = self._programs[name]
            values = substituted(stores.values(), self._derived)
            loop = compile_loop(arrays, dict(zip(stores, values, strict=True)))
            self._loops.setdefault(name, loop)  # another thread may be running its own by now
        return self._loops[name].address

    def derive_constants(self, constants: Any) -> None:
        """Fill the last rows of the constants from the learned ones, so that no step has to."""
        if self._derived:
            stores = {row.detail: each for each, row in self._derived.items()}
            compile_loop(("constants",), stores)(constants.shape[1], constants)

    def _from_record(self, stores: Stores) -> dict[Place, Expression]:
        """The stores, with what the record holds read from there."""
        rows = {each: load("now", row) for row, each in enumerate(self._recorded)}
        values = substituted(substituted(stores.values(), rows), {SPIKED: self._spiked})
        return dict(zip(stores, values, strict=True))

    def _margin_in(self, array: str) -> Expression:
        rows = {each: load(array, row) for row, each in enumerate(self._recorded)}
        return substituted([self._margin], rows)[0]

    def _margin_follows_from_state(self, arrays: set[str]) -> bool:
        """Whether these arrays give it. That must hold at rest too, where there is no spike."""
        margin = self._margin_in("now")
        (at_rest,) = substituted([margin], {load("now", row): ZERO for row in range(len(self._state))})
        return arrays_read(margin) <= arrays and (at_rest > 0) is ZERO

    def _output(self, margin: Expression) -> Expression:
        return margin > 0 if self._spiking else where(margin > 0, margin, 0)

    def _passing_on(self, output: Expression) -> dict[Place, Expression]:
        """Mark the neurons that have an output, and store it unless it is a spike."""
        marks = {Place(MARKS): where(self._is_neuron, output, 0)}
        return marks if self._spiking else marks | {Place("outputs"): output}

    def _begin(self, from_rest: bool) -> dict[Place, Expression]:
        """Fill the step before a window with zeros or with an earlier step, and mark its spikes."""
        rows = range(len(self._recorded))
        stores = {Place("now", row): ZERO if from_rest else load("before", row) for row in rows}
        stores[Place("currents")] = load("constants", BIAS)
        return stores | self._passing_on(ZERO if from_rest else self._spiked)

    def _step(self) -> dict[Place, Expression]:
        """Fill the next step of the record, and mark its spikes."""
        *values, margin = substituted([*self._recorded, self._margin], {SPIKED: self._spiked})
        return in_rows("now", values) | self._passing_on(self._output(margin))

    def _slope_at(self, margin: Expression) -> Expression:
        return substituted([self._slope], {MARGIN: margin})[0]

    def _near(self) -> dict[Place, Expression]:
        """Mark the neurons whose ψ may not be 0."""
        slope = self._slope_at(self._recorded_margin) if self._has_edges else ONE
        return {Place(MARKS): where(self._is_neuron, slope, 0)}

    def _seed(self, penalised: bool) -> dict[Place, Expression]:
        """Write the gradient by the spikes that comes from no other neuron, and mark as `_near` does."""
        gradient = load("rate_gradient")
        if penalised:
            gradient += scalar("penalty", 0) * (self._output(self._recorded_margin) - scalar("penalty", 1))
        return {Place("spike_gradient"): scalar("weight") * gradient} | self._near()

    def _gradients(
        self,
        carried: Sequence[Expression],
        inputs: Sequence[Expression],
        by_output: Expression = SPIKE_GRADIENT,
        first_row: int = 0,
    ) -> list[Expression]:
        """By these inputs of a step, if the next step sends back a gradient by those that are `carried`."""
        *by_state, by_spike = (
            load("carry", first_row + carried.index(each)) if each in carried else ZERO
            for each in self._earlier
        )
        by_margin = self._slope_at(self._margin) * (by_output + by_spike)
        return gradients([*zip(self._state, by_state, strict=True), (self._margin, by_margin)], inputs)

    def _find_carried(self) -> list[Expression]:
        """The variables, and perhaps the spike, by which a later spike has any gradient."""
        carried: list[Expression] = []
        while True:
            pairs = zip(self._earlier, self._gradients(carried, self._earlier), strict=True)
            reached = [each for each, gradient in pairs if gradient is not ZERO]
            if reached == carried:
                return carried
            carried = reached

    def _find_spike_by_carried(self) -> list[Expression]:
        """The spike's derivative by each carried variable, if its margin is linear in those alone.

        The spike's traces then follow from theirs. Otherwise the list is empty.
        """
        variables = [load("now", each.detail.row) for each in self._carried if each is not SPIKED]
        slopes = gradients([(self._recorded_margin, ONE)], variables)
        follows = places_read(self._recorded_margin) <= {each.detail for each in variables}
        if SPIKED not in self._carried or not follows or places_read(*slopes):
            return []
        return [self._slope_at(self._recorded_margin) * each for each in slopes]

    def _adjoint(self, through_time: bool, number: int = 0) -> dict[Place, Expression]:
        """One step backwards, in the rows of the pass with this number. The first is from the spikes."""
        carried, learned = self._carried if through_time else [], len(self._learned)
        inputs, first_carry = [CURRENT, *self._learned, *carried], number * len(carried)
        by_current, *others = self._gradients(
            carried, inputs, ZERO if number else SPIKE_GRADIENT, first_carry
        )
        by_current = where(self._is_neuron, by_current, 0)
        stores = {Place("current_gradient", number): by_current}
        for row, gradient in enumerate([by_current, *others[:learned]], number * (FIRST_LEARNED + learned)):
            stores[Place("sums", row)] = load("sums", row) + gradient
        return stores | {Place("carry", row): each for row, each in enumerate(others[learned:], first_carry)}

    def _with_traces(self) -> dict[Place, Expression]:
        """One step of the usual pass, and of a pass from each traced row of the carry."""
        passes = (self._adjoint(True, number) for number in range(1 + self.traced_rows))
        return {place: value for stores in passes for place, value in stores.items()}

    def _costly_constants(self) -> list[Expression]:
        """The functions of learned constants alone that are worth a row of their own."""
        values = (each for _, stores in self._programs.values() for each in stores.values())
        costly = (each for each in in_order(values) if each.operation not in CHEAP)
        learned = {each.detail for each in self._learned}
        return [each for each in costly if set() < places_read(each) <= learned]


_recent_equations = lru_cache(64)(Equations)
