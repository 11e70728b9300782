"""The few primitives for compiled kernels that numba cannot make fast by itself.

A numba loop that sums rows loads and stores its total for every row. The row sums here keep a block of the
total in vector registers instead. Each element is still summed in row order, so the block size changes no
result. The last axis of every array must be contiguous, and nothing is bounds-checked.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils
from numba.extending import models, register_model

intrinsic: Any = extending.intrinsic  # its own annotations count the typing context as an argument
LANES = 8
BLOCK = 64  # floats, which fill half of AVX2's registers


@intrinsic
def popcount(_: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, _, args: builder.cttz(
        args[0], cgutils.true_bit
    )


class _Lanes(types.Type):
    """Eight floats in a vector register."""


_LANES, _FLOATS = _Lanes("Lanes"), ir.VectorType(ir.FloatType(), LANES)
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.bitcast(builder.gep(array.data, [args[1]]), _FLOATS.as_pointer())


def _splat(builder: Any, value: Any, width: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, width)(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), width)(None))


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    """array[at : at + LANES], of float32."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=4)

    return _LANES(array, types.int64), generate


@intrinsic
def store(_: Any, array: Any, at: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=4)

    return types.void(array, types.int64, _LANES), generate


@intrinsic
def plus_scaled(_: Any, base: Any, factor: Any, lanes: Any) -> Any:
    """base + factor · lanes, rounded twice as scalar code rounds it."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(args[0], builder.fmul(_splat(builder, args[1], LANES), args[2]))

    return _LANES(_LANES, types.float32, _LANES), generate


def _block_sum(width: int) -> Any:
    """out[at : at + width] += Σ_n matrix[terms[n], at : …] for integer terms, or terms[n] · matrix[n, …].

    The first `skip` elements are left as they are, so that a last block can overlap the one before.
    """
    floats, integers = ir.VectorType(ir.FloatType(), width), ir.VectorType(ir.IntType(32), width)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        out, matrix, terms = (
            context.make_array(signature.args[n])(context, builder, args[n]) for n in range(3)
        )
        at, skip = args[3:]

        def block(start: Any) -> Any:
            return builder.bitcast(builder.gep(start, [at]), floats.as_pointer())

        before = builder.load(block(out.data), align=4)
        total = cgutils.alloca_once_value(builder, before)
        row_bytes, indexed = builder.extract_value(matrix.strides, 0), signature.args[2].dtype == types.int32
        with cgutils.for_range(builder, terms.nitems) as loop:
            term = builder.load(builder.gep(terms.data, [loop.index]))
            row = builder.sext(term, row_bytes.type) if indexed else loop.index
            start = cgutils.pointer_add(builder, matrix.data, builder.mul(row, row_bytes))
            values = builder.load(block(start), align=4)
            if not indexed:
                values = builder.fmul(values, _splat(builder, term, width), flags=["contract"])
            builder.store(builder.fadd(builder.load(total), values, flags=["contract"]), total)
        skipped = _splat(builder, builder.trunc(skip, ir.IntType(32)), width)
        fresh = builder.icmp_signed(">=", integers(list(range(width))), skipped)
        builder.store(builder.select(fresh, builder.load(total), before), block(out.data), align=4)

    @intrinsic
    def block_sum(_: Any, out: Any, matrix: Any, terms: Any, at: Any, skip: Any) -> Any:
        return types.void(out, matrix, terms, types.int64, types.int64), generate

    return block_sum


_sum_64, _sum_32, _sum_16, _sum_8, _sum_1 = map(_block_sum, (BLOCK, 32, 16, LANES, 1))


def _sum_rows(out: Any, matrix: Any, terms: Any) -> None:
    width, at = len(out), 0
    while at + BLOCK <= width:
        _sum_64(out, matrix, terms, at, 0)
        at += BLOCK
    if at + 32 <= width:
        _sum_32(out, matrix, terms, at, 0)
        at += 32
    if at + 16 <= width:
        _sum_16(out, matrix, terms, at, 0)
        at += 16
    if at + LANES < width and width >= 16:
        _sum_16(out, matrix, terms, width - 16, 16 - (width - at))
        return
    while at < width and width >= LANES:
        start = min(at, width - LANES)
        _sum_8(out, matrix, terms, start, at - start)
        at = start + LANES
    for single in range(at, width):
        _sum_1(out, matrix, terms, single, 0)


Compiler = Callable[[Callable[..., Any]], Any]
_jit: Any = partial(njit, error_model="numpy", no_cfunc_wrapper=True)
kernel: Compiler = _jit(cache=True, nogil=True)
# For parts of kernels that allocate nothing. Counting references to arrays would cost more than their work.
subkernel: Compiler = _jit(_nrt=False, no_cpython_wrapper=True)

# add_rows(out, matrix, rows): out += matrix[rows].sum(0), for int32 rows
# mix_rows(out, matrix, weights): out += weights @ matrix[: len(weights)], for float32 weights
add_rows = mix_rows = subkernel(_sum_rows)
