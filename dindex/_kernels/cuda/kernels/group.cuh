// Flat ids. A counting sort leaves out the rows with a bad one, and does not fix the order within
// a segment. Settings: Id, SIGNED, STREAMED (they are read once).
#include "types.cuh"

struct Ids {
  i64 count, size;
  const Id* ids;

  // -1 for a bad id, and past the end.
  __device__ i64 operator()(i64 at, bool& bad) const {
    const Id* at_id = ids + min(at, count - 1);
    i64 id = as_index(STREAMED ? load_once<1>(at_id)[0] : __ldg(at_id));
    if (SIGNED && id < 0) id += size;
    bad |= !within(id, size);
    return at < count && within(id, size) ? id : -1;
  }
};
