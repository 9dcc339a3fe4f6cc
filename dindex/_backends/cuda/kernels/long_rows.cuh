// The rows of a table that a sample shows to be named by very many points, as a hash set.
//
// Atomics on such a row would take turns, and a float32 sum there would drift. So blocks gather
// its terms in shared memory, and a float32 row has a float64 one on the side until the end.
// Settings: Side (the type of those), SIDED (whether there are any).
#include "types.cuh"

struct LongRows {
  i64 slots, counters;  // both powers of two
  // The other parts follow it. All but the last two start as zeros.
  struct Header { u32 any, blocks_done; }* header;

  __device__ u64* keys() const { return reinterpret_cast<u64*>(header + 1); }  // row + 1
  __device__ u32* hits() const { return reinterpret_cast<u32*>(keys() + slots); }
  __device__ i64* offsets() const { return reinterpret_cast<i64*>(hits() + counters); }
  __device__ Side* sides() const { return reinterpret_cast<Side*>(offsets() + slots); }

  // The row's slot, or -1. The set is at most half full.
  __device__ i64 find(i64 row) const {
    for (i64 slot = hash(row) & (slots - 1);; slot = (slot + 1) & (slots - 1))
      if (const u64 key = keys()[slot]; !key || key == row + 1) return key ? slot : -1;
  }
  __device__ void insert(i64 row, i64 offset, i64 width) const {
    for (i64 slot = hash(row) & (slots - 1);; slot = (slot + 1) & (slots - 1)) {
      const u64 key = atomicCAS(keys() + slot, 0ull, u64(row + 1));
      if (key == row + 1) return;
      if (key) continue;
      header->any = 1, offsets()[slot] = offset;
      for (i64 column = 0; SIDED && column < width; ++column) sides()[slot * width + column] = 0;
      return;
    }
  }
};
