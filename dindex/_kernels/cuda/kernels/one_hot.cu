// Masks and one-hot rows. Each store is 16 bytes of the flat output, across row ends.
// Settings: Id, BYTES (of one element), PREFIX (a mask, not one-hot), IN_FLIGHT.
#include "types.cuh"

constexpr int ELEMENTS = 16 / BYTES;

// The on and the off value, each repeated to fill 16 bytes.
struct Patterns {
  u32 on[4], off[4];
};

// All ones in the bytes of 32-bit word `w` that belong to an element whose bit is set.
__device__ u32 byte_mask(u32 bits, int w) {
  if constexpr (BYTES == 1) return ((bits >> 4 * w & 15) * 0x00204081 & 0x01010101) * 0xff;
  else if constexpr (BYTES == 2) return ((bits >> 2 * w & 3) * 0x8001 & 0x00010001) * 0xffff;
  else return -(bits >> (4 * w / BYTES) & 1);
}

extern "C" __global__ void one_hot(i64 count, i64 depth, Patterns patterns,
                                   const Id* __restrict__ ids, u8* __restrict__ out,
                                   Status* status) {
  const i64 total = count * depth, step = i64(blockDim.x) * ELEMENTS;
  i64 at = (i64(blockIdx.x) * blockDim.x * IN_FLIGHT + threadIdx.x) * ELEMENTS;
  i64 row = u64(at) / u64(depth), column = at - row * depth;
  const i64 row_step = u64(step) / u64(depth), column_step = step - row_step * depth;
  bool bad = false;
#pragma unroll
  for (int k = 0; k < IN_FLIGHT; ++k, at += step) {
    if (at >= total) break;
    u32 bits = 0;
    // `start` is where row `r` begins, counted from this store's first element.
    for (i64 r = row, start = -column; start < ELEMENTS && r < count; ++r, start += depth) {
      const i64 id = as_index(ids[r]);
      if constexpr (PREFIX) {
        const int low = max(start, 0ll);
        const int high = min(max(start + min(max(id, 0ll), depth), 0ll), i64(ELEMENTS));
        bits |= (1u << high) - (1u << low);
      } else if (!within(id, depth)) {
        bad = true;
      } else if (within(start + id, ELEMENTS)) {
        bits |= 1u << (start + id);
      }
    }
    Pack<u32, 4> words;
#pragma unroll
    for (int w = 0; w < 4; ++w) {
      const u32 mask = byte_mask(bits, w);
      words[w] = (patterns.on[w] & mask) | (patterns.off[w] & ~mask);
    }
    if (at + ELEMENTS <= total) {
      __stcs(reinterpret_cast<uint4*>(out + at * BYTES), bit_cast<uint4>(words));
    } else {
#pragma unroll
      for (int b = 0; b < 16; ++b)
        if (b < (total - at) * BYTES) out[at * BYTES + b] = words[b / 4] >> b % 4 * 8;
    }
    row += row_step, column += column_step;
    if (column >= depth) ++row, column -= depth;
  }
  report(status, bad);
}
