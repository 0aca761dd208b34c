#include "pool.h"

#include <chrono>

namespace marc {
namespace {

// Longer than Python's work between two steps, so that a busy engine never has to wake a thread.
constexpr auto kSpin = std::chrono::milliseconds(2);

void relax(unsigned spins) {
  if (spins % 256 == 0) return std::this_thread::yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Takes the first or the last task of a range, or returns -1 if it is empty.
int claim(std::atomic<uint64_t>& range, bool first) {
  uint64_t seen = range.load(std::memory_order_relaxed);
  while (uint32_t(seen) < seen >> 32) {
    if (range.compare_exchange_weak(seen, first ? seen + 1 : seen - (1ull << 32), std::memory_order_acquire))
      return first ? int(uint32_t(seen)) : int(seen >> 32) - 1;
  }
  return -1;
}

}  // namespace

Pool::Pool(int threads) : shares_(threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) workers_.emplace_back([this, thread] { serve(thread); });
  } catch (...) {  // the system has no more threads, and those that run must not be left behind
    stop();
    throw;
  }
}

void Pool::stop() {
  {
    std::lock_guard lock(mutex_);
    stopping_ = true;
    ++jobs_;
  }
  wake_.notify_all();
  for (auto& worker : workers_) worker.join();
}

char* Pool::scratch(size_t bytes) {
  if (scratch_.size() * sizeof(Line) < bytes) scratch_.resize(bytes / sizeof(Line) + 1);
  return reinterpret_cast<char*>(scratch_.data());
}

void Pool::dispatch(int tasks, const void* work, Call call) {
  if (tasks <= 1 || size() == 1) {
    for (int task = 0; task < tasks; ++task) call(work, task, 0);
    return;
  }
  work_ = work;
  call_ = call;
  unfinished_.store(tasks, std::memory_order_relaxed);
  for (int thread = 0; thread < size(); ++thread) {
    const uint64_t first = first_task(tasks, thread), end = first_task(tasks, thread + 1);
    shares_[thread].range.store(end << 32 | first, std::memory_order_release);
  }
  ++jobs_;
  if (sleepers_ > 0) {
    std::lock_guard lock(mutex_);
    wake_.notify_all();
  }
  drain(0);
  for (unsigned spins = 1; unfinished_.load(std::memory_order_acquire) > 0; ++spins) relax(spins);
}

// The job is read only after a claim, which keeps that job alive: a late thread is harmless.
void Pool::drain(int thread) {
  int done = 0;
  for (int offset = 0; offset < size(); ++offset) {
    auto& range = shares_[(thread + offset) % size()].range;
    for (int task; (task = claim(range, offset == 0)) >= 0; ++done) call_(work_, task, thread);
  }
  if (done) unfinished_.fetch_sub(done, std::memory_order_release);
}

void Pool::serve(int thread) {
  using Clock = std::chrono::steady_clock;
  for (uint64_t seen = 0; !stopping_;) {
    const auto bedtime = Clock::now() + kSpin;
    for (unsigned spins = 1; jobs_ == seen; ++spins) {
      relax(spins);
      if (spins % 256 == 0 && Clock::now() > bedtime) {
        std::unique_lock lock(mutex_);
        ++sleepers_;
        wake_.wait(lock, [&] { return jobs_ != seen; });
        --sleepers_;
      }
    }
    seen = jobs_;
    drain(thread);
  }
}

}  // namespace marc
