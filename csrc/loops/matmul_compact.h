// bfloat16 weights in 12.5 bits each, with nothing lost (see `CompactBlock`). A matmul of few rows waits on
// memory, and one of many rows unpacks them on ports that its multiplications leave idle.
#ifdef MARC_DOT_PRODUCTS

// Four inputs' weights make a quad: two vectors of low bytes, whose codes share the bytes of one vector.
constexpr int kQuad = 4 * kPanel;

// Half a quad as two vectors of weights, without their exceptions.
INLINE void unpack(const CompactBlock& block, int quad, int half, Vec (&weights)[2]) {
  const __m512i table = _mm512_broadcast_i32x4(load<__m128i>(block.table));
  const __m512i low = load<__m512i>(block.low + quad * kQuad + half * kQuad / 2);
  const __m512i codes = _mm512_srli_epi16(load<__m512i>(block.codes + quad * kQuad / 2), half * 4);
  const __m512i high = _mm512_shuffle_epi8(table, codes & _mm512_set1_epi8(15));
  weights[0] = (Vec)_mm512_unpacklo_epi8(low, high);
  weights[1] = (Vec)_mm512_unpackhi_epi8(low, high);
}

INLINE void expand(const CompactBlock& block, bf16 (&weights)[kBlock]) {
  for (int quad = 0; quad < kBlock / kQuad; ++quad) UNROLL for (int half = 0; half < 2; ++half) {
    Vec both[2];
    unpack(block, quad, half, both);
    std::memcpy(weights + quad * kQuad + half * kQuad / 2, both, sizeof both);
  }
  for (int n = 0; n < std::min<int>(block.exceptions, kMaxExceptions); ++n) {
    bf16& weight = weights[block.exception_at[n] % kBlock];
    weight = block.exception_high[n] << 8 | (weight & 255);
  }
}

// sums += a[R][kPanel] * block, with the arithmetic of plain bfloat16 weights.
template <int R>
INLINE void multiply_compact(Vec (&sums)[R][2], const bf16* a, const CompactBlock& block, Prefetch& next) {
  if (__builtin_expect(block.exceptions, 0)) {
    alignas(64) bf16 weights[kBlock];
    expand(block, weights);
    return multiply<BFloat16>(sums, a, kPanel, weights, kPanel, kPanel, next);
  }
  _Pragma("GCC unroll 1") for (int quad = 0; quad < kBlock / kQuad; ++quad) UNROLL for (int half = 0; half < 2; ++half) {
    next.advance<2>();
    Vec weights[2];
    unpack(block, quad, half, weights);
    BFloat16::step(sums, a + quad * 4 + half * 2, kPanel, reinterpret_cast<const bf16*>(weights));
  }
}

// Fills the table with the commonest high bytes, and returns how many entries it has.
int choose_table(const bf16* weights, uint8_t (&table)[16]) {
  uint16_t counts[4][256] = {};  // four, since neighbours often fall in one bin and would wait for each other
  for (int i = 0; i < kBlock; i += 4) UNROLL for (int k = 0; k < 4; ++k) ++counts[k][weights[i + k] >> 8];
  uint32_t seen[256];  // a count, and below it the byte
  int kinds = 0;
  for (int high = 0; high < 256; ++high) {
    const uint32_t count = counts[0][high] + counts[1][high] + counts[2][high] + counts[3][high];
    seen[kinds] = count << 8 | high;
    kinds += count > 0;
  }
  for (; kinds > 16; --kinds) {
    int rarest = 0;
    for (int kind = 1; kind < kinds; ++kind) rarest = seen[kind] < seen[rarest] ? kind : rarest;
    seen[rarest] = seen[kinds - 1];
  }
  for (int code = 0; code < kinds; ++code) table[code] = uint8_t(seen[code]);
  return kinds;
}

// The quick way, for the usual block that has no exceptions. Returns whether this is one.
bool compact_plainly(const bf16* weights, CompactBlock& block) {
  constexpr int kParts = kBlock / 64;
  __m512i high[kParts], codes[kParts] = {};
  uint64_t uncoded[kParts];
  for (int i = 0; i < kParts; ++i) {
    const __m512i first = load<__m512i>(weights + i * 64), second = load<__m512i>(weights + i * 64 + 32);
    const __m512i low = _mm512_packus_epi16(first & _mm512_set1_epi16(255), second & _mm512_set1_epi16(255));
    std::memcpy(block.low + i * 64, &low, sizeof low);
    high[i] = _mm512_packus_epi16(_mm512_srli_epi16(first, 8), _mm512_srli_epi16(second, 8)), uncoded[i] = ~0ull;
  }
  for (int code = 0, part = 0; part < kParts; ++part) while (uncoded[part]) {
    if (code == 16) return false;
    block.table[code] = reinterpret_cast<const uint8_t*>(high + part)[__builtin_ctzll(uncoded[part])];
    const __m512i byte = _mm512_set1_epi8(block.table[code]), number = _mm512_set1_epi8(code++);
    UNROLL for (int i = 0; i < kParts; ++i) {
      const auto same = _mm512_cmpeq_epi8_mask(high[i], byte);
      codes[i] = _mm512_mask_mov_epi8(codes[i], same, number), uncoded[i] &= ~same;
    }
  }
  for (int i = 0; i < kParts; i += 2) store((float*)(block.codes + i * 32), (Vec)(codes[i] | codes[i + 1] << 4));
  block.exceptions = 0;
  return true;
}

// Returns whether the exceptions fit.
bool compact_block(const bf16* weights, CompactBlock& block) {
  if (compact_plainly(weights, block)) return true;
  block = {};
  constexpr int kNoCode = 16;
  uint8_t code_of[256];
  std::memset(code_of, kNoCode, sizeof code_of);
  for (int code = choose_table(weights, block.table); code--;) code_of[block.table[code]] = code;
  for (int run = 0; run < kBlock; run += 8) {
    // `unpack` takes runs of eight bytes in turn for its first vector and its second.
    const int quad = run / kQuad, half = run / (kQuad / 2) % 2, place = run % 32 * 2 + run / 32 % 2 * 8;
    UNROLL for (int k = 0; k < 8; ++k) {
      const int high = weights[run + k] >> 8, code = code_of[high];
      block.low[quad * kQuad + half * kQuad / 2 + place + k] = uint8_t(weights[run + k]);
      block.codes[quad * kQuad / 2 + place + k] |= code % kNoCode << half * 4;
      if (code != kNoCode) continue;
      if (block.exceptions == kMaxExceptions) return false;
      block.exception_at[block.exceptions] = run + k;
      block.exception_high[block.exceptions++] = high;
    }
  }
  return true;
}

constexpr bool kCompacts = true;
#else
constexpr bool kCompacts = false;
#endif
