// Sampling with no sort: top-k and top-p each find a floor on the tokens' weights by bisection.

// Arrays are padded to whole strides, so that a pass can keep four independent sums.
constexpr int kStride = 4 * kLanes;

// The tokens still in the draw, in order of id, with weights from 0 to 1.
struct Candidates {
  float* weights;
  int32_t* ids;
  int count;
  bool whole = true;  // still the whole vocabulary, so `ids` is unused

  int id(int i) const { return whole ? i : ids[i]; }

  // The number, or else the weight, of the tokens in [first, end) that reach `floor`.
  template <bool Number>
  float measure(float floor, int first, int end) const {
    Vec sums[4] = {};
    for (int i = first; i < end; i += kStride) UNROLL for (int v = 0; v < 4; ++v) {
        const Vec weight = load(weights + i + v * kLanes);
        sums[v] += weight >= splat(floor) ? (Number ? splat(1) : weight) : Vec{};
      }
    return sum_of((sums[0] + sums[1]) + (sums[2] + sums[3]));
  }

  void drop_below(float floor) {
    int kept = 0;
    for (int i = 0; i < count; i += kLanes) {
      if (!any_at_least(load(weights + i), splat(floor))) continue;
      for (int j = i; j < std::min(i + kLanes, count); ++j) {
        const float weight = weights[j];
        weights[kept] = weight;
        ids[kept] = id(j);
        kept += weight >= floor;
      }
    }
    std::fill(weights + kept, weights + round_up(kept, kStride), 0.f);
    count = kept;
    whole = false;
  }

  // Keeps the fewest heaviest tokens, with their ties, that measure at least `target`.
  template <bool Number>
  void keep(float target) {
    // Positive floats are ordered as their bits are. Most of the vocabulary goes in a few coarse passes.
    auto floor = [](uint32_t bits) { return load<float>(&bits); };
    auto enough = [&](uint32_t bits) { return measure<Number>(floor(bits), 0, count) >= target; };
    uint32_t low = 1u << 23, high = (127u << 23) + 1;
    for (uint32_t halvings = 4; halvings < 127; halvings += halvings / 2) {
      const uint32_t bits = (127 - halvings) << 23;
      if (enough(bits)) {
        low = bits;
        break;
      }
      high = bits;
    }
    drop_below(floor(low));
    while (high - low > 1) {
      const uint32_t middle = low + (high - low) / 2;
      (enough(middle) ? low : high) = middle;
    }
    drop_below(floor(low));
  }

  int draw(float uniform) const {
    double total = 0;
    for (int i = 0; i < count; i += kStride) total += measure<false>(0, i, i + kStride);
    double left = total * uniform;
    int i = 0;
    for (; i + kStride < count; i += kStride) {
      const float stride = measure<false>(0, i, i + kStride);
      if (stride > left) break;
      left -= stride;
    }
    for (; i < count; ++i)
      if ((left -= weights[i]) < 0) return id(i);
    while (weights[--i] == 0) {}  // rounding carried the draw past the end
    return id(i);
  }
};

INLINE float largest(const float* values, int padded) {
  Vec top[4] = {splat(-kInfinity), splat(-kInfinity), splat(-kInfinity), splat(-kInfinity)};
  for (int i = 0; i < padded; i += kStride) UNROLL for (int v = 0; v < 4; ++v)
      top[v] = larger(top[v], load(values + i + v * kLanes));
  return max_of(larger(larger(top[0], top[1]), larger(top[2], top[3])));
}

float log_sum_exp(const float* values, int padded) {
  const float top = largest(values, padded);
  double total = 0;
  for (int i = 0; i < padded; i += kStride) {
    Vec sum{};
    UNROLL for (int v = 0; v < 4; ++v) sum += exp2((load(values + i + v * kLanes) - splat(top)) * splat(kLog2e));
    total += sum_of(sum);
  }
  return top + float(std::log(total));
}

// Returns whether every logit is a number.
bool copy_logits(const float* logits, int vocabulary, int padded, float* out) {
  Ints broken{};
  for (int i = 0; i < padded; i += kLanes) {
    const Vec value = load_some(logits + i, vocabulary - i, -kInfinity);
    broken |= value != value;
    store(out + i, value);
  }
  return sum_of(__builtin_convertvector(broken, Vec)) == 0;
}

