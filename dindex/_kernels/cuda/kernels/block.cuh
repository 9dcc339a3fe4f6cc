// Sums across the threads of a block, all of which must make the call.
#include "types.cuh"

struct Prefix {
  u64 before, total;
};

__device__ inline u64 warp_running_sum(u64 value) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int gap = 1; gap < 32; gap *= 2)
    if (const u64 earlier = from_lane(value, lane - gap); lane >= gap) value += earlier;
  return value;
}

__device__ inline Prefix block_prefix(u64 value) {
  __shared__ u64 totals[32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const u64 running = warp_running_sum(value);
  __syncthreads();  // An earlier call may still be reading.
  if (lane == 31) totals[warp] = running;
  __syncthreads();
  const u64 own = lane < blockDim.x / 32 ? totals[lane] : 0, warps = warp_running_sum(own);
  return {from_lane(warps - own, warp) + running - value, from_lane(warps, 31)};
}
