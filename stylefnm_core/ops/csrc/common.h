// Vectors, launch geometry and type dispatch, for the GPU and for the tests' CPU build alike.
//
// Include a platform first (cuda.cuh): IN_KERNEL, UNROLL, Half, BFloat16, read() and launch().
// A kernel is a struct. Every thread calls its run() and, if it declares Shared memory, its
// reduce() after a barrier.
#pragma once

#include <cstdint>
#include <type_traits>

// Half-precision values are computed on, and summed, in float.
template <typename T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

// V adjacent channels of one pixel, moved in 16-byte accesses where they fill them.
template <typename T, int V>
struct alignas(sizeof(T) * V < 16 ? sizeof(T) * V : 16) Vector {
  T at[V];

  IN_KERNEL static Vector filled(float value) {
    Vector result;
    UNROLL for (int v = 0; v < V; ++v) result.at[v] = static_cast<T>(value);
    return result;
  }

  // If the values are not present, gives zeros and leaves `data` unread.
  IN_KERNEL static Vector load(const T* data, int64_t offset, bool present = true) {
    return read<Vector>(data, offset, present);
  }

  IN_KERNEL void store(T* data) const { *reinterpret_cast<Vector*>(data) = *this; }

  template <typename U>
  IN_KERNEL Vector<U, V> to() const {
    Vector<U, V> result;
    UNROLL for (int v = 0; v < V; ++v) result.at[v] = static_cast<U>(at[v]);
    return result;
  }
};

constexpr int divide_up(int a, int b) { return (a + b - 1) / b; }

// Where one thread works. See Grid.
struct Place {
  int sample, chunk, tile, row, lane, channel;
};

// A block takes one tile of channels and one chunk of a sample's items (pixels, or columns of
// pixels). Its threads form rows of `lanes`, a power of two, and each lane holds one Vector.
struct Grid {
  static constexpr int threads = 256;
  int width, lane_bits, lanes, rows, tiles, chunks;
  int64_t blocks;

  Grid(int batch, int channels, int items, int vector_width, int max_lanes, int items_per_thread)
      : width(vector_width), lane_bits(0) {
    const int vectors = channels / width;
    while ((1 << lane_bits) < vectors && (1 << lane_bits) < max_lanes) ++lane_bits;
    lanes = 1 << lane_bits;
    rows = threads / lanes;
    tiles = divide_up(vectors, lanes);
    chunks = divide_up(items, rows * items_per_thread);
    blocks = int64_t{batch} * chunks * tiles;
  }

  IN_KERNEL Place place(unsigned block, int thread) const {
    const int tile = block % tiles, rest = block / tiles, lane = thread & (lanes - 1);
    return {rest / chunks, rest % chunks, tile, thread >> lane_bits, lane,
            (tile * lanes + lane) * width};
  }
};

template <typename T, int V>
struct Format {
  using Type = T;
  static constexpr int width = V;
};

template <typename T, typename Function>
auto with_width(int channels, Function function) {
  constexpr int full = 16 / sizeof(T);
  return channels % full == 0 ? function(Format<T, full>{}) : function(Format<T, 1>{});
}

// Calls function(Format) for a dtype, numbered as in native.py. Doubles serve gradient checks only.
template <typename Function>
auto with_format(int dtype, int channels, Function function) {
  switch (dtype) {
    case 0: return with_width<float>(channels, function);
    case 1: return with_width<Half>(channels, function);
    case 2: return with_width<BFloat16>(channels, function);
    default: return function(Format<double, 1>{});
  }
}
