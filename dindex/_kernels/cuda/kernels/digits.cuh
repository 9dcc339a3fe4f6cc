// Floats as digits on a fixed grid, for reproducible sums: see dindex/_core/terms.py.
// Settings: DIGIT_BITS, NONFINITE_BIN.
#include "types.cuh"

// A float as significand × 2^(lowest - 1074). float32 has its own form, as 64-bit shifts are slow.
template <class T>
struct Parts {
  using Bits = Word<sizeof(T)>;
  static constexpr int BITS = 8 * sizeof(T), FRACTION = same<T, f32> ? 23 : 52;
  static constexpr int ALL_ONES = same<T, f32> ? 255 : 2047, LOWEST = same<T, f32> ? 925 : 0;

  i32 exponent, lowest;
  Bits significand;

  __device__ Parts(T value) {
    const Bits bits = bit_cast<Bits>(value);
    exponent = bits >> FRACTION & ALL_ONES;
    lowest = LOWEST + max(exponent - 1, 0);
    significand = (bits & ((Bits(1) << FRACTION) - 1)) | Bits(exponent != 0) << FRACTION;
  }
};

template <class T>
__device__ i32 bin_of(T value) {
  const Parts<T> parts = value;
  if (parts.exponent == parts.ALL_ONES) return NONFINITE_BIN;
  const auto bits = parts.significand;
  const i32 leading = same<T, f32> ? 31 - __clz(bits) : 63 - __clzll(bits);
  return bits ? u32(parts.lowest + leading) / DIGIT_BITS : 0;
}

// The signed digit of a value that lies `below` places under bin `top`.
template <class T>
__device__ i32 digit_of(T value, i32 top, i32 below) {
  const Parts<T> parts = value;
  if (top == NONFINITE_BIN)
    return parts.exponent == parts.ALL_ONES &&
           (below == 0 ? !(value < 0) : below == 1 && !(value > 0));
  const i32 shift = (top - below) * DIGIT_BITS - parts.lowest, most = parts.BITS - 1;
  const auto moved = shift >= 0 ? parts.significand >> min(shift, most)
                                : parts.significand << min(-shift, most);
  const i32 digit = moved & ((1 << DIGIT_BITS) - 1);
  return value < 0 ? -digit : digit;
}

// The float64 that sums of digits stand for, step for step as on the CPU.
template <int N>
__device__ f64 assemble(const i64 (&digits)[N], i32 top) {
  if (top == NONFINITE_BIN) return (digits[0] ? infinity() : 0) - (digits[1] ? infinity() : 0);
  // Each half of a digit's sum is exact as a float, and what an addition loses is kept.
  f64 sum = 0, lost = 0, unit = 1;
#pragma unroll
  for (int d = 0; d < N; ++d, unit /= 1 << DIGIT_BITS) {
    const i64 low = digits[d] & 0xffffffff;
    const f64 halves[2] = {f64(digits[d] - low) * unit, f64(low) * unit};
    for (const f64 part : halves) {
      const f64 next = sum + part, taken = next - sum;
      lost += (sum - (next - taken)) + (part - taken);
      sum = next;
    }
  }
  return ldexp(sum + lost, max(top, 0) * DIGIT_BITS - 1074);
}
