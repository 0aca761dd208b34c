// Memory that a thread will read soon. Matmuls of many rows leave the bus idle, and fetch it meanwhile.
#pragma once

#include <cstddef>
#include <vector>

namespace marc {

class alignas(64) Readahead {
 public:
  // A tile multiplies a block of weights in about the time that one core needs to read this many bytes.
  static constexpr size_t kBite = 512;
  // The pieces of all threads share the last-level cache with the weights that pass through it meanwhile.
  static constexpr size_t kMostPieceBytes = 12 << 20, kMostWeightBytes = 16 << 20;
  // With fewer rows, a matmul is bound by memory itself.
  static constexpr size_t kLeastRows = 25;

  // Starts an empty list of pieces, each a multiple of kBite long.
  void reset(size_t piece_bytes = 0) {
    pieces_.clear();
    piece_bytes_ = piece_bytes;
    next_ = 0;
    at_ = end_ = nullptr;
  }
  void add(const char* piece) { pieces_.push_back(piece); }
  size_t bytes() const { return pieces_.size() * piece_bytes_; }

  __attribute__((always_inline)) void fetch() {
    if (at_ == end_) {
      if (next_ == pieces_.size()) return;
      at_ = pieces_[next_++];
      end_ = at_ + piece_bytes_;
    }
    for (size_t offset = 0; offset < kBite; offset += 64) __builtin_prefetch(at_ + offset, 0, 1);
    at_ += kBite;
  }

 private:
  std::vector<const char*> pieces_;
  size_t piece_bytes_ = 0, next_ = 0;
  const char *at_ = nullptr, *end_ = nullptr;
};

}  // namespace marc
