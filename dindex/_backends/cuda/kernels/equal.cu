// Sees that two arrays of integers are equal. Settings: Id, IN_FLIGHT.
#include "types.cuh"

extern "C" __global__ void equal(i64 count, const Id* a, const Id* b, Status* status) {
  const i64 first = i64(blockIdx.x) * blockDim.x * IN_FLIGHT + threadIdx.x;
  bool differ = false;
#pragma unroll
  for (int k = 0; k < IN_FLIGHT; ++k) {
    const i64 at = min(first + k * blockDim.x, count - 1);
    differ |= load_once<1>(a + at)[0] != load_once<1>(b + at)[0];
  }
  report(status, differ);
}
