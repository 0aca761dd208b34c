// Operations on one row at a time.

// Up to eight rows make one task: a smaller one costs more to hand over than to do.
template <class Work>
void for_rows(Pool& pool, int rows, const Work& work) {
  pool.run(ceil_div(rows, 8), [&](int task, int) {
    for (int row = task * 8; row < std::min(rows, task * 8 + 8); ++row) work(int64_t(row));
  });
}

// Where element (k, column) of a matmul's right matrix lies.
template <class T>
INLINE int64_t interleaved(int k, int column, int columns) {
  constexpr int depth = 4 / sizeof(T);
  return (int64_t(k / depth) * columns + column) * depth + k % depth;
}

template <class T>
void unpack_output(const Matrix& weight, int output, int width, float* out) {
  const T* panel = static_cast<const T*>(weight.data) + int64_t(output / kPanel) * weight.padded_inputs * kPanel;
  for (int k = 0; k < width; ++k) out[k] = widen(panel[interleaved<T>(k, output % kPanel, kPanel)]);
}

#ifdef MARC_DOT_PRODUCTS
void expand_output(const Matrix& weight, int output, int width, float* out) {
  const int64_t blocks = weight.padded_inputs / kPanel;
  const auto* panel = static_cast<const CompactBlock*>(weight.data) + output / kPanel * blocks;
  bf16 block[kBlock];
  for (int k = 0; k < width; ++k) {
    if (k % kPanel == 0) expand(panel[k / kPanel], block);
    out[k] = widen(block[interleaved<bf16>(k % kPanel, output % kPanel, kPanel)]);
  }
}
#endif

void embed(Pool& pool, const Embed& op) {
  const Storage storage = op.weight.storage;
  auto read = storage == Storage::f32 ? unpack_output<float> : unpack_output<bf16>;
  with_integers(storage, [&](auto S) { read = dequantize_output<S>; });
#ifdef MARC_DOT_PRODUCTS
  if (storage == Storage::compact) read = expand_output;
#endif
  for_rows(pool, op.rows.count, [&](int64_t row) {
    read(op.weight, op.tokens.of(op.rows.slot[row])[op.rows.position[row]], op.width, op.out + row * op.width);
  });
}

INLINE float inverse_rms(const float* x, int width, float eps) {
  Vec squares{};
  for (int i = 0; i < width; i += kLanes) {
    const Vec value = load_some(x + i, width - i);
    squares = madd(value, value, squares);
  }
  return 1 / std::sqrt(sum_of(squares) / width + eps);
}

// A function of its own, since a loop that reads an op's fields as it stores is not vectorized.
INLINE void scale_by(const float* x, float factor, const float* scale, int width, float* out) {
  for (int i = 0; i < width; ++i) out[i] = x[i] * factor * scale[i];
}

void add_norm(Pool& pool, const AddNorm& op) {
  for_rows(pool, op.rows, [&](int64_t row) {
    const int width = op.width;
    const float keep = op.residual_gain, gain = op.delta_gain, *delta_scale = op.delta_scale;
    float *residual = op.residual + row * width, *out = op.out + row * width;
    if (const float* delta = op.delta ? op.delta + row * width : nullptr; delta && delta_scale) {
      const float factor = gain * inverse_rms(delta, width, op.eps);
      for (int i = 0; i < width; ++i) residual[i] = residual[i] * keep + delta[i] * factor * delta_scale[i];
    } else if (delta) {
      for (int i = 0; i < width; ++i) residual[i] = residual[i] * keep + delta[i] * gain;
    } else if (keep != 1) {
      for (int i = 0; i < width; ++i) residual[i] *= keep;
    }
    if (op.scale) scale_by(residual, inverse_rms(residual, width, op.eps), op.scale, width, out);
    else std::copy_n(residual, width, out);
  });
}

