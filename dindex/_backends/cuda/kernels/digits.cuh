// Floats as digits on a fixed grid, for reproducible sums: see dindex/_spec/terms.py.
// Settings: DIGIT_BITS, NONFINITE_BIN.
#include "types.cuh"

__device__ inline i32 bin_of(f64 value) {
  const u64 bits = bit_cast<u64>(value) << 1 >> 1;
  const i32 exponent = bits >> 52;
  if (exponent == 2047) return NONFINITE_BIN;
  return (exponent ? exponent + 51 : 63 - __clzll(bits | 1)) / DIGIT_BITS;
}

// The signed digit of `value` that lies `below` places under bin `top`.
__device__ inline i32 digit_of(f64 value, i32 top, i32 below) {
  const u64 bits = bit_cast<u64>(value);
  const i32 exponent = bits >> 52 & 2047;
  if (top == NONFINITE_BIN)
    return exponent == 2047 && (below == 0 ? !(value < 0) : below == 1 && !(value > 0));
  const u64 significand = bits << 12 >> 12 | u64(exponent != 0) << 52;
  const i32 shift = (top - below) * DIGIT_BITS - max(exponent - 1, 0);
  const u64 moved = shift >= 0 ? significand >> min(shift, 63) : significand << min(-shift, 63);
  const i32 digit = moved & ((1 << DIGIT_BITS) - 1);
  return bits >> 63 ? -digit : digit;
}
