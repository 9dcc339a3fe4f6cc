// Samples one id in every `gap`, to learn whether some segment is long and whether the ids may
// be sorted. Settings: Id.
#include "types.cuh"

// Scatters the samples, so that ids with a period cannot hide from them.
__device__ u64 mix(u64 x) {
  x *= 0x9e3779b97f4a7c15ull;
  return (x ^ x >> 32) * 0xd6e8feb86659fd93ull >> 32;
}

extern "C" __global__ void census(const Id* ids, i64 count, i64 gap, u32* hits, i64 bits,
                                  i64 many, Census* on_device, Census* on_host) {
  bool long_segment = false, disorder = false;
  for (i64 sample = thread_index(); sample < count / gap; sample += gridDim.x * blockDim.x) {
    const Id id = ids[sample * gap + (mix(sample) & (gap - 1))];
    if (!disorder) disorder = id < ids[max(sample * gap - 1, 0ll)];
    // A segment's count stops mattering once one is long, and hot counters are slow.
    const u64 slot = (id + mix(i64(id) >> bits)) & ((1ull << bits) - 1);
    if (!long_segment) long_segment = atomicAdd(hits + slot, 1u) >= many;
  }
  // Each report crosses the bus, so a block makes only one.
  long_segment = __syncthreads_or(long_segment), disorder = __syncthreads_or(disorder);
  if (threadIdx.x == 0 && long_segment) on_device->long_segment = on_host->long_segment = 1;
  if (threadIdx.x == 0 && disorder) on_device->disorder = on_host->disorder = 1;
}
