// Divides a row for each segment by the segment's count of rows: the first step of a mean's
// gradient. Settings: Value, Result, ROOT (divide by the square root of the count).
#include "types.cuh"

// The count is in `counts`, or else between two `offsets`, or else the `period`.
extern "C" __global__ void divide(i64 cells, Divisor width, i64 period, const i64* offsets,
                                  const i64* counts, const Value* x, Result* out) {
  const i64 at = thread_index();
  if (at >= cells) return;
  const i64 s = width.split(at).quotient;
  const f64 count = max(counts ? counts[s] : offsets ? offsets[s + 1] - offsets[s] : period, 1ll);
  out[at] = as<Result>(as<Doubled<Result>>(x[at]) / (ROOT ? sqrt(count) : count));
}
