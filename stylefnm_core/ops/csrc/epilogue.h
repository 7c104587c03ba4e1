// y = clamp(leaky_relu(x * scale + noise + bias) * gain) and its gradients, channels-last.
// A thread keeps its channels and walks down the pixels. Absent operands are null.
#pragma once

#include "common.h"

constexpr int kSteps = 8;     // pixels per thread
constexpr int kInFlight = 4;  // pixels that a thread loads before it uses the first

// What the forward and backward kernels share.
template <typename T, int V>
struct EpilogueBase {
  using W = Wide<T>;
  using Stored = Vector<T, V>;
  using Values = Vector<W, V>;

  Grid grid;
  int channels, pixels;
  W gain_above, gain_below, limit;

  EpilogueBase(int batch, int channels, int pixels, double slope, double gain, double clamp)
      : grid(make_grid(batch, channels, pixels)), channels(channels), pixels(pixels),
        gain_above(gain), gain_below(gain * slope), limit(clamp) {}

  static Grid make_grid(int batch, int channels, int pixels) {
    return Grid(batch, channels, pixels, V, 32, kSteps);
  }

  IN_KERNEL int pixel(Place place, int step) const {
    return (place.chunk * kSteps + step) * grid.rows + place.row;
  }

  IN_KERNEL bool inside(Place place, int step) const {
    return place.channel < channels && pixel(place, step) < pixels;
  }

  IN_KERNEL int64_t offset(Place place, int step) const {
    const int64_t first = (int64_t{place.sample} * pixels + pixel(place, 0)) * channels;
    return first + place.channel + step * (int64_t{grid.rows} * channels);
  }

  IN_KERNEL Stored load(const T* image, Place place, int step) const {
    return Stored::load(image, offset(place, step), image && inside(place, step));
  }

  IN_KERNEL Values load_scale(const W* scale, Place place) const {
    return scale && place.channel < channels
               ? Values::load(scale, int64_t{place.sample} * channels + place.channel)
               : Values::filled(1);
  }
};

template <typename T, int V>
struct Epilogue : EpilogueBase<T, V> {
  using W = Wide<T>;
  using Values = Vector<W, V>;
  using Shared = void;

  const T* x;
  const W *scale, *noise, *bias;
  T* y;
  int noise_stride;

  IN_KERNEL W activate(W z) const {
    const W value = z * (z > 0 ? this->gain_above : this->gain_below), limit = this->limit;
    return value > limit ? limit : value < -limit ? -limit : value;  // unlike fmin, keeps NaN
  }

  IN_KERNEL void run(Place place) const {
    if (!this->inside(place, 0)) return;
    const Values factors = this->load_scale(scale, place);
    const Values biases = bias ? Values::load(bias, place.channel) : Values::filled(0);
    const int64_t noise_start = int64_t{place.sample} * noise_stride;

    for (int first = 0; first < kSteps; first += kInFlight) {
      Vector<T, V> inputs[kInFlight];
      W noises[kInFlight];
      UNROLL for (int i = 0; i < kInFlight; ++i) {
        inputs[i] = this->load(x, place, first + i);
        const int64_t position = noise_start + this->pixel(place, first + i);
        noises[i] = read<W>(noise, position, noise && this->inside(place, first + i));
      }
      UNROLL for (int i = 0; i < kInFlight; ++i) {
        Values values = inputs[i].template to<W>();
        UNROLL for (int v = 0; v < V; ++v)
          values.at[v] = activate(values.at[v] * factors.at[v] + noises[i] + biases.at[v]);
        if (this->inside(place, first + i))
          values.template to<T>().store(y + this->offset(place, first + i));
      }
    }
  }
};

// One pass gives the gradient of x and, per block, the sums that make up the other three.
template <typename T, int V>
struct EpilogueGradients : EpilogueBase<T, V> {
  using W = Wide<T>;
  using Values = Vector<W, V>;
  static constexpr int in_flight = kInFlight / 2;  // each pixel is up to three loads

  struct Shared {
    Values scale[Grid::threads], bias[Grid::threads];  // by row, then lane
    W noise[kSteps * Grid::threads];                   // by pixel of the chunk, then lane
  };

  const T *grad, *y, *x;
  const W* scale;
  T* grad_x;
  W *scale_sums, *noise_sums, *bias_sums;  // (N, chunks, C), (N, tiles, pixels), (N, chunks, C)

