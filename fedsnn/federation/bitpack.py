"""Whole numbers in few bits: at a fixed width, or ascending positions in the Elias-Fano code."""

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]


def packed_size(count: int, bits: int) -> int:
    return -(-count * bits // 8)


def pack(numbers: NDArray[np.integer], bits: int) -> Bytes:
    if bits in (8, 16):
        return numbers.astype(f"<u{bits // 8}").view(np.uint8)
    digits = np.unpackbits(numbers.astype("<u4").view(np.uint8).reshape(-1, 4), 1, bits, "little")
    return np.packbits(digits, bitorder="little")


def unpack(data: Bytes, count: int, bits: int) -> NDArray[np.int64]:
    if bits in (8, 16):
        return data.view(f"<u{bits // 8}").astype(np.int64)
    digits = np.zeros((count, 32), np.uint8)
    digits[:, :bits] = np.unpackbits(data, count=count * bits, bitorder="little").reshape(count, bits)
    return np.packbits(digits, bitorder="little").view("<u4").astype(np.int64)


def _split(count: int, limit: int) -> tuple[int, int]:
    """How many low bits of each position are stored plainly, and how many bits all the high parts take."""
    low_bits = max((limit // max(count, 1)).bit_length() - 1, 0)
    return low_bits, count + (limit >> low_bits)


def positions_size(count: int, limit: int) -> int:
    """The bytes for `count` positions below `limit`: about 2 + log2(limit / count) bits each."""
    low_bits, high_bits = _split(count, limit)
    return packed_size(count, low_bits) + packed_size(high_bits, 1)


def pack_positions(positions: NDArray[np.int64], limit: int) -> Bytes:
    low_bits, high_bits = _split(len(positions), limit)
    unary = np.zeros(high_bits, np.uint8)
    unary[(positions >> low_bits) + np.arange(len(positions))] = 1
    low = pack(positions & ((1 << low_bits) - 1), low_bits)
    return np.concatenate([low, np.packbits(unary, bitorder="little")])


def unpack_positions(data: Bytes, count: int, limit: int) -> NDArray[np.int64]:
    low_bits, _ = _split(count, limit)
    low, unary = np.split(data, [packed_size(count, low_bits)])
    ones = np.flatnonzero(np.unpackbits(unary, bitorder="little").view(bool))
    if len(ones) != count:
        raise ValueError(f"it lists {len(ones)} positions, not {count}")
    positions = (ones - np.arange(count)) << low_bits | unpack(low, count, low_bits)
    if (np.diff(positions) <= 0).any():
        raise ValueError("its positions do not ascend")
    return positions
