"""The few primitives for compiled kernels that numba cannot make fast by itself.

A numba loop that sums rows loads and stores its total for every row. These keep a block of the total in
vector registers instead. Each element is still summed in row order, so the block size changes no result.
The last axis of every array must be contiguous, and nothing is bounds-checked.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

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

        def splat(value: Any, kind: Any) -> Any:
            first = builder.insert_element(kind(None), value, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, integers(None))

        before = builder.load(block(out.data), align=4)
        total = cgutils.alloca_once_value(builder, before)
        row_bytes, indexed = builder.extract_value(matrix.strides, 0), signature.args[2].dtype == types.int32
        with cgutils.for_range(builder, terms.nitems) as loop:
            term = builder.load(builder.gep(terms.data, [loop.index]))
            row = builder.sext(term, row_bytes.type) if indexed else loop.index
            start = cgutils.pointer_add(builder, matrix.data, builder.mul(row, row_bytes))
            values = builder.load(block(start), align=4)
            if not indexed:
                values = builder.fmul(values, splat(term, floats), flags=["contract"])
            builder.store(builder.fadd(builder.load(total), values, flags=["contract"]), total)
        skipped = splat(builder.trunc(skip, ir.IntType(32)), integers)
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
kernel: Compiler = njit(cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
# For parts of kernels that allocate nothing. Counting references to arrays would cost more than their work.
subkernel: Compiler = njit(error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)

# add_rows(out, matrix, rows): out += matrix[rows].sum(0), for int32 rows
# mix_rows(out, matrix, weights): out += weights @ matrix[: len(weights)], for float32 weights
add_rows = mix_rows = subkernel(_sum_rows)


@subkernel
def add_span(vector: Any, start: int, values: Any, at: int, length: int, factor: float) -> None:
    ours, theirs = vector[start : start + length], values[at : at + length]
    for index in range(length):
        ours[index] += factor * theirs[index]


@subkernel
def take_span(vector: Any, start: int, values: Any, at: int, length: int) -> None:
    ours, theirs = vector[start : start + length], values[at : at + length]
    for index in range(length):
        theirs[index] = ours[index]
        ours[index] = 0


@subkernel
def take_difference_span(weights: Any, reference: Any, start: int, values: Any, at: int, length: int) -> None:
    ours, base, theirs = (
        weights[start : start + length],
        reference[start : start + length],
        values[at : at + length],
    )
    for index in range(length):
        theirs[index] = ours[index] - base[index]
        ours[index] = base[index]
