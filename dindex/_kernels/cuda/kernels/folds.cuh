// The states of one column of one segment, for each `Fold` of dindex/_core/reducers.py.
//
// A new fold is empty. It can `add` a number and `merge` another fold, given how many numbers each
// has had. It can `load` and `store` its cell of the states' tables, and give its `answer`.
// Settings: those of terms.cuh, FINISH, KEPT (digits), Number, Cell (of the first state), Bound
// (whose extremes an empty segment has), Result, COUNTED, FILLED, TABLES (beside the counts).
#include "terms.cuh"

enum { AS_IT_IS, MEAN, SQRT_N, VAR, STD, AS_POSITION, TRUTH, LOGSUMEXP };

struct Tables {
  i64* counts;
  void* states[5];

  template <class T>
  __device__ T& at(int state, i64 cell) const { return static_cast<T*>(states[state])[cell]; }
};

template <class T, int OF = OP>
__device__ T empty() {
  constexpr bool BOUNDED = TERM == VALUE && (OF == MIN || OF == MAX) && !is_float<T>;
  return identity<If<BOUNDED, Bound, T>, OF>();
}

// For a sum, a product or an extreme.
template <class T>
__device__ auto scaled(T value, i64 count) {
  if constexpr (FINISH == MEAN) return as<Doubled<T>>(value) / f64(count);
  else if constexpr (FINISH == SQRT_N) return as<Doubled<T>>(value) / sqrt(f64(max(count, 1ll)));
  else if constexpr (FINISH == TRUTH) return value > 0;
  else return value;
}

template <class N, class T>
struct Plain {
  T cell = empty<T>();

  __device__ void add(N x, i64 position, i64) { cell = fold(cell, term<T>(x, position)); }
  __device__ void merge(const Plain& other, i64, i64) { cell = fold(cell, other.cell); }
  __device__ void load(const Tables& from, i64 at, i64) { cell = from.at<T>(0, at); }
  __device__ void store(const Tables& to, i64 at, i64) const { to.at<T>(0, at) = cell; }
  __device__ auto answer(i64 count, f64) const { return scaled(cell, count); }
};

__device__ inline f64 dot(f64 a, f64 b) { return a * b; }
__device__ inline f64 dot(c128 a, c128 b) { return a.re * b.re + a.im * b.im; }

// Deviations from a centre near the mean lose nothing to a large one. The first number will do.
template <class N, class T>
struct Moments {
  T centre = 0, drift = 0;
  f64 m2 = 0;

  __device__ void add(N x, i64, i64 count) {
    if (!count) centre = as<T>(x);
    const T deviation = as<T>(x) - centre;
    drift = drift + deviation, m2 += dot(deviation, deviation);
  }
  __device__ Moments about(T other, i64 count) const {
    const T shift = centre - other, moved = drift + shift * f64(count);
    // An m2 that has overflowed stays so: it must not cancel against another infinity.
    return {other, moved, m2 == infinity() ? m2 : m2 + dot(shift, drift + moved)};
  }
  __device__ void merge(const Moments& other, i64 count, i64 others) {
    if (!others) return;
    if (!count) return void(*this = other);
    const T mean = centre + (drift + other.about(centre, others).drift) * (1.0 / (count + others));
    const Moments a = about(mean, count), b = other.about(mean, others);
    *this = {mean, a.drift + b.drift, a.m2 + b.m2};
  }
  __device__ void load(const Tables& from, i64 at, i64 count) {
    *this = {from.at<T>(0, at) / f64(max(count, 1ll)), from.at<T>(1, at), from.at<f64>(2, at)};
  }
  __device__ void store(const Tables& to, i64 at, i64 count) const {
    const T total = centre * f64(count) + drift;
    const Moments kept = about(total / f64(max(count, 1ll)), count);
    to.at<T>(0, at) = total, to.at<T>(1, at) = kept.drift, to.at<f64>(2, at) = kept.m2;
  }
  __device__ f64 answer(i64 count, f64 ddof) const {
    // An infinity among the numbers leaves no finite mean, which makes the drift NaN.
    const f64 each = 1.0 / count, free = count - ddof;
    const Moments centred = about(centre + drift * each, count);
    const f64 squares = centred.m2 - dot(centred.drift, centred.drift * each);
    const f64 variance = free <= 0 ? not_a_number() : squares < 0 ? 0 : squares / free;
    return FINISH == STD ? sqrt(variance) : variance;
  }
};

// The total, the least and the greatest number. Other folds make the answers from its tables.
template <class N>
struct Extent {
  f64 total = 0;
  N least = empty<N, MIN>(), most = empty<N, MAX>();

  __device__ void add(N x, i64, i64) { merge({f64(x), x, x}, 0, 0); }
  __device__ void merge(const Extent& other, i64, i64) {
    total += other.total;
    least = extreme<MIN>(least, other.least), most = extreme<MAX>(most, other.most);
  }
  __device__ void load(const Tables& from, i64 at, i64) {
    *this = {from.at<f64>(0, at), from.at<N>(1, at), from.at<N>(2, at)};
  }
  __device__ void store(const Tables& to, i64 at, i64) const {
    to.at<f64>(0, at) = total, to.at<N>(1, at) = least, to.at<N>(2, at) = most;
  }
};

// Those, and the deviations. The total is added up apart, as an infinity makes deviations NaN.
template <class N>
struct Summary {
  Extent<N> extent;
  Moments<N, f64> moments;

