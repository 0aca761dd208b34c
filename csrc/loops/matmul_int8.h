// 8-bit matmuls. Weights and inputs each carry one scale for every kPanel values, so an outlier
// coarsens only its own block.

struct Int8Inputs {
  int8_t values[kPanel];
  float scale;
  int32_t offset;  // cancels the 128 that makes weights unsigned for the dot product instruction
};

INLINE void quantize(const Vec (&values)[kPanel / kLanes], Int8Inputs& block) {
  using Bytes = int8_t __attribute__((vector_size(kLanes)));
  Vec top{}, total{}, broken{};
  for (const Vec value : values) top = larger(top, larger(value, -value)), broken += value - value;
  if (sum_of(broken) != 0) {  // no integer stands for an infinity or a NaN, so the scale carries it on
    block = {{}, std::numeric_limits<float>::quiet_NaN(), 0};
    return;
  }
  block.scale = max_of(top) / 127;
  const Vec inverse = splat(block.scale > 1e-30f ? 1 / block.scale : 0), rounder = splat(12582912.f);
  for (int v = 0; v < kPanel / kLanes; ++v) {
    const Vec whole = (values[v] * inverse + rounder) - rounder;
    const Bytes bytes = __builtin_convertvector(__builtin_convertvector(whole, Ints), Bytes);
    std::memcpy(block.values + v * kLanes, &bytes, sizeof bytes);
    total += whole;
  }
  block.offset = -128 * int32_t(sum_of(total));
}

// sum + the products of each lane's four weights with four inputs, less what `int8_start` holds.
INLINE Ints dot4(Ints sum, Ints weights, const int8_t* inputs) {
#ifdef MARC_DOT_PRODUCTS
  const auto unsigned_weights = (__m512i)((Bits)weights ^ 0x80808080u);
  return (Ints)_mm512_dpbusd_epi32((__m512i)sum, unsigned_weights, _mm512_set1_epi32(load<int32_t>(inputs)));
#elif MARC_LANES == 16
  const auto w = (__m512i)weights, x = _mm512_set1_epi32(load<int32_t>(inputs));
  const auto signed_x = _mm512_mask_sub_epi8(x, _mm512_movepi8_mask(w), _mm512_setzero_si512(), x);
  return sum + (Ints)_mm512_madd_epi16(_mm512_maddubs_epi16(_mm512_abs_epi8(w), signed_x), _mm512_set1_epi16(1));
#elif MARC_LANES == 8
  const auto w = (__m256i)weights, x = _mm256_set1_epi32(load<int32_t>(inputs));
  const auto pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(w), _mm256_sign_epi8(x, w));
  return sum + (Ints)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
#else
  UNROLL for (int k = 0; k < 4; ++k) sum += ((Ints)((Bits)weights << (24 - 8 * k)) >> 24) * int32_t(inputs[k]);
  return sum;
#endif
}

INLINE Ints int8_start([[maybe_unused]] const Int8Inputs& inputs) {
#ifdef MARC_DOT_PRODUCTS
  return Ints{} + inputs.offset;
#else
  return Ints{};
#endif
}

// sums += one block of R rows of inputs, times V vectors of a block of weights from `column` on.
template <int R, int V>
INLINE void multiply_int8(Vec (&sums)[R][V], const Int8Inputs* a, const Int8Block& b, int column,
                          Prefetch& next) {
  Ints whole[R][V];
  UNROLL for (int r = 0; r < R; ++r) UNROLL for (int v = 0; v < V; ++v) whole[r][v] = int8_start(a[r]);
  _Pragma("GCC unroll 2") for (int k = 0; k < kPanel / 4; ++k) {
    next.advance<V>();
    UNROLL for (int r = 0; r < R; ++r) UNROLL for (int v = 0; v < V; ++v)
      whole[r][v] = dot4(whole[r][v], load<Ints>(b.values[k][column + v * kLanes]), a[r].values + k * 4);
  }
  next.advance<V>();
  UNROLL for (int r = 0; r < R; ++r) UNROLL for (int v = 0; v < V; ++v) {
    const Vec scale = load(b.scales + column + v * kLanes) * splat(a[r].scale);
    sums[r][v] = madd(__builtin_convertvector(whole[r][v], Vec), scale, sums[r][v]);
  }
}
