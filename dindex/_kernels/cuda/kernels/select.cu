// The key of some rank in each cell and the next one; or with BY_POSITION, all items up to it.
//
// In `select`, a warp does all for a cell of up to SPAN keys. It lists a longer one in pieces of
// that size, for any warps to take: `tally` and `narrow` then find each digit, and `answer` ends.
// Settings: those of search.cuh, SPAN, THREADS, LONG_BYTES (the room for a LongCell).
#include "search.cuh"

struct LongCell {
  i64 cell;
  Search search;
  u32 taken;
  u64 bins[BINS];
};
static_assert(sizeof(LongCell) <= LONG_BYTES);

struct Piece {
  LongCell* of;
  i64 skipped;
};

struct Listed {
  u64 cells, pieces;
};

struct Work {
  i64 cells, rows, k;
  Divisor size;
  const Key* keys;
  const i64* offsets;
  const Order* order;
  const i64* ranks;
  // For each cell, the two keys; or with BY_POSITION, k keys and their positions, in any order.
  Key* first;
  If<BY_POSITION, Order, Key>* second;
  Listed* listed;
  LongCell* long_cells;
  Piece* pieces;

  __device__ Run run_of(i64 cell) const {
    const auto [column, segment] = size.split(cell);
    return {keys + column * rows, order, offsets[segment], offsets[segment + 1]};
  }

  __device__ Run run_of(Piece piece) const {
    Run run = run_of(piece.of->cell);
    run.start += piece.skipped, run.stop = min(run.stop, run.start + SPAN);
    return run;
  }
};

__device__ inline i64 warp_index() { return thread_index() / 32; }
__device__ inline i64 warp_count() { return thread_count() / 32; }

// Cleared, and this warp's own.
__device__ u32* warp_bins() {
  __shared__ alignas(16) u32 bins[THREADS / 32][BINS];
  for (int b = lane(); b < BINS; b += 32) bins[threadIdx.x / 32][b] = 0;
  __syncwarp();
  return bins[threadIdx.x / 32];
}

__device__ void list(const Work& work, i64 cell, i64 length, Search search) {
  const i64 pieces = (length + SPAN - 1) / SPAN;
  u64 slot = 0, first = 0;
  if (lane() == 0) {
    slot = atomicAdd(&work.listed->cells, 1ull);
    first = atomicAdd(&work.listed->pieces, u64(pieces));
    LongCell& own = work.long_cells[slot];
    own.cell = cell, own.search = search, own.taken = 0;
    if (!BY_POSITION) work.first[cell] = 0, work.second[cell] = ~Key(0);
  }
  LongCell* own = work.long_cells + from_lane(slot, 0);
  first = from_lane(first, 0);
  for (int b = lane(); b < BINS; b += 32) own->bins[b] = 0;
  for (i64 p = lane(); p < pieces; p += 32) work.pieces[first + p] = {own, p * SPAN};
}

struct Neighbours {
  Key low, high;
};

// The keys on both sides of the bound.
__device__ Neighbours neighbours(Run run, const Search& search) {
  const Key bound = search.found.key;
  if (search.stage == Stage::TIED) return {bound, bound};
  Key low = 0, high = ~Key(0);
  run.each([&](Key key, i64) {
    if (key <= bound) low = max(low, key);
    else high = min(high, key);
  });
#pragma unroll
  for (int gap = 16; gap; gap /= 2)
    low = max(low, from_lane(low, lane() ^ gap)), high = min(high, from_lane(high, lane() ^ gap));
  return {low, high};
}

// Adds the items up to the bound to those that the cell has `taken`.
__device__ void collect(const Work& work, i64 cell, Run run, Item bound, u32* taken) {
  run.each([&](Key key, i64 place) {
    if (key > bound.key) return;
    const Item item = {key, run.position(place)};
    if (bound < item) return;
    const i64 at = cell * work.k + atomicAdd(taken, 1u);
    work.first[at] = item.key, work.second[at] = item.position;
  });
}

extern "C" __global__ void __launch_bounds__(THREADS) select(Work work) {
  u32* bins = warp_bins();
  for (i64 cell = warp_index(); cell < work.cells; cell += warp_count()) {
    const Run run = work.run_of(cell);
    const i64 length = run.stop - run.start;
    Search search = {work.ranks[cell]};
    if (!within(search.rank, length)) continue;
    if (search.rank + 1 == length) search.close();
    if (length > SPAN) {
      list(work, cell, length, search);
      continue;
    }
    if (length <= 32 && search.stage == Stage::OPEN) search.compare_all(run);
    while (search.stage == Stage::OPEN) search.tally(run, bins), search.narrow(bins);
    if constexpr (BY_POSITION) {
      collect(work, cell, run, search.found, bins);
      if (lane() == 0) bins[0] = 0;
      __syncwarp();
    } else if (const auto [low, high] = neighbours(run, search); lane() == 0) {
      work.first[cell] = low, work.second[cell] = high;
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) tally(Work work) {
  u32* bins = warp_bins();
  for (i64 p = warp_index(); p < work.listed->pieces; p += warp_count()) {
    const Piece piece = work.pieces[p];
    const Search search = piece.of->search;
    if (search.stage != Stage::OPEN) continue;
    search.tally(work.run_of(piece), bins);
    for (int b = lane(); b < BINS; b += 32)
      if (const u64 count = bins[b]) atomicAdd(piece.of->bins + b, count), bins[b] = 0;
    __syncwarp();
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) narrow(Work work) {
  for (i64 slot = warp_index(); slot < work.listed->cells; slot += warp_count()) {
    LongCell& own = work.long_cells[slot];
    Search search = own.search;
    if (search.stage != Stage::OPEN) continue;
    search.narrow(own.bins);
    if (lane() == 0) own.search = search;
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) answer(Work work) {
  for (i64 p = warp_index(); p < work.listed->pieces; p += warp_count()) {
    const Piece piece = work.pieces[p];
    const Search search = piece.of->search;
    const i64 cell = piece.of->cell;
    if constexpr (BY_POSITION) {
      collect(work, cell, work.run_of(piece), search.found, &piece.of->taken);
    } else if (const auto [low, high] = neighbours(work.run_of(piece), search); lane() == 0) {
      atomicMax(work.first + cell, low), atomicMin(work.second + cell, high);
    }
  }
}

// Puts what was collected in order. `out` has the axes (segments, k, columns).
extern "C" __global__ void __launch_bounds__(THREADS)
arrange(Work work, Divisor k, i64 width, i64* out) {
  if (thread_index() >= work.cells * work.k) return;
  const auto [cell, own] = k.split(thread_index());
  const auto [column, segment] = work.size.split(cell);
  const int count = work.ranks[cell] + 1;
  const auto item = [&, first = cell * work.k](int at) {
    return Item{work.first[first + at], Order(work.second[first + at])};
  };
  i64 place = own, position = -1;
  if (own < count) {
    const Item mine = item(own);
    place = 0, position = mine.position;
    for (int other = 0; other < count; ++other) place += item(other) < mine;
  }
  out[(segment * work.k + place) * width + column] = position;
}