void apply_mask(const uint32_t* mask, int vocabulary, float* scores) {
  for (int word = 0; word < ceil_div(vocabulary, 32); ++word) {
    if (mask[word] == 0) std::fill_n(scores + word * 32, 32, -kInfinity);
    else for (uint32_t barred = ~mask[word]; barred; barred &= barred - 1)
      scores[word * 32 + __builtin_ctz(barred)] = -kInfinity;
  }
}

// The frequency and presence penalties, for the tokens from `first` to `end`. `counts` may hold anything.
void penalize_reply(const Settings& settings, const int32_t* first, const int32_t* end, int vocabulary, float* counts,
                    float* scores) {
  auto each = [&](auto visit) {
    for (const int32_t* token = first; token < end; ++token)
      if (uint32_t(*token) < uint32_t(vocabulary)) visit(counts[*token], scores[*token]);
  };
  each([](float& count, float&) { count = 0; });
  each([](float& count, float&) { count += 1; });
  each([&](float& count, float& score) {
    if (count > 0) score -= settings.frequency * count + settings.presence;
    count = 0;
  });
}

// `scores` has room for three padded vocabularies: the scores, the candidates' ids, and a spare.
int sample_row(const Sample& op, int at, int slot, int position, float* scores, int padded) {
  const Settings& settings = op.settings[at];
  const float* logits = op.logits + int64_t(at) * op.vocabulary;
  if (!copy_logits(logits, op.vocabulary, padded, scores)) return -1;
  if (settings.normalize) op.normalizer[at] = log_sum_exp(scores, padded);
  const int32_t* history = op.tokens.of(slot);
  float* spare = scores + 2 * padded;
  if (const int count = settings.biases) {
    const TokenBias* biases = op.biases + int64_t(slot) * op.most_biases;
    for (int i = 0; i < count; ++i)
      if (biases[i].token >= 0 && biases[i].token < op.vocabulary) scores[int(biases[i].token)] += biases[i].value;
    std::copy_n(scores, padded, spare);
    logits = spare;
  }
  if (settings.penalty != 1) {
    for (int i = 0; i <= position; ++i) {
      const uint32_t token = history[i];
      if (token >= uint32_t(op.vocabulary)) continue;
      scores[token] = logits[token] < 0 ? logits[token] * settings.penalty : logits[token] / settings.penalty;
    }
  }
  if (settings.frequency != 0 || settings.presence != 0)
    penalize_reply(settings, history + int(settings.reply_start), history + position + 1, op.vocabulary, spare, scores);
  if (const int64_t line = settings.mask)
    apply_mask(op.masks + line * ceil_div(op.vocabulary, 32), op.vocabulary, scores);

  const float top = largest(scores, padded);
  if (!std::isfinite(top)) return -1;
  if (!(settings.temperature > 1e-30f)) {
    int i = 0;
    while (!any_at_least(load(scores + i), splat(top))) i += kLanes;
    while (scores[i] != top) ++i;
    return i;
  }
  const Vec scale = splat(kLog2e / std::min(settings.temperature, 1e30f));
  for (int i = 0; i < padded; i += kLanes) store(scores + i, exp2((load(scores + i) - splat(top)) * scale));
  Candidates candidates{scores, reinterpret_cast<int32_t*>(scores + padded), op.vocabulary};
  if (settings.min_p > 0) candidates.drop_below(std::min(settings.min_p, 1.f));
  if (settings.top_k >= 1 && settings.top_k < op.vocabulary) candidates.keep<true>(settings.top_k);
  if (settings.top_p < 1)
    candidates.keep<false>(std::max(settings.top_p * candidates.measure<false>(0, 0, candidates.count), 1.f));
  return candidates.draw(settings.uniform);
}

void sample(Pool& pool, const Sample& op) {
  const int padded = round_up(op.vocabulary, 64);
  auto* scratch = reinterpret_cast<float*>(pool.scratch(sizeof(float) * 3 * padded * pool.size()));
  pool.run(op.sampled, [&](int at, int thread) {
    const int row = op.sampled_row[at];
    float* scores = scratch + int64_t(thread) * 3 * padded;
    op.drawn[at] = sample_row(op, at, op.rows.slot[row], op.rows.position[row], scores, padded);
  });
  // Only now, since one sequence may have several sampled rows, and the later ones read what the earlier overwrite.
  for (int at = 0; at < op.sampled; ++at) {
    const int row = op.sampled_row[at];
    op.tokens.of(op.rows.slot[row])[op.rows.position[row] + 1] = std::max(op.drawn[at], 0);
  }
}
