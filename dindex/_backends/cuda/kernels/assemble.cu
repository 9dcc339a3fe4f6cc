// The float64 value of each sum of digits, step for step as on the CPU. Settings: DIGITS.
#include "digits.cuh"

extern "C" __global__ void assemble(const i64* digits, const i32* bins, i64 count, f64* out) {
  const i64 at = thread_index();
  if (at >= count) return;
  const auto mine = load<DIGITS>(digits + at * DIGITS);
  const i32 top = max(bins[at], 0);
  if (top == NONFINITE_BIN) {
    const f64 inf = __uint_as_float(0x7f800000);
    out[at] = (mine[0] ? inf : 0) - (mine[1] ? inf : 0);
    return;
  }
  f64 sum = 0, lost = 0, unit = 1;
#pragma unroll
  for (int d = 0; d < DIGITS; ++d, unit /= 1 << DIGIT_BITS) {
    const i64 low = mine[d] & 0xffffffff;
    const f64 halves[2] = {f64(mine[d] - low) * unit, f64(low) * unit};
    for (const f64 part : halves) {
      const f64 next = sum + part, taken = next - sum;
      lost += (sum - (next - taken)) + (part - taken);
      sum = next;
    }
  }
  out[at] = ldexp(sum + lost, top * DIGIT_BITS - 1074);
}