// A row of logits is long, so each is a task. tanh(u) is 2 / (1 + e^-2u) - 1.
void soft_cap(Pool& pool, const SoftCap& op) {
  pool.run(op.rows, [&](int row, int) {
    float* x = op.x + int64_t(row) * op.width;
    for (int i = 0; i < op.width; i += kLanes) {
      const Vec twice = load_some(x + i, op.width - i) * splat(2 / op.cap);
      store_some(x + i, splat(2 * op.cap) / one_plus_decay(twice) - splat(op.cap), op.width - i);
    }
  });
}

// Hands out a row's query, key or value heads in order, each normed if there is a norm.
class NormedHeads {
 public:
  NormedHeads(const float* heads, int size, HeadNorm norm, float eps)
      : next_(heads), size_(size), norm_(norm), eps_(eps) {}

  INLINE const float* next() {
    const float* head = next_;
    next_ += size_;
    if (!norm_.scale) return head;
    if (offset_ == 0) inverse_ = inverse_rms(head, norm_.width, eps_);
    scale_by(head, inverse_, norm_.scale + offset_, size_, normed_);
    if ((offset_ += size_) == norm_.width) offset_ = 0;
    return normed_;
  }

 private:
  const float* next_;
  int size_, offset_ = 0;
  HeadNorm norm_;
  float eps_, inverse_ = 0, normed_[kMaxHeadSize];
};

INLINE void rotate(const float* head, const float* rotary, int rotated, int size, float* __restrict out) {
  for (int i = 0, half = rotated / 2; i < half; ++i) {
    out[i] = head[i] * rotary[i] - head[half + i] * rotary[half + i];
    out[half + i] = head[half + i] * rotary[i] + head[i] * rotary[half + i];
  }
  for (int i = rotated; i < size; ++i) out[i] = head[i];
}

template <class T>
INLINE T* keys_of(const Cache& cache, int page, int head) {
  return static_cast<T*>(cache.data) + (int64_t(page) * cache.heads + head) * 2 * kPage * cache.size;
}

template <class T>
void rope_store_as(Pool& pool, const RopeStore& op) {
  const int size = op.cache.size, heads = op.cache.heads;
  for_rows(pool, op.rows.count, [&](int64_t row) {
    const float* qkv = op.qkv + row * (op.query_heads + 2 * heads) * size;
    const int64_t position = op.rows.position[row];
    const float* rotary = op.rotary + position * op.rotated;
    NormedHeads query_heads(qkv, size, op.query_norm, op.eps);
    NormedHeads key_heads(qkv + op.query_heads * size, size, op.key_norm, op.eps);
    NormedHeads value_heads(qkv + (op.query_heads + heads) * size, size, op.value_norm, op.eps);
    for (int head = 0; head < op.query_heads; ++head) {
      float* query = op.query + (row * op.query_heads + head) * size;
      rotate(query_heads.next(), rotary, op.rotated, size, query);
      if (op.query_gain) {
        const Vec gain = splat(op.query_gain[position]);
        for (int i = 0; i < size; i += kLanes) store(query + i, load(query + i) * gain);
      }
    }

    const int page = op.rows.kv_index[row] / kPage, token = op.rows.kv_index[row] % kPage;
    for (int head = 0; head < heads; ++head) {
      float rotated[kMaxHeadSize];
      T key[kMaxHeadSize], value[kMaxHeadSize];
      rotate(key_heads.next(), rotary, op.rotated, size, rotated);
      const float* normed = value_heads.next();
      for (int i = 0; i < size; i += kLanes) {
        store(key + i, load(rotated + i));
        store(value + i, load(normed + i));
      }
      T* keys = keys_of<T>(op.cache, page, head);
      T* values = keys + kPage * size + interleaved<T>(token, 0, size);
      constexpr int depth = 4 / sizeof(T);
      for (int i = 0; i < size; i += depth) std::memcpy(keys + i * kPage + token * depth, key + i, 4);
      for (int i = 0; i < size; ++i) values[i * depth] = value[i];
    }
  });
}

void rope_store(Pool& pool, const RopeStore& op) {
  op.cache.storage == Storage::f32 ? rope_store_as<float>(pool, op) : rope_store_as<bf16>(pool, op);
}
