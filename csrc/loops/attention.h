// Paged attention. Each query folds its pages from left to right into a running softmax, whichever other
// queries read a page with it, so its result is the same in prefill, in decode and in any batch.

// How many pages ahead of its reading a thread fetches. Past a task's end, they are the next task's.
constexpr int kLead = 2;

// A query's running softmax, in base 2.
struct Softmax {
  Vec total;        // of the weights so far, by lane
  float reference;  // the score that has weight 1
  int first, last;  // the positions that it sees
};

// The reference moves only when a score passes it by this much, which spares most pages a horizontal
// maximum and a rescaling of the sums.
constexpr float kHeadroom = 8;

template <class P, int R>
NOINLINE Prefetch score(const typename P::Left* queries, const typename P::Right* keys, int size, float* scores,
                        Prefetch next) {
  constexpr int V = tile_vectors<P>(R, kPage);
  for (int token = 0; token < kPage; token += V * kLanes) {
    Vec tile[R][V] = {};
    for (int k = 0; k < size; k += 16)
      multiply<P>(tile, queries + k, size, keys + k * kPage + token * P::kDepth, kPage, 16, next);
    UNROLL for (int r = 0; r < R; ++r) UNROLL for (int v = 0; v < V; ++v)
      store(scores + r * kPage + token + v * kLanes, tile[r][v]);
  }
  return next;
}

// Turns one query's scores for a page into weights. It sees the tokens from `hidden` to before `visible`.
template <class T>
INLINE void weigh(const float* raw, int hidden, int visible, Softmax& softmax, float* sums, int size, T* weights) {
  Vec scores[kPage / kLanes], top;
  UNROLL for (int v = 0; v < kPage / kLanes; ++v) {
    scores[v] = load(raw + v * kLanes);
    if (visible < kPage) scores[v] = lane_numbers() < splat(visible - v * kLanes) ? scores[v] : splat(-kInfinity);
    if (hidden > 0) scores[v] = lane_numbers() < splat(hidden - v * kLanes) ? splat(-kInfinity) : scores[v];
    top = v ? larger(top, scores[v]) : scores[v];
  }
  if (any_at_least(top, splat(softmax.reference + kHeadroom))) {
    const float reference = max_of(top);
    const Vec shrink = exp2(splat(softmax.reference - reference));
    softmax.reference = reference;
    softmax.total *= shrink;
    for (int i = 0; i < size; i += kLanes) store(sums + i, load(sums + i) * shrink);
  }
  const Vec reference = splat(softmax.reference);
  Vec total = softmax.total;
  constexpr auto power = std::is_same_v<T, bf16> ? rough_exp2 : exp2;
  UNROLL for (int v = 0; v < kPage / kLanes; v += 2) {
    const Vec first = power(scores[v] - reference), second = power(scores[v + 1] - reference);
    total += first + second;
    store_two(weights + v * kLanes, first, second);
  }
  softmax.total = total;
}

// Adds weights * values to the sums, V vectors of columns at a time and then narrower, from `column` on.
template <class P, int R, int V>
NOINLINE Prefetch add_values(const typename P::Left* weights, const typename P::Right* values, int size,
                             int column, float* out, Prefetch next) {
  for (; column + V * kLanes <= size; column += V * kLanes) {
    Vec sums[R][V];
    UNROLL for (int r = 0; r < R; ++r) UNROLL for (int v = 0; v < V; ++v)
      sums[r][v] = load(out + r * size + column + v * kLanes);
    multiply<P>(sums, weights, kPage, values + column * P::kDepth, size, kPage, next);
    UNROLL for (int r = 0; r < R; ++r) UNROLL for (int v = 0; v < V; ++v)
      store(out + r * size + column + v * kLanes, sums[r][v]);
  }
  if constexpr (V * kLanes > 16)
    if (column < size) return add_values<P, R, V / 2>(weights, values, size, column, out, next);
  return next;
}

