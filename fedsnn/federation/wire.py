"""Messages as bytes. They hold only what is sent, and their lengths are the traffic that a run reports.

    header     version, form, bits, whether values are weights (1 byte each); entries, examples (4 bytes each)
    selection  a bit for each group, or the entries' positions; padded to 4 bytes
    values     synaptic values as float32 or rounded, then the values that are always sent, as float32

A downlink is a bit for each client, set if the server heard it, padded to 4 bytes, and then a message.
"""

import struct
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedsnn.federation import bitpack, rounding
from fedsnn.federation.bitpack import Bytes
from fedsnn.federation.selection import Selection, Selector
from fedsnn.learning.layout import Vector

VERSION = 1
HEADER = struct.Struct("<BBBBII")
GROUPS, ENTRIES = 0, 1
UNROUNDED = 32


class MalformedMessage(ValueError):
    pass


class Message(NamedTuple):
    selection: Selection
    values: Vector
    is_weights: bool = False  # otherwise a difference from the global weights
    examples: int = 0  # in the sender's shard


def encode(
    message: Message,
    selector: Selector,
    bits: int | None = None,
    generator: np.random.Generator | None = None,
) -> Bytes:
    """`bits` rounds the synaptic values, with draws from `generator`."""
    selection, values = message.selection, message.values
    if selection.entries is None:
        form, entries, size = GROUPS, 0, _padded(bitpack.packed_size(selector.layout.groups, 1))
        listed = sum(1 << group for group in selection.groups or ()).to_bytes(size, "little")
    else:
        form, entries = ENTRIES, selection.synaptic
        listed = bitpack.pack_positions(selection.entries, selector.layout.size).tobytes()
        listed = listed.ljust(_padded(len(listed)), b"\0")
    header = HEADER.pack(VERSION, form, bits or UNROUNDED, message.is_weights, entries, message.examples)
    parts = [np.frombuffer(header + listed, np.uint8)]
    if bits and selection.synaptic:
        assert generator is not None
        parts.append(rounding.round_values(values[: selection.synaptic], bits, generator))
        values = values[selection.synaptic :]
    return np.concatenate([*parts, values.view(np.uint8)])


def decode(data: Bytes, selector: Selector) -> Message:
    try:
        version, form, bits, is_weights, entries, examples = HEADER.unpack_from(data.data)
        if (
            version != VERSION
            or form > ENTRIES
            or is_weights > 1
            or not (1 <= bits <= 16 or bits == UNROUNDED)
        ):
            raise ValueError("its header is not one that this version writes")
        selection, body = _decode_selection(data[HEADER.size :], form, entries, selector)
        count = selection.synaptic
        synaptic_bytes = 4 * count if bits == UNROUNDED else rounding.rounded_size(count, bits)
        if len(body) != synaptic_bytes + 4 * selector.always_sent:
            raise ValueError(f"{len(body)} bytes cannot be its {selection.size} values")
    except (struct.error, ValueError) as error:
        raise MalformedMessage(str(error)) from error
    if bits == UNROUNDED:
        values = body.view(np.float32)
    else:
        synaptic = rounding.restore_values(body[:synaptic_bytes], count, bits)
        values = np.concatenate([synaptic, body[synaptic_bytes:].view(np.float32)])
    return Message(selection, values, bool(is_weights), examples)


def _decode_selection(data: Bytes, form: int, entries: int, selector: Selector) -> tuple[Selection, Bytes]:
    layout = selector.layout
    if entries > (layout.size if form == ENTRIES else 0):
        raise ValueError(f"it cannot have {entries} entries")
    size = (
        bitpack.packed_size(layout.groups, 1)
        if form == GROUPS
        else bitpack.positions_size(entries, layout.size)
    )
    if len(data) < _padded(size):
        raise ValueError("it ends within its selection")
    if form == GROUPS:
        flags = int.from_bytes(data[: _padded(size)].tobytes(), "little")
        selection = selector.groups(group for group in range(flags.bit_length()) if flags >> group & 1)
    else:
        selection = selector.ascending_entries(bitpack.unpack_positions(data[:size], entries, layout.size))
    return selection, data[_padded(size) :]


def with_receipts(heard: NDArray[np.bool_], message: Bytes) -> Bytes:
    receipts = np.packbits(heard, bitorder="little")
    return np.concatenate([receipts, np.zeros(-len(receipts) % 4, np.uint8), message])


def split_receipts(downlink: Bytes, clients: int) -> tuple[NDArray[np.uint8], Bytes]:
    size = _padded(bitpack.packed_size(clients, 1))
    return np.unpackbits(downlink[:size], count=clients, bitorder="little"), downlink[size:]


def _padded(size: int) -> int:
    return size + -size % 4
