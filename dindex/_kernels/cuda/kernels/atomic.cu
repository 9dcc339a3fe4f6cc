// Folds rows in any order into a table, with atomics: plain reductions, and scatters.
//
// A *team* of LANES threads takes a tile of columns of ROWS neighbouring points. Only the table's
// rows from `low` up to `high` are folded, so that a large table can be filled one cache-sized
// part at a time.
//
// A second state is folded once the table of the lead state is full, with PARTS cells for a number.
//
// Settings: those of address.cuh, source.cuh, terms.cuh and long_rows.cuh, Cell, Local (the type
// in shared memory), Lead, KEEPS, COUNTED, EXCLUSIVE (no row is named twice), ADDS_FOUR, IN_PLACE,
// ONE_PASS, PARTS, LANES, ROWS, THREADS, BLOCKS (that should fit on a processor).
#include "address.cuh"
#include "long_rows.cuh"
#include "source.cuh"
#include "terms.cuh"

// What a block keeps in shared memory: nothing, the whole table, some of the long rows that
// prepare.cu has found, or all those of its own sample.
enum { NOTHING, WHOLE, LONG, SAMPLED };
constexpr bool OWNED = KEEPS == LONG || KEEPS == SAMPLED;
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
  const Lead* leads;

  __device__ Int width() const { return address.columns.length.n; }
  __device__ Cell* cell(i64 offset, Int column) const {
    return reinterpret_cast<Cell*>(table + offset + times(column, address.columns.x));
  }
  // Without SKIPNA a row has one count, which its first column keeps.
  __device__ void count(Int row, Int column, u64 more) const {
    u64* all = reinterpret_cast<u64*>(counts);
    if (COUNTED && more && (SKIPNA || column == 0))
      add_and_forget(all + (SKIPNA ? times(row, width()) + column : row), more);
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
    if (safe) return add_and_forget(reinterpret_cast<Four*>(cells), bit_cast<Four>(terms));
  }
  if constexpr (!EXCLUSIVE) {
#pragma unroll
    for (int v = 0; v < VECTOR; ++v) fold_unless_seen(cells + v, terms[v], seen[v]);
  }
}

// Shared memory keeps subnormals. Its own atomics are for 32-bit integers, and all others retry.
template <class T>
__device__ void fold_locally(T* cell, T value) {
  if constexpr (is_complex<T>) {
    fold_locally(&cell->re, value.re), fold_locally(&cell->im, value.im);
  } else if constexpr (OP == ADD && is_float<T>) {
    atomicAdd(cell, value);
  } else if constexpr (OP == ADD && (same<T, i64> || same<T, u64>)) {
    u32* halves = reinterpret_cast<u32*>(cell);
    const u32 low = value, carry = atomicAdd(halves, low) + low < low;
    if (const u32 high = u32(u64(value) >> 32) + carry) atomicAdd(halves + 1, high);
  } else {
    fold_atomically(cell, value);
  }
}

// A block's own slots for a tile of columns.
struct Slots {
  const Work& work;
  const LongRows& long_rows;
  Local* cells;
  // If they are OWNED: the row that has each slot.
  Key* owners;
  u32* counts;

