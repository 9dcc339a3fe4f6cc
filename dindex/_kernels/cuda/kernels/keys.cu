// The keys of values, column by column in the order of their groups, and each cell's count of NaN.
// A warp takes a few rows of one column, and its neighbours the next columns, which share sectors.
// Settings: Bits (of a value), Key, Order, IN_FLIGHT.
#include "types.cuh"

// As in _spec/ordering.py.
struct Coding {
  u64 sign_place, infinity, is_date, descending, nan_last;

  __device__ Key ascending(Key bits) const {
    const Key sign = sign_place ? Key(1) << (sign_place - 1) : 0, magnitude = bits & (sign - 1);
    if (!infinity) return (bits ^ sign) - Key(is_date);
    return magnitude > Key(infinity) ? ~Key(0) : bits & sign ? sign - magnitude : sign + magnitude;
  }
  __device__ bool is_nan(Key key) const { return key == ~Key(0) && (infinity || is_date); }
  __device__ Key directed(Key key) const { return (descending ? ~key : key) - Key(nan_last); }
};

// The whole warp must make the call.
__device__ void count_nan(bool is_nan, i64 place, const i64* offsets, i64 size, u64* counts) {
  const u32 lanes = __ballot_sync(~0u, is_nan);
  if (!is_nan) return;
  i64 segment = 0;
  for (i64 past = size; past - segment > 1;) {
    const i64 middle = (segment + past) / 2;
    (offsets[middle] <= place ? segment : past) = middle;
  }
  const u32 peers = __match_any_sync(lanes, segment);
  if (threadIdx.x % 32 == __ffs(peers) - 1) atomicAdd(counts + segment, u64(__popc(peers)));
}

extern "C" __global__ void keys(Coding coding, i64 rows, i64 size, i64 row_step, i64 column_step,
                                Divisor width, const char* values, const i64* offsets,
                                const Order* order, Key* out, u64* nans) {
  const auto [tile, column] = width.split(thread_index() / 32);
  const i64 first = tile * 32 * IN_FLIGHT + threadIdx.x % 32;
  const i64 start = offsets[0], stop = offsets[size];
  Bits bits[IN_FLIGHT] = {};
#pragma unroll
  for (int k = 0; k < IN_FLIGHT; ++k) {
    const i64 place = first + 32 * k;
    if (place < start || place >= stop) continue;
    const i64 row = order ? i64(__ldg(order + place)) : place;
    bits[k] = __ldg(reinterpret_cast<const Bits*>(values + row * row_step + column * column_step));
  }
#pragma unroll
  for (int k = 0; k < IN_FLIGHT; ++k) {
    const i64 place = first + 32 * k;
    const Key key = coding.ascending(bits[k]);
    if (place < rows) out[column * rows + place] = coding.directed(key);
    const bool counts = coding.is_nan(key) && place >= start && place < stop;
    count_nan(counts, place, offsets, size, nans + column * size);
  }
}
