// The Python binding. Binding an operation checks its arrays' types and shapes once, and gives an Op
// that can run many times. Counts and indices change between runs, so each run checks those.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <chrono>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "ops.h"

namespace py = pybind11;

namespace marc {
namespace {

using Array = py::array;
using Optional = std::optional<Array>;
using Shape = std::initializer_list<py::ssize_t>;
constexpr py::ssize_t kAny = -1;
constexpr int kMostThreads = 1024, kMostHeads = 4096;

void require(bool holds, const char* what) {
  if (!holds) throw std::invalid_argument(what);
}

void check_index(int64_t index, int64_t end, const char* what) {
  if (index < 0 || index >= end) throw std::out_of_range(std::string(what) + " is out of range");
}

template <class T>
T* checked(const Array& array, Shape shape, const char* name) {
  bool fits = py::isinstance<py::array_t<T, py::array::c_style>>(array) && array.writeable() &&
              array.ndim() == py::ssize_t(shape.size()) && reinterpret_cast<uintptr_t>(array.data()) % 4 == 0;
  for (size_t axis = 0; fits && axis < shape.size(); ++axis)
    fits = array.shape(axis) < 1 << 30 && (shape.begin()[axis] == kAny || shape.begin()[axis] == array.shape(axis));
  if (!fits) throw std::invalid_argument(std::string(name) + " has the wrong type, shape or layout");
  return static_cast<T*>(const_cast<void*>(array.data()));
}

struct Op {
  std::string name;
  std::function<void(Pool&, const Loops&)> run;
  std::vector<py::object> owners;
  std::function<void(Pool&, const Loops&)> announce;  // what it will read, for earlier operations to fetch
  size_t weight_bytes = 0;

  // The memory of an array, which lives as long as this Op.
  template <class T = float>
  T* use(const Array& array, Shape shape, const char* what) {
    if (array.size() == 0) throw std::invalid_argument(std::string(what) + " is empty");
    owners.push_back(array);
    return checked<T>(array, shape, what);
  }
  float* use_if_given(const Optional& array, Shape shape, const char* what) {
    return array ? use(*array, shape, what) : nullptr;
  }
};

int dim(const Array& array, int axis) {
  require(axis < array.ndim() && array.shape(axis) < 1 << 30, "an array has the wrong type, shape or layout");
  return int(array.shape(axis));
}

struct Count {
  const int32_t* value;
  int capacity;

  Count(Op& op, const Array& array, int capacity) : value(op.use<int32_t>(array, {1}, "count")), capacity(capacity) {}
  int operator()() const { return check_index(*value, capacity + 1, "the row count"), *value; }
};

using RowArrays = std::tuple<Array, Array, Array, Array>;

struct LiveRows {
  Count count;
  Rows rows;

