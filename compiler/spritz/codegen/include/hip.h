/* What gpu.h needs, in HIP. It includes nothing, so that hiprtc alone builds it. */

#undef NAN
#undef INFINITY
#define NAN __builtin_nanf("")
#define INFINITY __builtin_inff()

INLINE unsigned exchange_word(unsigned word, int distance) { return __shfl_xor(word, distance); }

INLINE unsigned add_released(unsigned* word, unsigned step) {
  return __hip_atomic_fetch_add(word, step, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_AGENT);
}

/* The acquire that goes with it is acquire_writes. */
INLINE unsigned load_acquired(unsigned* word) {
  return __hip_atomic_load(word, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

/* Every wavefront fences: each has its own count of stores in flight, and a block may span two caches. */
INLINE void release_writes() { __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent"); }
INLINE void acquire_writes() { __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent"); }

/* What is the same in all threads takes no vector register here, so nothing needs hiding as in cuda.h. */
INLINE unsigned late(unsigned number) { return number; }

INLINE void leave() { __builtin_amdgcn_endpgm(); }
