/* Scalar operators that C lacks, for every dialect. Needs the fixed-width integer types and INLINE. */

INLINE int64_t floor_div(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return (int64_t)((uint64_t)a * (uint64_t)b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

INLINE int64_t floor_mod(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return 0;
  int64_t rest = a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

INLINE int32_t dot4(int32_t digits, int32_t weights) {
  int32_t sum = 0;
  for (int shift = 0; shift < 32; shift += 8) sum += (digits >> shift & 127) * (int8_t)(weights >> shift);
  return sum;
}

typedef union { float number; uint32_t bits; } FloatBits;

INLINE uint32_t bits_of(float x) { FloatBits both; both.number = x; return both.bits; }
INLINE float float_of(uint32_t x) { FloatBits both; both.bits = x; return both.number; }

INLINE float from_bfloat16(uint16_t x) { return float_of((uint32_t)x << 16); }

INLINE uint16_t to_bfloat16(float x) {
  uint32_t bits = bits_of(x);
  return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

INLINE float from_float16(uint16_t x) {
  uint32_t sign = (uint32_t)(x & 0x8000) << 16, size = x & 0x7fff;
  uint32_t normal = (size << 13) + (size >= 0x7c00 ? 224u << 23 : 112u << 23);
  return float_of(sign | (size < 0x400 ? bits_of((float)size * 0x1p-24f) : normal));
}

INLINE uint16_t to_float16(float x) {
  uint32_t sign = bits_of(x) >> 16 & 0x8000, size = bits_of(x) & 0x7fffffff;
  /* Adding one half rounds to a multiple of 2^-24, which is the spacing of the subnormals. */
  uint32_t subnormal = bits_of(float_of(size) + 0.5f) - bits_of(0.5f);
  uint32_t normal = (size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13;
  return sign | (size > 0x7f800000 ? 0x7e00 : size >= 0x47800000 ? 0x7c00 : size < 0x38800000 ? subnormal : normal);
}
