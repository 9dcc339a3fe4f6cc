// Groups few ids in one launch: every block reads them all, and sorts those of its own segments.
// Settings: those of group.cuh, Order, THREADS, IN_FLIGHT, SLOTS (the most segments of a block).
#include "block.cuh"
#include "group.cuh"

// Calls visit(id, position) for all ids, with all the block's threads. Says whether one was bad.
template <class Visit>
__device__ bool visit_all(const Ids& ids, Visit visit) {
  bool bad = false;
  for (i64 first = threadIdx.x; first < ids.count; first += THREADS * IN_FLIGHT) {
    i64 mine[IN_FLIGHT];
#pragma unroll
    for (int k = 0; k < IN_FLIGHT; ++k) mine[k] = ids(first + k * THREADS, bad);
#pragma unroll
    for (int k = 0; k < IN_FLIGHT; ++k) visit(mine[k], first + k * THREADS);
  }
  return bad;
}

extern "C" __global__ void __launch_bounds__(THREADS)
group_few(i64 per_block, Ids ids, i64* offsets, Order* order, Status* status) {
  __shared__ u32 cursors[SLOTS];
  const i64 low = blockIdx.x * per_block, own = min(per_block, ids.size - low);
  for (int s = threadIdx.x; s < own; s += THREADS) cursors[s] = 0;
  __syncthreads();

  u32 lower = 0;
  const bool bad = visit_all(ids, [&](i64 id, i64) {
    lower += within(id, low);
    if (within(id - low, own)) atomicAdd(cursors + (id - low), 1u);
  });
  report(status, bad && blockIdx.x == 0);

  u64 start = block_prefix(lower).total;
  for (int s = threadIdx.x; s - threadIdx.x < own; s += THREADS) {
    const Prefix prefix = block_prefix(s < own ? cursors[s] : 0);
    if (s < own) offsets[low + s] = cursors[s] = start + prefix.before;
    start += prefix.total;
  }
  if (threadIdx.x == 0 && low + own == ids.size) offsets[ids.size] = start;
  __syncthreads();

  visit_all(ids, [&](i64 id, i64 at) {
    if (within(id - low, own)) order[atomicAdd(cursors + (id - low), 1u)] = at;
  });
}
