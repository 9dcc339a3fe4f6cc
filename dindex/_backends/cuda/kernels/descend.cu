// An optimizer's step on distinct rows, by a warp each.
// Settings: Weight, Number (of the gradients and the states), MOMENT, SQUARES.
#include "types.cuh"

// As in _spec/optimizers.py.
constexpr int SUM = 1, ROW_SUM = 2, AVERAGE = 3;
struct Coefficients { f64 rate, eps, moment_share, squares_share; };

// Adds the mean square of g to a row's one state. Every lane gets the new value.
__device__ Number add_mean_square(const Number* g, i64 width, int lane, Number* state) {
  Number total = 0;
  for (i64 j = lane; j < width; j += 32) total += g[j] * g[j];
  for (int gap = 16; gap; gap /= 2) total += from_lane(total, lane ^ gap);
  if (lane == 0) total = *state += total / Number(width);
  return from_lane(total, 0);
}

extern "C" __global__ void descend(i64 count, i64 width, Coefficients by, const i64* rows,
                                   const Number* gradients, const i64* leaders, Weight* weights,
                                   Number* moment, Number* squares) {
  const i64 i = thread_index() / 32;
  if (i >= count || (leaders && leaders[i] != i)) return;
  const int lane = threadIdx.x % 32;
  const i64 row = rows[i];
  const Number* g = gradients + i * width;
  const Number eps = by.eps;

  Number rate = by.rate;
  if constexpr (SQUARES == ROW_SUM)
    rate /= sqrt(add_mean_square(g, width, lane, squares + row)) + eps;
  for (i64 j = lane; j < width; j += 32) {
    const i64 at = row * width + j;
    const Number gradient = g[j];
    Number direction = gradient;
    if constexpr (MOMENT)
      direction = moment[at] += Number(by.moment_share) * (gradient - moment[at]);
    if constexpr (SQUARES == SUM || SQUARES == AVERAGE) {
      Number gain = gradient * gradient;
      if constexpr (SQUARES == AVERAGE) gain = Number(by.squares_share) * (gain - squares[at]);
      direction /= sqrt(squares[at] += gain) + eps;
    }
    weights[at] = as<Weight>(as<Number>(weights[at]) - rate * direction);
  }
}
