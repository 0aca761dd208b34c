// Writes a matrix's panels straight from its rows, and quantizes floats on the way if it is asked to.

using Quad = uint32_t __attribute__((vector_size(16)));

INLINE void transpose_quads(Quad a, Quad b, Quad c, Quad d, uint32_t (*to)[kPanel], int column) {
  const Quad ab[] = {{a[0], b[0], a[1], b[1]}, {a[2], b[2], a[3], b[3]}};
  const Quad cd[] = {{c[0], d[0], c[1], d[1]}, {c[2], d[2], c[3], d[3]}};
  UNROLL for (int k = 0; k < 4; ++k) {
    const Quad &x = ab[k / 2], &y = cd[k / 2];
    const Quad turned = k % 2 ? Quad{x[2], x[3], y[2], y[3]} : Quad{x[0], x[1], y[0], y[1]};
    std::memcpy(to[k] + column, &turned, sizeof turned);
  }
}

// to[word][output] = the 4-byte words of a panel's rows, from word `first` on. Padding is zeros.
void transpose(const Pack& op, int panel, int first, int words, uint32_t (*to)[kPanel]) {
  constexpr int kRun = 32;  // words of a row that are read together
  const int width = op.up ? kPanel / 2 : kPanel;
  const int64_t row_bytes = int64_t(op.inputs) * op.item_bytes;
  for (int start = 0; start < words; start += kRun) for (int column = 0; column < kPanel; column += 4) {
    const int count = std::min(kRun, words - start);
    const int64_t at = int64_t(first + start) * 4;
    Quad padded[4][kRun / 4];
    const char* from[4];
    UNROLL for (int i = 0; i < 4; ++i) {
      const int row = panel * width + (column & (width - 1)) + i;
      const int64_t left = row < op.outputs ? row_bytes - at : 0;
      from[i] = static_cast<const char*>(column < width ? op.rows : op.up) + row * row_bytes + at;
      UNROLL for (int line = 0; line < kRun * 4; line += 64) __builtin_prefetch(from[i] + 2 * kRun * 4 + line, 0, 2);
      if (left >= count * 4) continue;
      std::memset(padded[i], 0, sizeof padded[i]);
      if (left > 0) std::memcpy(padded[i], from[i], left);
      from[i] = reinterpret_cast<const char*>(padded[i]);
    }
    for (int word = 0; word < count; word += 4)
      transpose_quads(load<Quad>(from[0] + word * 4), load<Quad>(from[1] + word * 4), load<Quad>(from[2] + word * 4),
                      load<Quad>(from[3] + word * 4), to + start + word, column);
  }
}

// Stores a group's codes, given as [input / 4][output][4] bytes.
void store_codes(Storage storage, const uint32_t (*words)[kPanel], int inputs, char* to) {
  const uint32_t flip = zero_code(Storage::int8) * 0x01010101u;
  for (int quad = 0; quad < inputs / 4; quad += storage == Storage::int8 ? 1 : 2, to += kPanel * 4)
    UNROLL for (int column = 0; column < kPanel; column += kLanes) {
      const Bits low = load<Bits>(words[quad] + column);
      const Bits packed = storage == Storage::int8 ? low ^ flip : low | load<Bits>(words[quad + 1] + column) << 4;
      store((float*)to + column, (Vec)packed);
    }
}

INLINE Vec clamp(Vec x, Vec low, Vec high) { return x = larger(x, low), x < high ? x : high; }
INLINE Vec nearest_code(Vec x) { return rounded(clamp(x, Vec{}, splat(15))); }
INLINE Bits byte_at(Vec whole, int place) { return ((Bits)__builtin_convertvector(whole, Ints) & 255) << place * 8; }

// Replaces a block's weights, in units of their group's scale, by 4-bit codes on the best of several grids
// of whole numbers from -128 to 127. Gives that grid's step and its lowest number.
INLINE void fit_nested(Vec* weights, Vec& step, Vec& lowest) {
  Vec low = weights[0], high = low, least = splat(kInfinity);
  for (int k = 1; k < kPanel; ++k) low = -larger(-low, -weights[k]), high = larger(high, weights[k]);
  step = splat(1), lowest = Vec{};
  for (const float more : {-0.5f, 0.5f}) {
    constexpr float shifts[] = {-0.45f, -0.15f, 0.15f, 0.45f};
    const Vec size = clamp(rounded((high - low) / splat(15) + splat(more)), splat(1), splat(17));
    const Vec inverse = splat(1) / size, centred = (high + low) * splat(0.5f) * inverse - splat(7.5f);
    Vec sums[4] = {}, squares[4] = {};
    for (int k = 0; k < kPanel; ++k) UNROLL for (int i = 0; i < 4; ++i) {
      const Vec place = madd(weights[k], inverse, -centred) - splat(shifts[i]), error = place - nearest_code(place);
      sums[i] += error, squares[i] = madd(error, error, squares[i]);
    }
    UNROLL for (int i = 0; i < 4; ++i) {  // each grid then moves by its mean error, as nearly as it can
      const Vec mean = sums[i] / splat(kPanel), best = (centred + splat(shifts[i]) + mean) * size;
      const Vec start = clamp(rounded(best), splat(-128), splat(127) - splat(15) * size);
      const Vec error = (squares[i] - sums[i] * mean) * size * size + splat(kPanel) * (start - best) * (start - best);
      step = error < least ? size : step, lowest = error < least ? start : lowest;
      least = error < least ? error : least;
    }
  }
  for (int k = 0; k < kPanel; ++k) weights[k] = nearest_code((weights[k] - lowest) * (splat(1) / step));
}

