"""Machine code for a loop that stores expressions, element by element.

It goes straight to LLVM, which takes milliseconds, so nothing is kept on disk. A kernel calls a loop by its
address, and so one compiled kernel serves all loops that take the same arrays.
"""

import ctypes
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from fedsnn.kernels.compiler import intrinsic
from fedsnn.kernels.expressions import Expression, Place, in_order, places_read
from fedsnn.kernels.functions import expanded
from fedsnn.kernels.memory import PACK
from fedsnn.kernels.packs import HALF_PACK, repeated

Stores = Mapping[Place, Expression]
MARKS = "marks"  # the one array that holds bits: a bit for each element, set where the value is not 0

_INDEX, _ADDRESS = ir.IntType(64), ir.IntType(8).as_pointer()
_ARITHMETIC = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "neg": "fneg"}
_COMPARISONS = {"above": ">", "reaches": ">=", "equal": "=="}
_LLVM_FUNCTIONS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor"}
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127


def _function_type(arrays: int) -> ir.FunctionType:
    """The number of elements; then each array's address, and the bytes from one of its rows to the next."""
    return ir.FunctionType(ir.VoidType(), [_INDEX, *[_ADDRESS, _INDEX] * arrays])


class _Body:
    """The instructions for one vector of elements."""

    def __init__(self, builder: ir.IRBuilder, rows: Mapping[Place, Any], index: Any, lanes: int) -> None:
        self.builder, self.rows, self.index, self.lanes = builder, rows, index, lanes
        self.floats, self.integers = (ir.VectorType(each, lanes) for each in (ir.FloatType(), ir.IntType(32)))
        self.values: dict[Expression, Any] = {}
        self.conditions: dict[Expression, Any] = {}

    def compute(self, each: Expression) -> None:
        """Add the instructions for an expression whose operands have been computed."""
        builder, operands = self.builder, [self.values[operand] for operand in each.operands]
        match each.operation:
            case "number":
                with np.errstate(over="ignore"):
                    value = self.floats(float(np.float32(each.detail)))
            case "load":
                value = builder.load(self._pointer(each.detail, self.floats, 4 * 8), align=4)
            case "scalar":
                first = builder.bitcast(self.rows[each.detail], self.floats.element.as_pointer())
                value = repeated(builder, builder.load(first), self.lanes)
            case "where":
                value = builder.select(self._condition(each.operands[0]), *operands[1:])
            case name if name in _ARITHMETIC:
                value = getattr(builder, _ARITHMETIC[name])(*operands)
            case name if name in _COMPARISONS:
                self.conditions[each] = builder.fcmp_ordered(_COMPARISONS[name], *operands)
                value = builder.select(self.conditions[each], self.floats(1.0), self.floats(0.0))
            case name if name in _LLVM_FUNCTIONS:
                kind = ir.FunctionType(self.floats, [self.floats])
                name = f"llvm.{_LLVM_FUNCTIONS[name]}.v{self.lanes}f32"
                value = builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)
            case name:
                value = self._by_bits(name, *operands)
        self.values[each] = value

    def _by_bits(self, operation: str, value: Any) -> Any:
        """2 to the power of a whole number, or one of the two parts of a positive float."""
        builder, shift, bias = self.builder, self.integers(_MANTISSA_BITS), self.integers(_EXPONENT_BIAS)
        if operation == "two_to_the":
            # Beside 2²³ a whole number lies in the lowest bits. Converting NaN to an integer is undefined.
            moved = builder.fadd(value, self.floats(2.0**_MANTISSA_BITS + _EXPONENT_BIAS))
            return builder.bitcast(builder.shl(builder.bitcast(moved, self.integers), shift), self.floats)
        bits = builder.bitcast(value, self.integers)
        if operation == "exponent":
            return builder.sitofp(builder.sub(builder.lshr(bits, shift), bias), self.floats)
        fraction = builder.and_(bits, self.integers((1 << _MANTISSA_BITS) - 1))
        return builder.bitcast(builder.or_(fraction, builder.shl(bias, shift)), self.floats)

    def store(self, place: Place, each: Expression) -> None:
        """Add the instruction that writes a computed expression."""
        if place.array == MARKS:
            bits = self.builder.bitcast(self._condition(each), ir.IntType(self.lanes))
            self.builder.store(bits, self._pointer(place, bits.type, 1), align=1)
        else:
            self.builder.store(self.values[each], self._pointer(place, self.floats, 4 * 8), align=4)

    def _condition(self, each: Expression) -> Any:
        if each not in self.conditions:
            self.conditions[each] = self.builder.fcmp_unordered("!=", self.values[each], self.floats(0.0))
        return self.conditions[each]

    def _pointer(self, place: Place, kind: Any, bits_per_element: int) -> Any:
        offset = self.builder.mul(self.index, _INDEX(self.lanes * bits_per_element // 8))
        return self.builder.bitcast(self.builder.gep(self.rows[place], [offset]), kind.as_pointer())


def _module(arrays: tuple[str, ...], stores: Stores, lanes: int) -> ir.Module:
    function = ir.Function(ir.Module(), _function_type(len(arrays)), "loop")
    function.attributes.add("nounwind")
    builder, (count, *arguments) = ir.IRBuilder(function.append_basic_block()), function.args
    results = expanded(stores.values())
    parts, rows = in_order(results), {}
    for place in sorted(places_read(*results) | stores.keys()):
        address, pitch = arguments[2 * arrays.index(place.array) :][:2]
        rows[place] = builder.gep(address, [builder.mul(pitch, _INDEX(place.row))])
    with cgutils.for_range(builder, builder.udiv(count, _INDEX(lanes))) as loop:
        body = _Body(builder, rows, loop.index, lanes)
        for each in parts:
            body.compute(each)
        for place, result in zip(stores, results, strict=True):
            body.store(place, result)
    builder.ret_void()
    return function.module


@cache
def _processor() -> tuple[str, str]:
    return binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()


class Loop:
    """A compiled loop over whole packs. Each element is read wherever it is needed before it is written.

    Its code lasts only as long as this object, and only in this process.
    """

    def __init__(self, arrays: tuple[str, ...], stores: Stores) -> None:
        name, features = _processor()
        target = binding.Target.from_triple(binding.get_process_triple())
        machine = target.create_target_machine(cpu=name, features=features, opt=2, jit=True)
        lanes = PACK if "+avx512f" in features else HALF_PACK
        module = binding.parse_assembly(str(_module(arrays, stores, lanes)))
        self._code = binding.create_mcjit_compiler(module, machine)
        self._code.finalize_object()
        self.address: int = self._code.get_function_address("loop")
        self._call = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * (1 + 2 * len(arrays)))(self.address)

    def __call__(self, count: int, *arrays: np.ndarray) -> None:
        """Run it from Python. Nothing is checked."""
        self._call(count, *(each for array in arrays for each in (array.ctypes.data, array.strides[0])))


def compile_loop(arrays: tuple[str, ...], stores: Stores) -> Loop:
    """The loop that is given these arrays, in this order, and stores these expressions."""
    return _recent_loop(arrays, tuple(stores.items()))


@lru_cache(256)
def _recent_loop(arrays: tuple[str, ...], stores: tuple[tuple[Place, Expression], ...]) -> Loop:
    return Loop(arrays, dict(stores))


@intrinsic
def run_loop(_: Any, address: Any, count: Any, arrays: Any) -> Any:
    """Run a loop from a kernel. Each array comes in a pair, with the offset of its first element."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        arguments = [args[1]]
        for kinds, pair in zip(arrays, cgutils.unpack_tuple(builder, args[2]), strict=True):
            value, offset = cgutils.unpack_tuple(builder, pair)
            array = context.make_array(kinds[0])(context, builder, value)
            first = builder.gep(array.data, [context.cast(builder, offset, kinds[1], types.int64)])
            arguments += builder.bitcast(first, _ADDRESS), builder.extract_value(array.strides, 0)
        builder.call(builder.inttoptr(args[0], _function_type(len(arrays)).as_pointer()), arguments)

    return types.void(types.int64, types.int64, arrays), generate
