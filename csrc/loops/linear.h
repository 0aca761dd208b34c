// x @ weight.T. The inputs are first staged as [tile][block of kPanel inputs][row], in the type that the
// matmul reads. Each task then takes one panel of weights past every tile, while it fetches the next.

// Two panels must fit the second-level cache. Longer ones are taken in slices, and the sums carried on.
constexpr int kSliceBytes = 192 << 10;

// How `linear` stages and multiplies one block of kPanel inputs.
template <class P>
struct FloatBlocks {
  static constexpr int kTile = P::kTile, kRows = kTile / 2, kLine = 64;
  using Inputs = typename P::Left[kPanel];
  using Weights = typename P::Right[kBlock];

  static INLINE void stage(const Vec (&values)[kPanel / kLanes], Inputs& block) {
    UNROLL for (int v = 0; v < kPanel / kLanes; v += 2) store_two(block + v * kLanes, values[v], values[v + 1]);
  }
  template <int R, int V>
  static INLINE void add(Vec (&sums)[R][V], const Inputs* a, const Weights& b, int column, Prefetch& next) {
    const auto* rows = reinterpret_cast<const typename P::Left*>(a);
    multiply<P>(sums, rows, kPanel, b + column * P::kDepth, kPanel, kPanel, next);
  }
};

#ifdef MARC_DOT_PRODUCTS
struct CompactBlocks : FloatBlocks<BFloat16> {
  using Weights = CompactBlock;
  static constexpr int kLine = 64 * sizeof(CompactBlock) / sizeof(bf16[kBlock]);

  template <int R>
  static INLINE void add(Vec (&sums)[R][2], const Inputs* a, const Weights& b, int, Prefetch& next) {
    multiply_compact(sums, a[0], b, next);
  }
};
#endif

struct Int8Blocks {
  static constexpr int kTile = kSums / 2, kRows = kTile / 2, kLine = 64;  // a whole-number sum stands beside each float one
  using Inputs = Int8Inputs;
  using Weights = Int8Block;

  static INLINE void stage(const Vec (&values)[kPanel / kLanes], Inputs& block) { quantize(values, block); }
  template <int R, int V>
  static INLINE void add(Vec (&sums)[R][V], const Inputs* a, const Weights& b, int column, Prefetch& next) {
    multiply_int8(sums, a, b, column, next);
  }
};

template <class B, int R>
NOINLINE Prefetch linear_tile(const typename B::Inputs* a, const typename B::Weights* b, int blocks,
                              float (*out)[kPanel], Prefetch next, bool carry, Readahead& later) {
  constexpr int V = tile_vectors<B>(R, kPanel);
  for (int column = 0; column < kPanel; column += V * kLanes) {
    Vec sums[R][V];
    UNROLL for (int r = 0; r < R; ++r) UNROLL for (int v = 0; v < V; ++v)
      sums[r][v] = carry ? load(out[r] + column + v * kLanes) : Vec{};
    for (int block = 0; block < blocks; ++block) {
      B::add(sums, a + block * R, b[block], column, next);
      later.fetch();
    }
    UNROLL for (int r = 0; r < R; ++r) UNROLL for (int v = 0; v < V; ++v)
      store(out[r] + column + v * kLanes, sums[r][v]);
  }
  return next;
}

// 1 + e^-x, the inverse of the logistic function's value.
INLINE Vec one_plus_decay(Vec x) {
  const Vec exponent = x * splat(-kLog2e), limit = splat(100.f);
  return splat(1.f) + exp2(exponent > limit ? limit : exponent);
}

INLINE Vec silu(Vec x) { return x / one_plus_decay(x); }

// The tanh form, since (1 + tanh(u)) / 2 is the logistic function of 2u.
INLINE Vec gelu(Vec x) { return x / one_plus_decay(splat(1.5957691216f) * (x + splat(0.044715f) * x * x * x)); }

// `larger` hands on a NaN that comes second.
INLINE Vec clamped_swiglu(Vec gate, Vec up) {
  const Vec floor = splat(-7.f), capped = -larger(floor, -gate);
  return capped / one_plus_decay(splat(1.702f) * capped) * (splat(1.f) + larger(floor, -larger(floor, -up)));
}

INLINE void finish_tile(const Linear& op, const float* bias, const float (*sums)[kPanel], int first_row, int rows,
                        int panel, int width) {
  const int first = panel * width;
  for (int r = 0; r < rows; ++r) {
    float* out = op.out + int64_t(first_row + r) * op.outputs + first;
    const auto biased = [&](int column) {
      return bias ? load(sums[r] + column) + load(bias + panel * kPanel + column) : load(sums[r] + column);
    };
    for (int column = 0; column < width; column += kLanes) {
      Vec value = biased(column);
      if (op.activation == Activation::silu) value = silu(value) * biased(width + column);
      else if (op.activation == Activation::gelu) value = gelu(value) * biased(width + column);
      else if (op.activation == Activation::clamped_swiglu) value = clamped_swiglu(value, biased(width + column));
      else if (op.activation == Activation::relu) value = larger(Vec{}, value);
      store_some(out + column, value, op.outputs - first - column);
    }
  }
}

