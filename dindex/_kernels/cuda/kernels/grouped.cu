// Folds each segment's rows, found by offsets, in one pass and with no atomics.
//
// A *team* of DEPTH threads takes VECTOR columns of one segment. A segment of more than a *span*
// of rows is too long for that: it is cut at the multiples of the span, a team folds each piece
// into a partial, and `merge_partials` joins those in a tree.
// So no team's work depends on the skew.
//
// Settings: those of cells.cuh, Order, ORDERED, LANES, DEPTH, ROWS (in flight),
// CELLS_BYTES, THREADS, MERGE_THREADS.
#include "cells.cuh"

static_assert(sizeof(Cells) <= CELLS_BYTES);

// Some rows of a segment, as places in the order.
struct Piece {
  Int segment = -1, begin = 0, end = 0;
};

// A thread's part. Neighbouring lanes take neighbouring columns, and then neighbouring rows.
struct Role {
  Int item, vector, depth;
  __device__ Int lowest() const { return PACKED ? vector * VECTOR : vector; }
};

struct Work {
  i64 size, rows, period, span_bits, spans;
  // The threads across a row, in units of LANES and one by one.
  Divisor groups, vectors;
  Finish finish;
  Source source;
  const i64* offsets;
  const Order* order;
  // For each span, the long segment that holds its first row, or -1; and its piece, folded.
  Int* owners;
  Cells* partials;
  // Those of the states; or the result, and then g.
  Tables tables;
  // For MORE_STATES. It is a copy, as the teams of a segment share one count.
  const i64* earlier_counts;

  __device__ Int offset(Int segment) const {
    // The offsets of ids that falsely claim to be sorted can be anything.
    if (!offsets) return segment * Int(period);
    return min(Word<sizeof(Int)>(__ldg(offsets + segment)), Word<sizeof(Int)>(rows));
  }
  __device__ Piece whole(Int segment) const {
    return {segment, offset(segment), offset(segment + 1)};
  }
  __device__ bool is_long(Piece all) const { return all.end - all.begin > Int(1) << span_bits; }
  __device__ Int first_span(Piece all) const { return ((all.begin - 1) >> span_bits) + 1; }
  __device__ Int last_span(Piece all) const { return (all.end - 1) >> span_bits; }

  __device__ Int owner_of(Int span) const {
    const Int row = span << span_bits;
    Int low = 0;
    for (Int high = size; high - low > 1;) {
      const Int middle = (low + high) / 2;
      (offset(middle) <= row ? low : high) = middle;
    }
    const Piece all = whole(low);
    return is_long(all) && all.begin <= row && row < all.end ? low : -1;
  }
  // The first span of a segment also takes the rows before it.
  __device__ Piece piece_of(Int span, Int owner) const {
    if (owner < 0) return {};
    const Piece all = whole(owner);
    const Int begin = span == first_span(all) ? all.begin : span << span_bits;
    return {owner, begin, min((span + 1) << span_bits, all.end)};
  }
  __device__ Cells& partial(Int span, Role role) const {
    return partials[times(span, vectors.n) + role.vector];
  }
};

// `across` and `down` are powers of two.
__device__ inline Role role_in(Divisor groups, int across, int down) {
  const auto [item, group] = groups.split<Int>(thread_index() >> (__ffs(across * down) - 1));
  const int lane = threadIdx.x;
  return {item, group * across + (lane & (across - 1)), lane / across & (down - 1)};
}

