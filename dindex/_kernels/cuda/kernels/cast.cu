// astype without CuPy's flush of float32 subnormals. Settings: From, To.
#include "types.cuh"

extern "C" __global__ void cast(i64 count, const From* x, To* out) {
  if (const i64 at = thread_index(); at < count) out[at] = To(x[at]);
}