  __device__ Slots(const Work& work, const LongRows& long_rows, u64* memory)
      : work(work), long_rows(long_rows), cells(reinterpret_cast<Local*>(memory)) {
    const int slots = work.slots, bytes = slots * int(work.copies) * ACROSS * sizeof(Local);
    owners = reinterpret_cast<Key*>(memory + (bytes + 7) / 8);
    counts = reinterpret_cast<u32*>(owners + (OWNED ? slots : 0));
  }
  __device__ void clear() const {
    const int slots = work.slots, all = slots * int(work.copies) * ACROSS;
    for (int at = threadIdx.x; at < all; at += THREADS) cells[at] = identity<Local>();
    for (int at = threadIdx.x; COUNTED && at < slots * LANES; at += THREADS) counts[at] = 0;
    for (int at = threadIdx.x; KEEPS == LONG && at < slots; at += THREADS) owners[at] = 0;
    __syncthreads();
  }
  __device__ int home_of(Int row) const { return __umulhi(hash(row), u32(work.slots)); }
  __device__ int after(int slot) const { return slot + 1 < work.slots ? slot + 1 : 0; }
  // Gives each long row a slot, and says whether there is any. The sample has at most a point for
  // each thread, and always leaves a slot free.
  __device__ bool sample() const {
    __shared__ u32 hits[KEEPS == SAMPLED ? THREADS : 1];
    hits[threadIdx.x] = 0;
    for (int at = threadIdx.x; at < work.slots; at += THREADS) owners[at] = 0;
    __syncthreads();
    bool is_long = false;
    if (threadIdx.x < work.address.points / GAP) {
      const Place place = work.address.locate(work.indices, sampled_point(threadIdx.x));
      const Key key = place.row + 1;
      is_long = place.found && hit(hits + hash(place.row) % THREADS);
      for (int slot = home_of(place.row); is_long; slot = after(slot))
        if (const Key owner = atomicCAS(owners + slot, Key(0), key); !owner || owner == key) break;
    }
    return __syncthreads_or(is_long);
  }
  // A slot's columns are rotated, so that the teams of a warp meet in fewer banks.
  __device__ Local* cell(int slot, int copy, int lane, int v) const {
    const int rotated = u32(v + slot) % VECTOR;
    return cells + (slot * int(work.copies) + copy) * ACROSS + rotated * LANES + lane;
  }
  __device__ void add(int slot, const Update& update, Int column) const {
    const int lane = threadIdx.x % LANES, copy = threadIdx.x / LANES & (work.copies - 1);
#pragma unroll
    for (int v = 0; v < VECTOR; ++v)
      fold_locally<Local>(cell(slot, copy, lane, v), update.terms[v]);
    if (COUNTED && (SKIPNA || column == 0)) atomicAdd(counts + slot * LANES + lane, update.count);
  }
  // Says whether the update was taken: by a slot, or by the side of a long row that has none.
  __device__ bool add_if_long(const Update& update, Int column) const {
    const Key key = update.place.row + 1;
    int slot = home_of(update.place.row);
    if (KEEPS == SAMPLED) {
      while (owners[slot] && owners[slot] != key) slot = after(slot);
      return owners[slot] && (add(slot, update, column), true);
    }
    // Only a free slot ever changes, so a stale read is safe.
    Key owner = *static_cast<volatile Key*>(owners + slot);
    if (owner != key) {
      const Int found = owner && !SIDED ? -1 : long_rows.find(update.place.row);
      if (found < 0) return false;
      if (!owner && !(owner = atomicCAS(owners + slot, Key(0), key))) owner = key;
      if (owner != key) return SIDED && add_to_side(found, update, column);
    }
    return add(slot, update, column), true;
  }
  __device__ bool add_to_side(Int found, const Update& update, Int column) const {
#pragma unroll
    for (int v = 0; v < VECTOR; ++v)
      fold_atomically(side(found, column + v), Side(update.terms[v]));
    return work.count(update.place.row, column, update.count), true;
  }
  __device__ Side* side(Int found, Int column) const {
    return long_rows.sides() + times(found, work.width()) + column;
  }
  __device__ void flush(Int tile) const {
    __syncthreads();
    for (int at = threadIdx.x; at < work.slots * ACROSS; at += THREADS) {
      const int slot = at / ACROSS, lane = at % ACROSS / VECTOR, v = at % VECTOR;
      const Int row = OWNED ? Int(owners[slot]) - 1 : slot, column = tile + at % ACROSS;
      if (row < 0 || column >= work.width()) continue;
      if (COUNTED && v == 0) work.count(row, column, counts[slot * LANES + lane]);
      Local total = identity<Local>();
#pragma unroll 1
      for (int c = 0; c < work.copies; ++c) total = fold(total, *cell(slot, c, lane, v));
      if (!(total != identity<Local>())) continue;
      const Int found = KEEPS == LONG ? long_rows.find(row) : 0;
      if (SIDED) {
        fold_atomically(side(found, column), Side(total));
      } else {
        const i64 evenly = times(row, work.address.coordinates[0].x);
        Cell* cell = work.cell(KEEPS == LONG ? long_rows.offsets()[found] : evenly, column);
        fold_unless_seen(cell, Cell(total), PEEKS ? *cell : Cell());
      }
    }
  }
};

