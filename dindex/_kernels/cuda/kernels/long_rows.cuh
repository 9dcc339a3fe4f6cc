// The rows of a table that a sample shows to be named by very many points, as a hash set.
//
// Atomics on such a row would take turns, and a float32 sum there would drift. So blocks gather
// its terms in shared memory, and a float32 row has a float64 one on the side until the end.
// Settings: Int, Side (the type of those), SIDED (whether there are any), GAP, MANY.
#include "ints.cuh"

// A row plus 1, or 0 for none.
using Key = Word<sizeof(Int)>;

// The sample has one point in every GAP.
__device__ inline i64 sampled_point(i64 at) { return at * GAP + hash(at) % GAP; }

// Counts a sample, and says whether to take its row for long. Rows may share a counter, so that is
// at every MANY-th hit: it bounds the number of long rows, and a false alarm only costs time.
__device__ inline bool hit(u32* counter) { return atomicAdd(counter, 1u) % MANY == MANY - 1; }

struct LongRows {
  i64 slots, counters;  // both powers of two, and at least 2
  // The other parts follow it. All but the last two start as zeros.
  struct Header { u32 any, blocks_done; }* header;

  __device__ Key* keys() const { return reinterpret_cast<Key*>(header + 1); }
  __device__ u32* hits() const { return reinterpret_cast<u32*>(keys() + slots); }
  __device__ i64* offsets() const { return reinterpret_cast<i64*>(hits() + counters); }
  __device__ Side* sides() const { return reinterpret_cast<Side*>(offsets() + slots); }

  // The row's slot, or -1. The set is at most half full.
  __device__ Int find(Int row) const {
    for (Int slot = hash(row) & (slots - 1);; slot = (slot + 1) & (slots - 1))
      if (const Key key = keys()[slot]; !key || key == row + 1) return key ? slot : -1;
  }
  __device__ void insert(Int row, i64 offset, i64 width) const {
    for (Int slot = hash(row) & (slots - 1);; slot = (slot + 1) & (slots - 1)) {
      const Key key = atomicCAS(keys() + slot, Key(0), Key(row + 1));
      if (key == row + 1) return;
      if (key) continue;
      header->any = 1, offsets()[slot] = offset;
      for (i64 column = 0; SIDED && column < width; ++column) sides()[slot * width + column] = 0;
      return;
    }
  }
};
