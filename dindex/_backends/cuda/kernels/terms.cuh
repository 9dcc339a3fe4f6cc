// What a plain fold takes from a number: a `Term` of dindex/_spec/terms.py.
// Settings: those of ops.cuh, TERM, SKIPNA.
#include "ops.cuh"

enum { VALUE = 0, POSITION = 2, NONZERO = 5 };

template <class T, class N>
__device__ T term(N x, i64 position) {
  if constexpr (TERM == POSITION) return T(position);
  else if constexpr (TERM == NONZERO) return T(x != N(0));
  else return as<T>(x);
}

template <class N>
__device__ bool is_skipped(N x) {
  return SKIPNA && x != x;
}
