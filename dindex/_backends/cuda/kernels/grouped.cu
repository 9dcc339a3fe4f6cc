// Folds each segment's rows, found by offsets, in one pass and with no atomics.
//
// A *team* of DEPTH threads takes VECTOR columns of one segment. A segment of more than a *span*
// of rows is too long for that: it is cut at the multiples of the span, a team folds each piece
// into a partial, and `settle` merges those in a tree. So no team's work depends on the skew.
//
// Settings: those of source.cuh and folds.cuh, Order, ORDERED, EMIT, LANES, DEPTH, SETTLE_DEPTH,
// SETTLE_STEPS, ROWS (in flight), CELLS_BYTES.
#include "folds.cuh"
#include "source.cuh"

// What a segment's folds are for. The last three give each of its rows a value.
enum { ANSWERS, STATES, MORE_STATES, SOFTMAX, GRADIENT, SPLIT_GRADIENT };
constexpr bool SPREADS = EMIT >= SOFTMAX;

// VECTOR columns of one segment.
struct Cells {
  Fold folds[VECTOR];
  i64 counts[SKIPNA ? VECTOR : 1] = {};

  __device__ i64 count(int v) const { return COUNTED ? counts[SKIPNA ? v : 0] : 0; }
  __device__ void add(const Loaded& row, i64 position) {
#pragma unroll
    for (int v = 0; v < VECTOR; ++v) {
      if (is_skipped(row[v])) continue;
      folds[v].add(row[v], position, count(v));
      if (COUNTED && (SKIPNA || v == VECTOR - 1)) ++counts[SKIPNA ? v : 0];
    }
  }
  __device__ void merge(const Cells& other) {
#pragma unroll
    for (int v = 0; v < VECTOR; ++v) {
      folds[v].merge(other.folds[v], count(v), other.count(v));
      if (SKIPNA || v == VECTOR - 1) counts[SKIPNA ? v : 0] = count(v) + other.count(v);
    }
  }
};
static_assert(sizeof(Cells) <= CELLS_BYTES);

// Some rows of a segment, as places in the order.
struct Piece {
  i64 segment = -1, begin = 0, end = 0;
};

struct Work {
  i64 size, rows, width, period, span_bits, spans;
  // The threads across a row, in units of LANES and one by one.
  Divisor groups, vectors;
  Finish finish;
  Source source;
  const i64* offsets;
  const Order* order;
  // For each span, the long segment that holds its first row, or -1; and its piece, folded.
  i64* owners;
  Cells* partials;
  // Those of the states; or the result, and then g.
  Tables tables;
  // For MORE_STATES. It is a copy, as the teams of a segment share one count.
  const i64* earlier_counts;

  __device__ i64 offset(i64 segment) const {
    // The offsets of ids that falsely claim to be sorted can be anything.
    return offsets ? clamp(__ldg(offsets + segment), 0, rows) : segment * period;
  }
  __device__ Piece whole(i64 segment) const {
    return {segment, offset(segment), offset(segment + 1)};
  }
  __device__ bool is_long(Piece piece) const { return piece.end - piece.begin > 1ll << span_bits; }
  __device__ i64 first_span(Piece piece) const { return ((piece.begin - 1) >> span_bits) + 1; }
  __device__ i64 last_span(Piece piece) const { return (piece.end - 1) >> span_bits; }

  __device__ i64 owner_of(i64 span) const {
    const i64 row = span << span_bits;
    i64 low = 0;
    for (i64 high = size; high - low > 1;) {
      const i64 middle = (low + high) / 2;
      (offset(middle) <= row ? low : high) = middle;
    }
    const Piece piece = whole(low);
    return is_long(piece) && piece.begin <= row && row < piece.end ? low : -1;
  }
  // The first span of a segment also takes the rows before it.
  __device__ Piece piece_of(i64 span, i64 owner) const {
    if (owner < 0) return {};
    const Piece all = whole(owner);
    const i64 begin = span == first_span(all) ? all.begin : span << span_bits;
    return {owner, begin, min((span + 1) << span_bits, all.end)};
  }
  __device__ Cells& partial(i64 span, i64 column) const {
    return partials[span * vectors.n + column / VECTOR];
  }
};

