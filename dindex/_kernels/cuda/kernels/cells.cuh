// The folds of VECTOR columns of one segment, and what they give back to the segment's rows.
// Settings: those of source.cuh and folds.cuh, EMIT.
#include "folds.cuh"
#include "source.cuh"

// What a segment's folds are for. The last four give each of its rows a value.
enum { ANSWERS, STATES, MORE_STATES, SOFTMAX, SOFTMAX_GRADIENT, GRADIENT, SPLIT_GRADIENT };
constexpr bool BROADCASTS = EMIT >= SOFTMAX;
using Results = Pack<Result, VECTOR>;

struct Cells {
  Fold folds[VECTOR];
  Int counts[SKIPNA ? VECTOR : 1] = {};

  __device__ Int count(int v) const { return COUNTED ? counts[SKIPNA ? v : 0] : 0; }
  __device__ void add(const Loaded& row, i64 position) {
#pragma unroll
    for (int v = 0; v < VECTOR; ++v) {
      if (is_skipped(row[v])) continue;
      folds[v].add(row[v], position, count(v));
      if (COUNTED && (SKIPNA || v == VECTOR - 1)) ++counts[SKIPNA ? v : 0];
    }
  }
  __device__ void merge(const Cells& other) {
#pragma unroll
    for (int v = 0; v < VECTOR; ++v) {
      folds[v].merge(other.folds[v], count(v), other.count(v));
      if (SKIPNA || v == VECTOR - 1) counts[SKIPNA ? v : 0] = count(v) + other.count(v);
    }
  }
};

// What each of a segment's best rows gets of its gradient.
template <class C>
__device__ Results grads_of(const C& cells, const Source& source, const Result* g, Int segment,
                             Int lowest) {
  Results grads = {};
  if constexpr (EMIT >= GRADIENT) {
    grads = source.read(g, segment, lowest);
#pragma unroll
    for (int v = 0; v < VECTOR; ++v)
      if (const i64 count = cells.folds[v].mark; EMIT == SPLIT_GRADIENT && count > 1)
        grads[v] = as<Result>(as<Doubled<Result>>(grads[v]) / f64(count));
  }
  return grads;
}

template <class C>
__device__ Results row_results_of(const C& cells, const Results& grads, const Loaded& row) {
  Results results;
#pragma unroll
  for (int v = 0; v < VECTOR; ++v) {
    const auto& fold = cells.folds[v];
    // The last term makes NaN of a whole segment whose best is infinite.
    if constexpr (EMIT == SOFTMAX)
      results[v] = as<Result>(exp(row[v] - fold.best) / fold.exps + (fold.best - fold.best));
    else if constexpr (EMIT == SOFTMAX_GRADIENT)  // The rows are the softmax, weighted by g.
      results[v] = as<Result>(as<Number>(row.values[v]) * (as<Number>(row.weight(v)) - fold.cell));
    else if constexpr (BROADCASTS)
      results[v] = ties(row[v], fold.best) ? grads[v] : as<Result>(0.0f);
  }
  return results;
}
