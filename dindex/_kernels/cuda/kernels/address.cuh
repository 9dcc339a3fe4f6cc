// Finding the row that a point names: an `Address` of dindex/_core/address.py. Offsets are bytes.
// Settings: Int, Id, AXES, COORDINATES, MODE, SIGNED (a negative index counts from the end).
#include "ints.cuh"

enum { EXACT, CLIP, WRAP };

struct Axis {
  Divisor length;
  i64 x, indices, other, row;
};

struct Place {
  i64 x, other;
  Int row;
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
  template <bool READ_ONCE = false>
  __device__ Place locate(const char* indices, Int point) const {
    Place place{0, 0, 0, true};
#pragma unroll
    for (int k = AXES - 1; k >= 0; --k) {
      const Axis& axis = axes[k];
      const auto [outer, at] = k ? axis.length.split<Int>(point) : Divisor::Split<Int>{0, point};
      place.x += times(at, axis.x), place.other += times(at, axis.other);
      place.row += at * Int(axis.row), indices += times(at, axis.indices), point = outer;
    }
#pragma unroll
    for (int k = 0; k < COORDINATES; ++k) {
      const Axis& axis = coordinates[k];
      const Id* given = reinterpret_cast<const Id*>(indices + axis.indices);
      const i64 index = resolve(READ_ONCE ? load_once<1>(given)[0] : __ldg(given), axis.length);
      const bool found = within(index, Int(axis.length.n));
      const Int at = found ? index : 0;
      place.x += times(at, axis.x), place.row += at * Int(axis.row), place.found &= found;
    }
    return place;
  }
};
