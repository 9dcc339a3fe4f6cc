// Answers from the tables of states, a cell for each thread. Settings: those of folds.cuh.
#include "folds.cuh"

extern "C" __global__ void finish(i64 cells, Divisor width, Finish finish, Tables tables,
                                  Result* out) {
  const i64 at = thread_index();
  if (at >= cells) return;
  const i64 count = COUNTED ? tables.counts[SKIPNA ? at : width.split(at).quotient] : 0;
  Fold fold;
  fold.load(tables, at, count);
  out[at] = finish(fold, count);
}
