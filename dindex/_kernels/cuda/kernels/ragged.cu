// pad, unpad and reverse_sequence, blind to dtype. Each thread takes a few words of the padded
// batch. Settings: Int, WAY, BYTES (of a word), FILL_WORDS (before the fill repeats), IN_FLIGHT.
#include "ints.cuh"

enum { PAD, UNPAD, REVERSE };
using Unit = Word<BYTES>;

// `sequence` and `row` are their sizes in words.
extern "C" __global__ void ragged(i64 all, Divisor sequence, Divisor row,
                                  Constant<Unit, FILL_WORDS> fill, const Unit* x,
                                  const i64* offsets, Unit* out) {
  const Int total = all, threads = blockDim.x, width = row.n;
  const Int first = Int(blockIdx.x) * threads * IN_FLIGHT + threadIdx.x;
  // -1 is for nowhere.
  Int from[IN_FLIGHT], to[IN_FLIGHT];
  Unit words[IN_FLIGHT];
#pragma unroll
  for (int k = 0; k < IN_FLIGHT; ++k) {
    const Int at = min(first + k * threads, total - 1);
    const auto [which, place] = sequence.split<Int>(at);
    const Int start = Int(__ldg(offsets + which)) * width;
    const Int length = Int(__ldg(offsets + which + 1)) * width - start;
    const Int packed = place < length ? start + place : -1;
    if (WAY == PAD) from[k] = packed, to[k] = at;
    if (WAY == UNPAD) from[k] = packed < 0 ? -1 : at, to[k] = packed;
    if (WAY == REVERSE) {
      const Int mirrored = length - (2 * row.split<Int>(place).quotient + 1) * width;
      from[k] = at + (packed < 0 ? 0 : mirrored), to[k] = at;
    }
    if (first + k * threads >= total) to[k] = -1;
    words[k] = fill[place];
  }
#pragma unroll
  for (int k = 0; k < IN_FLIGHT; ++k)
    if (from[k] >= 0) words[k] = __ldcs(x + from[k]);
#pragma unroll
  for (int k = 0; k < IN_FLIGHT; ++k)
    if (to[k] >= 0) __stcs(out + to[k], words[k]);
}
