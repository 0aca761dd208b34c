// A mixture of experts. Each pair of a row and one of its experts is a row of two matmuls. The pairs are sorted by
// expert, so that an expert's weights are read once, and a row then sums its pairs from the best expert down.

struct Route {
  int expert, place;  // the place is among the sorted pairs
  float weight;
};

// The best experts, the lowest number first among equals, and their softmax. A NaN spoils every weight.
void route(const Experts& op, const float* scores, Route* routes) {
  float total = 0;
  for (int expert = 0; expert < op.experts; ++expert) {
    if (std::isnan(scores[expert])) total = scores[expert];
    int at = std::min(expert, op.chosen);
    for (; at > 0 && scores[expert] > scores[routes[at - 1].expert]; --at)
      if (at < op.chosen) routes[at] = routes[at - 1];
    if (at < op.chosen) routes[at].expert = expert;
  }
  const float best = scores[routes[0].expert];
  for (int i = 0; i < op.chosen; ++i) routes[i].weight = std::exp(scores[routes[i].expert] - best);
  if (op.normalized) for (int i = 0; i < op.chosen; ++i) total += routes[i].weight;
  else for (int expert = 0; expert < op.experts; ++expert) total += std::exp(scores[expert] - best);
  for (int i = 0; i < op.chosen; ++i) routes[i].weight *= (op.gains ? op.gains[routes[i].expert] : 1) / total;
}

// Each expert that has rows multiplies them by its matrix. Neighbours that are stored alike share a call.
void multiply_by_expert(Pool& pool, const Linear& op, const Matrix* matrices, const int* ends, int experts) {
  RowGroup groups[kMaxExperts];
  int count = 0;
  for (int expert = 0, first = 0; expert < experts; first = ends[expert++]) {
    if (ends[expert] == first) continue;
    const Matrix &matrix = matrices[expert], &before = groups[0].weight;
    if (count && (matrix.storage != before.storage || matrix.grouping.size != before.grouping.size))
      grouped_linear(pool, op, groups, count), count = 0;
    groups[count++] = {matrix, first, ends[expert] - first};
  }
  grouped_linear(pool, op, groups, count);
}

void experts(Pool& pool, const Experts& op) {
  if (op.rows == 0) return;
  const int pairs = op.rows * op.chosen, width = op.width;
  std::vector<Route> routes(pairs);
  for_rows(pool, op.rows, [&](int64_t row) { route(op, op.scores + row * op.score_columns, &routes[row * op.chosen]); });

  int next[kMaxExperts + 1] = {};  // each expert's next free place, and so at last its end
  for (const Route& pair : routes) ++next[pair.expert + 1];
  for (int expert = 0; expert < op.experts; ++expert) next[expert + 1] += next[expert];
  std::vector<int32_t> source(pairs);
  for (int pair = 0; pair < pairs; ++pair) source[routes[pair].place = next[routes[pair].expert]++] = pair / op.chosen;

  const Linear gate_up{op.x, {}, op.hidden, width, op.hidden_width, pairs, op.activation, op.exact, source.data()};
  const Linear down{op.hidden, {}, op.results, op.hidden_width, width, pairs, Activation::none, op.exact};
  multiply_by_expert(pool, gate_up, op.gate_up, next, op.experts);
  multiply_by_expert(pool, down, op.down, next, op.experts);

  for_rows(pool, op.rows, [&](int64_t row) {
    float* out = op.out + row * width;
    std::fill_n(out, width, 0.f);
    const auto add = [=](const float* result, float weight) {
      for (int i = 0; i < width; ++i) out[i] += result[i] * weight;
    };
    for (int i = 0; i < op.chosen; ++i) {
      const Route& pair = routes[row * op.chosen + i];
      add(op.results + int64_t(pair.place) * width, pair.weight);
    }
    if (op.shared) add(op.shared + row * width, 1 / (1 + std::exp(-op.scores[row * op.score_columns + op.experts])));
  });
}