  LiveRows(Op& op, const RowArrays& arrays) : count(op, std::get<0>(arrays), dim(std::get<1>(arrays), 0)) {
    rows = {0, op.use<int32_t>(std::get<1>(arrays), {count.capacity}, "slot"),
            op.use<int32_t>(std::get<2>(arrays), {count.capacity}, "position"),
            op.use<int32_t>(std::get<3>(arrays), {count.capacity}, "kv_index")};
  }
  Rows operator()() const { return {count(), rows.slot, rows.position, rows.kv_index}; }
};

// A storage's name, and the members of a `Grouping`.
using Layout = std::tuple<std::string, int, bool, bool, float>;
using Panels = std::pair<Array, Layout>;

Storage storage_of(const std::string& name) {
  const std::string names[] = {"float32", "bfloat16", "compact", "int8", "int4", "mxfp4", "nested"};
  const auto* found = std::find(std::begin(names), std::end(names), name);
  require(found != std::end(names), "the storage is unknown");
  return Storage(found - names);
}

Matrix matrix_of(const Layout& layout) {
  const auto& [name, size, offsets, rotated, gain] = layout;
  const Storage storage = storage_of(name);
  const bool whole_blocks = size > 0 && size % kPanel == 0 && size <= (storage < Storage::int8 ? kPanel : kRotation);
  const bool quantized_here = (storage == Storage::int8 || storage == Storage::nested) && size == kRotation && !offsets;
  require(rotated ? quantized_here : whole_blocks && storage != Storage::nested, "the layout is wrong");
  return {nullptr, nullptr, storage, {size, offsets, rotated, gain}, 0, 0};
}

Matrix matrix_of(Op& op, const Panels& weight, const Optional& bias, int inputs) {
  Matrix matrix = matrix_of(weight.second);
  const int groups = ceil_div(inputs, matrix.grouping.size);
  matrix.data = op.use<uint8_t>(weight.first, {kAny, groups, matrix.grouping.bytes(matrix.storage)}, "weight");
  matrix.panels = dim(weight.first, 0), matrix.padded_inputs = groups * matrix.grouping.size;
  matrix.bias = op.use_if_given(bias, {py::ssize_t(matrix.panels) * kPanel}, "bias");
  return matrix;
}

void check_storage(const Matrix& weight, const Loops& loops) {
  require(weight.storage != Storage::compact || loops.compacts, "this instruction set reads no compact weights");
}

Cache cache_of(Op& op, const Array& pages) {
  const int heads = dim(pages, 1), size = dim(pages, 3) / kPage;
  require(size > 0 && size % 16 == 0 && size <= kMaxHeadSize, "the head size must be a multiple of 16, up to 512");
  require(heads > 0 && heads <= kMostHeads, "the head count is wrong");
  if (pages.itemsize() == 4) return {op.use(pages, {kAny, heads, 2, kPage * size}, "cache"), Storage::f32, heads, size};
  return {op.use<bf16>(pages, {kAny, heads, 2, kPage * size}, "cache"), Storage::bf16, heads, size};
}

int heads_of(const Array& query) {
  require(dim(query, 1) > 0 && dim(query, 1) <= kMostHeads, "the head count is wrong");
  return dim(query, 1);
}

Tokens tokens_of(Op& op, const Array& table) { return {op.use<int32_t>(table, {kAny, kAny}, "tokens"), dim(table, 1)}; }

Op embed(Array tokens, RowArrays rows, Panels weight, Array out) {
  Op op{"embed"};
  const LiveRows live(op, rows);
  const int width = dim(out, 1), slots = dim(tokens, 0);
  Embed args{tokens_of(op, tokens), {}, matrix_of(op, weight, {}, width),
             op.use(out, {live.count.capacity, width}, "out"), width};
  op.run = [=](Pool& pool, const Loops& loops) mutable {
    check_storage(args.weight, loops);
    args.rows = live();
    for (int i = 0; i < args.rows.count; ++i) {
      check_index(args.rows.slot[i], slots, "a slot");
      check_index(args.rows.position[i], args.tokens.context, "a position");
      check_index(args.tokens.of(args.rows.slot[i])[args.rows.position[i]], args.weight.panels * kPanel, "a token");
    }
    loops.embed(pool, args);
  };
  return op;
}

Op add_norm(Optional delta, Optional delta_scale, Array residual, Optional scale, float eps, float residual_gain,
            float delta_gain, Array out, Array count) {
  Op op{"add_norm"};
  const int rows = dim(residual, 0), width = dim(residual, 1);
  const Count live(op, count, rows);
  AddNorm args{op.use_if_given(delta, {rows, width}, "delta"), op.use_if_given(delta_scale, {width}, "delta scale"),
               op.use_if_given(scale, {width}, "scale"), op.use(residual, {rows, width}, "residual"),
               op.use(out, {rows, width}, "out"), eps, residual_gain, delta_gain, width, 0};
  op.run = [=](Pool& pool, const Loops& loops) mutable {
    args.rows = live();
    loops.add_norm(pool, args);
  };
  return op;
}

Activation activation_of(const std::string& name) {
  const std::map<std::string, Activation> known{
      {"none", Activation::none}, {"relu", Activation::relu}, {"silu", Activation::silu}, {"gelu", Activation::gelu},
      {"clamped_swiglu", Activation::clamped_swiglu}};
  require(known.count(name), "the activation is unknown");
  return known.at(name);
}

Op linear(Array x, Panels weight, Optional bias, Array out, Array count, const std::string& activation, bool exact) {
  Op op{"linear"};
  const int rows = dim(x, 0), inputs = dim(x, 1), outputs = dim(out, 1);
  const Count live(op, count, rows);
  Linear args{op.use(x, {rows, inputs}, "x"), matrix_of(op, weight, bias, inputs), op.use(out, {rows, outputs}, "out"),
              inputs, outputs, 0, activation_of(activation), exact};
  const bool gated = args.gated();
  if (gated) op.name = "gated_linear";
  op.weight_bytes = weight.first.nbytes();
  require(args.weight.panels == ceil_div(outputs, gated ? kPanel / 2 : kPanel), "out does not match the weight");
  require(!(exact && args.weight.storage == Storage::compact), "an exact matmul reads no compact weights");
  op.run = [=](Pool& pool, const Loops& loops) mutable {
    check_storage(args.weight, loops);
    args.rows = live();
    loops.linear(pool, args);
  };
  return op;
}

using MatrixArrays = std::vector<std::pair<Panels, Optional>>;  // weights and biases

Op experts(Array x, Array scores, MatrixArrays gate_up, MatrixArrays down, Optional gains, Optional shared,
           Array hidden, Array results, Array out, Array count, const std::string& activation, bool normalized,
           bool exact) {
  Op op{"experts"};
  const int rows = dim(x, 0), width = dim(x, 1), chosen = dim(hidden, 1), hidden_width = dim(hidden, 2);
  const int experts = int(gate_up.size()), columns = dim(scores, 1);
  require(chosen <= experts && experts <= kMaxExperts && down.size() == gate_up.size(), "the expert count is wrong");
  require(columns >= experts + bool(shared), "an expert has no score");
  const Count live(op, count, rows);
  std::vector<Matrix> matrices;
  const auto add = [&](const MatrixArrays& arrays, int inputs, int panels) {
    for (const auto& [weight, bias] : arrays) {
      matrices.push_back(matrix_of(op, weight, bias, inputs));
      require(matrices.back().panels == panels, "an expert's weight has the wrong shape");
      require(!(exact && matrices.back().storage == Storage::compact), "an exact matmul reads no compact weights");
      op.weight_bytes += weight.first.nbytes();
    }
  };
  add(gate_up, width, ceil_div(hidden_width, kPanel / 2));
  add(down, hidden_width, ceil_div(width, kPanel));
  Experts args{op.use(x, {rows, width}, "x"), op.use(scores, {rows, columns}, "scores"),
               op.use_if_given(gains, {experts}, "gains"), op.use_if_given(shared, {rows, width}, "shared"), {}, {},
               op.use(hidden, {rows, chosen, hidden_width}, "hidden"), op.use(results, {rows, chosen, width}, "results"),
               op.use(out, {rows, width}, "out"), experts, chosen, columns, width, hidden_width, 0,
               activation_of(activation), normalized, exact};
  require(args.activation >= Activation::silu, "an expert's activation must be gated");
  op.run = [=](Pool& pool, const Loops& loops) mutable {
    for (const Matrix& matrix : matrices) check_storage(matrix, loops);
    args.gate_up = &matrices[0], args.down = &matrices[experts], args.rows = live();
    loops.experts(pool, args);
  };
  return op;
}

Op soft_cap(Array x, float cap, Array count) {
  Op op{"soft_cap"};
  const Count live(op, count, dim(x, 0));
  SoftCap args{op.use(x, {kAny, kAny}, "x"), cap, dim(x, 1), 0};
  op.run = [=](Pool& pool, const Loops& loops) mutable {
    args.rows = live();
    loops.soft_cap(pool, args);
  };
  return op;
}

Op patches(Array x, int kernel, int stride, Array out, Array count) {
  Op op{"patches"};
  const int images = dim(x, 0), side = dim(x, 1), channels = dim(x, 3);
  require(kernel > 0 && kernel < 64 && kernel % 2 && stride > 0 && stride < 64, "the kernel or the stride is wrong");
  require(side > 0 && side < 1 << 15 && channels > 0, "an image must have a side of 1 to 32,767, and a channel");
  const Count live(op, count, images);
  const py::ssize_t outputs = ceil_div(side, stride);
  Patches args{op.use(x, {images, side, side, channels}, "x"),
               op.use(out, {images * outputs * outputs, py::ssize_t(kernel) * kernel * channels}, "out"),
               0, side, channels, kernel, stride};
  op.run = [=](Pool& pool, const Loops& loops) mutable {
    args.images = live();
    loops.patches(pool, args);
  };
  return op;
}

HeadNorm head_norm_of(Op& op, const Optional& scale, int heads, int size) {
  if (!scale) return {nullptr, size};
  const int width = dim(*scale, 0) == size ? size : heads * size;
  return {op.use(*scale, {width}, "a head norm"), width};
}

// With no query, no rotary table and no norms, this is `store_kv`.
Op rope_store(Array qkv, Optional rotary, Optional query_gain, Optional query_norm, Optional key_norm,
              Optional value_norm, float eps, RowArrays rows, Optional query, Array pages) {
  Op op{query ? "rope_store" : "store_kv"};
  const LiveRows live(op, rows);
  const Cache cache = cache_of(op, pages);
  const int capacity = live.count.capacity, heads = query ? heads_of(*query) : 0, size = cache.size;
  const int rotated = rotary ? dim(*rotary, 1) : 0;
  require(rotated % 2 == 0 && rotated <= size, "the rotary table does not fit a head");
  const int64_t positions = rotary ? dim(*rotary, 0) : 1 << 30, entries = pages.shape(0) * kPage;
  RopeStore args{op.use(qkv, {capacity, (heads + 2 * cache.heads) * size}, "qkv"),
                 op.use_if_given(rotary, {kAny, rotated}, "rotary"),
                 op.use_if_given(query_gain, {positions}, "query gain"), rotated,
                 head_norm_of(op, query_norm, heads, size), head_norm_of(op, key_norm, cache.heads, size),
                 head_norm_of(op, value_norm, cache.heads, size),
                 eps, {}, op.use_if_given(query, {capacity, heads, size}, "query"), heads, cache};
  op.run = [=](Pool& pool, const Loops& loops) mutable {
    args.rows = live();
    for (int i = 0; i < args.rows.count; ++i) {
      check_index(args.rows.position[i], positions, "a position");
      check_index(args.rows.kv_index[i], entries, "a KV index");
    }
    loops.rope_store(pool, args);
  };
  return op;
}

Op attention(Array query, Array pages, py::object plan, float divisor, Array out, bool readahead, Optional sinks) {
  Op op{"attention", {}, {plan}};
  const Cache cache = cache_of(op, pages);
  const int rows = dim(query, 0), heads = heads_of(query), page_count = dim(pages, 0);
  require(heads % cache.heads == 0, "query heads must be a multiple of KV heads");
  const Attention args{op.use(query, {rows, heads, cache.size}, "query"), heads, cache, &plan.cast<const Plan&>(),
                       divisor, op.use(out, {rows, heads * cache.size}, "out"), op.use_if_given(sinks, {heads}, "sinks")};
  const auto check_plan = [=] {
    check_index(args.plan->rows.size(), rows + 1, "the plan's row count");
    check_index(int64_t(args.plan->last_page) + 1, page_count + 1, "a page");
  };
  op.run = [=](Pool& pool, const Loops& loops) {
    check_plan();
    loops.attention(pool, args);
  };
  if (readahead) op.announce = [=](Pool& pool, const Loops&) { check_plan(), announce(pool, args); };
  return op;
}

Op delta_rule(Array x, Array gates, Array convolution, Array rate, Array time_bias, Array norm, float eps,
              int key_heads, RowArrays rows, Array states, Array out) {
  Op op{"delta_rule"};
  const LiveRows live(op, rows);
  const int capacity = live.count.capacity, value_heads = dim(rate, 0), size = dim(norm, 0), slots = dim(states, 0);
  require(size > 0 && size % 32 == 0 && size <= kMaxDeltaSize, "the head size must be a multiple of 32, up to 128");
  require(key_heads > 0 && key_heads <= value_heads && value_heads <= kMostHeads && value_heads % key_heads == 0,
          "the head count is wrong");
  require(dim(convolution, 0) <= 64, "the convolution is too long");
  const int channels = (2 * key_heads + value_heads) * size;
  DeltaRule args{op.use(x, {capacity, channels + value_heads * size}, "x"),
                 op.use(gates, {capacity, 2 * value_heads}, "gates"),
                 op.use(convolution, {kAny, channels}, "convolution"), op.use(rate, {value_heads}, "rate"),
                 op.use(time_bias, {value_heads}, "time bias"), op.use(norm, {size}, "norm"), eps,
                 key_heads, value_heads, size, dim(convolution, 0), {}, op.use(states, {kAny, kAny}, "states"),
                 dim(states, 1), op.use(out, {capacity, value_heads * size}, "out")};
  require(key_heads * args.share() <= args.state_size, "a state is too small for these heads");
  op.run = [=](Pool& pool, const Loops& loops) mutable {
    args.rows = live();
    for (int i = 0; i < args.rows.count; ++i) {
      check_index(args.rows.slot[i], slots, "a slot");
      check_index(args.rows.position[i], 1 << 30, "a position");
    }
    loops.delta_rule(pool, args);
  };
  return op;
}

Op sigmoid_gate(Array x, Array gate, Array count) {
  Op op{"sigmoid_gate"};
  const Count live(op, count, dim(x, 0));
  SigmoidGate args{op.use(x, {kAny, kAny}, "x"), op.use(gate, {dim(x, 0), dim(x, 1)}, "gate"), dim(x, 1), 0};
  op.run = [=](Pool& pool, const Loops& loops) mutable {
    args.rows = live();
    loops.sigmoid_gate(pool, args);
  };
  return op;
}

Op gather(Array x, Array index, Array out, Array count) {
  Op op{"gather"};
  const int rows = dim(x, 0), width = dim(x, 1);
  const Count live(op, count, dim(out, 0));
  const float* from = op.use(x, {rows, width}, "x");
  const int32_t* row = op.use<int32_t>(index, {live.capacity}, "index");
  float* to = op.use(out, {live.capacity, width}, "out");
  op.run = [=](Pool&, const Loops&) {
    for (int64_t i = 0, end = live(); i < end; ++i) {
      check_index(row[i], rows, "a gathered row");
      std::copy_n(from + int64_t(row[i]) * width, width, to + i * width);
    }
  };
  return op;
}

Op sample(Array logits, RowArrays rows, Array count, Array index, Array settings, Array masks, Array biases,
          Array tokens, Array drawn, Array normalizer) {
  Op op{"sample"};
  const int sampled = dim(logits, 0), vocabulary = dim(logits, 1), slots = dim(tokens, 0), lines = dim(masks, 0);
  const int most_biases = dim(biases, 1);
  const LiveRows live(op, rows);
  const Count live_sampled(op, count, sampled);
  Sample args{op.use(logits, {sampled, vocabulary}, "logits"), vocabulary, {}, 0,
              op.use<int32_t>(index, {sampled}, "row"),
              reinterpret_cast<Settings*>(op.use(settings, {sampled, sizeof(Settings) / sizeof(float)}, "settings")),
              reinterpret_cast<uint32_t*>(op.use<int32_t>(masks, {lines, ceil_div(vocabulary, 32)}, "masks")),
              reinterpret_cast<TokenBias*>(op.use(biases, {slots, most_biases, 2}, "biases")), most_biases,
              tokens_of(op, tokens), op.use<int32_t>(drawn, {sampled}, "drawn"),
              op.use(normalizer, {sampled}, "normalizer")};
  op.run = [=](Pool& pool, const Loops& loops) mutable {
    args.rows = live();
    args.sampled = live_sampled();
    for (int at = 0; at < args.sampled; ++at) {
      const int row = args.sampled_row[at];
      check_index(row, args.rows.count, "a sampled row");
      check_index(args.rows.slot[row], slots, "a slot");
      check_index(args.rows.position[row], args.tokens.context - 1, "a position");
      const Settings& given = args.settings[at];
      require(given.mask >= 0 && given.mask < lines, "a mask is out of range");
      require(given.biases >= 0 && given.biases <= most_biases, "the number of biases is out of range");
      require(given.reply_start >= 0 && given.reply_start < args.tokens.context, "a reply's start is out of range");
    }
    loops.sample(pool, args);
  };
  return op;
}

void build_plan(Plan& plan, Array table, Array slot, Array position, int min_groups, bool share) {
  require(min_groups > 0 && min_groups < 1 << 20, "the number of groups is wrong");
  const int count = dim(slot, 0);
  plan.build(checked<int32_t>(table, {kAny, kAny}, "page table"), dim(table, 0), dim(table, 1),
             checked<int32_t>(slot, {count}, "slot"), checked<int32_t>(position, {count}, "position"), count,
             min_groups, share);
}

// What this CPU can run, fastest first.
std::vector<std::pair<std::string, const Loops*>> instruction_sets() {
  std::vector<std::pair<std::string, const Loops*>> sets;
#if defined(__x86_64__)
#define HAS __builtin_cpu_supports
  const bool has_avx2 = HAS("avx2") && HAS("fma");
  const bool has_avx512 = has_avx2 && HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl");
  if (has_avx512 && HAS("avx512vnni") && HAS("avx512bf16")) sets.emplace_back("avx512_bf16", &avx512_bf16::loops);
  if (has_avx512 && HAS("avx512vnni")) sets.emplace_back("avx512_vnni", &avx512_vnni::loops);
  if (has_avx512) sets.emplace_back("avx512", &avx512::loops);
  unsigned features, other;  // older compilers have no name for AVX-VNNI to ask by
  if (has_avx2 && __get_cpuid_count(7, 1, &features, &other, &other, &other) && features & bit_AVXVNNI)
    sets.emplace_back("avx2_vnni", &avx2_vnni::loops);
  if (has_avx2) sets.emplace_back("avx2", &avx2::loops);
#endif
  sets.emplace_back("portable", &portable::loops);
  return sets;
}

// Operations in order. Converting their list once spares each replay the work.
struct Program {
  std::vector<Op> ops;

