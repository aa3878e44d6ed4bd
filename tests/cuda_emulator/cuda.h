// As much of CUDA as lets g++ compile a kernel for threads.cpp to run.

#include <math.h>

#define __global__
#define __device__
#define __forceinline__ static inline
#define __launch_bounds__(threads)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static  // One block runs at a time.
#define memcpy __builtin_memcpy

struct Extent3 { unsigned x, y, z; };
extern "C" Extent3 threadIdx, blockIdx, blockDim, gridDim;
extern "C" long clock();
#define clock64 clock
extern "C" void __syncthreads();
extern "C" unsigned long exchange_bits(unsigned long bits, int distance);

template <class T> static inline T __shfl_xor_sync(unsigned, T value, int distance) {
  unsigned long bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = exchange_bits(bits, distance);
  memcpy(&value, &bits, sizeof value);
  return value;
}
