// AVX-512 on a CPU with only AVX2, for scripts/emulate-avx512: SIMDe's intrinsics, and those that its 0.7.4 lacks.
#include <immintrin.h>

#include <cmath>
#define MARC_EMULATED
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

namespace emulated {
using Floats = float __attribute__((vector_size(64)));
using Words = uint32_t __attribute__((vector_size(64)));
using Shorts = uint16_t __attribute__((vector_size(32)));

// Ties go to even, a subnormal number to zero, and a NaN stays one.
inline Shorts to_bfloat16(Floats x) {
  const Words bits = (Words)x, rounded = bits + 0x7fff + (bits >> 16 & 1);
  const Words finite = (bits & 0x7f800000) == 0 ? bits & 0x80000000 : rounded;
  return __builtin_convertvector((x != x ? bits | 0x400000 : finite) >> 16, Shorts);
}

inline Floats join(__m256 low, __m256 high) {
  return __builtin_shufflevector(low, high, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
}

inline __m256 half(Floats x, int which) { return _mm256_loadu_ps((const float*)&x + 8 * which); }

// Fused, where SIMDe's may round twice.
inline Floats fmadd(Floats a, Floats b, Floats c) {
  return join(_mm256_fmadd_ps(half(a, 0), half(b, 0), half(c, 0)),
              _mm256_fmadd_ps(half(a, 1), half(b, 1), half(c, 1)));
}

// The odd element's product is added first.
inline Floats dpbf16(Floats sum, Words a, Words b) {
  sum = fmadd((Floats)(a & 0xffff0000), (Floats)(b & 0xffff0000), sum);
  return fmadd((Floats)(a << 16), (Floats)(b << 16), sum);
}

template <class Combine>
float fold(Floats x, Combine combine) {
  for (int width = 8; width; width /= 2)
    for (int i = 0; i < width; ++i) x[i] = combine(x[i], x[i + width]);
  return x[0];
}

template <int kMode>
Floats fraction(Floats x) {
  static_assert(kMode == (_MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC));
  for (int i = 0; i < 16; ++i) x[i] = std::isinf(x[i]) ? 0 : std::fmin(x[i] - std::floor(x[i]), 1 - 0x1p-24f);
  return x;
}
}  // namespace emulated

#undef _mm512_fmadd_ps
#undef _mm512_dpbf16_ps
#undef _mm512_reduce_ps
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16  // its own alias takes four arguments
#define _mm512_fmadd_ps emulated::fmadd
#define _mm512_dpbf16_ps(sum, a, b) emulated::dpbf16(sum, (emulated::Words)(a), (emulated::Words)(b))
#define _mm512_reduce_ps(x, mode) emulated::fraction<mode>(x)
#define _mm512_reduce_add_ps(x) emulated::fold(x, [](float a, float b) { return a + b; })
#define _mm512_reduce_max_ps(x) emulated::fold(x, [](float a, float b) { return a > b ? a : b; })
#define _mm512_cvtneps_pbh emulated::to_bfloat16
#define _mm512_cvtne2ps_pbh(high, low) \
  emulated::join((__m256)emulated::to_bfloat16(low), (__m256)emulated::to_bfloat16(high))
#define _mm512_cvtph_ps(x) \
  emulated::join(_mm256_cvtph_ps(_mm256_castsi256_si128(x)), _mm256_cvtph_ps(_mm256_extracti128_si256(x, 1)))
