/* Elementary functions on the vectors of vector.h, within a few units of the last place. */

#define HORNER(sum, x, c) sum = vf_fma(sum, x, vf_all(c))

/* Splits x into n ln 2 + r and returns e^r - 1. The low bits of `biased` are n + 127. */
INLINE vf exp_reduced(vf x, vi* biased) {
  const vf shifter = vf_all(0x1.8p23f + 127); /* Adding it rounds to an integer, held in the low bits. */
  vf shifted = vf_fma(x, vf_all(1.44269504f), shifter), whole = shifted - shifter;
  vf r = vf_fma(whole, vf_all(-0x1.62e4p-1f), x);
  r = vf_fma(whole, vf_all(-0x1.7f7d1cp-20f), r);
  *biased = (vi)shifted;
  /* In pairs, since a gated cell waits for these one after another. */
  vf square = r * r, low = vf_fma(r, vf_all(1.666657340e-1f), vf_all(0.5f));
  vf high = vf_fma(square, vf_all(1.393453425e-3f), vf_fma(r, vf_all(8.363769614e-3f), vf_all(4.166645687e-2f)));
  return vf_fma(vf_fma(high, square, low), square, r);
}

INLINE vf power_of_two(vi biased) { return (vf)(biased << 23); }

INLINE vf vf_exp(vf x) {
  vi biased;
  vf part = exp_reduced(vf_at_least(vf_at_most(x, vf_all(89.f)), vf_all(-104.f)), &biased);
  vi half = (biased + 127) >> 1; /* In two steps, to reach subnormals and infinity. */
  return vf_fma(part, power_of_two(half), power_of_two(half)) * power_of_two(biased + 127 - half);
}

/* What would be subnormal is zero. */
INLINE vf vf_sigmoid(vf x) {
  vi biased;
  vf part = exp_reduced(vf_at_least(vf_at_most(-x, vf_all(88.7f)), vf_all(-20.f)), &biased);
  return 1.f / vf_fma(part + 1.f, power_of_two(biased), vf_all(1.f));
}

INLINE vf vf_tanh(vf x) {
  vi biased;
  vf size = vf_at_most(vf_abs(x), vf_all(10.f));
  vf part = exp_reduced(size + size, &biased), scale = power_of_two(biased);
  /* (e^2x - 1) / (e^2x + 1), without cancellation near zero */
  return vf_with_sign(vf_fma(part, scale, scale - 1.f) / vf_fma(part, scale, scale + 1.f), x);
}

INLINE vf vf_expm1(vf x) {
  vi biased;
  vf part = exp_reduced(x, &biased), scale = power_of_two(biased);
  return vf_with_sign(vf_abs(vf_select(vf_abs(x) < 20.f, vf_fma(part, scale, scale - 1.f), vf_exp(x) - 1.f)), x);
}

/* sin(x + quarters * pi / 2), for x within TURN_LIMIT. The first three products below are exact. */
#define TURN_LIMIT 8192.f
INLINE vf turned_sine(vf x, int quarters) {
  const vf shifter = vf_all(0x1.8p23f);
  vf shifted = vf_fma(x, vf_all(0.636619772f), shifter), whole = shifted - shifter;
  vf r = vf_fma(whole, vf_all(-0x1.92p+0f), x);
  r = vf_fma(whole, vf_all(-0x1.fb4p-12f), r);
  r = vf_fma(whole, vf_all(-0x1.444p-24f), r);
  r = vf_fma(whole, vf_all(-0x1.68c234p-39f), r);
  vf square = r * r, sine = vf_all(1.f / 362880), cosine = vf_all(-1.f / 3628800);
  HORNER(sine, square, -1.f / 5040);
  HORNER(sine, square, 1.f / 120);
  HORNER(sine, square, -1.f / 6);
  HORNER(cosine, square, 1.f / 40320);
  HORNER(cosine, square, -1.f / 720);
  HORNER(cosine, square, 1.f / 24);
  HORNER(cosine, square, -0.5f);
  HORNER(cosine, square, 1.f);
  vi n = (vi)shifted + quarters;
  return (vf)((vi)vf_select(-(n & 1), cosine, vf_fma(sine, square * r, r)) ^ ((n & 2) << 30));
}

static __attribute__((noinline, cold)) vf each_lane(float (*function)(float), vf x) {
  EACH_LANE(l) x[l] = function(x[l]);
  return x;
}

INLINE vf vf_sin(vf x) {
  return ANY(vf_abs(x) > TURN_LIMIT) ? each_lane(sinf, x) : vf_select(x == 0.f, x, turned_sine(x, 0));
}
INLINE vf vf_cos(vf x) { return ANY(vf_abs(x) > TURN_LIMIT) ? each_lane(cosf, x) : turned_sine(x, 1); }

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

/* The rarer functions come from glibc's vector library where there is one, and else lane by lane. */
#if defined __GLIBC__ && __GLIBC__ * 100 + __GLIBC_MINOR__ >= 235 && defined __AVX2__ && LANES >= 8
#if LANES == 16
#define VECTOR_ABI "_ZGVeN16"
#else
#define VECTOR_ABI "_ZGVdN8"
#endif
#define UNARY(name) __attribute__((const)) vf vf_##name(vf) __asm__(VECTOR_ABI "v_" #name "f");
#define BINARY(name) __attribute__((const)) vf vf_##name(vf, vf) __asm__(VECTOR_ABI "vv_" #name "f");
#if !defined __clang__ /* Loops in double precision are left to the C compiler, which may then use it too. */
#define HAS_VECTORS __attribute__((simd("notinbranch")))
HAS_VECTORS double exp(double), expm1(double), log(double), log1p(double), sin(double), cos(double), tanh(double),
    erf(double), pow(double, double), atan2(double, double);
#endif
#else
#define UNARY(name) INLINE vf vf_##name(vf x) { EACH_LANE(l) x[l] = name##f(x[l]); return x; }
#define BINARY(name) INLINE vf vf_##name(vf x, vf y) { EACH_LANE(l) x[l] = name##f(x[l], y[l]); return x; }
#endif
UNARY(tan) UNARY(sinh) UNARY(cosh) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(asinh) UNARY(acosh) UNARY(atanh)
BINARY(pow) BINARY(atan2)

/* How often `watch` has met NaN or infinity. Python looks before and after a call. */
unsigned alarms;

INLINE double watch(double value, double probe) {
  if (probe - probe != 0) __atomic_add_fetch(&alarms, 1, __ATOMIC_RELAXED);
  return value;
}
#define watchf watch

INLINE vf vf_watch(vf value, vf probe) {
  if (__builtin_expect(ANY(probe - probe != 0.f) != 0, 0)) __atomic_add_fetch(&alarms, 1, __ATOMIC_RELAXED);
  return value;
}

INLINE vf vf_log1p(vf x) {
  vf sum = x + 1.f, lost = (x - (sum - 1.f)) / sum; /* What rounding the sum took, times the slope */
  return vf_select(sum == 1.f, x, vf_log(sum) + vf_select(vf_abs(lost) < 1.f, lost, (vf){0}));
}