  // An announcement goes as far back as the last one's operation, or as the cache would keep what is fetched.
  explicit Program(const std::vector<Op>& given) {
    size_t earliest = 0, weight_bytes = 0;
    for (const Op& op : given) {
      if (op.announce) ops.insert(ops.begin() + earliest, Op{op.name, op.announce});
      ops.push_back(op);
      weight_bytes += op.weight_bytes;
      while (weight_bytes > Readahead::kMostWeightBytes) weight_bytes -= ops[earliest++].weight_bytes;
      if (op.announce) earliest = ops.size(), weight_bytes = 0;
    }
  }
};

int thread_count(int64_t threads) {
  if (threads > 0 && threads <= kMostThreads) return int(threads);
  throw std::invalid_argument("the thread count must be at least 1 and at most 1,024, not " + std::to_string(threads));
}

// Runs operations with one instruction set on one thread pool.
class Machine {
 public:
  Machine(const std::string& set, int64_t threads) : pool_(thread_count(threads)) {
    for (const auto& [name, loops] : instruction_sets())
      if (name == set) loops_ = loops;
    require(loops_, "this CPU lacks that instruction set");
  }

  void run(Program& program) {
    std::lock_guard lock(busy_);
    auto start = std::chrono::steady_clock::now();
    for (Op& op : program.ops) {
      op.run(pool_, *loops_);
      const auto end = std::chrono::steady_clock::now();
      seconds_[op.name] += std::chrono::duration<double>(end - std::exchange(start, end)).count();
    }
  }

