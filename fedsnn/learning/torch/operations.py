"""The spikes and synaptic operations of a user's module, counted as its layers run."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fedsnn.nn import Network
from fedsnn.nn.base import CallReport, SpikingModule
from fedsnn.snn.operations import Operations, of_kind, total

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
COUNTED_LAYERS = (nn.Linear, *CONVOLUTIONS)
LAYER_FUNCTIONS = {"linear", "conv1d", "conv2d", "conv3d"}  # which those layers call
OTHER_PRODUCTS = {
    *("matmul", "__matmul__", "__rmatmul__", "linalg_matmul", "mm", "bmm", "mv", "dot", "vdot", "inner"),
    *("addmm", "addmm_", "addbmm", "baddbmm", "addmv", "einsum", "tensordot", "linalg_multi_dot", "bilinear"),
    *("linalg_vecdot", "_sparse_mm", "cdist", "convolution", "conv_tbc"),
    *("conv_transpose1d", "conv_transpose2d", "conv_transpose3d"),
    *("scaled_dot_product_attention", "multi_head_attention_forward"),
}
AVERAGES = {"mean", "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d"}
POOLS = {"avg_pool1d": 1, "avg_pool2d": 2, "avg_pool3d": 3}  # and their axes
DROPOUTS = {"dropout", "dropout1d", "dropout2d", "dropout3d"}
MOST_AVERAGED = 4096  # spikes in one value; beyond that, rounding would hide whether it is a count
MOST_SUMMED = 64  # spikes that skips may add up at one step
TOLERANCE = 1e-3  # of such a count


class Counting(NamedTuple):
    """How a module's operations are counted, by the same rule as a stack's."""

    # The ways in which spikes may reach a layer: as the mean of so many, times dropout's factor.
    averages: Sequence[tuple[int, float]] = ()
    input_has_values: bool = False
    static_steps: int = 1  # in how many steps a static input is repeated. It is counted once.


class Observed:
    """What a module did in one call. Without `counting`, its Linear and Conv layers are not followed."""

    def __init__(self, counting: Counting | None, device: str) -> None:
        self.counting, self.zero = counting or Counting(), torch.zeros((), dtype=torch.int64, device=device)
        self.rates: list[Tensor] = []  # of each layer of `fedsnn.nn`, in the order in which they ran
        self.spikes: dict[str, Tensor] = {}
        self.chances: dict[str, int] = {}  # to spike: examples × steps × neurons
        self.backward_products = self.zero  # those that will carry errors back
        self.layer_inputs = 0  # the entries that Linear and Conv layers were given
        self._calls: dict[object, list[tuple[int, Operations]]] = {}  # by layer: its entries and operations

    def operations(self, entries: int) -> Operations:
        """The operations of the forward pass, where the module's input had so many entries."""
        parts = [Operations(self.zero, self.zero, self.zero)]
        for number, calls in enumerate(self._calls.values()):
            is_input_layer = number == 0 and sum(given for given, _ in calls) == entries
            repeats = self.counting.static_steps if is_input_layer else 1
            parts.append(Operations(*(kind // repeats for kind in total([own for _, own in calls]))))
        return total(parts)

    def count_layer(
        self, layer: nn.Module, arguments: tuple[Tensor, ...], keywords: dict[str, Tensor], _: Any
    ) -> None:
        """Count a call of a Linear or Conv layer."""
        inputs = arguments[0] if arguments else next(iter(keywords.values()))
        calls = self._calls.setdefault(layer, [])
        hears_values = self.counting.input_has_values and layer is next(iter(self._calls))
        with torch._C.DisableTorchFunction():  # so that an `Audit` sees only the module's own calls
            events, are_spikes = events_in(inputs.detach(), () if hears_values else self.counting.averages)
            dense = weights_reached(layer, torch.ones_like(inputs, dtype=torch.bool))
            calls.append((inputs.numel(), of_kind(~are_spikes, weights_reached(layer, events), dense)))
        self.backward_products = self.backward_products + dense * inputs.requires_grad
        self.layer_inputs += inputs.numel()

    def count_report(self, module: str, report: CallReport) -> None:
        """Count a call of a module of `fedsnn.nn`."""
        for number, operations in enumerate(report.operations):
            self._calls.setdefault((module, number), []).append((report.inputs, operations))
        self.backward_products = self.backward_products + report.backward_products
        self.rates += report.rates.values()
        for layer, spikes in report.spikes.items():
            name = ".".join(filter(None, (module, layer)))
            self.spikes[name] = self.spikes.get(name, 0) + spikes
            self.chances[name] = self.chances.get(name, 0) + report.rates[layer].numel() * report.steps


@contextmanager
def observing(module: nn.Module, counting: Counting | None, device: str) -> Iterator[Observed]:
    """Follow the module's spiking layers, and count the operations of its linear and convolutional ones."""
    observed = Observed(counting, device)
    with ExitStack() as undo:
        for name, layer in module.named_modules():
            if isinstance(layer, SpikingModule):
                layer.observers.append(partial(observed.count_report, name))
                undo.callback(layer.observers.pop)
            elif counting and isinstance(layer, COUNTED_LAYERS):
                undo.enter_context(layer.register_forward_hook(observed.count_layer, with_kwargs=True))
        yield observed


def events_in(inputs: Tensor, averages: Sequence[tuple[int, float]]) -> tuple[Tensor, Tensor]:
    """How many events each input stands for, and whether those are spikes.

    They are if all inputs are 0 or ±1, as in NeuroBench, or such `averages` of spikes or of their sums.
    Otherwise each input that is not 0 is one value.
    """
    sizes, events = inputs.abs(), inputs != 0
    are_spikes = (sizes == events).all()
    largest = sizes.max().nan_to_num(0, 0).item() if inputs.is_cpu and sizes.numel() else 0
    for count, factor in averages:
        # On the CPU, a look at the largest input saves most passes over them all. A GPU would wait for it.
        if inputs.is_cpu and (are_spikes or abs(math.remainder(largest * count / factor, 1)) >= TOLERANCE):
            continue
        scaled = sizes * (count / factor)
        whole = scaled.round()
        fits = (
            ((scaled - whole).abs() < TOLERANCE)
            & (whole <= MOST_SUMMED * count)
            & ((whole > 0) == (sizes > 0))
        ).all()
        events, are_spikes = torch.where(fits & ~are_spikes, whole.long(), events), are_spikes | fits
    return events, are_spikes


def weights_reached(layer: nn.Module, active: Tensor) -> Tensor:
    """How many of the layer's weights are met, given the number of events at each input."""
    if not isinstance(layer, CONVOLUTIONS):
        return active.sum() * layer.out_features  # type: ignore[operator]
    # Padding and stride make the reach depend on the place, so convolve the activity with a kernel of ones.
    places = active.shape[-len(layer.kernel_size) :]
    totals = active.reshape(-1, *places).sum(0).double().expand(1, layer.groups, *places)
    reached = layer._conv_forward(totals, totals.new_ones(layer.groups, 1, *layer.kernel_size), None)
    return reached[0, 0].sum().long() * (layer.out_channels // layer.groups)


class Audit(TorchFunctionMode):
    """Watches every torch function that a module calls, for its averages and for uncounted products."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module, self.layer_inputs = module, 0
        self.products: set[str] = set()
        self._averaged, self._dropout_factors = {1}, {1.0}
        self._modules_open = 0  # those of `fedsnn.nn` count for themselves

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        name, keywords = getattr(function, "__name__", ""), keywords or {}
        if name in LAYER_FUNCTIONS and not self._modules_open:
            self.layer_inputs += (arguments[0] if arguments else keywords["input"]).numel()
        elif name in OTHER_PRODUCTS and not self._modules_open:
            self.products.add(name.strip("_"))
        result = function(*arguments, **keywords)
        if self._modules_open:
            return result
        if name in AVERAGES and arguments:
            self._averaged.add(arguments[0].numel() // max(result.numel(), 1))
        elif name in POOLS:
            kernel = arguments[1] if len(arguments) > 1 else keywords["kernel_size"]
            self._averaged.add(kernel ** POOLS[name] if isinstance(kernel, int) else math.prod(kernel))
        elif name in DROPOUTS and keywords.get("p", 1) < 1:
            self._dropout_factors.add(1 / (1 - keywords["p"]))
        return result

    @property
    def averages(self) -> list[tuple[int, float]]:
        """The `averages` of `Counting`: by any one or two of the module's means, with or without dropout."""
        counts = {one * other for one in self._averaged for other in self._averaged}
        pairs = [(count, factor) for count in counts for factor in self._dropout_factors]
        return sorted(pair for pair in pairs if 0 < pair[0] <= MOST_AVERAGED)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watch the calls in this block, but for those inside a module of `fedsnn.nn`."""

        def count_open(change: int, *_: Any) -> None:
            self._modules_open += change

        with ExitStack() as undo, self:
            for layer in self.module.modules():
                if isinstance(layer, SpikingModule):
                    undo.enter_context(layer.register_forward_pre_hook(partial(count_open, 1)))
                    undo.enter_context(layer.register_forward_hook(partial(count_open, -1)))
            yield

    def missed(self, layer_inputs: int) -> str | None:
        """What was not counted, given the entries that the counted layers were seen to take."""
        layers = [each for each in self.module.modules() if isinstance(each, (*COUNTED_LAYERS, Network))]
        counted = {id(tensor) for layer in layers for tensor in layer.parameters()}
        for name, tensor in self.module.named_parameters():
            if sum(size > 1 for size in tensor.shape) > 1 and id(tensor) not in counted:
                return f"its weights `{name}` belong to no Linear or Conv layer"
        if self.products:
            return f"it calls {', '.join(sorted(self.products))}"
        if self.layer_inputs != layer_inputs:
            return "it applies a linear map or a convolution other than by calling a layer on its input"
        return None
