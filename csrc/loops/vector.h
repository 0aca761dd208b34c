// Vectors of the instruction set's width. The build turns contraction off: a multiply and an add fuse
// only where `madd` says so, which keeps a row's arithmetic the same in every tile shape.

#define INLINE inline __attribute__((always_inline))
#define NOINLINE __attribute__((noinline))
#define UNROLL _Pragma("GCC unroll 16")

constexpr int kLanes = MARC_LANES;
constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kLog2e = 1.4426950408889634f;

using Vec = float __attribute__((vector_size(kLanes * 4)));
using Ints = int32_t __attribute__((vector_size(kLanes * 4)));
using Bits = uint32_t __attribute__((vector_size(kLanes * 4)));
using Halves = uint16_t __attribute__((vector_size(kLanes * 2)));

// Not memcpy, through which GCC keeps an array of sums on the stack.
template <class T>
struct __attribute__((packed, may_alias)) Unaligned {
  T value;
};

template <class T = Vec>
INLINE T load(const void* from) {
  return static_cast<const Unaligned<T>*>(from)->value;
}

INLINE void store(float* to, Vec value) { reinterpret_cast<Unaligned<Vec>*>(to)->value = value; }

INLINE Vec splat(float value) { return value - Vec{}; }

// The first `count` floats, which may be fewer than a vector; other lanes get `fill`.
INLINE Vec load_some(const float* from, int count, float fill = 0) {
  if (count >= kLanes) return load(from);
  Vec value = splat(fill);
  for (int lane = 0; lane < count; ++lane) value[lane] = from[lane];
  return value;
}

INLINE void store_some(float* to, Vec value, int count) {
  if (count >= kLanes) return store(to, value);
  for (int lane = 0; lane < count; ++lane) to[lane] = value[lane];
}

// Rounds to the nearest bfloat16, ties to even.
INLINE void store(bf16* to, Vec value) {
#ifdef MARC_DOT_PRODUCTS
  const auto rounded = _mm512_cvtneps_pbh(value);
#else
  const Bits bits = (Bits)value;
  const auto rounded = __builtin_convertvector((bits + 0x7fff + (bits >> 16 & 1)) >> 16, Halves);
#endif
  __builtin_memcpy(to, &rounded, sizeof rounded);
}

template <class T>
INLINE void store_two(T* to, Vec first, Vec second) {
#ifdef MARC_DOT_PRODUCTS
  if constexpr (std::is_same_v<T, bf16>) return store((float*)to, (Vec)_mm512_cvtne2ps_pbh(second, first));
#endif
  store(to, first);
  store(to + kLanes, second);
}

INLINE float widen(float value) { return value; }

INLINE float widen(bf16 value) {
  const uint32_t bits = uint32_t(value) << 16;
  return load<float>(&bits);
}

INLINE Vec madd(Vec a, Vec b, Vec sum) {
#if MARC_LANES == 16
  return _mm512_fmadd_ps(a, b, sum);
#elif MARC_LANES == 8
  return _mm256_fmadd_ps(a, b, sum);
#elif defined(__aarch64__)
  return (Vec)vfmaq_f32((float32x4_t)sum, (float32x4_t)a, (float32x4_t)b);
#else
  return a * b + sum;
#endif
}

INLINE Vec larger(Vec a, Vec b) { return a > b ? a : b; }

INLINE bool any_at_least(Vec a, Vec b) {
#if MARC_LANES == 16
  return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ);
#elif MARC_LANES == 8
  return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GE_OQ));
#else
  const Ints found = a >= b;
  return found[0] | found[1] | found[2] | found[3];
#endif
}

INLINE float sum_of(Vec v) {
#if MARC_LANES == 16
  return _mm512_reduce_add_ps(v);
#else
  UNROLL for (int half = kLanes / 2; half; half /= 2) UNROLL for (int i = 0; i < half; ++i) v[i] += v[i + half];
  return v[0];
#endif
}

INLINE float max_of(Vec v) {
#if MARC_LANES == 16
  return _mm512_reduce_max_ps(v);
#else
  float top = v[0];
  UNROLL for (int i = 1; i < kLanes; ++i) top = v[i] > top ? v[i] : top;
  return top;
#endif
}

INLINE Vec lane_numbers() {
  static constexpr float numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load(numbers);
}

// 2^x for x up to 127, within 2e-7. Exactly 1 at 0, and exactly 0 below -100, which keeps products
// with the result clear of slow subnormal numbers.
INLINE Vec exp2(Vec x) {
  const Vec rounder = splat(12582912.f);  // 1.5 * 2^23: the sum's low bits hold the nearest integer
  const Vec shifted = x + rounder, fraction = x - (shifted - rounder);
  Vec power = splat(1.5403530e-4f);
  power = madd(power, fraction, splat(1.3400432e-3f));
  power = madd(power, fraction, splat(9.6181291e-3f));
  power = madd(power, fraction, splat(5.5503272e-2f));
  power = madd(power, fraction, splat(2.4022651e-1f));
  power = madd(power, fraction, splat(6.9314720e-1f));
  power = madd(power, fraction, splat(1.f));
  return x < splat(-100.f) ? Vec{} : power * (Vec)(((Bits)shifted + 127) << 23);
}

// 2^x for a result that is then rounded to bfloat16, so 1e-4 is close enough.
INLINE Vec rough_exp2(Vec x) {
#if MARC_LANES == 16
  const Vec fraction = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
  Vec power = madd(splat(7.7067042e-2f), fraction, splat(2.2764499e-1f));
  power = madd(madd(power, fraction, splat(6.9511679e-1f)), fraction, splat(1.f));
  return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x, splat(-100.f), _CMP_NLT_UQ), power, x);
#else
  return exp2(x);
#endif
}
