// Matmuls of 4-bit and 8-bit weights (see `Grouping`) with inputs rounded to 8 bits. A group's products are
// summed as integers, which is exact in any order, and the groups then in floats from left to right.

// What goes with a row's rounded inputs of one group.
struct InputScale {
  float scale, total;
  int32_t start;          // cancels the codes' `zero_code`
  int16_t block_sums[4];  // of blocks 0, 2, 1 and 3
};

// The codes of four inputs for a vector of outputs, from a block of kPanel inputs.
template <Storage S>
INLINE Bits codes_at(const char* block, int quad, int column) {
  if constexpr (S == Storage::int8) return load<Bits>(block + (quad * kPanel + column) * 4);
  const Bits nibbles = load<Bits>(block + (quad / 2 * kPanel + column) * 4) >> quad % 2 * 4 & 0x0f0f0f0f;
  return S == Storage::mxfp4 ? mxfp4_codes(nibbles) : nibbles;
}

// A nested block's steps (part 0) or lowest codes (part 1), in both halves of each output's lane.
INLINE Words nested_part(const char* codes, int part, int block, int column) {
  const Bits byte = load<Bits>(codes - kNestedBytes + (part * kPanel + column) * 4) >> block * 8 & 255;
  return (Words)(byte | byte << 16);
}

// Gives a vector of outputs' codes in one block as bytes. `codes` are the whole group's.
template <Storage S>
struct Unpacker {
  const char* block;
  Words step, lowest;

  INLINE void start(const char* codes, int index, int column) {
    block = codes + index * block_bytes(S) + column * 4;
    if (S == Storage::nested)
      step = nested_part(codes, 0, index, column), lowest = nested_part(codes, 1, index, column) * 257;
  }
  INLINE Bits operator()(int quad) const {
    const Bits codes = codes_at<S>(block, quad, 0);
    return S == Storage::nested ? (Bits)((Words)codes * step + lowest) : codes;  // no byte overflows
  }
};

// whole += a[R][kPanel] * one block of a group's codes, for V vectors of outputs from `column` on.
template <Storage S, int R, int V>
INLINE void multiply_block(Ints (&whole)[R][V], const char* a, const char* codes, int block, int column,
                           Prefetch& next) {
  if constexpr (kWideSums || S == Storage::int8) {
    Unpacker<S> unpack[V];
    UNROLL for (int v = 0; v < V; ++v) unpack[v].start(codes, block, column + v * kLanes);
    _Pragma("GCC unroll 1") for (int pair = 0; pair < kPanel / 8; ++pair) UNROLL for (int half = 0; half < 2; ++half) {
      if (S == Storage::int8 || half == 0) next.advance<V>();
      Bits right[V];
      UNROLL for (int v = 0; v < V; ++v) right[v] = unpack[v](unsigned(pair) * 2 + half);
      UNROLL for (int r = 0; r < R; ++r) UNROLL for (int v = 0; v < V; ++v) {
        whole[r][v] = dot4(whole[r][v], right[v], broadcast(a + r * kPanel + pair * 8 + half * 4));
        if (!kVnni) KEEP(whole[r][v]);
      }
    }
  }
#if MARC_LANES > 4
  else {
    constexpr int kQuads = S == Storage::mxfp4 ? 4 : 8;  // as many as 16 bits can hold the sum of
    UNROLL for (int first = 0; first < kPanel / 4; first += kQuads) {
      Shorts part[R][V] = {};
      UNROLL for (int quad = first; quad < first + kQuads; ++quad) {
        if (quad % 2 == 0) next.advance<V>();
        Bits right[V];
        UNROLL for (int v = 0; v < V; ++v)
          right[v] = codes_at<S>(codes + block * block_bytes(S), quad, column + v * kLanes);
        UNROLL for (int r = 0; r < R; ++r) UNROLL for (int v = 0; v < V; ++v) {
          part[r][v] += dot2(right[v], broadcast(a + r * kPanel + quad * 4));
          KEEP(part[r][v]);
        }
      }
      UNROLL for (int v = 0; v < V; ++v) {
        const Words step = S == Storage::nested ? nested_part(codes, 0, block, column + v * kLanes) : Words{} + 1;
        UNROLL for (int r = 0; r < R; ++r) whole[r][v] += dot2(part[r][v], (Shorts)step);
      }
    }
  }
#endif
}

