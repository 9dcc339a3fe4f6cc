// Folds rows in any order into a table, with atomics. LANES lanes share a row, and blockIdx.y
// picks a tile of columns. Only ids from `low` up to `high` are folded, so that a large table
// can be filled one cache-sized part at a time.
//
// Settings: those of feed.cuh, Id, Sum (the type in shared memory), LANES, ROWS, THREADS, LOCAL.
#include "feed.cuh"

// What a block keeps in shared memory: nothing, the whole table, or the first id to claim each
// slot, which is likely a hot one. Each cell has `copies`, so that lanes seldom collide.
enum { NOTHING, WHOLE, HOT };
constexpr u32 FREE = ~0u;

// Reading first spares most atomics of MIN and MAX. Cells only improve, so a stale read is safe.
constexpr bool PEEK = LOCAL == NOTHING && (OP == MIN || OP == MAX);

// The atomics of MIN and MAX could displace a NaN that they did not write themselves.
template <class T>
__device__ bool is_settled(const T& cell) {
  return is_float<T> && (OP == MIN || OP == MAX) && cell != cell;
}

// Shared memory keeps subnormals.
template <class T>
__device__ void fold_locally(T* cell, T value) {
  if constexpr (OP == ADD && is_float<T>) atomicAdd(cell, value);
  else fold_atomically(cell, value);
}

template <class T>
__device__ void fold_into_table(T* cells, Pack<T, VECTOR> terms, Pack<T, VECTOR> seen) {
#if __CUDA_ARCH__ >= 900
  if constexpr (OP == ADD && same<T, f32> && VECTOR == 4) {
    // A zero among the four still flushes a subnormal cell: sparse rows must not be slow.
    if (!(is_tiny(terms[0]) | is_tiny(terms[1]) | is_tiny(terms[2]) | is_tiny(terms[3]))) {
      atomicAdd(reinterpret_cast<float4*>(cells), bit_cast<float4>(terms));
      return;
    }
  }
#endif
  using Bits = Word<sizeof(T)>;
#pragma unroll
  for (int v = 0; v < VECTOR; ++v) {
    if (PEEK && is_settled(seen[v])) continue;
    if (!PEEK || bit_cast<Bits>(fold(seen[v], terms[v])) != bit_cast<Bits>(seen[v]))
      fold_atomically(cells + v, terms[v]);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
unsorted(Feed feed, const Id* ids, i64 count, Cell* table, i64 size, i64 low, i64 high, i64 slots,
         i64 copies, const Census* census, Status* status) {
  // A launch that did not wait for the census gives way if that calls for another plan.
  if (census && (census->long_segment || !census->disorder)) return;
  extern __shared__ u64 shared[];
  constexpr int TEAMS = THREADS / LANES, ACROSS = LANES * VECTOR;
  const int team = threadIdx.x / LANES, lane = threadIdx.x % LANES;
  const i64 tile = i64(blockIdx.y) * ACROSS, column = tile + lane * VECTOR;
  const int slot_cells = ACROSS * copies, cells = slots * slot_cells;
  Sum* local = reinterpret_cast<Sum*>(shared);
  u32* owners = reinterpret_cast<u32*>(local + cells);
  if (LOCAL != NOTHING) {
    for (int at = threadIdx.x; at < cells; at += THREADS) local[at] = identity<Sum>();
    for (int at = threadIdx.x; LOCAL == HOT && at < slots; at += THREADS) owners[at] = FREE;
    __syncthreads();
  }
  Sum* my_copy = local + (team & (copies - 1)) * ACROSS + lane;

  bool bad = false;
  for (i64 first = i64(blockIdx.x) * TEAMS * ROWS + team; first < count && column < feed.width;
       first += i64(gridDim.x) * TEAMS * ROWS) {
    Id mine[ROWS];
    Loaded loaded[ROWS];
    Pack<Cell, VECTOR> seen[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; ++r)
      mine[r] = load_once<1>(ids + min(first + r * TEAMS, count - 1))[0];
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      const i64 at = first + r * TEAMS;
      const bool ours = within(mine[r] - low, high - low);
      // With the whole table at hand nearly every row is ours: the load need not wait to see.
      const bool wanted = at < count && (ours || (LOCAL == WHOLE && TERM != DIGIT));
      loaded[r] = feed.fetch(at, mine[r], column, wanted, bad);
      loaded[r].used &= ours;
      if (PEEK && loaded[r].used) seen[r] = load<VECTOR>(table + mine[r] * feed.width + column);
      bad |= !feed.drop && !within(mine[r], size);
    }
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      if (!loaded[r].used) continue;
      const auto terms = Feed::term(loaded[r], column);
      u32 slot = mine[r];
      bool kept = LOCAL == WHOLE;
      if (LOCAL == HOT) {
        slot = __umulhi(slot * 0x9e3779b1u, u32(slots));
        const u32 owner = atomicCAS(owners + slot, FREE, u32(mine[r]));
        kept = owner == FREE || owner == u32(mine[r]);
      }
      if (kept) {
        // Each slot's columns are rotated, so that the teams of a warp meet in fewer banks.
#pragma unroll
        for (int v = 0; v < VECTOR; ++v)
          fold_locally(my_copy + slot * slot_cells + (v + slot) % VECTOR * LANES, Sum(terms[v]));
      } else {
        fold_into_table(table + mine[r] * feed.width + column, terms, seen[r]);
      }
    }
  }
  report(status, bad);
  if (LOCAL == NOTHING) return;

  __syncthreads();
  for (int at = threadIdx.x; at < slots * ACROSS; at += THREADS) {
    const int slot = at / ACROSS, place = at % ACROSS;
    const i64 id = LOCAL == HOT ? owners[slot] : slot;
    const i64 to = tile + place % LANES * VECTOR + u32(place / LANES - slot) % VECTOR;
    if (id == FREE || to >= feed.width) continue;
    Sum total = identity<Sum>();
    for (int copy = 0; copy < copies; ++copy)
      total = fold(total, local[slot * slot_cells + copy * ACROSS + place]);
    Cell* cell = table + id * feed.width + to;
    if (total != identity<Sum>() && !is_settled(*cell)) fold_atomically(cell, Cell(total));
  }
}
