// Samples one id in every `gap`, to learn whether some segment is long and whether the ids may
// be sorted. Settings: Id.
#include "types.cuh"

// Scatters the samples, so that ids with a period cannot hide from them.
__device__ u64 mix(u64 x) {
  x *= 0x9e3779b97f4a7c15ull;
  return (x ^ x >> 32) * 0xd6e8feb86659fd93ull >> 32;
}

extern "C" __global__ void census(const Id* ids, i64 count, i64 gap, u32* hits, i64 slots,
                                  i64 many, Status* status) {
  bool long_segment = false, disorder = false;
  for (i64 sample = thread_index(); sample < count / gap; sample += gridDim.x * blockDim.x) {
    const Id id = ids[sample * gap + (mix(sample) & (gap - 1))];
    if (!disorder) disorder = id < ids[max(sample * gap - 1, 0ll)];
    // A segment's count stops mattering once one is long, and hot counters are slow.
    if (!long_segment) long_segment = atomicAdd(hits + (mix(id) & (slots - 1)), 1u) >= many;
  }
  // Each report crosses the bus, so a block makes only one.
  long_segment = __syncthreads_or(long_segment), disorder = __syncthreads_or(disorder);
  if (threadIdx.x == 0 && long_segment) status->long_segment = 1;
  if (threadIdx.x == 0 && disorder) status->disorder = 1;
}