// A thread's part. Neighbouring lanes take neighbouring columns, and then neighbouring rows.
struct Role {
  i64 item, column;
  int depth;
};

template <int ACROSS, int DOWN>
__device__ Role role_in(Divisor groups) {
  const auto [item, group] = groups.split(u64(thread_index()) / (ACROSS * DOWN));
  return {item, (group * ACROSS + threadIdx.x % ACROSS) * VECTOR, int(threadIdx.x / ACROSS % DOWN)};
}

// Calls visit(row, entry) for this thread's share of a piece. Says whether an index was bad.
template <class Visit>
__device__ bool walk(const Work& work, Piece piece, Role role, Visit visit) {
  const Source& source = work.source;
  bool bad = false;
  for (i64 first = piece.begin + role.depth; first < piece.end; first += DEPTH * ROWS) {
    i64 entries[ROWS], rows[ROWS];
    Loaded loaded[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      const i64 at = min(first + r * DEPTH, piece.end - 1);
      entries[r] = ORDERED ? i64(__ldg(work.order + at)) : at;
    }
#pragma unroll
    for (int r = 0; r < ROWS; ++r) rows[r] = source.row_of(entries[r]), bad |= !source.has(rows[r]);
    const auto is_used = [&](int r) { return first + r * DEPTH < piece.end && source.has(rows[r]); };
#pragma unroll
    for (int r = 0; r < ROWS; ++r)
      if (is_used(r)) loaded[r] = source.fetch(entries[r], rows[r] * source.row_stride, role.column);
#pragma unroll
    for (int r = 0; r < ROWS; ++r)
      if (is_used(r)) visit(loaded[r], entries[r]);
  }
  return bad;
}

// Afterwards every thread of a team has the folds of the whole team.
template <int ACROSS, int DOWN>
__device__ void join_team(Cells& cells) {
#pragma unroll
  for (int gap = ACROSS; gap < ACROSS * DOWN; gap *= 2)
    cells.merge(from_lane(cells, threadIdx.x % 32 ^ gap));
}

template <class C>
__device__ void emit_segment(const Work& work, i64 segment, i64 column, C cells) {
  const Tables& tables = work.tables;
  const i64 at = segment * work.width + column;
  if constexpr (EMIT == ANSWERS) {
    Pack<Result, VECTOR> answers;
#pragma unroll
    for (int v = 0; v < VECTOR; ++v) answers[v] = work.finish(cells.folds[v], cells.count(v));
    store(&tables.at<Result>(0, at), answers);
  } else if constexpr (!SPREADS) {
#pragma unroll
    for (int v = 0; v < VECTOR; ++v) {
      const i64 counted_at = SKIPNA ? at + v : segment;
      i64 before = 0;
      if (EMIT == MORE_STATES) {
        Fold earlier;
        before = COUNTED ? work.earlier_counts[counted_at] : 0;
        earlier.load(tables, at + v, before);
        cells.folds[v].merge(earlier, cells.count(v), before);
      }
      cells.folds[v].store(tables, at + v, before + cells.count(v));
      if (COUNTED && (SKIPNA || column + v == 0)) tables.counts[counted_at] = before + cells.count(v);
    }
  }
}