// The updates of ROWS points. Those of neighbours with one row are joined, which makes ids that
// happen to be sorted cheaper. Says whether an index or an id was bad.
__device__ bool read_updates(const Work& work, Int first, Int column, Update (&updates)[ROWS]) {
  const Source& source = work.source;
  const Int points = work.address.points, low = work.low, high = work.high, lowest = column / PARTS;
  Int rows[ROWS];
  Loaded loaded[ROWS];
  Pack<Lead, VECTOR> leads[ROWS];
  bool bad = false;
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    const Int point = min(first + r, points - 1);
    Place& place = updates[r].place = work.address.locate<true>(work.indices, point);
    rows[r] = source.row_of(point);
    // With one pass nearly every row is wanted, so the load need not wait for the id.
    if (ONE_PASS && !INDEXED) loaded[r] = source.fetch(point, place.other, lowest);
  }
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    Place& place = updates[r].place;
    bad |= (!place.found && !work.drops_ids) || (!source.has(rows[r]) && !work.drops_indices);
    place.found &= first + r < points && source.has(rows[r]);
    place.found &= ONE_PASS || (low <= place.row && place.row < high);
    if (!place.found) continue;
    const i64 offset = INDEXED ? times(rows[r], source.row_stride) : place.other;
    if (!ONE_PASS || INDEXED) loaded[r] = source.fetch(first + r, offset, lowest);
    if (PEEKS && KEEPS != WHOLE) updates[r].seen = load<VECTOR>(work.cell(place.x, column));
    if (TERM == DIGIT || TERM == DERIVED) leads[r] = source.read(work.leads, place.row, lowest);
  }
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    Update &update = updates[r], &last = updates[r ? r - 1 : 0];
    if (!update.place.found) continue;
    const i64 position = source.first + first + r;
    update.count = 1;
#pragma unroll
    for (int v = 0; v < VECTOR; ++v) {
      const Number x = loaded[r][v];
      update.terms[v] = term<Cell>(x, position, leads[r][v], column % PARTS);
      if (is_skipped(x)) update.terms[v] = identity<Cell>(), update.count = 0;
    }
    if (r && last.place.found && last.place.row == update.place.row) {
      update.terms = fold(last.terms, update.terms), update.count += last.count;
      last.place.found = false;
    }
  }
  return bad;
}

// The last block to finish adds the sides to their rows of the table.
template <class S>
__device__ void merge_sides(const Work& work, const LongRows& rows, const S* sides) {
  __threadfence();
  __syncthreads();
  const u32 done = threadIdx.x == 0 ? atomicAdd(&rows.header->blocks_done, 1u) + 1 : 0;
  if (!__syncthreads_or(done == gridDim.x)) return;
  __threadfence();
  for (i64 at = threadIdx.x; at < rows.slots * work.width(); at += THREADS) {
    const auto [slot, column] = work.address.columns.length.split(at);
    if (!rows.keys()[slot]) continue;
    Cell* cell = work.cell(rows.offsets()[slot], column);
    *cell = Cell(S(load_fresh(cell)) + load_fresh(sides + at));
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
atomic(Work work, LongRows long_rows, Status* status) {
  extern __shared__ u64 memory[];
  const Slots slots(work, long_rows, memory);
  const bool keeps = KEEPS == WHOLE || (KEEPS == LONG && long_rows.header->any) ||
                     (KEEPS == SAMPLED && slots.sample());
  if (keeps) slots.clear();

  const u32 tiles = work.tiles, team = threadIdx.x / LANES;
  const Int tile = Int(blockIdx.x % tiles) * ACROSS, column = tile + threadIdx.x % LANES * VECTOR;
  const Int end = team < TEAMS && column < work.width() ? work.address.points : 0;
  bool bad = false;
  for (Int first = (Int(blockIdx.x / tiles) * TEAMS + team) * ROWS; first < end;
       first += Int(gridDim.x / tiles) * TEAMS * ROWS) {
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
  if (SIDED && keeps && work.is_last_pass) merge_sides(work, long_rows, long_rows.sides());
}
