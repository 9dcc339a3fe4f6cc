"""A ``Feed`` as feed.cuh takes it: a struct, and the settings that say what is in it."""

import struct
from typing import Any, NamedTuple

import numpy as np

from dindex._backends.cuda.launch import address
from dindex._backends.cuda.nvrtc import Settings
from dindex._backends.cuda.policy import vector_for
from dindex._spec.arrays import Array
from dindex._spec.dtypes import FLOAT32, INT64
from dindex._spec.terms import DIGIT_BITS, NONFINITE_BIN, Feed, Term

DIGIT_SETTINGS = (("DIGIT_BITS", DIGIT_BITS), ("NONFINITE_BIN", NONFINITE_BIN))
# The fields of ``Feed``. A launch takes plain bytes several times faster than a structured dtype.
_FIELDS = struct.Struct("11q")
_BYTES = np.dtype(f"V{_FIELDS.size}")


class Terms(NamedTuple):
    """The terms of a feed for a table of ``width`` columns, in ``order`` if that is given."""

    term: Term
    feed: Feed
    width: int
    order: Array = None

    @property
    def reads_values(self) -> bool:
        return self.term not in (Term.ONE, Term.POSITION)

    @property
    def digits(self) -> int:
        return self.width // self.feed.values.shape[1] if self.term is Term.DIGITS else 1

    @property
    def vector(self) -> int:
        """How many columns of the table one aligned load can serve."""
        x = self.feed.values
        if not self.reads_values or self.width == 1:
            return 1
        reads = vector_for(4, x.shape[1], (x.strides[0] | x.data.ptr) // x.itemsize)
        return min(8, self.digits * (reads if x.strides[1] == x.itemsize else 1))

    @property
    def is_column(self) -> bool:
        """Whether the terms come straight from one packed and aligned column."""
        x, _, index, weights, _ = self.feed
        plain = self.order is None and index is None and weights is None
        packed = self.reads_values and x.strides[0] == x.itemsize and x.data.ptr % 16 == 0
        return plain and packed and self.width == 1

    def settings(self) -> Settings:
        values, _, index, weights, _ = self.feed
        weighted = weights is not None and self.reads_values
        return (
            *DIGIT_SETTINGS,
            ("TERM", self.term),
            ("DIGITS", self.digits),
            ("Value", values.dtype if self.reads_values else FLOAT32),
            ("Index", INT64 if index is None else index.dtype),
            ("Weight", weights.dtype if weighted else FLOAT32),
            ("ORDERED", self.order is not None),
            ("INDEXED", index is not None),
            ("WEIGHTED", weighted),
            ("STREAMED", index is None),
        )

    def packed(self, drop: bool) -> np.ndarray[Any, Any]:
        x, first, index, weights, bins = self.feed
        layout = (0, 0, 0, 0)
        if x is not None:
            layout = (x.data.ptr, len(x), x.strides[0] // x.itemsize, x.strides[1] // x.itemsize)
        pointers = address(self.order), address(index), address(weights), address(bins)
        return np.frombuffer(_FIELDS.pack(*layout, *pointers, first, self.width, drop), _BYTES)
