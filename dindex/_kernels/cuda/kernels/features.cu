// Each value's row of a table that several features share, and the number of its bag by sample.
// For each bag by sample, `runs` gets its number by feature.
// It stays within its arrays whatever the offsets hold, as their check is not waited for.
// Settings: Value.
#include "types.cuh"

extern "C" __global__ void features(i64 count, i64 features, i64 samples, const Value* values,
                                    const i64* edges, const i64* offsets, i64* rows, i64* ids,
                                    i64* runs, Status* status) {
  const i64 at = thread_index();
  if (at < features * samples) runs[at] = at % features * samples + at / features;
  if (at >= count) return;
  i64 bag = 0;
  for (i64 high = features * samples; high - bag > 1;) {
    const i64 middle = (bag + high) / 2;
    (offsets[middle] <= at ? bag : high) = middle;
  }
  const i64 feature = bag / samples, first = edges[feature], value = values[at];
  const bool inside = u64(value) < u64(edges[feature + 1] - first);
  rows[at] = inside ? first + value : edges[features];
  ids[at] = inside ? (bag - feature * samples) * features + feature : -1;
  report(status, !inside);
}
