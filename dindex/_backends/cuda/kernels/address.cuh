// Finding the row that a point names: an `Address` of dindex/_spec/address.py. Offsets are bytes.
// Settings: Id, AXES, COORDINATES, MODE, SIGNED (a negative index counts from the end).
#include "types.cuh"

enum { EXACT, CLIP, WRAP };

struct Axis {
  Divisor length;
  i64 x, indices, other, row;
};

struct Place {
  i64 x, other, row;
  bool found;
};

__device__ inline i64 resolve(Id given, Divisor length) {
  const i64 index = as_index(given), n = length.n;
  if (MODE == CLIP) return clamp(index, 0, n - 1);
  if (MODE == WRAP) return index < 0 ? n - 1 - length.split(~index).rest : length.split(given).rest;
  return SIGNED && index < 0 ? index + n : index;
}

struct Address {
  Axis axes[AXES], coordinates[COORDINATES ? COORDINATES : 1], columns;
  i64 points;

  // It has no branch, so that the indices of several points can be in flight at once.
  __device__ Place locate(const char* indices, i64 point) const {
    Place place{0, 0, 0, true};
#pragma unroll
    for (int k = AXES - 1; k >= 0; --k) {
      const auto [outer, at] = k ? axes[k].length.split(point) : Divisor::Split{0, point};
      place.x += at * axes[k].x, place.other += at * axes[k].other, place.row += at * axes[k].row;
      indices += at * axes[k].indices, point = outer;
    }
#pragma unroll
    for (int k = 0; k < COORDINATES; ++k) {
      const Axis& axis = coordinates[k];
      const i64 at = resolve(__ldg(reinterpret_cast<const Id*>(indices + axis.indices)), axis.length);
      place.x += u64(at) * axis.x, place.row += u64(at) * axis.row;
      place.found &= within(at, axis.length.n);
    }
    return place;
  }
};
