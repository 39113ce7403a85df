/* Vectors of LANES floats or 32-bit integers, for AVX-512, AVX2, NEON or any other CPU.
   A mask is an integer vector whose lanes are 0 or -1. */

typedef float vf __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t vi __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

#define EACH_LANE(l) for (int l = 0; l < LANES; l++)

INLINE vf vf_all(float x) { return x - (vf){0}; }
INLINE vi vi_all(int32_t x) { return x + (vi){0}; }
INLINE vi vi_select(vi mask, vi a, vi b) { return (mask & a) | (~mask & b); }
INLINE vf vf_select(vi mask, vf a, vf b) { return (vf)vi_select(mask, (vi)a, (vi)b); }

#define FOUR(f, n, l) f(l, n), f(l + 1, n), f(l + 2, n), f(l + 3, n)
#if LANES == 16
#define FOR_LANES(f, n) FOUR(f, n, 0), FOUR(f, n, 4), FOUR(f, n, 8), FOUR(f, n, 12)
#elif LANES == 8
#define FOR_LANES(f, n) FOUR(f, n, 0), FOUR(f, n, 4)
#else
#define FOR_LANES(f, n) FOUR(f, n, 0)
#endif
#define CROSSED(l, n) (l) ^ n
#define RAMP ((vi){FOR_LANES(CROSSED, 0)})

/* The compilers' own names stand in for <immintrin.h>, which takes longer to parse than most programs. */
#if LANES == 16 && defined __AVX512F__
#define MASK_BITS(mask) __builtin_ia32_cmpd512_mask(mask, (vi){0}, 4, -1)
#define ANY(mask) MASK_BITS(mask)
INLINE vf vf_load_where(const void* p, vi mask) { return __builtin_ia32_loadups512_mask(p, (vf){0}, MASK_BITS(mask)); }
INLINE void vf_store_where(void* p, vf x, vi mask) { __builtin_ia32_storeups512_mask(p, x, MASK_BITS(mask)); }
#elif LANES == 8 && defined __AVX2__
#define ANY(mask) __builtin_ia32_movmskps256((vf)(mask))
INLINE vf vf_load_where(const void* p, vi mask) { return __builtin_ia32_maskloadps256(p, mask); }
INLINE void vf_store_where(void* p, vf x, vi mask) { __builtin_ia32_maskstoreps256(p, mask, x); }
#else
INLINE int ANY(vi mask) {
  int any = 0;
  EACH_LANE(l) any |= mask[l];
  return any;
}
INLINE vf vf_load_where(const void* p, vi mask) {
  int32_t x[LANES] = {0};
  EACH_LANE(l) if (mask[l]) __builtin_memcpy(x + l, (const char*)p + 4 * l, 4);
  return *(vf*)x;
}
INLINE void vf_store_where(void* p, vf x, vi mask) {
  EACH_LANE(l) if (mask[l]) __builtin_memcpy((char*)p + 4 * l, (char*)&x + 4 * l, 4);
}
#endif
INLINE vi vi_load_where(const void* p, vi mask) { return (vi)vf_load_where(p, mask); }
INLINE void vi_store_where(void* p, vi x, vi mask) { vf_store_where(p, (vf)x, mask); }

/* Lanes that the mask leaves out read the first element, and give zero. */
INLINE vi vi_gather(const void* p, vi offsets, vi mask) {
  typedef int32_t __attribute__((may_alias)) Word;
  offsets &= mask;
#define GATHERED(l, n) ((const Word*)p)[(uint32_t)offsets[l]]
  return (vi){FOR_LANES(GATHERED, 0)} & mask;
}

/* x with each lane l replaced by lane l ^ n, for an n that is known only at run time. */
INLINE vi vi_exchange(vi x, int64_t n) {
  vi from = (RAMP ^ (int32_t)n) & (LANES - 1);
#if defined __clang__
#define EXCHANGED(l, n) x[from[l]]
  return (vi){FOR_LANES(EXCHANGED, 0)};
#else
  return __builtin_shuffle(x, from);
#endif
}

/* Between masks and booleans in memory, by halves, which compilers have instructions for. */
typedef int16_t vs __attribute__((vector_size(2 * LANES)));
typedef int8_t vb __attribute__((vector_size(LANES), aligned(1), may_alias));
INLINE vi load_flags(const void* p) { return __builtin_convertvector(__builtin_convertvector(*(vb*)p, vs), vi) != 0; }
INLINE void store_flags(void* p, vi mask) { *(vb*)p = __builtin_convertvector(__builtin_convertvector(-mask, vs), vb); }