// Visits whole batches of rows while their indices are good, and returns where it has stopped.
// A bag's rows often come from the cache, and then the tests on each row would bound its speed.
template <class Visit>
__device__ Int walk_whole_batches(const Work& work, Int first, Int end, Role role, Visit visit) {
  const Source& source = work.source;
  for (; first + (ROWS - 1) * DEPTH < end; first += DEPTH * ROWS) {
    Int entries[ROWS];
    Index rows[ROWS];
    Loaded loaded[ROWS];
    bool good = true;
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      entries[r] = ORDERED ? Int(__ldg(work.order + first + r * DEPTH)) : first + r * DEPTH;
      rows[r] = load<1>(source.indices + entries[r])[0];
      good &= source.is_row(rows[r]);
    }
    if (!good) break;
#pragma unroll
    for (int r = 0; r < ROWS; ++r)
      loaded[r] = source.fetch(entries[r], source.offset_of(rows[r]), role.lowest());
#pragma unroll
    for (int r = 0; r < ROWS; ++r) visit(loaded[r], entries[r]);
  }
  return first;
}

// Calls visit(row, entry) for this thread's rows of a piece. Says whether an index was bad.
template <class Visit>
__device__ bool walk(const Work& work, Piece piece, Role role, Visit visit) {
  const Source& source = work.source;
  bool bad = false;
  Int first = piece.begin + role.depth;
  if constexpr (INDEXED) first = walk_whole_batches(work, first, piece.end, role, visit);
  for (; first < piece.end; first += DEPTH * ROWS) {
    Int entries[ROWS], rows[ROWS];
    Loaded loaded[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      const Int at = min(first + r * DEPTH, piece.end - 1);
      entries[r] = ORDERED ? Int(__ldg(work.order + at)) : at;
    }
#pragma unroll
    for (int r = 0; r < ROWS; ++r) rows[r] = source.row_of(entries[r]), bad |= !source.has(rows[r]);
    const auto uses = [&](int r) { return first + r * DEPTH < piece.end && source.has(rows[r]); };
#pragma unroll
    for (int r = 0; r < ROWS; ++r)
      if (uses(r))
        loaded[r] = source.fetch(entries[r], times(rows[r], source.row_stride), role.lowest());
#pragma unroll
    for (int r = 0; r < ROWS; ++r)
      if (uses(r)) visit(loaded[r], entries[r]);
  }
  return bad;
}

// Afterwards every thread of a team has the folds of the whole team.
__device__ inline void join_team(Cells& cells, int across, int down) {
  for (int gap = across; gap < across * down; gap *= 2)
    cells.merge(from_lane(cells, threadIdx.x % 32 ^ gap));
}

template <class C>
__device__ void emit_segment(const Work& work, Int segment, Role role, C cells) {
  const Source& source = work.source;
  const Tables& tables = work.tables;
  if constexpr (EMIT == ANSWERS) {
    Results answers;
#pragma unroll
    for (int v = 0; v < VECTOR; ++v) answers[v] = work.finish(cells.folds[v], cells.count(v));
    source.write(&tables.at<Result>(0, 0), segment, role.lowest(), answers);
    if (COUNTED && tables.counts && role.vector == 0) tables.counts[segment] = cells.count(0);
  } else if constexpr (!BROADCASTS) {
#pragma unroll
    for (int v = 0; v < VECTOR; ++v) {
      if (!source.has_column(role.lowest(), v)) continue;
      const Int column = source.column(role.lowest(), v);
      const i64 at = times(segment, source.width) + column, counted_at = SKIPNA ? at : segment;
      i64 before = 0;
      if (EMIT == MORE_STATES) {
        Fold earlier;
        before = COUNTED ? work.earlier_counts[counted_at] : 0;
        earlier.load(tables, at, before);
        cells.folds[v].merge(earlier, cells.count(v), before);
      }
      cells.folds[v].store(tables, at, before + cells.count(v));
      if (COUNTED && (SKIPNA || column == 0)) tables.counts[counted_at] = before + cells.count(v);
    }
  }
}

// The second look at a short segment's rows finds them in the cache.
__device__ inline void emit_rows(const Work& work, Piece piece, Role role, const Cells& cells) {
  Result *out = &work.tables.at<Result>(0, 0), *g = &work.tables.at<Result>(1, 0);
  const Results grads = grads_of(cells, work.source, g, piece.segment, role.lowest());
  walk(work, piece, role, [&](const Loaded& row, Int entry) {
    work.source.write(out, entry, role.lowest(), row_results_of(cells, grads, row));
  });
}