// The second look at a short segment's rows finds them in the cache.
template <class C>
__device__ void emit_rows(const Work& work, Piece piece, Role role, const C& cells) {
  Result* out = &work.tables.at<Result>(0, role.column);
  if constexpr (EMIT == SOFTMAX) {
    walk(work, piece, role, [&](const Loaded& row, i64 entry) {
      Pack<Result, VECTOR> shares;
#pragma unroll
      for (int v = 0; v < VECTOR; ++v) {
        const auto& fold = cells.folds[v];
        // The last term makes NaN of a whole segment whose best is infinite.
        shares[v] = as<Result>(exp(row[v] - fold.best) / fold.exps + (fold.best - fold.best));
      }
      store(out + entry * work.width, shares);
    });
  } else if constexpr (SPREADS) {
    auto shares = load<VECTOR>(&work.tables.at<Result>(1, piece.segment * work.width + role.column));
#pragma unroll
    for (int v = 0; v < VECTOR; ++v)
      if (const i64 count = cells.folds[v].mark; EMIT == SPLIT_GRADIENT && count > 1)
        shares[v] = as<Result>(as<Doubled<Result>>(shares[v]) / f64(count));
    walk(work, piece, role, [&](const Loaded& row, i64 entry) {
      Pack<Result, VECTOR> slopes;
#pragma unroll
      for (int v = 0; v < VECTOR; ++v)
        slopes[v] = ties(row[v], cells.folds[v].best) ? shares[v] : as<Result>(0.0f);
      store(out + entry * work.width, slopes);
    });
  }
}

// The spans come first among the items, as they are the larger.
extern "C" __global__ void __launch_bounds__(THREADS) grouped(Work work, Status* status) {
  const Role role = role_in<LANES, DEPTH>(work.groups);
  const bool is_span = role.item < work.spans;
  Piece piece;
  if (is_span) {
    piece = work.piece_of(role.item, work.owner_of(role.item));
    if (role.column == 0 && role.depth == 0) work.owners[role.item] = piece.segment;
  } else if (role.item - work.spans < work.size) {
    piece = work.whole(role.item - work.spans);
    if (work.is_long(piece)) piece = {};
  }

  Cells cells;
  report(status, walk(work, piece, role, [&](const Loaded& row, i64 entry) {
    cells.add(row, work.source.first + entry);
  }));
  join_team<LANES, DEPTH>(cells);

  if (piece.segment < 0 || ((SPREADS || EMIT == MORE_STATES) && piece.begin >= piece.end)) return;
  if (SPREADS && !is_span) emit_rows(work, piece, role, cells);
  else if (role.depth) return;
  else if (is_span) work.partial(role.item, role.column) = cells;
  else emit_segment(work, piece.segment, role.column, cells);
}

// One level of the tree: partials that lie `stride` spans apart merge into the first of them.
extern "C" __global__ void __launch_bounds__(THREADS) settle(Work work, i64 stride) {
  constexpr int FAN = SETTLE_DEPTH * SETTLE_STEPS;
  const Role role = role_in<1, SETTLE_DEPTH>(work.vectors);
  const i64 span = role.item, owner = span < work.spans ? work.owners[span] : -1;
  const Piece all = owner < 0 ? Piece{} : work.whole(owner);
  const i64 first = work.first_span(all), last = work.last_span(all);
  const bool has_work = owner >= 0 && ((span - first) & (stride * FAN - 1)) == 0 &&
                        (stride == 1 || last - first >= stride);
  if (!__any_sync(~0u, has_work)) return;

  Cells cells;
  const i64 end = has_work ? min(span + stride * FAN, last + 1) : 0;
#pragma unroll 4
  for (i64 at = span + role.depth * stride; at < end; at += SETTLE_DEPTH * stride)
    cells.merge(work.partial(at, role.column));
  join_team<1, SETTLE_DEPTH>(cells);

  if (!has_work || role.depth) return;
  if (SPREADS || last - first >= stride * FAN) work.partial(span, role.column) = cells;
  else emit_segment(work, owner, role.column, cells);
}

// The rows of the long segments, once those are settled.
extern "C" __global__ void __launch_bounds__(THREADS) spread(Work work) {
  const Role role = role_in<LANES, DEPTH>(work.groups);
  const i64 owner = SPREADS && role.item < work.spans ? work.owners[role.item] : -1;
  if (owner < 0) return;
  const Cells cells = work.partial(work.first_span(work.whole(owner)), role.column);
  emit_rows(work, work.piece_of(role.item, owner), role, cells);
}
