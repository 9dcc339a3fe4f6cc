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

struct f16 {
  u16 bits;
  __device__ operator f32() const {
    f32 value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
};

struct bf16 {
  u16 bits;
  __device__ operator f32() const { return __uint_as_float(u32(bits) << 16); }
};

template <class T>
struct Complex {
  T re, im;
  Complex() = default;
  __device__ Complex(T re, T im = 0) : re(re), im(im) {}
  template <class U>
  __device__ Complex(Complex<U> z) : re(z.re), im(z.im) {}
  __device__ Complex operator+(Complex z) const { return {re + z.re, im + z.im}; }
  __device__ Complex operator*(Complex z) const {
    return {re * z.re - im * z.im, re * z.im + im * z.re};
  }
};
using c64 = Complex<f32>;
using c128 = Complex<f64>;

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
template <class T> constexpr bool is_float = same<T, f32> || same<T, f64>;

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

template <int N, class T>
__device__ void store(T* to, Pack<T, N> pack) {
  *reinterpret_cast<Pack<T, N>*>(to) = pack;
}

__device__ inline bool within(i64 id, i64 size) { return u64(id) < u64(size); }

__device__ inline i64 thread_index() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }

// The value held by another lane of the warp, for a type of any size.
template <class T>
__device__ T from_lane(T value, int lane) {
  auto words = bit_cast<Pack<u32, sizeof(T) / 4>>(value);
#pragma unroll
  for (int i = 0; i < int(sizeof(T) / 4); ++i) words[i] = __shfl_sync(~0u, words[i], lane);
  return bit_cast<T>(words);
}

// A flag in host memory for a bad id. A device assert would kill the worker's CUDA context.
using Status = i32;

// There is no status if the ids were checked before.
__device__ inline void report(Status* status, bool bad) {
  if (bad && status) *status = 1;
}

// What a sample of the ids has shown.
struct Census {
  i32 long_segment, disorder;
};
