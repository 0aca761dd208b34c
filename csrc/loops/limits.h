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

// The multiplications of an integer tile, with no unpacking and no scales.
template <bool FourBits>
double spin_integers(Pool& pool) {
  constexpr int R = IntegerGroups<FourBits ? Storage::int4 : Storage::int8>::kRows, kQuads = 16;
  constexpr int kRepeats = 16000;  // more could overflow the sums
  pool.run(pool.size(), [&](int, int) {
    Bits codes[kQuads][2];
    uint32_t inputs[kQuads][R];
    for (int quad = 0; quad < kQuads; ++quad) {
      for (Bits& each : codes[quad]) each = (Bits)(lane_numbers() * splat(0.37f + (&each - *codes))) & 0x0f0f0f0f;
      for (int r = 0; r < R; ++r) inputs[quad][r] = 2654435761u * (quad * R + r);
    }
    Ints sums[R][2] = {};
    for (unsigned i = 0; i < kQuads * kRepeats; ++i)
      UNROLL for (int r = 0; r < R; ++r) UNROLL for (int v = 0; v < 2; ++v) {
        const unsigned quad = i % kQuads;
        const Ints left = broadcast(&inputs[quad][r]);
#if MARC_LANES > 4
        if (FourBits && !kWideSums) sums[r][v] = (Ints)((Words)sums[r][v] + (Words)dot2(codes[quad][v], left));
        else
#endif
          sums[r][v] = dot4(sums[r][v], codes[quad][v], left);
      }
    Bits total{};
    UNROLL for (int r = 0; r < R; ++r) total ^= (Bits)(sums[r][0] ^ sums[r][1]);
    [[maybe_unused]] volatile float sink = sum_of((Vec)(total >> 9 | 0x3f800000));
  });
  return 2.0 * R * 2 * kLanes * 4 * kQuads * kRepeats * pool.size();
}

double spin_matmuls(Pool& pool, Storage storage) {
  if (storage >= Storage::int8) return (storage == Storage::int8 ? spin_integers<false> : spin_integers<true>)(pool);
  const bool exact = storage == Storage::f32 || std::is_same_v<BFloat16, Widened>;
  return exact ? spin_with<Float32>(pool) : spin_with<BFloat16>(pool);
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
