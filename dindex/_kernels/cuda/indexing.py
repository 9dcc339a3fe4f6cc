"""The programs of gathers, of scatters that set, and of bounds checks. None knows a dtype."""

from collections.abc import Callable
from dataclasses import dataclass, field

from dindex._core.address import Address
from dindex._core.dtypes import UINT32, UINT64
from dindex._core.programs import Context, Pointer
from dindex._kernels.cuda import policy, signatures
from dindex._kernels.cuda.launch import Kernel, load, zero
from dindex._kernels.cuda.policy import IN_FLIGHT
from dindex._kernels.cuda.signatures import Claims, FillWords
from dindex._kernels.cuda.status import ErrorFlag, error_flag
from dindex._kernels.cuda.structs import WORD, AddressTemplate, address_template, fill_words

#: Up to this many rows for each point, a slot for each row takes no more room than hashing.
DIRECT_ROWS = 4


@dataclass(frozen=True, slots=True)
class BoundsCheck:
    """A kernel that only checks indices."""

    address: AddressTemplate
    kernel: Kernel[signatures.Address, Pointer, Pointer]

    def launch(
        self, stream: int, indices: Pointer, outer: int, length: int, flag: ErrorFlag
    ) -> None:
        threads = -(-outer * self.address.inner // IN_FLIGHT)
        self.kernel(stream, threads, self.address.pack(outer, length), indices, flag.status)

    def __call__(
        self, context: Context, x: Pointer, indices: Pointer, _: Pointer, outer: int, length: int
    ) -> None:
        self.launch(context.stream, indices, outer, length, flag := error_flag(True))
        flag.wait(context.stream)


@dataclass(frozen=True, slots=True)
class Guard:
    """How a gather or a scatter checks its indices: not at all, as it works, or ``first``."""

    needs_check: bool
    first: BoundsCheck | None

    def begin(self, stream: int, indices: Pointer, outer: int, length: int) -> ErrorFlag:
        flag = error_flag(self.needs_check)
        if self.first:
            self.first.launch(stream, indices, outer, length, flag)
            flag.record(stream)
        return flag


@dataclass(frozen=True, slots=True)
class Gather:
    guard: Guard
    address: AddressTemplate
    #: The words for each step along the outermost axis.
    words: int
    fill: FillWords
    kernel: Kernel[signatures.Address, FillWords, Pointer, Pointer, Pointer, Pointer]

    def __call__(
        self, context: Context, x: Pointer, indices: Pointer, out: Pointer, outer: int, length: int
    ) -> None:
        stream, threads = context.stream, -(-outer * self.words // IN_FLIGHT)
        flag = self.guard.begin(stream, indices, outer, length)
        address = self.address.pack(outer, length)
        self.kernel(stream, threads, address, self.fill, x, indices, out, flag.status)
        flag.wait(stream)


@dataclass(frozen=True, slots=True)
class Scatter:
    """Each point claims its row, and then a second kernel acts for the last point of each row."""

    guard: Guard
    address: AddressTemplate
    slots: int
    slot_bytes: int
    pack: Callable[[signatures.Address, int, Pointer, Pointer], Claims] = field(repr=False)
    claim: Kernel[Claims, Pointer]
    #: The second kernel, of which there is one, and its threads for each point.
    write: Kernel[Claims, Pointer, Pointer] | None
    report: Kernel[Claims, Pointer] | None
    threads: int

    def __call__(
        self,
        context: Context,
        x: Pointer,
        indices: Pointer,
        other: Pointer,
        outer: int,
        length: int,
    ) -> None:
        stream = context.stream
        points = outer * self.address.inner
        nbytes = self.slots * self.slot_bytes
        _memory, slots = context.allocate(nbytes)
        flag = self.guard.begin(stream, indices, outer, length)
        claims = self.pack(self.address.pack(outer, length), self.slots - 1, slots, indices)
        zero(stream, slots, nbytes)
        self.claim(stream, points, claims, flag.status)
        if self.write:
            self.write(stream, points * self.threads, claims, x, other)
        if self.report:
            self.report(stream, points, claims, other)
        flag.wait(stream)


def plan_bounds_check(address: Address) -> BoundsCheck:
    template = address_template(address)
    return BoundsCheck(
        template, load(signatures.check, {**template.settings, "IN_FLIGHT": IN_FLIGHT})
    )


def plan_guard(address: Address, nbytes: int) -> Guard:
    """Plan the check that the mode asks for, beside work that moves ``nbytes``."""
    id_bytes = address.points * len(address.coordinates) * address.index_dtype.itemsize
    checked = address.lookup.mode == "raise"
    first = checked and policy.checks_first(id_bytes, nbytes)
    return Guard(checked, plan_bounds_check(address) if first else None)


def plan_gather(address: Address) -> Gather:
    address, word = address.in_words(WORD)
    template, columns = address_template(address), address.columns.length
    fill, of_fill = fill_words(address.lookup.fill, word)
    own = {"IN_FLIGHT": IN_FLIGHT, "WIDE": columns > 1, "PACKED": _is_packed(address, word)}
    kernel = load(signatures.gather, {**template.settings, **of_fill, **own})
    guard = plan_guard(address, 2 * address.points * columns * word)
    return Gather(guard, template, template.inner * columns, fill, kernel)


def plan_scatter(address: Address) -> Scatter:
    address, word = address.in_words(WORD)
    guard = plan_guard(address, 2 * address.points * address.columns.length * word)
    return _plan_claims(address, word, guard, writes=True)


def plan_last_points(address: Address) -> Scatter:
    return _plan_claims(address, WORD, Guard(False, None), writes=False)


def _plan_claims(address: Address, word: int, guard: Guard, writes: bool) -> Scatter:
    points, hashed = address.points, address.rows > DIRECT_ROWS * address.points
    slots = policy.ceil_pow2(2 * points) if hashed else address.rows
    point, template = UINT32 if points < 2**32 - 1 else UINT64, address_template(address)
    settings = {**template.settings, "BYTES": word, "Point": point, "HASHED": hashed}
    return Scatter(
        guard, template, slots, point.itemsize, signatures.claims.packer(settings),
        load(signatures.claim, settings),
        load(signatures.scatter, settings) if writes else None,
        None if writes else load(signatures.last_points, settings),
        address.columns.length,
    )  # fmt: skip


def _is_packed(address: Address, word: int) -> bool:
    """Return whether the other array's words follow one another."""
    for axis in (address.columns, *reversed(address.axes)):
        if axis.length > 1 and axis.other != word:
            return False
        word *= axis.length
    return True
