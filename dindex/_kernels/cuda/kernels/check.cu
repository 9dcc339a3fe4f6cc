// Sees that every point names a row. Settings: those of address.cuh, IN_FLIGHT.
#include "address.cuh"

extern "C" __global__ void check(Address address, const char* indices, Status* status) {
  const i64 first = i64(blockIdx.x) * blockDim.x * IN_FLIGHT + threadIdx.x;
  bool bad = false;
#pragma unroll
  for (int k = 0; k < IN_FLIGHT; ++k)
    bad |= !address.locate(indices, min(first + k * blockDim.x, address.points - 1)).found;
  report(status, bad);
}