  std::map<std::string, double> timings() {
    std::lock_guard lock(busy_);
    return seconds_;
  }

  bool compacts() const { return loops_->compacts; }
  int threads() const { return pool_.size(); }

  // `parts` are a matrix's rows, or those of a gate and an up matrix.
  bool pack(const std::vector<Array>& parts, const Panels& out) {
    require(parts.size() == 1 || parts.size() == 2, "a matrix has one part or two");
    const int outputs = dim(parts[0], 0), inputs = dim(parts[0], 1);
    Op op;
    const Matrix matrix = matrix_of(op, out, {}, inputs);
    check_storage(matrix, *loops_);
    require(matrix.panels == ceil_div(outputs, kPanel / parts.size()), "out does not match the weight");
    const int item_bytes = matrix.grouping.rotated         ? (parts[0].itemsize() == 4 ? 4 : 2)
                           : matrix.storage >= Storage::int8 ? 1
                           : matrix.storage == Storage::f32  ? 4
                                                             : 2;
    const auto rows = [&](const Array& part) -> const void* {
      if (item_bytes == 4) return op.use(part, {outputs, inputs}, "weight");
      if (item_bytes == 2) return op.use<bf16>(part, {outputs, inputs}, "weight");
      return op.use<uint8_t>(part, {outputs, inputs}, "weight");
    };
    const Pack args{rows(parts[0]), parts.size() == 2 ? rows(parts[1]) : nullptr, item_bytes, outputs, inputs,
                    const_cast<void*>(matrix.data), matrix.storage, matrix.grouping, matrix.panels};
    py::gil_scoped_release released;
    std::lock_guard lock(busy_);
    return loops_->pack(pool_, args);
  }

