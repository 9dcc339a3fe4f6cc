// Where the reduction kernels get their terms: VECTOR columns of one row at a time.
// Settings: Value, Cell (of the table), Index, Weight, TERM, VECTOR, DIGITS (columns of the
// table per value), and the flags ORDERED, INDEXED, WEIGHTED and STREAMED.
#include "digits.cuh"
#include "fold.cuh"

enum { VALUE, ONE, POSITION, BIN, DIGIT };
constexpr int READS = VECTOR > DIGITS ? VECTOR / DIGITS : 1;

// What is loaded for one term. Loading is a step of its own, so that many loads are in flight.
struct Loaded {
  Pack<Value, READS> values;
  Pack<i32, READS> bins;
  Weight weight;
  i64 position;
  bool used;
};

// A template, so that the terms not asked for need not compile for this type of value.
template <class, class V, class W>
__device__ auto scaled(V value, W weight) {
  if constexpr (WEIGHTED) return W(W(value) * weight);
  else return value;
}

struct Feed {
  const Value* values;
  i64 rows, row_stride, column_stride;
  const i64* order;  // the rows in the order of their ids
  const Index* index;
  const Weight* weights;
  const i32* bins;
  i64 first, width, drop;  // the table's width

  __device__ Loaded fetch(i64 at, i64 id, i64 column, bool wanted, bool& bad) const {
    Loaded loaded{};
    if (ORDERED && wanted) at = order[at];
    i64 row = at;
    if (INDEXED && wanted) {
      row = index[at];
      wanted = within(row, rows);
      bad |= !wanted && !drop;
    }
    loaded.position = first + at, loaded.used = wanted;
    if (TERM == ONE || TERM == POSITION || !wanted) return loaded;
    const Value* from = values + row * row_stride + column / DIGITS * column_stride;
    loaded.values = STREAMED ? load_once<READS>(from) : load<READS>(from);
    if (WEIGHTED) loaded.weight = weights[at];
    if (TERM == DIGIT) loaded.bins = load<READS>(bins + (id * width + column) / DIGITS);
    return loaded;
  }

  template <class T = Cell>
  __device__ static Pack<T, VECTOR> term(const Loaded& loaded, i64 column) {
    Pack<T, VECTOR> terms;
#pragma unroll
    for (int v = 0; v < VECTOR; ++v) {
      const auto value = scaled<T>(loaded.values[v / DIGITS], loaded.weight);
      if constexpr (TERM == ONE) terms[v] = T(1);
      else if constexpr (TERM == POSITION) terms[v] = T(loaded.position);
      else if constexpr (TERM == VALUE) terms[v] = T(value);
      else if constexpr (TERM == BIN) terms[v] = bin_of(value);
      else terms[v] = digit_of(value, loaded.bins[v / DIGITS], (column + v) % DIGITS);
      if (!loaded.used) terms[v] = identity<T>();
    }
    return terms;
  }
};
