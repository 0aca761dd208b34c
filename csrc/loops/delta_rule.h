// The gated delta rule, token by token, so that the sums are the same however a prompt is cut into steps.

constexpr int kStrip = 2 * kLanes;  // columns of a state's matrix that are worked on together

// One key head's share of a sequence's state. The last token's update, matrix = decay * matrix + key x change,
// is held back until the next token's pass over the matrix. Until then it can be dropped.
struct DeltaState {
  float *matrices;  // [value head][strip][size][kStrip]
  float *inputs;    // [position % taps][query, key, each value][size], before the convolution
  float *key, *changes, *decays;
  int32_t* length;

  DeltaState(const DeltaRule& op, int slot, int key_head) {
    const int group = op.value_heads / op.key_heads, size = op.size;
    matrices = op.states + slot * op.state_size + key_head * op.share();
    inputs = matrices + group * size * size;
    key = inputs + op.taps * (2 + group) * size;
    changes = key + size;
    decays = changes + group * size;
    length = reinterpret_cast<int32_t*>(decays + group);
  }
};

// Notes a head's newest input in `inputs`, whose taps lie `stride` apart, and gives SiLU of its convolution.
INLINE void convolve(const DeltaRule& op, int64_t row, int head, float* inputs, int stride, float* out) {
  const int size = op.size, taps = op.taps, position = op.rows.position[row];
  std::copy_n(op.x + (row * (op.convolved_heads() + op.value_heads) + head) * size, size,
              inputs + position % taps * stride);
  std::fill_n(out, size, 0.f);
  for (int tap = 0; tap < taps; ++tap) {
    const float* weight = op.convolution + (int64_t(tap) * op.convolved_heads() + head) * size;
    const float* input = inputs + (position + 1 + tap) % taps * stride;
    for (int i = 0; i < size; i += kLanes) store(out + i, madd(load(weight + i), load(input + i), load(out + i)));
  }
  for (int i = 0; i < size; i += kLanes) store(out + i, silu(load(out + i)));
}

INLINE float dot(const float* a, const float* b, int size) {
  Vec sum{};
  for (int i = 0; i < size; i += kLanes) sum = madd(load(a + i), load(b + i), sum);
  return sum_of(sum);
}

INLINE void to_length(float* x, int size, float length) {
  const Vec factor = splat(length / std::sqrt(dot(x, x, size) + 1e-6f));
  for (int i = 0; i < size; i += kLanes) store(x + i, load(x + i) * factor);
}

// Applies the update that was held back, and in the same pass multiplies the result by `query` and by `key`.
INLINE void update_and_read(float* matrix, int size, float decay, const float* last_key, const float* change,
                            const float* query, const float* key, float* by_query, float* by_key) {
  const Vec factor = splat(decay);
  for (int column = 0; column < size; column += kStrip) {
    const Vec changed[2] = {load(change + column), load(change + column + kLanes)};
    Vec queried[2] = {}, keyed[2] = {};
    for (int k = 0; k < size; ++k, matrix += kStrip) {
      __builtin_prefetch(matrix + 512, 1);
      const Vec last = splat(last_key[k]), q = splat(query[k]), now = splat(key[k]);
      UNROLL for (int half = 0; half < 2; ++half) {
        const Vec updated = madd(last, changed[half], load(matrix + half * kLanes) * factor);
        store(matrix + half * kLanes, updated);
        queried[half] = madd(q, updated, queried[half]);
        keyed[half] = madd(now, updated, keyed[half]);
      }
    }
    store_two(by_query + column, queried[0], queried[1]);
    store_two(by_key + column, keyed[0], keyed[1]);
  }
}

INLINE float decay_of(float rate, float time) {
  const float exponent = rate * (time > 20 ? time : std::log1p(std::exp(time)));
  return exponent > 40 ? 0 : std::exp(-exponent);  // clear of slow subnormal numbers
}

void delta_row(const DeltaRule& op, const DeltaState& state, int64_t row, int key_head) {
  const int size = op.size, group = op.value_heads / op.key_heads, stride = (2 + group) * size;
  float query[kMaxDeltaSize], key[kMaxDeltaSize], value[kMaxDeltaSize], by_query[kMaxDeltaSize], by_key[kMaxDeltaSize];
  convolve(op, row, key_head, state.inputs, stride, query);
  convolve(op, row, op.key_heads + key_head, state.inputs + size, stride, key);
  to_length(query, size, 1 / std::sqrt(float(size)));
  to_length(key, size, 1);
  const Vec overlap = splat(dot(query, key, size));
  for (int member = 0; member < group; ++member) {
    const int head = key_head * group + member;
    const float* gates = op.gates + row * 2 * op.value_heads + head;
    float *change = state.changes + member * size, *out = op.out + (row * op.value_heads + head) * size;
    convolve(op, row, 2 * op.key_heads + head, state.inputs + (2 + member) * size, stride, value);
    update_and_read(state.matrices + member * size * size, size, state.decays[member], state.key, change, query, key,
                    by_query, by_key);
    state.decays[member] = decay_of(op.rate[head], gates[op.value_heads] + op.time_bias[head]);
    const Vec decay = splat(state.decays[member]), divisor = one_plus_decay(splat(gates[0]));
    for (int i = 0; i < size; i += kLanes) {
      store(change + i, (load(value + i) - decay * load(by_key + i)) / divisor);
      store(out + i, madd(overlap, load(change + i), decay * load(by_query + i)));
    }
    const Vec inverse = splat(inverse_rms(out, size, op.eps));
    const float* gate = op.x + (row * (op.convolved_heads() + op.value_heads) + op.convolved_heads() + head) * size;
    for (int i = 0; i < size; i += kLanes)
      store(out + i, load(out + i) * inverse * load(op.norm + i) * silu(load(gate + i)));
  }
  std::copy_n(key, size, state.key);
}

// A task is one sequence's rows, for one key head and its value heads. Each thread's share has every sequence.
void delta_rule(Pool& pool, const DeltaRule& op) {
  const Rows& rows = op.rows;
  int* firsts = reinterpret_cast<int*>(pool.scratch((rows.count + 1) * sizeof(int)));
  int sequences = 0;
  for (int row = 0; row < rows.count; ++row)
    if (row == 0 || rows.slot[row] != rows.slot[row - 1]) firsts[sequences++] = row;
  firsts[sequences] = rows.count;
  pool.run(sequences * op.key_heads, [&](int task, int) {
    const int key_head = task / sequences, first = firsts[task % sequences], end = firsts[task % sequences + 1];
    const DeltaState state(op, rows.slot[first], key_head);
    if (rows.position[first] == 0) {
      std::fill_n(state.matrices, op.share(), 0.f);
    } else if (rows.position[first] < *state.length) {  // the last token is taken back
      std::fill(state.key, state.decays, 0.f);
      std::fill_n(state.decays, op.value_heads / op.key_heads, 1.f);
    }
    for (int row = first; row < end; ++row) delta_row(op, state, row, key_head);
    *state.length = rows.position[end - 1] + 1;
  });
}

void sigmoid_gate(Pool& pool, const SigmoidGate& op) {
  for_rows(pool, op.rows, [&](int64_t row) {
    float* x = op.x + row * op.width;
    for (int i = 0, left = op.width; left > 0; i += kLanes, left -= kLanes)
      store_some(x + i, load_some(x + i, left) / one_plus_decay(load_some(op.gate + row * op.width + i, left)), left);
  });
}
