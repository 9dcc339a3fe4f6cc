// The four operations that segments are folded with, plain and atomic. Settings: OP.
#include "types.cuh"

enum { ADD, MUL, MIN, MAX };

template <class T, int OF = OP>
__device__ T identity() {
  if constexpr (OF == ADD || OF == MUL) return T(OF == MUL);
  else if constexpr (is_float<T>) return OF == MIN ? infinity() : -infinity();
  else if constexpr (T(-1) > 0) return OF == MIN ? T(-1) : 0;
  else return T((1ull << (8 * sizeof(T) - 1)) - (OF == MIN));
}

// NaN always wins, and -0 is less than +0, as fmin and fmax have it.
template <int BY = OP, class T>
__device__ T extreme(T a, T b) {
  if constexpr (!is_float<T>) {
    return BY == MIN ? min(a, b) : max(a, b);
#if __CUDA_ARCH__ >= 800
  } else if constexpr (same<T, f32>) {
    // One instruction, on the cards that have it.
    if (BY == MIN) asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    else asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#endif
  } else {
    return a != a || b != b ? a + b : BY == MIN ? fmin(a, b) : fmax(a, b);
  }
}

// U is always T. Naming it apart makes the form for packs, below, the better match for them.
template <class T, class U>
__device__ T fold(T a, U b) {
  if constexpr (OP == ADD) return a + b;
  else if constexpr (OP == MUL) return a * b;
  else return extreme(a, b);
}

template <class T, class U, int N>
__device__ Pack<T, N> fold(Pack<T, N> a, Pack<U, N> b) {
#pragma unroll
  for (int v = 0; v < N; ++v) a[v] = fold(a[v], T(b[v]));
  return a;
}

template <class T, int N>
__device__ Pack<T, N> identities() {
  Pack<T, N> pack;
#pragma unroll
  for (int v = 0; v < N; ++v) pack[v] = identity<T>();
  return pack;
}

// An atomic float32 addition flushes subnormals, which only matters beside a value this small.
__device__ inline bool is_tiny(f32 value) { return value != 0 && fabsf(value) < 0x1p-100f; }

// In a kernel with a fence, atomicAdd fetches the old value even if it is not used, which takes a
// third longer.
template <class T>
__device__ void add_and_forget(T* cell, T x) {
  const auto at = __cvta_generic_to_global(cell);
  if constexpr (same<T, float4>)
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};"
                 ::"l"(at), "f"(x.x), "f"(x.y), "f"(x.z), "f"(x.w) : "memory");
  else if constexpr (same<T, f32>)
    asm volatile("red.global.add.f32 [%0], %1;" ::"l"(at), "f"(x) : "memory");
  else if constexpr (same<T, f64>)
    asm volatile("red.global.add.f64 [%0], %1;" ::"l"(at), "d"(x) : "memory");
  else asm volatile("red.global.add.u64 [%0], %1;" ::"l"(at), "l"(x) : "memory");
}

template <class T>
__device__ void fold_by_swapping(T* cell, T value) {
  using Bits = Word<sizeof(T)>;
  for (Bits guess = bit_cast<Bits>(identity<T>());;) {
    const Bits folded = bit_cast<Bits>(fold(bit_cast<T>(guess), value));
    const Bits seen = atomicCAS(reinterpret_cast<Bits*>(cell), guess, folded);
    if (seen == guess) return;
    guess = seen;
  }
}

// Complex numbers can only be added so. Floats that are added must be in global memory.
template <class T>
__device__ void fold_atomically(T* cell, T value) {
  using Bits = Word<sizeof(T)>;
  using Signed = If<sizeof(T) == 4, i32, i64>;
  Bits* bits = reinterpret_cast<Bits*>(cell);
  if constexpr (is_complex<T>) {
    fold_atomically(&cell->re, value.re), fold_atomically(&cell->im, value.im);
  } else if constexpr (OP == ADD && is_float<T>) {
    if (value == 0) return;
    if (same<T, f32> && is_tiny(value)) fold_by_swapping(cell, value);
    else add_and_forget(cell, value);
  } else if constexpr (OP == ADD) {
    if (value) atomicAdd(bits, Bits(value));
  } else if constexpr (OP == MUL) {
    fold_by_swapping(cell, value);
  } else if constexpr (!is_float<T>) {
    OP == MIN ? atomicMin(cell, value) : atomicMax(cell, value);
  } else {
    // Floats with the sign bit clear order as signed integers, and the others in reverse as
    // unsigned ones. NaN is given the pattern that no other can displace.
    const Signed key = value != value ? Bits(-1) >> (OP == MAX) : bit_cast<Bits>(value);
    Signed* as_signed = reinterpret_cast<Signed*>(cell);
    if (key >= 0) OP == MIN ? atomicMin(as_signed, key) : atomicMax(as_signed, key);
    else OP == MIN ? atomicMax(bits, Bits(key)) : atomicMin(bits, Bits(key));
  }
}
