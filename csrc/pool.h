// Threads that stay alive between operations.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "readahead.h"

namespace marc {

// Each thread works through its own contiguous share of a job's tasks, so it can prefetch for the next
// one, and then steals from the far end of the others' shares. A job ends when its tasks are done, not
// when every thread has shown up, so a thread that the system has descheduled delays nobody.
class Pool {
 public:
  explicit Pool(int threads);
  ~Pool() { stop(); }

  int size() const { return int(shares_.size()); }

  // Calls work(task, thread) for each task below `tasks`. One job at a time; `work` must not throw.
  template <class Work>
  void run(int tasks, const Work& work) {
    dispatch(tasks, &work, [](const void* w, int task, int thread) { (*static_cast<const Work*>(w))(task, thread); });
  }

  // Where a thread's share of a job begins, and the share before it ends.
  int first_task(int tasks, int thread) const { return int(int64_t(tasks) * thread / size()); }

  Readahead& readahead(int thread) { return shares_[thread].readahead; }

  // At least `bytes` of memory, aligned to a cache line and valid until the next call.
  char* scratch(size_t bytes);

 private:
  using Call = void (*)(const void*, int, int);
  struct alignas(64) Share {
    std::atomic<uint64_t> range{0};  // the end in the high half, the next task in the low half
    Readahead readahead;
  };
  struct alignas(64) Line {
    char bytes[64];
  };

  void dispatch(int tasks, const void* work, Call call);
  void drain(int thread);
  void serve(int thread);
  void stop();

  std::vector<Share> shares_;
  std::vector<std::thread> workers_;
  std::vector<Line> scratch_;
  std::mutex mutex_;
  std::condition_variable wake_;
  alignas(64) std::atomic<uint64_t> jobs_{0};
  const void* work_ = nullptr;
  Call call_ = nullptr;
  std::atomic<bool> stopping_{false};
  alignas(64) std::atomic<int> unfinished_{0};
  alignas(64) std::atomic<int> sleepers_{0};
};

}  // namespace marc
