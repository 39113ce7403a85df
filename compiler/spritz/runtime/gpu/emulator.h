/* Comes before a CUDA or HIP source, and makes it C++ for emulator.c to run. */
#include <math.h>

extern "C" {
struct Position { unsigned x; };
extern Position threadIdx, blockIdx, gridDim;
extern char (*current_block_memory)[];
int sync_block(int vote);
unsigned exchange_in_warp(unsigned word, int distance);
void pause_thread();
void note_progress();
void end_thread() __attribute__((noreturn));
void fail_misaligned() __attribute__((noreturn));
}

#define __global__
#define __device__
#define __shared__ "C"
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define block_memory (*current_block_memory)

static inline void __syncthreads() { sync_block(0); }
static inline int __syncthreads_or(int vote) { return sync_block(vote); }

static inline unsigned atomicOr(unsigned* word, unsigned bits) {
  note_progress();
  return __atomic_fetch_or(word, bits, __ATOMIC_RELAXED);
}

static inline unsigned add_atomically(unsigned* word, unsigned step) {
  note_progress();
  return __atomic_fetch_add(word, step, __ATOMIC_RELAXED);
}

/* Only a thread that waits for other blocks loads like this, so they get their turn. */
static inline unsigned load_atomically(unsigned* word) {
  pause_thread();
  return __atomic_load_n(word, __ATOMIC_RELAXED);
}

static inline void* must_be_aligned(const void* address, unsigned long bytes) {
  if ((unsigned long)address % bytes) fail_misaligned();
  return (void*)address;
}
#define __builtin_assume_aligned must_be_aligned

#undef NAN
#undef INFINITY

#ifdef EMULATING_CUDA
static inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
#define __shfl_xor_sync(mask, word, distance) exchange_in_warp(word, distance)
#define __nv_atomic_fetch_add(word, step, order, scope) add_atomically(word, step)
#define __nv_atomic_load_n(word, order, scope) load_atomically(word)
#define asm(exit) end_thread()
#else
#define __shfl_xor exchange_in_warp
#define __hip_atomic_fetch_add(word, step, order, scope) add_atomically(word, step)
#define __hip_atomic_load(word, order, scope) load_atomically(word)
#define __builtin_amdgcn_fence(order, scope)
#define __builtin_amdgcn_endpgm end_thread
#endif

/* What stands for a function handle. */
struct Entry { void (*run)(void** params); int warp; };

template <class Parameter> static void call_kernel(void (*kernel)(Parameter), void** params) {
  kernel(*(Parameter*)params[0]);
}

#define ENTRY(name) \
  extern "C" { Entry entry_##name = {[](void** params) { call_kernel(spritz::name, params); }, WARP}; }