// Folds one page into `count` queries, while it fetches the page `coming`.
template <class P>
INLINE void fold_page(const typename P::Left* queries, int count, const typename P::Right* keys, int size,
                      int position, Softmax* softmax, float* sums, const typename P::Right* coming) {
  // Queries in a tile of scores, in a tile of sums, and in one pass through both.
  constexpr int kScoreRows = P::kTile / 2, kSumRows = std::min(kScoreRows, 6), kFoldRows = 2 * kScoreRows;
  alignas(64) float scores[kFoldRows * kPage];
  alignas(64) typename P::Left weights[kFoldRows * kPage];
  Prefetch next_keys(coming, ceil_div(count, kScoreRows), true);
  Prefetch next_values(coming + kPage * size, ceil_div(count, kSumRows), true);
  for (int first = 0; first < count; first += kFoldRows) {
    const int rows = std::min(count - first, kFoldRows);
    for (int q = 0; q < rows; q += kScoreRows)
      with_rows<kScoreRows>(std::min(rows - q, kScoreRows), [&](auto R) {
        next_keys = score<P, R>(queries + (first + q) * size, keys, size, scores + q * kPage, next_keys);
      });
    for (int q = 0; q < rows; ++q) {
      Softmax& state = softmax[first + q];
      const int hidden = state.first - position, visible = state.last - position + 1;
      weigh(scores + q * kPage, hidden, visible, state, sums + (first + q) * size, size, weights + q * kPage);
    }
    for (int q = 0; q < rows; q += kSumRows)
      with_rows<kSumRows>(std::min(rows - q, kSumRows), [&](auto R) {
        next_values = add_values<P, R, tile_vectors<P>(R, kMaxHeadSize)>(
            weights + q * kPage, keys + kPage * size, size, 0, sums + (first + q) * size, next_values);
      });
  }
}

template <class P>
void attention_with(Pool& pool, const Attention& op) {
  using Left = typename P::Left;
  using Right = typename P::Right;
  const Plan& plan = *op.plan;
  const int size = op.cache.size, heads = op.cache.heads, siblings = op.query_heads / heads;
  const int most = Plan::kGroupRows * siblings;
  const size_t room = most * (sizeof(Softmax) + 8 * size);
  const float scale = kLog2e / op.divisor;
  char* scratch = pool.scratch(room * pool.size());
  const int tasks = int(plan.groups.size()) * heads;
  auto page_of = [&](int task, int v) {
    const Plan::Group& group = plan.groups[task / heads];
    return keys_of<Right>(op.cache, plan.visits[group.first_visit + std::min(v, group.visits - 1)].page, task % heads);
  };

  pool.run(tasks, [&](int task, int thread) {
    const Plan::Group& group = plan.groups[task / heads];
    const Plan::Visit* visits = &plan.visits[group.first_visit];
    const int head = task % heads, count = group.rows * siblings;
    auto* softmax = reinterpret_cast<Softmax*>(scratch + room * thread);
    auto* sums = reinterpret_cast<float*>(softmax + most);
    auto* queries = reinterpret_cast<Left*>(sums + most * size);
    auto row_of = [&](int q) -> const Plan::Row& { return plan.rows[group.first_row + q / siblings]; };
    auto offset_of = [&](int q) {
      return (int64_t(row_of(q).index) * op.query_heads + head * siblings + q % siblings) * size;
    };

    for (int q = 0; q < count; ++q) {
      softmax[q] = {Vec{}, -kInfinity, row_of(q).first, row_of(q).position};
      if (op.sinks) {  // like a first token, whose value is 0
        softmax[q].reference = kLog2e * op.sinks[head * siblings + q % siblings];
        softmax[q].total[0] = 1;
      }
      const float* query = op.query + offset_of(q);
      for (int i = 0; i < size; i += kLanes) {
        store(queries + q * size + i, load(query + i) * splat(scale));
        store(sums + q * size + i, Vec{});
      }
    }
    for (int v = 0; v < group.visits; ++v) {
      const Plan::Visit& visit = visits[v];
      const int q = visit.first * siblings, beyond = v + kLead - group.visits;
      const Right* coming = beyond < 0 ? page_of(task, v + kLead) : page_of(std::min(task + 1, tasks - 1), beyond);
      fold_page<P>(queries + q * size, visit.count * siblings, keys_of<Right>(op.cache, visit.page, head), size,
                   visit.position, softmax + q, sums + q * size, coming);
    }
    for (int q = 0; q < count; ++q) {
      const Vec inverse = splat(1 / sum_of(softmax[q].total));
      float* out = op.out + offset_of(q);
      for (int i = 0; i < size; i += kLanes) store(out + i, load(sums + q * size + i) * inverse);
    }
  });
}

void attention(Pool& pool, const Attention& op) {
  for (int thread = 0; thread < pool.size(); ++thread) pool.readahead(thread).reset();
  op.cache.storage == Storage::f32 ? attention_with<Float32>(pool, op) : attention_with<BFloat16>(pool, op);
}
