// The GPU platform: all that the kernels need from CUDA. See common.h.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <climits>
#include <cstdint>
#include <cstring>
#include <type_traits>

#define IN_KERNEL __device__ __forceinline__
#define UNROLL _Pragma("unroll")

using Half = __half;

// Widens by a plain shift, which the optimizer can see through, unlike __nv_bfloat16's assembly.
struct BFloat16 {
  unsigned short bits;

  BFloat16() = default;
  IN_KERNEL explicit BFloat16(float value) : bits(__bfloat16_as_ushort(__float2bfloat16(value))) {}
  IN_KERNEL explicit operator float() const { return __uint_as_float(unsigned{bits} << 16); }
};

// The Value at data + offset if present, else zeros. Read-only loads may move ahead of stores.
template <typename Value, typename T>
IN_KERNEL Value read(const T* data, int64_t offset, bool present) {
  using Word = std::conditional_t<
      alignof(Value) == 16, uint4,
      std::conditional_t<alignof(Value) == 2, unsigned short, unsigned>>;
  constexpr int count = sizeof(Value) / sizeof(Word);
  Word words[count] = {};
  UNROLL for (int i = 0; i < count; ++i)
    if (present) words[i] = __ldg(reinterpret_cast<const Word*>(data + offset) + i);
  Value value;
  memcpy(&value, words, sizeof(Value));
  return value;
}

// Left alone, the compiler gives some kernels so many registers that one block fills an SM.
template <typename Kernel>
__global__ void __launch_bounds__(decltype(Kernel::grid)::threads, 2) run_block(Kernel kernel) {
  const auto place = kernel.grid.place(blockIdx.x, threadIdx.x);
  if constexpr (std::is_void_v<typename Kernel::Shared>) {
    kernel.run(place);
  } else {
    __shared__ typename Kernel::Shared shared;
    kernel.run(place, threadIdx.x, shared);
    __syncthreads();
    kernel.reduce(place, threadIdx.x, shared);
  }
}

inline const char* describe(cudaError_t error) {
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

// Returns null, or what went wrong. It only enqueues, so a CUDA graph can capture it.
template <typename Kernel>
const char* launch(int device, void* stream, const Kernel& kernel) {
  if (kernel.grid.blocks == 0) return nullptr;
  if (kernel.grid.blocks > INT_MAX) return "the batch is too large for one launch";
  if (const char* error = describe(cudaSetDevice(device))) return error;
  run_block<<<static_cast<unsigned>(kernel.grid.blocks), kernel.grid.threads, 0,
              static_cast<cudaStream_t>(stream)>>>(kernel);
  return describe(cudaGetLastError());
}
