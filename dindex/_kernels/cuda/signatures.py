# mypy: disable-error-code=empty-body
"""The parameters of every kernel, and the fields of the structs among them.

These declarations give mypy the type of each launch and give a launch its layout. A test compares
them, by name and offset, with what NVRTC makes of the kernels. Every field takes 8 bytes or a
multiple of that.
"""

from typing import NewType

from dindex._core.programs import Pointer
from dindex._kernels.cuda.abi import kernel, opaque, struct

Divisor = NewType("Divisor", bytes)
Address = NewType("Address", bytes)
FillWords = NewType("FillWords", bytes)
Pattern = NewType("Pattern", bytes)
Patterns = NewType("Patterns", bytes)
Finish = NewType("Finish", bytes)
Tables = NewType("Tables", bytes)
Source = NewType("Source", bytes)
Ids = NewType("Ids", bytes)
LongRows = NewType("LongRows", bytes)
Claims = NewType("Claims", bytes)
Lengths = NewType("Lengths", bytes)
DotTable = NewType("DotTable", bytes)
Coding = NewType("Coding", bytes)
Coefficients = NewType("Coefficients", bytes)
Position = NewType("Position", bytes)
AtomicWork = NewType("AtomicWork", bytes)
GroupedWork = NewType("GroupedWork", bytes)
ScanWork = NewType("ScanWork", bytes)
SelectWork = NewType("SelectWork", bytes)

