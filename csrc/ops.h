// The arguments of each operation, and the table of loops that every instruction set fills in.
// marc_kernels/ops.py says what the operations compute. Here, activations are always float32.
#pragma once

// Every header that the loops use comes first, so that no library code is compiled for one
// instruction set and then shared with another by the linker.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>
#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "plan.h"
#include "pool.h"

namespace marc {

using bf16 = uint16_t;

// Weights are packed in panels of this many outputs, and their inputs are padded to a multiple of it.
constexpr int kPanel = 32;
constexpr int kBlock = kPanel * kPanel;  // a panel's weights for kPanel inputs

// A bfloat16's high byte holds its sign and most of its exponent, and takes few values within a block. The 16
// commonest get a code of 4 bits, and the weights with any other are listed.
constexpr int kMaxExceptions = 15;
struct CompactBlock {
  uint8_t low[kBlock], codes[kBlock / 2], table[16];
  uint16_t exceptions, exception_at[kMaxExceptions];
  uint8_t exception_high[kMaxExceptions];
};
static_assert(sizeof(CompactBlock) % 64 == 0);

// A block of float32 is [input][kPanel], and one of bfloat16 [input / 2][kPanel][2]. One of int8 is
// [input / 4][kPanel][4]. The others are [input / 8][kPanel][4] bytes, whose low halves hold the first four inputs.
// `nested` has 4-bit codes for 8-bit ones: each block of an output has a step and a lowest code of its own.
enum class Storage { f32, bf16, compact, int8, int4, mxfp4, nested };

constexpr int block_bytes(Storage storage) {
  constexpr int bytes[] = {4 * kBlock, 2 * kBlock, sizeof(CompactBlock), kBlock};
  return storage <= Storage::int8 ? bytes[int(storage)] : kBlock / 2;
}

// Weights that we quantize pass through a Hadamard transform of this many inputs, and so do the inputs that they
// meet. Products stay the same, and an outlier is spread so thinly that it coarsens nothing.
constexpr int kRotation = 128;
constexpr int kNestedBytes = 2 * kPanel * kRotation / kPanel;  // [steps, lowest codes][kPanel][block]

// Integer weights are gain * (code * scale + offset). A group of `size` inputs holds a float16 scale for each
// output, then perhaps an offset for each, then `nested`'s bytes, and then its blocks. A group of floats is a block.
struct Grouping {
  int size;
  bool offsets, rotated;
  float gain;

