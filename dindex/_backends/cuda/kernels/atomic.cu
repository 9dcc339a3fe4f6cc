// Folds rows in any order into a table, with atomics: plain reductions, and scatters.
//
// A *team* of LANES threads takes a tile of columns of ROWS neighbouring points. Only the table's
// rows from `low` up to `high` are folded, so that a large table can be filled one cache-sized
// part at a time.
//
// Settings: those of address.cuh, source.cuh, terms.cuh and long_rows.cuh, Cell, Local (the type
// in shared memory), KEEPS, COUNTED, EXCLUSIVE (no row is named twice), ADDS_FOUR, IN_PLACE,
// ONE_PASS, LANES, ROWS, THREADS.
#include "address.cuh"
#include "long_rows.cuh"
#include "source.cuh"
#include "terms.cuh"

// What a block keeps in shared memory: nothing, the whole table, or some of the long rows.
enum { NOTHING, WHOLE, LONG };
constexpr int TEAMS = THREADS / LANES, ACROSS = LANES * VECTOR;
// Reading first spares most atomics of MIN and MAX. Cells only improve, so a stale read is safe.
constexpr bool PEEKS = OP == MIN || OP == MAX;
using Cells = Pack<Cell, VECTOR>;

struct Work {
  Address address;
  // Each slot in shared memory has `copies`, so that lanes seldom collide.
  i64 tiles, slots, copies, low, high, is_last_pass, drops_ids, drops_indices;
  Source source;
  const char* indices;
  char* table;
  i64* counts;

  __device__ i64 width() const { return address.columns.length.n; }
  __device__ Cell* cell(i64 offset, i64 column) const {
    return reinterpret_cast<Cell*>(table + offset + column * address.columns.x);
  }
  // Without SKIPNA a row has one count, which its first column keeps.
  __device__ void count(i64 row, i64 column, u64 more) const {
    if (COUNTED && more && (SKIPNA || column == 0))
      atomicAdd(reinterpret_cast<u64*>(counts) + (SKIPNA ? row * width() + column : row), more);
  }
};

// What some neighbouring points bring to one row.
struct Update {
  Place place;
  Cells terms, seen;
  u32 count;
};

// The atomics of MIN and MAX could displace a NaN that they did not write themselves.
template <class T>
__device__ void fold_unless_seen(T* cell, T value, T seen) {
  using Bits = Word<sizeof(T)>;
  if constexpr (PEEKS)
    if (seen != seen || bit_cast<Bits>(fold(seen, value)) == bit_cast<Bits>(seen)) return;
  fold_atomically(cell, value);
}

template <class T>
__device__ void fold_into_table(T* cells, Pack<T, VECTOR> terms, Pack<T, VECTOR> seen) {
  if constexpr (EXCLUSIVE) return store(cells, fold(load<VECTOR>(cells), terms));
  if constexpr (ADDS_FOUR) {
    // A zero among the four flushes a subnormal cell. Sparse rows must not be slow for that, but
    // the values that a scatter starts from are kept.
    bool safe = true;
#pragma unroll
    for (int v = 0; v < VECTOR; ++v) safe &= !is_tiny(terms[v]) && !(IN_PLACE && terms[v] == 0);
    using Four = If<ADDS_FOUR, float4, T>;
    if (safe) return void(atomicAdd(reinterpret_cast<Four*>(cells), bit_cast<Four>(terms)));
  }
  if constexpr (!EXCLUSIVE) {
#pragma unroll
    for (int v = 0; v < VECTOR; ++v) fold_unless_seen(cells + v, terms[v], seen[v]);
  }
}

// Shared memory keeps subnormals.
template <class T>
__device__ void fold_locally(T* cell, T value) {
  if constexpr (OP == ADD && is_float<T>) atomicAdd(cell, value);
  else fold_atomically(cell, value);
}

// A block's own slots for a tile of columns.
struct Slots {
  const Work& work;
  const LongRows& long_rows;
  Local* cells;
  // For LONG: the row that has each slot, plus 1.
  u64* owners;
  u32* counts;

