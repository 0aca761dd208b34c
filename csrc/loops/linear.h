// x @ weight.T. The inputs are first staged as [tile][group of inputs][row], in the type that the
// matmul reads. Each task then takes one panel of weights past every tile, while it fetches the next.

// Two panels must fit the second-level cache. Longer ones are taken in slices, and the sums carried on.
constexpr int kSliceBytes = 192 << 10;

// How a tile multiplies one block of kPanel inputs.
template <class P>
struct FloatBlocks {
  static constexpr int kTile = P::kTile, kLine = 64;
  using Inputs = typename P::Left[kPanel];
  using Weights = typename P::Right[kBlock];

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

// How `linear` stages and multiplies floats, whose groups are single blocks. `IntegerGroups` is its like.
template <class B>
struct FloatGroups {
  static constexpr int kTile = B::kTile, kRows = kTile / 2, inputs = kPanel;
  static constexpr int input_bytes = sizeof(typename B::Inputs), weight_bytes = sizeof(typename B::Weights);
  static constexpr bool kUnpacks = false;
  static constexpr int unpacked_bytes = 0;

  explicit FloatGroups(const Grouping&) {}
  static int line() { return B::kLine; }

  static INLINE void stage(const float* x, int count, char* to, int row, int) {
    for (int k = 0; k < kPanel; k += 2 * kLanes)
      store_two(reinterpret_cast<typename B::Inputs*>(to)[row] + k, load_some(x + k, count - k),
                load_some(x + k + kLanes, count - k - kLanes));
  }

