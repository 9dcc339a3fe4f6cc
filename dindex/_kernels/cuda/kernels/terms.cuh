// What a state takes from a number: a `Term` of dindex/_core/terms.py, for a `Fold` of reducers.py.
// Settings: those of ops.cuh and digits.cuh, FOLD, TERM, SKIPNA.
#include "digits.cuh"
#include "ops.cuh"

enum { PLAIN, MOMENTS, BEST_AT, EXPS, DIGITS, TIES, SUMMARY };
enum { VALUE, ONE, POSITION, BIN, DIGIT, NONZERO, DERIVED };
constexpr i64 NOWHERE = ~0ull >> 1;

// Two NaNs tie, and so do +0 and -0.
template <class T>
__device__ bool ties(T a, T b) {
  return a == b || (a != a && b != b);
}

// The same infinity twice is no gap.
template <class T>
__device__ T exp_of_gap(T a, T b) {
  return exp(a == b ? T(0) : -fabs(a - b));
}

// A digit and a derived term need the `lead` state of the number's whole segment.
template <class T, class N, class L = N>
__device__ T term(N x, i64 position, L lead = {}, int digit = 0) {
  if constexpr (TERM == VALUE) return as<T>(x);
  else if constexpr (TERM == POSITION) return T(position);
  else if constexpr (TERM == NONZERO) return T(x != N(0));
  else if constexpr (TERM == BIN) return bin_of(x);
  else if constexpr (TERM == DIGIT) return digit_of(x, lead, digit);
  else if constexpr (FOLD == EXPS) return exp_of_gap(x, lead);
  else if constexpr (FOLD == TIES) return ties(x, lead);
  else return ties(x, lead) ? position : NOWHERE;
}

// The least int64 stands for NaT.
template <class N>
__device__ bool is_skipped(N x) {
  if constexpr (same<N, i64>) return SKIPNA && x == ~NOWHERE;
  else return SKIPNA && x != x;
}
