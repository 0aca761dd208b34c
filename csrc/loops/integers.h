// Vectors of small integers, and the rotation that comes before rounding.

using Shorts = int16_t __attribute__((vector_size(kLanes * 4)));
using Words = uint16_t __attribute__((vector_size(kLanes * 4)));

// With VNNI, and in plain C++, products of bytes are summed in 32 bits. Otherwise they pass through 16, which
// is quick for 4-bit codes and would overflow for unsigned 8-bit ones.
#ifdef MARC_VNNI
constexpr bool kVnni = true;
#else
constexpr bool kVnni = false;
#endif
constexpr bool kWideSums = kVnni || kLanes == 4;

// Finishes a sum here and now. The compiler would put integer additions off, and spill their terms.
#if MARC_LANES > 4 && !defined(MARC_EMULATED)
#define KEEP(sum) asm("" : "+v"(sum))
#else
#define KEEP(sum) void()
#endif

// The code of a weight of 0.
constexpr int zero_code(Storage storage) {
  if (storage == Storage::int8) return kWideSums ? 128 : 0;
  return storage == Storage::int4 ? 8 : storage == Storage::mxfp4 ? 12 : 128;
}

#if MARC_LANES == 16
#define SIMD(name, ...) _mm512_##name(__VA_ARGS__)
using Native = __m512i;
#elif MARC_LANES == 8
#define SIMD(name, ...) _mm256_##name(__VA_ARGS__)
using Native = __m256i;
#endif

INLINE Ints broadcast(const void* from) { return Ints{} + load<int32_t>(from); }

#if MARC_LANES > 4
// The sums of each two neighbours' products: of unsigned and signed bytes, and of 16-bit numbers.
INLINE Shorts dot2(Bits codes, Ints inputs) { return (Shorts)SIMD(maddubs_epi16, (Native)codes, (Native)inputs); }
INLINE Ints dot2(Shorts a, Shorts b) { return (Ints)SIMD(madd_epi16, (Native)a, (Native)b); }
#endif

// sum + the products of each lane's four codes with four inputs. The codes are unsigned if kWideSums.
INLINE Ints dot4(Ints sum, Bits codes, Ints inputs) {
#if defined(MARC_VNNI) && MARC_LANES == 16
  return (Ints)_mm512_dpbusd_epi32((Native)sum, (Native)codes, (Native)inputs);
#elif defined(MARC_VNNI)
  return (Ints)_mm256_dpbusd_avx_epi32((Native)sum, (Native)codes, (Native)inputs);
#elif MARC_LANES > 4
#if MARC_LANES == 16
  const auto negative = _mm512_movepi8_mask((Native)codes);
  const Native flipped = _mm512_mask_sub_epi8((Native)inputs, negative, Native{}, (Native)inputs);
#else
  const Native flipped = _mm256_sign_epi8((Native)inputs, (Native)codes);
#endif
  return sum + dot2(dot2((Bits)SIMD(abs_epi8, (Native)codes), (Ints)flipped), Shorts{} + 1);
#else
  const Shorts even = (Shorts)((Words)codes & 255) * ((Shorts)((Words)inputs << 8) >> 8);
  const Shorts odd = (Shorts)((Words)codes >> 8) * ((Shorts)inputs >> 8);
  const auto pairs = [](Shorts products) { return ((Ints)((Bits)products << 16) >> 16) + ((Ints)products >> 16); };
  return sum + pairs(even) + pairs(odd);
#endif
}

// Twice the value of each MXFP4 index, plus its `zero_code`.
INLINE Bits mxfp4_codes(Bits indices) {
  static constexpr uint8_t table[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};
#if MARC_LANES == 16
  return (Bits)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(load<__m128i>(table)), (Native)indices);
#elif MARC_LANES == 8
  return (Bits)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load<__m128i>(table)), (Native)indices);
#else
  auto bytes = (uint8_t __attribute__((vector_size(kLanes * 4))))indices;
  UNROLL for (int i = 0; i < kLanes * 4; ++i) bytes[i] = table[bytes[i]];
  return (Bits)bytes;
#endif
}

INLINE Vec load_float16(const char* from) {
#if MARC_LANES == 16
  return _mm512_cvtph_ps(load<__m256i>(from));
#elif MARC_LANES == 8
  return _mm256_cvtph_ps(load<__m128i>(from));
#else
  const Bits bits = __builtin_convertvector(load<Halves>(from), Bits), sign = bits >> 15 << 31;
  const Vec value = (Vec)((bits & 0x7fff) << 13 | sign) * splat(0x1p112f);
  return (bits & 0x7c00) == 0x7c00 ? (Vec)((Bits)value | 0x7f800000) : value;
#endif
}

// To the nearest whole number, for values under 2^22.
INLINE Vec rounded(Vec x) { return (x + splat(12582912.f)) - splat(12582912.f); }

// The Hadamard transform across N vectors, each lane by itself. Done twice, it multiplies by N.
template <int N>
INLINE void hadamard(Vec* values) {
  UNROLL for (int span = 1; span < N; span *= 2) UNROLL for (int pair = 0; pair < N / 2; ++pair) {
    Vec &low = values[pair / span * 2 * span + pair % span], &high = (&low)[span];
    const Vec difference = low - high;
    low += high, high = difference;
  }
}

template <int Span, size_t... Lane>
INLINE Vec hadamard_within(Vec x, std::index_sequence<Lane...> lanes) {
  x = madd(x, Vec{(Lane & Span ? -1.f : 1.f)...}, Vec{x[Lane ^ Span]...});
  if constexpr (2 * Span < kLanes) return hadamard_within<2 * Span>(x, lanes);
  return x;
}

// The Hadamard transform of kRotation adjacent values.
INLINE void rotate(Vec* values) {
  for (int v = 0; v < kRotation / kLanes; ++v)
    values[v] = hadamard_within<1>(values[v], std::make_index_sequence<kLanes>());
  hadamard<kRotation / kLanes>(values);
}

// Calls use(std::integral_constant<Storage, storage>) if that is a storage of integers.
template <Storage S = Storage::int8, class Use>
INLINE void with_integers(Storage storage, const Use& use) {
  if (storage == S) use(std::integral_constant<Storage, S>());
  else if constexpr (S != Storage::nested) with_integers<static_cast<Storage>(int(S) + 1)>(storage, use);
}
