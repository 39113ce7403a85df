/* Vectors of LANES floats or 32-bit integers, for AVX-512, AVX2, NEON or any other CPU.
   A mask is an integer vector whose lanes are 0 or -1. */

typedef float vf __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t vi __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

#define EACH_LANE(l) for (int l = 0; l < LANES; l++)

INLINE vf vf_all(float x) { return x - (vf){0}; }
INLINE vi vi_all(int32_t x) { return x + (vi){0}; }
INLINE vi vi_select(vi mask, vi a, vi b) { return (mask & a) | (~mask & b); }
INLINE vf vf_select(vi mask, vf a, vf b) { return (vf)vi_select(mask, (vi)a, (vi)b); }

#if LANES == 16
#define RAMP ((vi){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15})
#elif LANES == 8
#define RAMP ((vi){0, 1, 2, 3, 4, 5, 6, 7})
#else
#define RAMP ((vi){0, 1, 2, 3})
#endif

/* The compilers' own names stand in for <immintrin.h>, which takes longer to parse than most programs. */
#if LANES == 16 && defined __AVX512F__
#define MASK_BITS(mask) __builtin_ia32_cmpd512_mask(mask, (vi){0}, 4, -1)
INLINE vf vf_load_where(const void* p, vi mask) { return __builtin_ia32_loadups512_mask(p, (vf){0}, MASK_BITS(mask)); }
INLINE void vf_store_where(void* p, vf x, vi mask) { __builtin_ia32_storeups512_mask(p, x, MASK_BITS(mask)); }
#elif LANES == 8 && defined __AVX2__
INLINE vf vf_load_where(const void* p, vi mask) { return __builtin_ia32_maskloadps256(p, mask); }
INLINE void vf_store_where(void* p, vf x, vi mask) { __builtin_ia32_maskstoreps256(p, mask, x); }
#else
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

/* x with each lane l replaced by lane l ^ n. */
#define X4(n, at) (at) ^ n, (at + 1) ^ n, (at + 2) ^ n, (at + 3) ^ n
#if LANES == 16
#define CROSS(x, n) __builtin_shufflevector(x, x, X4(n, 0), X4(n, 4), X4(n, 8), X4(n, 12))
#elif LANES == 8
#define CROSS(x, n) __builtin_shufflevector(x, x, X4(n, 0), X4(n, 4))
#else
#define CROSS(x, n) __builtin_shufflevector(x, x, X4(n, 0))
#endif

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

#define HORNER(sum, x, c) sum = vf_fma(sum, x, vf_all(c))

/* Splits x into n ln 2 + r and returns e^r - 1. */
INLINE vf exp_reduced(vf x, vi* n) {
  const vf shifter = vf_all(0x1.8p23f); /* Adding it rounds to an integer, held in the low bits. */
  vf shifted = vf_fma(x, vf_all(1.44269504f), shifter), whole = shifted - shifter;
  vf r = vf_fma(whole, vf_all(-0x1.62e4p-1f), x);
  r = vf_fma(whole, vf_all(-0x1.7f7d1cp-20f), r);
  *n = (vi)shifted - (vi)shifter;
  vf sum = vf_all(1.393453425e-3f);
  HORNER(sum, r, 8.363769614e-3f);
  HORNER(sum, r, 4.166645687e-2f);
  HORNER(sum, r, 1.666657340e-1f);
  HORNER(sum, r, 0.5f);
  return vf_fma(sum, r * r, r);
}

INLINE vf power_of_two(vi n) { return (vf)((n + 127) << 23); }

INLINE vf vf_exp(vf x) {
  vi n;
  vf part = exp_reduced(vf_at_least(vf_at_most(x, vf_all(89.f)), vf_all(-104.f)), &n);
  vf half = power_of_two(n >> 1); /* In two steps, to reach subnormals and infinity. */
  return vf_fma(part, half, half) * power_of_two(n - (n >> 1));
}

INLINE vf vf_sigmoid(vf x) { return 1.f / (1.f + vf_exp(-x)); }

INLINE vf vf_tanh(vf x) {
  vi n;
  vf size = vf_at_most(vf_abs(x), vf_all(10.f));
  vf part = exp_reduced(size + size, &n), scale = power_of_two(n);
  vf grown = vf_fma(part, scale, scale - 1.f); /* e^2x - 1, without cancellation near zero. */
  return vf_with_sign(grown / (grown + 2.f), x);
}

INLINE vf vf_erf(vf x) {
  vf size = vf_at_most(vf_abs(x), vf_all(4.f)), square = size * size;
  vf near = vf_all(7.882497073e-5f); /* erf(x) / x in x^2, below one */
  HORNER(near, square, -8.018854982e-4f);
  HORNER(near, square, 5.189311941e-3f);
  HORNER(near, square, -2.685432880e-2f);
  HORNER(near, square, 1.128359746e-1f);
  HORNER(near, square, -3.761262690e-1f);
  HORNER(near, square, 1.128379166f);
  vf far = vf_all(-1.330939039e-5f); /* log(1 - erf(x)), from one to four */
  HORNER(far, size, 3.175720347e-4f);
  HORNER(far, size, -3.436867599e-3f);
  HORNER(far, size, 2.262198593e-2f);
  HORNER(far, size, -1.033189800e-1f);
  HORNER(far, size, -6.390933195e-1f);
  HORNER(far, size, -1.125925949f);
  HORNER(far, size, -7.569686224e-4f);
  return vf_with_sign(vf_select(size < 1.f, near * size, 1.f - vf_exp(far)), x);
}

INLINE vf vf_log(vf x) {
  vi subnormal = x < 0x1p-126f;
  vi bits = (vi)vf_select(subnormal, x * 0x1p24f, x);
  vi n = (bits - 0x3f3504f3) >> 23; /* x = m 2^n, with m within a factor of the root of two from one */
  vf m = (vf)(bits - (n << 23)), whole = __builtin_convertvector(n - (subnormal & 24), vf);
  vf s = (m - 1.f) / (m + 1.f), square = s * s, sum = vf_all(2.f / 9); /* log m = 2 atanh s */
  HORNER(sum, square, 2.f / 7);
  HORNER(sum, square, 2.f / 5);
  HORNER(sum, square, 2.f / 3);
  HORNER(sum, square, 2.f);
  vf result = vf_fma(whole, vf_all(0.693147181f), sum * s), infinity = vf_all(__builtin_inff());
  vf odd = vf_select(x == 0.f, -infinity, vf_select(x < 0.f, vf_all(__builtin_nanf("")), x));
  return vf_select((x > 0.f) & (x < infinity), result, odd);
}
