// Gives each row its value from the tables of its segment's states, in the order of the rows.
// Settings: those of cells.cuh and group.cuh, ROWS (in flight).
#include "cells.cuh"
#include "group.cuh"

extern "C" __global__ void broadcast(Divisor vectors, Source source, Ids ids, Tables tables,
                                     Result* out, const Result* g) {
  const auto [team, vector] = vectors.split<Int>(thread_index());
  const Int lowest = vector * VECTOR, last = ids.count - 1;
  Int segments[ROWS];
  Loaded loaded[ROWS];
  Cells cells[ROWS];
  bool bad = false;
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    const Int row = min(team * ROWS + r, last);
    segments[r] = ids(team * ROWS + r, bad);
    loaded[r] = source.fetch(row, times(row, source.row_stride), lowest);
  }
#pragma unroll
  for (int r = 0; r < ROWS; ++r)
#pragma unroll
    for (int v = 0; v < VECTOR; ++v)
      cells[r].folds[v].load(tables, times(max(segments[r], Int(0)), source.width) + lowest + v, 0);
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    if (segments[r] < 0) continue;
    const Results grads = grads_of(cells[r], source, g, segments[r], lowest);
    source.write(out, team * ROWS + r, lowest, row_results_of(cells[r], grads, loaded[r]));
  }
}
