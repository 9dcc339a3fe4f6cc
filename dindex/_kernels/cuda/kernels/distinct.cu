// Numbers the distinct values of many labels, so that only those need a sort.
//
// `elect` puts each label in a hash table, whose slots hold 1 + the row of a label, and so gives
// it a leader. Once the leaders are in order, `rank` and `follow` hand out their numbers.
// Settings: Label, Row, IN_FLIGHT.
#include "types.cuh"

// `leaders` starts with how many there are.
extern "C" __global__ void elect(i64 count, i64 slots, const Label* labels, Row* table,
                                 Row* leaders, i64* out) {
  const i64 row = thread_index();
  if (row >= count) return;
  const Label label = load_once<1>(labels + row)[0];
  const u64 mixed = u64(hash(i64(label))) << 32 | hash(i32(label));
  Row held;
  for (i64 slot = __umul64hi(mixed, slots);; slot = slot + 1 == slots ? 0 : slot + 1) {
    // Only a free slot ever changes, so a stale read is safe.
    if (!(held = table[slot])) held = atomicCAS(table + slot, Row(0), Row(row + 1));
    if (!held || __ldg(labels + held - 1) == label) break;
  }
  __syncwarp();
  if (!held) leaders[1 + atomicAdd(leaders, Row(1))] = row;
  __stcs(out + row, held ? i64(held) - 1 : row);
}

extern "C" __global__ void rank(i64 count, const Row* leaders, const i64* order, Row* ranks) {
  if (const i64 at = thread_index(); at < count) ranks[leaders[order[at]]] = at;
}

extern "C" __global__ void follow(i64 count, const Row* ranks, i64* out) {
  const i64 first = i64(blockIdx.x) * blockDim.x * IN_FLIGHT + threadIdx.x;
  i64 mine[IN_FLIGHT];
#pragma unroll
  for (int k = 0; k < IN_FLIGHT; ++k)
    mine[k] = first + k * blockDim.x < count ? __ldcs(out + first + k * blockDim.x) : 0;
#pragma unroll
  for (int k = 0; k < IN_FLIGHT; ++k) mine[k] = __ldg(ranks + mine[k]);
#pragma unroll
  for (int k = 0; k < IN_FLIGHT; ++k)
    if (first + k * blockDim.x < count) __stcs(out + first + k * blockDim.x, mine[k]);
}