/* A half-precision number is held in the low bits of a lane. These follow scalar.h. */
typedef uint16_t vh __attribute__((vector_size(2 * LANES), aligned(2), may_alias));
typedef uint32_t vu __attribute__((vector_size(4 * LANES)));
INLINE vi load_halves(const void* p) {
#if LANES >= 8 && defined __AVX2__
  vi wide; /* GCC would widen each half of the vector on its own. */
  __asm__("vpmovzxwd %1, %0" : "=v"(wide) : "m"(*(const vh*)p));
  return wide;
#else
  return __builtin_convertvector(*(const vh*)p, vi);
#endif
}
INLINE vf vf_from_bfloat16(vi x) { return (vf)(x << 16); }
INLINE vi vi_to_bfloat16(vf x) { return vi_select(x != x, vi_all(0x7fc0), (vi)(((vu)x + 0x7fff + ((vu)x >> 16 & 1)) >> 16)); }
INLINE vf vf_from_float16(vi x) {
  vi size = x & 0x7fff, normal = (size << 13) + vi_select(size >= 0x7c00, vi_all(224 << 23), vi_all(112 << 23));
  return (vf)((x & 0x8000) << 16 | vi_select(size < 0x400, (vi)(__builtin_convertvector(size, vf) * 0x1p-24f), normal));
}
INLINE vi vi_to_float16(vf x) {
  vi halves;
  EACH_LANE(l) halves[l] = to_float16(x[l]);
  return halves;
}

/* Programs are built without contraction, so that a * b + c rounds twice as in eager. Sums ask for this. */
#if defined __clang__ && __has_builtin(__builtin_elementwise_fma) && (defined __FMA__ || defined __aarch64__)
INLINE vf vf_fma(vf a, vf b, vf c) { return __builtin_elementwise_fma(a, b, c); }
#elif LANES == 16 && defined __AVX512F__
INLINE vf vf_fma(vf a, vf b, vf c) { return __builtin_ia32_vfmaddps512_mask(a, b, c, -1, 4); }
#elif LANES == 8 && defined __FMA__
INLINE vf vf_fma(vf a, vf b, vf c) { return __builtin_ia32_vfmaddps256(a, b, c); }
#elif defined __aarch64__
#include <arm_neon.h>
INLINE vf vf_fma(vf a, vf b, vf c) { return vfmaq_f32(c, a, b); }
#else
INLINE vf vf_fma(vf a, vf b, vf c) { return a * b + c; }
#endif

/* c + dot4(a, b). The compilers name these instructions differently. */
INLINE vi vi_dot4(vi a, vi b, vi c) {
#if LANES == 16 && defined __AVX512VNNI__
  __asm__("vpdpbusd %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
#elif LANES >= 8 && defined __AVX2__
  vi pairs;
  __asm__("vpmaddubsw %2, %1, %0" : "=v"(pairs) : "v"(a), "v"(b));
  __asm__("vpmaddwd %1, %0, %0" : "+v"(pairs) : "v"(vi_all(0x10001)));
  c += pairs;
#else
  EACH_LANE(l) c[l] += dot4(a[l], b[l]);
#endif
  return c;
}

/* x with each lane l replaced by lane l ^ n; and every other lane of a, then of b, from lane n on. */
#define ALTERNATE(l, n) 2 * (l) + n
#define CROSS(x, n) __builtin_shufflevector(x, x, FOR_LANES(CROSSED, n))
#define EVERY_OTHER(a, b, n) __builtin_shufflevector(a, b, FOR_LANES(ALTERNATE, n))

INLINE vf vf_abs(vf x) { return (vf)((vi)x & 0x7fffffff); }
INLINE vf vf_with_sign(vf size, vf sign) { return (vf)((vi)size | ((vi)sign & (int32_t)0x80000000)); }

/* Both pass a NaN in x on. */
#if LANES == 16 && defined __AVX512F__ && !defined __clang__
INLINE vf vf_at_most(vf x, vf limit) { return __builtin_ia32_minps512_mask(limit, x, x, -1, 4); }
INLINE vf vf_at_least(vf x, vf limit) { return __builtin_ia32_maxps512_mask(limit, x, x, -1, 4); }
#elif LANES == 8 && defined __AVX2__
INLINE vf vf_at_most(vf x, vf limit) { return __builtin_ia32_minps256(limit, x); }
INLINE vf vf_at_least(vf x, vf limit) { return __builtin_ia32_maxps256(limit, x); }
#else
INLINE vf vf_at_most(vf x, vf limit) { return vf_select(limit < x, limit, x); }
INLINE vf vf_at_least(vf x, vf limit) { return vf_select(limit > x, limit, x); }
#endif
