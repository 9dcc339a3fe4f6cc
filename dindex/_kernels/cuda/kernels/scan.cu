// Running folds that start again wherever the id changes, at one speed for any segment lengths.
//
// Each warp walks an equal span of the rows, a tile at a time. LANES lanes form a team that holds
// ROWS neighbouring rows. What a span holds of its last segment is its *carry*. A first launch
// finds only those; their own running sums then tell a second one where each span resumes.
// Settings: Id, Value, Cell, Sum, VECTOR, LANES, ROWS, CARRIES_ONLY, OP.
#include "ops.cuh"

constexpr int TEAMS = 32 / LANES;
using Sums = Pack<Sum, VECTOR>;

struct Rows {
  Id ids[ROWS];
  Sums values[ROWS];
};

struct Work {
  i64 count, width, row_stride, column_stride, span_rows, tiles;
  const char* values;
  const Id* ids;

  // Past the end, the last id goes on with zeros, which no row follows.
  __device__ Rows read(i64 first, i64 end, i64 column) const {
    Rows rows;
    Pack<Value, VECTOR> loaded[ROWS] = {};
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      rows.ids[r] = ids[min(first + r, end - 1)];
      const char* from = values + (first + r) * row_stride + column * column_stride;
      if (first + r < end && column < width)
        loaded[r] = load<VECTOR>(reinterpret_cast<const Value*>(from));
    }
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
#pragma unroll
      for (int v = 0; v < VECTOR; ++v) rows.values[r][v] = as<Sum>(loaded[r][v]);
    }
    return rows;
  }
};

// What this team holds of its last segment, given the id before its first row.
__device__ Sums tail_of(const Rows& rows, Id before) {
  Sums tail = identities<Sum, VECTOR>();
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    if (rows.ids[r] != (r ? rows.ids[r - 1] : before)) tail = identities<Sum, VECTOR>();
    tail = fold(tail, rows.values[r]);
  }
  return tail;
}

// That segment's whole sum up to this team's last row: a segmented scan across the teams.
__device__ Sums join_teams(Sums tail, bool has_border, Sums carry) {
  const int lane = threadIdx.x % 32;
  const u32 borders = __ballot_sync(~0u, has_border) & ~0u >> (31 - lane);
  const int reach = lane / LANES - (31 - __clz(borders | 1)) / LANES;
#pragma unroll
  for (int gap = 1; gap < TEAMS; gap *= 2) {
    const Sums earlier = from_lane(tail, lane - gap * LANES);
    if (gap <= reach) tail = fold(earlier, tail);
  }
  return borders ? tail : fold(carry, tail);
}

__device__ void write(const Rows& rows, Id before, Sums running, Cell* out, i64 width, i64 count) {
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    if (rows.ids[r] != (r ? rows.ids[r - 1] : before)) running = identities<Sum, VECTOR>();
    running = fold(running, rows.values[r]);
    Pack<Cell, VECTOR> cells;
#pragma unroll
    for (int v = 0; v < VECTOR; ++v) cells[v] = running[v];
    if (r < count) store(out + r * width, cells);
  }
}

// `carries` is written if CARRIES_ONLY, and else holds their running sums.
extern "C" __global__ void __launch_bounds__(THREADS)
scan(Work work, Cell* out, Id* carry_ids, Sum* carries) {
  const int lane = threadIdx.x % 32, team = lane / LANES;
  const i64 warp = thread_index() / 32, span = warp / work.tiles;
  const i64 column = (warp % work.tiles * LANES + lane % LANES) * VECTOR;
  const i64 begin = span * work.span_rows, end = min(begin + work.span_rows, work.count);
  if (begin >= work.count) return;
  const bool active = column < work.width;

  Id last = work.ids[begin];
  Sums carry = identities<Sum, VECTOR>();
  if (!CARRIES_ONLY && active && begin && last == work.ids[begin - 1])
    carry = load<VECTOR>(carries + (span - 1) * work.width + column);

  for (i64 first = begin + team * ROWS; first - team * ROWS < end; first += TEAMS * ROWS) {
    const Rows rows = work.read(first, end, column);
    const Id own = rows.ids[ROWS - 1], neighbour = from_lane(own, lane - LANES);
    const Id before = team ? neighbour : last;
    const Sums tail = join_teams(tail_of(rows, before), own != before, carry);
    const Sums incoming = from_lane(tail, lane - LANES);
    if (!CARRIES_ONLY && active)
      write(rows, before, team ? incoming : carry, out + first * work.width + column, work.width,
            end - first);
    carry = from_lane(tail, 32 - LANES + lane % LANES), last = from_lane(own, 31);
  }

  if (CARRIES_ONLY && active && team == 0) store(carries + span * work.width + column, carry);
  if (CARRIES_ONLY && column == 0 && team == 0) carry_ids[span] = last;
}
