// Paged attention. Each query folds its pages from left to right into a running softmax, whichever other
// queries read a page with it, so its result is the same in prefill, in decode and in any batch.

constexpr int kAttentionRows = 6;

// A query's running softmax, in base 2.
struct Softmax {
  Vec total;        // of the weights so far, by lane
  float reference;  // the score that has weight 1
  int position;
};

// The reference moves only when a score passes it by this much, which spares most pages a horizontal
// maximum and a rescaling of the sums.
constexpr float kHeadroom = 8;

// Turns a page's scores into weights.
template <class T>
INLINE void weigh(const float* raw, float scale, int visible, Softmax& softmax, float* sums, int size, T* weights) {
  Vec scores[kPage / kLanes], top = splat(-kInfinity);
  UNROLL for (int v = 0; v < kPage / kLanes; ++v) {
    scores[v] = load(raw + v * kLanes) * splat(scale);
    if (visible < kPage) scores[v] = lane_numbers() < splat(visible - v * kLanes) ? scores[v] : splat(-kInfinity);
    top = larger(top, scores[v]);
  }
  if (any_at_least(top, splat(softmax.reference + kHeadroom))) {
    const float reference = max_of(top);
    const Vec shrink = exp2(splat(softmax.reference - reference));
    softmax.reference = reference;
    softmax.total *= shrink;
    for (int i = 0; i < size; i += kLanes) store(sums + i, load(sums + i) * shrink);
  }
  UNROLL for (int v = 0; v < kPage / kLanes; ++v) {
    const Vec weight = exp2(scores[v] - splat(softmax.reference));
    softmax.total += weight;
    store(weights + v * kLanes, weight);
  }
}

// Adds weights * values to the sums, V vectors of columns at a time and then narrower, from `column` on.
template <class P, int R, int V>
INLINE void add_values(const typename P::Left* weights, const typename P::Right* values, int tokens, int size,
                       int column, float* out, Prefetch& next) {
  for (; column + V * kLanes <= size; column += V * kLanes) {
    Vec sums[R][V];
    UNROLL for (int r = 0; r < R; ++r) UNROLL for (int v = 0; v < V; ++v)
      sums[r][v] = load(out + r * size + column + v * kLanes);
    multiply<P>(sums, weights, kPage, values + column * P::kDepth, size, tokens, next);
    UNROLL for (int r = 0; r < R; ++r) UNROLL for (int v = 0; v < V; ++v)
      store(out + r * size + column + v * kLanes, sums[r][v]);
  }
  if constexpr (V * kLanes > 16) add_values<P, R, V / 2>(weights, values, tokens, size, column, out, next);
}

template <class P, int R>
__attribute__((noinline)) Prefetch fold_page(const typename P::Left* queries, const typename P::Right* keys, int size,
                                             float scale, int position, Softmax* softmax, float* sums, Prefetch next) {
  alignas(64) float scores[R][kPage];
  alignas(64) typename P::Left weights[R * kPage];
  constexpr int V = tile_vectors(R, kPage);
  for (int token = 0; token < kPage; token += V * kLanes) {
    Vec tile[R][V] = {};
    multiply<P>(tile, queries, size, keys + token * P::kDepth, kPage, size, next);
    UNROLL for (int r = 0; r < R; ++r) UNROLL for (int v = 0; v < V; ++v)
      store(scores[r] + token + v * kLanes, tile[r][v]);
  }
  int tokens = 0;
  UNROLL for (int r = 0; r < R; ++r) {
    const int visible = std::min(softmax[r].position - position + 1, kPage);
    weigh(scores[r], scale, visible, softmax[r], sums + r * size, size, weights + r * kPage);
    tokens = std::max(tokens, visible);
  }
  add_values<P, R, tile_vectors(R, kMaxHeadSize)>(weights, keys + kPage * size, tokens, size, 0, sums, next);
  return next;
}

template <class P>
void attention_with(Pool& pool, const Attention& op) {
  using Left = typename P::Left;
  using Right = typename P::Right;
  const Plan& plan = *op.plan;
  const int size = op.cache.size, heads = op.cache.heads, siblings = op.query_heads / heads;
  const int most = Plan::kGroupRows * siblings;
  const size_t page_bytes = 2 * kPage * size * sizeof(Right), room = most * (sizeof(Softmax) + 8 * size);
  const float scale = kLog2e / std::sqrt(float(size));
  char* scratch = pool.scratch(room * pool.size());

  pool.run(int(plan.groups.size()) * heads, [&](int task, int thread) {
    const Plan::Group& group = plan.groups[task / heads];
    const Plan::Visit* visits = &plan.visits[group.first_visit];
    const int head = task % heads, count = group.rows * siblings;
    auto* softmax = reinterpret_cast<Softmax*>(scratch + room * thread);
    auto* sums = reinterpret_cast<float*>(softmax + most);
    auto* queries = reinterpret_cast<Left*>(sums + most * size);
    auto row_of = [&](int q) -> const Plan::Row& { return plan.rows[group.first_row + q / siblings]; };
    auto offset_of = [&](int q) { return (int64_t(row_of(q).index) * op.query_heads + head * siblings + q % siblings) * size; };

    for (int q = 0; q < count; ++q) {
      softmax[q] = {Vec{}, -kInfinity, row_of(q).position};
      const float* query = op.query + offset_of(q);
      for (int i = 0; i < size; i += kLanes) {
        store(queries + q * size + i, load(query + i));
        store(sums + q * size + i, Vec{});
      }
    }
    for (int v = 0; v < group.visits; ++v) {
      const Plan::Visit& visit = visits[v];
      const Right* keys = keys_of<Right>(op.cache, visit.page, head);
      Prefetch next;
      if (v + 1 < group.visits) {
        next.at = reinterpret_cast<const char*>(keys_of<Right>(op.cache, visits[v + 1].page, head));
        next.end = next.at + page_bytes;
      }
      const Tiling tiling(visit.count * siblings, kAttentionRows);
      for (int tile = 0; tile < tiling.tiles; ++tile) {
        const int q = visit.first * siblings + tiling.first(tile);
        with_rows<kAttentionRows>(tiling.rows(tile), [&](auto R) {
          next = fold_page<P, R>(queries + q * size, keys, size, scale, visit.position, softmax + q, sums + q * size, next);
        });
      }
    }
    for (int q = 0; q < count; ++q) {
      const Vec inverse = splat(1 / sum_of(softmax[q].total));
      float* out = op.out + offset_of(q);
      for (int i = 0; i < size; i += kLanes) store(out + i, load(sums + q * size + i) * inverse);
    }
  });
}

void attention(Pool& pool, const Attention& op) {
  op.cache.storage == Storage::f32 ? attention_with<Float32>(pool, op) : attention_with<BFloat16>(pool, op);
}
