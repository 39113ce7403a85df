/* What gpu.h needs, in CUDA. It includes nothing, so that NVRTC alone builds it. */

#define NAN __int_as_float(0x7fc00000)
#define INFINITY __int_as_float(0x7f800000)

INLINE unsigned exchange_word(unsigned word, int distance) { return __shfl_xor_sync(0xffffffffu, word, distance); }

INLINE unsigned add_released(unsigned* word, unsigned step) {
  return __nv_atomic_fetch_add(word, step, __NV_ATOMIC_RELEASE, __NV_THREAD_SCOPE_DEVICE);
}

INLINE unsigned load_acquired(unsigned* word) {
  return __nv_atomic_load_n(word, __NV_ATOMIC_ACQUIRE, __NV_THREAD_SCOPE_DEVICE);
}

/* __syncthreads is part of PTX's causality order, so one thread releases and acquires for its whole block.
   The acquire also empties the multiprocessor's first-level cache. */
INLINE void release_writes() {}
INLINE void acquire_writes() {}

/* Hides that a number is constant. Else a loop computes ahead all that follows from it, and runs out of registers. */
INLINE unsigned late(unsigned number) {
  asm volatile("" : "+r"(number));
  return number;
}

INLINE void leave() { asm("exit;"); }
