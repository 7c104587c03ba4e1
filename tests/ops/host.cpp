// The kernels on a CPU: stands in for cuda.cuh and runs the same blocks and threads in turn.
#include <cstdint>
#include <cstring>
#include <type_traits>

#define IN_KERNEL
#define UNROLL

using Half = _Float16;

struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;

  explicit BFloat16(float value) {
    uint32_t word;
    std::memcpy(&word, &value, sizeof word);
    bits = value != value ? 0x7fc0 : (word + 0x7fff + (word >> 16 & 1)) >> 16;  // ties to even
  }

  explicit operator float() const {
    const uint32_t word = uint32_t{bits} << 16;
    float value;
    std::memcpy(&value, &word, sizeof value);
    return value;
  }
};

// A GPU faults on a misaligned vector, where a CPU would carry on.
static bool misaligned;

template <typename Value, typename T>
Value read(const T* data, int64_t offset, bool present) {
  Value value{};
  if (!present) return value;
  misaligned |= reinterpret_cast<uintptr_t>(data + offset) % alignof(Value) != 0;
  std::memcpy(static_cast<void*>(&value), data + offset, sizeof value);
  return value;
}

template <typename Kernel>
const char* launch(int, void*, const Kernel& kernel) {
  const auto& grid = kernel.grid;
  misaligned = false;
  for (unsigned block = 0; block < grid.blocks; ++block) {
    if constexpr (std::is_void_v<typename Kernel::Shared>) {
      for (int thread = 0; thread < grid.threads; ++thread) kernel.run(grid.place(block, thread));
    } else {
      typename Kernel::Shared shared;
      std::memset(&shared, 0xff, sizeof shared);  // NaN, to expose a read of what nobody wrote
      for (int thread = 0; thread < grid.threads; ++thread)
        kernel.run(grid.place(block, thread), thread, shared);
      for (int thread = 0; thread < grid.threads; ++thread)
        kernel.reduce(grid.place(block, thread), thread, shared);
    }
  }
  return misaligned ? "misaligned address" : nullptr;
}

#include "epilogue.h"
#include "fir.h"
