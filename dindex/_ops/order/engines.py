"""What ``eager.py`` and ``lazy.py`` of this folder both offer, and the choice between them."""

from typing import Protocol

from dindex import _eager
from dindex._core.arrays import Array, Shape
from dindex._core.dtypes import Constant
from dindex._core.engine import Engine
from dindex._core.segments import SegmentIndex
from dindex._ops.order import eager


class OrderEngine(Protocol):
    def quantiles(
        self, rows: Array, index: SegmentIndex, q: tuple[float, ...], skipna: bool,
        fill: Constant | None, chunks: Shape | None = None, midpoint: bool = False,
    ) -> Array:  # fmt: skip
        """Return quantiles with the axes ``(len(q), segments, ...)``, in the dtype of a mean.

        With ``midpoint``, one between two values is their mean, as for ``np.median``.
        """

    def count_distinct(
        self, rows: Array, index: SegmentIndex, skipna: bool, fill: Constant | None,
        chunks: Shape | None = None,
    ) -> Array: ...  # fmt: skip

    def topk(
        self, rows: Array, index: SegmentIndex, k: int, largest: bool, skipna: bool, fill: Constant,
        chunks: Shape | None = None,
    ) -> tuple[Array, Array]:  # fmt: skip
        """Return values and positions, with the axes ``(segments, k, ...)``."""

    def argsort(self, values: Array, index: SegmentIndex, descending: bool, /) -> Array: ...


def order_engine(e: Engine) -> OrderEngine:
    if e is _eager:
        return eager
    from dindex._ops.order import lazy

    return lazy
