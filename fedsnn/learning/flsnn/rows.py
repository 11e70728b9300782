"""Sums of rows, inside compiled kernels.

A numba loop that sums rows loads and stores its total for every row. The row sums here keep a block of the
total in vector registers instead. Each element is still summed in row order, so the block size changes no
result. The last axis of every array must be contiguous, and nothing is bounds-checked.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from fedsnn.kernels.compiler import intrinsic, part
from fedsnn.kernels.packs import HALF_PACK, repeated

BLOCK = 64  # floats, which fill half of AVX2's registers
ADD, REPLACE = np.True_, np.False_  # numba would compile `sum_rows` anew for each plain bool


def _block_sum(*widths: int) -> Any:
    """out[block] += Σ_n matrix[terms[n], block] for integer terms, or terms[n] · matrix[n, block].

    The blocks have these widths. The first begins `at`, and a second ends at `stop`. They may overlap, since
    both are read before either is written. Unless `adds`, the sum replaces what `out` held.
    """
    kinds = [ir.VectorType(ir.FloatType(), width) for width in widths]

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        out, matrix, terms = (
            context.make_array(signature.args[n])(context, builder, args[n]) for n in range(3)
        )
        at, stop, adds = args[3:]
        starts = at, builder.sub(stop, stop.type(widths[-1]))

        def blocks(row: Any) -> list[Any]:
            pairs = zip(kinds, starts, strict=False)
            return [builder.bitcast(builder.gep(row, [start]), kind.as_pointer()) for kind, start in pairs]

        totals = [cgutils.alloca_once_value(builder, kind(None)) for kind in kinds]
        with builder.if_then(adds):
            for total, block in zip(totals, blocks(out.data), strict=True):
                builder.store(builder.load(block, align=4), total)
        row_bytes, indexed = builder.extract_value(matrix.strides, 0), signature.args[2].dtype == types.int32
        with cgutils.for_range(builder, terms.nitems) as loop:
            term = builder.load(builder.gep(terms.data, [loop.index]))
            row = builder.sext(term, row_bytes.type) if indexed else loop.index
            start = cgutils.pointer_add(builder, matrix.data, builder.mul(row, row_bytes))
            for total, block, width in zip(totals, blocks(start), widths, strict=True):
                values = builder.load(block, align=4)
                if not indexed:
                    values = builder.fmul(values, repeated(builder, term, width), flags=["contract"])
                builder.store(builder.fadd(builder.load(total), values, flags=["contract"]), total)
        for total, block in zip(totals, blocks(out.data), strict=True):
            builder.store(builder.load(total), block, align=4)

    @intrinsic
    def block_sum(_: Any, out: Any, matrix: Any, terms: Any, at: Any, stop: Any, adds: Any) -> Any:
        return types.void(out, matrix, terms, types.int64, types.int64, types.boolean), generate

    return block_sum


_sum_1, _sum_64 = _block_sum(1), _block_sum(BLOCK)
_sum_to_16, _sum_to_32, _sum_to_48, _sum_to_64, _sum_to_80 = (
    _block_sum(*widths) for widths in ((8, 8), (16, 16), (32, 16), (48, 16), (BLOCK, 16))
)


@part
def clear(values: Any) -> None:
    """Set all values to 0."""
    for index in range(len(values)):
        values[index] = 0


@part
def sum_rows(out: Any, matrix: Any, terms: Any, adds: np.bool_) -> None:
    """ADD a sum of the matrix's rows to `out`, or REPLACE that with it.

    It is `matrix[terms].sum(0)` for int32 terms, and `terms @ matrix[: len(terms)]` for float32 ones.
    """
    at, stop = 0, len(out)
    while stop - at > BLOCK + 16:
        _sum_64(out, matrix, terms, at, stop, adds)
        at += BLOCK
    if stop - at > BLOCK:
        _sum_to_80(out, matrix, terms, at, stop, adds)
    elif stop - at > 48:
        _sum_to_64(out, matrix, terms, at, stop, adds)
    elif stop - at > 32:
        _sum_to_48(out, matrix, terms, at, stop, adds)
    elif stop - at > 16:
        _sum_to_32(out, matrix, terms, at, stop, adds)
    elif stop - at >= HALF_PACK:
        _sum_to_16(out, matrix, terms, at, stop, adds)
    else:
        for single in range(at, stop):
            _sum_1(out, matrix, terms, single, stop, adds)
