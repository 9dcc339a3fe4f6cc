// Each row's id, from offsets or a period: -1 before the first offset. Settings: Id.
#include "types.cuh"

extern "C" __global__ void ids(i64 rows, i64 size, Divisor period, const i64* offsets, Id* out) {
  const i64 row = thread_index();
  if (row >= rows) return;
  i64 low = -1;
  for (i64 high = size + 1; offsets && high - low > 1;) {
    const i64 middle = (low + high) / 2;
    (offsets[middle] <= row ? low : high) = middle;
  }
  out[row] = offsets ? low : period.split(row).quotient;
}
