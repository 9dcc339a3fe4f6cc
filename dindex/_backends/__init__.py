"""The loops and kernels. Both back ends offer ``Backend``, and load on first use."""

from collections.abc import Iterable
from functools import cache
from importlib import import_module
from typing import Any, Protocol, cast

import numpy as np

from dindex._spec.arrays import Array
from dindex._spec.dtypes import DType
from dindex._spec.terms import Feed, Labels, Op, Term


class Backend(Protocol):
    """Ids are flat, contiguous and of any integer dtype but uint64.

    The caller allocates contiguous outputs, and makes no call that has no work to do.

    A method that returns a bool says whether all was well. It does not say what was wrong: the
    caller looks that up, off the fast path.
    """

    def take(self, x: Array, ids: Array, fill: Array, out: Array) -> bool:
        """``out[:, i] = x[:, ids[i]]`` for 3-d arrays, or the row ``fill`` if one is given."""

    def expand(self, ids: Array, on: Array, off: Array, prefix: bool, out: Array) -> bool:
        """Row ``i`` of ``out`` is on at ``ids[i]``, or before it if ``prefix``; off elsewhere."""

    def find_hot(self, x: Array, argmax: bool, fill: int, out: Array) -> bool:
        """Each row's only non-zero (else ``fill``), or its first largest value."""

    def check(self, labels: Labels, starts: Array = None, lengths: Array = None) -> bool:
        """Check the range of ids and their promise of order. Sorted ids can record their runs."""

    def table(
        self, shape: tuple[int, int], op: Op, value: Any, dtype: DType, ids: Iterable[Array]
    ) -> Array:
        """A table full of ``value``, in a wider dtype if the ``ids`` of its pushes need one."""

    def push(self, table: Array, op: Op, term: Term, feed: Feed, labels: Labels, new: bool) -> bool:
        """Fold each row's term into its id's row of ``table``, untouched so far if ``new``."""

    def scan(self, values: Array, ids: Array, out: Array) -> None:
        """Running sums of 2-d ``values``, starting again wherever the sorted ids change."""

    def assemble(self, digits: Array, bins: Array) -> Array:
        """The float64 sums that the states of a reproducible reduction stand for."""

    def cast(self, x: Array, dtype: DType) -> Array:
        """``x.astype(dtype)``, keeping subnormals."""


def backend_of(x: Array) -> Backend:
    return _load("cpu" if isinstance(x, np.ndarray) else "cuda")


@cache
def _load(name: str) -> Backend:
    return cast(Backend, import_module(f"{__name__}.{name}"))
