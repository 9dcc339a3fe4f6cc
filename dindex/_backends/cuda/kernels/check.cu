// Checks the range and order of ids. For sorted ids it can record each run's start and length.
// Settings: Id, VECTOR, SORTED, RANGES.
#include "types.cuh"

extern "C" __global__ void check(const Id* ids, i64 count, i64 low, i64 size, i64 drop,
                                 i64* starts, u64* lengths, Status* status) {
  const i64 first = thread_index() * VECTOR;
  if (first >= count) return;
  Pack<Id, VECTOR> mine;
  if (first + VECTOR <= count) {
    mine = load<VECTOR>(ids + first);
  } else {
#pragma unroll
    for (int v = 0; v < VECTOR; ++v) mine[v] = ids[min(first + v, count - 1)];
  }
  Id previous = ids[max(first - 1, 0ll)];
  bool bad = false;
#pragma unroll
  for (int v = 0; v < VECTOR; ++v) {
    const Id id = mine[v];
    bad |= (!drop && (id < low || id >= size)) || (SORTED && id < previous);
    // A length is the run's end less its start, and each border knows one of the two.
    if (const i64 at = first + v; RANGES && id != previous) {
      if (within(previous, size)) atomicAdd(lengths + previous, u64(at));
      if (within(id, size)) starts[id] = at, atomicAdd(lengths + id, u64(-at));
    }
    previous = id;
  }
  if (RANGES && first == 0 && within(mine[0], size)) starts[mine[0]] = 0;
  if (RANGES && first + VECTOR >= count && within(previous, size))
    atomicAdd(lengths + previous, u64(count));
  report(status, bad);
}