// Rotates and rounds a vector of outputs' weights in one group. `words` holds floats, and gets their codes.
void quantize_group(const Pack& op, uint32_t (*words)[kPanel], int column, char* header) {
  const bool nested = op.storage == Storage::nested;
  Vec weights[kRotation], top{};
  for (int k = 0; k < kRotation; ++k) {
    const Bits word = load<Bits>(words[op.item_bytes == 4 ? k : k / 2] + column);
    weights[k] = (Vec)(op.item_bytes == 4 ? word : k % 2 ? word & 0xffff0000u : word << 16);
  }
  for (int k = 0; k < kRotation; k += 8) hadamard<8>(weights + k);
  for (int k = 0; k < 8; ++k) {
    Vec apart[kRotation / 8];
    UNROLL for (int i = 0; i < kRotation / 8; ++i) apart[i] = weights[k + 8 * i];
    hadamard<kRotation / 8>(apart);
    UNROLL for (int i = 0; i < kRotation / 8; ++i)
      weights[k + 8 * i] = apart[i], top = larger(top, larger(apart[i], -apart[i]));
  }
  const Vec broken = weights[0] - weights[0];  // the first is now the sum of all
  // The scale is rounded up to a normal float16, or to infinity. Nested grids need room to move.
  const float unit = kRotation * op.grouping.gain;
  const Vec exact = broken == 0 ? top / splat(unit * (nested ? 124 : 127)) : splat(kInfinity);
  const Bits bits = ((Bits)clamp(exact, splat(0x1p-14f), splat(0x1p16f)) - 0x38000000 + 0x1fff) >> 13;
  const Halves halves = __builtin_convertvector(bits, Halves);
  std::memcpy(header + 2 * column, &halves, sizeof halves);
  const Vec inverse = splat(1 / unit) / load_float16(header + 2 * column);
  for (Vec& weight : weights) weight = inverse > 0 ? weight * inverse : Vec{};

  if (nested) {
    Bits steps{}, lowests{};
    for (int block = 0; block < kRotation / kPanel; ++block) {
      Vec step, lowest;
      fit_nested(weights + block * kPanel, step, lowest);
      steps |= byte_at(step, block), lowests |= byte_at(lowest + splat(128), block);
    }
    auto* parts = reinterpret_cast<float*>(header + op.grouping.scale_bytes());
    store(parts + column, (Vec)steps), store(parts + kPanel + column, (Vec)lowests);
  }
  for (int quad = 0; quad < kRotation / 4; ++quad) {
    Bits codes{};
    UNROLL for (int k = 0; k < 4; ++k) codes |= byte_at(rounded(weights[quad * 4 + k]), k);
    store((float*)words[quad] + column, (Vec)codes);
  }
}

bool pack(Pool& pool, const Pack& op) {
  const Grouping& grouping = op.grouping;
  const int groups = ceil_div(op.inputs, grouping.size), words = grouping.size * op.item_bytes / 4;
  std::atomic<bool> fits{true};
  pool.run(op.panels, [&](int panel, int) {
    char* to = static_cast<char*>(op.out) + int64_t(panel) * groups * grouping.bytes(op.storage);
    if (op.storage <= Storage::bf16) return transpose(op, panel, 0, groups * words, (uint32_t(*)[kPanel])to);
    for (int group = 0; group < groups && fits; ++group, to += grouping.bytes(op.storage)) {
      alignas(64) uint32_t turned[kRotation][kPanel];
      transpose(op, panel, group * words, words, turned);
#ifdef MARC_DOT_PRODUCTS
      if (op.storage == Storage::compact) {
        if (!compact_block((const bf16*)turned, *(CompactBlock*)to)) fits = false;
        continue;
      }
#endif
      for (int column = 0; column < kPanel && grouping.rotated; column += kLanes)
        quantize_group(op, turned, column, to);
      store_codes(op.storage, turned, grouping.size, to + grouping.header_bytes(op.storage));
    }
  });
  return fits;
}
