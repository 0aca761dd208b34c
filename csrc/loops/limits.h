// Loops that do nothing but multiply or read, to measure what the machine can do.

template <class P>
double spin_with(Pool& pool) {
  constexpr int R = kSums / 2, kDepth = 64, kRepeats = 20000;
  pool.run(pool.size(), [&](int, int) {
    alignas(64) typename P::Left a[R * kDepth];
    alignas(64) typename P::Right b[kDepth * 2 * kLanes];
    for (int i = 0; i < R * kDepth; i += kLanes) store(a + i, lane_numbers() * splat(0.37f) - splat(i % 7));
    for (int i = 0; i < kDepth * 2 * kLanes; i += kLanes) store(b + i, lane_numbers() * splat(0.11f) - splat(i % 3));
    Vec sums[R][2] = {};
    Prefetch none(b, 1, false);
    none.stride = 0;
    for (int i = 0; i < kRepeats; ++i) multiply<P>(sums, a, kDepth, b, 2 * kLanes, kDepth, none);
    Vec total{};
    UNROLL for (int r = 0; r < R; ++r) total += sums[r][0] + sums[r][1];
    [[maybe_unused]] volatile float sink = sum_of(total);
  });
  return 2.0 * R * 2 * kLanes * kDepth * kRepeats * pool.size();
}

double spin_matmuls(Pool& pool, bool exact) {
  return exact || std::is_same_v<BFloat16, Widened> ? spin_with<Float32>(pool) : spin_with<BFloat16>(pool);
}

double stream(Pool& pool, const float* data, int64_t count) {
  const int64_t half = count / pool.size() / 32 * 16;
  pool.run(pool.size(), [&](int task, int) {
    const float* share = data + 2 * half * task;
    Vec first{}, second{};
    for (int64_t i = 0; i < half; i += 16) {  // one load brings its whole cache line
      first += load(share + i);
      second += load(share + half + i);
    }
    [[maybe_unused]] volatile float sink = sum_of(first + second);
  });
  return 8.0 * half * pool.size();
}
