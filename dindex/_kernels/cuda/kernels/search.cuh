// A warp's search for the item of some rank in a cell, a digit at a time from the top.
//
// An item is a key, and with BY_POSITION also its row's position, which breaks ties. A search ends
// with a *bound*, at or above the item and below the next one; or else it finds the two equal.
// The whole warp must make each call. Settings: Key, Order, BY_POSITION, IN_FLIGHT.
#include "block.cuh"

constexpr int DIGIT_BITS = 8, BINS = 1 << DIGIT_BITS, LANE_BINS = BINS / 32;
constexpr int KEY_BITS = 8 * sizeof(Key), POSITION_BITS = BY_POSITION ? 8 * sizeof(Order) : 0;

__device__ inline int lane() { return threadIdx.x % 32; }

// A number whose lowest `count` bits are set.
template <class T>
__device__ T low_bits(int count) {
  return count <= 0 ? T(0) : count >= 8 * int(sizeof(T)) ? ~T(0) : (T(1) << count) - 1;
}

struct Item {
  Key key;
  Order position;
  __device__ bool operator<(Item other) const {
    return key < other.key || (BY_POSITION && key == other.key && position < other.position);
  }
};

// Some places in one column.
struct Run {
  const Key* keys;
  const Order* order;
  i64 start, stop;

  __device__ Order position(i64 place) const { return order ? order[place] : Order(place); }

  // Calls visit(key, place) for each, on one lane.
  template <class Visit>
  __device__ void each(Visit visit) const {
    const Key* own = keys + start;
    const int length = stop - start;
    for (int first = lane(); first < length; first += 32 * IN_FLIGHT) {
      Key loaded[IN_FLIGHT];
#pragma unroll
      for (int k = 0; k < IN_FLIGHT; ++k)
        loaded[k] = first + 32 * k < length ? __ldg(own + first + 32 * k) : 0;
#pragma unroll
      for (int k = 0; k < IN_FLIGHT; ++k)
        if (first + 32 * k < length) visit(loaded[k], start + first + 32 * k);
    }
    __syncwarp();
  }
};

enum class Stage { OPEN, BOUNDED, TIED };

struct Search {
  // Among the items that start with the digits found so far.
  i64 rank;
  // Those digits, and then zeros. In the end, the bound or the tied key.
  Item found = {};
  int bits_left = KEY_BITS + POSITION_BITS;
  Stage stage = Stage::OPEN;

  // Counts the next digit of each such item, in bins that start at zero.
  __device__ void tally(Run run, u32* bins) const {
    if (const int left = bits_left - POSITION_BITS; !BY_POSITION || left > 0) {
      const Key known = ~low_bits<Key>(left);
      run.each([&](Key key, i64) {
        if ((key & known) == found.key) atomicAdd(bins + (key >> (left - DIGIT_BITS)) % BINS, 1u);
      });
    } else {
      const Order known = ~low_bits<Order>(bits_left);
      run.each([&](Key key, i64 place) {
        if (key != found.key) return;
        if (const Order position = run.position(place); (position & known) == found.position)
          atomicAdd(bins + (position >> (bits_left - DIGIT_BITS)) % BINS, 1u);
      });
    }
  }

  // Takes the digit whose bin holds the rank, and clears the bins.
  template <class Count>
  __device__ void narrow(Count* bins) {
    Count counts[LANE_BINS], total = 0;
#pragma unroll
    for (int k = 0; k < LANE_BINS; ++k) {
      total += counts[k] = bins[lane() * LANE_BINS + k];
      bins[lane() * LANE_BINS + k] = 0;
    }
    Count before = warp_running_sum(total) - total, skipped = 0, held = 0;
    int digit = -1;
#pragma unroll
    for (int k = 0; k < LANE_BINS; before += counts[k++])
      if (Count(rank) - before < counts[k])
        digit = lane() * LANE_BINS + k, skipped = before, held = counts[k];
    const int holder = __ffs(__ballot_sync(~0u, digit >= 0)) - 1;
    rank -= from_lane(skipped, holder);
    append(from_lane(digit, holder));
    if (rank + 1 == i64(from_lane(held, holder))) close();
    else if (!bits_left) stage = Stage::TIED;
    __syncwarp();
  }

  // The whole search, in a run with a lane for each item.
  __device__ void compare_all(Run run) {
    const int length = run.stop - run.start;
    const i64 place = run.start + min(lane(), length - 1);
    const Item own = {run.keys[place], BY_POSITION ? run.position(place) : Order(0)};
    int below = 0, up_to = 0;
    for (int k = 0; k < length; ++k) {
      const Item other = {from_lane(own.key, k),
                          BY_POSITION ? from_lane(own.position, k) : Order(0)};
      below += other < own, up_to += !(own < other);
    }
    const int holder = __ffs(__ballot_sync(~0u, below <= rank && rank < up_to)) - 1;
    found = {from_lane(own.key, holder), from_lane(own.position, holder)};
    stage = from_lane(up_to, holder) == rank + 1 ? Stage::BOUNDED : Stage::TIED;
  }

  __device__ void append(int digit) {
    bits_left -= DIGIT_BITS;
    if (bits_left >= POSITION_BITS) found.key |= Key(digit) << (bits_left - POSITION_BITS);
    else found.position |= Order(digit) << bits_left;
  }

  // The item is the last that starts as `found` does, so the digits that are left do not matter.
  __device__ void close() {
    found.key |= low_bits<Key>(bits_left - POSITION_BITS);
    found.position |= low_bits<Order>(bits_left);
    stage = Stage::BOUNDED;
  }
};
