// Checked int64 offsets, from lengths or from other offsets. Each block takes `per_block` runs.
// Settings: Length, IN_FLIGHT.
#include "block.cuh"

struct Given {
  i64 runs, per_block, most, stride;
  const char* values;

  __device__ Length operator[](i64 at) const {
    return *reinterpret_cast<const Length*>(values + at * stride);
  }
  __device__ i64 begin() const { return blockIdx.x * per_block; }
  __device__ i64 end() const { return min(begin() + per_block, runs); }
};

// Each write crosses the bus, so a block makes only one.
__device__ void report_lengths(Status* status, u64 longest, bool bad) {
  __shared__ u32 bits;
  if (!status) return;
  if (threadIdx.x == 0) bits = 0;
  __syncthreads();
  if (longest > 1) atomicMax(&bits, u32(64 - __clzll(longest - 1)));
  bad = __syncthreads_or(bad);
  if (threadIdx.x == 0) status->lengths[min(bits, 63u)] = 1, report(status, bad);
}

// Needed first if there are several blocks.
extern "C" __global__ void sum_blocks(Given lengths, u64* sums) {
  u64 sum = 0;
#pragma unroll 4
  for (i64 at = lengths.begin() + threadIdx.x; at < lengths.end(); at += blockDim.x)
    sum += lengths[at];
  sum = block_prefix(sum).total;
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

extern "C" __global__ void offsets(Given lengths, const u64* sums, i64* out, Status* status) {
  u64 start = blockIdx.x ? block_prefix(threadIdx.x < blockIdx.x ? sums[threadIdx.x] : 0).total : 0;
  u64 longest = 0;
  bool overflow = false;
  for (i64 tile = lengths.begin(); tile < lengths.end(); tile += blockDim.x * IN_FLIGHT) {
    const i64 first = tile + threadIdx.x * IN_FLIGHT;
    u64 mine[IN_FLIGHT], sum = 0;
#pragma unroll
    for (int k = 0; k < IN_FLIGHT; ++k)
      sum += mine[k] = first + k < lengths.end() ? u64(i64(lengths[first + k])) : 0;
    const Prefix prefix = block_prefix(sum);
    u64 offset = start + prefix.before;
#pragma unroll
    for (int k = 0; k < IN_FLIGHT; ++k) {
      if (first + k >= lengths.end()) break;
      out[first + k] = offset;
      // As unsigned, a negative length is longer than any that is allowed.
      offset += mine[k], longest = max(longest, mine[k]), overflow |= i64(offset) < 0;
    }
    start += prefix.total;
  }
  if (threadIdx.x == 0 && blockIdx.x == gridDim.x - 1) {
    out[lengths.runs] = start;
    if (status) status->start = 0, status->stop = start;
  }
  report_lengths(status, longest, overflow || longest > u64(lengths.most));
}

extern "C" __global__ void copy_offsets(Given given, i64* out, Status* status) {
  u64 longest = 0;
  bool bad = false;
#pragma unroll 4
  for (i64 at = given.begin() + threadIdx.x; at < given.end(); at += blockDim.x) {
    const i64 start = given[at], stop = given[at + 1];
    out[at + 1] = stop, longest = max(longest, u64(stop) - u64(start)), bad |= stop < 0;
  }
  if (thread_index() == 0) {
    const i64 start = given[0];
    out[0] = status->start = start, status->stop = given[given.runs], bad |= start < 0;
  }
  report_lengths(status, longest, bad || longest > u64(given.most));
}