  int scale_bytes() const { return 2 * kPanel * (1 + offsets); }
  int header_bytes(Storage storage) const {
    return storage < Storage::int8 ? 0 : scale_bytes() + (storage == Storage::nested ? kNestedBytes : 0);
  }
  int bytes(Storage storage) const { return header_bytes(storage) + size / kPanel * block_bytes(storage); }
};

// [panel][group]. A gated panel holds kPanel / 2 gate outputs, then as many up.
struct Matrix {
  const void* data;
  const float* bias;  // padded to whole panels, or null
  Storage storage;
  Grouping grouping;
  int panels, padded_inputs;
};

// Floats are copied, or quantized if the grouping is rotated. Codes are copied, and their scales left to the caller.
struct Pack {
  const void *rows, *up;  // [output][input]; `up` is null unless the matrix is gated
  int item_bytes, outputs, inputs;
  void* out;
  Storage storage;
  Grouping grouping;
  int panels;
};

// [page][kv head][keys, values]. Keys are a [head size][kPage] matrix and values a [kPage][head size]
// one, each with pairs of rows interleaved in bfloat16, like a weight panel.
struct Cache {
  void* data;
  Storage storage;
  int heads, size;
};

struct Rows {
  int count;
  const int32_t *slot, *position, *kv_index;
};

struct Tokens {
  int32_t* data;
  int64_t context;
  int32_t* of(int slot) const { return data + slot * context; }
};

struct Embed {
  Tokens tokens;
  Rows rows;
  Matrix weight;
  float* out;
  int width;
};

struct AddNorm {
  const float *delta, *delta_scale, *scale;  // each may be null
  float *residual, *out;
  float eps, residual_gain, delta_gain;
  int width, rows;
};

// The last three are gated.
enum class Activation { none, relu, silu, gelu, clamped_swiglu };

struct Linear {
  const float* x;
  Matrix weight;
  float* out;
  int inputs, outputs, rows;
  Activation activation;
  bool exact;  // never round the inputs to bfloat16
  const int32_t* source = nullptr;  // each row's row of x, where that is not its own number
  bool gated() const { return activation >= Activation::silu; }
};

constexpr int kMaxExperts = 1024;

struct Experts {
  const float *x, *scores, *gains, *shared;  // the last two may be null
  const Matrix *gate_up, *down;              // one for each expert
  float *hidden, *results, *out;             // the first two have `chosen` rows for each row
  int experts, chosen, score_columns, width, hidden_width, rows;
  Activation activation;
  bool normalized, exact;
};

struct SoftCap {
  float* x;
  float cap;
  int width, rows;
};

// Square images, [image][y][x][channel], padded with kernel / 2 zeros on each side.
struct Patches {
  const float* x;
  float* out;
  int images, side, channels, kernel, stride;
};

// The scale of an RMS norm of `width` values: one head, or all of a row's heads. Null where there is no norm.
struct HeadNorm {
  const float* scale;
  int width;
};

struct RopeStore {
  const float *qkv, *rotary, *query_gain;
  int rotated;  // elements at the start of a head
  HeadNorm query_norm, key_norm, value_norm;
  float eps;
  Rows rows;
  float* query;
  int query_heads;
  Cache cache;
};

struct Attention {
  const float* query;
  int query_heads;
  Cache cache;
  const Plan* plan;
  float divisor;  // of the scores
  float* out;
  const float* sinks;  // a score for each query head, or null
};

// Lists attention's pages for the matmuls before it to fetch.
void announce(Pool&, const Attention&);

constexpr int kMaxDeltaSize = 128;

struct DeltaRule {
  const float *x, *gates, *convolution, *rate, *time_bias, *norm;
  float eps;
  int key_heads, value_heads, size, taps;
  Rows rows;
  float* states;
  int64_t state_size;
  float* out;
  int convolved_heads() const { return 2 * key_heads + value_heads; }
  // The floats of a state that belong to one key head, in whole cache lines.
  int64_t share() const {
    const int64_t group = value_heads / key_heads;
    return (group * size + taps * (2 + group) + 1 + group) * size + (group + 16) / 16 * 16;
  }
};

struct SigmoidGate {
  float* x;
  const float* gate;
  int width, rows;
};

struct Settings {
  float temperature, top_p, top_k, penalty, mask, normalize, uniform;
  float min_p, frequency, presence, reply_start, biases;
};

struct TokenBias {
  float token, value;
};

struct Sample {
  const float* logits;
  int vocabulary;
  Rows rows;
  int sampled;
  const int32_t* sampled_row;
  const Settings* settings;
  const uint32_t* masks;
  const TokenBias* biases;
  int most_biases;  // of a slot
  Tokens tokens;
  int32_t* drawn;
  float* normalizer;
};

constexpr int kMaxHeadSize = 512;

struct Loops {
  void (*embed)(Pool&, const Embed&);
  void (*add_norm)(Pool&, const AddNorm&);
  void (*linear)(Pool&, const Linear&);
  void (*experts)(Pool&, const Experts&);
  void (*soft_cap)(Pool&, const SoftCap&);
  void (*patches)(Pool&, const Patches&);
  void (*rope_store)(Pool&, const RopeStore&);
  void (*attention)(Pool&, const Attention&);
  void (*delta_rule)(Pool&, const DeltaRule&);
  void (*sigmoid_gate)(Pool&, const SigmoidGate&);
  void (*sample)(Pool&, const Sample&);
  // Returns false where compact blocks cannot hold the weights.
  bool (*pack)(Pool&, const Pack&);
  bool compacts;
  // Keep the multipliers or the memory bus busy, and return the operations done or the bytes read.
  double (*spin_matmuls)(Pool&, Storage);
  double (*stream)(Pool&, const float* data, int64_t count);
};

namespace portable { extern const Loops loops; }
namespace avx2 { extern const Loops loops; }
namespace avx2_vnni { extern const Loops loops; }
namespace avx512 { extern const Loops loops; }
namespace avx512_vnni { extern const Loops loops; }
namespace avx512_bf16 { extern const Loops loops; }

constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }
constexpr int round_up(int a, int b) { return ceil_div(a, b) * b; }

}  // namespace marc