  double spin_matmuls(const std::string& storage) {
    std::lock_guard lock(busy_);
    return loops_->spin_matmuls(pool_, storage_of(storage));
  }

  double stream(Array data) {
    std::lock_guard lock(busy_);
    return loops_->stream(pool_, checked<float>(data, {kAny}, "data"), data.size());
  }

 private:
  Pool pool_;
  const Loops* loops_ = nullptr;
  std::mutex busy_;
  std::map<std::string, double> seconds_;
};

}  // namespace
}  // namespace marc

PYBIND11_MODULE(_cpu, m) {
  using namespace marc;
  m.attr("PANEL") = kPanel;
  m.attr("ROTATION") = kRotation;
  m.def("group_bytes", [](const Layout& layout) {
    const Matrix matrix = matrix_of(layout);
    return matrix.grouping.bytes(matrix.storage);
  });
  m.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const auto& set : instruction_sets()) names.push_back(set.first);
    return names;
  });
  py::class_<Op>(m, "Op");
  py::class_<Program>(m, "Program").def(py::init<std::vector<Op>>());
  py::class_<Plan>(m, "Plan")
      .def(py::init<int>())
      .def("build", build_plan)
      .def_property_readonly("page_reads", [](const Plan& plan) { return plan.visits.size(); });
  py::class_<Machine>(m, "Machine")
      .def(py::init<const std::string&, int64_t>())
      .def("run", &Machine::run, py::call_guard<py::gil_scoped_release>())
      .def_property_readonly("compacts", &Machine::compacts)
      .def_property_readonly("threads", &Machine::threads)
      .def("pack", &Machine::pack)
      .def("timings", &Machine::timings)
      .def("spin_matmuls", &Machine::spin_matmuls)
      .def("stream", &Machine::stream);
  m.def("embed", embed).def("add_norm", add_norm).def("linear", linear).def("rope_store", rope_store);
  m.def("attention", attention).def("gather", gather).def("patches", patches).def("sample", sample);
  m.def("soft_cap", soft_cap).def("experts", experts);
  m.def("delta_rule", delta_rule).def("sigmoid_gate", sigmoid_gate);
}