// What a row's integer sums start from. With 16-bit sums, a nested block's lowest code is added here.
template <Storage S>
INLINE Ints first_sums(const InputScale& row, [[maybe_unused]] const char* codes, [[maybe_unused]] int column) {
  Ints sums = zero_code(S) ? broadcast(&row.start) : Ints{};
#if MARC_LANES > 4
  if constexpr (S == Storage::nested && !kWideSums) {
    const Words lowest = load<Words>(codes - kNestedBytes + (kPanel + column) * 4);
    sums += dot2((Shorts)(lowest & 255), (Shorts)broadcast(row.block_sums));
    sums += dot2((Shorts)(lowest >> 8), (Shorts)broadcast(row.block_sums + 2));
  }
#endif
  return sums;
}

// How `linear` stages and multiplies. A tile's inputs are, for each group, [row] of InputScale and then
// [block][row][kPanel] bytes.
template <Storage S>
struct IntegerGroups {
  // Without VNNI, a product of bytes needs registers of its own.
  static constexpr int kTile = kSums == 12 && !kVnni && (kWideSums || S == Storage::int8) ? 8 : kSums;
  static constexpr int kRows = kTile / 2;
  // Several tiles share the work of unpacking a panel, unless 4-bit codes are the quicker to multiply.
  static constexpr bool kUnpacks = kWideSums && S != Storage::int8;

  const Grouping grouping;
  const int inputs = grouping.size, blocks = inputs / kPanel, input_bytes = sizeof(InputScale) + inputs;
  const int weight_bytes = grouping.bytes(S), unpacked_bytes = kUnpacks ? grouping.bytes(Storage::int8) : 0;

  explicit IntegerGroups(const Grouping& grouping) : grouping(grouping) {}
  int line() const { return ceil_div(64 * weight_bytes, blocks * block_bytes(S)); }

  void stage(const float* x, int count, char* to, int row, int rows) const {
    Vec values[kRotation / kLanes], top{}, broken{};
    for (int v = 0; v < inputs / kLanes; ++v) values[v] = load_some(x + v * kLanes, count - v * kLanes);
    if (grouping.rotated) rotate(values);
    for (int v = 0; v < inputs / kLanes; ++v)
      top = larger(top, larger(values[v], -values[v])), broken += values[v] - values[v];
    // No integer stands for an infinity or a NaN, so the scale carries it on.
    const float scale = max_of(top) / 127 + sum_of(broken);
    InputScale& header = reinterpret_cast<InputScale*>(to)[row];
    int total = 0;
    for (int block = 0; block < blocks; ++block) {
      alignas(64) int32_t whole[kPanel] = {};
      if (scale > 1e-30f) UNROLL for (int k = 0; k < kPanel; k += kLanes) {
        const Vec value = rounded(values[(block * kPanel + k) / kLanes] * splat(1 / scale));
        *reinterpret_cast<Ints*>(whole + k) = __builtin_convertvector(value, Ints);
      }
      char* bytes = to + rows * sizeof(InputScale) + (block * rows + row) * kPanel;
      int sum = 0;
      for (int k = 0; k < kPanel; ++k) bytes[k] = char(whole[k]), sum += whole[k];
      total += header.block_sums[block % 2 * 2 + block / 2] = sum;
    }
    header.scale = scale * grouping.gain, header.total = header.scale * total, header.start = -zero_code(S) * total;
  }

