// All that comes before atomic.cu, in one launch: clearing tables, and looking for long rows.
// Settings: those of address.cuh and long_rows.cuh, GAP, MANY.
#include "address.cuh"
#include "long_rows.cuh"

// `words` of 4 bytes, in a pattern of 16.
__device__ void clear(u32* table, i64 words, Constant<uint4> pattern, i64 thread, i64 threads) {
  for (i64 at = thread; at < words / 4; at += threads) reinterpret_cast<uint4*>(table)[at] = pattern[0];
  if (thread < words % 4) table[words / 4 * 4 + thread] = pattern.bytes[thread / 2] >> thread % 2 * 32;
}

// One point in every GAP. A row is taken for long at every MANY-th hit of its counter, which
// other rows may share: that bounds the set, and a false alarm only costs time.
__device__ void sample(const Address& address, const char* indices, LongRows rows, i64 threads) {
  for (i64 at = thread_index(); at < address.points / GAP; at += threads) {
    const Place place = address.locate(indices, at * GAP + hash(at) % GAP);
    if (!place.found || __ldcg(rows.keys() + (hash(place.row) & (rows.slots - 1))) == place.row + 1)
      continue;
    if (atomicAdd(rows.hits() + (hash(place.row) & (rows.counters - 1)), 1u) % MANY == MANY - 1)
      rows.insert(place.row, place.x, address.columns.length.n);
  }
}

// The first `samplers` blocks sample. If that is one, it zeroes the set itself.
extern "C" __global__ void prepare(Address address, i64 samplers, i64 table_words, i64 count_words,
                                   Constant<uint4> start, LongRows rows, const char* indices,
                                   u32* table, u32* counts) {
  if (blockIdx.x >= samplers) {
    const i64 thread = thread_index() - samplers * blockDim.x;
    const i64 threads = thread_count() - samplers * blockDim.x;
    clear(table, table_words, start, thread, threads);
    return clear(counts, count_words, {}, thread, threads);
  }
  if (samplers == 1) {
    u32* words = reinterpret_cast<u32*>(rows.header);
    for (u32* at = words + threadIdx.x; at < rows.hits() + rows.counters; at += blockDim.x) *at = 0;
    __syncthreads();
  }
  sample(address, indices, rows, samplers * blockDim.x);
}