# Structs of arrays, which structs.py packs, and their sizes for a kernel's settings.
opaque(Divisor, lambda _: 16)
opaque(Address, lambda s: 48 * (s["AXES"] + max(s["COORDINATES"], 1) + 1) + 8)
opaque(FillWords, lambda s: -(-s["BYTES"] * s["FILL_WORDS"] // 8) * 8)
opaque(Pattern, lambda _: 16)
opaque(Patterns, lambda _: 32)
opaque(Finish, lambda s: 8 + max(s["Result"].itemsize, 8))
opaque(Tables, lambda _: 48)

# fmt: off

@struct("Source")
def source(
    rows: int, width: int, gap: int, row_stride: int, column_stride: int, heads: int,
    head_columns: Divisor, values: Pointer, indices: Pointer, weights: Pointer, first: int,
) -> Source: ...

@struct("Ids")
def flat_ids(count: int, size: int, ids: Pointer) -> Ids: ...

# Gathers and scatters

@kernel("check")
def check(address: Address, indices: Pointer, status: Pointer) -> None: ...

@kernel("gather")
def gather(
    address: Address, fill: FillWords, x: Pointer, indices: Pointer, out: Pointer, status: Pointer
) -> None: ...

@struct("Claims")
def claims(address: Address, last_slot: int, slots: Pointer, indices: Pointer) -> Claims: ...

@kernel("scatter")
def claim(claims: Claims, status: Pointer) -> None: ...

@kernel("scatter")
def scatter(claims: Claims, x: Pointer, updates: Pointer) -> None: ...

@kernel("scatter")
def last_points(claims: Claims, out: Pointer) -> None: ...

# Reductions by atomics

@struct("LongRows")
def long_rows(slots: int, counters: int, header: Pointer) -> LongRows: ...

@kernel("prepare")
def prepare(
    address: Address, samplers: int, table_words: int, count_words: int, start: Pattern,
    rows: LongRows, indices: Pointer, table: Pointer, counts: Pointer,
) -> None: ...

@struct("Work")
def atomic_work(
    address: Address, tiles: int, slots: int, copies: int, low: int, high: int, is_last_pass: int,
    drops_ids: int, drops_indices: int, source: Source, indices: Pointer, table: Pointer,
    counts: Pointer, leads: Pointer,
) -> AtomicWork: ...

@kernel("atomic")
def atomic(work: AtomicWork, long_rows: LongRows, status: Pointer) -> None: ...

@kernel("finish")
def finish(cells: int, width: Divisor, finish: Finish, tables: Tables, out: Pointer) -> None: ...

@kernel("broadcast")
def broadcast(
    vectors: Divisor, source: Source, ids: Ids, tables: Tables, out: Pointer, g: Pointer
) -> None: ...

@kernel("divide")
def divide(
    cells: int, width: Divisor, period: int, offsets: Pointer, counts: Pointer, x: Pointer,
    out: Pointer,
) -> None: ...

# Reductions by offsets

@struct("Work")
def grouped_work(
    size: int, rows: int, period: int, span_bits: int, spans: int, groups: Divisor,
    vectors: Divisor, finish: Finish, source: Source, offsets: Pointer, order: Pointer,
    owners: Pointer, partials: Pointer, tables: Tables, earlier_counts: Pointer,
) -> GroupedWork: ...

@kernel("grouped")
def grouped(work: GroupedWork, status: Pointer) -> None: ...

@kernel("grouped")
def merge_partials(stride: int, reach: int, depth: int, work: GroupedWork) -> None: ...

@kernel("grouped")
def broadcast_to_rows(work: GroupedWork) -> None: ...

# From ids and lengths to offsets, and back

@kernel("borders")
def borders(count: int, size: int, ids: Pointer, offsets: Pointer, status: Pointer) -> None: ...

@kernel("group_few")
def group_few(
    per_block: int, ids: Ids, offsets: Pointer, order: Pointer, status: Pointer
) -> None: ...

@kernel("group_many")
def count(ids: Ids, counts: Pointer, ranks: Pointer, status: Pointer) -> None: ...

@kernel("group_many")
def place(ids: Ids, ranks: Pointer, offsets: Pointer, order: Pointer) -> None: ...

@struct("Given")
def lengths(runs: int, per_block: int, most: int, stride: int, values: Pointer) -> Lengths: ...

@kernel("offsets")
def sum_blocks(lengths: Lengths, sums: Pointer) -> None: ...

@kernel("offsets")
def offsets(lengths: Lengths, sums: Pointer, out: Pointer, status: Pointer) -> None: ...

@kernel("offsets")
def copy_offsets(given: Lengths, out: Pointer, status: Pointer) -> None: ...

@kernel("ids")
def ids(rows: int, size: int, period: Divisor, offsets: Pointer, out: Pointer) -> None: ...

@kernel("features")
def features(
    count: int, features: int, samples: int, values: Pointer, edges: Pointer, offsets: Pointer,
    rows: Pointer, ids: Pointer, runs: Pointer, status: Pointer,
) -> None: ...

# Scans and order

@struct("Work")
def scan_work(
    count: int, width: int, row_stride: int, column_stride: int, span_rows: int, tiles: int,
    values: Pointer, ids: Pointer,
) -> ScanWork: ...

@kernel("scan")
def scan(work: ScanWork, out: Pointer, carry_ids: Pointer, carries: Pointer) -> None: ...

@struct("Coding")
def coding(
    sign_place: int, infinity: int, is_date: int, descending: int, nan_last: int
) -> Coding: ...

@kernel("keys")
def keys(
    coding: Coding, rows: int, size: int, row_step: int, column_step: int, width: Divisor,
    values: Pointer, offsets: Pointer, order: Pointer, out: Pointer, nans: Pointer,
) -> None: ...

@struct("Work")
def select_work(
    cells: int, rows: int, k: int, size: Divisor, keys: Pointer, offsets: Pointer, order: Pointer,
    ranks: Pointer, first: Pointer, second: Pointer, listed: Pointer, long_cells: Pointer,
    pieces: Pointer,
) -> SelectWork: ...

@kernel("select")
def select(work: SelectWork) -> None: ...

@kernel("select")
def tally(work: SelectWork) -> None: ...

@kernel("select")
def narrow(work: SelectWork) -> None: ...

@kernel("select")
def answer(work: SelectWork) -> None: ...

@kernel("select")
def arrange(work: SelectWork, k: Divisor, width: int, out: Pointer) -> None: ...

@kernel("distinct")
def elect(
    count: int, slots: int, labels: Pointer, table: Pointer, leaders: Pointer, out: Pointer
) -> None: ...

@kernel("distinct")
def rank(count: int, leaders: Pointer, order: Pointer, ranks: Pointer) -> None: ...

@kernel("distinct")
def follow(count: int, ranks: Pointer, out: Pointer) -> None: ...

# The others

@struct("Table")
def dot_table(rows: int, row_stride: int, head_stride: int, column_stride: int) -> DotTable: ...

@kernel("dot")
def dot(
    pairs: int, heads: Divisor, width: int, first: DotTable, second: DotTable, a: Pointer,
    i: Pointer, b: Pointer, j: Pointer, out: Pointer, status: Pointer,
) -> None: ...

@kernel("one_hot")
def one_hot(
    count: int, depth: int, patterns: Patterns, ids: Pointer, out: Pointer, status: Pointer
) -> None: ...

@kernel("find_hot")
def find_hot(
    rows: int, depth: int, fill: int, x: Pointer, out: Pointer, status: Pointer
) -> None: ...

@kernel("ragged")
def ragged(
    all: int, sequence: Divisor, row: Divisor, fill: FillWords, x: Pointer, offsets: Pointer,
    out: Pointer,
) -> None: ...

@kernel("cast")
def cast(count: int, x: Pointer, out: Pointer) -> None: ...

@kernel("shards")
def locate_rows(
    count: int, size: int, shards: int, step: int, rows: Pointer, starts: Pointer, out: Pointer,
    status: Pointer,
) -> None: ...

@struct("Coefficients")
def coefficients(
    rate: float, eps: float, moment_weight: float, squares_weight: float
) -> Coefficients: ...

@struct("Position")
def position(step: int, first_row: int, row_stride: int) -> Position: ...

@kernel("optimizer_step")
def optimizer_step(
    count: int, width: int, by: Coefficients, position: Position, rows: Pointer,
    gradients: Pointer, leaders: Pointer, counter: Pointer, weights: Pointer, moment: Pointer,
    squares: Pointer,
) -> None: ...