  // Rewrites groups as int8 ones, whose codes keep this storage's `zero_code`.
  NOINLINE void unpack(const char* from, int groups, char* to) const {
    for (; groups--; from += weight_bytes) {
      for (int at = 0; at < grouping.scale_bytes(); at += 64, to += 64) std::memcpy(to, from + at, 64);
      for (int block = 0; block < blocks; ++block, to += kBlock)
        UNROLL for (int column = 0; column < kPanel; column += kLanes) {
          Unpacker<S> bytes;
          bytes.start(from + grouping.header_bytes(S), block, column);
          UNROLL for (int quad = 0; quad < kPanel / 4; ++quad)
            store((float*)to + quad * kPanel + column, (Vec)bytes(quad));
        }
    }
  }

  template <int R>
  NOINLINE Prefetch tile(const char* staged, const char* weights, int groups, float (*out)[kPanel], Prefetch next,
                         bool carry, Readahead& later) const {
    constexpr int V = tile_vectors<IntegerGroups>(R, kPanel);
    const int blocks = this->blocks, header_bytes = grouping.header_bytes(S);
    const bool offsets = grouping.offsets;
    unsigned done = 0;
    if (!carry) std::memset(out, 0, R * sizeof *out);
    for (int column = 0; column < kPanel; column += V * kLanes) {
      const char *a = staged, *b = weights;
      for (int group = 0; group < groups; ++group, b += header_bytes + blocks * block_bytes(S)) {
        const auto* rows = reinterpret_cast<const InputScale*>(a);
        Ints whole[R][V];
        UNROLL for (int r = 0; r < R; ++r) UNROLL for (int v = 0; v < V; ++v)
          whole[r][v] = first_sums<S>(rows[r], b + header_bytes, column + v * kLanes);
        a += R * sizeof(InputScale);
        int block = 0;
        do {
          multiply_block<S>(whole, a, b + header_bytes, block, column, next);
          if (R > 2 && ++done % 2) later.fetch();  // blocks pass twice as fast as those of floats
        } while (a += R * kPanel, ++block < blocks);
        UNROLL for (int v = 0; v < V; ++v) {
          const int at = column + v * kLanes;
          const Vec scales = load_float16(b + 2 * at);
          UNROLL for (int r = 0; r < R; ++r) {
            const Vec sums = __builtin_convertvector(whole[r][v], Vec);
            store(out[r] + at, madd(sums, scales * splat(rows[r].scale), load(out[r] + at)));
          }
        }
        if (offsets) UNROLL for (int v = 0; v < V; ++v) {
          const int at = column + v * kLanes;
          const Vec offset = load_float16(b + 2 * (kPanel + at));
          UNROLL for (int r = 0; r < R; ++r) store(out[r] + at, madd(offset, splat(rows[r].total), load(out[r] + at)));
        }
      }
    }
    return next;
  }
};

// One output's weights as floats.
template <Storage S>
void dequantize_output(const Matrix& weight, int output, int width, float* out) {
  const Grouping& grouping = weight.grouping;
  const int column = output % kPanel / kLanes * kLanes, lane = output % kLanes;
  const int64_t panel_bytes = int64_t(weight.padded_inputs / grouping.size) * grouping.bytes(S);
  const char* group = static_cast<const char*>(weight.data) + output / kPanel * panel_bytes;
  for (int first = 0; first < width; first += grouping.size, group += grouping.bytes(S)) {
    const float scale = load_float16(group + 2 * column)[lane] * grouping.gain;
    const float offset = grouping.offsets ? load_float16(group + 2 * (kPanel + column))[lane] * grouping.gain : 0;
    Vec values[kRotation / kLanes];
    for (int k = 0; k < grouping.size; k += 4) {
      Unpacker<S> bytes;
      bytes.start(group + grouping.header_bytes(S), k / kPanel, column);
      const uint32_t codes = bytes(k % kPanel / 4)[lane];
      for (int i = k; i < k + 4; ++i)
        values[i / kLanes][i % kLanes] = int8_t((codes >> i % 4 * 8) - zero_code(S)) * scale + offset;
    }
    if (grouping.rotated) rotate(values);
    std::memcpy(out + first, values, sizeof(float) * std::min(grouping.size, width - first));
  }
}