// The spans come first among the items, as they are the larger.
extern "C" __global__ void __launch_bounds__(THREADS) grouped(Work work, Status* status) {
  const Role role = role_in(work.groups, LANES, DEPTH);
  const Int spans = work.spans;
  const bool is_span = role.item < spans;
  Piece piece;
  if (is_span) {
    piece = work.piece_of(role.item, work.owner_of(role.item));
    if (role.vector == 0 && role.depth == 0) work.owners[role.item] = piece.segment;
  } else if (role.item - spans < Int(work.size)) {
    piece = work.whole(role.item - spans);
    if (work.is_long(piece)) piece = {};
  }

  Cells cells;
  const auto add = [&](const Loaded& row, Int entry) { cells.add(row, work.source.first + entry); };
  if (VALUED || ORDERED) {
    report(status, walk(work, piece, role, add));
    join_team(cells, LANES, DEPTH);
  } else if (piece.begin < piece.end) {
    // The least and the greatest position of a run are its ends.
    add({}, piece.begin), add({}, piece.end - 1), cells.counts[0] = piece.end - piece.begin;
  }

  if (piece.segment < 0 || ((BROADCASTS || EMIT == MORE_STATES) && piece.begin >= piece.end))
    return;
  if (BROADCASTS && !is_span) emit_rows(work, piece, role, cells);
  else if (role.depth) return;
  else if (is_span) work.partial(role.item, role) = cells;
  else emit_segment(work, piece.segment, role, cells);
}

// One level of the tree: partials that lie `stride` spans apart merge into the first of every
// `reach` spans. There is an item for every multiple of the stride, and it stands for the partial
// at or before it.
extern "C" __global__ void __launch_bounds__(MERGE_THREADS)
merge_partials(i64 stride, i64 reach, i64 depth, Work work) {
  const Role role = role_in(work.vectors, 1, depth);
  const i64 multiple = role.item * stride;
  const Int owner = multiple < work.spans ? work.owners[multiple] : -1;
  const Piece all = owner < 0 ? Piece{} : work.whole(owner);
  const i64 first = work.first_span(all), last = work.last_span(all);
  const i64 span = multiple - ((multiple - first) & (stride - 1));
  const bool has_work = owner >= 0 && ((span - first) & (reach - 1)) == 0 &&
                        (stride == 1 || last - first >= stride);
  if (!__any_sync(~0u, has_work)) return;

  // Loads come in batches, of as many partials as 32 registers hold.
  constexpr int BATCH = sizeof(Cells) <= 32 ? 4 : sizeof(Cells) <= 64 ? 2 : 1;
  const i64 end = has_work ? min(span + reach, last + 1) : 0, step = depth * stride;
  Cells cells;
  for (i64 at = span + role.depth * stride; at < end; at += BATCH * step) {
    Cells batch[BATCH];
#pragma unroll
    for (int k = 0; k < BATCH; ++k)
      if (at + k * step < end) batch[k] = work.partial(at + k * step, role);
#pragma unroll
    for (int k = 0; k < BATCH; ++k) cells.merge(batch[k]);
  }
  join_team(cells, 1, depth);

  if (!has_work || role.depth) return;
  if (BROADCASTS || last - first >= reach) work.partial(span, role) = cells;
  else emit_segment(work, owner, role, cells);
}

// The rows of the long segments, once their partials are merged.
extern "C" __global__ void __launch_bounds__(THREADS) broadcast_to_rows(Work work) {
  const Role role = role_in(work.groups, LANES, DEPTH);
  const Int owner = BROADCASTS && role.item < work.spans ? work.owners[role.item] : -1;
  if (owner < 0) return;
  const Cells cells = work.partial(work.first_span(work.whole(owner)), role);
  emit_rows(work, work.piece_of(role.item, owner), role, cells);
}
