// Groups many ids. `count` ranks each row within its segment, offsets.cu sums the counts, and
// `place` writes the order. Settings: those of group.cuh, Order, THREADS, IN_FLIGHT, SLOTS.
#include "group.cuh"

__device__ inline i64 row_at(int k) {
  return (i64(blockIdx.x) * IN_FLIGHT + k) * THREADS + threadIdx.x;
}

// Atomics on one address take turns, so the ids that find a free slot are tallied here first. A
// hot id nearly always does, and then costs one atomic for the block's whole tile.
extern "C" __global__ void __launch_bounds__(THREADS)
count(Ids ids, Order* counts, Order* ranks, Status* status) {
  constexpr u32 FREE = ~0u;
  __shared__ u32 owners[SLOTS];
  __shared__ Order tallies[SLOTS];
  for (int s = threadIdx.x; s < SLOTS; s += THREADS) owners[s] = FREE, tallies[s] = 0;
  i64 mine[IN_FLIGHT];
  int slots[IN_FLIGHT];
  Order in_tile[IN_FLIGHT], bases[IN_FLIGHT];
  bool bad = false;
#pragma unroll
  for (int k = 0; k < IN_FLIGHT; ++k) mine[k] = ids(row_at(k), bad);
  report(status, bad);
  __syncthreads();

#pragma unroll
  for (int k = 0; k < IN_FLIGHT; ++k) {
    const u32 id = mine[k], slot = __umulhi(id * 0x9e3779b1u, u32(SLOTS));
    const u32 owner = within(mine[k], FREE) ? atomicCAS(owners + slot, FREE, id) : FREE;
    slots[k] = within(mine[k], FREE) && (owner == FREE || owner == id) ? slot : -1;
    in_tile[k] = slots[k] < 0 ? 0 : atomicAdd(tallies + slot, Order(1));
  }
  __syncthreads();

  // The first row of each tally adds it, and then leaves there what the count stood at.
#pragma unroll
  for (int k = 0; k < IN_FLIGHT; ++k)
    if (mine[k] >= 0 && !in_tile[k])
      bases[k] = atomicAdd(counts + mine[k], slots[k] < 0 ? Order(1) : tallies[slots[k]]);
#pragma unroll
  for (int k = 0; k < IN_FLIGHT; ++k)
    if (slots[k] >= 0 && !in_tile[k]) tallies[slots[k]] = bases[k];
  __syncthreads();
#pragma unroll
  for (int k = 0; k < IN_FLIGHT; ++k)
    if (mine[k] >= 0)
      __stcs(ranks + row_at(k), in_tile[k] ? tallies[slots[k]] + in_tile[k] : bases[k]);
}

extern "C" __global__ void __launch_bounds__(THREADS)
place(Ids ids, const Order* ranks, const i64* offsets, Order* order) {
  i64 mine[IN_FLIGHT], to[IN_FLIGHT];
  bool bad = false;
#pragma unroll
  for (int k = 0; k < IN_FLIGHT; ++k)
    mine[k] = ids(row_at(k), bad), to[k] = __ldcs(ranks + min(row_at(k), ids.count - 1));
#pragma unroll
  for (int k = 0; k < IN_FLIGHT; ++k) to[k] += __ldg(offsets + max(mine[k], 0ll));
#pragma unroll
  for (int k = 0; k < IN_FLIGHT; ++k)
    if (mine[k] >= 0) order[to[k]] = row_at(k);
}
