// Where reductions get their numbers, VECTOR columns of one row at a time: a `RowSource`.
// Settings: Value, Index, Weight, Product (in which those multiply), Number (what is folded),
// VECTOR, and the flags VALUED (values are read at all), INDEXED, WEIGHTED, STREAMED (read once).
#include "types.cuh"

// A template, so that only the branch that is taken must compile for these types.
template <class V, class W>
__device__ Number weighted(V value, W weight) {
  if constexpr (WEIGHTED) return as<Number>(Product(as<Product>(value) * weight));
  else return as<Number>(value);
}

// Loading is a step of its own, so that the loads of many rows are in flight at once.
struct Loaded {
  Pack<Value, VECTOR> values;
  Weight weight;
  __device__ Number operator[](int v) const { return weighted(values[v], weight); }
};

struct Source {
  i64 rows, row_stride, column_stride, heads;
  Divisor head_columns;
  const char* values;
  const Index* indices;
  const Weight* weights;
  i64 first;

  // The row of `values` for an entry. It may be out of range.
  __device__ i64 row_of(i64 entry) const {
    return INDEXED ? as_index(__ldg(indices + entry)) : entry;
  }
  __device__ bool has(i64 row) const { return !INDEXED || within(row, rows); }

  // `offset` is that of the entry's row.
  __device__ Loaded fetch(i64 entry, i64 offset, i64 column) const {
    Loaded loaded{};
    const auto* from = reinterpret_cast<const Value*>(values + offset + column * column_stride);
    if (VALUED) loaded.values = STREAMED ? load_once<VECTOR>(from) : load<VECTOR>(from);
    if (WEIGHTED) loaded.weight = weights[entry * heads + head_columns.split(column).quotient];
    return loaded;
  }
};
