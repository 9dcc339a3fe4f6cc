// Checks the order and range of sorted ids. With OFFSETS it also notes where each segment starts.
// Settings: Id, VECTOR, DROP, OFFSETS.
#include "types.cuh"

// More empty segments in a row than this are filled by the whole warp.
constexpr int SHORT_GAP = 8;

// Segments up to the first id start at 0, and those past the last one at the end.
__device__ void fill_ends(i64 count, i64 size, const Id* ids, i64* offsets) {
  const i64 low = min(as_index(ids[0]), size), high = clamp(as_index(ids[count - 1]), -1, size);
  for (i64 s = thread_index(); s <= low; s += thread_count()) offsets[s] = 0;
  for (i64 s = high + 1 + thread_index(); s <= size; s += thread_count()) offsets[s] = count;
}

// The segments after `low`, up to `high`, start at `at`. The whole warp must make the call.
__device__ void fill_gap(i64 low, i64 high, i64 at, i64* offsets) {
  const bool wide = high - low > SHORT_GAP;
  for (i64 s = low + 1; !wide && s <= high; ++s) offsets[s] = at;
  for (u32 lanes = __ballot_sync(~0u, wide); lanes; lanes &= lanes - 1) {
    const int lane = __ffs(lanes) - 1;
    const i64 first = from_lane(low, lane) + 1, last = from_lane(high, lane);
    const i64 start = from_lane(at, lane);
    for (i64 s = first + threadIdx.x % 32; s <= last; s += 32) offsets[s] = start;
  }
}

extern "C" __global__ void borders(i64 count, i64 size, const Id* ids, i64* offsets, Status* status) {
  const i64 first = thread_index() * VECTOR;
  Pack<Id, VECTOR> mine;
  if (first + VECTOR <= count) {
    mine = load<VECTOR>(ids + first);
  } else {
#pragma unroll
    for (int v = 0; v < VECTOR; ++v) mine[v] = ids[min(first + v, count - 1)];
  }
  const Id before = ids[clamp(first - 1, 0, count - 1)];
  bool disorder = false;
#pragma unroll
  for (int v = 0; v < VECTOR; ++v) disorder |= mine[v] < (v ? mine[v - 1] : before);
  // If the ids are in order, the two ends speak for the range of them all.
  const bool outside = !within(as_index(mine[0]), size) || !within(as_index(mine[VECTOR - 1]), size);
  report(status, disorder || (outside && !DROP));
  if (!OFFSETS) return;

  fill_ends(count, size, ids, offsets);
  // Ids in no order would fill the same gaps again and again.
  if (__any_sync(~0u, disorder) || !__any_sync(~0u, before != mine[VECTOR - 1])) return;
  i64 low = clamp(as_index(before), -1, size);
  const bool is_near = clamp(as_index(mine[VECTOR - 1]), -1, size) - low <= SHORT_GAP * VECTOR;
  const bool all_near = !__any_sync(~0u, !is_near);
#pragma unroll
  for (int v = 0; v < VECTOR; ++v) {
    if (all_near && mine[v] == (v ? mine[v - 1] : before)) continue;
    const i64 high = clamp(as_index(mine[v]), -1, size);
    if (all_near) for (i64 s = low + 1; s <= high; ++s) offsets[s] = first + v;
    else fill_gap(low, high, first + v, offsets);
    low = high;
  }
}
