"""Programs: eager plans as typed data, which serve inputs of any length.

A planner takes the *metadata* of a call, which holds dtypes, row widths, layouts and size classes
but no exact length, and returns a frozen program. A front end finds that with ``program_for``, and
calls it with a ``Context``, pointers and lengths. So NumPy, CuPy and PyTorch run the same programs,
and a batch of a new size plans nothing.

A program trusts its arguments. Its caller selects the device, checks that the lengths agree, keeps
every array alive until the call returns, and runs no program on an empty array. A program that
meets a bad index raises ``Rejected``, and waits for a GPU only if it could meet one.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, NewType, ParamSpec, Protocol, TypeVar, cast

from dindex._core.dtypes import DType
from dindex._core.errors import UNBOUNDED

P = ParamSpec("P")
Program = TypeVar("Program", covariant=True)

#: The address of an array's first element, on the host or on the current GPU.
Pointer = NewType("Pointer", int)
NULL = Pointer(0)

#: Up to this length a size class is a power of two. Beyond it, there are four for each doubling.
_COARSE_UP_TO = 1 << 20


class Context(NamedTuple):
    """Where a program runs, and where its temporary buffers come from."""

    #: Returns an object that owns so many new bytes, and their address, which is a multiple of 16.
    allocate: Callable[[int], tuple[object, Pointer]]
    #: The handle of a CUDA stream.
    stream: int = 0


def size_class(length: int) -> int:
    """Round a length up to the largest one that shares its programs."""
    bits = (length - 1).bit_length()
    if length <= _COARSE_UP_TO:
        return 1 << bits
    return (length - 1 >> bits - 3) + 1 << bits - 3


class _ProgramFor(Protocol):
    def __call__(
        self, device: int | None, planner: Callable[P, Program], *args: P.args, **kwargs: P.kwargs
    ) -> Program:
        """Return the program that ``planner`` makes on the current device, which is ``device``."""

    def cache_clear(self) -> None: ...


@lru_cache(1024)
def _program_for(device: int | None, planner: Callable[..., Any], *args: Any) -> Any:
    return planner(*args)


#: Its arguments are the key, so they must be checked, plain and immutable values.
program_for = cast(_ProgramFor, _program_for)


class RowsMeta(NamedTuple):
    """What a planner knows of a ``RowSource`` whose values have two axes."""

    #: ``None`` if only positions and counts are asked for.
    dtype: DType | None
    #: The size class of the number of rows of the values.
    length: int
    width: int
    #: In bytes. The stride of columns that are not adjacent is an upper bound on its magnitude.
    row_stride: int
    column_stride: int
    #: The address of the values, modulo 16.
    misalignment: int = 0
    indices: DType | None = None
    weights: DType | None = None
    #: The number of weights for each row.
    heads: int = 1
    drop: bool = False


class RowsArg(NamedTuple):
    """The rest of a ``RowSource``. Its indices and weights are contiguous."""

    values: Pointer
    length: int
    column_stride: int
    indices: Pointer = NULL
    weights: Pointer = NULL
    first: int = 0


class SegmentsMeta(NamedTuple):
    """What a planner knows of a ``SegmentIndex``."""

    #: The dtype of the ids, if it has any.
    ids: DType | None
    #: The size classes of the numbers of rows and of segments.
    rows: int
    size: int
    sorted: bool = False
    drop: bool = False
    checked: bool = False
    signed: bool = False
    #: The address of the ids, modulo 16.
    misalignment: int = 0
    #: Whether it has offsets or a period, so that the rows of each segment are adjacent.
    has_runs: bool = False
    #: Whether no segment has more than one row.
    exclusive: bool = False
    #: Whether it serves many calls, so that its CSR form is made only once.
    reused: bool = False

    @property
    def needs_check(self) -> bool:
        return not self.checked and (self.sorted or not self.drop)


class SegmentsArg(NamedTuple):
    """The rest of a ``SegmentIndex``. Its ids are contiguous."""

    rows: int
    size: int
    ids: Pointer
    #: Its own offsets, or the CSR form of its ids if the program ``uses_csr``.
    offsets: Pointer = NULL
    order: Pointer = NULL
    period: int = 0
    longest: int = UNBOUNDED


class TableMeta(NamedTuple):
    """One side of a dot product: a table with the axes (rows, heads, width), and its indices."""

    dtype: DType
    heads: int
    width: int
    strides: tuple[int, ...]
    misalignment: int
    indices: DType


class TableArg(NamedTuple):
    """The rest of that side: the table's address and rows, and the address of its indices."""

    values: Pointer
    length: int
    indices: Pointer


class FeaturesArg(NamedTuple):
    """The contiguous values of a bag for each sample of each feature in turn."""

    entries: int
    features: int
    samples: int
    values: Pointer
    lengths: Pointer
    #: Each feature's first row of the table and then the table's length, as int64.
    edges: Pointer


class IndexProgram(Protocol):
    """A gather, a scatter or a bounds check. ``outer`` and ``length`` are ``Address.lengths``."""

    def __call__(
        self,
        context: Context,
        x: Pointer,
        indices: Pointer,
        other: Pointer,
        outer: int,
        length: int,
        /,
    ) -> None: ...


class SegmentProgram(Protocol):
    """A reduction, a softmax or a gradient. ``out`` and ``extra`` are contiguous and aligned.

    ``extra`` has a row for each segment, if the planner asks for one: a gradient, or counts.
    """

    @property
    def uses_csr(self) -> bool:
        """Return whether the caller must pass the CSR form of reused ids."""

    def __call__(
        self,
        context: Context,
        rows: RowsArg,
        segments: SegmentsArg,
        out: Pointer,
        extra: Pointer = NULL,
        /,
    ) -> None: ...


class IdsProgram(Protocol):
    """A check of segment ids, or their expansion from offsets into ``out``."""

    def __call__(self, context: Context, segments: SegmentsArg, out: Pointer = NULL, /) -> None: ...


class OffsetsProgram(Protocol):
    """Checked int64 offsets for ``count`` runs, from their lengths or from other offsets."""

    def __call__(
        self, context: Context, given: Pointer, stride: int, count: int, most: int, out: Pointer, /
    ) -> tuple[int, int, int]:
        """Return the first offset, the last one, and an upper bound on the runs' lengths."""


class FeaturesProgram(Protocol):
    """The offsets of the bags of many features, each value's row and bag, and each bag's run."""

    def __call__(
        self,
        context: Context,
        given: FeaturesArg,
        offsets: Pointer,
        rows: Pointer,
        ids: Pointer,
        runs: Pointer,
        /,
    ) -> tuple[int, int]:
        """Return the sum of the lengths, and an upper bound on each."""


class DotProgram(Protocol):
    def __call__(
        self, context: Context, a: TableArg, b: TableArg, pairs: int, out: Pointer, /
    ) -> None: ...


class OneHotProgram(Protocol):
    def __call__(
        self, context: Context, ids: Pointer, count: int, depth: int, out: Pointer, /
    ) -> None: ...


class RaggedProgram(Protocol):
    """A move between ``rows`` back-to-back rows and a batch of ``sequences`` times ``places``."""

    def __call__(
        self,
        context: Context,
        x: Pointer,
        offsets: Pointer,
        out: Pointer,
        sequences: int,
        places: int,
        rows: int,
        /,
    ) -> None: ...