  __device__ f64 mean(i64 count) const { return extent.total / f64(max(count, 1ll)); }
  __device__ void add(N x, i64, i64 count) { extent.add(x, 0, 0), moments.add(x, 0, count); }
  __device__ void merge(const Summary& other, i64 count, i64 others) {
    extent.merge(other.extent, 0, 0), moments.merge(other.moments, count, others);
  }
  __device__ void load(const Tables& from, i64 at, i64 count) {
    extent.load(from, at, count);
    moments = {mean(count), from.at<f64>(TABLES - 2, at), from.at<f64>(TABLES - 1, at)};
  }
  __device__ void store(const Tables& to, i64 at, i64 count) const {
    const auto kept = moments.about(mean(count), count);
    extent.store(to, at, count);
    to.at<f64>(TABLES - 2, at) = kept.drift, to.at<f64>(TABLES - 1, at) = kept.m2;
  }
};

// The best number, which NaN always is, and either its first position or how often it occurs.
template <class N, class T>
struct Best {
  T best = empty<T>();
  i64 mark = FOLD == TIES ? 0 : NOWHERE;

  __device__ void add(N x, i64 position, i64) { merge({x, FOLD == TIES ? 1 : position}, 0, 0); }
  __device__ void merge(const Best& other, i64, i64) {
    const T top = fold(best, other.best);
    if (!ties(best, top)) mark = other.mark;
    else if (ties(other.best, top)) mark = FOLD == TIES ? mark + other.mark : min(mark, other.mark);
    best = top;
  }
  __device__ void load(const Tables& from, i64 at, i64) {
    *this = {from.at<T>(0, at), from.at<i64>(1, at)};
  }
  __device__ void store(const Tables& to, i64 at, i64) const {
    to.at<T>(0, at) = best, to.at<i64>(1, at) = mark;
  }
  __device__ i64 answer(i64, f64) const { return mark == NOWHERE ? -1 : mark; }
};

template <class N, class T>
struct Exps {
  T best = empty<T>(), exps = 0;

  __device__ void add(N x, i64, i64) { merge({x, 1}, 0, 0); }
  __device__ void merge(const Exps& other, i64, i64) {
    const T factor = exp_of_gap(best, other.best);
    exps = other.best > best ? exps * factor + other.exps : exps + other.exps * factor;
    best = fold(best, other.best);
  }
  __device__ void load(const Tables& from, i64 at, i64) {
    *this = {from.at<T>(0, at), from.at<T>(1, at)};
  }
  __device__ void store(const Tables& to, i64 at, i64) const {
    to.at<T>(0, at) = best, to.at<T>(1, at) = exps;
  }
  __device__ T answer(i64, f64) const { return best + log(exps); }
};

// The digits of one real number's sum. A higher bin moves them down, and the lowest drop out.
struct Digits {
  i64 digits[KEPT] = {};
  i32 bin = 1 << 31;

  __device__ void raise_to(i32 top) {
    if (top <= bin) return;
    for (i64 by = min(i64(top) - bin, i64(KEPT)); by; --by) {
#pragma unroll
      for (int d = KEPT - 1; d >= 0; --d) digits[d] = d ? digits[d - 1] : 0;
    }
    bin = top;
  }
  template <class T>
  __device__ void add(T x, i64, i64) {
    raise_to(bin_of(x));
#pragma unroll
    for (int d = 0; d < KEPT; ++d) digits[d] += digit_of(x, bin, d);
  }
  __device__ void merge(Digits other, i64, i64) {
    raise_to(other.bin), other.raise_to(bin);
#pragma unroll
    for (int d = 0; d < KEPT; ++d) digits[d] += other.digits[d];
  }
  __device__ void load(const Tables& from, i64 at, i64) {
    bin = from.at<i32>(0, at);
#pragma unroll
    for (int d = 0; d < KEPT; ++d) digits[d] = from.at<i64>(1, at * KEPT + d);
  }
  __device__ void store(const Tables& to, i64 at, i64) const {
    to.at<i32>(0, at) = bin;
#pragma unroll
    for (int d = 0; d < KEPT; ++d) to.at<i64>(1, at * KEPT + d) = digits[d];
  }
  // In the result's own precision, so that no cast is left to change the bits of a NaN.
  __device__ auto answer(i64 count, f64) const {
    using Real = If<same<Result, f64> || same<Result, c128>, f64, f32>;
    const Real sum = scaled(assemble(digits, bin), count);
    const Real nan = same<Real, f64> ? Real(not_a_number()) : __uint_as_float(0x7fc00000);
    return sum == sum ? sum : nan;
  }
};

template <class N>
struct ComplexDigits {
  Digits re, im;

  __device__ void add(N z, i64, i64) { re.add(z.re, 0, 0), im.add(z.im, 0, 0); }
  __device__ void merge(const ComplexDigits& other, i64, i64) {
    re.merge(other.re, 0, 0), im.merge(other.im, 0, 0);
  }
  __device__ void load(const Tables& from, i64 at, i64) {
    re.load(from, 2 * at, 0), im.load(from, 2 * at + 1, 0);
  }
  __device__ void store(const Tables& to, i64 at, i64) const {
    re.store(to, 2 * at, 0), im.store(to, 2 * at + 1, 0);
  }
  __device__ N answer(i64 count, f64) const { return N(re.answer(count, 0), im.answer(count, 0)); }
};

using Fold = If<FOLD == PLAIN, Plain<Number, Cell>,
             If<FOLD == MOMENTS, Moments<Number, Cell>,
             If<FOLD == SUMMARY, If<(TABLES > 3), Summary<Number>, Extent<Number>>,
             If<FOLD == EXPS, Exps<Number, Cell>,
             If<FOLD == DIGITS, If<is_complex<Number>, ComplexDigits<Number>, Digits>,
                Best<Number, Cell>>>>>>;

struct Finish {
  f64 ddof;
  Constant<Result> fill;

  template <class F>
  __device__ Result operator()(const F& fold, i64 count) const {
    return FILLED && !count ? fill[0] : as<Result>(fold.answer(count, ddof));
  }
};
