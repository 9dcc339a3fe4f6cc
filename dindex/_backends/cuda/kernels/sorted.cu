// Folds rows whose ids are sorted, with no atomics and at one speed for any segment lengths.
//
// Each warp walks an equal span of the rows, a tile at a time. LANES lanes form a team that
// holds ROWS consecutive rows; a segmented scan joins the teams of a tile. A segment is written
// by the warp that sees it end. What a span holds of its last segment is its carry, and `settle`
// folds the carries into the table.
//
// Settings: those of feed.cuh, Id, Sum (the type of running values), Total (of settled ones),
// LANES, ROWS, BLOCKS, PACKED (ids are aligned for vector loads), COLUMN (so are the values, one
// to a row), and EMIT.
#include "feed.cuh"

enum { SEGMENTS, CARRIES_ONLY, RUNNING };
constexpr int THREADS = 256, TEAMS = 32 / LANES;
using Sums = Pack<Sum, VECTOR>;

// `resume` is for EMIT == RUNNING: the running value that each span ends on.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
sorted(Feed feed, const Id* ids, i64 count, Cell* table, i64 size, i64 is_new, i64 span_rows,
       i64 tiles_across, i64* carry_ids, Sum* carries, const Sum* resume, Status* status) {
  const int lane = threadIdx.x % 32, team = lane / LANES;
  const i64 warp = thread_index() / 32, span = warp / tiles_across;
  const i64 column = (warp % tiles_across * LANES + lane % LANES) * VECTOR;
  const i64 begin = span * span_rows, end = min(begin + span_rows, count);
  if (begin >= count) return;
  const bool active = column < feed.width;

  Id last = ids[begin];
  bool bad = begin && last < ids[begin - 1];
  Sums carry = identities<Sum, VECTOR>();
  if (EMIT == RUNNING && active && begin && last == ids[begin - 1])
    carry = load<VECTOR>(resume + (span - 1) * feed.width + column);

  for (i64 tile = begin; tile < end; tile += TEAMS * ROWS) {
    const i64 first = tile + team * ROWS;
    const int rows = min(end - first, i64(ROWS));
    Pack<Id, ROWS> mine;
    Pack<Cell, VECTOR> terms[ROWS];
    Loaded loaded[ROWS];
    if (PACKED && rows == ROWS) {
      mine = load<ROWS>(ids + first);
    } else {
#pragma unroll
      for (int r = 0; r < ROWS; ++r) mine[r] = ids[min(first + r, end - 1)];
    }
    if (COLUMN && rows == ROWS) {
      const auto values = load<COLUMN ? ROWS : 1>(feed.values + first);
#pragma unroll
      for (int r = 0; r < ROWS; ++r)
        loaded[r].values[0] = values[COLUMN ? r : 0], loaded[r].used = true;
    } else {
      // A row with a bad id is folded like any other, but never written. So the loads need
      // not wait for the ids, except for the bins that are found by id.
#pragma unroll
      for (int r = 0; r < ROWS; ++r) {
        const bool wanted = active && r < rows && (TERM != DIGIT || within(mine[r], size));
        loaded[r] = feed.fetch(first + r, mine[r], column, wanted, bad);
      }
    }
#pragma unroll
    for (int r = 0; r < ROWS; ++r) terms[r] = Feed::term(loaded[r], column);

    Id before = last;
    // What the open segment held before this team's rows. They are summed apart, for precision.
    Sums base = carry, running = identities<Sum, VECTOR>();
    if constexpr (TEAMS > 1) {
      const Id neighbour = from_lane(i64(mine[ROWS - 1]), lane - LANES);
      if (team) before = neighbour;
      // What this team holds of its last segment, then all that the tile holds of it so far.
      Sums tail = identities<Sum, VECTOR>();
#pragma unroll
      for (int r = 0; r < ROWS; ++r) {
        if (mine[r] != (r ? mine[r - 1] : before)) tail = identities<Sum, VECTOR>();
        tail = fold(tail, terms[r]);
      }
      const u32 borders = __ballot_sync(~0u, mine[ROWS - 1] != before) & ~0u >> (31 - lane);
      const int reach = team - (31 - __clz(borders | 1)) / LANES;
#pragma unroll
      for (int gap = 1; gap < TEAMS; gap *= 2) {
        const Sums earlier = from_lane(tail, lane - gap * LANES);
        if (gap <= reach) tail = fold(earlier, tail);
      }
      if (!borders) tail = fold(carry, tail);
      const Sums incoming = from_lane(tail, lane - LANES);
      if (team) base = incoming;
      carry = from_lane(tail, 32 - LANES + lane % LANES);
    }
    if (OP != ADD || !is_float<Sum>) running = base, base = identities<Sum, VECTOR>();

#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      if (mine[r] != before) {
        bad |= mine[r] < before;
        if (EMIT == SEGMENTS && active && within(before, size)) {
          Cell* cells = table + before * feed.width + column;
          const Sums all = fold(base, running);
          store(cells, convert<Cell>(is_new ? all : fold(all, load<VECTOR>(cells))));
        }
        base = running = identities<Sum, VECTOR>(), before = mine[r];
      }
      running = fold(running, terms[r]);
      if (EMIT == RUNNING && active && r < rows)
        store(table + (first + r) * feed.width + column, convert<Cell>(fold(base, running)));
    }
    if constexpr (TEAMS == 1) carry = fold(base, running), last = before;
    else last = from_lane(i64(before), 31);
  }

  if (active && team == 0) store(carries + span * feed.width + column, carry);
  if (column == 0 && team == 0) carry_ids[span] = last;
  // If the ids are in order, the two ends speak for the range of them all.
  bad |= !feed.drop && !(within(ids[begin], size) && within(last, size));
  report(status, bad);
}

// One block per span and tile of columns. The first span of each segment does the work.
extern "C" __global__ void __launch_bounds__(THREADS)
settle(const i64* carry_ids, const Sum* carries, i64 spans, i64 tiles_across, Cell* table,
       i64 size, i64 width) {
  using Totals = Pack<Total, VECTOR>;
  __shared__ Totals partial[THREADS];
  const i64 span = blockIdx.x / tiles_across, id = carry_ids[span];
  if ((span && carry_ids[span - 1] == id) || !within(id, size)) return;
  i64 end = span + 1;
  if (end < spans && carry_ids[end] == id) {
    for (i64 past = spans; end < past;) {
      const i64 middle = (end + past) / 2;
      if (carry_ids[middle] == id) end = middle + 1;
      else past = middle;
    }
  }
  const int team = threadIdx.x / LANES;
  const i64 column = (blockIdx.x % tiles_across * LANES + threadIdx.x % LANES) * VECTOR;
  Totals total = identities<Total, VECTOR>();
  if (column < width) {
#pragma unroll 8
    for (i64 at = span + team; at < end; at += THREADS / LANES)
      total = fold(total, load<VECTOR>(carries + at * width + column));
  }
  for (int gap = THREADS / LANES / 2; gap; gap /= 2) {
    if (gap >= end - span) continue;
    if (team >= gap && team < 2 * gap) partial[threadIdx.x] = total;
    __syncthreads();
    if (team < gap) total = fold(total, partial[threadIdx.x + gap * LANES]);
  }
  if (team || column >= width) return;
  Cell* cells = table + id * width + column;
  store(cells, convert<Cell>(fold(total, load<VECTOR>(cells))));
}
