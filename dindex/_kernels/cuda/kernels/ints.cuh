// Settings: Int, the type of lengths, strides and places. It has 32 bits wherever they all fit,
// which halves the registers and the instructions that addresses take.
#include "types.cuh"

__device__ inline i64 times(Int count, Int stride) { return i64(count) * stride; }
