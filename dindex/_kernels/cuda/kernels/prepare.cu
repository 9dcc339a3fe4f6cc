// All that comes before atomic.cu, in one launch: clearing tables, and looking for long rows.
// Settings: those of address.cuh and long_rows.cuh, IN_FLIGHT.
#include "address.cuh"
#include "long_rows.cuh"

// One block's stretch of `words` of 4 bytes, in a pattern of 16.
__device__ void clear(u32* table, i64 words, Constant<uint4> pattern, i64 block) {
  const int thread = threadIdx.x;
#pragma unroll
  for (int k = 0; k < IN_FLIGHT; ++k)
    if (const i64 at = (block * IN_FLIGHT + k) * blockDim.x + thread; at < words / 4)
      reinterpret_cast<uint4*>(table)[at] = pattern[0];
  // No cell is longer than 16 bytes, so a table with a tail has cells of at most 8.
  if (block == 0 && thread < words % 4)
    table[words / 4 * 4 + thread] = pattern.bytes[0] >> thread % 2 * 32;
}

__device__ void sample(const Address& address, const char* indices, LongRows rows, i64 threads) {
  for (i64 at = thread_index(); at < address.points / GAP; at += threads) {
    const Place place = address.locate(indices, sampled_point(at));
    const u32 mixed = hash(place.row);
    if (!place.found || __ldcg(rows.keys() + (mixed & (rows.slots - 1))) == place.row + 1) continue;
    if (hit(rows.hits() + (mixed & (rows.counters - 1))))
      rows.insert(place.row, place.x, address.columns.length.n);
  }
}

// The first `samplers` blocks sample. If that is one, it zeroes the set itself.
extern "C" __global__ void prepare(Address address, i64 samplers, i64 table_words, i64 count_words,
                                   Constant<uint4> start, LongRows rows, const char* indices,
                                   u32* table, u32* counts) {
  if (blockIdx.x >= samplers) {
    clear(table, table_words, start, blockIdx.x - samplers);
    return clear(counts, count_words, {}, blockIdx.x - samplers);
  }
  if (samplers == 1) {
    u32* words = reinterpret_cast<u32*>(rows.header);
    for (u32* at = words + threadIdx.x; at < rows.hits() + rows.counters; at += blockDim.x) *at = 0;
    __syncthreads();
  }
  sample(address, indices, rows, samplers * blockDim.x);
}
