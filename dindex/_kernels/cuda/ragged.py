"""The program that moves rows between back-to-back sequences and a padded batch."""

from dataclasses import dataclass

from dindex._core.dtypes import Constant
from dindex._core.indexing import Ragged
from dindex._core.programs import Context, Pointer
from dindex._kernels.cuda import policy, signatures
from dindex._kernels.cuda.launch import Kernel, load
from dindex._kernels.cuda.policy import IN_FLIGHT
from dindex._kernels.cuda.signatures import Divisor, FillWords
from dindex._kernels.cuda.structs import WORD, divisor, fill_words


@dataclass(frozen=True, slots=True)
class MoveRagged:
    #: The words in a row.
    words: int
    fill: FillWords
    kernel: Kernel[int, Divisor, Divisor, FillWords, Pointer, Pointer, Pointer]

    def __call__(
        self, context: Context, x: Pointer, offsets: Pointer, out: Pointer, sequences: int,
        places: int, rows: int,
    ) -> None:  # fmt: skip
        sequence, row = divisor(places * self.words), divisor(self.words)
        total = sequences * places * self.words
        self.kernel(
            context.stream, -(-total // IN_FLIGHT), total, sequence, row, self.fill, x, offsets, out
        )


def plan_ragged(
    way: Ragged, row_bytes: int, misalignment: int, fill: Constant | None, nbytes: int
) -> MoveRagged:
    word = policy.vector_for(WORD, misalignment, row_bytes)
    pattern, settings = fill_words(fill, word)
    own = {"WAY": way.value, "IN_FLIGHT": IN_FLIGHT, "Int": policy.int_for(nbytes // word)}
    return MoveRagged(row_bytes // word, pattern, load(signatures.ragged, {**settings, **own}))
