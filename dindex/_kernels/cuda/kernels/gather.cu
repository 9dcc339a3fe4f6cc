// Every gather, blind to dtype: each thread moves a few words of the result.
// Settings: those of address.cuh, BYTES (of a word), FILL_WORDS (before the fill repeats),
// IN_FLIGHT, WIDE (a point has several words), PACKED (the result's words follow one another).
#include "address.cuh"

using Unit = Word<BYTES>;

extern "C" __global__ void gather(Address address, Constant<Unit, FILL_WORDS> fill, const char* x,
                                  const char* indices, char* out, Status* status) {
  const Axis& columns = address.columns;
  const Int total = address.points * columns.length.n, threads = blockDim.x;
  const Int first = Int(blockIdx.x) * threads * IN_FLIGHT + threadIdx.x;
  Place places[IN_FLIGHT];
  Unit words[IN_FLIGHT];
  bool bad = false;
#pragma unroll
  for (int k = 0; k < IN_FLIGHT; ++k) {
    const Int at = min(first + k * threads, total - 1);
    const auto [point, column] = WIDE ? columns.length.split<Int>(at) : Divisor::Split<Int>{at, 0};
    places[k] = address.locate(indices, point);
    places[k].x += times(column, columns.x), places[k].other += times(column, columns.other);
    words[k] = fill[column];
    bad |= !places[k].found;
  }
#pragma unroll
  for (int k = 0; k < IN_FLIGHT; ++k)
    if (places[k].found) words[k] = __ldg(reinterpret_cast<const Unit*>(x + places[k].x));
#pragma unroll
  for (int k = 0; k < IN_FLIGHT; ++k)
    if (const Int at = first + k * threads; at < total)
      __stcs(PACKED ? (Unit*)out + at : (Unit*)(out + places[k].other), words[k]);
  report(status, bad);
}
