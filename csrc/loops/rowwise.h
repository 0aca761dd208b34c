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

void dequantize_output(const Matrix& weight, int output, int width, float* out) {
  const int64_t blocks = weight.padded_inputs / kPanel;
  const auto* panel = static_cast<const Int8Block*>(weight.data) + output / kPanel * blocks;
  for (int k = 0, column = output % kPanel; k < width; ++k) {
    const Int8Block& block = panel[k / kPanel];
    out[k] = block.values[k % kPanel / 4][column][k % 4] * block.scales[column];
  }
}

void embed(Pool& pool, const Embed& op) {
  const Storage storage = op.weight.storage;
  auto read = storage == Storage::f32    ? unpack_output<float>
              : storage == Storage::bf16 ? unpack_output<bf16>
                                         : dequantize_output;
#ifdef MARC_DOT_PRODUCTS
  if (storage == Storage::compact) read = expand_output;
#endif
  for_rows(pool, op.rows.count, [&](int64_t row) {
    read(op.weight, op.tokens.of(op.rows.slot[row])[op.rows.position[row]], op.width, op.out + row * op.width);
  });
}

INLINE void rms_norm(const float* x, const float* scale, float eps, int width, float* out) {
  Vec squares{};
  for (int i = 0; i < width; i += kLanes) {
    const Vec value = load_some(x + i, width - i);
    squares = madd(value, value, squares);
  }
  const float inverse = 1 / std::sqrt(sum_of(squares) / width + eps);
  for (int i = 0; i < width; ++i) out[i] = x[i] * inverse * scale[i];
}

void add_norm(Pool& pool, const AddNorm& op) {
  for_rows(pool, op.rows, [&](int64_t row) {
    const int width = op.width;
    float* residual = op.residual + row * width;
    if (op.delta)
      for (int i = 0; i < width; ++i) residual[i] += op.delta[row * width + i];
    rms_norm(residual, op.scale, op.eps, width, op.out + row * width);
  });
}

INLINE void rotate(const float* head, const float* norm, float eps, const float* rotary, int size,
                   float* __restrict out) {
  float normed[kMaxHeadSize];
  if (norm) {
    rms_norm(head, norm, eps, size, normed);
    head = normed;
  }
  if (!rotary) return void(std::copy_n(head, size, out));
  for (int i = 0, half = size / 2; i < half; ++i) {
    out[i] = head[i] * rotary[i] - head[half + i] * rotary[half + i];
    out[half + i] = head[half + i] * rotary[i] + head[i] * rotary[half + i];
  }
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
    const float* rotary = op.rotary ? op.rotary + int64_t(op.rows.position[row]) * size : nullptr;
    for (int head = 0; head < op.query_heads; ++head)
      rotate(qkv + head * size, op.query_norm, op.eps, rotary, size, op.query + (row * op.query_heads + head) * size);

    const int page = op.rows.kv_index[row] / kPage, token = op.rows.kv_index[row] % kPage;
    for (int head = 0; head < heads; ++head) {
      float rotated[kMaxHeadSize];
      T key[kMaxHeadSize], value[kMaxHeadSize];
      rotate(qkv + (op.query_heads + head) * size, op.key_norm, op.eps, rotary, size, rotated);
      for (int i = 0; i < size; i += kLanes) {
        store(key + i, load(rotated + i));
        store(value + i, load(qkv + (op.query_heads + heads + head) * size + i));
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
