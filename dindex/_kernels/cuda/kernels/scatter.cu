// A scatter in which the last point for a row wins: `claim` finds the winners, and `put` writes.
//
// A slot holds 1 + the last point seen for its row, or 0. Where x has many more rows than there
// are points, rows are hashed to slots; the point in a slot then tells whose it is.
// Settings: those of address.cuh, BYTES (of a word), Point (of a slot), HASHED.
#include "address.cuh"

struct Claims {
  Address address;
  i64 last_slot;  // a power of two, less 1
  Point* slots;
  const char* indices;

  __device__ i64 home(Int row) const { return HASHED ? hash(row) & last_slot : row; }
  __device__ i64 next(i64 slot) const { return (slot + 1) & last_slot; }
  __device__ bool is_for(Point held, Int row) const {
    return !HASHED || address.locate(indices, held - 1).row == row;
  }
  __device__ i64 winner(i64 point, Int row) const {
    for (i64 slot = home(row);; slot = next(slot))
      if (const Point held = slots[slot]; !held || held == point + 1 || is_for(held, row))
        return i64(held) - 1;
  }
};

extern "C" __global__ void claim(Claims claims, Status* status) {
  // Later points run first, so that most duplicates lose at a glance.
  const i64 point = claims.address.points - 1 - thread_index();
  if (point < 0) return;
  const Place place = claims.address.locate(claims.indices, point);
  report(status, !place.found);
  const Point mine = point + 1;
  for (i64 slot = claims.home(place.row); place.found; slot = claims.next(slot)) {
    Point held = __ldcg(claims.slots + slot);
    if (HASHED && !held && !(held = atomicCAS(claims.slots + slot, Point(0), mine))) return;
    if (!claims.is_for(held, place.row)) continue;
    if (held < mine) atomicMax(claims.slots + slot, mine);
    return;
  }
}

extern "C" __global__ void scatter(Claims claims, char* x, const char* updates) {
  const Axis& columns = claims.address.columns;
  const auto [point, column] = columns.length.split(thread_index());
  if (point >= claims.address.points) return;
  const Place place = claims.address.locate(claims.indices, point);
  const auto word = load<1>(reinterpret_cast<const Word<BYTES>*>(
      updates + place.other + column * columns.other));
  if (place.found && claims.winner(point, place.row) == point)
    store(reinterpret_cast<Word<BYTES>*>(x + place.x + column * columns.x), word);
}

extern "C" __global__ void last_points(Claims claims, i64* out) {
  const i64 point = thread_index();
  if (point >= claims.address.points) return;
  const Place place = claims.address.locate(claims.indices, point);
  out[point] = place.found ? claims.winner(point, place.row) : -1;
}
