// out[pair, head] = a[i[pair], head] · b[j[pair], head], by LANES lanes each.
// Settings: A, B, I, J, Product (in which they multiply), Sum, Result, VECTOR, LANES, IN_FLIGHT.
#include "types.cuh"

// In bytes.
struct Table {
  i64 rows, row_stride, head_stride, column_stride;

  template <class T>
  __device__ Pack<T, VECTOR> at(const T* x, i64 row, i64 head, i64 column) const {
    const i64 offset = row * row_stride + head * head_stride + column * column_stride;
    return load<VECTOR>(reinterpret_cast<const T*>(reinterpret_cast<const char*>(x) + offset));
  }
};

extern "C" __global__ void dot(i64 pairs, Divisor heads, i64 width, Table first, Table second,
                               const A* a, const I* i, const B* b, const J* j, Result* out,
                               Status* status) {
  const i64 item = u64(thread_index()) / LANES;
  const auto [pair, head] = heads.split(item);
  const i64 row = as_index(i[min(pair, pairs - 1)]), other = as_index(j[min(pair, pairs - 1)]);
  const bool found = within(row, first.rows) && within(other, second.rows);
  report(status, !found);

  Sum sum = 0;
  constexpr int STEP = LANES * VECTOR;
#pragma unroll 1
  for (i64 column = threadIdx.x % LANES * VECTOR; found && column < width;
       column += IN_FLIGHT * STEP) {
    Pack<A, VECTOR> x[IN_FLIGHT] = {};
    Pack<B, VECTOR> y[IN_FLIGHT] = {};
#pragma unroll
    for (int k = 0; k < IN_FLIGHT; ++k)
      if (const i64 at = column + k * STEP; at < width)
        x[k] = first.at(a, row, head, at), y[k] = second.at(b, other, head, at);
#pragma unroll
    for (int k = 0; k < IN_FLIGHT; ++k)
#pragma unroll
      for (int v = 0; v < VECTOR; ++v)
        sum = sum + Sum(Product(as<Product>(x[k][v]) * as<Product>(y[k][v])));
  }
#pragma unroll
  for (int gap = LANES / 2; gap; gap /= 2) sum = sum + from_lane(sum, threadIdx.x % 32 ^ gap);
  if (pair < pairs && threadIdx.x % LANES == 0) out[item] = as<Result>(sum);
}
