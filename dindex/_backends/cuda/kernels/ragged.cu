// pad, unpad and reverse_sequence, blind to dtype. Each thread takes a few words of the padded
// batch. Settings: WAY, BYTES (of a word), FILL_WORDS (before the fill repeats), IN_FLIGHT.
#include "types.cuh"

enum { PAD, UNPAD, REVERSE };
using Unit = Word<BYTES>;

// `sequence` and `row` are their sizes in words.
extern "C" __global__ void ragged(i64 total, Divisor sequence, Divisor row,
                                  Constant<Unit, FILL_WORDS> fill, const Unit* x,
                                  const i64* offsets, Unit* out) {
  const i64 first = i64(blockIdx.x) * blockDim.x * IN_FLIGHT + threadIdx.x;
  // -1 is for nowhere.
  i64 from[IN_FLIGHT], to[IN_FLIGHT];
  Unit words[IN_FLIGHT];
#pragma unroll
  for (int k = 0; k < IN_FLIGHT; ++k) {
    const i64 at = min(first + k * blockDim.x, total - 1);
    const auto [which, place] = sequence.split(at);
    const i64 start = __ldg(offsets + which) * row.n;
    const i64 length = __ldg(offsets + which + 1) * row.n - start;
    const i64 packed = place < length ? start + place : -1;
    if (WAY == PAD) from[k] = packed, to[k] = at;
    if (WAY == UNPAD) from[k] = packed < 0 ? -1 : at, to[k] = packed;
    if (WAY == REVERSE) {
      const i64 mirrored = length - (2 * row.split(place).quotient + 1) * row.n;
      from[k] = at + (packed < 0 ? 0 : mirrored), to[k] = at;
    }
    if (first + k * blockDim.x >= total) to[k] = -1;
    words[k] = fill[place];
  }
#pragma unroll
  for (int k = 0; k < IN_FLIGHT; ++k)
    if (from[k] >= 0) words[k] = __ldcs(x + from[k]);
#pragma unroll
  for (int k = 0; k < IN_FLIGHT; ++k)
    if (to[k] >= 0) __stcs(out + to[k], words[k]);
}
