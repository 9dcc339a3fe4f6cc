"""The structs that several kernels share, and the settings that say what is in them."""

import math
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain
from typing import cast

from dindex._core import dtypes
from dindex._core.address import Address, Axis
from dindex._core.dtypes import FLOAT32, INT64, Constant, DType
from dindex._core.programs import Pointer, RowsArg, RowsMeta
from dindex._kernels.cuda import signatures
from dindex._kernels.cuda.abi import Settings
from dindex._kernels.cuda.policy import THREADS, int_for, vector_for
from dindex._kernels.cuda.signatures import Divisor, FillWords

#: The widest word that one instruction moves.
WORD = 16
_MODES = {"clip": 1, "wrap": 2}
_ALL_ONES = 2**64 - 1

_pack_divisor = cast(Callable[[int, int], Divisor], struct.Struct("2Q").pack)
_pack_source = signatures.source.packer()
pack_ids = signatures.flat_ids.packer()
#: Takes the addresses of the counts and of up to five other states.
pack_tables = cast(
    Callable[[Pointer, Pointer, Pointer, Pointer, Pointer, Pointer], signatures.Tables],
    struct.Struct("6Q").pack,
)


def divisor(n: int) -> Divisor:
    return _pack_divisor(n, _ALL_ONES // (n or 1))


def whole_words(bits: bytes) -> bytes:
    return bits + bytes(-len(bits) % 8)


def fill_words(fill: Constant | None, word: int) -> tuple[FillWords, Settings]:
    """Return the fewest whole words that a run of ``fill`` repeats after."""
    bits = bytes(1) if fill is None else fill.bits
    period = math.lcm(len(bits), word)
    pattern = FillWords(whole_words(bits * (period // len(bits))))
    return pattern, {"BYTES": word, "FILL_WORDS": period // word}


@dataclass(frozen=True, slots=True)
class AddressTemplate:
    """An ``Address`` of address.cuh, but for its two run-time lengths."""

    #: The points for each step along the outermost axis.
    inner: int
    settings: Settings
    #: What follows each of the lengths.
    _axes: bytes = field(repr=False)
    _coordinates: bytes = field(repr=False)
    _pack: Callable[..., signatures.Address] = field(repr=False)

    def pack(self, outer: int, length: int) -> signatures.Address:
        return self._pack(
            outer, _ALL_ONES // outer, self._axes,
            length, _ALL_ONES // (length or 1), self._coordinates, outer * self.inner,
        )  # fmt: skip


def address_template(address: Address, *others: int) -> AddressTemplate:
    """Pack what is fixed of an address. ``others`` are further numbers that ``Int`` must hold."""
    groups = address.axes, (*(address.coordinates or (Axis(1),)), address.columns)
    axes, coordinates = (
        b"".join(struct.pack("2Q4q", n, _ALL_ONES // (n or 1), *steps) for n, *steps in own)[16:]
        for own in groups
    )
    mode = _MODES.get(address.lookup.mode, 0)
    sizes = address.rows, address.points * address.columns.length, *chain(*chain(*groups))
    settings = {
        "Int": int_for(*sizes, *others),
        "Id": address.index_dtype,
        "AXES": len(address.axes),
        "COORDINATES": len(address.coordinates),
        "MODE": mode,
        "SIGNED": address.lookup.signed and not mode,
    }
    layout = struct.Struct(f"2Q{len(axes)}s2Q{len(coordinates)}sq")
    pack = cast(Callable[..., signatures.Address], layout.pack)
    return AddressTemplate(
        address.points // address.axes[0].length, settings, axes, coordinates, pack
    )


@dataclass(frozen=True, slots=True)
class SourceTemplate:
    """A ``Source`` of source.cuh, but for what a ``RowsArg`` brings."""

    width: int
    gap: int
    row_stride: int
    heads: int
    head_columns: Divisor = field(repr=False)
    settings: Settings

    def pack(self, rows: RowsArg) -> signatures.Source:
        values, length, column_stride, indices, weights, first = rows
        return _pack_source(
            length, self.width, self.gap, self.row_stride, column_stride, self.heads,
            self.head_columns, values, indices, weights, first,
        )  # fmt: skip


def source_template(
    rows: RowsMeta, number: DType, vector: int, streamed: bool, packed: bool = True
) -> SourceTemplate:
    """Describe rows that a thread reads as ``number``, ``vector`` columns at a time."""
    value, weight, width = FLOAT32 if rows.dtype is None else rows.dtype, rows.weights, rows.width
    settings = {
        "Value": value,
        "Index": INT64 if rows.indices is None else rows.indices,
        "Weight": FLOAT32 if weight is None else weight,
        "Product": value if weight is None else dtypes.promoted(value, weight),
        "Number": number,
        "VECTOR": vector,
        "PACKED": packed,
        "VALUED": rows.dtype is not None,
        "INDEXED": rows.indices is not None,
        "WEIGHTS": 0 if weight is None else vector if rows.heads == width else 1,
        "STREAMED": streamed and rows.indices is None,
    }
    gap, head_columns = -(-width // vector), divisor(width // rows.heads)
    return SourceTemplate(width, gap, rows.row_stride, rows.heads, head_columns, settings)


def itemsize_of(rows: RowsMeta) -> int:
    return 0 if rows.dtype is None else rows.dtype.itemsize


def vector_of(rows: RowsMeta) -> int:
    """Return the most columns that one aligned load can serve."""
    itemsize = itemsize_of(rows)
    if not itemsize or rows.column_stride != itemsize:
        return 1
    # Those share a weight, unless every column has its own.
    alike = rows.width if rows.heads == rows.width else rows.width // rows.heads
    return vector_for(WORD // itemsize, alike, (rows.row_stride | rows.misalignment) // itemsize)


def is_column_major(rows: RowsMeta) -> bool:
    """Return whether neighbouring rows lie closest together, and a column can occupy a block."""
    is_large = rows.indices is None and rows.width > 1 and rows.length >= THREADS
    return is_large and 0 < abs(rows.row_stride) < rows.column_stride


def sizes_of(rows: RowsMeta) -> tuple[int, ...]:
    """Return the numbers of a source that ``Int`` must hold."""
    return rows.length, rows.width, rows.row_stride, rows.column_stride
