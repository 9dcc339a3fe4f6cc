// Each row's only non-zero, or its first largest value. LANES threads share a row: part of a
// warp, or a whole block.
// Settings: Value, Number (what it is compared as), VECTOR, LANES, ARGMAX.
#include "types.cuh"

constexpr i64 NONE = -1, SEVERAL = -2;

struct Find {
  i64 at = NONE;
  Number best = 0;

  __device__ void add(i64 other_at, Number other) {
    if (other_at == NONE) return;
    if constexpr (ARGMAX) {
      const bool nan = best != best, other_nan = other != other;
      const bool tie = other == best || (nan && other_nan);
      if (at == NONE || (tie ? other_at < at : other_nan || other > best))
        at = other_at, best = other;
    } else {
      at = at == NONE ? other_at : SEVERAL;
    }
  }
};

extern "C" __global__ void find_hot(i64 rows, i64 depth, i64 fill, const Value* x, i64* out,
                                    Status* status) {
  constexpr int IN_FLIGHT = 8;
  const i64 row = thread_index() / LANES;
  const int lane = threadIdx.x % LANES;
  Find find;
  for (i64 first = lane * VECTOR; row < rows && first < depth;
       first += IN_FLIGHT * LANES * VECTOR) {
    Pack<Value, VECTOR> packs[IN_FLIGHT];
#pragma unroll
    for (int k = 0; k < IN_FLIGHT; ++k)
      if (const i64 at = first + k * LANES * VECTOR; at < depth)
        packs[k] = load<VECTOR>(x + row * depth + at);
#pragma unroll
    for (int k = 0; k < IN_FLIGHT; ++k)
      if (const i64 at = first + k * LANES * VECTOR; at < depth) {
#pragma unroll
        for (int v = 0; v < VECTOR; ++v)
          if (const Number value = as<Number>(packs[k][v]); ARGMAX || value != 0)
            find.add(at + v, value);
      }
  }
#pragma unroll
  for (int gap = (LANES < 32 ? LANES : 32) / 2; gap; gap /= 2) {
    const int other = threadIdx.x % 32 ^ gap;
    find.add(from_lane(find.at, other), ARGMAX ? from_lane(find.best, other) : 0);
  }
  if constexpr (LANES > 32) {
    constexpr int WARPS = (LANES + 31) / 32;
    using Bytes = Pack<u64, 2>;
    __shared__ Bytes finds[WARPS];
    if (lane % 32 == 0) finds[lane / 32] = bit_cast<Bytes>(find);
    __syncthreads();
    for (int warp = 1; lane == 0 && warp < WARPS; ++warp) {
      const Find other = bit_cast<Find>(finds[warp]);
      find.add(other.at, other.best);
    }
  }
  if (row >= rows || lane) return;
  out[row] = find.at < 0 ? fill : find.at;
  report(status, find.at < 0);
}