  template <int R>
  static NOINLINE Prefetch tile(const char* staged, const char* weights, int blocks, float (*out)[kPanel],
                                Prefetch next, bool carry, Readahead& later) {
    constexpr int V = tile_vectors<B>(R, kPanel);
    const auto* a = reinterpret_cast<const typename B::Inputs*>(staged);
    const auto* b = reinterpret_cast<const typename B::Weights*>(weights);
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
};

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

// Takes a slice of a panel past every tile of a row group.
template <class G>
INLINE void multiply_panel(const G& kind, const Linear& op, const RowGroup& group, int panel, const char* staged,
                           int start, int end, const char* weights, Prefetch next, float (*carried)[kPanel],
                           Readahead& later) {
  const int depth = group.weight.padded_inputs / kind.inputs, width = op.gated() ? kPanel / 2 : kPanel;
  const Tiling tiling(group.rows, G::kRows);
  for (int tile = 0; tile < tiling.tiles; ++tile) {
    const int first = group.first + tiling.first(tile), rows = tiling.rows(tile);
    for (int r = 0; r < rows && end == depth; ++r)
      for (int column = 0; column < width; column += 16)
        __builtin_prefetch(op.out + int64_t(first + r) * op.outputs + panel * width + column, 1);
    alignas(64) float whole[G::kRows][kPanel];
    auto* sums = carried ? carried + int64_t(panel) * op.rows + first : whole;
    const char* inputs = staged + (int64_t(first) * depth + start * rows) * kind.input_bytes;
    with_rows<G::kRows>(rows, [&](auto R) {
      next = kind.template tile<R>(inputs, weights, end - start, sums, next, start > 0, later);
    });
    if (end == depth) finish_tile(op, group.weight.bias, sums, first, rows, panel, width);
  }
}

// The row groups' matrices have one shape, one storage and one size of group.
template <class G>
void linear_with(Pool& pool, const Linear& op, const RowGroup* groups, int count) {
  const G first_kind(groups->weight.grouping);
  const int depth = groups->weight.padded_inputs / first_kind.inputs, panels = groups->weight.panels;
  int most_tiles = 0, most_bytes = 0;
  for (int group = 0; group < count; ++group) {
    const G kind(groups[group].weight.grouping);
    most_tiles = std::max(most_tiles, ceil_div(groups[group].rows, G::kRows));
    most_bytes = std::max(most_bytes, G::kUnpacks ? +kind.unpacked_bytes : +kind.weight_bytes);
  }
  const int slices = most_tiles == 1 ? 1 : ceil_div(depth, kSliceBytes / most_bytes);
  const size_t carried_bytes = slices > 1 ? sizeof(float[kPanel]) * op.rows * panels : 0;
  const size_t room = G::kUnpacks && most_tiles > 1 ? size_t(most_bytes) * ceil_div(depth, slices) : 0;
  char* unpacked = pool.scratch(room * pool.size() + carried_bytes + size_t(first_kind.input_bytes) * op.rows * depth);
  char* staged = unpacked + room * pool.size() + carried_bytes;
  auto* carried = slices > 1 ? reinterpret_cast<float (*)[kPanel]>(staged - carried_bytes) : nullptr;

  pool.run(count * most_tiles, [&](int task, int) {
    const RowGroup& group = groups[task / most_tiles];
    const G kind(group.weight.grouping);
    const Tiling tiling(group.rows, G::kRows);
    const int tile = task % most_tiles;
    const int64_t first = group.first + tiling.first(tile), rows = tile < tiling.tiles ? tiling.rows(tile) : 0;
    for (int r = 0; r < rows; ++r) {
      const float* x = op.x + (op.source ? op.source[first + r] : first + r) * op.inputs;
      for (int at = 0, k = 0; at < depth; ++at, k += kind.inputs)
        kind.stage(x + k, op.inputs - k, staged + (first * depth + at * rows) * kind.input_bytes, r, rows);
    }
  });

  for (int slice = 0; slice < slices; ++slice) pool.run(count * panels, [&](int task, int thread) {
    const int start = depth * slice / slices, end = depth * (slice + 1) / slices;
    const RowGroup& group = groups[task / panels];
    const G kind(group.weight.grouping);
    const auto weights_of = [&](int task) {
      const Matrix& matrix = groups[task / panels].weight;
      const int64_t before = int64_t(task % panels) * depth + start;
      return static_cast<const char*>(matrix.data) + before * G(matrix.grouping).weight_bytes;
    };
    const char *weights = weights_of(task), *coming = weights_of(std::min(task + 1, count * panels - 1));
    if (coming == weights) coming += int64_t(depth) * kind.weight_bytes;  // where the next matrix is likely to be
    const auto multiply = [&](const auto& kind, const char* from, Prefetch next) {
      multiply_panel(kind, op, group, task % panels, staged, start, end, from, next, carried, pool.readahead(thread));
    };
    const int tiles = ceil_div(group.rows, G::kRows);
    if constexpr (G::kUnpacks) if (tiles > 1) {
      kind.unpack(weights, end - start, unpacked + room * thread);
      return multiply(IntegerGroups<Storage::int8>(kind.grouping), unpacked + room * thread,
                      Prefetch(coming, 2 * tiles, false, kind.line()));
    }
    // One pass over a panel is bound by memory, and needs only enough of a lead to hide its latency.
    const bool one_pass = tiles == 1 && tile_vectors<G>(group.rows, kPanel) * kLanes == kPanel;
    multiply(kind, weights, Prefetch(one_pass ? weights + 8192 : coming, tiles, one_pass, kind.line()));
  });
}

void grouped_linear(Pool& pool, const Linear& op, const RowGroup* groups, int count) {
  const Storage storage = groups->weight.storage;
  if (storage >= Storage::int8)
    with_integers(storage, [&](auto S) { linear_with<IntegerGroups<S>>(pool, op, groups, count); });
  else if (storage == Storage::f32) linear_with<FloatGroups<FloatBlocks<Float32>>>(pool, op, groups, count);
#ifdef MARC_DOT_PRODUCTS
  else if (storage == Storage::compact) linear_with<FloatGroups<CompactBlocks>>(pool, op, groups, count);
#endif
  else if (op.exact) linear_with<FloatGroups<FloatBlocks<Widened>>>(pool, op, groups, count);
  else linear_with<FloatGroups<FloatBlocks<BFloat16>>>(pool, op, groups, count);
}

void linear(Pool& pool, const Linear& op) {
  const RowGroup all{op.weight, 0, op.rows};
  if (op.rows) grouped_linear(pool, op, &all, 1);
}
