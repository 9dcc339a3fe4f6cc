// The ids of a counting sort, which makes offsets and an order. Rows with a bad id are left out,
// and the order within a segment is not fixed. Settings: Id, SIGNED.
#include "types.cuh"

struct Ids {
  i64 count, size;
  const Id* ids;

  // -1 for a bad id, and past the end.
  __device__ i64 operator()(i64 at, bool& bad) const {
    i64 id = as_index(__ldg(ids + min(at, count - 1)));
    if (SIGNED && id < 0) id += size;
    bad |= !within(id, size);
    return at < count && within(id, size) ? id : -1;
  }
};
