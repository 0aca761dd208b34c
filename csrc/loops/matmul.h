// The register tile behind both `linear` and attention. Each sum takes its terms in order of k, so a
// row's result does not depend on the rows beside it.

#if MARC_LANES == 16 || defined(__aarch64__)
constexpr int kSums = 24;  // vector registers that may hold sums
#else
constexpr int kSums = 12;
#endif

// A kind of matmul: the types of the left and right matrices, how many k one load of the right holds,
// and how many vectors of sums a tile may have.
struct Float32 {
  using Left = float;
  using Right = float;
  static constexpr int kDepth = 1, kTile = kSums;

  template <int R, int V>
  static INLINE void step(Vec (&sums)[R][V], const Left* a, int lda, const Right* b) {
    UNROLL for (int r = 0; r < R; ++r) UNROLL for (int v = 0; v < V; ++v)
      sums[r][v] = madd(splat(a[r * lda]), load(b + v * kLanes), sums[r][v]);
  }
};

// bfloat16 widened in registers: the very arithmetic of Float32, from half the bytes.
struct Widened {
  using Left = float;
  using Right = bf16;
  static constexpr int kDepth = 2, kTile = kSums == 12 ? 10 : kSums;  // widening needs registers too

  template <int R, int V>
  static INLINE void step(Vec (&sums)[R][V], const Left* a, int lda, const Right* b) {
    UNROLL for (int k = 0; k < 2; ++k) {
      Vec right[V];
      UNROLL for (int v = 0; v < V; ++v) {
        const Bits pairs = load<Bits>(b + v * kLanes * 2);
        right[v] = (Vec)(k ? pairs & 0xffff0000u : pairs << 16);
      }
      UNROLL for (int r = 0; r < R; ++r) UNROLL for (int v = 0; v < V; ++v)
        sums[r][v] = madd(splat(a[r * lda + k]), right[v], sums[r][v]);
      asm volatile("" ::: "memory");  // or the compiler keeps both halves in registers, and spills sums
    }
  }
};

#ifdef MARC_DOT_PRODUCTS
struct BFloat16 {
  using Left = bf16;
  using Right = bf16;
  static constexpr int kDepth = 2, kTile = kSums;

  template <int R, int V>
  static INLINE void step(Vec (&sums)[R][V], const Left* a, int lda, const Right* b) {
    UNROLL for (int r = 0; r < R; ++r) {
      const auto left = (__m512bh)_mm512_set1_epi32(load<int32_t>(a + r * lda));
      UNROLL for (int v = 0; v < V; ++v)
        sums[r][v] = _mm512_dpbf16_ps(sums[r][v], left, (__m512bh)load(b + v * kLanes * 2));
    }
  }
};
#else
using BFloat16 = Widened;
#endif

INLINE bool is_amd() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

// Fetches the memory that a thread needs next while it multiplies, at an even pace: when `tiles` tiles pass
// over the same bytes, together they fetch as many. Bursts would stall the multipliers.
struct Prefetch {
  const char* at;
  int stride;
  bool fleeting;

  // `soon` bytes are read once, before they could leave the first-level cache. On AMD they can then pass
  // the other caches by at full speed, and leave activations and the interpreter there.
  // Each cache line of operands comes from `line` bytes of memory.
  Prefetch(const void* from, int tiles, bool soon, int line = 64)
      : at(static_cast<const char*>(from)), stride(ceil_div(line, tiles)), fleeting(soon && is_amd()) {}

  // Goes with reading V vectors.
  template <int V>
  INLINE void advance() {
    constexpr int lines = ceil_div(V * kLanes, 16);
    UNROLL for (int line = 0; line < lines; ++line, at += stride)
      fleeting ? __builtin_prefetch(at, 0, 0) : __builtin_prefetch(at, 0, 2);
  }
};

// sums += a[R][depth] * b[depth][V vectors], where b's rows hold `columns` values.
template <class P, int R, int V>
INLINE void multiply(Vec (&sums)[R][V], const typename P::Left* a, int lda, const typename P::Right* b, int columns,
                     int depth, Prefetch& next) {
  _Pragma("GCC unroll 2") for (int k = 0; k < depth; k += P::kDepth) {
    next.advance<V>();
    P::step(sums, a + k, lda, b + k * columns);
  }
}

// How many vectors wide a tile is, within `columns`.
template <class P>
constexpr int tile_vectors(int rows, int columns) {
  return std::min(rows * 4 <= P::kTile ? 4 : 2, columns / kLanes);
}

// Calls tile(std::integral_constant<int, rows>) for a row count known only at run time.
template <int Most, class Tile>
INLINE void with_rows(int rows, const Tile& tile) {
  if (rows == Most) return tile(std::integral_constant<int, Most>());
  if constexpr (Most > 1) with_rows<Most - 1>(rows, tile);
}

// Splits rows into tiles of nearly equal height, since a short last tile would wait on its own sums.
struct Tiling {
  int tiles, height, taller;

  Tiling(int rows, int most) : tiles(ceil_div(rows, most)), height(rows / tiles), taller(rows % tiles) {}
  int first(int tile) const { return tile * height + std::min(tile, taller); }
  int rows(int tile) const { return height + (tile < taller); }
};
