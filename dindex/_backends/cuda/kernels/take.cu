// out[o, i, :] = x[o, ids[i], :], blind to dtype.
// Settings: Id, BYTES (of one word), IN_FLIGHT, OUTER and INNER (whether those axes exceed 1).
#include "types.cuh"

extern "C" __global__ void take(const char* x, i64 size, i64 outer_stride, i64 row_stride,
                                i64 word_stride, const Id* ids, i64 count, i64 words,
                                const Word<BYTES>* fill, Word<BYTES>* out, i64 total,
                                Status* status) {
  const i64 first = i64(blockIdx.x) * blockDim.x * IN_FLIGHT + threadIdx.x;
  const Word<BYTES>* from[IN_FLIGHT];
  bool bad = false;
#pragma unroll
  for (int k = 0; k < IN_FLIGHT; ++k) {
    const u64 at = min(first + k * blockDim.x, total - 1);
    const u64 row = INNER ? at / words : at, word = INNER ? at - row * words : 0;
    const u64 outer = OUTER ? row / count : 0;
    i64 id = ids[row - outer * count];
    if (id < 0) id += size;
    const char* cell = x + outer * outer_stride + id * row_stride + word * word_stride;
    // With no fill row, a bad id reads any valid word: the result is thrown away.
    const Word<BYTES>* other = fill ? fill + word : out;
    from[k] = within(id, size) ? reinterpret_cast<const Word<BYTES>*>(cell) : other;
    bad |= !within(id, size);
  }
  Word<BYTES> moved[IN_FLIGHT];
#pragma unroll
  for (int k = 0; k < IN_FLIGHT; ++k) moved[k] = __ldg(from[k]);
#pragma unroll
  for (int k = 0; k < IN_FLIGHT; ++k)
    if (first + k * blockDim.x < total) __stcs(out + first + k * blockDim.x, moved[k]);
  report(status, bad);
}
