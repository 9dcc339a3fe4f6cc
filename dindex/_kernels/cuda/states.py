"""A ``Reduction`` as folds.cuh takes it."""

import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from dindex._core import dtypes
from dindex._core.dtypes import Constant, DType
from dindex._core.programs import Pointer
from dindex._core.reducers import DRIFT, Fold, Reduction, State
from dindex._core.terms import DIGIT_BITS, NONFINITE_BIN, digits_kept
from dindex._kernels.cuda import signatures, structs
from dindex._kernels.cuda.abi import Settings
from dindex._kernels.cuda.launch import Kernel, load
from dindex._kernels.cuda.signatures import Divisor, Finish, Tables

#: What a fold writes to. For states: the counts, five other tables, and the earlier counts.
#: For a result: any counts to keep, the result, and the gradient that its rows are to get.
Outputs: TypeAlias = tuple[Pointer, Pointer, Pointer, Pointer, Pointer, Pointer, Pointer]


class Emit(IntEnum):
    """What a fold writes: ``EMIT`` of cells.cuh."""

    ANSWERS = 0
    STATES = 1
    MORE_STATES = 2
    SOFTMAX = 3
    SOFTMAX_GRADIENT = 4
    GRADIENT = 5
    SPLIT_GRADIENT = 6


@dataclass(frozen=True, slots=True)
class Finisher:
    """The kernel that makes answers from the tables of states."""

    width: int
    columns: Divisor
    finish: Finish
    kernel: Kernel[int, Divisor, Finish, Tables, Pointer]

    def __call__(self, stream: int, size: int, tables: Tables, out: Pointer) -> None:
        cells = size * self.width
        self.kernel(stream, cells, cells, self.columns, self.finish, tables, out)


class Folding(NamedTuple):
    """A reduction, with the dtypes and the fill value that its kernels are compiled for."""

    reduction: Reduction
    #: The dtype of the first state beside the count, which may be wider than its own.
    cell: DType
    result: DType
    fill: Constant | None = None

    @classmethod
    def of(cls, reduction: Reduction, fill: Constant | None = None) -> "Folding":
        return cls(reduction, reduction.lead.dtype(reduction.reads), reduction.dtype, fill)

    @property
    def number(self) -> DType:
        return dtypes.widened(self.reduction.reads)

    @property
    def state_bytes(self) -> int:
        """Of one column's states, without their count."""
        _, *others = self.reduction.states[self.reduction.counts :]
        tables = [self.reduction.table(state, 1) for state in others]
        own = self.cell.itemsize + sum(table.dtype.itemsize * table.columns for table in tables)
        # Each part of a complex number's digits is padded apart, and a summary keeps a centre.
        own += 8 * (self.reduction.reproducible and self.number.kind == "c")
        return own + 8 * (self.reduction.fold is Fold.SUMMARY and DRIFT in others)

    @property
    def tables(self) -> int:
        """The tables of states beside that of the counts."""
        return max(len(self.reduction.states) - self.reduction.counts, 3)

    def cell_of(self, state: State) -> DType:
        return self.cell if state is self.reduction.lead else state.dtype(self.reduction.reads)

    def term_settings(self, state: State) -> Settings:
        """Those of terms.cuh, and what the state's cell is. The lead state also counts."""
        reduction = self.reduction
        return {
            "OP": state.op,
            "TERM": state.term,
            "FOLD": reduction.fold,
            "DIGIT_BITS": DIGIT_BITS,
            "NONFINITE_BIN": NONFINITE_BIN,
            "SKIPNA": reduction.skipna,
            "COUNTED": reduction.counts and state is reduction.lead,
            "Cell": self.cell_of(state),
        }

    def settings(self) -> Settings:
        """Return those of folds.cuh."""
        reduction = self.reduction
        return {
            **self.term_settings(reduction.lead),
            "KEPT": digits_kept(reduction.reads),
            "FINISH": reduction.reducer.finish,
            "Number": self.number,
            "Bound": reduction.reads,
            "Result": self.result,
            "TABLES": self.tables,
            "FILLED": self.fill is not None,
        }

    def finish(self) -> Finish:
        fill = self.fill or dtypes.zero(self.result)
        return Finish(struct.pack("d", self.reduction.ddof) + structs.whole_words(fill.bits))

    def finisher(self, width: int) -> Finisher:
        kernel = load(signatures.finish, self.settings())
        return Finisher(width, structs.divisor(width), self.finish(), kernel)