  __device__ Slots(const Work& work, const LongRows& long_rows, u64* memory)
      : work(work), long_rows(long_rows), owners(memory) {
    counts = reinterpret_cast<u32*>(owners + (KEEPS == LONG ? work.slots : 0));
    cells = reinterpret_cast<Local*>(counts + (COUNTED ? (work.slots * LANES + 1) / 2 * 2 : 0));
  }
  __device__ void clear() const {
    const int slots = work.slots, all = slots * int(work.copies) * ACROSS;
    for (int at = threadIdx.x; at < all; at += THREADS) cells[at] = identity<Local>();
    for (int at = threadIdx.x; COUNTED && at < slots * LANES; at += THREADS) counts[at] = 0;
    for (int at = threadIdx.x; KEEPS == LONG && at < slots; at += THREADS) owners[at] = 0;
    __syncthreads();
  }
  // A slot's columns are rotated, so that the teams of a warp meet in fewer banks.
  __device__ Local* cell(int slot, int copy, int lane, int v) const {
    return cells + (slot * int(work.copies) + copy) * ACROSS + u32(v + slot) % VECTOR * LANES + lane;
  }
  __device__ void add(int slot, const Update& update, i64 column) const {
    const int lane = threadIdx.x % LANES, copy = threadIdx.x / LANES & (work.copies - 1);
#pragma unroll
    for (int v = 0; v < VECTOR; ++v) fold_locally(cell(slot, copy, lane, v), Local(update.terms[v]));
    if (COUNTED && (SKIPNA || column == 0)) atomicAdd(counts + slot * LANES + lane, update.count);
  }
  // Says whether the update was taken: by a slot, or by the side of a long row that has none.
  __device__ bool add_if_long(const Update& update, i64 column) const {
    const u64 key = update.place.row + 1;
    const int slot = __umulhi(hash(key), u32(work.slots));
    // Only a free slot ever changes, so a stale read is safe.
    u64 owner = *static_cast<volatile u64*>(owners + slot);
    if (owner != key) {
      const i64 found = owner && !SIDED ? -1 : long_rows.find(update.place.row);
      if (found < 0) return false;
      if (!owner && !(owner = atomicCAS(owners + slot, 0ull, key))) owner = key;
      if (owner != key) return SIDED && add_to_side(found, update, column);
    }
    return add(slot, update, column), true;
  }
  __device__ bool add_to_side(i64 found, const Update& update, i64 column) const {
#pragma unroll
    for (int v = 0; v < VECTOR; ++v)
      fold_atomically(long_rows.sides() + found * work.width() + column + v, Side(update.terms[v]));
    return work.count(update.place.row, column, update.count), true;
  }
  __device__ void flush(i64 tile) const {
    __syncthreads();
    for (int at = threadIdx.x; at < work.slots * ACROSS; at += THREADS) {
      const int slot = at / ACROSS, lane = at % ACROSS / VECTOR, v = at % VECTOR;
      const i64 row = KEEPS == LONG ? i64(owners[slot]) - 1 : slot, column = tile + at % ACROSS;
      if (row < 0 || column >= work.width()) continue;
      if (COUNTED && v == 0) work.count(row, column, counts[slot * LANES + lane]);
      Local total = identity<Local>();
      for (int copy = 0; copy < work.copies; ++copy) total = fold(total, *cell(slot, copy, lane, v));
      if (!(total != identity<Local>())) continue;
      const i64 found = KEEPS == LONG ? long_rows.find(row) : 0;
      if (SIDED) {
        fold_atomically(long_rows.sides() + found * work.width() + column, Side(total));
      } else {
        const i64 offset = KEEPS == LONG ? long_rows.offsets()[found] : row * work.address.coordinates[0].x;
        Cell* cell = work.cell(offset, column);
        fold_unless_seen(cell, Cell(total), PEEKS ? *cell : Cell());
      }
    }
  }
};

