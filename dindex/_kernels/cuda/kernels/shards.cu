// Where rows of a table are in one view of all its shards, or -1 for a row that is out of range.
#include "types.cuh"

extern "C" __global__ void locate_rows(i64 count, i64 size, i64 shards, i64 step, const i64* rows,
                                       const i64* starts, i64* out, Status* status) {
  const i64 at = thread_index();
  if (at >= count) return;
  const i64 row = rows[at], place = row / shards;
  const bool inside = u64(row) < u64(size);
  out[at] = inside ? starts[row - place * shards] + place * step : -1;
  report(status, !inside);
}
