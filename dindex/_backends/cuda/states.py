"""A ``Reduction`` as folds.cuh takes it."""

import struct
from typing import NamedTuple

from dindex._backends.cuda import structs
from dindex._backends.cuda.launch import Kernels, Launch
from dindex._spec import dtypes
from dindex._spec.dtypes import Constant, DType
from dindex._spec.reducers import DRIFT, Fold, Reduction, State
from dindex._spec.terms import DIGIT_BITS, NONFINITE_BIN, digits_kept


class Folding(NamedTuple):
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
        """The addresses in ``Tables`` beside that of the counts."""
        return max(len(self.reduction.states) - self.reduction.counts, 3)

    def cell_of(self, state: State) -> DType:
        return self.cell if state is self.reduction.lead else state.dtype(self.reduction.reads)

    def term_settings(self, state: State) -> structs.Settings:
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

    def struct(self) -> structs.Struct:
        """A ``Finish``."""
        reduction, fill = self.reduction, self.fill or dtypes.zero(self.result)
        fixed = struct.pack("d", reduction.ddof) + structs.padded(fill.bits)
        return fixed, self.term_settings(reduction.lead) | {
            "KEPT": digits_kept(reduction.reads),
            "FINISH": reduction.reducer.finish,
            "Number": self.number,
            "Bound": reduction.reads,
            "Result": self.result,
            "TABLES": self.tables,
            "FILLED": self.fill is not None,
        }

    def finisher(self, size: int, width: int) -> Launch:
        """Takes the addresses of the counts, of three other tables, and of the result."""
        finish, settings = self.struct()
        fixed = structs.numbers(size * width) + structs.divisor(width) + finish
        return Kernels("finish", settings).launcher(size * width, fixed, 5)
