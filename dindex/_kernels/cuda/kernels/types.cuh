// Number types and wide memory accesses. No CUDA header is used: they are slow to compile.

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

struct f16 { u16 bits; };
struct bf16 { u16 bits; };

template <class T>
struct Complex {
  T re, im;
  Complex() = default;
  __device__ Complex(T re, T im = 0) : re(re), im(im) {}
  template <class U>
  __device__ Complex(Complex<U> z) : re(z.re), im(z.im) {}
  __device__ Complex operator+(Complex z) const { return {re + z.re, im + z.im}; }
  __device__ Complex operator-(Complex z) const { return {re - z.re, im - z.im}; }
  __device__ Complex operator*(Complex z) const {
    return {re * z.re - im * z.im, re * z.im + im * z.re};
  }
  __device__ Complex operator*(T x) const { return {re * x, im * x}; }
  __device__ Complex operator/(T x) const { return {re / x, im / x}; }
  __device__ bool operator!=(Complex z) const { return re != z.re || im != z.im; }
};
using c64 = Complex<f32>;
using c128 = Complex<f64>;

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
template <class T> constexpr bool is_float = same<T, f32> || same<T, f64>;
template <class T> constexpr bool is_half = same<T, f16> || same<T, bf16>;
template <class T> constexpr bool is_complex = same<T, c64> || same<T, c128>;

template <bool FIRST, class A, class B> struct Either { using type = A; };
template <class A, class B> struct Either<false, A, B> { using type = B; };
template <bool FIRST, class A, class B> using If = typename Either<FIRST, A, B>::type;
// The double-precision type that holds T's values.
template <class T> using Doubled = If<is_complex<T>, c128, f64>;

__device__ inline f32 infinity() { return __uint_as_float(0x7f800000); }
// With the bits of NumPy's.
__device__ inline f64 not_a_number() { return __longlong_as_double(0x7ff8ll << 48); }

// A cast that also knows half floats, which go through float32.
template <class To, class From>
__device__ To as(From x) {
  if constexpr (same<To, From>) {
    return x;
  } else if constexpr (same<From, f16>) {
    f32 wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return as<To>(wide);
  } else if constexpr (same<From, bf16>) {
    return as<To>(__uint_as_float(u32(x.bits) << 16));
  } else if constexpr (same<To, f16>) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(f32(x)));
    return {x != x ? u16(0x7e00) : bits};
  } else if constexpr (same<To, bf16>) {
    const u32 bits = __float_as_uint(f32(x));
    return {u16(x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
  } else {
    return To(x);
  }
}

template <int BYTES> struct WordOf { using type = uint4; };
template <> struct WordOf<8> { using type = u64; };
template <> struct WordOf<4> { using type = u32; };
template <> struct WordOf<2> { using type = u16; };
template <> struct WordOf<1> { using type = u8; };
// The widest unit, up to 16 bytes, that one instruction moves.
template <int BYTES> using Word = typename WordOf<BYTES>::type;

template <class T, int N>
struct alignas(Word<sizeof(T) * N>) Pack {
  T at[N];
  __device__ T& operator[](int i) { return at[i]; }
  __device__ const T& operator[](int i) const { return at[i]; }
};

template <class To, class From>
__device__ To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

template <int N, class T>
__device__ Pack<T, N> load(const T* from) {
  return *reinterpret_cast<const Pack<T, N>*>(from);
}

// For data that is read once: it leaves the cache first, so tables stay there.
template <int N, class T>
__device__ Pack<T, N> load_once(const T* from) {
  if constexpr (sizeof(T) * N > 16) return load<N>(from);
  else return bit_cast<Pack<T, N>>(__ldcs(reinterpret_cast<const Word<sizeof(T) * N>*>(from)));
}

// Past the L1 cache, which does not see what other blocks write.
template <class T>
__device__ T load_fresh(const T* from) {
  if constexpr (is_complex<T>) return {__ldcg(&from->re), __ldcg(&from->im)};
  else return __ldcg(from);
}

template <int N, class T>
__device__ void store(T* to, Pack<T, N> pack) {
  *reinterpret_cast<Pack<T, N>*>(to) = pack;
}

// A constant that a launch passes as bytes: N values of type T.
template <class T, int N = 1>
struct Constant {
  u64 bytes[(sizeof(T) * N + 7) / 8];
  __device__ T operator[](i64 i) const {
    T value;
    memcpy(&value, reinterpret_cast<const char*>(bytes) + u64(i) % N * sizeof(T), sizeof(T));
    return value;
  }
};

// Divides by multiplying, as a 64-bit division takes some 100 instructions.
struct Divisor {
  u64 n, inverse;  // (2^64 - 1) / n, which makes a quotient at most 1 too small
  template <class T> struct Split { T quotient, rest; };
  // T must hold both x and n.
  template <class T = i64>
  __device__ Split<T> split(u64 x) const {
    using U = Word<sizeof(T)>;
    const U guess = sizeof(T) == 4 ? __umulhi(x, inverse >> 32) : __umul64hi(x, inverse);
    const U rest = U(x) - guess * U(n), short_by = rest >= U(n);
    return {T(guess + short_by), T(rest - short_by * U(n))};
  }
};

// A uint64 that is too large for int64 stays out of range.
template <class T>
__device__ i64 as_index(T id) {
  return same<T, u64> && i64(id) < 0 ? i64(~0ull >> 1) : i64(id);
}

__device__ inline bool within(i64 id, i64 size) { return u64(id) < u64(size); }

__device__ inline i64 clamp(i64 x, i64 low, i64 high) { return min(max(x, low), high); }

// Spreads numbers evenly over 32 bits, even those with a period.
__device__ inline u32 hash(i64 number) {
  const u64 x = number * 0x9e3779b97f4a7c15ull;
  return (x ^ x >> 32) * 0xd6e8feb86659fd93ull >> 32;
}
__device__ inline u32 hash(i32 number) {
  u32 x = number * 0x9e3779b1u;
  x = (x ^ x >> 16) * 0x85ebca6bu;
  return x ^ x >> 16;
}

__device__ inline i64 thread_index() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ inline i64 thread_count() { return i64(gridDim.x) * blockDim.x; }

// The value held by another lane of the warp, for a type of any size.
template <class T>
__device__ T from_lane(T value, int lane) {
  u32 words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (u32& word : words) word = __shfl_sync(~0u, word, lane);
  memcpy(&value, words, sizeof(T));
  return value;
}

// What kernels tell the host, in its memory. A device assert would kill the worker's context.
struct Status {
  i64 bad;
  // Of runs: the first and the last offset, and a flag at k if one's length is up to 2^k.
  i64 start, stop;
  u8 lengths[64];
};

// There is no status if nothing could be bad, or if it was checked before.
__device__ inline void report(Status* status, bool bad) {
  if (bad && status) status->bad = 1;
}
