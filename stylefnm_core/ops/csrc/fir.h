// Resampling with the separable [1, 3, 3, 1] filter, channels-last. Along each axis,
//   y[o] = sum over k of tap(k) * u[o * Down + k - before],
// where u[i * Up] = x[i] and u is zero elsewhere.
//
// A thread makes a column of kStrip outputs. It filters each input row once, horizontally, and
// adds the result to the outputs that the row touches. Its neighbours' loads share cache lines.
#pragma once

#include "common.h"

constexpr int kTaps = 4;
constexpr int kStrip = 8;

template <typename T, int V, int Up, int Down>
struct Fir {
  using W = Wide<T>;
  using Stored = Vector<T, V>;
  using Values = Vector<W, V>;
  using Shared = void;
  static constexpr int live_taps = kTaps / Up;  // the others fall on inserted zeros
  static constexpr int steps = (kStrip - 1) * Down + kTaps;  // rows of u under one strip

  Grid grid;
  int channels, height, width, in_height, in_width, before;
  W gain;
  const T* x;
  T* y;

  // The input columns under one output column.
  struct Columns {
    int first;
    W weights[live_taps];
  };

  struct Row {
    Stored at[live_taps];
  };

  IN_KERNEL static W tap(int k) { return k == 0 || k == kTaps - 1 ? W(0.125) : W(0.375); }

  IN_KERNEL Columns columns_under(int column) const {
    const int start = column * Down - before, phase = start & (Up - 1);
    Columns columns;
    columns.first = (start + phase) / Up;
    UNROLL for (int i = 0; i < live_taps; ++i) columns.weights[i] = gain * tap(phase + i * Up);
    return columns;
  }

  // Row `row` of u, at those columns.
  IN_KERNEL Row load_row(const T* image, int row, const Columns& columns) const {
    const bool real = row >= 0 && row < in_height * Up && row % Up == 0;
    const int64_t start = (int64_t{row / Up} * in_width + columns.first) * channels;
    Row result;
    UNROLL for (int i = 0; i < live_taps; ++i) {
      const int column = columns.first + i;
      const bool present = real && column >= 0 && column < in_width;
      result.at[i] = Stored::load(image, start + i * channels, present);
    }
    return result;
  }

  IN_KERNEL static Values filter(const Row& row, const Columns& columns) {
    Values sum = Values::filled(0);
    UNROLL for (int i = 0; i < live_taps; ++i)
      UNROLL for (int v = 0; v < V; ++v)
        sum.at[v] += columns.weights[i] * static_cast<W>(row.at[i].at[v]);
    return sum;
  }

  IN_KERNEL void run(Place place) const {
    const int item = place.chunk * grid.rows + place.row;
    const int top = item / width * kStrip, column = item % width;
    if (place.channel >= channels || top >= height) return;
    const Columns columns = columns_under(column);
    const T* image = x + int64_t{place.sample} * in_height * in_width * channels + place.channel;
    const int64_t pixel = (int64_t{place.sample} * height + top) * width + column;
    T* out = y + pixel * channels + place.channel;
    const int first = top * Down - before;

    // Unrolled, every index is a constant, and only the live rows and sums occupy registers.
    Row rows[steps];
    Values sums[kStrip];
    UNROLL for (int i = 0; i < kStrip; ++i) sums[i] = Values::filled(0);
    UNROLL for (int step = -Up; step < steps; ++step) {
      const int ahead = step + Up;  // the next input row is on its way while this one is used
      if (ahead < steps) rows[ahead] = load_row(image, first + ahead, columns);
      if (step < 0) continue;
      const Values filtered = (first + step) % Up ? Values::filled(0) : filter(rows[step], columns);
      UNROLL for (int i = 0; i < kStrip; ++i) {
        const int k = step - i * Down;
        if (k < 0 || k >= kTaps) continue;
        UNROLL for (int v = 0; v < V; ++v) sums[i].at[v] += tap(k) * filtered.at[v];
        if (k == kTaps - 1 && top + i < height)
          sums[i].template to<T>().store(out + int64_t{i} * width * channels);
      }
    }
  }
};

template <typename Function>
auto with_rate(int rate, Function function) {
  return rate == 1 ? function(std::integral_constant<int, 1>{})
                   : function(std::integral_constant<int, 2>{});
}

extern "C" const char* fir(int device, void* stream, int dtype, int batch, int channels, int height,
                           int width, int in_height, int in_width, const void* x, void* y, int up,
                           int down, int before, double gain) {
  return with_format(dtype, channels, [&](auto format) {
    return with_rate(up, [&](auto up_rate) {
      return with_rate(down, [&](auto down_rate) {
        using T = typename decltype(format)::Type;
        constexpr int V = decltype(format)::width;
        // Eight lanes fill a cache line and leave a block 32 columns, so that its halo is small.
        const Grid grid(batch, channels, divide_up(height, kStrip) * width, V, 8, 1);
        using Kernel = Fir<T, V, decltype(up_rate)::value, decltype(down_rate)::value>;
        return launch(device, stream, Kernel{
            grid, channels, height, width, in_height, in_width, before, static_cast<Wide<T>>(gain),
            static_cast<const T*>(x), static_cast<T*>(y)});
      });
    });
  });
}
