// Groups many ids: `count`, then offsets.cu, which turns counts into cursors, and then `place`.
// Settings: those of group.cuh, Order, THREADS, IN_FLIGHT, SLOTS.
#include "group.cuh"

// Adds a tile of ids to their counters, and tells each row what its counter stood at.
// Atomics on one address take turns, so the ids that find a free slot are tallied here first. A
// hot id nearly always does, and then costs one atomic for the whole tile.
template <class Visit>
__device__ bool count_tile(const Ids& ids, Order* counters, Visit visit) {
  constexpr u32 FREE = ~0u;
  __shared__ u32 owners[SLOTS];
  __shared__ Order tallies[SLOTS];
  for (int slot = threadIdx.x; slot < SLOTS; slot += THREADS) owners[slot] = FREE, tallies[slot] = 0;
  const i64 first = i64(blockIdx.x) * THREADS * IN_FLIGHT + threadIdx.x;
  i64 mine[IN_FLIGHT];
  int slots[IN_FLIGHT];
  Order ranks[IN_FLIGHT];
  bool bad = false;
#pragma unroll
  for (int k = 0; k < IN_FLIGHT; ++k) mine[k] = ids(first + k * THREADS, bad);
  __syncthreads();

#pragma unroll
  for (int k = 0; k < IN_FLIGHT; ++k) {
    const u32 id = mine[k], slot = __umulhi(id * 0x9e3779b1u, u32(SLOTS));
    const u32 owner = within(mine[k], FREE) ? atomicCAS(owners + slot, FREE, id) : FREE;
    slots[k] = within(mine[k], FREE) && (owner == FREE || owner == id) ? slot : -1;
    ranks[k] = slots[k] < 0 ? 0 : atomicAdd(tallies + slot, Order(1));
  }
  __syncthreads();

  Order bases[IN_FLIGHT];
#pragma unroll
  for (int k = 0; k < IN_FLIGHT; ++k)
    if (mine[k] >= 0 && !ranks[k])
      bases[k] = atomicAdd(counters + mine[k], slots[k] < 0 ? Order(1) : tallies[slots[k]]);
  if constexpr (!same<Visit, decltype(nullptr)>) {
#pragma unroll
    for (int k = 0; k < IN_FLIGHT; ++k)
      if (slots[k] >= 0 && !ranks[k]) tallies[slots[k]] = bases[k];
    __syncthreads();
#pragma unroll
    for (int k = 0; k < IN_FLIGHT; ++k)
      if (mine[k] >= 0) visit(ranks[k] ? tallies[slots[k]] + ranks[k] : bases[k], first + k * THREADS);
  }
  return bad;
}

extern "C" __global__ void __launch_bounds__(THREADS) count(Ids ids, Order* counts, Status* status) {
  report(status, count_tile(ids, counts, nullptr));
}

extern "C" __global__ void __launch_bounds__(THREADS) place(Ids ids, Order* cursors, Order* order) {
  count_tile(ids, cursors, [&](Order to, i64 row) { order[to] = row; });
}