// Adjacent rows of a `Linear`, with a matrix of their own in the place of its weight.
struct RowGroup {
  Matrix weight;
  int first, rows;
};

// The groups' matrices have one shape and one storage.
template <class B>
void linear_with(Pool& pool, const Linear& op, const RowGroup* groups, int count) {
  using Inputs = typename B::Inputs;
  const int blocks = groups->weight.padded_inputs / kPanel, panels = groups->weight.panels;
  const int width = op.gated() ? kPanel / 2 : kPanel;
  int most_tiles = 0;
  for (int group = 0; group < count; ++group) most_tiles = std::max(most_tiles, ceil_div(groups[group].rows, B::kRows));
  const int slices = most_tiles == 1 ? 1 : ceil_div(blocks, kSliceBytes / sizeof(typename B::Weights));
  const size_t carried_bytes = slices > 1 ? sizeof(float[kPanel]) * op.rows * panels : 0;
  char* scratch = pool.scratch(carried_bytes + sizeof(Inputs) * op.rows * blocks);
  auto* carried = reinterpret_cast<float (*)[kPanel]>(scratch);
  auto* staged = reinterpret_cast<Inputs*>(scratch + carried_bytes);

  pool.run(count * most_tiles, [&](int task, int) {
    const RowGroup& group = groups[task / most_tiles];
    const Tiling tiling(group.rows, B::kRows);
    const int tile = task % most_tiles;
    const int64_t first = group.first + tiling.first(tile), rows = tile < tiling.tiles ? tiling.rows(tile) : 0;
    for (int r = 0; r < rows; ++r) {
      const float* x = op.x + (op.source ? op.source[first + r] : first + r) * op.inputs;
      for (int block = 0, k = 0; block < blocks; ++block) {
        Vec values[kPanel / kLanes];
        UNROLL for (int v = 0; v < kPanel / kLanes; ++v, k += kLanes) values[v] = load_some(x + k, op.inputs - k);
        B::stage(values, staged[first * blocks + block * rows + r]);
      }
    }
  });

  for (int slice = 0; slice < slices; ++slice) pool.run(count * panels, [&](int task, int thread) {
    const int panel = task % panels, start = blocks * slice / slices, end = blocks * (slice + 1) / slices;
    const RowGroup& group = groups[task / panels];
    const Tiling tiling(group.rows, B::kRows);
    const auto weights_of = [&](int task) {
      const auto* matrix = static_cast<const typename B::Weights*>(groups[task / panels].weight.data);
      return matrix + int64_t(task % panels) * blocks + start;
    };
    const auto *weights = weights_of(task), *coming = task + 1 < count * panels ? weights_of(task + 1) : weights + blocks;
    // One pass over a panel is bound by memory, and needs only enough of a lead to hide its latency.
    const bool one_pass = tiling.tiles == 1 && tile_vectors<B>(group.rows, kPanel) * kLanes == kPanel;
    const void* ahead = one_pass ? reinterpret_cast<const char*>(weights) + 8192 : reinterpret_cast<const char*>(coming);
    Prefetch next(ahead, tiling.tiles, one_pass, B::kLine);
    for (int tile = 0; tile < tiling.tiles; ++tile) {
      const int first = group.first + tiling.first(tile), rows = tiling.rows(tile);
      for (int r = 0; r < rows && end == blocks; ++r)
        for (int column = 0; column < width; column += 16)
          __builtin_prefetch(op.out + int64_t(first + r) * op.outputs + panel * width + column, 1);
      alignas(64) float whole[B::kRows][kPanel];
      auto* sums = slices > 1 ? carried + int64_t(panel) * op.rows + first : whole;
      const Inputs* inputs = staged + int64_t(first) * blocks + start * rows;
      with_rows<B::kRows>(rows, [&](auto R) {
        next = linear_tile<B, R>(inputs, weights, end - start, sums, next, slice > 0, pool.readahead(thread));
      });
      if (end == blocks) finish_tile(op, group.weight.bias, sums, first, rows, panel, width);
    }
  });
}

void grouped_linear(Pool& pool, const Linear& op, const RowGroup* groups, int count) {
  const Storage storage = groups->weight.storage;
  if (storage == Storage::f32) linear_with<FloatBlocks<Float32>>(pool, op, groups, count);
  else if (storage == Storage::int8) linear_with<Int8Blocks>(pool, op, groups, count);
#ifdef MARC_DOT_PRODUCTS
  else if (storage == Storage::compact) linear_with<CompactBlocks>(pool, op, groups, count);
#endif
  else if (op.exact) linear_with<FloatBlocks<Widened>>(pool, op, groups, count);
  else linear_with<FloatBlocks<BFloat16>>(pool, op, groups, count);
}

void linear(Pool& pool, const Linear& op) {
  const RowGroup all{op.weight, 0, op.rows};
  if (op.rows) grouped_linear(pool, op, &all, 1);
}
