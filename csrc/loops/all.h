// The loops are written once, and each isa_*.cpp compiles them for its instruction set.
#include "../ops.h"

#define MARC_STRING(...) #__VA_ARGS__
#define MARC_PRAGMA(...) _Pragma(MARC_STRING(__VA_ARGS__))
#if defined(MARC_TARGET) && defined(__clang__)
MARC_PRAGMA(clang attribute push(__attribute__((target(MARC_TARGET))), apply_to = function))
#elif defined(MARC_TARGET)
MARC_PRAGMA(GCC target(MARC_TARGET))
#endif

namespace marc::MARC_ISA {
namespace {
// In order of dependence.
#include "vector.h"
#include "matmul.h"
#include "matmul_compact.h"
#include "integers.h"
#include "matmul_integer.h"
#include "pack.h"
#include "linear.h"
#include "rowwise.h"
#include "experts.h"
#include "patches.h"
#include "attention.h"
#include "delta_rule.h"
#include "sample.h"
#include "limits.h"
}  // namespace

const Loops loops = {embed, add_norm, linear, experts, soft_cap, patches, rope_store, attention,
                     delta_rule, sigmoid_gate, sample, pack, kCompacts, spin_matmuls, stream};
}  // namespace marc::MARC_ISA

#if defined(MARC_TARGET) && defined(__clang__)
#pragma clang attribute pop
#endif
