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
#pragma unroll 1
  for (i64 s = low + 1; !wide && s <= high; ++s) offsets[s] = at;
  for (u32 lanes = __ballot_sync(~0u, wide); lanes; lanes &= lanes - 1) {
    const int lane = __ffs(lanes) - 1;
    const i64 first = from_lane(low, lane) + 1, last = from_lane(high, lane);
    const i64 start = from_lane(at, lane);
    for (i64 s = first + threadIdx.x % 32; s <= last; s += 32) offsets[s] = start;
  }
}

extern "C" __global__ void borders(i64 count, i64 size, const Id* ids, i64* offsets,
                                   Status* status) {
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
  u32 changes = 0;
#pragma unroll
  for (int v = 0; v < VECTOR; ++v) {
    const Id last = v ? mine[v - 1] : before;
    disorder |= mine[v] < last, changes |= (mine[v] != last) << v;
  }
  // If the ids are in order, the two ends speak for the range of them all.
  const bool inside = within(as_index(mine[0]), size) && within(as_index(mine[VECTOR - 1]), size);
  report(status, disorder || !(inside || DROP));
  if (!OFFSETS) return;

  fill_ends(count, size, ids, offsets);
  // Ids in no order would fill the same gaps again and again.
  if (__any_sync(~0u, disorder)) return;
  for (; __any_sync(~0u, changes); changes &= changes - 1) {
    const i64 at = changes ? first + __ffs(changes) - 1 : 0;
    const i64 low = clamp(as_index(ids[max(at - 1, 0ll)]), -1, size);
    fill_gap(low, clamp(as_index(ids[at]), -1, size), at, offsets);
  }
}
