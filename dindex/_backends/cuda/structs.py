"""The structs and settings that several kernels share, as their headers declare them."""

import math
import struct
from itertools import chain
from typing import Any, TypeAlias

from dindex._backends.cuda.launch import at
from dindex._backends.cuda.policy import THREADS, int_for, vector_for
from dindex._spec import dtypes
from dindex._spec.address import Address, Axis
from dindex._spec.arrays import concrete
from dindex._spec.dtypes import FLOAT32, INT64, Constant, DType
from dindex._spec.segments import RowSource

Settings: TypeAlias = dict[str, Any]
#: Bytes, and the settings that say what is in them.
Struct: TypeAlias = tuple[bytes, Settings]

_MODES = {"clip": 1, "wrap": 2}


def numbers(*values: int) -> bytes:
    return struct.pack(f"{len(values)}q", *values)


def divisor(n: int) -> bytes:
    return struct.pack("2Q", n, (2**64 - 1) // max(n, 1))


def padded(bits: bytes) -> bytes:
    return bits + bytes(-len(bits) % 8)


def fill_words(fill: Constant | None, word: int) -> Struct:
    """The fewest whole words that a run of ``fill`` repeats after."""
    bits = bytes(1) if fill is None else fill.bits
    period = math.lcm(len(bits), word)
    return padded(bits * (period // len(bits))), {"BYTES": word, "FILL_WORDS": period // word}


def of_address(address: Address, *others: int) -> Struct:
    """``others`` are further numbers that its ``Int`` must hold."""
    axes = (*address.axes, *(address.coordinates or (Axis(1),)), address.columns)
    packed = b"".join([divisor(axis.length) + numbers(*axis[1:]) for axis in axes])
    mode = _MODES.get(address.lookup.mode, 0)
    sizes = address.rows, address.points * address.columns.length, *chain(*axes)
    return packed + numbers(address.points), {
        "Int": int_for(*sizes, *others),
        "Id": address.index_dtype,
        "AXES": len(address.axes),
        "COORDINATES": len(address.coordinates),
        "MODE": mode,
        "SIGNED": address.lookup.signed and not mode,
    }


class Source:
    """A ``Source`` of source.cuh: what a plan needs to know of a ``RowSource``."""

    def __init__(
        self,
        dtype: DType | None,
        shape: tuple[int, int],
        strides: tuple[int, ...],
        alignment: int,
        indices: DType | None = None,
        weights: DType | None = None,
        heads: int = 1,
    ) -> None:
        self.dtype, (self.rows, self.width), self.strides = dtype, shape, strides
        self.indices, self._weights, self._heads = indices, weights, heads
        self.itemsize = 0 if dtype is None else dtype.itemsize
        #: The most columns that one aligned load can serve.
        self.vector = 1
        if self.itemsize and strides[1] == self.itemsize:
            stride = (strides[0] | alignment) // self.itemsize
            # Those share a weight, unless every column has its own.
            alike = self.width if heads == self.width else self.width // heads
            self.vector = vector_for(16 // self.itemsize, alike, stride)

    @classmethod
    def of(cls, source: RowSource) -> "Source":
        values, _, indices, weights, _ = source
        if values is None:
            return cls(None, (0, 1), (0, 0), 16)
        return cls(
            values.dtype, (len(values), values.shape[1]), concrete(values).strides, at(values) & 15,
            None if indices is None else indices.dtype, None if weights is None else weights.dtype,
            1 if weights is None else math.prod(weights.shape[1:]),
        )  # fmt: skip

    @property
    def by_columns(self) -> bool:
        """Whether neighbouring rows lie closest together, and a column can occupy a block."""
        return (
            self.indices is None
            and self.width > 1
            and self.rows >= THREADS
            and 0 < abs(self.strides[0]) < abs(self.strides[1])
        )

    @property
    def spaceable(self) -> bool:
        """Whether a thread could as well take columns that are no neighbours."""
        return bool(self.itemsize) and self._heads == 1 and not self.by_columns

    @property
    def sizes(self) -> tuple[int, ...]:
        """The numbers that its ``Int`` must hold."""
        return self.rows, self.width, *self.strides

    def struct(self, number: DType, vector: int, streamed: bool, packed: bool = True) -> Struct:
        """Its fixed part, which ``pointers`` must follow."""
        value, weight = FLOAT32 if self.dtype is None else self.dtype, self._weights
        product = value if weight is None else dtypes.promoted(value, weight)
        fixed = numbers(self.rows, self.width, -(-self.width // vector), *self.strides, self._heads)
        return fixed + divisor(self.width // self._heads), {
            "Value": value,
            "Index": INT64 if self.indices is None else self.indices,
            "Weight": FLOAT32 if weight is None else weight,
            "Product": product,
            "Number": number,
            "VECTOR": vector,
            "PACKED": packed,
            "VALUED": self.dtype is not None,
            "INDEXED": self.indices is not None,
            "WEIGHTS": 0 if weight is None else vector if self._heads == self.width else 1,
            "STREAMED": streamed and self.indices is None,
        }


def pointers(source: Any) -> tuple[int, int, int, int]:
    """The part of a ``Source`` that each call brings."""
    values, first, indices, weights, _ = source
    return (
        0 if values is None else values.data.ptr,
        0 if indices is None else indices.data.ptr,
        0 if weights is None else weights.data.ptr,
        first,
    )
