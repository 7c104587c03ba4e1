// The GPU platform: all that the kernels need from CUDA. See common.h.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <climits>
#include <cstring>
#include <type_traits>

#define IN_KERNEL __device__ __forceinline__
#define UNROLL _Pragma("unroll")

using Half = __half;
using BFloat16 = __nv_bfloat16;

// Reads through the read-only cache, which also frees the compiler to load ahead of stores.
template <typename Value>
IN_KERNEL Value read(const Value* source) {
  using Word = std::conditional_t<
      alignof(Value) == 16, uint4,
      std::conditional_t<alignof(Value) == 2, unsigned short, unsigned>>;
  constexpr int count = sizeof(Value) / sizeof(Word);
  Word words[count];
  UNROLL for (int i = 0; i < count; ++i) words[i] = __ldg(reinterpret_cast<const Word*>(source) + i);
  Value value;
  memcpy(&value, words, sizeof(Value));
  return value;
}

template <typename Kernel>
__global__ void __launch_bounds__(decltype(Kernel::grid)::threads) run_block(const Kernel kernel) {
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
