// An optimizer's step on distinct rows, by a warp each.
// Settings: Weight, Number (of the gradients and the states), MOMENT, SQUARES.
#include "types.cuh"

// As in _core/optimizers.py.
constexpr int SUM = 1, ROW_SUM = 2, AVERAGE = 3;
struct Coefficients { f64 rate, eps, moment_weight, squares_weight; };
struct Position { i64 step, first_row, row_stride; };

// This and the rounding are as in cpu/halves.py, which explains them.
__device__ u64 mix(u64 seed, i64 number) {
  u64 x = seed + u64(number + 1) * 0x9e3779b97f4a7c15ull;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
  x = (x ^ x >> 27) * 0x94d049bb133111ebull;
  return x ^ x >> 31;
}

// Any other type is returned as it is.
template <class To, class From>
__device__ To round_stochastically(From x, u64 random) {
  if constexpr (is_half<To>) {
    constexpr bool BFLOAT16 = same<To, bf16>;
    constexpr u32 LARGEST = BFLOAT16 ? 0x7f7f0000 : 0x477fe000, NORMAL = 0x38800000;
    constexpr u32 REBIAS = 112u << 23, HALFWAY = 0x8000;
    const u32 bits = __float_as_uint(x), sign = bits >> 16 & 0x8000, magnitude = bits & 0x7fffffff;
    const u32 noise = magnitude > LARGEST ? HALFWAY : u32(random >> 48);
    if (x != x) return as<To>(x);
    if (BFLOAT16) return {u16(sign | (magnitude + noise) >> 16)};
    if (magnitude < NORMAL) return {u16(sign | (u32(fabsf(x) * 0x1p40f) + noise) >> 16)};
    return {u16(sign | min((magnitude - REBIAS + (noise >> 3)) >> 13, 0x7c00u))};
  } else {
    return x;
  }
}

// Adds the mean square of g to a row's one state. Every lane gets the new value.
__device__ Number add_mean_square(const Number* g, i64 width, int lane, Number* state) {
  Number total = 0;
  for (i64 j = lane; j < width; j += 32) total += g[j] * g[j];
  for (int gap = 16; gap; gap /= 2) total += from_lane(total, lane ^ gap);
  if (lane == 0) total = *state += total / Number(width);
  return from_lane(total, 0);
}

extern "C" __global__ void optimizer_step(i64 count, i64 width, Coefficients by, Position position,
                                   const i64* rows, const Number* gradients, const i64* leaders,
                                   i64* counter, Weight* weights, Number* moment, Number* squares) {
  if (thread_index() == 0) *counter = position.step;
  const i64 i = thread_index() / 32;
  if (i >= count || (leaders && leaders[i] != i)) return;
  const int lane = threadIdx.x % 32;
  const i64 row = rows[i] / position.row_stride;
  if (rows[i] - row * position.row_stride != position.first_row) return;  // Another shard has it.
  const Number* g = gradients + i * width;
  const Number eps = by.eps;
  const u64 seed = mix(mix(0, position.step), position.first_row + row * position.row_stride);

  Number rate = by.rate;
  if constexpr (SQUARES == ROW_SUM)
    rate /= sqrt(add_mean_square(g, width, lane, squares + row)) + eps;
  for (i64 j = lane; j < width; j += 32) {
    const i64 at = row * width + j;
    const Number gradient = g[j];
    Number direction = gradient;
    if constexpr (MOMENT)
      direction = moment[at] += Number(by.moment_weight) * (gradient - moment[at]);
    if constexpr (SQUARES == SUM || SQUARES == AVERAGE) {
      Number gain = gradient * gradient;
      if constexpr (SQUARES == AVERAGE) gain = Number(by.squares_weight) * (gain - squares[at]);
      direction /= sqrt(squares[at] += gain) + eps;
    }
    const Number weight = as<Number>(weights[at]) - rate * direction;
    weights[at] = round_stochastically<Weight>(weight, mix(seed, j));
  }
}