// The updates of ROWS points. Those of neighbours with one row are joined, which makes ids that
// happen to be sorted cheaper. Says whether an index or an id was bad.
__device__ bool read_updates(const Work& work, i64 first, i64 column, Update (&updates)[ROWS]) {
  const Source& source = work.source;
  i64 rows[ROWS];
  Loaded loaded[ROWS];
  bool bad = false;
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    const i64 point = min(first + r, work.address.points - 1);
    updates[r].place = work.address.locate(work.indices, point), rows[r] = source.row_of(point);
  }
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    Place& place = updates[r].place;
    bad |= (!place.found && !work.drops_ids) || (!source.has(rows[r]) && !work.drops_indices);
    const bool exists = first + r < work.address.points && source.has(rows[r]);
    place.found &= exists && within(place.row - work.low, work.high - work.low);
    // With one pass nearly every row is wanted, so the load need not wait for the id.
    if (ONE_PASS ? exists : place.found)
      loaded[r] = source.fetch(first + r, INDEXED ? rows[r] * source.row_stride : place.other, column);
    if (PEEKS && KEEPS != WHOLE && place.found)
      updates[r].seen = load<VECTOR>(work.cell(place.x, column));
  }
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    Update& update = updates[r];
    if (!update.place.found) continue;
    update.count = 1;
#pragma unroll
    for (int v = 0; v < VECTOR; ++v) {
      update.terms[v] = term<Cell>(loaded[r][v], source.first + first + r);
      if (is_skipped(loaded[r][v])) update.terms[v] = identity<Cell>(), update.count = 0;
    }
    if (Update& last = updates[r ? r - 1 : 0]; r && last.place.found && last.place.row == update.place.row)
      update.terms = fold(last.terms, update.terms), update.count += last.count, last.place.found = false;
  }
  return bad;
}

// The last block to finish adds the sides to their rows of the table.
template <class S>
__device__ void settle_sides(const Work& work, const LongRows& rows, const S* sides) {
  __threadfence();
  __syncthreads();
  const bool is_last = threadIdx.x == 0 && atomicAdd(&rows.header->blocks_done, 1u) == gridDim.x - 1;
  if (!__syncthreads_or(is_last)) return;
  __threadfence();
  for (i64 at = threadIdx.x; at < rows.slots * work.width(); at += THREADS) {
    const auto [slot, column] = work.address.columns.length.split(at);
    if (!rows.keys()[slot]) continue;
    Cell* cell = work.cell(rows.offsets()[slot], column);
    *cell = Cell(S(load_fresh(cell)) + load_fresh(sides + at));
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
atomic(Work work, LongRows long_rows, Status* status) {
  extern __shared__ u64 memory[];
  const Slots slots(work, long_rows, memory);
  const bool keeps = KEEPS == WHOLE || (KEEPS == LONG && long_rows.header->any);
  if (keeps) slots.clear();

  const u32 tiles = work.tiles, team = threadIdx.x / LANES;
  const i64 tile = i64(blockIdx.x % tiles) * ACROSS, column = tile + threadIdx.x % LANES * VECTOR;
  const i64 end = team < TEAMS && column < work.width() ? work.address.points : 0;
  bool bad = false;
  for (i64 first = (i64(blockIdx.x / tiles) * TEAMS + team) * ROWS; first < end;
       first += i64(gridDim.x / tiles) * TEAMS * ROWS) {
    Update updates[ROWS];
    bad |= read_updates(work, first, column, updates);
#pragma unroll
    for (const Update& update : updates) {
      if (!update.place.found) continue;
      if (KEEPS == WHOLE) {
        slots.add(update.place.row, update, column);
      } else if (!keeps || !slots.add_if_long(update, column)) {
        fold_into_table(work.cell(update.place.x, column), update.terms, update.seen);
        work.count(update.place.row, column, update.count);
      }
    }
  }
  report(status, bad);

  if (keeps) slots.flush(tile);
  if (SIDED && keeps && work.is_last_pass) settle_sides(work, long_rows, long_rows.sides());
}
