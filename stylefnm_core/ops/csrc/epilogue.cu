#include "cuda.cuh"

#include "epilogue.h"

// Loads one kernel, which fails if the driver or the GPU does not suit this build.
extern "C" const char* check_device(int device, void* /* stream */) {
  if (const char* error = describe(cudaSetDevice(device))) return error;
  cudaFuncAttributes attributes;
  return describe(cudaFuncGetAttributes(&attributes, run_block<Epilogue<float, 4>>));
}
