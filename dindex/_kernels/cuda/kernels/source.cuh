// Where reductions get their numbers, VECTOR columns of one row at a time: a `RowSource`.
//
// Those columns are neighbours if one load can take them: they are PACKED. Otherwise they lie
// `gap` apart, so that a row of any width still costs a thread one address for several numbers.
// Settings: Int, Value, Index, Weight, Product (in which those multiply), Number (what is folded),
// VECTOR, WEIGHTS (that those columns have: 0, 1 or VECTOR), and the flags PACKED, VALUED (values
// are read), INDEXED, STREAMED (read once).
#include "ints.cuh"

// A template, so that only the branch that is taken must compile for these types.
template <class V, class W>
__device__ Number weighted(V value, W weight) {
  if constexpr (WEIGHTS > 0) return as<Number>(Product(as<Product>(value) * weight));
  else return as<Number>(value);
}

// Loading is a step of its own, so that the loads of many rows are in flight at once.
struct Loaded {
  Pack<Value, VECTOR> values;
  Weight weights[WEIGHTS > 1 ? WEIGHTS : 1];
  __device__ Weight weight(int v) const { return weights[WEIGHTS > 1 ? v : 0]; }
  __device__ Number operator[](int v) const { return weighted(values[v], weight(v)); }
};

struct Source {
  i64 rows, width, gap, row_stride, column_stride, heads;
  Divisor head_columns;
  const char* values;
  const Index* indices;
  const Weight* weights;
  i64 first;

  // The row of `values` for an entry, or -1 if its index is out of range.
  __device__ Int row_of(Int entry) const {
    if (!INDEXED) return entry;
    const i64 index = as_index(load_once<1>(indices + entry)[0]);
    return within(index, Int(rows)) ? index : -1;
  }
  __device__ static bool has(Int row) { return !INDEXED || row >= 0; }

  // These two take one instruction each for 32 bits, where the compiler would use three or four.
  __device__ bool is_row(Index index) const {
    if (sizeof(Index) <= 4 && sizeof(Int) == 4) return u32(index) < u32(rows);
    return within(as_index(index), rows);
  }
  __device__ i64 offset_of(Int row) const {
    if (sizeof(Int) > 4) return row * row_stride;
    i64 offset;
    asm("mul.wide.s32 %0, %1, %2;" : "=l"(offset) : "r"(i32(row)), "r"(i32(row_stride)));
    return offset;
  }

  // Of the columns that start at `lowest`, only the last can lie past the end of the row.
  __device__ bool has_column(Int lowest, int v) const {
    return PACKED || v < VECTOR - 1 || lowest + v * Int(gap) < Int(width);
  }
  __device__ Int column(Int lowest, int v) const {
    return PACKED ? lowest + v : has_column(lowest, v) ? lowest + v * Int(gap) : lowest;
  }

  // `offset` is that of the entry's row.
  __device__ Loaded fetch(Int entry, i64 offset, Int lowest) const {
    constexpr int TOGETHER = PACKED ? VECTOR : 1;
    Loaded loaded{};
#pragma unroll
    for (int v = 0; VALUED && v < VECTOR; v += TOGETHER) {
      const char* at = values + times(column(lowest, v), column_stride) + offset;
      const auto* from = reinterpret_cast<const Value*>(at);
      const auto got = STREAMED ? load_once<TOGETHER>(from) : load<TOGETHER>(from);
#pragma unroll
      for (int k = 0; k < TOGETHER; ++k) loaded.values[v + k] = got[k];
    }
    const Int head = WEIGHTS == 1 ? head_columns.split<Int>(lowest).quotient : lowest;
#pragma unroll
    for (int v = 0; v < WEIGHTS; ++v) loaded.weights[v] = weights[times(entry, heads) + head + v];
    return loaded;
  }

  // The same columns of a row of another array.
  template <class T>
  __device__ Pack<T, VECTOR> read(const T* table, Int row, Int lowest) const {
    if (PACKED) return load<VECTOR>(table + times(row, width) + lowest);
    Pack<T, VECTOR> pack;
#pragma unroll
    for (int v = 0; v < VECTOR; ++v) pack[v] = table[times(row, width) + column(lowest, v)];
    return pack;
  }
  template <class T>
  __device__ void write(T* table, Int row, Int lowest, Pack<T, VECTOR> pack) const {
    if (PACKED) return store(table + times(row, width) + lowest, pack);
#pragma unroll
    for (int v = 0; v < VECTOR; ++v)
      if (has_column(lowest, v)) table[times(row, width) + column(lowest, v)] = pack[v];
  }
};