  IN_KERNEL void run(Place place, int thread, Shared& shared) const {
    const Values factors = this->load_scale(scale, place);
    const W limit = static_cast<W>(static_cast<T>(this->limit));  // as y holds it
    Values scale_sum = Values::filled(0), bias_sum = Values::filled(0);

    for (int first = 0; first < kSteps; first += in_flight) {
      Vector<T, V> grads[in_flight], outputs[in_flight], inputs[in_flight];
      UNROLL for (int i = 0; i < in_flight; ++i) {
        grads[i] = this->load(grad, place, first + i);
        outputs[i] = this->load(y, place, first + i);  // if linear, zeros: both gains are equal
        inputs[i] = this->load(x, place, first + i);
      }
      UNROLL for (int i = 0; i < in_flight; ++i) {
        Values values = grads[i].template to<W>();
        W noise_sum = 0;
        UNROLL for (int v = 0; v < V; ++v) {
          const W output = static_cast<W>(outputs[i].at[v]);
          const W gain = output > 0 ? this->gain_above : this->gain_below;
          const W gated = output >= limit || output <= -limit ? 0 : values.at[v] * gain;
          scale_sum.at[v] += gated * static_cast<W>(inputs[i].at[v]);
          bias_sum.at[v] += gated;
          noise_sum += gated;
          values.at[v] = gated * factors.at[v];
        }
        shared.noise[(first + i) * Grid::threads + thread] = noise_sum;
        if (this->inside(place, first + i))
          values.template to<T>().store(grad_x + this->offset(place, first + i));
      }
    }
    shared.scale[thread] = scale_sum;
    shared.bias[thread] = bias_sum;
  }

  IN_KERNEL void reduce(Place place, int thread, const Shared& shared) const {
    if (scale_sums) sum_rows(place, thread, shared.scale, scale_sums);
    if (bias_sums) sum_rows(place, thread, shared.bias, bias_sums);
    if (noise_sums) sum_lanes(place, thread, shared.noise);
  }

  // One thread per channel of the tile.
  IN_KERNEL void sum_rows(Place place, int thread, const Values* terms, W* sums) const {
    const Grid& grid = this->grid;
    const int channel = place.tile * grid.lanes * V + thread;
    if (thread >= grid.lanes * V || channel >= this->channels) return;
    W sum = 0;
    for (int row = 0; row < grid.rows; ++row)
      sum += terms[row * grid.lanes + thread / V].at[thread % V];
    sums[(int64_t{place.sample} * grid.chunks + place.chunk) * this->channels + channel] = sum;
  }

  // One thread per pixel of the chunk. Each starts at another lane, to spread over the banks.
  IN_KERNEL void sum_lanes(Place place, int thread, const W* terms) const {
    const Grid& grid = this->grid;
    const int count = kSteps * grid.rows, start = place.chunk * count;
    W* sums = noise_sums + (int64_t{place.sample} * grid.tiles + place.tile) * this->pixels + start;
    for (int i = thread; i < count && start + i < this->pixels; i += Grid::threads) {
      W sum = 0;
      for (int lane = 0; lane < grid.lanes; ++lane)
        sum += terms[i * grid.lanes + ((i + lane) & (grid.lanes - 1))];
      sums[i] = sum;
    }
  }
};

inline Grid epilogue_grid(int dtype, int batch, int channels, int pixels) {
  return with_format(dtype, channels, [&](auto format) {
    using F = decltype(format);
    return EpilogueBase<typename F::Type, F::width>::make_grid(batch, channels, pixels);
  });
}

extern "C" int epilogue_chunks(int dtype, int batch, int channels, int height, int width) {
  return epilogue_grid(dtype, batch, channels, height * width).chunks;
}

extern "C" int epilogue_tiles(int dtype, int batch, int channels, int height, int width) {
  return epilogue_grid(dtype, batch, channels, height * width).tiles;
}

extern "C" const char* epilogue(int device, void* stream, int dtype, int batch, int channels,
                                int height, int width, const void* x, const void* scale,
                                const void* noise, const void* bias, void* y, int noise_per_sample,
                                double slope, double gain, double clamp) {
  return with_format(dtype, channels, [&](auto format) {
    using T = typename decltype(format)::Type;
    using W = Wide<T>;
    const int pixels = height * width;
    return launch(device, stream, Epilogue<T, decltype(format)::width>{
        {batch, channels, pixels, slope, gain, clamp},
        static_cast<const T*>(x), static_cast<const W*>(scale), static_cast<const W*>(noise),
        static_cast<const W*>(bias), static_cast<T*>(y), noise_per_sample ? pixels : 0});
  });
}

extern "C" const char* epilogue_gradients(int device, void* stream, int dtype, int batch,
                                          int channels, int height, int width, const void* grad,
                                          const void* y, const void* x, const void* scale,
                                          void* grad_x, void* scale_sums, void* noise_sums,
                                          void* bias_sums, double slope, double gain,
                                          double clamp) {
  return with_format(dtype, channels, [&](auto format) {
    using T = typename decltype(format)::Type;
    using W = Wide<T>;
    return launch(device, stream, EpilogueGradients<T, decltype(format)::width>{
        {batch, channels, height * width, slope, gain, clamp},
        static_cast<const T*>(grad), static_cast<const T*>(y), static_cast<const T*>(x),
        static_cast<const W*>(scale), static_cast<T*>(grad_x), static_cast<W*>(scale_sums),
        static_cast<W*>(noise_sums), static_cast<W*>(bias_sums)});
  });
}
